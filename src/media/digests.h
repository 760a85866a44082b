/* Adding pictures and sound to a digest. Of what is not read yet, these take only the size. */
#ifndef DF_MEDIA_DIGESTS_H
#define DF_MEDIA_DIGESTS_H

#include "base/hash.h"
#include "models/media.h"

df_digest df_pictures_digest(df_digest digest, df_pictures pictures);
df_digest df_sound_digest(df_digest digest, df_sound sound);

#endif
