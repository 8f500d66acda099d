/*
 * Masks as they are stored. In a plain mask 0 means unused. In an index map, such as ESO's and
 * AOT's, -1 means unused, and the elements in use are numbered 0, 1, 2...
 */
#ifndef LIB_IO_MASK_H
#define LIB_IO_MASK_H

#include "lib/io/array.h"

/*
 * For a caller that cannot change the array. In an index map, the elements in use are those >= 0.
 */
bool mask_is_index_map(const struct array *mask);

/*
 * Turns an index map, of any real type, into 0 and 1, and leaves any other array as it is. Logs a
 * warning that names `source` if the numbers do not rise in the order of storage, since a mask
 * cannot reorder.
 */
void mask_make_plain(struct array *mask, const char *source);

#endif
