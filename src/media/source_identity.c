#include "media/source_identity.h"

#include <inttypes.h>

#include "base/mapping.h"

static df_digest values_digest(const df_source *s)
{
    const df_pictures *p = &s->pictures;
    const df_audio *a = &s->audio;
    const df_text sizes =
        df_format("%" PRId64 "x%" PRId64 " %d %d", p->width, p->height, a->channels, a->rate);
    const df_digest digest = df_digest_add_passing(df_digest_add_text((df_digest){{0}}, sizes.text),
                                                   p->rgb, p->count * p->height * p->width * 3);
    return df_digest_add_passing(digest, a->values, a->samples * a->channels * 4);
}

df_status df_source_identify(const df_probed_source *source, df_source_identity *out, df_error *err)
{
    *out = (df_source_identity){.path = source->source.path};
    if (!out->path) {
        out->digest = values_digest(&source->source);
        return DF_OK;
    }
    df_mapping file = {0};
    DF_TRY(df_mapping_open(out->path, &file, err));
    out->file = df_mapping_info(&file);
    out->digest = df_digest_add_passing(out->digest, file.data, file.size);
    df_mapping_close(&file);
    return DF_OK;
}

df_status df_source_check_unchanged(const df_source_identity *source, df_error *err)
{
    df_file_info now;
    if (!source->path || (df_file_info_read(source->path, &now, NULL) == DF_OK &&
                          df_file_id_equal(now.id, source->file.id) &&
                          df_file_info_same_contents(&now, &source->file)))
        return DF_OK;
    return df_failed(err, "%s has changed during the run", source->path);
}
