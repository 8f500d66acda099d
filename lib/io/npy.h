/* Arrays in numpy's .npy files: a short header in Python's syntax, and then the values. */
#ifndef LIB_IO_NPY_H
#define LIB_IO_NPY_H

#include <stdbool.h>

#include "base/error.h"
#include "lib/io/array_data.h"

#define NPY_SIGNATURE "\x93NUMPY"

/* numpy itself refuses headers longer than 10,000 bytes. */
enum { NPY_HEADER_MAX = 12288 };

struct npy_header {
    struct shape shape;
    enum element_type type; /* uint8 for booleans, and float64 for long doubles */
    size_t item_size;       /* in the file */
    bool boolean, swapped, fortran;
    size_t start; /* of the values, in bytes */
};

/*
 * Parses the first `size` bytes of a file of `file_size` bytes. On success the file is long enough
 * for all its values.
 */
int npy_parse(const void *bytes, size_t size, uint64_t file_size, struct npy_header *header,
              struct error *err);

struct npy {
    const char *path;
    int descriptor;
    struct npy_header header;
};

/*
 * Opens a file, and fills in all of `array` but the values. `path` must stay valid until
 * npy_close().
 */
int npy_open(struct npy *npy, const char *path, struct array *array, struct error *err);
/* Reads the values into `array->data`, as `array->type`. */
int npy_read(const struct npy *npy, struct array *array, struct error *err);
void npy_close(struct npy *npy);

/* Writes format 1.0 in C order, with values of the given type, whole or not at all. */
int npy_save(const struct array *array, enum element_type type, const char *path,
             struct error *err);

#endif
