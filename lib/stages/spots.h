/*
 * The arithmetic of Shack-Hartmann slopes: where the spot in each window lies, in pixels from the
 * window's true centre, less the reference. A window with no light gives 0.
 *
 * Create and free it on a control thread. The rest is real-time safe, for one thread at a time.
 */
#ifndef LIB_STAGES_SPOTS_H
#define LIB_STAGES_SPOTS_H

#include <stdint.h>

#include "lib/device/crew.h"
#include "lib/device/sensor_view.h"
#include "lib/stages/windows.h"

enum spot_method { METHOD_GRAVITY, METHOD_WEIGHTED, METHOD_CORRELATION };
enum slope_order { ORDER_XXYY, ORDER_XYXY };

struct spot {
    struct window window;
    float threshold;
    const float *pattern; /* its weights or its template, as the method needs */
    uint16_t slice;       /* the one that completes it; 0 for whole frames */
};

struct spots_setup {
    const struct spot *items; /* in the order of the slopes */
    size_t count;
    size_t frame_width, width, height;
    enum spot_method method;
    enum slope_order order;
    size_t brightest; /* 0: all */
    size_t max_shift; /* for correlation; 0: half a window */
    size_t slices;    /* 1 for whole frames */
};

struct spots_result {
    const float *fluxes; /* of each spot: the sum of the pixels that count */
    double flux;         /* of them all */
    size_t lit;          /* the spots that have light */
    bool overflow;       /* in a sum or a slope */
};

struct spots;

/* Of `setup` it keeps only the patterns, which must outlast it. The reference starts at 0. */
struct spots *spots_create(const struct spots_setup *setup, struct error *err);
/* Takes NULL. */
void spots_free(struct spots *spots);

/* The places among the slopes of a spot's x and y. */
size_t spots_x_place(const struct spots *spots, size_t spot);
size_t spots_y_place(const struct spots *spots, size_t spot);

/* A finite value for each slope. */
void spots_set_reference(struct spots *spots, const float *reference);

/* A guess at a frame's time on one core of a current server. */
double spots_work_us(const struct spots *spots);

/*
 * Measures the spots of one slice, in a padded image; slice 0 begins a frame. `crew` may be NULL. A
 * slope's bits depend on neither the slices nor the crew.
 */
void spots_measure(struct spots *spots, const float *image, size_t slice, const struct crew *crew);
/* For a card to do that: fills in the view's windows, and the places for the slopes and fluxes. */
void spots_describe(const struct spots *spots, struct sensor_view *view);
/* What the card has counted in the frame so far. */
void spots_take_tally(struct spots *spots, size_t lit, bool overflow);
/* Padded. Those of the slices that have been measured are final. */
float *spots_slopes(const struct spots *spots);
/* After the last slice. */
struct spots_result spots_finish(const struct spots *spots);

#endif
