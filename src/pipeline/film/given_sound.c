/* The sound that a film is given, whole, for its output and its saved latents. */
#include "media/excerpt.h"
#include "pipeline/film/film.h"

static df_status copy_stretch(df_clip *film, df_range stretch, int64_t samples)
{
    df_pipeline *p = film->pipeline;
    df_arena scratch = {0};
    df_sound sound;
    df_status status = df_sound_excerpt_read((df_fitter){"", &scratch, &p->observer, p->call.err},
                                             film->scene.film.edit.soundtrack, stretch, &sound);
    for (int64_t side = 0; side < 2 && status == DF_OK; side++)
        status =
            df_long_waveform_write(&film->long_waveform, side * samples + stretch.first,
                                   sound.values + side * sound.samples, sound.samples, p->call.err);
    df_arena_free(&scratch);
    return status;
}

df_status df_film_keep_sound(df_clip *film)
{
    const df_call *call = &film->pipeline->call;
    if (!film->scene.film.edit.soundtrack || !df_pipeline_leads(film->pipeline))
        return DF_OK;
    const int64_t samples = film->request.target.audio_length * DF_SAMPLES_PER_LATENT;
    /* No more than a window reads, so that it is within the plan. */
    const int64_t most =
        (df_audio_latents(film->scene.film.timeline.window) - 1) * DF_SAMPLES_PER_LATENT;
    DF_TRY(df_long_waveform_open(call->output, samples, &film->long_waveform, call->err));
    for (int64_t first = 0; first < samples; first += most) {
        const df_progress progress = {"reading the sound", 0, 0, (double)first / (double)samples};
        DF_TRY(df_report_progress(&film->pipeline->observer, progress, call->err));
        DF_TRY(copy_stretch(film, (df_range){first, df_min(most, samples - first)}, samples));
    }
    float *values = NULL;
    DF_TRY(df_long_waveform_finish(&film->long_waveform, &values, call->err));
    film->sampling.sound = (df_array){values, DF_F32, 2 * samples};
    return DF_OK;
}
