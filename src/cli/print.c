#include <stdio.h>

#include "cli/cli.h"

const char *cli_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double cli_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

const char *cli_bytes(double bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    static char buffers[4][32];
    static unsigned turn;
    int unit = 0;
    for (; bytes >= 1024 && unit < 4; unit++)
        bytes /= 1024;
    char *text = buffers[turn++ % 4];
    snprintf(text, sizeof buffers[0], "%.*f %s", unit > 2 ? 2 : unit > 0, bytes, units[unit]);
    return text;
}

void cli_print_safely(const char *text)
{
    for (; *text; text++)
        putchar((unsigned char)*text < ' ' || *text == 0x7f ? '?' : *text);
}
