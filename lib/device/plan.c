#include "lib/device/plan.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

#define EACH_PLAN(plan) for (struct split_plan * (plan) = plans; (plan) < plans + count; (plan)++)
#define EACH_BAND(band, plan)                                                                    \
    for (struct band_plan * (band) = (plan)->bands; (band) < (plan)->bands + (plan)->band_count; \
         (band)++)

/*
 * A plan does not know the frame rate, but a loop's period is seldom less than several times its
 * latency. So a multiply between frames may take this many times as long as those on a frame's way.
 */
#define BETWEEN_FRAMES_SLACK 4.0

void split_plan_init(struct split_plan *plan, const struct split_request *request)
{
    *plan = (struct split_plan){.request = request,
                                .rows = request->rows,
                                .columns = request->columns,
                                .max_columns = max_size(request->columns, request->max_columns),
                                .precision = request->precision};
}

void split_plan_add(struct split_plan *plan, struct device *device)
{
    /* A recording notes the storages of the first plan alone, so later ones must have no choice. */
    plan->bands[plan->band_count++] =
        (struct band_plan){.device = device->id,
                           .owner = device,
                           .speed = device->bytes_per_second,
                           .storage = plan->request->optional ? STORAGE_ROWS : STORAGE_ANY};
}

/* No less than an eighth, since earlier waves must keep pace too. */
static double last_wave_share(const struct split_plan *plan)
{
    return 1 / fmin(fmax((double)plan->request->waves, 1), 8);
}

double split_plan_urgent_share(const struct split_plan *plan)
{
    const double ready_bytes = 70e6; /* on the chip of a large card */
    if (plan->request->between_frames)
        return 0;
    double bytes = (double)(plan->rows * plan->columns * precision_bytes(plan->precision));
    return fmin(fmax(last_wave_share(plan), ready_bytes / bytes), 1);
}

bool split_plan_is_empty(const struct split_plan *plan)
{
    return plan->max_columns == 0;
}

size_t split_plan_bands_on(const struct split_plan *plan, const struct device *device)
{
    size_t count = 0;
    for (size_t i = 0; i < plan->band_count; i++)
        count += plan->bands[i].owner == device;
    return count;
}

size_t split_plan_band_threads(const struct split_plan *plan)
{
    size_t count = 0;
    for (size_t i = 1; i < plan->band_count; i++)
        count += plan->bands[i].rows > 0;
    return count;
}

bool split_plans_match(const struct split_plan *a, const struct split_plan *b)
{
    bool same = a->band_count == b->band_count && a->max_columns == b->max_columns;
    for (size_t i = 0; same && i < a->band_count; i++) {
        const struct band_plan *one = &a->bands[i], *other = &b->bands[i];
        same =
            one->owner == other->owner && one->rows == other->rows &&
            one->how.sharing == other->how.sharing &&
            (one->how.sharing != SHARING_DIVIDED || one->multiprocessors == other->multiprocessors);
    }
    return same;
}

void split_plan_claim(const struct split_plan *plan, struct claim claims[DEVICE_SET_SIZE])
{
    for (const struct band_plan *band = plan->bands; band < plan->bands + plan->band_count;
         band++) {
        if (band->rows == 0 || band->how.sharing == SHARING_NONE)
            continue;
        struct claim *claim = &claims[band->owner->place];
        claim->loops = 1;
        claim->bands++;
        claim->bytes += band->bytes;
        claim->multiprocessors += band->multiprocessors;
        claim->cache_share += band->cache_share;
        claim->engine = band->how.sharing == SHARING_DIVIDED ? ENGINE_RESIDENT : ENGINE_CUBLAS;
    }
}

void plan_note(char notes[PLAN_NOTES_SIZE], const char *format, ...)
{
    size_t length = strlen(notes);
    if (length > 0 && length + 2 < PLAN_NOTES_SIZE)
        length += (size_t)snprintf(notes + length, 3, "; ");
    va_list args;
    va_start(args, format);
    vsnprintf(notes + length, PLAN_NOTES_SIZE - length, format, args);
    va_end(args);
}

/* Gives each taker one unit while they last, then each further one where it adds the least time. */
static void apportion(size_t units, const double *weights, size_t takers, size_t *shares)
{
    double total = 0;
    for (size_t i = 0; i < takers; i++)
        total += weights[i];
    size_t given = 0, spare = units > takers ? units - takers : 0;
    for (size_t i = 0; i < takers; i++) {
        size_t fair = (size_t)((double)spare * weights[i] / total);
        shares[i] = i < units ? max_size(fair, 1) : 0;
        given += shares[i];
    }
    for (; takers > 0 && given < units; given++) {
        size_t best = 0;
        for (size_t i = 1; i < takers; i++)
            if ((double)(shares[i] + 1) / weights[i] < (double)(shares[best] + 1) / weights[best])
                best = i;
        shares[best]++;
    }
}

/* The devices that have a band, in the order of their first. */
static size_t list_devices(struct split_plan *plans, size_t count, struct device **devices)
{
    bool listed[DEVICE_SET_SIZE] = {false};
    size_t found = 0;
    EACH_PLAN (plan) {
        EACH_BAND (band, plan) {
            if (!listed[band->owner->place])
                devices[found++] = band->owner;
            listed[band->owner->place] = true;
        }
    }
    return found;
}

static int set_engine(struct split_plan *plans, size_t count, const struct device *device,
                      const struct claim *taken, struct error *err)
{
    const struct split_request other_loop = {.stage = "another loop", .engine = taken->engine};
    const struct split_request *users[SPLIT_REQUESTS_MAX + 1] = {&other_loop};
    size_t user_count = taken->loops > 0;
    EACH_PLAN (plan)
        if (split_plan_bands_on(plan, device) > 0)
            users[user_count++] = plan->request;
    struct device_engine engine;
    if (device->ops->choose_engine(device, users, user_count, &engine, err) < 0)
        return -1;
    EACH_PLAN (plan) {
        const struct split_request *request = plan->request;
        EACH_BAND (band, plan) {
            if (band->owner != device)
                continue;
            if (request->optional && request->device_count == 0 &&
                engine.sharing == SHARING_IN_TURN)
                return fail_input(err, "it runs cublas, which %s uses only on a card that is named",
                                  request->stage);
            band->how = engine;
            band->engine = engine.name;
        }
    }
    return 0;
}

static size_t what_is_left(size_t whole, size_t taken)
{
    return whole - min_size(taken, whole);
}

static size_t multiprocessors_left(const struct device *device, const struct claim *others)
{
    return what_is_left((size_t)device->multiprocessors,
                        (size_t)others[device->place].multiprocessors);
}

/*
 * A multiply's weight on a card, from its bytes there. Multiplies run one after the other, and the
 * sum of their times is least when their shares go by the square root of their bytes. A multiply
 * between frames gets only what it needs, beside those whose weights add up to `urgent`.
 */
static double weight_on_card(const struct split_plan *plan, double bytes, double urgent)
{
    if (!plan->request->between_frames)
        return sqrt(bytes * split_plan_urgent_share(plan));
    return urgent > 0 ? fmin(sqrt(bytes), bytes / (BETWEEN_FRAMES_SLACK * urgent)) : sqrt(bytes);
}

/* A multiply's bands run side by side, so their shares of its weight go by bytes. */
static void weigh_bands(struct split_plan *plan, const double *urgent, double *totals)
{
    double bytes[DEVICE_SET_SIZE] = {0};
    EACH_BAND (band, plan)
        bytes[band->owner->place] += (double)band->bytes;
    EACH_BAND (band, plan) {
        size_t place = band->owner->place;
        double here = fmax(bytes[place], 1);
        band->share = band->how.sharing == SHARING_NONE ? 1 : (double)band->bytes / here;
        if (band->how.sharing == SHARING_DIVIDED)
            totals[place] += band->share *= weight_on_card(plan, here, urgent[place]);
    }
}

/* Sets each band's share of its device from the bytes of all bands. */
static void share_devices(struct split_plan *plans, size_t count, const struct claim *others)
{
    double urgent[DEVICE_SET_SIZE] = {0}, totals[DEVICE_SET_SIZE];
    EACH_PLAN (plan)
        if (!plan->request->between_frames)
            weigh_bands(plan, urgent, urgent);
    memcpy(totals, urgent, sizeof totals);
    EACH_PLAN (plan)
        if (plan->request->between_frames)
            weigh_bands(plan, urgent, totals);
    EACH_PLAN (plan)
        EACH_BAND (band, plan)
            if (band->how.sharing == SHARING_DIVIDED && band->bytes > 0)
                band->share *= fmax((double)multiprocessors_left(band->owner, others), 1) /
                               band->owner->multiprocessors / totals[band->owner->place];
}

static size_t whole_bytes(const struct split_plan *plan)
{
    return plan->rows * plan->max_columns * precision_bytes(plan->precision);
}

/*
 * A band's rows should go by its share of its device, and that share goes by its rows. Each round
 * at least halves the error, because of the square root.
 */
static void balance(struct split_plan *plans, size_t count, const struct claim *others)
{
    enum { ROUNDS = 12 };
    EACH_PLAN (plan)
        EACH_BAND (band, plan)
            band->share = 1;
    for (int round = 0; round < ROUNDS; round++) {
        EACH_PLAN (plan) {
            double speed = 0;
            EACH_BAND (band, plan)
                speed += band->speed * band->share;
            EACH_BAND (band, plan)
                band->bytes =
                    1 + (size_t)((double)whole_bytes(plan) * band->speed * band->share / speed);
        }
        share_devices(plans, count, others);
    }
}

/* Cuts at multiples of the rows that kernels take at a time, where there are enough rows. */
static void divide_rows(struct split_plan *plan)
{
    double speeds[DEVICES_MAX];
    size_t units[DEVICES_MAX], unit = SIZE_MAX, first = 0;
    if (plan->band_count == 0)
        return;
    for (size_t i = 0; i < plan->band_count; i++) {
        speeds[i] = plan->bands[i].speed * plan->bands[i].share;
        unit = min_size(unit, plan->bands[i].owner->row_unit);
    }
    if (plan->rows < unit * plan->band_count)
        unit = 1;
    apportion(divide_up(plan->rows, unit), speeds, plan->band_count, units);
    for (size_t i = 0; i < plan->band_count; i++) {
        struct band_plan *band = &plan->bands[i];
        band->first_row = first;
        band->rows = min_size(units[i] * unit, plan->rows - first);
        band->bytes = BAND_SLOTS * band->owner->ops->matrix_bytes(band->rows, plan->max_columns,
                                                                  plan->precision);
        first += band->rows;
    }
}

/* `cached` is, for each band, the bytes that would gain from the card's cache. */
static void divide_multiprocessors(const struct device *device, const struct claim *others,
                                   struct band_plan **bands, const double *cached, size_t count)
{
    double weights[DEVICES_MAX], all_cached = 0;
    size_t shares[DEVICES_MAX];
    for (size_t i = 0; i < count; i++) {
        weights[i] = bands[i]->share;
        all_cached += cached[i];
    }
    apportion(multiprocessors_left(device, others), weights, count, shares);
    for (size_t i = 0; i < count; i++) {
        bands[i]->multiprocessors = (int)shares[i];
        bands[i]->cache_share =
            fmax(1 - others[device->place].cache_share, 0) * cached[i] / fmax(all_cached, 1);
    }
}

/* Gives the device's bands their parts of it, and returns the excess as in a plan_cost. */
static double fit_device(struct split_plan *plans, size_t count, const struct device *device,
                         const struct claim *others, struct error *err)
{
    const struct claim *taken = &others[device->place];
    struct band_plan *bands[DEVICES_MAX];
    double cached[DEVICES_MAX];
    size_t band_count = 0, bytes = 0, room = device->memory_bytes;
    size_t most = min_size(what_is_left(min_size(device->bands_max, DEVICES_MAX), taken->bands),
                           multiprocessors_left(device, others));
    EACH_PLAN (plan) {
        EACH_BAND (band, plan) {
            if (band->owner != device || band->rows == 0 || band->how.sharing == SHARING_NONE)
                continue;
            if (most == 0) {
                fail_input(err, "other loops have all of %s", device->name);
                return INFINITY;
            }
            if (band_count == most) {
                fail_input(err,
                           "%s is named more than %zu times; put small multiplies on the CPU or "
                           "on another card",
                           device->name, band_count);
                return INFINITY;
            }
            /* A named card may be held by the very daemon that these settings are to replace. */
            if (plan->request->device_count == 0)
                room = device->memory_bytes - device->others_bytes;
            cached[band_count] = (double)band->bytes * split_plan_urgent_share(plan);
            bands[band_count++] = band;
            bytes += band->bytes;
        }
    }
    room = what_is_left(room, taken->bytes);
    divide_multiprocessors(device, others, bands, cached, band_count);
    if (bytes <= room)
        return 0;
    fail_input(err,
               "%s has %zu MB, and needs %zu for the matrix and its successor; add a card or "
               "use int16",
               device->name, room / 1000000, bytes / 1000000);
    return (double)(bytes - room);
}

double split_plan_us(const struct split_plan *plan)
{
    double slowest = 0;
    size_t busy = 1 + split_plan_band_threads(plan);
    bool between = plan->request->between_frames;
    for (const struct band_plan *band = plan->bands; band < plan->bands + plan->band_count;
         band++) {
        const struct device_ops *ops = band->owner->ops;
        struct band_work work = {ops->matrix_bytes(band->rows, plan->columns, plan->precision),
                                 last_wave_share(plan), band->share, busy};
        /* A small share between frames is by design, and must not count against the card. */
        if (between && band->how.sharing == SHARING_DIVIDED)
            work.share = 1 / (double)split_plan_bands_on(plan, band->owner);
        if (band->rows > 0)
            slowest = fmax(slowest, ops->estimate_us(band->owner, &band->how, work));
    }
    return between ? slowest / BETWEEN_FRAMES_SLACK : slowest;
}

struct plan_cost plan_divide(struct split_plan *plans, size_t count, const struct claim *others,
                             struct error *err)
{
    struct device *devices[DEVICE_SET_SIZE];
    size_t device_count = list_devices(plans, count, devices);
    for (size_t d = 0; d < device_count; d++)
        if (set_engine(plans, count, devices[d], &others[devices[d]->place], err) < 0)
            return (struct plan_cost){INFINITY, INFINITY};
    balance(plans, count, others);
    EACH_PLAN (plan)
        divide_rows(plan);
    share_devices(plans, count, others);
    struct plan_cost cost = {0};
    for (size_t d = 0; d < device_count; d++)
        cost.excess += fit_device(plans, count, devices[d], others, cost.excess > 0 ? NULL : err);
    EACH_PLAN (plan)
        cost.time_us += split_plan_us(plan);
    return cost;
}

/*
 * A speed matters only beside that of another kind of device. Each kind is measured once, so a
 * worker's processors are taken to be like this host's.
 */
static void measure_speeds(struct split_plan *plan)
{
    double total = 0;
    bool mixed = false;
    EACH_BAND (band, plan) {
        total += band->speed;
        mixed |= band->owner->ops->measure_speed != plan->bands->owner->ops->measure_speed;
    }
    EACH_BAND (band, plan) {
        const struct device *device = band->owner;
        if (!mixed || !device->ops->measure_speed)
            continue;
        const struct band_plan *like = plan->bands;
        while (like->owner->ops->measure_speed != device->ops->measure_speed)
            like++;
        double bytes = (double)whole_bytes(plan) * device->bytes_per_second / total;
        band->speed =
            like == band ? device->ops->measure_speed((size_t)bytes, plan->precision) : like->speed;
    }
}

static void explain_share(struct split_plan *plan, const struct band_plan *band,
                          const struct claim *others)
{
    size_t loops = others[band->owner->place].loops;
    if (loops > 0 && band->how.sharing == SHARING_DIVIDED)
        plan_note(plan->choice, "this loop has %zu of its %d multiprocessors",
                  multiprocessors_left(band->owner, others), band->owner->multiprocessors);
    else if (loops > 0)
        plan_note(plan->choice, "it takes turns with %zu other loop%s", loops,
                  loops > 1 ? "s" : "");
}

static void explain_engines(struct split_plan *plan, const struct claim *others)
{
    bool explained[DEVICE_SET_SIZE] = {false};
    EACH_BAND (band, plan) {
        const struct device *device = band->owner;
        if (!device->ops->explain || explained[device->place])
            continue;
        explained[device->place] = true;
        char text[DEVICE_TEXT_SIZE];
        device->ops->explain(device, &band->how, plan->request, text);
        plan_note(plan->choice, "%s", text);
        explain_share(plan, band, others);
    }
}

int plan_settle(struct split_plan *plans, size_t count, const struct claim *others,
                struct error *err)
{
    EACH_PLAN (plan)
        measure_speeds(plan);
    if (plan_divide(plans, count, others, err).excess > 0)
        return -1;
    EACH_PLAN (plan)
        explain_engines(plan, others);
    return 0;
}
