/*
 * p = (frame − dark)·flat·mask, from a frame of any real type. A pixel whose mask is 0 is dropped:
 * it is 0 in p, or left out of a packed p.
 *
 * Set it up and release it on a control thread. The rest is real-time safe, for one thread at a
 * time.
 */
#ifndef LIB_STAGES_PIXELS_H
#define LIB_STAGES_PIXELS_H

#include "base/error.h"
#include "kernels/cpu/elementwise.h"
#include "shm/element.h"
#include "shm/slice_map.h"

struct pixel_arrays {
    size_t count;
    const float *dark, *flat, *mask; /* each may be NULL */
    bool pack;
    const char *name; /* begins the keys in messages */
    float saturation; /* the level of a pixel that is full; 0 for an integer type's largest */
};

struct pixels {
    const struct elementwise *kernels;
    size_t count, length;   /* of a frame, and of p */
    float *dark, *weight;   /* NULL where they would change nothing */
    uint32_t *kept_bits;    /* NULL if no pixel is dropped */
    uint32_t *kept;         /* the pixel of each element of p; NULL unless p is packed */
    uint32_t *group_starts; /* where each GROUP of pixels begins in p, and the end; the same */
    /* For each type of frame, the highest value of a pixel that is not saturated. */
    float unsaturated[ELEMENT_F16 + 1];
};

/* Unless `raw` is NULL it gets the pixels as they were read, whatever the camera writes meanwhile.
 */
struct pixel_source {
    const void *frame;
    enum element_type type;
    void *raw;
};

/* Refuses values that are not finite, except at dropped pixels. Release it even after a failure. */
int pixels_init(struct pixels *pixels, const struct pixel_arrays *arrays, struct error *err);
void pixels_release(struct pixels *pixels);
/* The same check, for another image, which may be NULL. `key` is its option. */
int pixels_check_finite(const struct pixel_arrays *arrays, const char *key, const float *image,
                        struct error *err);

bool pixels_keeps(const struct pixels *pixels, size_t pixel);
/* The part of p that comes from a run of whole groups. The frame's last group may be short. */
struct pixel_run pixels_part(const struct pixels *pixels, struct pixel_run groups);

/* The pixels in the next block (kernels/sensor_math.h) of a run of groups that has `left` more. */
size_t pixels_next_block(size_t left);
/* Fills one block's part of the padded p. Threads may work on different blocks at once. */
void pixels_condition_block(const struct pixels *pixels, struct pixel_source source,
                            struct pixel_run run, float *p, struct block_tally *tally);
/* Adds a block's sums to those of the frame. */
void pixels_add_block(double sums[GROUP], const float block[GROUP]);
double pixels_total(const double sums[GROUP]);
/* Fills all of p, and returns its sum. */
double pixels_condition(const struct pixels *pixels, struct pixel_source source, float *p);
/* Lays out image·weight as p, and returns its sum. `weight` is padded, or NULL. */
double pixels_select(const struct pixels *pixels, const float *image, const float *weight,
                     float *p);
/* A vector that is laid out as p, with an element for every pixel: itself, or `image`. */
const float *pixels_spread(const struct pixels *pixels, const float *p, float *image);

#endif
