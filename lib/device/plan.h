/*
 * Which device computes which rows, and with what engine. Given each multiply's list of devices,
 * this divides the rows and the cards of all multiplies together. It allocates nothing on a device.
 */
#ifndef LIB_DEVICE_PLAN_H
#define LIB_DEVICE_PLAN_H

#include "lib/device/device.h"

enum { PLAN_NOTES_SIZE = 1024 };

struct band_plan {
    struct device_id device;
    struct device *owner; /* the device itself, which lasts as long as the pool */
    double speed;         /* of the whole device, in bytes per second */
    /* plan_divide fills in the rest. */
    struct device_engine how;
    const char *engine;     /* "resident", "cublas", or the CPU's instruction set */
    size_t first_row, rows; /* no rows: the device is left idle. Such bands come last */
    size_t bytes;           /* held on the device, with room for a second matrix */
    double share;           /* of the device's speed */
    int multiprocessors;    /* its share of the card */
    double cache_share;
    enum storage storage;
};

struct split_plan {
    const struct split_request *request; /* lasts as long as the pool */
    size_t rows, columns, max_columns;
    enum precision precision;
    size_t band_count; /* 0 if it is empty, or while its devices are still to be chosen */
    struct band_plan bands[DEVICES_MAX];
    char choice[PLAN_NOTES_SIZE]; /* for the log: what we chose and why; or empty */
};

/* A plan with no devices yet. */
void split_plan_init(struct split_plan *plan, const struct split_request *request);
void split_plan_add(struct split_plan *plan, struct device *device);
bool split_plan_is_empty(const struct split_plan *plan);
size_t split_plan_bands_on(const struct split_plan *plan, const struct device *device);
/* The threads that the plan needs beside the lead (split.h). */
size_t split_plan_band_threads(const struct split_plan *plan);
/* The share of its matrix that a command waits for, once the last of its input has come. */
double split_plan_urgent_share(const struct split_plan *plan);
/* The estimated time of a plan that plan_divide has filled in. Time between frames counts less. */
double split_plan_us(const struct split_plan *plan);
/* Adds a clause to a text such as plan->choice. */
void plan_note(char notes[PLAN_NOTES_SIZE], const char *format, ...) PRINTF_LIKE(2);

/* Whether bands that were opened for one plan are also those of the other. */
bool split_plans_match(const struct split_plan *a, const struct split_plan *b);

/* A part of one device that is set aside for one or more loops. Lists of them go by device->place.
 */
struct claim {
    size_t loops; /* 0: nothing is set aside */
    size_t bands, bytes;
    int multiprocessors;
    double cache_share;
    enum engine engine;
};

/* Adds to `claims` what the plan's bands take of cards. A CPU is divided by its cores instead. */
void split_plan_claim(const struct split_plan *plan, struct claim claims[DEVICE_SET_SIZE]);

struct plan_cost {
    /* 0 if the plans can run. Else the bytes that find no room, or infinity for any other cause. */
    double excess;
    double time_us; /* estimated, of all multiplies one after the other */
};

/*
 * Divides what `others`, the claims of other loops, leave of the devices. If the cost has an
 * excess, `err` (which may be NULL) says why. Passes over plans with no bands.
 */
struct plan_cost plan_divide(struct split_plan *plans, size_t count, const struct claim *others,
                             struct error *err);

/* plan_divide for the final lists: measures the speeds that are guesses, and notes the engines. */
int plan_settle(struct split_plan *plans, size_t count, const struct claim *others,
                struct error *err);

#endif
