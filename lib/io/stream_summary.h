/* Describes a stream's header and values, without changing the stream. */
#ifndef LIB_IO_STREAM_SUMMARY_H
#define LIB_IO_STREAM_SUMMARY_H

#include <jansson.h>

#include "shm/stream.h"

/* Name, link, type, shape, counter and age. NULL if memory is short. */
json_t *describe_briefly(const struct stream *stream);
/* The same fields, and also the file, readers, locks and keywords. */
json_t *describe_fully(const struct stream *stream);

/* Statistics of the finite values, which are NaN if there are none. */
struct value_summary {
    double min, max, mean, rms;
    size_t nonfinite;
};

/*
 * Summarises the newest whole frame. False if no whole frame could be read, or if the type is
 * complex.
 */
bool summarise_frame(struct stream *stream, struct value_summary *summary);

#endif
