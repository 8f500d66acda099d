/*
 * A CPU or a card to do linear algebra on: its table of functions, buffers that are reused, and
 * copies between those buffers and arrays. The copies go through a staging block of bounded size,
 * so that neither masks nor a change of type need a second whole matrix in memory.
 */
#ifndef TOOLS_INVERSE_LINALG_DEVICE_H
#define TOOLS_INVERSE_LINALG_DEVICE_H

#include "lib/device/device_id.h"
#include "tools/inverse/placement.h"

struct buffer {
    struct block block;
    size_t bytes;
    bool host;
};

struct linalg_device {
    const struct algebra *algebra;
    void *context;
    bool single;
    struct buffer staging, band;
};

int linalg_device_open(struct linalg_device *linalg, struct device_id device, bool single,
                       struct error *err);
/* Release the device's buffers first. The call is harmless after a failure to open. */
void linalg_device_close(struct linalg_device *linalg);

/* Gives `buffer` a shape, allocating only if it has to grow. Its values are undefined. */
int linalg_device_reserve(struct linalg_device *linalg, struct buffer *buffer, size_t rows,
                          size_t columns, struct error *err);
void linalg_device_release(struct linalg_device *linalg, struct buffer *buffer);

/*
 * Fills `buffer` with `from` times `*scale`, a power of two chosen so that squares and their sums
 * stay in range; it is 0 if all is zero. Refuses values that are not finite.
 */
int linalg_device_upload(struct linalg_device *linalg, struct buffer *buffer,
                         const struct placement *from, double *scale, struct error *err);

/* Stores scale·left·right, or scale·left if `right` is NULL. Refuses a result that overflows. */
int linalg_device_download(struct linalg_device *linalg, const struct placement *to,
                           struct block left, const struct block *right, double scale,
                           struct error *err);

#endif
