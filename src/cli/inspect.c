#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

static df_status run(const cli_call *c)
{
    return df_inspect(c->paths[0], c->options, c->observer, c->report, c->err);
}

static void print_counts(const char *title, json_t *counts)
{
    const char *name, *separator = "";
    json_t *count;
    printf("%-10s", title);
    json_object_foreach(counts, name, count)
    {
        printf("%s%.0f %s", separator, json_number_value(count), name);
        separator = ", ";
    }
    putchar('\n');
}

/* Layers that differ only in their block's number share a line for each format. */
static void print_layers(json_t *layers, bool verbose)
{
    json_t *groups = json_object(), *value;
    const char *name;
    json_object_foreach(layers, name, value)
    {
        char line[256];
        size_t length = 0;
        for (const char *c = name; *c && length < 128; c++) {
            const bool numbered =
                !verbose && c > name && c[-1] == '.' && isdigit((unsigned char)*c);
            line[length++] = (char)(numbered ? 'N' : *c);
            while (numbered && isdigit((unsigned char)c[1]))
                c++;
        }
        snprintf(line + length, sizeof line - length, "%*s%s", length < 40 ? 40 - (int)length : 1,
                 "", json_string_value(value));
        json_object_set_new(groups, line, json_real(cli_number(groups, line) + 1));
    }
    json_object_foreach(groups, name, value)
    {
        printf(json_number_value(value) > 1 ? "  %s x%.0f\n" : "  %s\n", name,
               json_number_value(value));
    }
    json_decref(groups);
}

static void print_model(const json_t *report, const json_t *model, bool verbose)
{
    printf("layout    %s%s%s\n", cli_text(model, "layout"),
           json_is_true(json_object_get(model, "pruned")) ? ", pruned" : "",
           json_is_true(json_object_get(model, "synthetic")) ? ", random weights" : "");
    printf("QKV       %s (%s)\n", cli_text(model, "qkv_order"), cli_text(model, "qkv_order_from"));
    printf("fc1       %s\n", cli_text(model, "fc1_order"));
    printf(
        "sizes     %.0f blocks, %.0f refiner blocks, width %.0f, %.0f heads, MLP %.0f, text %.0f\n",
        cli_number(model, "blocks"), cli_number(model, "refiner_blocks"),
        cli_number(model, "hidden_size"), cli_number(model, "heads"), cli_number(model, "ffn_size"),
        cli_number(model, "text_dim"));
    print_counts("linears", json_object_get(model, "formats"));
    print_layers(json_object_get(report, "layers"), verbose);
}

static void print_encoder(const json_t *encoder)
{
    printf("layout    %s\n", cli_text(encoder, "layout"));
    printf("sizes     %.0f layers used, width %.0f\n", cli_number(encoder, "layers"),
           cli_number(encoder, "hidden_size"));
    print_counts("linears", json_object_get(encoder, "formats"));
    printf("pictures  %s\n",
           json_is_true(json_object_get(encoder, "reads_pictures")) ? "yes" : "no");
}

static void print_tensors(json_t *tensors)
{
    const char *name;
    json_t *tensor;
    json_object_foreach(tensors, name, tensor)
    {
        fputs("  ", stdout);
        cli_print_safely(name);
        printf("  %s ", cli_text(tensor, "dtype"));
        json_dumpf(json_object_get(tensor, "shape"), stdout, 0);
        putchar('\n');
    }
}

static void print_contents(const json_t *contents)
{
    for (size_t i = 0; i < json_array_size(contents); i++) {
        const json_t *item = json_array_get(contents, i), *h3 = json_object_get(item, "h3");
        const double bytes = cli_number(item, "file_bytes");
        printf("  %-12s %-6s %10s  ", cli_text(item, "part"),
               json_is_true(h3) ? "H3"
               : h3             ? "other"
                                : "",
               bytes > 0 ? cli_bytes(bytes) : "");
        cli_print_safely(cli_text(item, h3 ? "path" : "problem"));
        putchar('\n');
    }
}

static void print_field(const char *name, const json_t *value)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
    fputs("  ", stdout);
    cli_print_safely(name);
    printf("%*s", strlen(name) < 24 ? 24 - (int)strlen(name) : 1, "");
    cli_print_safely(json_is_string(value) ? json_string_value(value) : text ? text : "");
    putchar('\n');
    free(text);
}

static bool is_digest(const json_t *value)
{
    const char *text = json_string_value(value);
    return text && strlen(text) == 64 && !text[strspn(text, "0123456789abcdef")];
}

static void print_fields(json_t *fields, bool verbose)
{
    const char *name;
    json_t *value;
    json_object_foreach(fields, name, value)
    {
        const bool is_empty = (json_is_array(value) && json_array_size(value) == 0) ||
                              (json_is_object(value) && json_object_size(value) == 0);
        if (!is_empty && (verbose || !(is_digest(value) || strstr(name, "sha256"))))
            print_field(name, value);
    }
}

static void print_origin(const json_t *origin, bool verbose)
{
    json_t *settings = json_object_get(origin, "settings");
    if (json_object_get(origin, "digest")) {
        fputs("made by   ditfuse ", stdout);
        cli_print_safely(cli_text(origin, "ditfuse"));
        fputs("\ndigest    ", stdout);
        cli_print_safely(cli_text(origin, "digest"));
        putchar('\n');
    }
    puts(settings ? "settings" : "settings  none");
    print_fields(settings, verbose);
    print_fields(json_object_get(origin, "sources"), verbose);
}

static void print(const json_t *report, bool verbose)
{
    const json_t *model = json_object_get(report, "model");
    printf("part      %s: %s\n", cli_text(report, "part"), cli_text(report, "description"));
    if (json_object_get(report, "contents")) {
        print_contents(json_object_get(report, "contents"));
        return;
    }
    if (json_object_get(report, "origin"))
        print_origin(json_object_get(report, "origin"), verbose);
    if (!json_object_get(report, "files"))
        return;
    printf("files     %.0f, %s, %.0f tensors\n", cli_number(report, "files"),
           cli_bytes(cli_number(report, "file_bytes")), cli_number(report, "tensor_count"));
    print_counts("tensors", json_object_get(report, "dtypes"));
    if (json_object_get(report, "encoder"))
        print_encoder(json_object_get(report, "encoder"));
    if (model)
        print_model(report, model, verbose);
    else
        print_tensors(json_object_get(report, "tensors"));
}

const cli_command cli_inspect = {
    .name = "inspect",
    .summary = "Say what a file or folder is: part, layout, formats, or a clip's settings",
    .task = DF_TASK_INSPECT,
    .paths = {{NULL, "PATH",
               "a clip, a safetensors or GGUF file, a folder of shards, or a folder of models",
               false}},
    .run = run,
    .print = print,
};
