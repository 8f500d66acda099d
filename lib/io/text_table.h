/* Arrays from text: one column, an index and a value, or a matrix. docs/arrays.md has the rules. */
#ifndef LIB_IO_TEXT_TABLE_H
#define LIB_IO_TEXT_TABLE_H

#include "lib/io/array_data.h"

#define TEXT_TABLE_MAX_BYTES ((size_t)256 << 20)

struct text_table {
    struct shape shape;
    double *values; /* release them with free() */
};

/* Text that has two readings is refused. Errors name the line, and leave the table empty. */
int text_table_parse(struct text_table *table, const char *text, size_t size, struct error *err);

/* The same for a file. Errors name the path. */
int text_table_read(struct text_table *table, const char *path, struct error *err);

#endif
