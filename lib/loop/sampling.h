/* Reads the streams that a loop samples for itself: a flux, references, offsets, channels. */
#ifndef LIB_LOOP_SAMPLING_H
#define LIB_LOOP_SAMPLING_H

#include "lib/pipeline/pipeline.h"

/*
 * An item for each of a generation's samples, and then one for each of its channels. A control
 * thread opens and closes them.
 */
struct sampled_streams {
    size_t count; /* of the samples */
    size_t channel_count;
    const struct pipeline *pipeline; /* of the loop that has them, which sets this */
    struct named_stream *named;      /* the control thread's handle for each item's stream */
    struct sampled_stream {
        struct stream *stream; /* NULL where the last value stands */
        uint64_t taken;        /* the cnt0 last looked at */
        atomic_bool refused;   /* an update was not admitted; the control thread clears this */
    } items[];
};

enum sampling {
    SAMPLE_FOR_SENSORS = 1, /* not while a set has begun */
    SAMPLE_FOR_LATER = 2,
    SAMPLE_CHANNELS = 4,
    SAMPLE_ALL = SAMPLE_FOR_SENSORS | SAMPLE_FOR_LATER | SAMPLE_CHANNELS,
};

/* Loop's thread: takes what is new, whole and finite. */
void sample_streams(struct sampled_streams *streams, const struct generation *generation,
                    enum sampling which);
/* The same for one sensor, before its frame. True if it took anything. */
bool sample_for_sensor(struct sampled_streams *streams, const struct generation *generation,
                       const struct sensor *sensor);

#endif
