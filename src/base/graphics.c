#include "base/graphics.h"

#include <ctype.h>
#include <glob.h>

#include "base/file.h"
#include "base/host.h"

#define NVIDIA_VENDOR "0x10de"
#define DISPLAY_CLASS "0x03" /* with or without outputs */

static bool starts_with(const char *folder, const char *file, const char *prefix)
{
    return df_starts_with(df_host_read_field(df_format("%.400s/%s", folder, file).text, "").text,
                          prefix);
}

static bool any_folder(const char *pattern, bool (*holds)(const char *folder))
{
    glob_t matches = {0};
    bool found = false;
    if (glob(pattern, 0, NULL, &matches) == 0)
        for (size_t i = 0; i < matches.gl_pathc && !found; i++)
            found = holds(matches.gl_pathv[i]);
    globfree(&matches);
    return found;
}

static bool is_nvidia_card(const char *device)
{
    return starts_with(device, "vendor", NVIDIA_VENDOR) &&
           starts_with(device, "class", DISPLAY_CLASS);
}

bool df_graphics_has_nvidia_card(const char *devices)
{
    return any_folder(df_format("%s/*", devices).text, is_nvidia_card);
}

static bool is_lit(const char *connector)
{
    return starts_with(connector, "enabled", "enabled");
}

bool df_graphics_drives_display(const char *devices, const char *address)
{
    df_text name = df_format("%.64s", address);
    for (char *c = name.text; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return any_folder(df_format("%.400s/%.64s/drm/card*/card*-*", devices, name.text).text, is_lit);
}

bool df_graphics_is_windows_hosted(void)
{
    return df_path_exists("/dev/dxg");
}
