/* What can be done to the field of one option, whatever its type. */
#ifndef LIB_SETTINGS_VALUE_H
#define LIB_SETTINGS_VALUE_H

#include <libconfig.h>
#include <stdio.h>

#include "lib/settings/per_mode.h"

/* Room for any field. */
union value {
    struct per_mode per_mode;
    struct device_list devices;
    struct cpu_list cpus;
    char *text;
};

size_t value_size(const struct option *option);

/* Each of these three overwrites `field`, and leaves it fit for value_free even on failure. */
int value_default(const struct option *option, void *field, struct error *err);
int value_copy(const struct option *option, void *field, const void *from, struct error *err);
/* `setting` comes from syntax_parse. Paths are relative to `directory`. */
int value_read(const struct option *option, void *field, const config_setting_t *setting,
               const char *directory, struct error *err);

void value_free(const struct option *option, void *field);

/* Gives modes [first, end) the number or the list of numbers in `setting`. */
int value_read_range(const struct option *option, struct per_mode *value, size_t first, size_t end,
                     const config_setting_t *setting, struct error *err);

bool value_equal(const struct option *option, const void *a, const void *b);
bool value_is_default(const struct option *option, const void *field);
/* False where the field holds the default and that stands for no value. */
bool value_is_set(const struct option *option, const void *field);

/* Prints a value that is set, as a settings file would have it. */
void value_print(const struct option *option, const void *field, FILE *out);
/* Prints the option's words, quoted, as "a, b or c". */
void value_print_words(const struct option *option, FILE *out);

/* The shortest text that reads back as `number`. */
struct number_text {
    char text[32];
};
struct number_text number_text(double number);

/* The other option that is the same quantity, as control.mult is to control.leak; or NULL. */
const struct option *option_twin(const struct option_group *group, const struct option *option);

#endif
