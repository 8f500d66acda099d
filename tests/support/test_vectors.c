#include "tests/support/test_vectors.h"

#include <math.h>

#include "lib/util/random.h"

/* For each row, as a share of the outputs' rms: far above rounding, far below one wrong pixel. */
static const double TOLERANCE = 2e-5;

static double *product(const struct test_vectors *vectors, size_t matrix, size_t frame)
{
    return vectors->products.f64 + (matrix * TEST_VECTORS_FRAMES + frame) * vectors->outputs;
}

/* The centre of gravity of a window: all x, and then all y. */
static double input_of(const struct test_vectors *vectors, const float *pixels, size_t input)
{
    if (vectors->frame.size[1] == 1)
        return pixels[input];
    const size_t windows = vectors->inputs / 2;
    const float *top = pixels + input % windows * 2, *bottom = top + vectors->inputs;
    double sum = (double)top[0] + top[1] + bottom[0] + bottom[1];
    return ((double)bottom[1] + (input < windows ? top[1] : bottom[0])) / sum - 0.5;
}

static void multiply(struct test_vectors *vectors, size_t matrix)
{
    for (size_t row = 0; row < vectors->outputs; row++) {
        const float *weights = vectors->matrices[matrix].f32 + row * vectors->inputs;
        for (size_t frame = 0; frame < TEST_VECTORS_FRAMES; frame++) {
            const float *pixels = test_vectors_frame(vectors, frame);
            double sum = 0;
            for (size_t i = 0; i < vectors->inputs; i++)
                sum += (double)weights[i] * input_of(vectors, pixels, i);
            product(vectors, matrix, frame)[row] = sum;
        }
    }
}

int test_vectors_create(struct test_vectors *vectors, size_t inputs, size_t outputs, bool windows,
                        struct error *err)
{
    *vectors = (struct test_vectors){
        .inputs = inputs, .outputs = outputs, .frame = shape_2d(inputs, windows ? 2 : 1)};
    if (windows && inputs % 2)
        return fail_input(err, "each window gives two inputs, so their number must be even");
    struct shape products = shape_3d(outputs, TEST_VECTORS_FRAMES, TEST_VECTORS_MATRICES);
    if (array_create(&vectors->frames, shape_2d(shape_count(vectors->frame), TEST_VECTORS_FRAMES),
                     ELEMENT_F32, err) < 0 ||
        array_create(&vectors->products, products, ELEMENT_F64, err) < 0)
        return -1;
    struct random random = {1};
    random_fill(&random, vectors->frames.f32, vectors->frames.count);
    for (size_t i = 0; windows && i < vectors->frames.count; i++)
        vectors->frames.f32[i] += 2;
    for (size_t i = 0; i < TEST_VECTORS_MATRICES; i++) {
        struct array *matrix = &vectors->matrices[i];
        if (array_create(matrix, shape_2d(inputs, outputs), ELEMENT_F32, err) < 0)
            return -1;
        random_fill(&random, matrix->f32, matrix->count);
        multiply(vectors, i);
    }
    return 0;
}

void test_vectors_free(struct test_vectors *vectors)
{
    array_free(&vectors->frames);
    array_free(&vectors->products);
    for (size_t i = 0; i < TEST_VECTORS_MATRICES; i++)
        array_free(&vectors->matrices[i]);
}

const float *test_vectors_frame(const struct test_vectors *vectors, uint64_t count)
{
    return vectors->frames.f32 + count % TEST_VECTORS_FRAMES * shape_count(vectors->frame);
}

static enum finding diagnose(const struct test_vectors *vectors, const float *output,
                             double tolerance)
{
    enum finding finding = FINDING_MIXED;
    for (size_t row = 0; row < vectors->outputs; row++) {
        if (!isfinite(output[row]))
            return FINDING_NONFINITE;
        bool known = false;
        for (size_t at = row; at < vectors->products.count; at += vectors->outputs)
            known |= fabs(output[row] - vectors->products.f64[at]) <= tolerance;
        finding = known ? finding : FINDING_WRONG;
    }
    return finding;
}

enum finding test_vectors_judge(const struct test_vectors *vectors, uint64_t count,
                                const float *output, size_t *matrix)
{
    /* Both factors are uniform in ±1, so each term has an rms of 1/3. */
    double tolerance = TOLERANCE * sqrt((double)vectors->inputs) / 3;
    for (size_t candidate = 0; candidate < TEST_VECTORS_MATRICES; candidate++) {
        const double *expected = product(vectors, candidate, count % TEST_VECTORS_FRAMES);
        size_t row = 0;
        while (row < vectors->outputs && fabs(output[row] - expected[row]) <= tolerance)
            row++;
        if (row == vectors->outputs) {
            *matrix = candidate;
            return FINDING_RIGHT;
        }
    }
    return diagnose(vectors, output, tolerance);
}
