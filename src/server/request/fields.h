/* The names that OpenAI, SGLang, vLLM-Omni and ditfuse give to the same few things. */
#ifndef DF_SERVER_REQUEST_FIELDS_H
#define DF_SERVER_REQUEST_FIELDS_H

#include "server/messages.h"

#define SERVER_LONGEST_SIDE 16384

typedef enum server_slot {
    /* Strings */
    SERVER_PROMPT,
    SERVER_TASK,
    SERVER_SIZE,
    SERVER_ASPECT_RATIO,
    /* Integers */
    SERVER_WIDTH,
    SERVER_HEIGHT,
    SERVER_SHORT_EDGE,
    SERVER_FRAMES,
    SERVER_STEPS,
    SERVER_SEED,
    /* Reals */
    SERVER_SECONDS,
    SERVER_SHIFT_VIDEO,
    SERVER_SHIFT_AUDIO,
    /* Lists; the media are in the order in which they are taken. */
    SERVER_FRAME_INDICES,
    SERVER_CONDITIONS,
    SERVER_INPUT_REFERENCE,
    SERVER_INPUT_REFERENCES,
    SERVER_IMAGE_REFERENCE,
    SERVER_VIDEO_REFERENCE,
    SERVER_AUDIO_REFERENCE,
    SERVER_SLOTS
} server_slot;

typedef struct server_field {
    json_t *value;    /* NULL if it was not given */
    const char *name; /* under which it was */
} server_field;

/* Zeroed, it is empty. */
typedef struct server_fields {
    server_field at[SERVER_SLOTS];
} server_fields;

/* Refuses a name that is unknown or cannot be honoured, a value of the wrong type or range, and two
 * names for one thing that disagree. Free `out` after a refusal too. */
bool server_fields_read(json_t *body, server_fields *out, server_refusal *refusal);
void server_fields_free(server_fields *fields);

/* Up to 17k + 5, as the library rounds them. */
int64_t server_round_frames(int64_t frames);
int64_t server_frames_of(double seconds);

/* A whole number, which may be written as a string. */
bool server_whole_number(const json_t *value, json_int_t *out);

#endif
