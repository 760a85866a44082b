#include "server/request/inputs.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "server/request/body.h"

#define BASE64_MARK ";base64,"
#define BASE64_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=\r\n"

/* Each kind of file, by df_reference_kind. */
static const struct {
    const char *type, *url_key, *option, *noun;
} kinds[] = {
    [DF_REFERENCE_IMAGE] = {"image", "image_url", "ref-image", "a picture"},
    [DF_REFERENCE_VIDEO] = {"video", "video_url", "ref-video", "a film"},
    [DF_REFERENCE_AUDIO] = {"audio", "audio_url", "ref-audio", "a sound"},
};
#define WITH_SOUND "video_audio"

/* NULL unless it is whole base64. libcrypto would skip or stop at some other characters. */
static json_t *decode_base64(const char *text)
{
    const size_t length = strlen(text);
    if (length > INT_MAX || strspn(text, BASE64_DIGITS) != length)
        return NULL;
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    unsigned char *bytes = malloc(length + 1);
    json_t *decoded = NULL;
    int size = 0, last = 0;
    if (decoder && bytes) {
        EVP_DecodeInit(decoder);
        if (EVP_DecodeUpdate(decoder, bytes, &size, (const unsigned char *)text, (int)length) >=
                0 &&
            EVP_DecodeFinal(decoder, bytes + size, &last) >= 0)
            decoded = json_stringn_nocheck((const char *)bytes, (size_t)size + (size_t)last);
    }
    free(bytes);
    EVP_ENCODE_CTX_free(decoder);
    return decoded;
}

static bool read_uri(const json_t *value, server_input *input, server_refusal *refusal)
{
    const char *uri = json_string_value(value), *name = input->name;
    if (!uri || strncasecmp(uri, "data:", 5) != 0)
        return server_refuse_field(refusal, name,
                                   "%s must be an uploaded file or a base64 data: URI; this "
                                   "server opens no path and fetches no URL",
                                   name);
    const char *mark = strcasestr(uri, BASE64_MARK);
    input->bytes = mark ? decode_base64(mark + strlen(BASE64_MARK)) : NULL;
    return input->bytes || server_refuse_field(refusal, name,
                                               "%s is not data:TYPE" BASE64_MARK
                                               " followed by whole, padded base64",
                                               name);
}

static bool refuse_key(const server_input *input, const char *key, server_refusal *refusal)
{
    char name[2 * SERVER_NAME_BYTES];
    snprintf(name, sizeof name, "%s.%s", input->name, key);
    return server_refuse(refusal, 400, "unsupported_field", name, "%s cannot be honoured%s", name,
                         strcmp(key, "file_id") == 0 ? ": this server keeps no files; upload it"
                                                     : "");
}

/* OpenAI's and vLLM-Omni's: a file, a URI, or an object such as {"image_url": URI}. */
static bool read_reference(json_t *item, server_input *input, server_refusal *refusal)
{
    const json_t *uri = item;
    const char *key;
    json_t *value;
    input->bytes = json_incref((json_t *)server_upload_in(item));
    if (input->bytes)
        return true;
    json_object_foreach(item, key, value)
    {
        size_t kind = 0;
        while (kind < SERVER_COUNT(kinds) && strcmp(key, kinds[kind].url_key) != 0)
            kind++;
        if (json_is_null(value))
            continue;
        if (kind == SERVER_COUNT(kinds) || uri != item ||
            (input->type && input->type != kinds[kind].type))
            return refuse_key(input, key, refusal);
        input->type = kinds[kind].type;
        uri = value;
    }
    return read_uri(uri, input, refusal);
}

/* SGLang's: {"type", "role", "uri"}, and a keyframe's "frame_index". */
static bool read_condition(json_t *item, server_input *input, server_refusal *refusal)
{
    const char *type = server_text_at(item, "type"), *role = server_text_at(item, "role"), *key;
    json_t *value;
    json_object_foreach(item, key, value)
    {
        if (json_is_null(value))
            continue;
        if (strcmp(key, "frame_index") == 0 && strcmp(role, "keyframe") == 0)
            input->frame_index = value;
        else if (strcmp(key, "type") != 0 && strcmp(key, "role") != 0 && strcmp(key, "uri") != 0)
            return refuse_key(input, key, refusal);
    }
    input->type = strcmp(type, WITH_SOUND) == 0 ? WITH_SOUND : NULL;
    for (size_t kind = 0; kind < SERVER_COUNT(kinds); kind++)
        if (strcmp(type, kinds[kind].type) == 0)
            input->type = kinds[kind].type;
    input->role = strcmp(role, "keyframe") == 0    ? SERVER_KEYFRAME
                  : strcmp(role, "reference") == 0 ? SERVER_REFERENCE
                                                   : SERVER_ANY_ROLE;
    if (!input->type || input->role == SERVER_ANY_ROLE)
        return server_refuse_field(refusal, input->name,
                                   "%s needs a type (image, video, video_audio or audio) and a "
                                   "role (keyframe or reference)",
                                   input->name);
    return read_uri(json_object_get(item, "uri"), input, refusal);
}

static bool read_field(const server_fields *fields, server_slot slot, server_inputs *out,
                       server_refusal *refusal)
{
    const server_field *field = &fields->at[slot];
    const size_t count = json_array_size(field->value);
    for (size_t i = 0; i < count; i++) {
        if (slot != SERVER_CONDITIONS && fields->at[SERVER_CONDITIONS].value)
            return server_refuse_field(refusal, field->name,
                                       "%s cannot go with conditions; give all media in one way",
                                       field->name);
        if (out->count == SERVER_MOST_INPUTS)
            return server_refuse_field(refusal, field->name, "H3 takes at most %d files in all",
                                       SERVER_MOST_INPUTS);
        server_input *input = &out->each[out->count++];
        json_t *item = json_array_get(field->value, i);
        if (count > 1 || slot == SERVER_CONDITIONS)
            snprintf(input->name, sizeof input->name, "%s[%zu]", field->name, i);
        else
            snprintf(input->name, sizeof input->name, "%s", field->name);
        if (slot >= SERVER_IMAGE_REFERENCE)
            input->type = kinds[DF_REFERENCE_IMAGE + slot - SERVER_IMAGE_REFERENCE].type;
        if (!(slot == SERVER_CONDITIONS ? read_condition : read_reference)(item, input, refusal))
            return false;
    }
    return true;
}

bool server_inputs_read(const server_fields *fields, server_inputs *out, server_refusal *refusal)
{
    *out = (server_inputs){0};
    for (server_slot slot = SERVER_CONDITIONS; slot <= SERVER_AUDIO_REFERENCE; slot++)
        if (!read_field(fields, slot, out, refusal))
            return false;
    return true;
}

/* Sets `*kind` to what it is taken as: a film may serve as a sound, and an animation as a film. */
static bool check_type(const server_input *input, df_reference_kind *kind, server_refusal *refusal)
{
    const bool needs_sound = input->type && strcmp(input->type, WITH_SOUND) == 0;
    *kind = needs_sound ? DF_REFERENCE_VIDEO : input->found.kind;
    for (df_reference_kind k = 0; k < SERVER_COUNT(kinds); k++)
        if (input->type == kinds[k].type)
            *kind = k;
    const bool serves = *kind == DF_REFERENCE_AUDIO
                            ? input->found.has_sound
                            : *kind == DF_REFERENCE_VIDEO && input->found.is_animated;
    if (*kind != input->found.kind && !serves)
        return server_refuse_field(refusal, input->name, "%s must be %s, but is %s", input->name,
                                   kinds[*kind].noun, kinds[input->found.kind].noun);
    return !needs_sound || input->found.has_sound ||
           server_refuse_field(refusal, input->name, "%s is of the type %s, but has no sound",
                               input->name, WITH_SOUND);
}

/* The task that is named, or else the one that the inputs imply. */
static bool choose_role(const server_fields *fields, const server_inputs *inputs,
                        bool are_all_pictures, server_role *out, server_refusal *refusal)
{
    static const char *const tasks[] = {
        [SERVER_ANY_ROLE] = "t2va", [SERVER_KEYFRAME] = "fl2va", [SERVER_REFERENCE] = "ref2va"};
    const server_field *task = &fields->at[SERVER_TASK];
    *out = inputs->count == 0     ? SERVER_ANY_ROLE
           : inputs->each[0].role ? inputs->each[0].role
           : are_all_pictures     ? SERVER_KEYFRAME
                                  : SERVER_REFERENCE;
    if (!task->value)
        return true;
    const char *name = json_string_value(task->value);
    for (*out = 0; *out < SERVER_COUNT(tasks) && strcmp(name, tasks[*out]) != 0;)
        ++*out;
    if (*out == SERVER_COUNT(tasks))
        return server_refuse_field(refusal, task->name, "%s must be t2va, fl2va or ref2va",
                                   task->name);
    return (*out == SERVER_ANY_ROLE) == (inputs->count == 0) ||
           server_refuse_field(refusal, task->name, "the task %s %s", name,
                               inputs->count ? "takes no media" : "needs media, and none is given");
}

static bool assign_keyframes(const server_field *indices, server_inputs *inputs,
                             server_refusal *refusal)
{
    if (inputs->count > 2)
        return server_refuse_field(refusal, inputs->each[2].name,
                                   "H3 takes at most two keyframes; for references, set task to "
                                   "ref2va");
    if (indices->value && (int)json_array_size(indices->value) != inputs->count)
        return server_refuse_field(refusal, indices->name, "%s needs one number for each keyframe",
                                   indices->name);
    for (int i = 0; i < inputs->count; i++) {
        server_input *input = &inputs->each[i];
        const json_t *given =
            indices->value ? json_array_get(indices->value, (size_t)i) : input->frame_index;
        const char *name = indices->value ? indices->name : input->name;
        json_int_t index = -i;
        if ((given && !server_whole_number(given, &index)) || (index != 0 && index != -1))
            return server_refuse_field(refusal, name,
                                       "%s: a keyframe's index is 0 for the first frame, or -1 for "
                                       "the last",
                                       name);
        input->option = index == 0 ? "first-frame" : "last-frame";
        if (i == 1 && strcmp(input->option, inputs->each[0].option) == 0)
            return server_refuse_field(refusal, name, "%s: both keyframes are at one frame", name);
    }
    return true;
}

bool server_inputs_assign(const server_fields *fields, server_inputs *inputs,
                          server_refusal *refusal)
{
    const server_field *indices = &fields->at[SERVER_FRAME_INDICES];
    const server_input *not_picture = NULL;
    bool shows_something = inputs->count == 0;
    for (server_input *input = inputs->each; input < inputs->each + inputs->count; input++) {
        df_reference_kind kind;
        if (!check_type(input, &kind, refusal))
            return false;
        input->option = kinds[kind].option;
        not_picture = kind == DF_REFERENCE_IMAGE ? not_picture : input;
        shows_something |= kind != DF_REFERENCE_AUDIO;
    }
    server_role role;
    if (!choose_role(fields, inputs, !not_picture, &role, refusal))
        return false;
    for (const server_input *input = inputs->each; input < inputs->each + inputs->count; input++)
        if (input->role && input->role != role)
            return server_refuse_field(refusal, input->name,
                                       "%s has a role that this task does not take; H3 cannot mix "
                                       "keyframes with references",
                                       input->name);
    if (indices->value && (role != SERVER_KEYFRAME || inputs->each[0].role))
        return server_refuse_field(refusal, indices->name,
                                   "%s goes only with keyframes that are not given as conditions",
                                   indices->name);
    if (not_picture && role == SERVER_KEYFRAME)
        return server_refuse_field(refusal, not_picture->name, "%s: a keyframe must be a picture",
                                   not_picture->name);
    if (!shows_something)
        return server_refuse_field(refusal, inputs->each[0].name,
                                   "a sound needs a picture or a film beside it");
    return role != SERVER_KEYFRAME || assign_keyframes(indices, inputs, refusal);
}

void server_inputs_free(server_inputs *inputs)
{
    for (int i = 0; i < inputs->count; i++)
        json_decref(inputs->each[i].bytes);
    inputs->count = 0;
}
