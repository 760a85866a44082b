#include "base/c_locale.h"

bool df_c_locale_enter(df_c_locale *out)
{
    const locale_t own = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!own)
        return false;
    *out = (df_c_locale){own, uselocale(own)};
    return true;
}

void df_c_locale_leave(const df_c_locale *entered)
{
    uselocale(entered->callers);
    freelocale(entered->own);
}
