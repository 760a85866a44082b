#include "server/request/canvas.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* H3's makers' rule, which SGLang and vLLM-Omni follow too. */
#define USUAL_SHORT_EDGE 768
#define LARGEST_AREA (1344 * 768)
#define WIDEST_RATIO 4
#define GRID 32
#define MOST_ROUNDING (GRID / 2.0)

/* Reads "16:9" or "1280x720". */
static bool read_pair(const char *text, char between, int64_t pair[2])
{
    for (int i = 0; i < 2; i++) {
        const size_t digits = strspn(text, "0123456789");
        pair[i] = digits > 0 && digits <= 5 ? strtol(text, NULL, 10) : 0;
        if (pair[i] == 0 || text[digits] != (i == 0 ? between : '\0'))
            return false;
        text += digits + 1;
    }
    return true;
}

static bool refuse_contradiction(const server_field *field, const char *other,
                                 server_refusal *refusal)
{
    return server_refuse_field(refusal, field->name, "%s contradicts %s", field->name, other);
}

static bool read_sides(const server_fields *fields, server_canvas *out, server_refusal *refusal)
{
    const server_field *size = &fields->at[SERVER_SIZE];
    int64_t sides[2] = {0};
    if (size->value && !read_pair(json_string_value(size->value), 'x', sides))
        return server_refuse_field(refusal, size->name, "size must be WIDTHxHEIGHT, as 1344x768");
    out->name = size->name;
    for (int i = 0; i < 2; i++) {
        const server_field *side = &fields->at[i == 0 ? SERVER_WIDTH : SERVER_HEIGHT];
        if (!side->value)
            continue;
        if (sides[i] && sides[i] != json_integer_value(side->value))
            return refuse_contradiction(side, size->name, refusal);
        sides[i] = json_integer_value(side->value);
        out->name = out->name ? out->name : side->name;
    }
    out->width = sides[0];
    out->height = sides[1];
    return true;
}

/* Leaves `*out` as it is unless the field has a ratio of its own. */
static bool read_ratio(const server_field *field, double *out, server_refusal *refusal)
{
    const char *text = json_string_value(field->value);
    int64_t pair[2];
    if (!text || strcmp(text, "auto") == 0)
        return true;
    if (!read_pair(text, ':', pair) || pair[0] > WIDEST_RATIO * pair[1] ||
        pair[1] > WIDEST_RATIO * pair[0])
        return server_refuse_field(refusal, field->name,
                                   "%s must be auto, or a ratio from 1:4 to 4:1 such as 16:9",
                                   field->name);
    *out = (double)pair[0] / (double)pair[1];
    return true;
}

static int64_t on_grid(double side)
{
    return GRID * llrint(fmax(side / GRID, 1));
}

static server_canvas canvas_of(double short_edge, double ratio)
{
    const double width = short_edge * fmax(ratio, 1), height = short_edge / fmin(ratio, 1);
    const double scale = fmin(sqrt(LARGEST_AREA / (width * height)), 1);
    return (server_canvas){on_grid(width * scale), on_grid(height * scale),
                           .is_shrunk = scale < 1 && short_edge > USUAL_SHORT_EDGE};
}

/* Clients of vLLM-Omni must send a ratio even with both sides, which rounding has moved. */
static bool check_agreement(const server_fields *fields, double ratio, const server_canvas *c,
                            server_refusal *refusal)
{
    const server_field *edge = &fields->at[SERVER_SHORT_EDGE];
    const double width = (double)c->width, height = (double)c->height;
    if (ratio > 0 && fabs(width - ratio * height) > MOST_ROUNDING * (1 + ratio))
        return refuse_contradiction(&fields->at[SERVER_ASPECT_RATIO], c->name, refusal);
    const double asked = json_number_value(edge->value), shorter = fmin(width, height);
    const server_canvas usual = canvas_of(asked, width / height);
    return !edge->value || fabs(asked - shorter) <= MOST_ROUNDING ||
           fabs(fmin((double)usual.width, (double)usual.height) - shorter) <= MOST_ROUNDING ||
           refuse_contradiction(edge, c->name, refusal);
}

static bool choose(const server_fields *fields, double own_ratio, server_canvas *out,
                   server_refusal *refusal)
{
    const server_field *edge = &fields->at[SERVER_SHORT_EDGE],
                       *aspect = &fields->at[SERVER_ASPECT_RATIO];
    double ratio = 0;
    if (!read_sides(fields, out, refusal) || !read_ratio(aspect, &ratio, refusal))
        return false;
    if (!edge->value && !aspect->value && !out->name)
        return true;
    if (out->width && out->height)
        return check_agreement(fields, ratio, out, refusal);
    const char *name = out->name ? out->name : edge->value ? edge->name : aspect->name;
    if (ratio == 0 && (own_ratio > WIDEST_RATIO || own_ratio * WIDEST_RATIO < 1))
        return server_refuse_field(refusal, name,
                                   "the keyframe's aspect ratio is beyond H3's 1:4 to 4:1; crop "
                                   "it, or give a whole size");
    const double taken = ratio > 0 ? ratio : own_ratio;
    if (!out->name) {
        *out = canvas_of(edge->value ? json_number_value(edge->value) : USUAL_SHORT_EDGE, taken);
        out->name = name;
        return true;
    }
    /* As the library completes one side, which would otherwise go with the server's own other. */
    if (out->width)
        out->height = llround(fmax((double)out->width / taken, 1));
    else
        out->width = llround(fmax((double)out->height * taken, 1));
    return check_agreement(fields, 0, out, refusal);
}

bool server_canvas_choose(const server_fields *fields, double own_ratio, server_canvas *out,
                          server_refusal *refusal)
{
    *out = (server_canvas){0};
    if (!choose(fields, own_ratio, out, refusal))
        return false;
    if (out->name) {
        out->width = on_grid((double)out->width);
        out->height = on_grid((double)out->height);
    }
    return true;
}
