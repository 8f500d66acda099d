/* What a test in the same process may see and change of the made-up cards. */
#ifndef TESTS_MODULE_MADE_UP_CARDS_H
#define TESTS_MODULE_MADE_UP_CARDS_H

#include <stdatomic.h>

#include "kernels/cuda/cards.h"

enum { MADE_UP_CARDS_MAX = 8 };

struct made_up_card {
    struct card card;
    const char *driver_error; /* on describing it, or NULL */
    atomic_int open_bands, bands_opened, failed_uploads;
    const float *x;           /* of the band that was opened last */
    int open_node, load_node; /* that the thread preferred on the last open and upload, or -1 */
    atomic_size_t columns_announced, frames_finished;
    _Atomic float last_row; /* of the frame that was finished last */
};

/* Exported as "made_up_host". */
struct made_up_host {
    const char *driver_error; /* on counting the cards, or NULL */
    int count;
    struct made_up_card cards[MADE_UP_CARDS_MAX];
};

#endif
