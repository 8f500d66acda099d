/*
 * Reading a tile-compressed FITS image in a process of its own, because CFITSIO's decoders can
 * crash or hang on a damaged one.
 *
 * That process is the calling program, started again through /proc/self/exe; it decodes and ends
 * before it reaches main(). So there is no helper to install or find, and it matches its parent
 * even after an upgrade has replaced the file. But a shared library cannot use this.
 */
#ifndef LIB_IO_DECODER_H
#define LIB_IO_DECODER_H

#include "lib/io/array_data.h"
#include "lib/io/fits.h"

/*
 * Like image_read(), for the current HDU. A real-time thread must not call this, but is not
 * disturbed when another thread does.
 */
int decoder_read(struct fits *fits, struct array *array, struct error *err);

#endif
