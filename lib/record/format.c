#include "lib/record/format.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "lib/settings/settings.h"

const char *field_name(enum field field)
{
    static const char *const names[FIELDS] = {
        "frame",     "sequence", "missed", "generation", "acquired", "seen",
        "published", "closed",   "reason", "verdict",    "present",  "change",
    };
    return names[field];
}

void input_type_card(size_t sensor, char card[16])
{
    snprintf(card, 16, sensor ? "INTYPE%zu" : "INTYPE", sensor + 1);
}

int column_check_stage(const char *name, struct error *err)
{
    char list[512] = "";
    const char *const *words = option_find(telemetry_group(), "stages")->words;
    for (const char *const *word = words; *word; word++) {
        size_t length = strlen(*word), before = strlen(name) - length;
        if (strlen(name) >= length && strcasecmp(name + before, *word) == 0 &&
            (before == 0 || name[before - 1] == '_'))
            return 0;
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s",
                 word == words ? ""
                 : word[1]     ? ", "
                               : " or ",
                 *word);
    }
    return fail_input(err, "'%s' is not a stage: %s", name, list);
}

int columns_find(const struct columns *columns, const char *name)
{
    for (size_t column = 0; column < columns->count; column++)
        if (strcasecmp(name, columns->items[column].name) == 0)
            return (int)column;
    return -1;
}

enum element_type column_type(const struct columns *columns, size_t column)
{
    return column < columns->inputs ? columns->input_types[column] : ELEMENT_F32;
}

size_t column_bytes(const struct columns *columns, size_t column)
{
    return shape_count(columns->items[column].shape) * element_size(column_type(columns, column));
}

size_t row_bytes(const struct columns *columns)
{
    size_t bytes = FIELDS * sizeof(int64_t);
    for (size_t column = 0; column < columns->count; column++)
        bytes += column_bytes(columns, column);
    return bytes;
}
