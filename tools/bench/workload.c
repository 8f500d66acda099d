#include "tools/bench/workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/mirror/mirror.h"
#include "lib/pipeline/frame_guess.h"
#include "lib/stages/calibrate.h"
#include "lib/stages/reconstruct.h"
#include "lib/util/random.h"
#include "lib/util/tree.h"
#include "tools/bench/bench_settings.h"

static double exact_row(const struct matrix_view *view, size_t row, const float *x)
{
    enum { LANES = 8 }; /* only so that the additions overlap */
    float weights[SEGMENT_MAX];
    double lanes[LANES] = {0}, sum = 0;
    for (size_t first = 0; first < view->columns; first += SEGMENT_MAX) {
        size_t count = min_size(SEGMENT_MAX, view->columns - first), at = 0;
        matrix_read(view, row, first, count, weights);
        for (; at + LANES <= count; at += LANES)
            for (size_t i = 0; i < LANES; i++)
                lanes[i] += (double)weights[at + i] * x[first + at + i];
        for (; at < count; at++)
            sum += (double)weights[at] * x[first + at];
    }
    for (size_t i = 0; i < LANES; i++)
        sum += lanes[i];
    return sum;
}

/* One element of the output of a part that multiplies, in float64. */
static double exact_output(const struct part *part, size_t row, const float *x)
{
    const struct multiply *multiply = part->jobs[0].multiply;
    if (part->type == &mirror_type)
        x += ((const struct project_settings *)multiply->settings)->first_mode;
    double value = exact_row(&multiply->weights->view, row, x) +
                   (multiply->offset ? multiply->offset[row] : 0);
    if (part->type == &mirror_type)
        return gate_clip(mirror_gate(mirror_of(part)), row, value);
    const struct reconstruct_settings *reconstruct = (const void *)multiply->settings;
    return reconstruct->normalize_modes ? value * multiply->weights->inverse_norms[row] : value;
}

static double relative_error(const float *values, const double *exact, size_t count)
{
    double error = 0, norm = 0;
    for (size_t i = 0; i < count; i++) {
        error += (values[i] - exact[i]) * (values[i] - exact[i]);
        norm += exact[i] * exact[i];
    }
    if (isnan(error))
        return INFINITY;
    return error > 0 ? sqrt(error / norm) : 0;
}

/* With a `calibrate` group a frame is light above the dark; otherwise it is slopes about 0. */
static void draw_frame(const struct workload *workload, size_t camera, struct random *random,
                       float *values, void *frame)
{
    const struct generation *generation = workload->generation;
    const struct sensor *sensor = &generation->sensors[camera];
    const struct group *calibrate = generation->parts[sensor->first_stage]->group;
    char key[2 * SETTINGS_KEY_SIZE];
    snprintf(key, sizeof key, "%s.dark", calibrate->path);
    const struct held_array *dark = arrays_find(generation->arrays, key)->held;
    enum element_type type = stream_info(workload->cameras[camera].stream)->format.type;
    size_t pixels = shape_count(sensor->frame);
    bool light = group_present(calibrate) || sensor->end_stage > sensor->first_stage + 1 ||
                 element_is_integer(type);
    random_fill(random, values, pixels);
    for (size_t i = 0; light && i < pixels; i++)
        values[i] = (dark ? dark->array.f32[i] : 0) + 600 + 500 * values[i];
    elements_convert(frame, type, values, ELEMENT_F32, pixels);
}

static int draw_frames(struct workload *workload, size_t index, struct error *err)
{
    struct camera *camera = &workload->cameras[index];
    camera->frame_bytes = stream_info(camera->stream)->bytes;
    camera->frames = buffer_alloc(WORKLOAD_FRAMES, camera->frame_bytes);
    float *buffer = padded_alloc(shape_count(workload->generation->sensors[index].frame));
    struct random random = {1 + index};
    for (size_t i = 0; buffer && camera->frames && i < WORKLOAD_FRAMES; i++)
        draw_frame(workload, index, &random, buffer, camera->frames + i * camera->frame_bytes);
    int result = buffer && camera->frames ? 0 : fail_memory(err);
    free(buffer);
    return result;
}

/*
 * Makes the multiply's input x by running the sensors' own stages. They are trusted here, since
 * they have tests of their own.
 */
static int make_input(const struct workload *workload, size_t index, float *x, struct error *err)
{
    const struct generation *generation = workload->generation;
    for (size_t c = 0; c < workload->camera_count; c++) {
        struct pass pass = {workload_frame(workload, c, index),
                            .type = stream_info(workload->cameras[c].stream)->format.type};
        size_t count = 0;
        for (size_t i = generation->sensors[c].first_stage; i < generation->sensors[c].end_stage;
             i++) {
            struct stage *stage = generation_stage(generation, i);
            if (stage_type(stage)->draft(stage, &pass) != VERDICT_GOOD)
                return fail_input(
                    err, "these settings reject a random frame; check the dark and the flux");
            pass.input = stage->part.values[0];
            count = stage->part.form.count;
        }
        if (x && count > 0)
            x = mempcpy(x, pass.input, count * sizeof *x);
    }
    return 0;
}

/*
 * The map that the daemon writes last, which is that of the first mirror that moves on every frame.
 */
static const struct vector *find_map(const struct generation *generation)
{
    for (size_t i = 0; i < generation->mirror_count; i++) {
        const struct part *part = mirror_part(generation->mirrors[i]);
        if (!mirror_is_slow(part->group->values))
            return generation_output_of(generation, part);
    }
    return NULL;
}

static int make_frames(struct workload *workload, struct error *err)
{
    const struct generation *generation = workload->generation;
    const struct vector *modes = generation_vector(generation, "reconstruct");
    const struct vector *control = generation_vector(generation, "control");
    workload->map = find_map(generation);
    workload->command = control ? control : modes;
    workload->first = modes ? modes : workload->map;
    if (!workload->first)
        return fail_input(err, "the loop has no multiply to time");
    workload->last = workload->map ? workload->map : workload->command;
    bool known = modes || !control;
    size_t rows = shape_count(workload->first->shape);
    float *x = known ? padded_alloc(generation->joined.form.count) : NULL;
    workload->answers = known ? buffer_alloc(WORKLOAD_FRAMES * rows, sizeof(double)) : NULL;
    int result = !known || (x && workload->answers) ? 0 : fail_memory(err);
    for (size_t c = 0; c < workload->camera_count && result == 0; c++)
        result = draw_frames(workload, c, err);
    for (size_t i = 0; i < WORKLOAD_FRAMES && result == 0; i++) {
        result = make_input(workload, i, x, err);
        for (size_t row = 0; known && result == 0 && row < rows; row++)
            workload->answers[i * rows + row] = exact_output(workload->first->part, row, x);
    }
    free(x);
    return result;
}

/* Leaves workload->generation NULL on failure. */
static void create_generation(struct workload *workload, const struct arrays *arrays,
                              const struct shape *shapes, struct error *err)
{
    const struct settings *settings = workload->settings;
    for (size_t c = 0; c < settings->sensor_count; c++)
        if (sensor_slicing(settings, c, sensor_slice_map(settings, arrays, c), shapes[c],
                           &workload->cameras[c].slicing, err) < 0)
            return;
    struct settings *whole = settings_copy(settings, err);
    struct arrays *its_arrays = whole && bench_settings_slice(whole, 0, err) == 0
                                    ? arrays_load(whole, arrays, NULL, err)
                                    : NULL;
    if (its_arrays)
        workload->generation = generation_create(whole, its_arrays, shapes, NULL, err);
    arrays_release(its_arrays);
    settings_free(whole);
}

static int load_loop(struct workload *workload, struct stream_format *formats, struct error *err)
{
    struct arrays *arrays = arrays_load(workload->settings, NULL, NULL, err);
    if (!arrays)
        return -1;
    struct shape shapes[SENSORS_MAX];
    bool known = true;
    for (size_t c = 0; c < workload->settings->sensor_count; c++) {
        known &=
            formats[c].shape.axes || frame_guess(workload->settings, arrays, c, &formats[c].shape);
        shapes[c] = formats[c].shape;
    }
    if (known)
        create_generation(workload, arrays, shapes, err);
    else
        fail_input(err, "the arrays do not tell the frame's shape; start the camera first");
    arrays_release(arrays);
    return workload->generation ? 0 : -1;
}

static int add_camera(struct workload *workload, const struct stream_format *format,
                      struct error *err)
{
    const struct sensor *sensor = &workload->generation->sensors[workload->camera_count];
    struct camera *camera = &workload->cameras[workload->camera_count++];
    struct stream_options streams = {.directory = workload->folder};
    camera->stream = stream_create(&streams, sensor->input->stream, format, err);
    if (camera->slicing)
        workload->slices = max_size(workload->slices, camera->slicing->slices);
    return camera->stream ? 0 : -1;
}

int workload_open(struct workload *workload, const struct bench_request *request, struct error *err)
{
    struct stream_format formats[SENSORS_MAX] = {0};
    if (bench_settings_make_folder(request, workload->folder, err) < 0)
        return -1;
    workload->settings = bench_settings_create(request, workload->folder, formats, err);
    if (!workload->settings || load_loop(workload, formats, err) < 0)
        return -1;
    for (size_t c = 0; c < workload->generation->sensor_count; c++)
        if (add_camera(workload, &formats[c], err) < 0)
            return -1;
    return make_frames(workload, err);
}

void workload_close(struct workload *workload)
{
    for (size_t c = 0; c < SENSORS_MAX; c++) {
        slicing_free(workload->cameras[c].slicing);
        stream_close(workload->cameras[c].stream);
        free(workload->cameras[c].frames);
    }
    generation_free(workload->generation);
    settings_free(workload->settings);
    free(workload->answers);
    if (workload->folder[0])
        tree_remove(workload->folder);
}

const void *workload_frame(const struct workload *workload, size_t camera, uint64_t count)
{
    const struct camera *own = &workload->cameras[camera];
    return own->frames + count % WORKLOAD_FRAMES * own->frame_bytes;
}

double workload_error(const struct workload *workload, uint64_t count, const float *output)
{
    size_t rows = shape_count(workload->first->shape);
    return relative_error(output, workload->answers + count % WORKLOAD_FRAMES * rows, rows);
}

double workload_map_error(const struct workload *workload, const float *command, const float *map)
{
    size_t rows = shape_count(workload->map->shape);
    double *exact = calloc(rows, sizeof *exact);
    if (!exact)
        return INFINITY;
    for (size_t row = 0; row < rows; row++)
        exact[row] = exact_output(workload->map->part, row, command);
    double error = relative_error(map, exact, rows);
    free(exact);
    return error;
}
