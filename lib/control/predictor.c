#include "lib/control/predictor.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { ORDER_MAX = 4096 };

struct predictor {
    const struct elementwise *kernels;
    size_t modes, order;
    /* Per mode. */
    float *coefficients; /* a padded vector for each lag */
    float *prediction;
    /* Across modes. */
    const float *filter;
    struct multiply *newest, *older;
    float *older_terms; /* of either kind */
};

static int take_per_mode(struct predictor *predictor, const float *filter, struct error *err)
{
    size_t stride = padded_stride(predictor->modes);
    predictor->coefficients = padded_alloc(predictor->order * stride);
    predictor->prediction = padded_alloc(predictor->modes);
    if (!predictor->coefficients || !predictor->prediction)
        return fail_memory(err);
    for (size_t mode = 0; mode < predictor->modes; mode++)
        for (size_t lag = 0; lag < predictor->order; lag++)
            predictor->coefficients[lag * stride + mode] = filter[mode * predictor->order + lag];
    return 0;
}

static int take_filter(struct predictor *predictor, const float *filter, struct shape shape,
                       struct error *err)
{
    size_t modes = predictor->modes, columns = shape_count(shape) / modes;
    if (shape.size[shape.size[2] > 1 ? 2 : 1] != modes)
        return fail_input(err,
                          "control.predictor has shape %s, but for %zu modes and an order of p it "
                          "must be [%zu·p, %zu] or [p, %zu]",
                          shape_text(shape).text, modes, modes, modes, modes);
    bool per_mode = shape.size[2] > 1 ? shape.size[0] == 1 : columns % modes != 0;
    if (!per_mode && columns % modes != 0)
        return fail_input(err,
                          "control.predictor has shape %s, which is not whole lags of %zu modes",
                          shape_text(shape).text, modes);
    predictor->order = per_mode ? columns : columns / modes;
    if (predictor->order > ORDER_MAX)
        return fail_input(err, "control.predictor has an order of %zu; the most is %d",
                          predictor->order, ORDER_MAX);
    predictor->older_terms = padded_alloc(modes);
    if (!predictor->older_terms)
        return fail_memory(err);
    predictor->filter = per_mode ? NULL : filter;
    return per_mode ? take_per_mode(predictor, filter, err) : 0;
}

struct predictor *predictor_create(const float *filter, struct shape shape, size_t modes,
                                   struct multiply multiplies[PREDICTOR_MULTIPLIES],
                                   struct error *err)
{
    struct predictor *predictor = buffer_alloc(1, sizeof *predictor);
    if (!predictor) {
        (void)fail_memory(err);
        return NULL;
    }
    predictor->kernels = elementwise_for(cpu_isa_best());
    predictor->modes = modes;
    predictor->newest = &multiplies[PREDICTOR_NEWEST];
    predictor->older = &multiplies[PREDICTOR_OLDER];
    if (take_filter(predictor, filter, shape, err) < 0) {
        predictor_free(predictor);
        return NULL;
    }
    return predictor;
}

void predictor_free(struct predictor *predictor)
{
    if (!predictor)
        return;
    free(predictor->coefficients);
    free(predictor->older_terms);
    free(predictor->prediction);
    free(predictor);
}

size_t predictor_order(const struct predictor *predictor)
{
    return predictor->order;
}

struct matrix_view predictor_matrix(const struct predictor *predictor, size_t multiply)
{
    size_t modes = predictor->modes, columns = modes * predictor->order;
    if (!predictor->filter)
        return (struct matrix_view){0};
    return multiply == PREDICTOR_NEWEST
               ? matrix_in(predictor->filter, modes, modes, columns, 1)
               : matrix_in(predictor->filter + modes, modes, columns - modes, columns, 1);
}

static void sum_older_lags(struct predictor *predictor, const struct history *past)
{
    size_t modes = predictor->modes, stride = padded_stride(modes);
    float *terms = predictor->older_terms;
    memset(terms, 0, stride * sizeof *terms);
    for (size_t lag = 1; lag < predictor->order; lag++)
        predictor->kernels->multiply_add(terms, predictor->coefficients + lag * stride,
                                         history_at(past, lag - 1), terms, modes);
}

static bool multiply_older_lags(struct predictor *predictor, const struct history *past)
{
    struct multiply *older = predictor->older;
    size_t modes = predictor->modes;
    float *x = multiply_begin(older);
    for (size_t lag = 1; lag < predictor->order; lag++)
        predictor->kernels->copy(history_at(past, lag - 1), x + (lag - 1) * modes, NULL, modes,
                                 split_route(older->split));
    bool delivered = multiply_run(older, x);
    multiply_rest(older);
    if (delivered)
        memcpy(predictor->older_terms, older->product, modes * sizeof(float));
    return delivered;
}

enum verdict predictor_prepare(struct predictor *predictor, const struct history *past)
{
    if (!predictor->filter)
        sum_older_lags(predictor, past);
    else if (predictor->order > 1 && !multiply_older_lags(predictor, past))
        return VERDICT_NO_DEVICE;
    return predictor->kernels->shift(predictor->older_terms, NULL, NULL, predictor->modes)
               ? VERDICT_GOOD
               : VERDICT_NOT_FINITE;
}

bool predictor_inherit(struct predictor *predictor, const struct predictor *from)
{
    if (!predictor->older->weights || predictor->older->weights != from->older->weights)
        return false;
    memcpy(predictor->older_terms, from->older_terms, predictor->modes * sizeof(float));
    return true;
}

void predictor_begin(struct predictor *predictor, const float *newest)
{
    if (predictor->filter)
        multiply_store(predictor->newest, newest);
    else
        predictor->kernels->multiply_add(predictor->older_terms, predictor->coefficients, newest,
                                         predictor->prediction, predictor->modes);
}

const float *predictor_finish(struct predictor *predictor)
{
    struct multiply *newest = predictor->newest;
    if (!predictor->filter)
        return predictor->prediction;
    if (!multiply_run(newest, newest->x))
        return NULL;
    predictor->kernels->shift(newest->product, predictor->older_terms, NULL, predictor->modes);
    return newest->product;
}
