#include "server/request/order.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/request/canvas.h"

#define USUAL_RATIO (16.0 / 9)

/* Up to 17k + 5. */
static int64_t round_frames(int64_t frames)
{
    return (frames + 11) / 17 * 17 + 5;
}

static int64_t frames_of(double seconds)
{
    return round_frames(llround(seconds * DF_FRAME_RATE));
}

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
    const int64_t frames = seconds->value ? frames_of(json_real_value(seconds->value))
                                          : round_frames(json_integer_value(count->value));
    if (count->value && round_frames(json_integer_value(count->value)) != frames)
        return server_refuse_field(refusal, count->name, "%s contradicts %s", count->name, name);
    if (frames > frames_of((double)limits->seconds))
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

bool server_order_settle(server_order *order, const server_limits *limits, server_refusal *refusal)
{
    server_canvas canvas;
    if (!server_inputs_assign(&order->fields, &order->inputs, refusal) ||
        !server_canvas_choose(&order->fields, ratio_of_keyframes(&order->inputs), &canvas, refusal))
        return false;
    order->size_name = canvas.name;
    if (!canvas.name)
        return true;
    if (canvas.width > SERVER_LONGEST_SIDE || canvas.height > SERVER_LONGEST_SIDE)
        return server_refuse_field(refusal, canvas.name, "a side is at most %d pixels",
                                   SERVER_LONGEST_SIDE);
    /* A side is at least 32 once it is rounded. */
    if (fmax((double)canvas.width, 32) * fmax((double)canvas.height, 32) > (double)limits->pixels)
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
