/*
 * A device: a host's processors or one card, here or on a worker. It knows what it is, what work
 * costs on it and whether it has been lost. What differs between kinds is in its fields and its
 * table of functions, so the plan and the split never ask for the kind.
 */
#ifndef LIB_DEVICE_DEVICE_H
#define LIB_DEVICE_DEVICE_H

#include <stdatomic.h>

#include "kernels/backend.h"
#include "kernels/cpu/elementwise.h"
#include "lib/device/request.h"

enum { DEVICE_ADDRESS_SIZE = 32, DEVICE_TEXT_SIZE = 256 };
enum { LOCAL_DEVICES_MAX = DEVICES_MAX + 1, DEVICE_SET_SIZE = LOCAL_DEVICES_MAX + 2 * DEVICES_MAX };

/* No device but the CPU answers in less than this many µs. */
#define ACCELERATOR_LEAST_US 5.2

/* What the bands on one device have of its speed. */
enum sharing {
    SHARING_NONE,    /* each band brings a processor of its own */
    SHARING_IN_TURN, /* a multiply has all of it while it runs */
    SHARING_DIVIDED, /* each band keeps some of the multiprocessors, running or not */
};

/* How a device computes all its bands. */
struct device_engine {
    const struct backend *backend;
    const char *name;
    enum sharing sharing;
};

/* A lost device's way back. Any new failure sends it to RETURN_NONE. */
enum return_step {
    RETURN_NONE,
    RETURN_OFFERED,  /* it answers again */
    RETURN_ON_TRIAL, /* it is in a plan that is being made ready */
};

/* What one band has to do in a frame. */
struct band_work {
    size_t bytes;
    double last_wave;  /* the share of those bytes whose inputs come last */
    double share;      /* that it has of the device */
    size_t band_count; /* that run side by side, with this one */
};

struct device;

struct device_ops {
    /* The engine that suits all `count` multiplies that have a band here, or why there is none. */
    int (*choose_engine)(const struct device *device, const struct split_request *const *users,
                         size_t count, struct device_engine *engine, struct error *err);
    /* Optional. What the log should say of the device and that choice, for one of the users. */
    void (*explain)(const struct device *device, const struct device_engine *engine,
                    const struct split_request *user, char text[DEVICE_TEXT_SIZE]);
    /* The memory that one matrix of a band takes. */
    size_t (*matrix_bytes)(size_t rows, size_t columns, enum precision precision);
    /* A band's µs. It is a model and not a trial, so the same settings give the same plan. */
    double (*estimate_us)(const struct device *device, const struct device_engine *engine,
                          struct band_work work);
    /* Optional, where bytes_per_second is only a guess. Measures it on a matrix of about `bytes`.
     */
    double (*measure_speed)(size_t bytes, enum precision precision);
    /* The NUMA node for a band whose thread is pinned to `processor`. Either is -1 if unknown. */
    int (*node)(const struct device *device, int processor);
    /* Optional. Frees what the device holds beside its own struct. */
    void (*release)(struct device *device);
};

/* The start of each kind's own struct. Only the kind's file, device.c and device_set.c write it. */
struct device {
    const struct device_ops *ops;
    size_t place; /* in the process's device_set, below DEVICE_SET_SIZE */
    struct device_id id;
    char name[DEVICE_NAME_SIZE];
    char address[DEVICE_ADDRESS_SIZE]; /* on the PCI bus, which all processes agree on; or empty */
    const char *noun;                  /* for one of its bands in the log, such as "card" */

    size_t memory_bytes;
    size_t others_bytes; /* what other processes held of that when we looked */
    int multiprocessors; /* 0 if it has none to divide */
    size_t bands_max;
    size_t row_unit; /* its kernels work on this many rows at a time */
    double bytes_per_second;
    /* PAST_CACHE if it reads x over a bus. Such a device gets an x of its own. */
    enum route route;
    bool can_be_lost;
    /* When the choice is ours: why another is preferred, and why it is never chosen; or NULL. */
    const char *objection, *bar;

    _Atomic(const char *) failure;
    atomic_bool failure_claimed;
    /* Each loss takes the next text, since another thread may still be showing the last. */
    char failure_texts[4][DEVICE_TEXT_SIZE];
    atomic_uint failure_count;
    _Atomic enum return_step return_step;
};

/*
 * Any thread; real-time safe. Reports that work on the device went wrong. The device is lost to
 * all loops, for the first reason given, and only a worker's device can come back. This host's CPU
 * cannot be lost, so the call does nothing to it.
 */
void device_lose(struct device *device, const char *reason);
/* Any thread. Why the device was lost, or NULL. */
const char *device_failure(const struct device *device);

/* Any thread. Lost, with no return under way. */
bool device_is_away(const struct device *device);
/* Any thread. Says that a device that is away answers again. False if it is not away. */
bool device_offer_return(struct device *device);
/* Whether a plan may use the device, because it is sound or on trial. */
bool device_can_be_planned(const struct device *device);
/* Any thread. Whether the device is at RETURN_OFFERED. */
bool device_is_offered(const struct device *device);
/* Puts an offered device on trial. False if it was not offered. */
bool device_begin_trial(struct device *device);
/* A device that is still on trial is sound from now on if it has `passed`, or else offered again.
 */
void device_end_trial(struct device *device, bool passed);

#endif
