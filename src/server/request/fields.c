#include "server/request/fields.h"

#include <math.h>
#include <string.h>

#include "server/request/body.h"

#define MOST_TEXT_BYTES 65536
#define MOST_COUNT 1000000000 /* the server's limits are checked later */
#define MOST_EXACT_REAL 0x1p53
#define LONGEST_NUMBER 63 /* in characters */
#define NO_SLOT SERVER_SLOTS

typedef enum field_type { TEXT, WHOLE, REAL, LIST, GROUP, IGNORED, REFUSED } field_type;

typedef struct field_row {
    const char *name;
    field_type type;
    server_slot slot;
    double least, most;
    const char *why; /* it is refused, or has only one value */
} field_row;

#define NO_GUIDANCE "H3 takes no guidance and no negative prompt"
#define ONE_CLIP "a job makes one clip; send one for each seed"
#define ONE_RATE "H3 makes 24 frames a second"

/* clang-format off */
static const field_row rows[] = {
    {"prompt", TEXT, SERVER_PROMPT},
    {"model", IGNORED}, /* the answer names the one that is served */
    {"user", IGNORED},
    {"target", GROUP},
    {"extra_params", GROUP},
    {"extra_params.target", GROUP}, /* with the names of `target` */
    {"video_params", GROUP},

    {"task", TEXT, SERVER_TASK},
    {"extra_params.task", TEXT, SERVER_TASK},
    {"size", TEXT, SERVER_SIZE},
    {"width", WHOLE, SERVER_WIDTH, 1, SERVER_LONGEST_SIDE},
    {"video_params.width", WHOLE, SERVER_WIDTH, 1, SERVER_LONGEST_SIDE},
    {"height", WHOLE, SERVER_HEIGHT, 1, SERVER_LONGEST_SIDE},
    {"video_params.height", WHOLE, SERVER_HEIGHT, 1, SERVER_LONGEST_SIDE},
    {"short_edge", WHOLE, SERVER_SHORT_EDGE, 1, SERVER_LONGEST_SIDE},
    {"target.short_edge", WHOLE, SERVER_SHORT_EDGE, 1, SERVER_LONGEST_SIDE},
    {"extra_params.short_edge", WHOLE, SERVER_SHORT_EDGE, 1, SERVER_LONGEST_SIDE},
    {"aspect_ratio", TEXT, SERVER_ASPECT_RATIO},
    {"target.aspect_ratio", TEXT, SERVER_ASPECT_RATIO},
    {"extra_params.aspect_ratio", TEXT, SERVER_ASPECT_RATIO},

    {"seconds", REAL, SERVER_SECONDS, 0.01, MOST_COUNT},
    {"target.duration_seconds", REAL, SERVER_SECONDS, 0.01, MOST_COUNT},
    {"extra_params.duration", REAL, SERVER_SECONDS, 0.01, MOST_COUNT},
    {"extra_params.duration_seconds", REAL, SERVER_SECONDS, 0.01, MOST_COUNT},
    {"frames", WHOLE, SERVER_FRAMES, 2, MOST_COUNT},
    {"num_frames", WHOLE, SERVER_FRAMES, 2, MOST_COUNT},
    {"video_params.num_frames", WHOLE, SERVER_FRAMES, 2, MOST_COUNT},
    {"fps", WHOLE, NO_SLOT, DF_FRAME_RATE, DF_FRAME_RATE, ONE_RATE},
    {"video_params.fps", WHOLE, NO_SLOT, DF_FRAME_RATE, DF_FRAME_RATE, ONE_RATE},

    {"steps", WHOLE, SERVER_STEPS, 1, MOST_COUNT},
    {"num_inference_steps", WHOLE, SERVER_STEPS, 1, MOST_COUNT},
    {"seed", WHOLE, SERVER_SEED, 0, 0x1p63},
    {"shift_video", REAL, SERVER_SHIFT_VIDEO, 0.01, 100},
    {"flow_shift", REAL, SERVER_SHIFT_VIDEO, 0.01, 100},
    {"shift_audio", REAL, SERVER_SHIFT_AUDIO, 0.01, 100},
    {"audio_flow_shift", REAL, SERVER_SHIFT_AUDIO, 0.01, 100},
    {"extra_params.audio_flow_shift", REAL, SERVER_SHIFT_AUDIO, 0.01, 100},

    {"conditions", LIST, SERVER_CONDITIONS},
    {"frame_indices", LIST, SERVER_FRAME_INDICES},
    {"extra_params.frame_indices", LIST, SERVER_FRAME_INDICES},
    {"extra_params.frame_index", LIST, SERVER_FRAME_INDICES},
    {"input_reference", LIST, SERVER_INPUT_REFERENCE},
    {"input_references", LIST, SERVER_INPUT_REFERENCES},
    {"image_reference", LIST, SERVER_IMAGE_REFERENCE},
    {"video_reference", LIST, SERVER_VIDEO_REFERENCE},
    {"audio_reference", LIST, SERVER_AUDIO_REFERENCE},

    {"n", WHOLE, NO_SLOT, 1, 1, ONE_CLIP},
    {"num_outputs_per_prompt", WHOLE, NO_SLOT, 1, 1, ONE_CLIP},
    {"negative_prompt", REFUSED, .why = NO_GUIDANCE},
    {"guidance_scale", REFUSED, .why = NO_GUIDANCE},
    {"start_time_seconds", REFUSED, .why = "references are read from their start; send the part to use"},
    {"lora", REFUSED, .why = "LoRAs are chosen when the server starts"},
    {"output_path", REFUSED, .why = "the clip is fetched from /v1/videos/ID/content"},
};
/* clang-format on */

int64_t server_round_frames(int64_t frames)
{
    return (frames + 11) / 17 * 17 + 5;
}

int64_t server_frames_of(double seconds)
{
    return server_round_frames(llround(seconds * DF_FRAME_RATE));
}

/* A new reference; NULL unless it is a number, or a string that is one. */
static json_t *number_in(const json_t *value)
{
    if (json_string_length(value) > LONGEST_NUMBER)
        return NULL;
    json_t *number = json_is_string(value)
                         ? json_loads(json_string_value(value), JSON_DECODE_ANY, NULL)
                         : json_incref((json_t *)value);
    if (json_is_number(number))
        return number;
    json_decref(number);
    return NULL;
}

bool server_whole_number(const json_t *value, json_int_t *out)
{
    json_t *number = number_in(value);
    const double real = json_number_value(number);
    const bool is_whole =
        json_is_integer(number) || (number && real == floor(real) && fabs(real) <= MOST_EXACT_REAL);
    if (is_whole)
        *out = json_is_integer(number) ? json_integer_value(number) : (json_int_t)real;
    json_decref(number);
    return is_whole;
}

static bool read_number(const field_row *row, const json_t *given, json_t **out,
                        server_refusal *refusal)
{
    json_int_t whole = 0;
    if (row->type == WHOLE && server_whole_number(given, &whole)) {
        *out = json_integer(whole);
    } else if (row->type == REAL) {
        json_t *number = number_in(given);
        *out = number ? json_real(json_number_value(number)) : NULL;
        json_decref(number);
    }
    if (*out && json_number_value(*out) >= row->least && json_number_value(*out) <= row->most)
        return true;
    if (row->why)
        return server_refuse_field(refusal, row->name, "%s can only be %g: %s", row->name,
                                   row->least, row->why);
    if (row->slot == SERVER_SEED)
        return server_refuse_field(refusal, row->name,
                                   "seed must be a whole number from 0 to 2^63 - 1; without one, "
                                   "the server draws it");
    if (row->most == MOST_COUNT)
        return server_refuse_field(refusal, row->name, "%s must be a %snumber of at least %g",
                                   row->name, row->type == WHOLE ? "whole " : "", row->least);
    return server_refuse_field(refusal, row->name, "%s must be a %snumber from %g to %g", row->name,
                               row->type == WHOLE ? "whole " : "", row->least, row->most);
}

/* A form holds a structure as JSON text. */
static bool read_structure(const field_row *row, json_t *given, json_t **out,
                           server_refusal *refusal)
{
    const char *text = json_string_value(given);
    text = text ? text + strspn(text, " \t\r\n") : "";
    if (text[0] == '{' || text[0] == '[')
        return server_parse_json(text, strlen(text), row->name, out, refusal);
    *out = json_incref(given);
    return true;
}

static bool read_value(const field_row *row, json_t *given, json_t **out, server_refusal *refusal)
{
    switch (row->type) {
    case TEXT:
        *out = json_incref(given);
        return (json_is_string(given) && json_string_length(given) <= MOST_TEXT_BYTES) ||
               server_refuse_field(refusal, row->name, "%s must be a string of at most %d bytes",
                                   row->name, MOST_TEXT_BYTES);
    case WHOLE:
    case REAL:
        return read_number(row, given, out, refusal);
    case LIST:
        if (!read_structure(row, given, out, refusal))
            return false;
        *out = json_is_array(*out) ? *out : json_pack("[o]", *out);
        return *out || server_lacks_memory(refusal);
    case GROUP:
        return read_structure(row, given, out, refusal) &&
               (json_is_object(*out) ||
                server_refuse_field(refusal, row->name, "%s must be an object", row->name));
    case REFUSED:
        return server_refuse(refusal, 400, "unsupported_field", row->name,
                             "%s cannot be honoured: %s", row->name, row->why);
    default:
        return true;
    }
}

static bool keep(const field_row *row, json_t *value, server_fields *out, server_refusal *refusal)
{
    if (row->type == IGNORED || row->slot == NO_SLOT ||
        (row->type == LIST && json_array_size(value) == 0))
        return true;
    server_field *field = &out->at[row->slot];
    if (!field->value)
        *field = (server_field){json_incref(value), row->name};
    const bool is_as_long =
        row->slot == SERVER_SECONDS &&
        server_frames_of(json_real_value(value)) == server_frames_of(json_real_value(field->value));
    return is_as_long || json_equal(field->value, value) ||
           server_refuse_field(refusal, row->name, "%s contradicts %s", row->name, field->name);
}

static const char *key_of_group(const field_row *row)
{
    const char *dot = strrchr(row->name, '.');
    return dot ? dot + 1 : row->name;
}

static bool read_group(const char *group, json_t *object, server_fields *out,
                       server_refusal *refusal)
{
    const char *key;
    json_t *given;
    json_object_foreach(object, key, given)
    {
        char name[SERVER_NAME_BYTES];
        snprintf(name, sizeof name, "%s%s%s", group, group[0] ? "." : "", key);
        const field_row *row = rows;
        while (row < rows + SERVER_COUNT(rows) && strcmp(row->name, name) != 0)
            row++;
        /* Clients send what they leave unset as null, and forms as nothing. */
        if (json_is_null(given))
            continue;
        if (row == rows + SERVER_COUNT(rows))
            return server_refuse(refusal, 400, "unknown_field", name, "unknown field: %s", name);
        if (json_is_string(given) && json_string_length(given) == 0)
            continue;
        json_t *value = NULL;
        const bool taken = read_value(row, given, &value, refusal) &&
                           (row->type == GROUP ? read_group(key_of_group(row), value, out, refusal)
                                               : keep(row, value, out, refusal));
        json_decref(value);
        if (!taken)
            return false;
    }
    return true;
}

bool server_fields_read(json_t *body, server_fields *out, server_refusal *refusal)
{
    *out = (server_fields){0};
    return read_group("", body, out, refusal);
}

void server_fields_free(server_fields *fields)
{
    for (int slot = 0; slot < SERVER_SLOTS; slot++)
        json_decref(fields->at[slot].value);
    *fields = (server_fields){0};
}
