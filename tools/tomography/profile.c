#include "tools/tomography/profile.h"

#include <cblas.h>
#include <lapacke.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "tools/tomography/recorded_slopes.h"
#include "tools/tomography/workshop.h"

enum {
    /* A random choice of so many slopes still has pairs at every distance. */
    SLOPES_WANTED = 1200,
    LEAST_FRAMES = 500,
    SWEEPS = 20000,
    TERMS_MAX = LAYERS_MAX + SENSORS_MAX,
};

struct fit {
    struct workshop shop;
    size_t sensor_count, layer_count, term_count;
    struct sensor_model sensors[SENSORS_MAX];
    struct slope_choice choice;
    /* Lower triangles. The terms are each layer's covariance, and then each sensor's noise. */
    struct buffer whitener, measured, terms[TERMS_MAX];
};

static int choose_slopes(struct fit *fit, const struct optics *optics,
                         const struct registration *registration, struct error *err)
{
    fit->choice.places = calloc(optics->slopes, sizeof(size_t));
    if (!fit->choice.places)
        return fail_memory(err);
    for (size_t s = 0; s < fit->sensor_count; s++) {
        struct sensor_model *model = &fit->sensors[s];
        if (sensor_model_init(model, optics->geometry, s, SLOPES_WANTED / (double)optics->slopes,
                              err) < 0)
            return -1;
        sensor_model_scale(model, registration->gains[s]);
        size_t *places = fit->choice.places + fit->choice.count;
        for (size_t i = 0; i < model->subapertures; i++)
            for (size_t axis = 0; axis < 2; axis++)
                places[slope_place(model->sensor, model->subapertures, i, axis)] =
                    optics->first_slope[s] +
                    slope_place(model->sensor, model->valid, model->numbers[i], axis);
        fit->choice.count += model->slopes.count;
    }
    return 0;
}

static struct block reserve_zeros(struct fit *fit, struct buffer *buffer)
{
    size_t count = fit->choice.count;
    struct block block = workshop_reserve(&fit->shop, buffer, count, count);
    if (!fit->shop.failed)
        memset(block.data, 0, count * count * sizeof(double));
    return block;
}

/*
 * The whitener is the geometry's own covariance. It gives every direction of the slopes the same
 * say, where the strongest few would otherwise decide, and those are the slowest to average out. It
 * also drops each sensor's mean slopes, which hold the telescope's shake.
 */
static void make_terms(struct fit *fit)
{
    struct workshop *shop = &fit->shop;
    cover_slopes(shop, reserve_zeros(fit, &fit->whitener), fit->sensors, fit->sensor_count, 1,
                 TILT_UNKNOWN_TO_ALL);
    for (size_t layer = 0; layer < fit->layer_count; layer++) {
        for (size_t i = 0; i < fit->layer_count; i++)
            shop->strengths[i] = i == layer;
        cover_slopes(shop, reserve_zeros(fit, &fit->terms[layer]), fit->sensors, fit->sensor_count,
                     0, TILT_KNOWN);
    }
    for (size_t s = 0, first = 0; s < fit->sensor_count; first += fit->sensors[s++].slopes.count) {
        size_t count = fit->sensors[s].slopes.count;
        struct block term = reserve_zeros(fit, &fit->terms[fit->layer_count + s]);
        if (!shop->failed)
            sensor_model_noise(&fit->sensors[s], block_part(term, first, count, first, count), 1,
                               false);
    }
}

static int whiten(struct fit *fit, struct error *err)
{
    lapack_int n = (lapack_int)fit->choice.count;
    double *factor = fit->whitener.block.data;
    lapack_int info = LAPACKE_dpotrf_work(LAPACK_COL_MAJOR, 'L', n, factor, n);
    for (size_t i = 0; info == 0 && i <= fit->term_count; i++) {
        const struct buffer *term = i < fit->term_count ? &fit->terms[i] : &fit->measured;
        info = LAPACKE_dsygst_work(LAPACK_COL_MAJOR, 1, 'L', n, term->block.data, n, factor, n);
    }
    return info ? fail_input(err, "the slopes' covariance is singular; raise the sensors' noise")
                : 0;
}

/* Of two symmetric matrices, over all their elements. */
static double inner_product(struct block a, struct block b)
{
    double sum = 0;
    for (size_t j = 0; j < a.columns; j++) {
        const double *x = dense_column(a, j) + j, *y = dense_column(b, j) + j;
        sum += 2 * cblas_ddot((int)(a.rows - j), x, 1, y, 1) - *x * *y;
    }
    return sum;
}

/* Solves for one unknown after the other, which converges since the problem is convex. */
static void solve_without_negatives(const struct fit *fit, double *x)
{
    static double gram[TERMS_MAX][TERMS_MAX];
    double right[TERMS_MAX];
    size_t count = fit->term_count;
    for (size_t i = 0; i < count; i++) {
        right[i] = inner_product(fit->terms[i].block, fit->measured.block);
        for (size_t j = 0; j <= i; j++)
            gram[i][j] = gram[j][i] = inner_product(fit->terms[i].block, fit->terms[j].block);
        x[i] = 0;
    }
    for (int sweep = 0; sweep < SWEEPS; sweep++)
        for (size_t i = 0; i < count; i++)
            if (gram[i][i] > 0)
                x[i] = fmax(0, x[i] + (right[i] - cblas_ddot((int)count, gram[i], 1, x, 1)) /
                                          gram[i][i]);
}

static int run(struct fit *fit, const struct optics *optics, const struct array *response,
               const char *recording, struct profile *profile, struct error *err)
{
    struct block measured = reserve_zeros(fit, &fit->measured);
    if (fit->shop.failed || recorded_covariance(recording, optics, response, fit->choice, measured,
                                                &profile->frames, err) < 0)
        return -1;
    if (profile->frames < LEAST_FRAMES)
        return fail_input(err, "%s has %zu usable frames, and a profile needs at least %d",
                          recording, profile->frames, LEAST_FRAMES);
    make_terms(fit);
    if (fit->shop.failed || whiten(fit, err) < 0)
        return -1;
    double x[TERMS_MAX] = {0}, total = 0;
    solve_without_negatives(fit, x);
    for (size_t layer = 0; layer < fit->layer_count; layer++)
        total += profile->strengths[layer] = x[layer];
    for (size_t s = 0; s < fit->sensor_count; s++) {
        const struct geometry_sensor *sensor = fit->sensors[s].sensor;
        /* A tilt sensor has nothing left once its mean slopes are dropped. */
        profile->noise[s] = sensor->grid > 1 ? sensor->noise * sqrt(x[fit->layer_count + s]) : NAN;
    }
    return total > 0 ? 0 : fail_input(err, "%s shows no turbulence", recording);
}

int profile_fit(const struct optics *optics, const struct registration *registration,
                const struct array *response, const char *recording, struct profile *profile,
                struct error *err)
{
    const struct geometry *geometry = optics->geometry;
    struct fit fit = {.sensor_count = geometry->sensor_count,
                      .layer_count = geometry->atmosphere.heights.list_count};
    fit.term_count = fit.layer_count + fit.sensor_count;
    size_t imaging = 0;
    for (size_t s = 0; s < fit.sensor_count; s++)
        imaging += geometry->sensors[s].grid > 1;
    if (imaging == 0 || (imaging == 1 && fit.layer_count > 1))
        return fail_input(err, "--profile needs two sensors with a grid to tell layers apart, or "
                               "one such sensor and one layer");
    int result = workshop_open(&fit.shop, geometry, (struct device_id){.kind = DEVICE_CPU}, err);
    if (result == 0)
        result = choose_slopes(&fit, optics, registration, err);
    if (result == 0)
        result = run(&fit, optics, response, recording, profile, err);
    for (size_t i = 0; i < fit.term_count; i++)
        linalg_device_release(&fit.shop.linalg, &fit.terms[i]);
    linalg_device_release(&fit.shop.linalg, &fit.whitener);
    linalg_device_release(&fit.shop.linalg, &fit.measured);
    workshop_close(&fit.shop);
    for (size_t s = 0; s < fit.sensor_count; s++)
        sensor_model_release(&fit.sensors[s]);
    free(fit.choice.places);
    return result;
}
