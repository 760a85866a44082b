#include "media/output_formats.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "media/frame_files.h"

/* The matrix is named twice: once to convert with, and once for players to convert back. */
#define BT709(pixels)                                                                              \
    "-vf scale=out_color_matrix=bt709:out_range=tv:"                                               \
    "flags=bicubic+accurate_rnd+full_chroma_inp+bitexact,format=" pixels ",setsar=1,"              \
    "setparams=range=tv:colorspace=bt709:color_primaries=bt709:color_trc=bt709 "                   \
    "-color_range tv -colorspace bt709 -color_primaries bt709 -color_trc bt709"
/* An encoder's output may depend on its number of threads, so that is fixed. */
#define VP9(crf)                                                                                   \
    BT709("yuv420p") " -c:v libvpx-vp9 -b:v 0 -crf " #crf " -cpu-used 3 -row-mt 1 -threads 4"
#define PRORES BT709("yuv422p10le") " -c:v prores_ks -profile:v hq -threads 4"
#define FFV1                                                                                       \
    "-vf format=bgr0,setsar=1,setparams=range=pc:color_primaries=bt709:color_trc=bt709 "           \
    "-c:v ffv1 -level 3 -slices 4 -threads 4"
/* Each frame has its own palette, since one for all would keep every frame in memory. Its colours'
 * numbers then say nothing of the frame before, so frames are stored whole. */
#define GIF(colours, dither)                                                                       \
    "-vf split[a][b];[a]palettegen=stats_mode=single:reserve_transparent=0:max_colors=" #colours   \
    "[p];[b][p]paletteuse=new=1:dither=" dither " -c:v gif -gifflags 0"
/* One palette, from a sample, and few enough colours that the search for each is soon cached. */
#define QUICK_GIF                                                                                  \
    "-vf "                                                                                         \
    "split[a][b];[a]scale=48:48:flags=neighbor,palettegen=reserve_transparent=0[p];[b]format="     \
    "rgb565,format=bgra[c];[c][p]paletteuse=dither=none -c:v gif -gifflags 0"

#define AAC "-c:a aac -b:a 192k"
#define OPUS(encoder) "-c:a " encoder " -b:a 160k -ar 48000"
#define FLAC "-c:a flac" /* in Matroska, AAC's lead-in would delay the start */
#define FLOATS "-c:a pcm_f32le"

#define H264(quantiser, sound)                                                                     \
    {                                                                                              \
        BT709("yuv420p"), sound, quantiser, (quantiser) < 17 ? 4 : 16                              \
    }
#define H264_UP_TO_HIGH(sound) [DF_QUALITY_LOW] = H264(28, sound), H264(23, sound), H264(17, sound)
/* ffmpeg's own Opus encoder drops the last 80 samples. */
#define WEBM(video, pixels_per_byte)                                                               \
    {                                                                                              \
        video, OPUS("libopus"), 0, pixels_per_byte,                                                \
            OPUS("opus -strict experimental -af apad=pad_len=80")                                  \
    }
#define EITHER_H264 "libx264 or libopenh264"

/* clang-format off */
static const df_output_format formats[] = {
    {".mp4", "MP4", DF_WRITES_BY_FFMPEG, true, true, true,
     "-movflags +faststart+write_colr -f mp4", "mp4", "aac and " EITHER_H264,
     {H264_UP_TO_HIGH(AAC), H264(10, AAC), H264(23, AAC)}},
    /* QuickTime's own comment holds only 64 KiB. */
    {".mov", "MOV", DF_WRITES_BY_FFMPEG, true, true, true,
     "-movflags +faststart+write_colr+use_metadata_tags -f mov", "mov",
     "aac, prores_ks and " EITHER_H264,
     {H264_UP_TO_HIGH(AAC), {PRORES, "-c:a pcm_s24le", .pixels_per_byte = 1}, H264(23, AAC)}},
    {".mkv", "MKV", DF_WRITES_BY_FFMPEG, true, true, true,
     "-f matroska", "matroska", "flac, ffv1 and " EITHER_H264,
     {H264_UP_TO_HIGH(FLAC), {FFV1, FLOATS}, H264(23, FLAC)}},
    {".webm", "WebM", DF_WRITES_BY_FFMPEG, true, true, true,
     "-f webm", "matroska", "libvpx-vp9 and libopus or opus",
     {[DF_QUALITY_LOW] = WEBM(VP9(40), 16), WEBM(VP9(32), 16), WEBM(VP9(22), 16), WEBM(VP9(10), 4),
      WEBM(VP9(32) " -deadline realtime -cpu-used 8", 16)}},
    {".gif", "GIF", DF_WRITES_GIF, true, true, false,
     "-loop 0 -f gif", "gif", "gif",
     {[DF_QUALITY_LOW] = {GIF(64, "none"), NULL, 0, 1}, {GIF(128, "bayer:bayer_scale=4"), NULL, 0, 1},
      {GIF(256, "bayer:bayer_scale=4"), NULL, 0, 1}, {GIF(256, "sierra2_4a"), NULL, 0, 1},
      {QUICK_GIF}}},
    {".wav", "WAV", DF_WRITES_BY_FFMPEG, false, false, false,
     "-rf64 auto -f wav", "wav", "pcm_f32le",
     {[DF_QUALITY_HIGH] = {NULL, FLOATS, 0, 64}}},
    {".png", "PNG", DF_WRITES_PNG, true},
    {".safetensors", "a raw clip", DF_WRITES_RAW, true},
};
/* clang-format on */
static const df_output_format numbered_pngs = {".png", "PNG", DF_WRITES_NUMBERED_PNGS, true};

df_status df_output_format_of(const char *path, const df_output_format **out, df_error *err)
{
    const char *extension = strrchr(path, '.');
    df_text known = {""};
    for (const df_output_format *f = formats; f < formats + DF_COUNT(formats); f++) {
        if (extension && strcasecmp(extension, f->extension) == 0) {
            *out = df_frame_number_in(path) ? &numbered_pngs : f;
            return DF_OK;
        }
        if (f->writer != DF_WRITES_RAW)
            df_text_list_add(&known, f->extension);
    }
    return df_bad_input(err,
                        "cannot write %s: the name must end in %s, or in .safetensors for the raw "
                        "frames and waveform",
                        path, known.text);
}

const df_encoding *df_output_encoding(const df_output_format *format, df_quality quality)
{
    return &format->encodings[format->has_qualities && quality ? quality : DF_QUALITY_HIGH];
}

df_quality df_output_quality(const char *path, df_quality asked)
{
    const df_output_format *format = NULL;
    const bool is_lossless =
        path && df_output_format_of(path, &format, NULL) == DF_OK && !format->has_qualities;
    return is_lossless || asked == DF_QUALITY_AUTO ? DF_QUALITY_HIGH : asked;
}
