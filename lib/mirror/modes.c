#include "lib/mirror/modes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/util/random.h"

/* Up to so many modes² × actuators, the pseudo-inverse takes about a second. */
static const double EXACT_WORK_MAX = 0x1p30;
/* Of modes with norm 1. It lets modes depend on each other, and is below float32's rounding. */
static const double REGULARISATION = 1e-8;
enum { PROBE_ROUNDS = 12, GROWTH_MAX = 4 };

static float *row_of(const struct mirror_modes *self, size_t actuator)
{
    return self->inverse + actuator * padded_stride(self->modes);
}

/* Leaves the transpose in `inverse`, and each mode's squared norm in `squares`. */
static void survey(struct mirror_modes *self, const struct matrix_view *shapes, double *squares)
{
    for (size_t actuator = 0; actuator < self->actuators; actuator++) {
        float *row = row_of(self, actuator);
        matrix_read(shapes, actuator, 0, self->modes, row);
        for (size_t mode = 0; mode < self->modes; mode++) {
            float size = fabsf(row[mode]);
            self->moved[actuator] |= size > 0;
            self->peaks[mode] = size > self->peaks[mode] ? size : self->peaks[mode];
            squares[mode] += (double)size * size;
        }
    }
}

/* In pairs, which the compiler makes one instruction. */
static void add_multiple(double *restrict sum, double factor, const double *restrict values,
                         size_t count)
{
    size_t paired = count / 2 * 2;
    for (size_t i = 0; factor != 0 && i < paired; i++)
        sum[i] += factor * values[i];
    if (paired < count)
        sum[paired] += factor * values[paired];
}

/* Gauss-Jordan in place, which needs no pivoting for a positive definite matrix. */
static void invert(double *matrix, size_t n)
{
    for (size_t pivot = 0; pivot < n; pivot++) {
        double *row = matrix + pivot * n, scale = 1 / row[pivot];
        row[pivot] = 1;
        for (size_t i = 0; i < n; i++)
            row[i] *= scale;
        for (double *other = matrix; other < matrix + n * n; other += n) {
            if (other == row)
                continue;
            double factor = other[pivot];
            other[pivot] = 0;
            add_multiple(other, -factor, row, n);
        }
    }
}

static void scale_row(const struct mirror_modes *self, size_t actuator, const double *scales,
                      double *out)
{
    for (size_t mode = 0; mode < self->modes; mode++)
        out[mode] = row_of(self, actuator)[mode] * scales[mode];
}

/* (MᵀM)⁻¹Mᵀ, worked out on modes of norm 1. The daemon has no LAPACK. */
static int make_pseudo_inverse(struct mirror_modes *self, double *squares, struct error *err)
{
    size_t n = self->modes;
    double *gram = calloc((n + 2) * n, sizeof *gram), *scales = squares;
    if (!gram)
        return fail_memory(err);
    double *row = gram + n * n, *result = row + n;
    for (size_t mode = 0; mode < n; mode++) {
        scales[mode] = squares[mode] > 0 ? 1 / sqrt(squares[mode]) : 0;
        gram[mode * n + mode] = REGULARISATION;
    }
    for (size_t actuator = 0; actuator < self->actuators; actuator++) {
        scale_row(self, actuator, scales, row);
        for (size_t mode = 0; mode < n; mode++)
            add_multiple(gram + mode * n, row[mode], row, n);
    }
    invert(gram, n);
    for (size_t actuator = 0; actuator < self->actuators; actuator++) {
        scale_row(self, actuator, scales, row);
        memset(result, 0, n * sizeof *result);
        for (size_t mode = 0; mode < n; mode++)
            add_multiple(result, row[mode], gram + mode * n, n);
        for (size_t mode = 0; mode < n; mode++)
            row_of(self, actuator)[mode] = (float)(result[mode] * scales[mode]);
    }
    free(gram);
    return 0;
}

static double norm(const float *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)values[i] * values[i];
    return sqrt(sum);
}

/* In the order of memory, whichever the layout. */
static void apply_modes(const struct matrix_view *shapes, const float *modes, float *map)
{
    memset(map, 0, shapes->rows * sizeof *map);
    const float *value = shapes->data;
    if (shapes->row_stride == 1) {
        for (size_t mode = 0; mode < shapes->columns; mode++)
            for (size_t actuator = 0; actuator < shapes->rows; actuator++)
                map[actuator] += *value++ * modes[mode];
        return;
    }
    for (size_t actuator = 0; actuator < shapes->rows; actuator++)
        for (size_t mode = 0; mode < shapes->columns; mode++)
            map[actuator] += *value++ * modes[mode];
}

/*
 * Power iteration on v ← keep·v − inverse·modes·v. Gives the growth in the last round and in all.
 */
static int probe(const struct mirror_modes *self, const struct matrix_view *shapes, float keep,
                 double *last, double *total, struct error *err)
{
    const struct elementwise *kernels = elementwise_for(cpu_isa_best());
    float *v = padded_alloc(self->modes), *maps = padded_alloc(2 * self->actuators);
    *last = *total = 1;
    if (v && maps)
        random_fill(&(struct random){1}, v, self->modes);
    for (int round = 0; v && maps && (round < PROBE_ROUNDS) && *last > 0; round++) {
        float size = (float)norm(v, self->modes);
        for (size_t mode = 0; mode < self->modes; mode++)
            v[mode] /= size;
        apply_modes(shapes, v, maps);
        for (size_t mode = 0; mode < self->modes; mode++)
            v[mode] *= keep;
        mirror_modes_add_difference(self, kernels, maps + self->actuators, maps, v);
        *last = norm(v, self->modes);
        *total *= *last;
    }
    int result = v && maps ? 0 : fail_memory(err);
    free(v);
    free(maps);
    return result;
}

static void divide_modes(struct mirror_modes *self, const double *divisors)
{
    for (size_t actuator = 0; actuator < self->actuators; actuator++) {
        float *row = row_of(self, actuator);
        for (size_t mode = 0; mode < self->modes; mode++)
            row[mode] = divisors[mode] > 0 ? (float)(row[mode] / divisors[mode]) : 0;
    }
}

/* Exact for orthogonal modes. For others it is scaled down until it cannot overshoot. */
static int make_scaled_transpose(struct mirror_modes *self, const struct matrix_view *shapes,
                                 double *squares, struct error *err)
{
    divide_modes(self, squares);
    double largest, total;
    if (probe(self, shapes, 0, &largest, &total, err) < 0)
        return -1;
    self->overlap = fmax(1, largest);
    for (size_t mode = 0; mode < self->modes; mode++)
        squares[mode] = self->overlap;
    divide_modes(self, squares);
    return 0;
}

static int take_given(struct mirror_modes *self, const struct matrix_view *shapes,
                      const struct named_array *given, struct error *err)
{
    const struct array *array = &given->held->array;
    struct reading reading;
    if (array->count != self->modes * self->actuators ||
        !(layout_fits(array->shape, LAYOUT_SLICE_PER_OUTPUT, self->actuators, &reading) ||
          layout_fits(array->shape, LAYOUT_SLICE_PER_INPUT, self->actuators, &reading)))
        return fail_input(
            err, "%s: %s has shape %s, which does not take %zu actuators to %zu modes", given->key,
            given->held->location, shape_text(array->shape).text, self->actuators, self->modes);
    struct matrix_view view = layout_view(&reading, array->f32);
    struct matrix_view transpose = {view.data, view.columns, view.rows,
                                    .row_stride = view.column_stride,
                                    .column_stride = view.row_stride};
    for (size_t actuator = 0; actuator < self->actuators; actuator++)
        matrix_read(&transpose, actuator, 0, self->modes, row_of(self, actuator));
    double last, total;
    if (probe(self, shapes, 1, &last, &total, err) < 0)
        return -1;
    if (total <= GROWTH_MAX)
        return 0;
    return fail_input(err,
                      "%s: %s is not an inverse of the modes, and would drive a clipped loop "
                      "further out; make it with 'aortc pinv'",
                      given->key, given->held->location);
}

static int set_up(struct mirror_modes *self, const struct matrix_view *shapes,
                  const struct named_array *inverse, double *squares, struct error *err)
{
    *self = (struct mirror_modes){
        .references = 1,
        .modes = shapes->columns,
        .actuators = shapes->rows,
        .moved = calloc(shapes->rows, sizeof(bool)),
        .peaks = calloc(shapes->columns, sizeof(float)),
        .overlap = 1,
        .inverse = padded_alloc(shapes->rows * padded_stride(shapes->columns)),
    };
    if (!self->moved || !self->peaks || !self->inverse || !squares)
        return fail_memory(err);
    survey(self, shapes, squares);
    if (!inverse) {
        free(self->inverse);
        self->inverse = NULL;
        return 0;
    }
    if (inverse->held)
        return take_given(self, shapes, inverse, err);
    double modes = (double)self->modes;
    return modes * modes * fmax(modes, (double)self->actuators) <= EXACT_WORK_MAX
               ? make_pseudo_inverse(self, squares, err)
               : make_scaled_transpose(self, shapes, squares, err);
}

struct mirror_modes *mirror_modes_create(const struct matrix_view *shapes,
                                         const struct named_array *inverse, struct error *err)
{
    struct mirror_modes *self = malloc(sizeof *self);
    double *squares = calloc(shapes->columns, sizeof *squares);
    int result = self ? set_up(self, shapes, inverse, squares, err) : fail_memory(err);
    free(squares);
    if (result == 0)
        return self;
    mirror_modes_release(self);
    return NULL;
}

struct mirror_modes *mirror_modes_share(struct mirror_modes *self)
{
    self->references++;
    return self;
}

void mirror_modes_release(struct mirror_modes *self)
{
    if (!self || --self->references > 0)
        return;
    free(self->moved);
    free(self->peaks);
    free(self->inverse);
    free(self);
}

void mirror_modes_add_difference(const struct mirror_modes *self, const struct elementwise *kernels,
                                 const float *a, const float *b, float *modes)
{
    for (size_t actuator = 0; actuator < self->actuators; actuator++)
        if (a[actuator] != b[actuator])
            kernels->add_scaled(modes, a[actuator] - b[actuator], row_of(self, actuator),
                                self->modes);
}
