/* What ffprobe says of a file's first picture track and first sound track. */
#ifndef DF_MEDIA_TRACKS_H
#define DF_MEDIA_TRACKS_H

#include "media/input.h"

/* Looks as far as `kind` needs. Errors leave out the path. */
df_status df_tracks_probe(df_fitter fitter, df_reference_kind kind, df_media_info *out);

#endif
