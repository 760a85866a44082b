/* Every option: where it applies, how it is parsed, and its help. */
#ifndef DF_OPTIONS_TABLE_H
#define DF_OPTIONS_TABLE_H

#include "options/options.h"

typedef struct df_option df_option;

/* Stores `text` in `field`, which is within `options`, or says what the option takes. */
typedef df_status df_option_parser(const df_option *option, const char *text, df_options *options,
                                   void *field, df_error *err);

struct df_option {
    df_option_info info;
    unsigned tasks; /* a bit for each df_task */
    df_option_parser *parse;
    size_t offset;
    int64_t least, most; /* of a number; `most` is also the size of a text's field, or the kind of a
                            reference */
};

extern const df_option df_option_table[];
extern const size_t df_option_count;

df_option_parser df_parse_flag, df_parse_text, df_parse_word, df_parse_integer, df_parse_seed,
    df_parse_shift, df_parse_size, df_parse_sigmas, df_parse_fusions, df_parse_format,
    df_parse_paths, df_parse_file, df_parse_reference, df_parse_positive, df_parse_real;
df_option_parser df_parse_words, df_parse_tuned, df_parse_lora, df_parse_lora_alpha;

/* Word `index` of "a|b|c"; empty beyond the last. */
df_text df_word_at(const char *words, int index);

#endif
