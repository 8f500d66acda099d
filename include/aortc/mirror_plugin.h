/*
 * What `aortc mirror plugin STREAM LIBRARY` asks of a library that drives a mirror. Define these
 * three functions around the vendor's SDK, and build with
 *
 *     cc -shared -fPIC my_mirror.c $(pkg-config --cflags aortc) -o my_mirror.so
 *
 * One thread makes all the calls. A function that can fail returns NULL for success, and otherwise
 * a line of text that lasts until the next call.
 */
#ifndef AORTC_MIRROR_PLUGIN_H
#define AORTC_MIRROR_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/*
 * Connects to the mirror, and refuses a `count` of values that the mirror does not have. `argument`
 * is the text of --argument, or "". The other functions are given what is stored in `*mirror`.
 */
const char *aortc_mirror_open(const char *argument, size_t count, void **mirror);

/*
 * Moves the mirror. All values are finite, and have been mapped and scaled. `frame` is the number
 * of the camera's frame that the command was made from, or 0. A failure ends the driver.
 */
const char *aortc_mirror_send(void *mirror, const float *values, size_t count, uint64_t frame);

/* Disconnects, and leaves the mirror in its shape. It is called only after a successful open. */
void aortc_mirror_close(void *mirror);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
