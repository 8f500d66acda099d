/* An array in memory, as the readers of each file format fill it. Other code uses array.h. */
#ifndef LIB_IO_ARRAY_DATA_H
#define LIB_IO_ARRAY_DATA_H

#include <stdint.h>

#include "shm/element.h"
#include "shm/shape.h"

struct array {
    struct shape shape; /* size[0] varies fastest */
    size_t count;
    enum element_type type; /* of the values in memory */
    union {
        void *data; /* aligned to a cache line; from malloc's family */
        float *f32;
        double *f64;
    };
    enum element_type source_type; /* what the file or stream held, after FITS scaling */
    uint64_t inode, stream_count;  /* of the stream that was copied, and its cnt0; else 0 */
};

#endif
