/* The flag --gain-range. */
#ifndef TOOLS_TUNE_GAIN_RANGE_H
#define TOOLS_TUNE_GAIN_RANGE_H

#include "tools/tune/design.h"

/* `text` is LOW:HIGH. */
int gain_range_parse(const char *text, struct gain_range *range, struct error *err);

#endif
