#include "lib/settings/option.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/settings/per_mode_value.h"

const struct option *option_find(const struct option_group *group, const char *name)
{
    for (const struct option *option = group->options; option->name; option++)
        if (strcmp(option->name, name) == 0)
            return option;
    return NULL;
}

int option_check_bounds(const struct option *option, double number, struct error *err)
{
    if (number >= option->min && number <= option->max)
        return 0;
    if (number > FLT_MAX || number < -FLT_MAX)
        return fail_input(err, "%.15g is too large for float32", number);
    if (option->max == FLT_MAX)
        return fail_input(err, "%.15g is below %.15g", number, option->min);
    return fail_input(err, "%.15g is outside %.15g to %.15g", number, option->min, option->max);
}

char **option_array(const struct option *option, const void *field)
{
    if (option->type == OPTION_PER_MODE)
        return &((struct per_mode *)field)->array;
    return option->type == OPTION_ARRAY ? (char **)field : NULL;
}

bool array_is_optional(const char *text)
{
    return strncmp(text, OPTIONAL_PREFIX, strlen(OPTIONAL_PREFIX)) == 0;
}

const char *array_location(const char *text)
{
    return array_is_optional(text) ? text + strlen(OPTIONAL_PREFIX) : text;
}

bool names_next(const char **list, struct stream_name *name)
{
    if (!*list || !**list)
        return false;
    size_t length = strcspn(*list, ",");
    snprintf(name->text, sizeof name->text, "%.*s", (int)length, *list);
    *list += length + ((*list)[length] == ',');
    return true;
}

bool names_have(const char *list, const char *name)
{
    for (struct stream_name each; names_next(&list, &each);)
        if (strcmp(each.text, name) == 0)
            return true;
    return false;
}

int settings_set_text(char **field, const char *text, struct error *err)
{
    char *copy = text ? strdup(text) : NULL;
    if (text && !copy)
        return fail_memory(err);
    free(*field);
    *field = copy;
    return 0;
}
