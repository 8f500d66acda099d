/*
 * Sensor streams and mirror streams, held for a measurement. A frame is that of each sensor in
 * turn, and a pattern that of each mirror. One thread at a time. Every wait fails once
 * interrupt_requested().
 */
#ifndef TOOLS_MEASURE_RIG_H
#define TOOLS_MEASURE_RIG_H

#include "shm/stream.h"
#include "tools/measure/poke_limits.h"

enum { RIG_MAX_SENSORS = 32, RIG_MAX_MIRRORS = 16 };

struct rig_settings {
    size_t sensor_count, mirror_count; /* a rig with no mirror only watches */
    const char *sensors[RIG_MAX_SENSORS], *mirrors[RIG_MAX_MIRRORS];
    /* Where a mirror's stream is a channel of a loop: the stream that this loop sends on. */
    const char *outputs[RIG_MAX_MIRRORS];
    /* Where a mirror is a running loop's: that loop's limits, which must outlive the rig. */
    struct poke_limits *limits[RIG_MAX_MIRRORS];
    /* Where a loop repeats a slow sensor's signal with each of its frames: that sensor's camera. */
    const char *cameras[RIG_MAX_SENSORS];
    double timeout; /* seconds to wait for a stream to appear, and for each frame */
};

struct rig;

/*
 * Refuses a mirror on which a loop is closed. Writes nothing yet, except to take a killed
 * measurement's poke off a channel.
 */
struct rig *rig_open(const struct rig_settings *settings, struct error *err);
/* Puts each mirror back as it was found, unless another writer has taken it. NULL is allowed. */
void rig_close(struct rig *rig);

/* The shape of the rig's frame. With several sensors the frame is a vector. */
struct shape rig_sensor_shape(const struct rig *rig);
/* Whether all the sensors give whole numbers. */
bool rig_sensor_is_integer(const struct rig *rig);
struct shape rig_mirror_shape(const struct rig *rig, size_t mirror);

/*
 * Call this before any move. It fails if anything else writes a mirror, and keeps loops from
 * closing on the mirrors.
 */
int rig_take_mirrors(struct rig *rig, struct error *err);
/*
 * Lowers `*scale` until the pattern fits every mirror's limits, as poke_limits_fit says. Returns
 * the limits that lowered it last, or NULL. Call it once the mirrors are taken.
 */
const struct poke_limits *rig_fit(struct rig *rig, const float *pattern, double *scale,
                                  bool at_once);
/* Frames a second, as seen while taking the mirrors. */
double rig_rate(const struct rig *rig);

/*
 * Waits for the next whole frame of each sensor and gives the pixels, which last until the next
 * call and may not be finite. `age` counts the frames since the frame after which the mirrors last
 * moved. With several sensors it is the least of their counts.
 */
const double *rig_next(struct rig *rig, uint64_t *age, struct error *err);

/*
 * Sets the mirrors to what they held at first plus scale·pattern, as the answer to the last frame.
 * A NULL pattern is zero. A mirror with a limit on its step gets there over several frames. Returns
 * 1, or 0 if a newer frame came first, or -1.
 */
int rig_move(struct rig *rig, const float *pattern, double scale, struct error *err);

/*
 * Adds to `sum` weight times the mean of the next `count` frames that have at least `min_age`. For
 * a sensor that a loop holds, the camera's own frames must have that age too, and each frame that
 * is added needs a new camera frame. Values that are not finite are left out of the mean, and a
 * pixel with no finite value is bad from then on. Fails if a loop's mirror did not follow the poke
 * on its channel. `progress` is a label to show the progress under, or NULL.
 */
int rig_accumulate(struct rig *rig, uint64_t min_age, size_t count, double weight, double *sum,
                   const char *progress, struct error *err);
bool rig_pixel_is_bad(const struct rig *rig, size_t pixel);
/*
 * Whether the pixel belongs to a sensor that a loop holds, while other sensors are not held. Such a
 * pixel shows a move later than the others.
 */
bool rig_pixel_is_held(const struct rig *rig, size_t pixel);

#endif
