/* Streams and arrays in the default directory. An error in these functions fails the test. */
#ifndef TESTS_SUPPORT_STREAMS_H
#define TESTS_SUPPORT_STREAMS_H

#include "lib/io/array.h"

struct stream *must_create_stream(const char *name, struct stream_format format);
struct stream *must_open_stream(const char *name);
struct array must_load_array(const char *location, enum element_type type);

/* Copies a sample of milk-streams/ into the working directory. Skips the test if it is absent. */
void copy_sample_stream(const char *name);

/* Changes bytes of a file in place. */
void patch_file(const char *path, size_t offset, const void *bytes, size_t size);
/* Reads a whole file. Release the bytes with free(). */
unsigned char *read_bytes(const char *path, size_t *size);

#endif
