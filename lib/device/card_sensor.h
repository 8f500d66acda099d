/* One sensor on a card: loads its arrays, gives the card its orders, and collects the reports. */
#ifndef LIB_DEVICE_CARD_SENSOR_H
#define LIB_DEVICE_CARD_SENSOR_H

#include "kernels/sensor_order.h"
#include "lib/device/sensor_view.h"

/* An open engine, which a loop's sensors on one card share. */
struct sensor_engine {
    const struct sensor_backend *backend;
    void *handle;
    struct sensor_teams teams;
    size_t pixels;                /* of all its sensors */
    size_t next_team[TEAM_ROLES]; /* gets the next order's first task */
    bool warm;                    /* it has answered before */
};

struct card_sensor;

/* Control thread. */

/* The engine must have the view's sensor_least_room(). Only the view's places are kept. */
struct card_sensor *card_sensor_load(struct sensor_engine *engine, const struct sensor_view *view,
                                     struct error *err);
/* With no order unfinished, or once the engine has halted. Takes NULL. */
void card_sensor_unload(struct card_sensor *sensor);

/* Lead thread. A sensor has one order at a time: collect until it is done before the next. */

/* What has been collected of the frame. */
struct card_findings {
    double sums[BLOCK_LANES]; /* of the flux */
    size_t saturated;         /* kept pixels */
    bool finite;              /* all of x */
    size_t slices;            /* that have been ordered */
    size_t lit;               /* windows */
    bool overflow;            /* in a window's sum or slopes */
};

/* Some slices of a frame. */
struct frame_part {
    const void *pixels; /* the whole frame, at an address that the card can read */
    enum raw_format format;
    size_t first_slice, end_slice; /* slice 0 begins a frame */
    bool awaits_flux;              /* the factor follows from it: see card_sensor_rescale */
    float factor, unsaturated;
};

const struct card_findings *card_sensor_findings(const struct card_sensor *sensor);
/* Memory that the card can reach, with room for a frame of floats. The orders below use it. */
float *card_sensor_staging(const struct card_sensor *sensor);

void card_sensor_fetch(struct card_sensor *sensor, const struct frame_part *part);
/* After a frame that awaited its flux: applies the factor, and measures all windows. */
void card_sensor_rescale(struct card_sensor *sensor, float factor);
/* Between frames: `reference` is subtracted from now on. No order, and false, if it has that one.
 */
bool card_sensor_take_reference(struct card_sensor *sensor, const float *reference,
                                uint64_t version);
/* After a frame: stages all of x. */
void card_sensor_download(struct card_sensor *sensor);

/*
 * Once all slices are done: stages one whole group of x in every `apart`, which is a multiple of
 * the view's excerpt_gap. It takes no order. False if a group is still on its way.
 */
bool card_sensor_stage_excerpt(struct card_sensor *sensor, size_t apart);

enum card_progress { CARD_DONE, CARD_BUSY, CARD_FAILED };

/* Takes the reports that have come, and never waits. With CARD_FAILED, `failure` says why. */
enum card_progress card_sensor_collect(struct card_sensor *sensor, const char **failure);

#endif
