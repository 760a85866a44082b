#include "discovery/mmproj_search.h"

#include <string.h>

#include "base/folder.h"
#include "discovery/choices.h"
#include "models/text/spellings.h"

typedef struct search {
    const df_checkpoint *encoder;
    df_arena scratch;
    df_choice choice;
    df_error *err;
    df_error damage; /* of the last file that is named as one, and could not be opened */
} search;

static df_status consider(search *s, const char *path)
{
    df_checkpoint file;
    df_error problem;
    df_found *found = df_arena_new(&s->scratch, df_found, 1);
    if (!found || !path)
        return df_out_of_memory(s->err);
    const bool opens = df_checkpoint_open(path, NULL, &file, &problem) == DF_OK;
    bool is_new =
        opens && df_identify(&file).part == DF_PART_MMPROJ && df_mmproj_suits(&file, s->encoder);
    if (is_new)
        *found = (df_found){.path = path,
                            .bytes = df_checkpoint_file_bytes(&file),
                            .file = df_mapping_info(&file.files[0].mapping).id};
    df_checkpoint_close(&file);
    if (!opens && strstr(df_path_name(path), "mmproj"))
        s->damage = problem;
    for (int i = 0; i < df_min(s->choice.count, DF_MAX_LISTED); i++)
        is_new &= !df_file_id_equal(s->choice.candidates[i]->file, found->file);
    if (is_new && s->choice.count++ < DF_MAX_LISTED)
        s->choice.candidates[s->choice.count - 1] = found;
    return DF_OK;
}

static df_status search_beside(search *s)
{
    const char *folder = df_checkpoint_beside(s->encoder, "", &s->scratch);
    df_listing listing;
    if (!folder)
        return df_out_of_memory(s->err);
    if (df_folder_list(folder[0] ? folder : ".", &listing, NULL) != DF_OK)
        return DF_OK;
    df_status status = DF_OK;
    for (int i = 0; i < listing.count && status == DF_OK; i++) {
        const char *name = listing.entries[i].name;
        if (name[0] != '.' && df_ends_with(name, ".gguf"))
            status = consider(s, df_arena_printf(&s->scratch, "%s%s", folder, name));
    }
    df_listing_free(&listing);
    return status;
}

static df_status search_all(search *s, const char *folder)
{
    df_found *found = NULL;
    DF_TRY(search_beside(s));
    if (s->choice.count == 0 && folder)
        DF_TRY(df_scan_models(folder, &s->scratch, &found, s->err));
    for (; found; found = found->next)
        if (found->part == DF_PART_MMPROJ)
            DF_TRY(consider(s, found->path));
    return DF_OK;
}

df_status df_search_mmproj(const df_checkpoint *encoder, const char *folder, df_arena *arena,
                           const char **out, df_error *reason, df_error *err)
{
    search s = {encoder, .choice = {.title = "vision tower", .flag = "--mmproj"}, .err = err};
    df_status status = search_all(&s, folder);
    *out = NULL;
    if (s.choice.count == 1) {
        *out = df_arena_printf(arena, "%s", s.choice.candidates[0]->path);
        status = *out ? status : df_out_of_memory(err);
    } else if (s.choice.count > 1) {
        df_choices_describe(&s.choice, folder, (int)sizeof reason->message / 2, reason);
    } else if (s.damage.message[0]) {
        *reason = s.damage;
    } else {
        df_error_set(reason, "its vision tower is in an mmproj file, and none that suits it is "
                             "beside it or under -d. Download that too, or name it with --mmproj");
    }
    df_arena_free(&s.scratch);
    return status;
}
