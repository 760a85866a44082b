/* Printing and reading numbers with a decimal point, whatever locale the application has set. */
#ifndef DF_BASE_C_LOCALE_H
#define DF_BASE_C_LOCALE_H

#include <locale.h>

#include "base/common.h"

typedef struct df_c_locale {
    locale_t own, callers;
} df_c_locale;

/* Gives this thread the "C" locale until it leaves. False, with nothing changed, if memory is
 * short. */
bool df_c_locale_enter(df_c_locale *out);
void df_c_locale_leave(const df_c_locale *entered);

#endif
