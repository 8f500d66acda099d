#include "tools/tomography/estimator.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/device/cuda.h"
#include "lib/util/progress.h"
#include "tools/tomography/workshop.h"

enum {
    /* The mirrors are fitted at so many points for each actuator or subaperture in the pupil. */
    POINTS_PER_CELL = 4,
    /* The errors are averaged over so many points, and no fit has fewer. */
    ERROR_POINTS = 400,
};

/*
 * The price of stroke in the fit, beside that of the error. It shares a shape out between mirrors
 * that can both make it, and keeps still the actuators that no target sees.
 */
static const double STROKE_PRICE = 1e-3;
/* A tilt mirror is there to spare the others their tilt, so its own stroke is nearly free. */
static const double TILT_STROKE_PRICE = 1e-6;

enum {
    COVARIANCE, /* of the slopes */
    WANTED,     /* [slopes, modes]: their covariance with the best command; later the response */
    CONTROL,    /* [slopes, modes] */
    SQUARE,     /* [modes, modes] */
    INVERSE,    /* [modes, modes] */
    SURFACES,   /* [modes, points] */
    CROSS,      /* [a sensor's slopes, points] */
    THIN,
    BUFFERS
};

struct work {
    struct workshop shop;
    const struct optics *optics;
    struct buffer buffers[BUFFERS], commands[MIRRORS_MAX];
    double *strokes; /* the squared length of each mode's command */
};

static struct block reserve(struct work *work, size_t buffer, size_t rows, size_t columns)
{
    return workshop_reserve(&work->shop, &work->buffers[buffer], rows, columns);
}

static struct block block_of(const struct work *work, size_t buffer)
{
    return work->buffers[buffer].block;
}

static struct block sensor_rows(const struct work *work, size_t buffer, size_t sensor)
{
    const struct optics *optics = work->optics;
    return block_part(block_of(work, buffer), optics->first_slope[sensor],
                      optics->sensors[sensor].slopes.count, 0, optics->modes);
}

static size_t count_fit_points(const struct optics *optics)
{
    const struct geometry *geometry = optics->geometry;
    double finest = INFINITY, outer = geometry->telescope.diameter,
           inner = geometry->telescope.obstruction;
    for (size_t i = 0; i < geometry->sensor_count; i++)
        finest = fmin(finest, geometry->sensors[i].placement.pitch);
    for (size_t i = 0; i < geometry->mirror_count; i++)
        if (!geometry->mirrors[i].tilt)
            finest = fmin(finest, geometry->mirrors[i].placement.pitch);
    double cells = M_PI / 4 * (outer * outer - inner * inner) / (finest * finest);
    return max_size(ERROR_POINTS, (size_t)(POINTS_PER_CELL * cells));
}

static double bytes_needed(const struct optics *optics)
{
    double slopes = (double)optics->slopes, modes = (double)optics->modes;
    double points = (double)count_fit_points(optics), lines = 0, own = 0, commands = 0;
    for (size_t i = 0; i < optics->geometry->sensor_count; i++) {
        lines = fmax(lines, (double)optics->sensors[i].beam.count);
        own = fmax(own, (double)optics->sensors[i].slopes.count);
    }
    for (const struct mirror_model *mirror = optics->mirrors;
         mirror < optics->mirrors + optics->geometry->mirror_count; mirror++)
        commands += (double)(mirror->mode_count * mirror->width * mirror->height);
    return sizeof(double) * (slopes * (slopes + 2 * modes) + 2 * modes * modes + commands +
                             points * (modes + own) + lines * (fmax(lines, points) + own));
}

int estimator_check_room(const struct optics *optics, struct device_id device, struct error *err)
{
    double needed = bytes_needed(optics), room = memory_available();
    struct card card;
    if (device.kind == DEVICE_CUDA && cuda_card(device.index, &card, err) < 0)
        return -1;
    if (device.kind == DEVICE_CUDA)
        room = (double)(card.memory_bytes - card.others_bytes);
    else
        needed += 2.0 * sizeof(float) * (double)optics->slopes * (double)optics->modes;
    if (needed <= room)
        return 0;
    char name[DEVICE_NAME_SIZE];
    return fail_input(err,
                      "%zu slopes and %zu modes need %.1f GB of memory, and %s has %.1f GB free; "
                      "use a larger device, or fewer subapertures",
                      optics->slopes, optics->modes, needed / 1e9, device_name(device, name),
                      room / 1e9);
}

static void send_commands(struct work *work)
{
    const struct optics *optics = work->optics;
    struct workshop *shop = &work->shop;
    for (size_t m = 0; m < optics->geometry->mirror_count; m++) {
        const struct mirror_model *mirror = &optics->mirrors[m];
        size_t actuators = mirror->width * mirror->height;
        struct block host = workshop_reserve(shop, &shop->host, mirror->mode_count, actuators);
        if (shop->failed)
            return;
        mirror_model_commands(mirror, 1, host);
        double *strokes = work->strokes + optics->first_mode[m];
        for (size_t actuator = 0; actuator < actuators; actuator++)
            for (size_t k = 0; k < host.rows; k++)
                strokes[k] += dense_column(host, actuator)[k] * dense_column(host, actuator)[k];
        workshop_copy(shop, workshop_reserve(shop, &work->commands[m], host.rows, actuators), host);
    }
}

/* Makes the target's beam, and fills SURFACES for it. */
static struct block find_surfaces(struct work *work, size_t target, size_t points,
                                  struct beam *beam)
{
    const struct optics *optics = work->optics;
    struct workshop *shop = &work->shop;
    struct block surfaces = reserve(work, SURFACES, optics->modes, points);
    *beam = (struct beam){0};
    if (!shop->failed)
        workshop_note(shop, beam_to_target(beam, optics->geometry, target, points, shop->err));
    for (size_t m = 0; m < optics->geometry->mirror_count; m++)
        workshop_surfaces(
            shop,
            block_part(surfaces, optics->first_mode[m], optics->mirrors[m].mode_count, 0, points),
            &optics->mirrors[m], work->commands[m].block, beam);
    return surfaces;
}

/* Piston does no harm, so the fit must not try for it. */
static void remove_piston(struct work *work, struct block surfaces)
{
    struct workshop *shop = &work->shop;
    size_t points = surfaces.columns, modes = surfaces.rows;
    struct block host = workshop_reserve(shop, &shop->host, points, 2);
    struct block thin = reserve(work, THIN, max_size(points, modes), 3);
    for (size_t i = 0; !shop->failed && i < points; i++) {
        dense_column(host, 0)[i] = 1 / (double)points;
        dense_column(host, 1)[i] = -1;
    }
    struct block means = block_part(thin, 0, modes, 2, 1);
    workshop_copy(shop, block_part(thin, 0, points, 0, 2), host);
    workshop_multiply(shop, means, surfaces, block_part(thin, 0, points, 0, 1), TRANSPOSE_NONE, 0);
    workshop_multiply(shop, surfaces, means, block_part(thin, 0, points, 1, 1), TRANSPOSE_RIGHT, 1);
}

static struct block cover_with_target(struct work *work, size_t sensor, const struct beam *beam)
{
    const struct sensor_model *model = &work->optics->sensors[sensor];
    struct block cross = reserve(work, CROSS, model->slopes.count, beam->count);
    cover_slopes_and_wavefront(&work->shop, cross, model, beam);
    return cross;
}

/*
 * Adds one target to the normal equations of the fit. SQUARE gets their matrix, and CONTROL the
 * covariance of the slopes with their right-hand side. Only the ratios of the
 * weights matter, so both sums are kept in units of the latest target's weight.
 */
static void add_target(struct work *work, size_t target, double weight_before)
{
    const struct optics *optics = work->optics;
    struct workshop *shop = &work->shop;
    double keep = weight_before / optics->geometry->targets[target].weight;
    struct beam beam;
    struct block surfaces = find_surfaces(work, target, count_fit_points(optics), &beam);
    remove_piston(work, surfaces);
    workshop_multiply(shop, block_of(work, SQUARE), surfaces, surfaces, TRANSPOSE_RIGHT, keep);
    for (size_t s = 0; s < optics->geometry->sensor_count; s++)
        workshop_multiply(shop, sensor_rows(work, CONTROL, s), cover_with_target(work, s, &beam),
                          surfaces, TRANSPOSE_RIGHT, keep);
    free(beam.points);
}

/* Each mirror's stroke is priced by what a command does to its surface, whatever its unit. */
static void price_stroke(struct work *work)
{
    const struct optics *optics = work->optics;
    struct workshop *shop = &work->shop;
    struct block host = workshop_reserve(shop, &shop->host, 1, optics->modes);
    workshop_copy(shop, host, diagonal_of(block_of(work, SQUARE)));
    for (size_t m = 0; !shop->failed && m < optics->geometry->mirror_count; m++) {
        double *diagonal = host.data, surface = 0, stroke = 0;
        size_t first = optics->first_mode[m], end = optics->first_mode[m + 1];
        for (size_t k = first; k < end; k++) {
            surface += diagonal[k];
            stroke += work->strokes[k];
        }
        double price = optics->mirrors[m].mirror->tilt ? TILT_STROKE_PRICE : STROKE_PRICE;
        /* A mode of all zeros has no stroke, and would make the equations singular. */
        for (size_t k = first; k < end; k++)
            diagonal[k] += price * surface * (work->strokes[k] > 0 ? work->strokes[k] / stroke : 1);
    }
    workshop_copy(shop, diagonal_of(block_of(work, SQUARE)), host);
}

static void fill_identity(struct workshop *shop, struct block square)
{
    struct block host = workshop_reserve(shop, &shop->host, square.rows, square.columns);
    if (shop->failed)
        return;
    memset(host.data, 0, host.rows * host.columns * sizeof(double));
    for (size_t i = 0; i < host.rows; i++)
        dense_column(host, i)[i] = 1;
    workshop_copy(shop, square, host);
}

/* Leaves the transpose of C in CONTROL, and the covariance of its commands in SQUARE. */
static void find_control(struct work *work)
{
    const struct optics *optics = work->optics;
    const struct geometry *geometry = optics->geometry;
    struct workshop *shop = &work->shop;
    struct block covariance = reserve(work, COVARIANCE, optics->slopes, optics->slopes);
    struct block wanted = reserve(work, WANTED, optics->slopes, optics->modes);
    struct block control = reserve(work, CONTROL, optics->slopes, optics->modes);
    struct block square = reserve(work, SQUARE, optics->modes, optics->modes);
    struct block inverse = reserve(work, INVERSE, optics->modes, optics->modes);
    double weight = 0;
    for (size_t target = 0; target < geometry->target_count; target++) {
        progress_show("targets", target, geometry->target_count);
        if (geometry->targets[target].weight > 0) {
            add_target(work, target, weight);
            weight = geometry->targets[target].weight;
        }
    }
    price_stroke(work);
    fill_identity(shop, inverse);
    workshop_solve(shop, square, inverse);
    workshop_multiply(shop, wanted, control, inverse, TRANSPOSE_NONE, 0);
    progress_show("covariance", 0, 2);
    cover_slopes(shop, covariance, optics->sensors, geometry->sensor_count, 1,
                 TILT_UNKNOWN_TO_LASERS);
    progress_show("covariance", 1, 2);
    workshop_copy(shop, control, wanted);
    workshop_solve(shop, covariance, control);
    workshop_multiply(shop, square, wanted, control, TRANSPOSE_LEFT, 0);
}

/* In nm, from a covariance in µm², with piston taken out and, for two `tilts`, tip and tilt too. */
static double rms_of(struct block covariance, const struct beam *beam, size_t tilts)
{
    size_t count = beam->count;
    double shapes[3][ERROR_POINTS], variance = 0;
    for (size_t i = 0; i < count; i++) {
        variance += dense_column(covariance, i)[i];
        shapes[0][i] = 1;
        shapes[1][i] = beam->points[i].x;
        shapes[2][i] = beam->points[i].y;
    }
    for (size_t k = 0; k <= tilts; k++) {
        double *shape = shapes[k], length = 0, along = 0;
        for (size_t i = 0; i < count; i++)
            length += shape[i] * shape[i];
        for (size_t later = k + 1; later <= tilts; later++) {
            double overlap = 0;
            for (size_t i = 0; i < count; i++)
                overlap += shapes[later][i] * shape[i];
            for (size_t i = 0; i < count; i++)
                shapes[later][i] -= overlap / length * shape[i];
        }
        for (size_t j = 0; j < count; j++)
            for (size_t i = 0; i < count; i++)
                along += shape[i] * dense_column(covariance, j)[i] * shape[j];
        variance -= along / length;
    }
    return 1000 * sqrt(fmax(variance, 0) / (double)count);
}

/* With the surfaces M, the error's covariance is Cφφ + Mᵀ·(Ccc·M − 2·C·Csφ), but for its skew. */
static struct target_error find_error(struct work *work, size_t target)
{
    const struct optics *optics = work->optics;
    struct workshop *shop = &work->shop;
    struct target_error error = {0};
    struct beam beam;
    struct block surfaces = find_surfaces(work, target, ERROR_POINTS, &beam);
    struct block inner = reserve(work, INVERSE, optics->modes, ERROR_POINTS);
    for (size_t s = 0; s < optics->geometry->sensor_count; s++)
        workshop_multiply(shop, inner, sensor_rows(work, CONTROL, s),
                          cover_with_target(work, s, &beam), TRANSPOSE_LEFT, s > 0);
    workshop_multiply(shop, inner, block_of(work, SQUARE), surfaces, TRANSPOSE_NONE, -2);
    struct block covariance = reserve(work, CROSS, ERROR_POINTS, ERROR_POINTS);
    struct block host = workshop_reserve(shop, &shop->host, ERROR_POINTS, ERROR_POINTS);
    cover_wavefronts(shop, covariance, &beam, &beam);
    workshop_copy(shop, host, covariance);
    if (!shop->failed)
        error.uncorrected = rms_of(host, &beam, 0);
    workshop_multiply(shop, covariance, surfaces, inner, TRANSPOSE_LEFT, 1);
    workshop_copy(shop, host, covariance);
    if (!shop->failed) {
        error.residual = rms_of(host, &beam, 0);
        error.without_tilt = rms_of(host, &beam, 2);
    }
    free(beam.points);
    return error;
}

static struct placement whole(const struct array *array)
{
    return placement_of(array, selection_all(dense_rows(array)),
                        selection_all(dense_columns(array)), false);
}

/* An array is stored by rows, so the column-major Dᵀ·Cᵀ is G = C·D. */
static int fetch_results(struct work *work, const struct array *response, struct estimate *estimate,
                         struct error *err)
{
    struct linalg_device *linalg = &work->shop.linalg;
    size_t modes = work->optics->modes;
    if (array_create(&estimate->control, response->shape, ELEMENT_F32, err) < 0 ||
        array_create(&estimate->modal_response, shape_2d(modes, modes), ELEMENT_F32, err) < 0)
        return -1;
    struct placement measured = whole(response), control = whole(&estimate->control),
                     modal = whole(&estimate->modal_response);
    double scale;
    if (linalg_device_upload(linalg, &work->buffers[WANTED], &measured, &scale, err) < 0)
        return -1;
    workshop_multiply(&work->shop, block_of(work, SQUARE), block_of(work, WANTED),
                      block_of(work, CONTROL), TRANSPOSE_LEFT, 0);
    if (work->shop.failed ||
        linalg_device_download(linalg, &control, block_of(work, CONTROL), NULL, 1, err) < 0)
        return -1;
    return linalg_device_download(linalg, &modal, block_of(work, SQUARE), NULL, 1 / scale, err);
}

static size_t release_buffers(struct work *work, struct buffer *buffers, size_t count)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += buffers[i].bytes;
        linalg_device_release(&work->shop.linalg, &buffers[i]);
    }
    return bytes;
}

int estimator_run(const struct optics *optics, const struct array *response,
                  struct device_id device, struct estimate *estimate, struct error *err)
{
    const struct geometry *geometry = optics->geometry;
    struct work work = {.optics = optics, .strokes = calloc(optics->modes, sizeof(double))};
    struct workshop *shop = &work.shop;
    workshop_note(shop, workshop_open(shop, geometry, device, err));
    if (!work.strokes)
        workshop_note(shop, fail_memory(err));
    else
        send_commands(&work);
    if (!shop->failed)
        find_control(&work);
    for (size_t target = 0; !shop->failed && target < geometry->target_count; target++) {
        progress_show("errors", target, geometry->target_count);
        estimate->errors[target] = find_error(&work, target);
    }
    progress_clear();
    int result = shop->failed ? -1 : fetch_results(&work, response, estimate, err);
    estimate->bytes = shop->points.bytes + shop->half.bytes +
                      release_buffers(&work, work.buffers, BUFFERS) +
                      release_buffers(&work, work.commands, MIRRORS_MAX);
    workshop_close(shop);
    free(work.strokes);
    return result;
}
