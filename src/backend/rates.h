/* How a kernel's speed follows from its device's measured ceilings. */
#ifndef DF_BACKEND_RATES_H
#define DF_BACKEND_RATES_H

/* The arithmetic rates of a df_ceilings. */
typedef enum df_ceiling {
    DF_CEILING_FLOAT,
    DF_CEILING_INT8,
    DF_CEILING_MMA_FLOAT,
    DF_CEILING_MMA_INT8,
    DF_CEILING_BF16,
    DF_CEILING_COUNT
} df_ceiling;

typedef struct df_kernel_rate {
    /* One of its operations takes at least as long as so many of each ceiling's, together. */
    double cost[DF_CEILING_COUNT];
    double share; /* of that speed, which a GPU's kernel is expected to reach */
} df_kernel_rate;

#endif
