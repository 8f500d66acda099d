#include "tools/bench/presets.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/io/array.h"
#include "lib/util/file.h"
#include "lib/util/random.h"

/*
 * The sizes are public ones, rounded: SPHERE's, SCExAO's, DKIST's, MAVIS's and HARMONI's. The last
 * is a laboratory's bench.
 */
static const struct instrument instruments[] = {
    /* name, rate, cameras, side, modes, mirror, lags, then grid, valid windows and method */
    {"planet-sh", 1380, 1, 240, 990, 41, 0, 40, 1240, SENSING_WEIGHTED},
    {"planet-pyramid", 3500, 1, 120, 1200, 50, 0, 0, 0, SENSING_PYRAMID},
    {"planet-predictor", 3500, 1, 120, 1200, 50, 10, 0, 0, SENSING_PYRAMID},
    {"solar", 2000, 1, 860, 1600, 45, 0, 43, 1457, SENSING_CORRELATION},
    {"lasers-8m", 1000, 8, 240, 4092, 72, 0, 40, 1192, SENSING_WEIGHTED},
    {"lasers-elt", 500, 6, 1088, 4000, 73, 0, 68, 3400, SENSING_BRIGHTEST},
    {"small-sh", 2000, 1, 352, 277, 17, 0, 16, 188, SENSING_WEIGHTED},
};

static const struct bench_request matrices[] = {
    {.name = "tiny", .inputs = 608, .outputs = 349},
    {.name = "small", .inputs = 2480, .outputs = 1377},
    {.name = "medium", .inputs = 14400, .outputs = 1200},
    {.name = "large", .inputs = 19078, .outputs = 4092},
    {.name = "huge", .inputs = 60000, .outputs = 8000},
    {.name = "chain", .inputs = 14400, .outputs = 1200, .actuators = 2500, .calibrate = true},
};

static struct bench_request request_for(const struct instrument *instrument)
{
    size_t inputs = instrument->grid ? 2 * instrument->valid : instrument->side * instrument->side;
    return (struct bench_request){.name = instrument->name,
                                  .instrument = instrument,
                                  .inputs = instrument->cameras * inputs,
                                  .outputs = instrument->modes,
                                  .cameras = instrument->cameras,
                                  .actuators = instrument->mirror * instrument->mirror,
                                  .rate = instrument->rate};
}

int preset_find(const char *name, struct bench_request *request, struct error *err)
{
    struct shape shape;
    *request = (struct bench_request){0};
    if (shape_parse(name, &shape, NULL) == 0 && shape.axes == 2)
        *request = (struct bench_request){name, .inputs = shape.size[0], .outputs = shape.size[1]};
    for (size_t i = 0; i < COUNT_OF(instruments); i++)
        if (strcasecmp(name, instruments[i].name) == 0)
            *request = request_for(&instruments[i]);
    for (size_t i = 0; i < COUNT_OF(matrices); i++)
        if (strcasecmp(name, matrices[i].name) == 0)
            *request = matrices[i];
    if (request->name)
        return 0;
    return fail_input(
        err, "'%s' is neither a preset nor a size such as 14400x1200; see 'aortc bench --help'",
        name);
}

double preset_bytes(const struct bench_request *request)
{
    const struct instrument *instrument = request->instrument;
    size_t history = instrument ? instrument->lags * instrument->modes : 0;
    size_t pixels = instrument ? instrument->cameras * instrument->side * instrument->side : 0;
    return 4.0 * (double)request->outputs *
               (double)(request->inputs + request->actuators + history) +
           10.0 * (double)pixels;
}

/* Arrays. */

/* After a failure, `result` is -1 and nothing more is saved. */
struct making {
    const char *folder;
    struct team *team;
    FILE *text;
    char sensor[24]; /* begins the names of a sensor's files; or empty */
    struct random seeds;
    int result;
    struct error *err;
};

static bool begin_array(struct making *making, struct array *array, struct shape shape)
{
    if (making->result == 0)
        making->result = array_create(array, shape, ELEMENT_F32, making->err);
    return making->result == 0;
}

/* Saves `array`, frees it, and makes it the value of `key`. */
static void end_array(struct making *making, const char *key, struct array *array)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s%s.npy", making->folder, making->sensor, key);
    making->result = array_save(array, path, NULL, making->err);
    array_free(array);
    fprintf(making->text, "    %s = \"%s%s.npy\";\n", key, making->sensor, key);
}

enum { FILL_ELEMENTS = 1 << 16 };

struct filling {
    struct array array;
    uint64_t seed;
    float middle, spread;
};

static void fill_block(void *context, size_t block, size_t member)
{
    (void)member;
    const struct filling *filling = context;
    struct random random = {filling->seed + block};
    float *values = filling->array.f32 + block * FILL_ELEMENTS;
    size_t count = min_size(FILL_ELEMENTS, filling->array.count - block * FILL_ELEMENTS);
    random_fill(&random, values, count);
    for (size_t i = 0; i < count; i++)
        values[i] = filling->middle + filling->spread * values[i];
}

/* Uniform within `spread` of `middle`. */
static void add_random(struct making *making, const char *key, struct shape shape, double middle,
                       double spread)
{
    struct filling filling = {
        .seed = random_bits(&making->seeds), .middle = (float)middle, .spread = (float)spread};
    if (!begin_array(making, &filling.array, shape))
        return;
    team_run(making->team, divide_up(filling.array.count, FILL_ELEMENTS), fill_block, &filling);
    end_array(making, key, &filling.array);
}

static double from_middle(size_t place, size_t side)
{
    return (double)place - (double)(side - 1) / 2;
}

static double squared_radius(size_t index, size_t side)
{
    double x = from_middle(index % side, side), y = from_middle(index / side, side);
    return x * x + y * y;
}

/* The `count` windows that are nearest the middle of the grid. */
static void add_valid(struct making *making, size_t grid, size_t count)
{
    struct array valid;
    if (!begin_array(making, &valid, shape_2d(grid, grid)))
        return;
    for (size_t i = 0; i < valid.count; i++)
        valid.f32[i] = (float)squared_radius(i, grid);
    for (size_t taken = 0; taken < count; taken++) {
        size_t nearest = 0;
        for (size_t i = 1; i < valid.count; i++)
            nearest = valid.f32[i] < valid.f32[nearest] ? i : nearest;
        valid.f32[nearest] = INFINITY;
    }
    for (size_t i = 0; i < valid.count; i++)
        valid.f32[i] = isinf(valid.f32[i]) ? 1 : 0;
    end_array(making, "valid", &valid);
}

static void add_weights(struct making *making, size_t size)
{
    struct array spot;
    if (!begin_array(making, &spot, shape_2d(size, size)))
        return;
    for (size_t i = 0; i < spot.count; i++)
        spot.f32[i] = (float)exp(-squared_radius(i, size) / (double)size);
    end_array(making, "weights", &spot);
}

/* Like the Sun's granules: waves 5 to 10 pixels long, with a contrast of about a tenth. */
static void add_scene(struct making *making, size_t size)
{
    struct array scene;
    if (!begin_array(making, &scene, shape_2d(size, size)))
        return;
    for (int wave = 0; wave < 24; wave++) {
        double number = 2 * M_PI / (5 + 5 * random_uniform(&making->seeds));
        double angle = M_PI * random_uniform(&making->seeds);
        double phase = 2 * M_PI * random_uniform(&making->seeds);
        for (size_t i = 0; i < scene.count; i++) {
            double x = from_middle(i % size, size), y = from_middle(i / size, size);
            scene.f32[i] +=
                (float)(1.0 / 24 + 0.03 * cos(number * (x * cos(angle) + y * sin(angle)) + phase));
        }
    }
    end_array(making, "template", &scene);
}

/* Groups of settings. */

static void add_hartmann(struct making *making, const struct instrument *instrument,
                         struct shape frame)
{
    size_t size = instrument->side / instrument->grid;
    add_random(making, "flat", frame, 1, 0.1);
    fprintf(making->text, "};\ncentroid = {\n    grid = %zu;\n    size = %zu;\n", instrument->grid,
            size);
    add_valid(making, instrument->grid, instrument->valid);
    if (instrument->sensing == SENSING_WEIGHTED) {
        fputs("    method = \"weighted\";\n    threshold = 150;\n", making->text);
        add_weights(making, size);
    } else if (instrument->sensing == SENSING_CORRELATION) {
        fputs("    method = \"correlation\";\n    max_shift = 2;\n", making->text);
        add_scene(making, size);
    } else {
        fputs("    brightest = 20;\n", making->text);
    }
}

/* The mask drops few pixels, so that a smaller matrix does not hide what calibration costs. */
static void add_mask(struct making *making, struct shape frame)
{
    struct array mask;
    if (!begin_array(making, &mask, frame))
        return;
    for (size_t i = 0; i < mask.count; i++)
        mask.f32[i] = i % 100 != 99;
    end_array(making, "mask", &mask);
}

static void add_sensor(struct making *making, const struct bench_request *request, size_t index,
                       struct stream_format *camera)
{
    const struct instrument *instrument = request->instrument;
    size_t count = max_size(request->cameras, 1);
    camera->type = instrument || request->calibrate ? ELEMENT_U16 : ELEMENT_F32;
    camera->shape =
        instrument
            ? shape_2d(instrument->side, instrument->side)
            : shape_1d((index + 1) * request->inputs / count - index * request->inputs / count);
    fprintf(making->text, "input = { stream = \"%swfs\"; };\n", making->sensor);
    if (camera->type == ELEMENT_F32)
        return;
    fputs("calibrate = {\n", making->text);
    add_random(making, "dark", camera->shape, 100, 10);
    if (instrument && instrument->grid) {
        add_hartmann(making, instrument, camera->shape);
    } else {
        double even = 1 / (double)shape_count(camera->shape);
        fputs("    normalize = true;\n", making->text);
        add_random(making, "reference", camera->shape, even, instrument ? 0 : even / 4);
        if (!instrument)
            add_mask(making, camera->shape);
    }
    fputs("};\n", making->text);
}

static void add_sensors(struct making *making, const struct bench_request *request,
                        struct stream_format *cameras)
{
    if (request->cameras < 2) {
        add_sensor(making, request, 0, cameras);
        return;
    }
    fputs("sensors = {\n", making->text);
    for (size_t i = 0; i < request->cameras; i++) {
        snprintf(making->sensor, sizeof making->sensor, "s%u_", (unsigned)i + 1);
        fprintf(making->text, "s%zu = {\n", i + 1);
        add_sensor(making, request, i, &cameras[i]);
        fputs("};\n", making->text);
    }
    fputs("};\n", making->text);
    making->sensor[0] = '\0';
}

static void add_mirror(struct making *making, const struct bench_request *request)
{
    const struct instrument *instrument = request->instrument;
    const size_t modes = request->outputs;
    fprintf(making->text, "control = {\n    gain = 0.3;\n    leak = 0.1;\n    %s;\n",
            instrument ? "delay = 2" : "limit = 100");
    if (instrument && instrument->lags)
        add_random(making, "predictor", shape_2d(instrument->lags * modes, modes), 0,
                   0.1 / (double)(instrument->lags * modes));
    fputs("};\nproject = {\n", making->text);
    add_random(making, "modes",
               instrument ? shape_3d(instrument->mirror, instrument->mirror, modes)
                          : shape_2d(request->actuators, modes),
               0, 1 / sqrt((double)modes));
    fprintf(making->text,
            "    layout = \"slice-per-input\";\n    min = -1000;\n    max = 1000;\n%s"
            "    output = \"dm\";\n};\n",
            instrument ? "    max_step = 1000;\n" : "");
}

int preset_write(const struct bench_request *request, const char *folder, struct team *team,
                 struct stream_format *cameras, struct error *err)
{
    char path[PATH_MAX];
    struct pending_file file;
    snprintf(path, sizeof path, "%s/" PRESET_FILE, folder);
    if (pending_file_open(&file, path, err) < 0)
        return -1;
    struct making making = {folder, team, file.out, .err = err};
    add_sensors(&making, request, cameras);
    fputs("reconstruct = {\n", making.text);
    add_random(&making, "matrix", shape_2d(request->inputs, request->outputs), 0,
               1 / sqrt((double)request->inputs));
    fputs("    layout = \"slice-per-output\";\n    output = \"modes\";\n};\n", making.text);
    if (request->actuators)
        add_mirror(&making, request);
    if (making.result == 0)
        return pending_file_commit(&file, err);
    pending_file_discard(&file);
    return -1;
}
