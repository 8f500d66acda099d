/* The input is a table of text. */
#include <stdlib.h>
#include <string.h>

#include "lib/io/text_table.h"
#include "tests/fuzz/fuzz.h"

static void require(bool promise)
{
    if (!promise)
        abort();
}

/* An empty row at the end changes no table. */
static void compare_with_empty_row(const uint8_t *data, size_t size, const struct text_table *table)
{
    static const char row[] = "\r\n;;\r\n";
    char *longer = malloc(size + sizeof row);
    memcpy(longer, data, size);
    memcpy(longer + size, row, sizeof row);
    struct text_table same;
    require(text_table_parse(&same, longer, size + strlen(row), NULL) == 0);
    require(shape_equal(same.shape, table->shape));
    require(memcmp(same.values, table->values, shape_count(same.shape) * sizeof(double)) == 0);
    free(same.values);
    free(longer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text_table table;
    struct error err = {0};
    if (text_table_parse(&table, (const char *)data, size, &err) < 0) {
        require(err.kind == ERROR_INPUT && err.text[0] && !strchr(err.text, '\n') && !table.values);
        return 0;
    }
    require(shape_check(table.shape, NULL) == 0 && shape_count(table.shape) <= size);
    compare_with_empty_row(data, size, &table);
    free(table.values);
    return 0;
}
