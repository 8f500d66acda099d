#include "tests/support/whole_path.h"

#include <math.h>

#include "lib/io/array.h"
#include "lib/util/random.h"
#include "tests/support/daemon.h"

/* Chained to a static pointer, so that the leak checker counts it as in use. */
static void *lasting(size_t count, size_t size)
{
    static void *volatile last;
    void **block = must_alloc(1, 2 * sizeof *block + count * size);
    block[0] = last;
    last = block;
    return block + 2;
}

float *random_floats(size_t count, double low, double high, unsigned seed)
{
    struct random random = {seed};
    float *values = lasting(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(low + (high - low) * random_uniform(&random));
    return values;
}

double *as_doubles(const float *values, size_t count)
{
    double *doubles = lasting(count, sizeof *doubles);
    for (size_t i = 0; values && i < count; i++)
        doubles[i] = values[i];
    return doubles;
}

void multiply_exactly(const float *matrix, size_t rows, size_t columns, size_t row_stride,
                      size_t column_stride, const double *x, double *y)
{
    for (size_t row = 0; row < rows; row++) {
        double sum = 0;
        for (size_t column = 0; column < columns; column++)
            sum += matrix[row * row_stride + column * column_stride] * x[column];
        y[row] = sum;
    }
}

static struct daemon start_reconstructing(const char *calibrate, const char *placement)
{
    stream_remove(NULL, "modes", NULL);
    return daemon_start("ao",
                        textf("input = {stream = \"wfs\";}; %s\n"
                              "reconstruct = {matrix = \"control.fits\"; output = \"modes\"; %s};",
                              calibrate, placement));
}

/* Right numbers do not prove that a device worked, because the CPU takes a lost device's rows. */
static void stop_if_healthy(struct daemon daemon, uint64_t frames)
{
    await_status(daemon, status.frames == frames);
    struct status status = daemon_status(daemon);
    assert_string_equal(status.last_error, "");
    assert_int_equal(status.missed + status.rejected, 0);
    daemon_stop(daemon);
}

void check_random_matrix(const char *placement, size_t inputs, size_t outputs, enum layout layout)
{
    enum { FRAMES = 16 };
    bool per_input = layout == LAYOUT_SLICE_PER_INPUT;
    const float *matrix = random_floats(inputs * outputs, -1, 1, 1);
    const float *frames = random_floats(FRAMES * inputs, -1, 1, 2);
    save_floats("control.fits", per_input ? shape_2d(outputs, inputs) : shape_2d(inputs, outputs),
                matrix);
    struct port camera = port_create("wfs", ELEMENT_F32, shape_1d(inputs));
    struct daemon daemon = start_reconstructing("", placement);
    struct port modes = port_open("modes");

    float *got = lasting(FRAMES * outputs, sizeof *got);
    double *x = as_doubles(frames, FRAMES * inputs), *expected = as_doubles(NULL, FRAMES * outputs);
    for (size_t frame = 0; frame < FRAMES; frame++) {
        memcpy(got + frame * outputs, exchange(&camera, frames + frame * inputs, &modes),
               outputs * sizeof *got);
        multiply_exactly(matrix, outputs, inputs, per_input ? 1 : inputs, per_input ? outputs : 1,
                         x + frame * inputs, expected + frame * outputs);
    }
    assert_below(relative_error(got, expected, FRAMES * outputs), 1e-6);
    stop_if_healthy(daemon, FRAMES);
    port_close(&camera);
    port_close(&modes);
}

struct image {
    const float *values;
    struct shape shape;
};

static struct image load(const char *location)
{
    struct error err;
    struct array array;
    assert_ok(array_load(&array, location, NULL, ELEMENT_F32, &err) == 0, err);
    float *values = lasting(array.count, sizeof *values);
    struct image image = {memcpy(values, array.f32, array.count * sizeof *values), array.shape};
    array_free(&array);
    return image;
}

static struct image invert(const char *response)
{
    /* ThreadSanitizer cannot see how OpenBLAS's threads wait for each other. */
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    expect_status(run_aortc("pinv", response, "control.fits", "--device", "cpu"), 0);
    return load("control.fits");
}

static double sum_of(const double *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

/* What calibrate makes of a frame, with 0 at dropped pixels. `mask` may be NULL. */
static void normalise_exactly(const uint16_t *frame, const float *dark, const float *mask,
                              const float *reference, double scale, size_t pixels, double *x)
{
    for (size_t i = 0; i < pixels; i++)
        x[i] = mask && mask[i] == 0 ? 0 : frame[i] - (double)dark[i];
    double flux = sum_of(x, pixels);
    for (size_t i = 0; i < pixels; i++)
        x[i] = mask && mask[i] == 0 ? 0 : scale * x[i] / flux - reference[i];
}

struct pyramid {
    size_t pixels, modes;
    struct image response, control, dark, reference;
    double scale;
};

/* dark + flux·(reference + response·modes), as bright as uint16 allows. */
static const uint16_t *expose(const struct pyramid *pyramid, const double *known)
{
    double *light = as_doubles(NULL, pyramid->pixels), peak = 0;
    multiply_exactly(pyramid->response.values, pyramid->pixels, pyramid->modes, 1, pyramid->pixels,
                     known, light);
    for (size_t i = 0; i < pyramid->pixels; i++) {
        light[i] += pyramid->reference.values[i];
        peak = fmax(peak, light[i]);
    }
    uint16_t *frame = lasting(pyramid->pixels, sizeof *frame);
    for (size_t i = 0; i < pyramid->pixels; i++)
        frame[i] = (uint16_t)fmax(0, round(pyramid->dark.values[i] + 30000 / peak * light[i]));
    return frame;
}

static void check_pyramid_frame(const struct pyramid *pyramid, struct port *camera,
                                const struct port *modes, unsigned seed)
{
    double bound = 0.01 * sqrt(3);
    double *known = as_doubles(random_floats(pyramid->modes, -bound, bound, seed), pyramid->modes);
    const uint16_t *frame = expose(pyramid, known);
    double *x = as_doubles(NULL, pyramid->pixels), *expected = as_doubles(NULL, pyramid->modes);
    normalise_exactly(frame, pyramid->dark.values, NULL, pyramid->reference.values, pyramid->scale,
                      pyramid->pixels, x);
    multiply_exactly(pyramid->control.values, pyramid->modes, pyramid->pixels, pyramid->pixels, 1,
                     x, expected);
    const float *got = exchange(camera, frame, modes);
    assert_below(relative_error(got, expected, pyramid->modes), 1e-4);
    assert_below(relative_error(got, known, pyramid->modes), 1e-2);
}

void check_ao3k(const char *const *placements)
{
    const char *response = data_path("instruments/ao3k_respM.fits.fz");
    const char *dark = data_path("instruments/ao3k_wfsdark.fits");
    const char *reference = data_path("instruments/ao3k_wfsref.fits");
    struct pyramid pyramid = {160 * 160,       188, load(response), invert(response), load(dark),
                              load(reference), 0};
    pyramid.scale = sum_of(as_doubles(pyramid.reference.values, pyramid.pixels), pyramid.pixels);
    const char *calibrate =
        textf("calibrate = {dark = \"%s\"; reference = \"%s\"; normalize = true; scale = %.17g;};",
              dark, reference, pyramid.scale);
    struct port camera = port_create("wfs", ELEMENT_U16, pyramid.dark.shape);
    for (; *placements; placements++) {
        struct daemon daemon = start_reconstructing(calibrate, *placements);
        struct port modes = port_open("modes");
        for (unsigned seed = 0; seed < 3; seed++)
            check_pyramid_frame(&pyramid, &camera, &modes, seed);
        assert_null(strstr(daemon_log(daemon), "finite and wrong"));
        stop_if_healthy(daemon, 3);
    }
}

/* The response has rank 127, so the command to recover is one that the inverse itself gave. */
void check_kalao(const char *const *placements)
{
    enum { SLOPES = 22 * 11, ACTUATORS = 144 };
    const char *path = data_path("instruments/kalao_respM.fits");
    const char *mask_path = data_path("instruments/kalao_WFSmask.fits");
    struct image response = load(path), control = invert(path), mask = load(mask_path);
    double known[ACTUATORS], slopes[SLOPES], expected[ACTUATORS];
    multiply_exactly(control.values, ACTUATORS, SLOPES, SLOPES, 1,
                     as_doubles(random_floats(SLOPES, -1, 1, 3), SLOPES), known);
    multiply_exactly(response.values, SLOPES, ACTUATORS, 1, SLOPES, known, slopes);
    float frame[SLOPES];
    for (size_t i = 0; i < SLOPES; i++) {
        frame[i] = mask.values[i] != 0 ? (float)slopes[i] : NAN;
        slopes[i] = mask.values[i] != 0 ? frame[i] : 0;
    }
    multiply_exactly(control.values, ACTUATORS, SLOPES, SLOPES, 1, slopes, expected);

    struct port camera = port_create("wfs", ELEMENT_F32, mask.shape);
    for (; *placements; placements++) {
        struct daemon daemon =
            start_reconstructing(textf("calibrate = {mask = \"%s\";};", mask_path), *placements);
        struct port modes = port_open("modes");
        const float *got = exchange(&camera, frame, &modes);
        assert_below(relative_error(got, expected, ACTUATORS), 1e-5);
        assert_below(relative_error(got, known, ACTUATORS), 1e-4);
        stop_if_healthy(daemon, 1);
    }
}

struct chain {
    size_t pixels, modes, actuators;
    const float *dark, *mask, *reference, *matrix, *shapes, *flat;
    double gain, stroke;
    double *x, *y, *c, *d;
    float *inverse; /* or NULL, for the daemon's own */
};

static void save_chain(struct chain *chain, size_t side)
{
    size_t pixels = chain->pixels;
    float *mask = random_floats(pixels, 0, 1, 4);
    for (size_t i = 0; i < pixels; i++)
        mask[i] = mask[i] < 0.8F;
    chain->mask = mask;
    chain->dark = random_floats(pixels, 90, 110, 5);
    chain->reference = random_floats(pixels, 1 / (double)pixels, 1.5 / (double)pixels, 6);
    chain->matrix = random_floats(pixels * chain->modes, -(double)side, (double)side, 7);
    chain->shapes = random_floats(chain->actuators * chain->modes, -1, 1, 8);
    chain->flat = random_floats(chain->actuators, -0.1, 0.1, 9);
    save_floats("mask.fits", shape_2d(side, side), chain->mask);
    save_floats("dark.fits", shape_2d(side, side), chain->dark);
    save_floats("reference.fits", shape_2d(side, side), chain->reference);
    save_floats("control.fits", shape_3d(side, side, chain->modes), chain->matrix);
    save_floats("shapes.fits", shape_2d(chain->actuators, chain->modes), chain->shapes);
    save_floats("flat.fits", shape_1d(chain->actuators), chain->flat);
    if (chain->modes < 100)
        return;
    chain->inverse = lasting(chain->actuators * chain->modes, sizeof(float));
    for (size_t i = 0; i < chain->actuators * chain->modes; i++)
        chain->inverse[i] = chain->shapes[i] / (float)chain->actuators;
    save_floats("inverse.fits", shape_2d(chain->actuators, chain->modes), chain->inverse);
}

/* c += the modes whose map is nearest to `map`, by Gauss-Seidel. `map` is overwritten. */
static void add_nearest_modes(struct chain *chain, double *map)
{
    for (double change = 1; change > 1e-10;) {
        change = 0;
        for (size_t k = 0; k < chain->modes; k++) {
            const float *shape = chain->shapes + k * chain->actuators;
            double along = 0, squares = 0;
            for (size_t i = 0; i < chain->actuators; i++) {
                along += shape[i] * map[i];
                squares += (double)shape[i] * shape[i];
            }
            for (size_t i = 0; i < chain->actuators; i++)
                map[i] -= along / squares * shape[i];
            chain->c[k] += along / squares;
            change = fmax(change, fabs(along / squares));
        }
    }
}

static void step_chain(struct chain *chain, const uint16_t *frame)
{
    normalise_exactly(frame, chain->dark, chain->mask, chain->reference, 1, chain->pixels,
                      chain->x);
    multiply_exactly(chain->matrix, chain->modes, chain->pixels, chain->pixels, 1, chain->x,
                     chain->y);
    for (size_t k = 0; k < chain->modes; k++)
        chain->c[k] = fmax(-0.5, fmin(0.5, 0.9 * chain->c[k] - chain->gain * chain->y[k]));
    multiply_exactly(chain->shapes, chain->actuators, chain->modes, 1, chain->actuators, chain->c,
                     chain->d);
    double *cut = as_doubles(NULL, chain->actuators);
    for (size_t i = 0; i < chain->actuators; i++) {
        double wanted = chain->d[i] + chain->flat[i];
        chain->d[i] = fmax(-chain->stroke, fmin(chain->stroke, wanted));
        cut[i] = chain->d[i] - wanted;
    }
    if (!chain->inverse) {
        add_nearest_modes(chain, cut);
        return;
    }
    multiply_exactly(chain->inverse, chain->modes, chain->actuators, chain->actuators, 1, cut,
                     chain->y);
    for (size_t k = 0; k < chain->modes; k++)
        chain->c[k] += chain->y[k];
}

static struct daemon start_chain(const struct chain *chain, const char *placement)
{
    stream_remove(NULL, "dm", NULL);
    return daemon_start(
        "ao", textf("input = {stream = \"wfs\"; timeout = 600;};\n"
                    "calibrate = {dark = \"dark.fits\"; mask = \"mask.fits\"; normalize = true;\n"
                    "             reference = \"reference.fits\";};\n"
                    "reconstruct = {matrix = \"control.fits\"; %s};\n"
                    "control = {gain = %g; leak = 0.1; limit = 0.5;};\n"
                    "project = {modes = \"shapes.fits\"; offset = \"flat.fits\"; output = \"dm\";\n"
                    "           min = %.1f; max = %.1f; %s %s};\n",
                    placement, chain->gain, -chain->stroke, chain->stroke, placement,
                    chain->inverse ? "inverse = \"inverse.fits\";" : ""));
}

void check_whole_chain(const char *placement, size_t side, size_t modes, size_t actuators)
{
    enum { FRAMES = 12 };
    size_t pixels = side * side;
    struct chain chain = {pixels,
                          modes,
                          actuators,
                          .gain = 0.4,
                          .stroke = ceil(sqrt((double)modes) / 6),
                          as_doubles(NULL, pixels),
                          as_doubles(NULL, modes),
                          as_doubles(NULL, modes),
                          as_doubles(NULL, actuators)};
    save_chain(&chain, side);
    struct port camera = port_create("wfs", ELEMENT_U16, shape_2d(side, side));
    struct daemon daemon = start_chain(&chain, placement);
    struct port mirror = port_open("dm");
    daemon_do(daemon, STEER_ZERO);
    daemon_do(daemon, STEER_CLOSE);

    uint16_t *frame = lasting(pixels, sizeof *frame);
    for (unsigned t = 0; t < FRAMES; t++) {
        if (t == 4) {
            chain.matrix = random_floats(pixels * modes, -(double)side, (double)side, 10);
            save_floats("control.fits", shape_3d(side, side, modes), chain.matrix);
            daemon_do(daemon, STEER_RELOAD);
        } else if (t == 8) {
            chain.gain = 0.25;
            daemon_set(daemon, "control.gain", "0.25");
        }
        elements_convert(frame, ELEMENT_U16, random_floats(pixels, 100, 4000, 20 + t), ELEMENT_F32,
                         pixels);
        step_chain(&chain, frame);
        assert_below(relative_error(exchange(&camera, frame, &mirror), chain.d, actuators), 1e-5);
    }
    stop_if_healthy(daemon, FRAMES);
}
