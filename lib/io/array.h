/*
 * An array of up to three axes in memory, loaded from and saved to a location: the path of a FITS
 * or .npy file, "PATH[HDU]" or a table of text to read, or "stream:NAME". Not for real-time
 * threads.
 */
#ifndef LIB_IO_ARRAY_H
#define LIB_IO_ARRAY_H

#include "lib/io/array_data.h"
#include "lib/io/fits.h"
#include "lib/io/location.h"
#include "shm/stream.h"

/* The bytes that the host can give without swapping, or INFINITY if it does not say. */
double memory_available(void);

/* Makes an array of zeros. Every function that fills an array leaves it empty on failure. */
int array_create(struct array *array, struct shape shape, enum element_type type,
                 struct error *err);
/* Leaves the array empty, which is all zero. An empty array may be freed again. */
void array_free(struct array *array);

/*
 * Loads a file's array, or a whole copy of a stream in `directory` (NULL for the default). `type`
 * is the type wanted in memory: ELEMENT_F32, ELEMENT_F64, or ELEMENT_NONE for the source's.
 * Undefined FITS pixels become NaN. Errors name the location.
 */
int array_load(struct array *array, const char *location, const char *directory,
               enum element_type type, struct error *err);

/* Fills in all but the values, with `type` the source's. There is nothing to free. */
int array_probe(struct array *array, const char *location, const char *directory,
                struct error *err);

/* All zero, or a NULL pointer to it, gives the defaults. */
struct array_saving {
    enum element_type type;              /* to store; default: the array's */
    const struct fits_keyword *keywords; /* for a FITS header; .npy has none */
    size_t keyword_count;
    const struct stream_options *streams;
    bool replace; /* replace an existing stream, instead of writing into it */
};

/*
 * A file is written whole or not at all, as .npy if its name ends so and otherwise as FITS. A
 * stream is created if need be, and gets one update. An existing stream must have the same type and
 * fit the shape, and no closed loop may be writing it.
 */
int array_save(const struct array *array, const char *location, const struct array_saving *saving,
               struct error *err);

/*
 * The stream that array_save() would write, with its STREAM_LOCK_DRIVER taken. A vector fits any
 * shape with as many elements, but [4, 3] does not fit [3, 4].
 */
struct stream *array_open_output(const struct stream_options *options, const char *name,
                                 enum element_type type, struct shape shape, bool replace,
                                 struct error *err);

/* XXH3 of the values as they lie in memory. Print it with "%016" PRIx64. */
uint64_t array_checksum(const struct array *array);

/* The index of the first NaN or infinity in a float32 or float64 array, or `count` if none. */
size_t array_first_nonfinite(const struct array *array);

#endif
