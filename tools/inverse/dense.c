#include "tools/inverse/dense.h"

#include <cblas.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/io/axes.h"
#include "lib/io/index_map.h"
#include "tools/inverse/lapack.h"

enum element_type dense_type(enum element_type source)
{
    return source == ELEMENT_F32 || element_size(source) <= 2 ? ELEMENT_F32 : ELEMENT_F64;
}

struct shape dense_shape_like(const struct array *array, size_t columns)
{
    const size_t *size = array->shape.size;
    return array->shape.axes == 3 ? shape_3d(size[0], size[1], columns)
                                  : shape_2d(size[0], columns);
}

int dense_load(struct array *array, const char *location, enum element_type type, struct error *err)
{
    if (type == ELEMENT_NONE) {
        if (array_probe(array, location, NULL, err) < 0)
            return -1;
        type = dense_type(array->type);
    }
    return array_load(array, location, NULL, type, err);
}

static int refuse_nonfinite(struct array *array, const char *location, struct error *err)
{
    size_t at = array_first_nonfinite(array), rows = dense_rows(array);
    if (at == array->count)
        return 0;
    array_free(array);
    return fail_input(err, "%s: element %zu of slice %zu is not finite", location, at % rows,
                      at / rows);
}

int dense_load_finite(struct array *array, const char *location, enum element_type type,
                      struct error *err)
{
    return dense_load(array, location, type, err) < 0 ? -1 : refuse_nonfinite(array, location, err);
}

int dense_load_mask_as(struct array *mask, const char *location, enum element_type type,
                       struct error *err)
{
    if (dense_load(mask, location, type, err) < 0 || mask_check(mask, location, err) < 0)
        return -1;
    mask_make_plain(mask);
    return refuse_nonfinite(mask, location, err);
}

int dense_load_mask(struct array *mask, const char *location, const struct array **use,
                    struct error *err)
{
    *use = location ? mask : NULL;
    return location ? dense_load_mask_as(mask, location, ELEMENT_NONE, err) : 0;
}

bool dense_is_number(const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return end != text && !*end;
}

int dense_check_axes(const struct array *a, const char *a_source, const struct array *b,
                     const char *b_source, struct error *err)
{
    return a->shape.axes == 3 && b->shape.axes == 3
               ? axes_check(a->shape, a_source, b->shape, b_source, err)
               : 0;
}

int dense_save(const struct array *array, const char *location, enum element_type type,
               const struct fits_keyword *keywords, size_t keyword_count, struct error *err)
{
    double most = type == ELEMENT_F32 ? FLT_MAX : DBL_MAX;
    for (size_t i = 0; i < array->count; i++)
        if (!(fabs(real_get(array->data, dense_is_single(array), i)) <= most))
            return fail_input(err, "%s: the result overflows %s; rescale the input", location,
                              element_name(type));
    struct array_saving saving = {
        .type = type, .keywords = keywords, .keyword_count = keyword_count};
    return array_save(array, location, &saving, err);
}

void dense_multiply(struct block product, struct block left, struct block right, unsigned how)
{
    lapack_algebra.multiply(lapack_algebra.open(0, false, NULL), product, left, right, how, 0,
                            NULL);
}

double dense_norm(struct block block)
{
    double norm = 0;
    for (size_t j = 0; j < block.columns; j++)
        norm = hypot(norm, cblas_dnrm2(block.rows, (double *)block.data + j * block.stride, 1));
    return norm;
}
