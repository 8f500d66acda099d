#include "lib/control/predictor.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/multiply.h"

enum { ORDER_MAX = 4096 };

struct predictor {
    const struct elementwise *kernels;
    size_t references, modes, order;
    float *coefficients;               /* per mode: a padded vector for each lag */
    struct cpu_matrix *newest, *older; /* across modes: lag 0, and the rest if there are any */
    float *gathered;                   /* the input of either matrix */
    float *older_terms, *prediction;
};

static int take_per_mode(struct predictor *predictor, const float *filter, struct error *err)
{
    size_t stride = padded_stride(predictor->modes);
    predictor->coefficients = padded_alloc(predictor->order * stride);
    if (!predictor->coefficients)
        return fail_memory(err);
    for (size_t mode = 0; mode < predictor->modes; mode++)
        for (size_t lag = 0; lag < predictor->order; lag++)
            predictor->coefficients[lag * stride + mode] = filter[mode * predictor->order + lag];
    return 0;
}

static int take_across_modes(struct predictor *predictor, const float *filter, struct error *err)
{
    size_t modes = predictor->modes, columns = modes * predictor->order;
    struct matrix_view newest = matrix_in(filter, modes, modes, columns, 1);
    struct matrix_view older = matrix_in(filter + modes, modes, columns - modes, columns, 1);
    predictor->gathered = padded_alloc(columns);
    predictor->newest = cpu_matrix_pack(&newest, PRECISION_FLOAT32);
    if (older.columns)
        predictor->older = cpu_matrix_pack(&older, PRECISION_FLOAT32);
    if (!predictor->gathered || !predictor->newest || (older.columns && !predictor->older))
        return fail_memory(err);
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
    predictor->prediction = padded_alloc(modes);
    if (!predictor->older_terms || !predictor->prediction)
        return fail_memory(err);
    return per_mode ? take_per_mode(predictor, filter, err)
                    : take_across_modes(predictor, filter, err);
}

struct predictor *predictor_create(const float *filter, struct shape shape, size_t modes,
                                   struct error *err)
{
    struct predictor *predictor = buffer_alloc(1, sizeof *predictor);
    if (!predictor) {
        (void)fail_memory(err);
        return NULL;
    }
    predictor->kernels = elementwise_for(cpu_isa_best());
    predictor->references = 1;
    predictor->modes = modes;
    if (take_filter(predictor, filter, shape, err) < 0) {
        predictor_release(predictor);
        return NULL;
    }
    return predictor;
}

struct predictor *predictor_share(struct predictor *predictor)
{
    predictor->references++;
    return predictor;
}

void predictor_release(struct predictor *predictor)
{
    if (!predictor || --predictor->references > 0)
        return;
    if (predictor->newest)
        cpu_matrix_free(predictor->newest);
    if (predictor->older)
        cpu_matrix_free(predictor->older);
    free(predictor->coefficients);
    free(predictor->gathered);
    free(predictor->older_terms);
    free(predictor->prediction);
    free(predictor);
}

size_t predictor_order(const struct predictor *predictor)
{
    return predictor->order;
}

bool predictor_prepare(struct predictor *predictor, const struct history *past)
{
    size_t modes = predictor->modes;
    float *terms = predictor->older_terms;
    memset(terms, 0, padded_stride(modes) * sizeof *terms);
    for (size_t lag = 1; lag < predictor->order; lag++) {
        const float *vector = history_at(past, lag - 1);
        if (predictor->coefficients)
            predictor->kernels->multiply_add(
                terms, predictor->coefficients + lag * padded_stride(modes), vector, terms, modes);
        else
            memcpy(predictor->gathered + (lag - 1) * modes, vector, modes * sizeof *vector);
    }
    if (predictor->older)
        cpu_matrix_multiply(predictor->older, predictor->gathered, terms);
    return predictor->kernels->shift(terms, NULL, NULL, modes);
}

const float *predictor_run(struct predictor *predictor, const float *newest)
{
    if (predictor->coefficients) {
        predictor->kernels->multiply_add(predictor->older_terms, predictor->coefficients, newest,
                                         predictor->prediction, predictor->modes);
    } else {
        cpu_matrix_multiply(predictor->newest, newest, predictor->prediction);
        predictor->kernels->shift(predictor->prediction, predictor->older_terms, NULL,
                                  predictor->modes);
    }
    return predictor->prediction;
}
