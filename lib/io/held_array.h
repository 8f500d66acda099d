/* A float32 array that no longer changes, shared by counting references. Not for real time. */
#ifndef LIB_IO_HELD_ARRAY_H
#define LIB_IO_HELD_ARRAY_H

#include <stdatomic.h>

#include "lib/io/array.h"

struct held_array {
    atomic_size_t references;
    struct array array;
    uint64_t checksum;
    char location[]; /* where the array was loaded from */
};

/* Takes over `array` and leaves it empty, on failure too. */
struct held_array *held_array_adopt(struct array *array, const char *location, struct error *err);
/* Any thread may share or release a held array. NULL is allowed. */
struct held_array *held_array_share(struct held_array *held);
void held_array_release(struct held_array *held);

/* Whether both are NULL, or have the same shape and values. */
bool held_array_same(const struct held_array *a, const struct held_array *b);

#endif
