/* Which format an array's file has, or is to have. */
#ifndef LIB_IO_FILE_KIND_H
#define LIB_IO_FILE_KIND_H

#include "base/error.h"

enum file_kind { FILE_FITS, FILE_NPY, FILE_TEXT };

/*
 * Tells a file's format by its first bytes. A format that is known but not read, such as MATLAB's,
 * is an error. Anything else but .npy and text counts as FITS, whose reader then judges it.
 */
int file_kind_of_content(const char *path, enum file_kind *kind, struct error *err);

/*
 * The format in which to write `path`. Logs a warning if the name promises a format that aortc does
 * not write.
 */
enum file_kind file_kind_of_name(const char *path);

#endif
