#include "server/request/order.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/request/canvas.h"

#define USUAL_RATIO (16.0 / 9)

/* Takes over `number`. */
static bool set_option(server_order *order, const char *name, json_t *number,
                       server_refusal *refusal)
{
    char *text = json_dumps(number, JSON_ENCODE_ANY);
    const bool is_set = json_object_set_new(order->options, name, json_string(text)) == 0;
    free(text);
    json_decref(number);
    return is_set || server_lacks_memory(refusal);
}

static bool check_prompt(const server_field *field, bool is_literal, server_refusal *refusal)
{
    const char *prompt = json_string_value(field->value);
    if (!prompt || !prompt[strspn(prompt, " \t\r\n")])
        return server_refuse(refusal, 400, "missing_field", "prompt", "a prompt is needed");
    return is_literal || !strstr(prompt, "embedding:") ||
           server_refuse_field(refusal, "prompt",
                               "the prompt has \"embedding:\", which names a file, and this server "
                               "opens none that a request names");
}

static bool choose_length(server_order *order, const server_limits *limits, server_refusal *refusal)
{
    const server_field *seconds = &order->fields.at[SERVER_SECONDS],
                       *count = &order->fields.at[SERVER_FRAMES];
    if (!seconds->value && !count->value)
        return true;
    const char *name = seconds->value ? seconds->name : count->name;
    const int64_t frames = seconds->value ? server_frames_of(json_real_value(seconds->value))
                                          : server_round_frames(json_integer_value(count->value));
    if (count->value && server_round_frames(json_integer_value(count->value)) != frames)
        return server_refuse_field(refusal, count->name, "%s contradicts %s", count->name, name);
    if (frames > server_frames_of((double)limits->seconds))
        return server_refuse(refusal, 400, "over_limit", name,
                             "%s asks for %" PRId64 " frames, and this server's limit is %" PRId64
                             " s (--max-seconds)",
                             name, frames, limits->seconds);
    return set_option(order, "frames", json_integer(frames), refusal);
}

static bool choose_sampling(server_order *order, const server_limits *limits,
                            server_refusal *refusal)
{
    static const struct {
        server_slot slot;
        const char *option;
    } passed_on[] = {{SERVER_STEPS, "steps"},
                     {SERVER_SEED, "seed"},
                     {SERVER_SHIFT_VIDEO, "shift-video"},
                     {SERVER_SHIFT_AUDIO, "shift-audio"}};
    const server_field *steps = &order->fields.at[SERVER_STEPS];
    if (json_integer_value(steps->value) > limits->steps)
        return server_refuse(refusal, 400, "over_limit", steps->name,
                             "%s is over this server's limit of %" PRId64 " (--max-steps)",
                             steps->name, limits->steps);
    for (size_t i = 0; i < SERVER_COUNT(passed_on); i++) {
        json_t *value = order->fields.at[passed_on[i].slot].value;
        if (value && !set_option(order, passed_on[i].option, json_incref(value), refusal))
            return false;
    }
    return true;
}

bool server_order_read(json_t *body, const server_settings *settings, server_order *out,
                       server_refusal *refusal)
{
    *out = (server_order){.options = json_object()};
    return (out->options || server_lacks_memory(refusal)) &&
           server_fields_read(body, &out->fields, refusal) &&
           check_prompt(&out->fields.at[SERVER_PROMPT], settings->has_literal_prompts, refusal) &&
           choose_length(out, &settings->limits, refusal) &&
           choose_sampling(out, &settings->limits, refusal) &&
           server_inputs_read(&out->fields, &out->inputs, refusal);
}

/* That of the first frame, or else of the last. */
static double ratio_of_keyframes(const server_inputs *inputs)
{
    double ratio = USUAL_RATIO;
    for (const server_input *input = inputs->each; input < inputs->each + inputs->count; input++)
        if (strcmp(input->option, "first-frame") == 0 ||
            (strcmp(input->option, "last-frame") == 0 && inputs->count == 1))
            ratio = (double)input->found.width / (double)input->found.height;
    return ratio;
}

/* As SGLang would. */
static bool takes_length_from_reference(const server_order *order)
{
    bool lasts = false;
    for (int i = 0; i < order->inputs.count; i++)
        lasts |= order->inputs.each[i].found.kind != DF_REFERENCE_IMAGE;
    return lasts && order->fields.at[SERVER_CONDITIONS].value &&
           !json_object_get(order->options, "frames");
}

bool server_order_settle(server_order *order, const server_limits *limits, server_refusal *refusal)
{
    server_canvas canvas;
    if (!server_inputs_assign(&order->fields, &order->inputs, refusal) ||
        !server_canvas_choose(&order->fields, ratio_of_keyframes(&order->inputs), &canvas, refusal))
        return false;
    order->size_name = canvas.name;
    if (canvas.is_shrunk)
        order->warnings[0] =
            "short_edge is lowered, to keep to H3's area of 1344x768; give size for a larger clip";
    if (takes_length_from_reference(order))
        order->warnings[1] =
            "no length is given, so the clip has the server's own, and not that of a reference";
    if (!canvas.name)
        return true;
    if (canvas.width > SERVER_LONGEST_SIDE || canvas.height > SERVER_LONGEST_SIDE)
        return server_refuse_field(refusal, canvas.name, "a side is at most %d pixels",
                                   SERVER_LONGEST_SIDE);
    if (canvas.width * canvas.height > limits->pixels)
        return server_refuse(refusal, 400, "over_limit", canvas.name,
                             "%" PRId64 "x%" PRId64 " is over this server's limit of %" PRId64
                             " pixels (--max-pixels)",
                             canvas.width, canvas.height, limits->pixels);
    return set_option(order, "width", json_integer(canvas.width), refusal) &&
           set_option(order, "height", json_integer(canvas.height), refusal);
}

void server_order_free(server_order *order)
{
    server_inputs_free(&order->inputs);
    server_fields_free(&order->fields);
    json_decref(order->options);
    *order = (server_order){0};
}
