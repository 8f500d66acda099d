/* Arrays as FITS images, for lib/io/array.h. */
#ifndef LIB_IO_IMAGE_H
#define LIB_IO_IMAGE_H

#include "lib/io/array_data.h"
#include "lib/io/fits.h"

/*
 * Moves from the primary HDU to the image that `choice` names: a number, where the primary is 0; an
 * EXTNAME in any letter case; or "NAME,EXTVER". An empty choice takes any image that has pixels.
 * If several fit, the error lists them.
 */
int image_choose(struct fits *fits, const char *choice, struct error *err);

/* Checks the image of the current HDU, and fills in all of `array` but the values. */
int image_describe(struct fits *fits, struct array *array, struct error *err);
/* Fails if the current HDU has a CHECKSUM or a DATASUM that is wrong. */
int image_verify(struct fits *fits, struct error *err);
bool image_is_compressed(struct fits *fits);
/*
 * Reads the image into `array->data`, as `array->type`. For a compressed image, call decoder_read()
 * instead, because CFITSIO may crash on it.
 */
int image_read(struct fits *fits, struct array *array, struct error *err);
/* Appends an image of the given type, with `keywords` in its header. */
int image_write(struct fits *fits, const struct array *array, enum element_type type,
                const struct fits_keyword *keywords, size_t keyword_count, struct error *err);

#endif
