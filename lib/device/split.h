/*
 * y = W·x with the rows of W divided into bands, each with a device and a thread. The pool (pool.h)
 * makes splits.
 *
 * The *lead* is the one real-time thread that takes a loop's frames, and so calls the real-time
 * functions of all splits of a pool. It computes each split's first band itself, and gives orders
 * to a band thread (band_thread.h) for each further band.
 */
#ifndef LIB_DEVICE_SPLIT_H
#define LIB_DEVICE_SPLIT_H

#include <stdbool.h>

#include "kernels/cpu/elementwise.h"
#include "lib/device/plan.h"

struct split;
struct split_matrix;

/* Control thread. */

/*
 * Packs and uploads a matrix of the planned rows and at most max_columns, while frames go on. A
 * split holds two at most. It keeps a copy of `view` to load again after a loss, so all that it
 * points to must last until split_unload. A failed upload is a loss of that device, not an
 * error.
 */
struct split_matrix *split_load(struct split *split, const struct matrix_view *view,
                                struct error *err);
/* For a matrix that was never used, or that the lead has replaced through split_use. */
void split_unload(struct split_matrix *matrix);

/* Lead thread. None of these allocates, logs or locks. */

/*
 * Switches all devices to `matrix`. Call it just after split_rest: a card takes time to refill.
 * With NULL, as before the first call, no frame may begin.
 */
void split_use(struct split *split, struct split_matrix *matrix);

/*
 * Starts a frame, and returns the buffer for x, which is aligned to a page. A device may read it
 * while it is being written, so store only final values there, and only in the matrix's columns.
 * Follow with split_finish or split_cancel, and then with split_rest.
 */
float *split_begin(struct split *split);
/* How x is best stored. */
enum route split_route(const struct split *split);
/* Whether the first band is on this host's CPU, so that split_announce takes the lead's time. */
bool split_lead_computes(const struct split *split);
/*
 * Says that columns [first, end) of x are final, so that work on them can start. Ranges may come in
 * any order, and the bits of y do not depend on them. A whole frame needs no call. If the first
 * band is on the CPU, its share of that work is done in this call. A card does best
 * when they come in the order of the matrix's `arrival`.
 */
void split_announce(struct split *split, size_t first, size_t end);
/* For a complete and finite x. Announces the rest. Writes all of y, or returns false, leaving y
 * undefined. */
bool split_finish(struct split *split, float *y);
/* Gives up the frame, whatever x holds. */
void split_cancel(struct split *split);
/* Work between frames: call it after publishing. x is lost. */
void split_rest(struct split *split);

/* Any thread but a real-time one. */

struct band_status {
    char device[DEVICE_NAME_SIZE];
    const char *address; /* of a card on the PCI bus, or empty; lasts as long as the pool */
    const char *engine;
    size_t rows; /* 0 once they have moved */
    enum storage storage;
    double time_us;      /* recent mean, from x complete to its rows done */
    const char *failure; /* why the device was lost, or NULL; lasts as long as the pool */
};

/*
 * Copies the status of all bands, also during a change of plan, and returns their number. A band
 * keeps its place when its device is lost, and those that a later plan adds come last.
 */
size_t split_status(const struct split *split, struct band_status bands[DEVICES_MAX]);

#endif
