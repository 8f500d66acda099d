/*
 * Has a card do the arithmetic of a sensor's calibrate and centroid. The results go where the CPU
 * would have left them, with the same bits, so the stages judge and publish a frame as ever. Only
 * the calibrated image stays on the card, until someone asks for it.
 */
#ifndef LIB_STAGES_CARD_WORK_H
#define LIB_STAGES_CARD_WORK_H

#include "lib/device/pool.h"
#include "lib/stages/calibration.h"
#include "lib/stages/spots.h"

struct card_work {
    struct sensor_view view;
    struct device_pool *pool; /* that has it loaded, or NULL */
    struct sensor_job job;
    struct calibration *calibration;
    struct spots *spots;
    uint16_t *oldest_slices; /* for each slice, the first that has pixels in its groups */

    /* The frame under way. */
    struct card_sensor *held; /* while an order is unfinished */
    size_t first_slice, end_slice;
    bool direct;   /* the card reads the camera itself */
    bool rescales; /* the frame's flux is awaited, to divide by it */
    bool sum_is_noise;
};

/* Control thread. Both must outlast it. NULL if memory runs out. */
struct card_work *card_work_create(struct calibration *calibration, struct spots *spots);
/* Takes NULL. */
void card_work_free(struct card_work *work);
void card_work_load(struct card_work *work, struct device_pool *pool, size_t sensor);
/* Needed only if the pool is to close before the work is freed. */
void card_work_unload(struct card_work *work);

/* The rest is for the loop's thread. */

/* Starts the card's kernel, and leaves no trace. */
void card_work_warm(struct card_work *work);
/*
 * Orders the slices up to `end_slice`; `first_slice` is 0, or where the last order ended. `on_card`
 * is where the card can read source.frame, or NULL to have it copied. False if no card can do it.
 */
bool card_work_start(struct card_work *work, struct pixel_source source, const void *on_card,
                     size_t first_slice, size_t end_slice);
/* Never waits for the camera's pixels. Once it is not CARD_BUSY, the card reads them no more. */
enum card_progress card_work_poll(struct card_work *work);
/* The first slice that had pixels for the last order, since a group may span two. */
size_t card_work_oldest_slice(const struct card_work *work);

/* After the last slice. These are false only if the card has been lost meanwhile. */
bool card_work_get_image(struct card_work *work, float *image);
/* As light_spots_are_noise for that image. */
bool card_work_judge_spots(struct card_work *work, float threshold, bool *only_noise);

#endif
