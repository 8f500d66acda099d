/* What a loop says of itself, and the stream <name>_status that carries it. Not for real time. */
#ifndef LIB_STATUS_STATUS_H
#define LIB_STATUS_STATUS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "lib/device/device_id.h"
#include "lib/part/part.h"
#include "lib/settings/settings.h"
#include "lib/status/histogram.h"

enum {
    STATUS_DEVICES_MAX = 2 * DEVICES_MAX,
    STATUS_WORST_MODES = 8,
    STATUS_UNIT_NAME_SIZE = 32,
    STATUS_NAME_SIZE = 80,
    STATUS_TEXT_SIZE = 512,
};

/* These values are stored in the stream: only append to them. */
enum status_state {
    STATUS_STOPPED,
    STATUS_WAITING,
    STATUS_RUNNING,
    STATUS_DEGRADED,
    STATUS_FAULT,
    STATUS_STATES
};

/* The members of these structs are the rows of fields.def, which says what each means. */
#define STATUS_MEMBER(type, name, ...) __typeof__(type) name;

struct stage_status {
#define STAGE_FIELD STATUS_MEMBER
#include "lib/status/fields.def"
};

struct sensor_status {
#define SENSOR_FIELD STATUS_MEMBER
#include "lib/status/fields.def"
};

struct mirror_status {
#define MIRROR_FIELD STATUS_MEMBER
#include "lib/status/fields.def"
};

struct device_status {
#define DEVICE_FIELD STATUS_MEMBER
#include "lib/status/fields.def"
};

struct mode_residual {
#define WORST_FIELD STATUS_MEMBER
#include "lib/status/fields.def"
};

/*
 * Start from all zero. Text is empty, and a real is NAN, where there is nothing to say.
 * status_publish fills in `pid`, `started` and `updated`.
 */
struct status {
#define LOOP_FIELD STATUS_MEMBER
#include "lib/status/fields.def"
    struct latency latency;
    struct mode_residual worst[STATUS_WORST_MODES];
    struct stage_status stages[PARTS_MAX];
    struct device_status devices[STATUS_DEVICES_MAX];
    struct sensor_status sensors[SENSORS_MAX];
    struct mirror_status mirrors[MIRRORS_MAX];
};

/* Ends with NULL. */
extern const char *const status_state_names[STATUS_STATES + 1];
const char *status_state_name(enum status_state state);

/* Whether the loop's settings have `sensors`; whether they have `mirrors`. */
bool status_names_sensors(const struct status *status);
bool status_names_mirrors(const struct status *status);
/* The name of the sensor or the mirror that the stage belongs to begins here, or it is NULL. */
const char *stage_status_sensor(const struct stage_status *stage);
const char *stage_status_mirror(const struct stage_status *stage);

/* Fills modes, residual_rms and worst from each mode's mean square. */
void status_set_residuals(struct status *status, const float *mean_squares, size_t modes);

struct status_writer;
struct streams_settings;

/* Creates or takes over the stream. Fails if a live process publishes under that name. */
struct status_writer *status_writer_open(const struct streams_settings *streams, const char *name,
                                         struct error *err);
/* Call it at least ten times a second. Makes the stream again if it was removed or damaged. */
void status_publish(struct status_writer *writer, const struct status *status);
/* Publishes the last status again as stopped, and leaves the stream. Takes NULL. */
void status_writer_close(struct status_writer *writer);

/*
 * The newest status of the loop `name`; stopped and open if its process is gone. `directory` may be
 * NULL. Claims no semaphore and keeps nothing open, so it follows a restart.
 */
int status_read(const char *directory, const char *name, struct status *status, struct error *err);

#endif
