#include "tools/tomography/registration.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/spread.h"
#include "tools/tomography/workshop.h"

/* So many of a mirror's modes are compared, evenly spread. */
enum { MODES_COMPARED = 128 };
/*
 * A sensor says something about a mirror if its slopes are at least this share of the best placed
 * sensor's. A laser's sensor says nothing of a tilt, nor a tilt sensor of fine ripples.
 */
static const double SEEN_SHARE = 0.25;
/* A shift of a third of a pitch brings single pokes down to about this correlation. */
static const double LEAST_AGREEMENT = 0.8;
/* The sensors' gains may differ from the usual one by this factor. */
static const double GAIN_SPREAD = 1.7;

/* One sensor's response to one mirror. */
struct pairing {
    double measured, predicted, cross; /* sums of squares and of products */
    double with_tilt;                  /* `predicted`, before a laser's tilt was taken out */
    bool seen;
};

struct comparison {
    struct optics *optics;
    const struct array *response;
    struct pairing pairs[MIRRORS_MAX][SENSORS_MAX];
};

static double correlation(const struct pairing *pair)
{
    return pair->cross == 0 ? 0 : fabs(pair->cross) / sqrt(pair->measured * pair->predicted);
}

/* Adds one mode's slopes along one axis. A subaperture outside the pupil is passed over. */
static void add_slopes(struct pairing *pair, const struct sensor_model *sensor, size_t axis,
                       const struct array *response, size_t first, const double *predicted,
                       size_t stride)
{
    double count = 0, a_sum = 0, b_sum = 0;
    for (size_t i = 0; i < sensor->subapertures; i++) {
        size_t slope = slope_place(sensor->sensor, sensor->subapertures, i, axis);
        if (sensor->slopes.starts[slope] == sensor->slopes.starts[slope + 1])
            continue;
        double a = real_get(response->data, dense_is_single(response), first + slope);
        double b = predicted[slope * stride];
        pair->measured += a * a;
        pair->predicted += b * b;
        pair->with_tilt += b * b;
        pair->cross += a * b;
        a_sum += a;
        b_sum += b;
        count++;
    }
    if (isinf(sensor->beam.range) || count == 0)
        return;
    pair->measured -= a_sum * a_sum / count;
    pair->predicted -= b_sum * b_sum / count;
    pair->cross -= a_sum * b_sum / count;
}

static void compare_mirror(struct comparison *all, struct workshop *shop, size_t m)
{
    const struct optics *optics = all->optics;
    const struct mirror_model *mirror = &optics->mirrors[m];
    size_t every = divide_up(mirror->mode_count, MODES_COMPARED);
    /* An odd stride does not keep to the same columns of a grid of even width. */
    every += every % 2 == 0;
    size_t modes = divide_up(mirror->mode_count, every);
    struct block commands =
        workshop_reserve(shop, &shop->host, modes, mirror->width * mirror->height);
    if (!shop->failed)
        mirror_model_commands(mirror, every, commands);
    for (size_t s = 0; s < optics->geometry->sensor_count; s++) {
        const struct sensor_model *sensor = &optics->sensors[s];
        struct block surfaces = workshop_reserve(shop, &shop->points, modes, sensor->beam.count);
        struct block slopes = workshop_reserve(shop, &shop->half, modes, sensor->slopes.count);
        workshop_surfaces(shop, surfaces, mirror, commands, &sensor->beam);
        workshop_combine(shop, slopes, surfaces, &sensor->slopes, true, false);
        for (size_t k = 0; !shop->failed && k < modes; k++) {
            size_t column = optics->first_mode[m] + k * every;
            for (size_t axis = 0; axis < 2; axis++)
                add_slopes(&all->pairs[m][s], sensor, axis, all->response,
                           column * optics->slopes + optics->first_slope[s],
                           dense_column(slopes, 0) + k, slopes.stride);
        }
    }
}

static double sky_rms(const struct sensor_model *sensor, double squares)
{
    return fabs(sensor->sensor->pixel) * sqrt(fmax(squares, 0) / (double)sensor->slopes.count);
}

static int mark_seen(struct comparison *all, size_t m, struct error *err)
{
    const struct optics *optics = all->optics;
    size_t count = optics->geometry->sensor_count;
    double best = 0, with_tilt = 0;
    for (size_t s = 0; s < count; s++) {
        best = fmax(best, sky_rms(&optics->sensors[s], all->pairs[m][s].predicted));
        with_tilt = fmax(with_tilt, sky_rms(&optics->sensors[s], all->pairs[m][s].with_tilt));
    }
    for (size_t s = 0; s < count; s++)
        all->pairs[m][s].seen =
            sky_rms(&optics->sensors[s], all->pairs[m][s].predicted) >= SEEN_SHARE * best;
    if (best > 1e-3 * with_tilt)
        return 0;
    fail_input(err, "no sensor sees this mirror; %s",
               with_tilt > 0 ? "a tilt needs a natural star" : "check its modes, pitch and shift");
    return geometry_blame(optics->geometry, &optics->mirrors[m].mirror->group, err);
}

static bool agrees(const struct pairing *pair)
{
    return pair->seen && correlation(pair) >= LEAST_AGREEMENT;
}

/* The sensor is to blame if the mirror suits another sensor, and otherwise the mirror. */
static int refuse_disagreement(const struct comparison *all, size_t m, size_t s, struct error *err)
{
    const struct geometry *geometry = all->optics->geometry;
    const struct geometry_group *mirror = &geometry->mirrors[m].group,
                                *sensor = &geometry->sensors[s].group;
    bool mirror_is_right = false, sensor_is_right = false;
    for (size_t other = 0; other < geometry->sensor_count; other++)
        mirror_is_right |= agrees(&all->pairs[m][other]);
    for (size_t other = 0; other < geometry->mirror_count; other++)
        sensor_is_right |= agrees(&all->pairs[other][s]);
    fail_input(err, "its response with %s correlates only %.2f with the geometry's; check its %s%s",
               mirror_is_right ? mirror->path : sensor->path, correlation(&all->pairs[m][s]),
               mirror_is_right ? "shift, rotation, flip, direction, order and valid"
                               : "pitch, height, shift, rotation, flip and modes",
               mirror_is_right || sensor_is_right ? "" : ", and then those of the sensors");
    return geometry_blame(geometry, mirror_is_right ? sensor : mirror, err);
}

static double scale_of(const struct pairing *pair)
{
    return pair->cross / pair->predicted;
}

/* The median over the sensors that see the mirror, so that one sensor cannot move it. */
static double usual_scale(const struct comparison *all, size_t m)
{
    double scales[SENSORS_MAX];
    size_t count = 0;
    for (size_t s = 0; s < all->optics->geometry->sensor_count; s++)
        if (all->pairs[m][s].seen)
            scales[count++] = scale_of(&all->pairs[m][s]);
    spread_sort(scales, count);
    return scales[count / 2];
}

static int register_sensor(struct comparison *all, size_t s, struct registration *registration,
                           struct error *err)
{
    struct optics *optics = all->optics;
    double sum = 0, count = 0;
    registration->agreement[s] = NAN;
    for (size_t m = 0; m < optics->geometry->mirror_count; m++) {
        const struct pairing *pair = &all->pairs[m][s];
        if (!pair->seen)
            continue;
        double gain = scale_of(pair) / optics->mirrors[m].scale;
        if (!(gain > 1 / GAIN_SPREAD && gain < GAIN_SPREAD)) {
            fail_input(err,
                       "its response to %s is %.2g times what the other sensors show; check the %s "
                       "of its pixel",
                       optics->mirrors[m].mirror->group.path, gain, gain < 0 ? "sign" : "size");
            return geometry_blame(optics->geometry, &optics->sensors[s].sensor->group, err);
        }
        registration->agreement[s] = fmin(registration->agreement[s], correlation(pair));
        sum += gain;
        count++;
    }
    registration->gains[s] = count > 0 ? sum / count : 1;
    sensor_model_scale(&optics->sensors[s], registration->gains[s]);
    return 0;
}

static int judge(struct comparison *all, struct registration *registration, struct error *err)
{
    const struct geometry *geometry = all->optics->geometry;
    for (size_t m = 0; m < geometry->mirror_count; m++)
        if (mark_seen(all, m, err) < 0)
            return -1;
    for (size_t m = 0; m < geometry->mirror_count; m++) {
        for (size_t s = 0; s < geometry->sensor_count; s++)
            if (all->pairs[m][s].seen && !agrees(&all->pairs[m][s]))
                return refuse_disagreement(all, m, s, err);
        all->optics->mirrors[m].scale = usual_scale(all, m);
    }
    for (size_t s = 0; s < geometry->sensor_count; s++)
        if (register_sensor(all, s, registration, err) < 0)
            return -1;
    return 0;
}

int register_optics(struct optics *optics, const struct array *response,
                    struct registration *registration, struct error *err)
{
    struct comparison all = {optics, .response = response};
    struct workshop shop;
    if (workshop_open(&shop, optics->geometry, (struct device_id){.kind = DEVICE_CPU}, err) < 0)
        shop.failed = true;
    for (size_t m = 0; !shop.failed && m < optics->geometry->mirror_count; m++)
        compare_mirror(&all, &shop, m);
    workshop_close(&shop);
    return shop.failed ? -1 : judge(&all, registration, err);
}
