/*
 * Checks tile-compressed FITS images for the faults that lib/io/decoder.h cannot contain: those on
 * which CFITSIO would crash while reading the header, give wrong values, or take all memory.
 */
#ifndef LIB_IO_TILES_H
#define LIB_IO_TILES_H

#include "lib/io/fits.h"

/* Checks the header at byte `offset`, before CFITSIO moves there and divides by its tile sizes. */
int tiles_check_header(const struct fits *fits, uint64_t offset, struct error *err);

/* Checks the tiles of the current HDU, which is a compressed image, before they are decoded. */
int tiles_check_data(struct fits *fits, struct error *err);

#endif
