/* The options of stable-diffusion.cpp's sd-cli and of h3.c that `generate` lacks, with what to do
 * in their place. */
#ifndef DF_CLI_FOREIGN_TABLE_H
#define DF_CLI_FOREIGN_TABLE_H

typedef struct cli_foreign_option {
    const char *names; /* between spaces; one may end in `*` */
    const char *advice;
    const char
        *values; /* if ours has the same name: those, between spaces, that only theirs takes */
} cli_foreign_option;

/* The first row that matches counts. The last has no names. */
extern const cli_foreign_option cli_foreign_options[];

#endif
