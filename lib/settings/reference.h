/* The reference page of the settings, docs/settings.md, made from the option table. */
#ifndef LIB_SETTINGS_REFERENCE_H
#define LIB_SETTINGS_REFERENCE_H

#include <stdio.h>

#include "lib/settings/option.h"

int settings_print_reference(FILE *out, struct error *err);
/* What that page gives as an option's default. */
void settings_print_default(const struct option *option, FILE *out);

#endif
