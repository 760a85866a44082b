/* Every option: where it applies, its type, its default, its help, and what depends on it. */
#ifndef DF_OPTIONS_TABLE_H
#define DF_OPTIONS_TABLE_H

#include "options/options.h"

typedef struct df_option df_option;

typedef struct df_option_type {
    /* Stores `text` in `field`, which is within `options`, or says what the option takes. The
     * text lasts as long as the options. */
    df_status (*parse)(const df_option *option, const char *text, df_options *options, void *field,
                       df_error *err);
    /* The value in force, as saved files and reports hold it. NULL if there is none, or if only
     * the content of a file can tell. */
    json_t *(*describe)(const df_option *option, const df_options *options, const void *field);
} df_option_type;

struct df_option {
    df_option_info info;
    unsigned tasks; /* a bit for each df_task */
    unsigned flags; /* df_option_flag bits */
    const df_option_type *type;
    size_t offset;
    int64_t least, most; /* of a number; `most` is also the size of a text's field, or the kind of a
                            reference */
    const char *initial; /* parsed as the default; NULL leaves zeros */
};

extern const df_option df_option_table[];
extern const size_t df_option_count;

extern const df_option_type df_flag_type, df_text_type, df_word_type, df_integer_type, df_real_type,
    df_positive_type, df_size_type, df_file_type, df_words_type, df_seed_type, df_steps_type,
    df_dense_steps_type, df_window_type, df_tau_type, df_share_type, df_shift_type, df_sigmas_type,
    df_fusions_type, df_format_type, df_paths_type, df_tuned_type, df_reference_type, df_guide_type,
    df_lora_type, df_lora_alpha_type, df_lora_qkv_layout_type;

/* NULL if there is none of that name. */
const df_option *df_option_named(const char *name);
/* Whether the option applies under that df_attention_mode: Sol and VSA each have their own. */
bool df_option_suits_attention(const df_option *option, int mode);
/* Its name in saved files, with _ for -. */
df_text df_option_key(const df_option *option);

static inline const void *df_option_field(const df_option *option, const df_options *options)
{
    return (const char *)options + option->offset;
}

/* Word `index` of "a|b|c"; empty beyond the last. */
df_text df_word_at(const char *words, int index);

#endif
