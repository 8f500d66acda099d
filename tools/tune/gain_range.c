#include "tools/tune/gain_range.h"

#include <stdlib.h>

/* The daemon checks a predictor from 0.8 to 1.2, so no range may be narrower. */
int gain_range_parse(const char *text, struct gain_range *range, struct error *err)
{
    char *end;
    range->low = strtod(text, &end);
    range->high = *end == ':' ? strtod(end + 1, &end) : 0;
    if (*end ||
        !(range->low >= 0.05 && range->low <= 0.8 && range->high >= 1.2 && range->high <= 10))
        return fail_input(err,
                          "--gain-range is '%s'; give LOW:HIGH, with LOW from 0.05 to 0.8 and HIGH "
                          "from 1.2 to 10",
                          text);
    return 0;
}
