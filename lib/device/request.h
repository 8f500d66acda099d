/* One multiply, as the settings ask for it. */
#ifndef LIB_DEVICE_REQUEST_H
#define LIB_DEVICE_REQUEST_H

#include "kernels/matrix.h"
#include "lib/device/device_id.h"

enum { SPLIT_REQUESTS_MAX = 64 }; /* in one process */

struct split_request {
    const char *stage; /* for messages, such as "reconstruct" */
    size_t rows;
    size_t columns;     /* of the first matrix, after any mask */
    size_t max_columns; /* of any later matrix */
    enum precision precision;
    enum engine engine;
    const struct device_id *devices;
    size_t device_count;  /* 0: choose */
    const char *key_file; /* for devices on other hosts, or NULL */
    /* Where several loops are planned together: the multiply's loop, and that loop's cores. */
    size_t loop, loop_cores;
};

#endif
