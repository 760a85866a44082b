/* What the flags of the option table decide: which options make two runs the same. Nothing else
 * keeps a list of them. */
#ifndef DF_OPTIONS_IDENTITY_H
#define DF_OPTIONS_IDENTITY_H

#include "options/options.h"

/* An object of the options that have all the flags `with` and none of `without`, under their names
 * with _ for -. First come those that are DF_ALWAYS_RECORDED, and then the others that are in
 * effect. So a new option leaves the identity of older runs as it was. */
json_t *df_options_identity(const df_options *options, unsigned with, unsigned without);
/* All that have `flag`, at their defaults too. */
json_t *df_options_describe(const df_options *options, unsigned flag);
/* Those that all ranks must agree on, under "--name". */
json_t *df_options_shared_by_ranks(const df_options *options);
/* Takes from such an identity the options with `flag` that were not given, and "steps". They stay
 * marked as not given. */
df_status df_options_adopt(df_options *options, const json_t *identity, unsigned flag,
                           df_error *err);

/* False for what both sides of a comparison must share. True for a name that `task` lacks, which
 * df_options_set refuses with a better message. */
bool df_option_suits_one_side(const char *name, df_task task);
/* Refuses the options of Sol and of VSA with any other mode. */
df_status df_options_check_attention(const df_options *options, df_error *err);
/* The same before a model is open. It passes what that model or --fast may yet make right. */
df_status df_options_check_attention_early(const df_options *options, df_error *err);

#endif
