#include "media/digests.h"

df_digest df_pictures_digest(df_digest digest, df_pictures pictures)
{
    const int64_t sizes[] = {pictures.count, pictures.height, pictures.width};
    return df_digest_add(df_digest_add(digest, sizes, sizeof sizes), pictures.rgb,
                         pictures.rgb ? sizes[0] * sizes[1] * sizes[2] * 3 : 0);
}

df_digest df_sound_digest(df_digest digest, df_sound sound)
{
    if (sound.samples && !sound.values)
        return df_digest_add(digest, &sound.samples, sizeof sound.samples);
    return df_digest_add(digest, sound.values, 2 * sound.samples * (int64_t)sizeof(float));
}
