/* The centroid stage, from its settings to its slopes, against the definitions in float64. */
#include <float.h>
#include <math.h>

#include "base/memory.h"
#include "lib/stages/spots.h"
#include "lib/util/random.h"
#include "tests/support/bare_pipeline.h"
#include "tests/support/daemon.h"
#include "tests/support/each_isa.h"
#include "tests/support/whole_path.h"

struct problem {
    const char *settings; /* of the group */
    struct shape frame;
    const float *image;
    const char *vector;
};

static void run(const void *argument, float *values)
{
    const struct problem *problem = argument;
    struct pipeline *pipeline =
        bare_open(textf("centroid = {%s};", problem->settings), problem->frame);
    assert_int_equal(bare_frame(pipeline, problem->image, ELEMENT_F32,
                                problem->vector ? problem->vector : "centroid", values),
                     VERDICT_GOOD);
    pipeline_free(pipeline);
}

/* One window, by the definitions. */

enum { SIDE_MAX = 16 };

struct model {
    long width, height, brightest;
    double threshold;
    enum spot_method method;
    const float *pattern;
    double counted[SIDE_MAX * SIDE_MAX];
};

/* A pixel counts if fewer than `brightest` others go before it. Returns their sum. */
static double count_pixels(struct model *model, const float *corner, long stride)
{
    long size = model->width * model->height;
    double flux = 0;
    for (long i = 0; i < size; i++) {
        double value = corner[i / model->width * stride + i % model->width];
        long before = 0;
        for (long j = 0; model->brightest && j < size; j++) {
            double other = corner[j / model->width * stride + j % model->width];
            before += j < i ? other >= value : other > value;
        }
        bool counts = value > model->threshold && (!model->brightest || before < model->brightest);
        model->counted[i] = counts ? value : 0;
        flux += model->counted[i];
    }
    return flux;
}

static bool centre_of_gravity(const struct model *model, double at[2])
{
    double sum = 0, x = 0, y = 0;
    for (long i = 0; i < model->width * model->height; i++) {
        double value = model->counted[i] * (model->pattern ? model->pattern[i] : 1);
        long row = i / model->width;
        sum += value;
        x += value * (double)(i % model->width);
        y += value * (double)row;
    }
    at[0] = x / sum - (double)(model->width - 1) / 2;
    at[1] = y / sum - (double)(model->height - 1) / 2;
    return sum > 0;
}

static long clamp(long place, long size)
{
    return place < 0 ? 0 : place < size ? place : size - 1;
}

/* Of the fit of a gain and a level to the pixels that a shift of (dx, dy) overlaps. */
struct fit {
    double pixels, variation;
    double match; /* the root of the variation that is explained, with the gain's sign */
};

/* The template lies a further (ex, ey) on. */
static struct fit fit_template(const struct model *model, long dx, long dy, long ex, long ey)
{
    double n = 0, p = 0, t = 0, pp = 0, tt = 0, pt = 0;
    for (long y = 0; y < model->height; y++) {
        for (long x = 0; x < model->width; x++) {
            if (x - dx != clamp(x - dx, model->width) || y - dy != clamp(y - dy, model->height))
                continue;
            double pixel = model->counted[y * model->width + x];
            double pattern = model->pattern[clamp(y - dy - ey, model->height) * model->width +
                                            clamp(x - dx - ex, model->width)];
            n += 1, p += pixel, t += pattern;
            pp += pixel * pixel, tt += pattern * pattern, pt += pixel * pattern;
        }
    }
    return (struct fit){n, pp - p * p / n, (pt - p * t / n) / sqrt(tt - t * t / n)};
}

/* A step of Newton's method from the best whole shift, for spots that are smooth. */
static bool best_match(const struct model *model, double at[2])
{
    long x = 0, y = 0;
    double best = 0, whole = fit_template(model, 0, 0, 0, 0).variation;
    for (long dy = -(model->height - 1) / 2; dy <= (model->height - 1) / 2; dy++) {
        for (long dx = -(model->width - 1) / 2; dx <= (model->width - 1) / 2; dx++) {
            struct fit fit = fit_template(model, dx, dy, 0, 0);
            double explained = pow(fmax(fit.match, 0), 2);
            double score = explained * fit.pixels / (fit.variation - explained + whole / 32);
            if (score > best)
                best = score, x = dx, y = dy;
        }
    }
    double c[3][3], peak = fit_template(model, x, y, 0, 0).match;
    for (long i = 0; i < 9; i++) {
        double match = fit_template(model, x, y, i % 3 - 1, i / 3 - 1).match;
        c[i / 3][i % 3] = -1 / (fmax(match / peak, -0.5) + 1.5);
    }
    double gx = (c[1][2] - c[1][0]) / 2, gy = (c[2][1] - c[0][1]) / 2;
    double hxx = c[1][2] - 2 * c[1][1] + c[1][0], hyy = c[2][1] - 2 * c[1][1] + c[0][1];
    double hxy = (c[2][2] - c[2][0] - c[0][2] + c[0][0]) / 4;
    double step_y = -(gy - hxy / hxx * gx) / (hyy - hxy / hxx * hxy);
    at[0] = (double)x - (gx + hxy * step_y) / hxx;
    at[1] = (double)y + step_y;
    return best > 0;
}

static bool locate(const struct model *model, double at[2])
{
    return model->method == METHOD_CORRELATION ? best_match(model, at)
                                               : centre_of_gravity(model, at);
}

static void gravity_matches_the_definition(void **state)
{
    (void)state;
    enum { WIDTH = 49, HEIGHT = 30, SPOTS = 9 * 7 };
    /* Few levels, for many ties. */
    float *image = random_floats(WIDTH * HEIGHT, -2, 8, 1), *valid = random_floats(SPOTS, 0, 1, 2);
    for (size_t i = 0; i < WIDTH * HEIGHT; i++)
        image[i] = floorf(image[i]);
    size_t count = 0;
    for (size_t i = 0; i < SPOTS; i++) {
        valid[i] = valid[i] < 0.8F && i / 9 != 3;
        count += valid[i] != 0;
    }
    const float *reference = random_floats(2 * count, -0.1, 0.1, 3);
    save_floats("valid.fits", shape_2d(9, 7), valid);
    save_floats("reference.fits", shape_1d(2 * count), reference);
    for (long variant = 0; variant < 2L * 22; variant++) {
        struct model model = {5, 4, variant / 2, .threshold = variant % 2 ? 6 : 0};
        double expected[2 * SPOTS] = {0}, at[2];
        for (size_t spot = 0, i = 0; spot < SPOTS; i += valid[spot++] != 0) {
            count_pixels(&model, image + (2 + spot / 9 * 4) * WIDTH + 4 + spot % 9 * 5, WIDTH);
            for (size_t axis = 0; axis < 2 && valid[spot] != 0 && locate(&model, at); axis++)
                expected[axis * count + i] = at[axis] - reference[axis * count + i];
        }
        struct problem problem = {
            textf("grid = [9, 7]; size = [5, 4]; origin = [4, 2]; valid = \"valid.fits\";"
                  "reference = \"reference.fits\"; threshold = %g; brightest = %ld;",
                  model.threshold, model.brightest),
            shape_2d(WIDTH, HEIGHT), .image = image};
        float slopes[2 * SPOTS];
        compute_on_each_isa(run, &problem, slopes, 2 * count);
        assert_below(relative_error(slopes, expected, 2 * count), 2e-7);
    }
}

/* A sensor with a fractional pitch, and spots that are elongated away from its middle. */

enum { ACROSS = 7, DOWN = 6, WINDOWS = ACROSS * DOWN, WIDE = 12, HIGH = 11, AREA = WIDE * HIGH };
enum { FRAME_WIDTH = 96, FRAME_HEIGHT = 82, PIXELS = FRAME_WIDTH * FRAME_HEIGHT };
#define PITCH 13.37
#define GRID "grid = [7, 6]; size = [12, 11]; pitch = 13.37; origin = [3, 2];"

struct sensor_model {
    float corners[WINDOWS][2], shifts[WINDOWS][2]; /* the true ones */
    float shapes[WINDOWS][AREA];                   /* a spot in the middle of its window */
    float image[PIXELS];
};

static double spot_profile(size_t window, double x, double y, double length)
{
    size_t row = window / ACROSS;
    double angle = atan2((double)row - 2.5, (double)(window % ACROSS) - 3);
    double along = x * cos(angle) + y * sin(angle), across = y * cos(angle) - x * sin(angle);
    return exp(-along * along / (2 * length * length) - across * across / 2);
}

static size_t first_pixel(const struct sensor_model *sensor, size_t window)
{
    return (size_t)(lroundf(sensor->corners[window][1]) * FRAME_WIDTH +
                    lroundf(sensor->corners[window][0]));
}

static struct sensor_model *make_sensor(double length, double noise)
{
    struct sensor_model *sensor = must_alloc(1, sizeof *sensor);
    struct random random = {5};
    memcpy(sensor->shifts, random_floats(2 * WINDOWS, -1, 1, 4), sizeof sensor->shifts);
    for (size_t i = 0; i < PIXELS; i++)
        sensor->image[i] = (float)(noise * random_normal(&random));
    for (size_t window = 0; window < WINDOWS; window++) {
        size_t row = window / ACROSS;
        float *corner = sensor->corners[window];
        corner[0] = (float)(3 + PITCH * (double)(window % ACROSS));
        corner[1] = (float)(2 + PITCH * (double)row);
        for (size_t i = 0; i < AREA; i++) {
            size_t line = i / WIDE;
            double x = (double)(i % WIDE) - (WIDE - 1) / 2.0, y = (double)line - (HIGH - 1) / 2.0;
            sensor->shapes[window][i] = (float)spot_profile(window, x, y, length);
            x += roundf(corner[0]) - corner[0] - sensor->shifts[window][0];
            y += roundf(corner[1]) - corner[1] - sensor->shifts[window][1];
            sensor->image[first_pixel(sensor, window) + line * FRAME_WIDTH + i % WIDE] +=
                (float)(100 * spot_profile(window, x, y, length));
        }
    }
    save_floats("shapes.fits", shape_3d(WIDE, HIGH, WINDOWS), sensor->shapes[0]);
    save_floats("shape.fits", shape_2d(WIDE, HIGH), sensor->shapes[0]);
    save_floats("corners.fits", shape_2d(2, WINDOWS), sensor->corners[0]);
    return sensor;
}

static struct problem on_sensor(const struct sensor_model *sensor, const char *settings)
{
    return (struct problem){settings, shape_2d(FRAME_WIDTH, FRAME_HEIGHT), .image = sensor->image};
}

/* Each bit of `features` changes one thing. Every fifth window is left out. Returns the
 * largest error, in pixels. */
static double check_method(const struct sensor_model *sensor, enum spot_method method,
                           unsigned features)
{
    static const char *const methods[] = {"gravity", "weighted", "correlation"};
    bool table = features & 1, interleaved = features & 2, shared = features & 4;
    float valid[WINDOWS], *thresholds = random_floats(WINDOWS, -1, 6, 6), slopes[2 * WINDOWS];
    size_t count = 0;
    for (size_t i = 0; i < WINDOWS; i++) {
        valid[i] = i % 5 != 0;
        count += i % 5 != 0;
    }
    thresholds[8] = 1000;
    save_floats("valid.fits", shape_1d(WINDOWS), valid);
    save_floats("thresholds.fits", shape_2d(ACROSS, DOWN), thresholds);
    struct model model = {WIDE, HIGH, features & 8 ? 30 : 0, .method = method};
    const char *file = shared ? "shape.fits" : "shapes.fits";
    struct problem problem = on_sensor(
        sensor, textf("%s method = \"%s\"; weights = \"%s\"; template = \"%s\"; order = \"%s\";"
                      "brightest = %ld; valid = \"valid.fits\"; threshold = \"thresholds.fits\";"
                      "flux_output = \"flux\";",
                      table ? "corners = \"corners.fits\"; size = [12, 11];" : GRID,
                      methods[method], file, file, interleaved ? "xyxy" : "xxyy", model.brightest));
    compute_on_each_isa(run, &problem, slopes, 2 * count);
    double fluxes[WINDOWS] = {0}, at[2], worst = 0;
    for (size_t window = 0, i = 0; window < WINDOWS; i += valid[window++] != 0) {
        if (valid[window] == 0)
            continue;
        model.threshold = thresholds[window];
        model.pattern = method == METHOD_GRAVITY ? NULL : sensor->shapes[shared ? 0 : window];
        fluxes[window] =
            count_pixels(&model, sensor->image + first_pixel(sensor, window), FRAME_WIDTH);
        bool lit = locate(&model, at);
        assert_int_equal(lit, window != 8);
        for (size_t axis = 0; axis < 2; axis++) {
            double corner = sensor->corners[window][axis];
            double expected = lit ? at[axis] + round(corner) - corner : 0;
            double error = fabs(slopes[interleaved ? 2 * i + axis : axis * count + i] - expected);
            assert_below(error, 1e-5);
            worst = fmax(worst, error);
        }
    }
    problem.vector = "spot_flux";
    run(&problem, slopes);
    assert_below(relative_error(slopes, fluxes, WINDOWS), 3e-7);
    return worst;
}

static void every_method_agrees_with_float64_to_1e_5_pixel(void **state)
{
    (void)state;
    struct sensor_model *sensor = make_sensor(2, 1);
    for (enum spot_method method = METHOD_GRAVITY; method <= METHOD_CORRELATION; method++) {
        double worst = 0;
        for (unsigned features = 0; features < 16; features++)
            worst = fmax(worst, check_method(sensor, method, features));
        print_message("method %d errs by at most %.1e pixel\n", method, worst);
    }
    free(sensor);
}

/* The rms distance, in pixels, from where the spots really are. */
static double miss(const struct sensor_model *sensor, const char *settings)
{
    float slopes[WINDOWS][2];
    struct problem problem = on_sensor(sensor, textf(GRID "order = \"xyxy\"; %s", settings));
    run(&problem, slopes[0]);
    double sum = 0;
    for (size_t i = 0; i < WINDOWS; i++)
        sum += pow(slopes[i][0] - sensor->shifts[i][0], 2) +
               pow(slopes[i][1] - sensor->shifts[i][1], 2);
    return sqrt(sum / WINDOWS);
}

#define CORRELATION "method = \"correlation\"; template = \"shapes.fits\";"

static void slopes_count_from_the_true_centres(void **state)
{
    (void)state;
    struct sensor_model *sensor = make_sensor(1, 0);
    assert_below(miss(sensor, ""), 1e-4);
    assert_below(miss(sensor, CORRELATION), 0.03);
    assert_true(miss(sensor, CORRELATION "max_shift = 1;") == miss(sensor, CORRELATION));
    free(sensor);
}

static void correlation_beats_gravity_on_elongated_spots(void **state)
{
    (void)state;
    /* The peak is 100. Gravity is also given the threshold that suits it best. */
    for (int noise = 8; noise <= 24; noise += 8) {
        struct sensor_model *sensor = make_sensor(2.5, noise);
        double plain = miss(sensor, ""), best = plain, correlation = miss(sensor, CORRELATION);
        for (int threshold = 4; threshold <= 80; threshold += 4)
            best = fmin(best, miss(sensor, textf("threshold = %d;", threshold)));
        print_message("noise %d: rms error of correlation %.3f, gravity %.3f, at best %.3f pixel\n",
                      noise, correlation, plain, best);
        assert_below(correlation, best);
        assert_below(correlation, 0.7 * plain);
        free(sensor);
    }
}

/* Windows that a scene or a background fills. The truth is the shift that each was drawn with. */

enum { SIDE = 16, FILLED = 64, WAVES = 100 };

struct scenery {
    const char *name;
    double grain; /* a scene is white noise, blurred with this σ; or the spot's own σ */
    bool spot;
    double shift, noise; /* the largest, in pixels; of a mean level or a peak of 1000 */
    long max_shift;
};

/* A scene is a sum of waves, so it can be drawn at any shift. It has a contrast of 10%. */
static void draw(const struct scenery *scenery, size_t window, const float shift[2], float *image)
{
    struct random random = {window + 1};
    for (size_t i = 0; i < SIDE * SIDE; i++)
        image[i] = scenery->spot ? 200 : 1000;
    for (size_t wave = 0; wave < (scenery->spot ? 1 : WAVES); wave++) {
        double kx = random_normal(&random) / (M_SQRT2 * scenery->grain);
        double ky = random_normal(&random) / (M_SQRT2 * scenery->grain);
        double phase = 2 * M_PI * random_uniform(&random);
        for (size_t i = 0; i < SIDE * SIDE; i++) {
            size_t row = i / SIDE;
            double x = (double)(i % SIDE) - 7.5 - shift[0], y = (double)row - 7.5 - shift[1];
            image[i] +=
                (float)(scenery->spot ? 1000 * exp(-(x * x + y * y) / (2 * pow(scenery->grain, 2)))
                                      : 100 * sqrt(2.0 / WAVES) * cos(kx * x + ky * y + phase));
        }
    }
}

static double miss_in(const struct scenery *scenery)
{
    static float image[FILLED][SIDE * SIDE], templates[FILLED][SIDE * SIDE];
    const float *shifts = random_floats(2 * FILLED, -scenery->shift, scenery->shift, 7);
    struct random random = {8};
    for (size_t window = 0; window < FILLED; window++) {
        draw(scenery, window, (const float[]){0, 0}, templates[window]);
        draw(scenery, window, shifts + 2 * window, image[window]);
        /* The light has changed since the templates were taken, and they have noise too. */
        for (size_t i = 0; i < SIDE * SIDE; i++) {
            image[window][i] += (float)(scenery->noise * random_normal(&random));
            image[window][i] *= 0.6F;
            templates[window][i] += (float)(scenery->noise * random_normal(&random));
        }
    }
    save_floats("shapes.fits", shape_3d(SIDE, SIDE, FILLED), templates[0]);
    float slopes[2 * FILLED];
    struct problem problem = {
        textf("grid = [1, %d]; size = %d; order = \"xyxy\"; max_shift = %ld;" CORRELATION, FILLED,
              SIDE, scenery->max_shift),
        shape_2d(SIDE, SIDE * FILLED), .image = image[0]};
    run(&problem, slopes);
    double sum = 0;
    for (size_t i = 0; i < 2 * FILLED; i++)
        sum += pow(slopes[i] - shifts[i], 2);
    return sqrt(sum / FILLED);
}

static void correlation_is_right_where_light_fills_the_window(void **state)
{
    (void)state;
    static const struct scenery sceneries[] = {
        {"granulation", 1.5, false, 2, 0, 2},
        {"granulation with noise", 1.5, false, 3, 10, 4},
        {"granulation, searched over half the window", 1.5, false, 3, 10, 0},
        {"granulation, searched over all of it", 1.5, false, 3, 10, 15},
        {"a fine scene", 0.8, false, 3, 0, 4},
        {"a coarse scene", 3, false, 3, 0, 4},
        {"a spot on a 20% background", 1.5, true, 3, 10, 0},
        {"a wide spot on a 20% background", 3, true, 3, 10, 0},
    };
    for (size_t i = 0; i < COUNT_OF(sceneries); i++) {
        double error = miss_in(&sceneries[i]);
        print_message("%s: %.3f pixel rms\n", sceneries[i].name, error);
        assert_below(error, 0.1);
    }
}

static void a_uniform_window_has_no_shift(void **state)
{
    (void)state;
    float image[2 * 49], slopes[4];
    const float *pattern = random_floats(49, 0, 1, 9);
    save_floats("shapes.fits", shape_2d(7, 7), pattern);
    memcpy(image, pattern, 49 * sizeof *image);
    for (int step = 1; step <= 20; step++) {
        for (size_t i = 49; i < COUNT_OF(image); i++)
            image[i] = 4095.1F / (float)step;
        run(&(struct problem){"grid = [1, 2]; size = 7;" CORRELATION, shape_2d(7, 14),
                              .image = image},
            slopes);
        assert_true(slopes[1] == 0 && slopes[3] == 0);
    }
    /* Nor has a window whose template is uniform. */
    save_floats("shapes.fits", shape_3d(7, 7, 2), image);
    memcpy(image + 49, pattern, 49 * sizeof *image);
    run(&(struct problem){"grid = [1, 2]; size = 7;" CORRELATION, shape_2d(7, 14), .image = image},
        slopes);
    assert_true(slopes[1] == 0 && slopes[3] == 0);
    /* A recording with such a template replays, but a live loop refuses it. */
    struct error err;
    struct generation *generation = bare_generation(
        "centroid = {grid = [1, 2]; size = 7;" CORRELATION "};", shape_2d(7, 14), NULL, &err);
    assert_ok(generation, err);
    assert_int_equal(generation_vet(generation, NULL, &err), -1);
    assert_contains(err.text, "centroid.template: all pixels of subaperture 1 are equal");
    generation_free(generation);
}

static void windows_may_overlap_and_come_in_any_order(void **state)
{
    (void)state;
    const float image[] = {1, 3, 0, 4, 4}, corners[] = {3, 0, 1, 0, 0, 0};
    /* As numpy's (2, n). */
    save_floats("corners.fits", shape_2d(3, 2), corners);
    float slopes[6];
    run(&(struct problem){"corners = \"corners.fits\"; size = [2, 1]; threshold = [0, 0, 3];",
                          shape_2d(5, 1), .image = image},
        slopes);
    assert_memory_equal(slopes, ((float[]){0, 0.25F, 0, 0, 0, 0}), sizeof slopes);
}

static void ties_go_to_the_lowest_index_and_empty_gives_zero(void **state)
{
    (void)state;
    const float image[] = {1, 5, 0, 0, 5, 5, 0, 0}, reference[] = {0, 9, 0, 9};
    save_floats("reference.fits", shape_1d(4), reference);
    struct problem problem = {
        "grid = [2, 1]; size = 2; brightest = 1; reference = \"reference.fits\";", shape_2d(4, 2),
        .image = image};
    float slopes[4];
    compute_on_each_isa(run, &problem, slopes, 4);
    assert_memory_equal(slopes, ((float[]){0.5F, 0, -0.5F, 0}), sizeof slopes);
}

static void an_index_map_keeps_subaperture_0_and_not_those_outside(void **state)
{
    (void)state;
    const float image[] = {1, 0, 0, 1, 3, 1}, map[] = {-1, 0, 1};
    save_floats("map.fits", shape_1d(3), map);
    float slopes[4];
    run(&(struct problem){"grid = [3, 1]; size = [2, 1]; valid = \"map.fits\";", shape_2d(6, 1),
                          .image = image},
        slopes);
    assert_memory_equal(slopes, ((float[]){0.5F, -0.25F, 0, 0}), sizeof slopes);
}

static void overflow_gives_no_slopes(void **state)
{
    (void)state;
    static const char *const methods[] = {"gravity", "weighted", "correlation"};
    const float image[] = {FLT_MAX / 1.5F, FLT_MAX / 1.5F}, smaller[] = {FLT_MAX / 3, 0};
    save_floats("pattern.fits", shape_2d(2, 1), (const float[]){4, 1});
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        struct pipeline *pipeline =
            bare_open(textf("centroid = {grid = 1; size = [2, 1]; method = \"%s\";"
                            "weights = \"pattern.fits\"; template = \"pattern.fits\";};",
                            methods[i]),
                      shape_2d(2, 1));
        float slopes[2];
        assert_int_equal(bare_frame(pipeline, i ? smaller : image, ELEMENT_F32, "centroid", slopes),
                         VERDICT_NOT_FINITE);
        pipeline_free(pipeline);
    }
}

static void mistakes_are_refused_with_their_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"grid = 4; origin = [1, 0];", "17×16"},
        {"grid = 3; pitch = 6.3;", "grid, pitch and size need a frame of 17×17"},
        {"", "centroid.grid is required"},
        {"corners = \"pair.fits\"; pitch = 5;", "leave centroid.pitch out"},
        {"corners = \"pair.fits\"; grid = 3;", "has 2 windows, but centroid.grid has 9"},
        {"corners = \"pair.fits\"; origin = 5;", "a frame of 17×9"},
        {"corners = \"negative.fits\";", "window 0 begins at (-1, 0)"},
        {"corners = \"zeros.fits\";", "needs an x and a y for each window"},
        {"grid = 2; threshold = [1, 2, 3];", "has 3 values, but there are 4 subapertures"},
        {"grid = 2; min_spots = 5;", "only 4 subapertures are valid"},
        {"grid = 2; method = \"weighted\";", "needs centroid.weights"},
        {"grid = 2; method = \"correlation\"; template = \"pair.fits\";", "one image of [4, 4]"},
        {"grid = 2; method = \"correlation\"; template = \"zeros.fits\";", "no value above 0"},
        {"grid = 2; method = \"weighted\"; weights = \"minus.fits\";", "negative weight"},
    };
    save_floats("pair.fits", shape_2d(2, 2), (const float[]){0, 0, 8, 0});
    save_floats("negative.fits", shape_2d(2, 1), (const float[]){-1, 0});
    save_floats("zeros.fits", shape_2d(4, 4), (const float[16]){0});
    save_floats("minus.fits", shape_2d(4, 4), (const float[16]){1, -1});
    struct shape frame = shape_2d(16, 16);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(bare_refusal(textf("centroid = {size = 4; %s};", cases[i][0]), frame, NULL),
                        cases[i][1]);

    struct pipeline *pipeline =
        bare_open("centroid = {size = 4; corners = \"pair.fits\";};", frame);
    save_floats("pair.fits", shape_2d(2, 3), (const float[6]){0});
    assert_contains(bare_refusal("centroid = {size = 4; corners = \"pair.fits\";};", frame,
                                 pipeline_generation(pipeline)),
                    "needs a restart");
    pipeline_free(pipeline);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(gravity_matches_the_definition),
        scratch_test(every_method_agrees_with_float64_to_1e_5_pixel),
        scratch_test(slopes_count_from_the_true_centres),
        scratch_test(correlation_beats_gravity_on_elongated_spots),
        scratch_test(correlation_is_right_where_light_fills_the_window),
        scratch_test(a_uniform_window_has_no_shift),
        scratch_test(windows_may_overlap_and_come_in_any_order),
        scratch_test(ties_go_to_the_lowest_index_and_empty_gives_zero),
        scratch_test(an_index_map_keeps_subaperture_0_and_not_those_outside),
        scratch_test(overflow_gives_no_slopes),
        scratch_test(mistakes_are_refused_with_their_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
