#include "tools/bench/workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/mirror/mirror.h"
#include "lib/pipeline/frame_guess.h"
#include "lib/stages/centroid.h"
#include "lib/stages/reconstruct.h"
#include "lib/util/tree.h"
#include "tools/bench/bench_settings.h"
#include "tools/bench/sensor_model.h"

enum { ROWS_AT_ONCE = 64 };

static double exact_row(const struct matrix_view *view, size_t row, const double *x)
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

/* Reads the matrix in the order in which it lies. */
static void exact_rows(const struct matrix_view *view, size_t first, size_t count, const double *x,
                       double *sums)
{
    const bool by_rows = view->column_stride == 1;
    for (size_t i = 0; i < count; i++)
        sums[i] = by_rows ? exact_row(view, first + i, x) : 0;
    for (size_t column = 0; !by_rows && column < view->columns; column++) {
        float weights[ROWS_AT_ONCE];
        matrix_read_column(view, column, first, count, weights);
        for (size_t i = 0; i < count; i++)
            sums[i] += weights[i] * x[column];
    }
}

/* One block of the output of a part that multiplies, in float64. */
static void exact_block(const struct part *part, size_t block, const double *x, double *output)
{
    const struct multiply *multiply = part->jobs[0].multiply;
    const bool mirror = part->type == &mirror_type;
    const size_t first = block * ROWS_AT_ONCE;
    const size_t count = min_size(ROWS_AT_ONCE, multiply->weights->view.rows - first);
    if (mirror)
        x += ((const struct project_settings *)multiply->settings)->first_mode;
    exact_rows(&multiply->weights->view, first, count, x, output + first);
    for (size_t row = first; row < first + count; row++) {
        output[row] += multiply->offset ? multiply->offset[row] : 0;
        if (mirror)
            output[row] = gate_clip(mirror_gate(mirror_of(part)), row, output[row]);
        else if (((const struct reconstruct_settings *)multiply->settings)->normalize_modes)
            output[row] *= multiply->weights->inverse_norms[row];
    }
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

static double *inputs_of(const struct workload *workload, uint64_t count)
{
    return workload->inputs + count % WORKLOAD_FRAMES * workload->generation->joined.form.count;
}

static enum element_type type_of(const struct camera *camera)
{
    return stream_info(camera->stream)->format.type;
}

struct drawing {
    const struct workload *workload;
    struct sensor_model *models[SENSORS_MAX];
    atomic_bool short_of_memory;
};

/* Draws one frame of one camera, and measures the pixels as they are stored. */
static void draw_frame(void *context, size_t task, size_t member)
{
    (void)member;
    struct drawing *drawing = context;
    const size_t c = task / WORKLOAD_FRAMES, index = task % WORKLOAD_FRAMES;
    const struct camera *camera = &drawing->workload->cameras[c];
    const struct sensor *sensor = &drawing->workload->generation->sensors[c];
    const size_t count = shape_count(sensor->frame);
    char *frame = camera->frames + index * camera->frame_bytes;
    double *pixels = buffer_alloc(count, sizeof *pixels);
    if (pixels) {
        sensor_model_draw(drawing->models[c], type_of(camera), &(struct random){1 + task}, pixels);
        elements_convert(frame, type_of(camera), pixels, ELEMENT_F64, count);
        elements_convert(pixels, ELEMENT_F64, frame, type_of(camera), count);
    }
    if (!pixels ||
        !sensor_model_measure(drawing->models[c], pixels,
                              inputs_of(drawing->workload, index) + sensor->first_column))
        drawing->short_of_memory = true;
    free(pixels);
}

static int draw_frames(struct workload *workload, struct team *team, struct error *err)
{
    struct drawing drawing = {.workload = workload};
    int result = 0;
    for (size_t c = 0; c < workload->camera_count && result == 0; c++) {
        drawing.models[c] = sensor_model_create(workload->generation, c, err);
        result = drawing.models[c] ? 0 : -1;
    }
    if (result == 0)
        team_run(team, workload->camera_count * WORKLOAD_FRAMES, draw_frame, &drawing);
    for (size_t c = 0; c < workload->camera_count; c++)
        sensor_model_free(drawing.models[c]);
    return drawing.short_of_memory ? fail_memory(err) : result;
}

/* Makes sure that a sensor's own stages accept the frame, and lets them settle the close calls. */
static int try_frame(struct workload *workload, size_t camera, size_t index, struct error *err)
{
    const struct sensor *sensor = &workload->generation->sensors[camera];
    struct pass pass = {workload_frame(workload, camera, index),
                        .type = type_of(&workload->cameras[camera])};
    for (size_t i = sensor->first_stage; i < sensor->end_stage; i++) {
        struct stage *stage = generation_stage(workload->generation, i);
        if (stage_type(stage)->draft(stage, &pass) != VERDICT_GOOD)
            return fail_input(err,
                              "these settings reject a random frame; check the dark and the flux");
        pass.input = stage->part.values[0];
    }
    double *x = inputs_of(workload, index) + sensor->first_column;
    for (size_t i = 0; pass.input && i < sensor->last->form.count; i++) {
        workload->borrowed += isnan(x[i]);
        x[i] = isnan(x[i]) ? pass.input[i] : x[i];
    }
    return 0;
}

static void answer_block(void *context, size_t block, size_t member)
{
    (void)member;
    const struct workload *workload = context;
    for (size_t i = 0; i < WORKLOAD_FRAMES; i++)
        exact_block(workload->first->part, block, inputs_of(workload, i),
                    workload->answers + i * shape_count(workload->first->shape));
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

static int make_frames(struct workload *workload, struct team *team, struct error *err)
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
    workload->inputs =
        buffer_alloc(WORKLOAD_FRAMES * generation->joined.form.count, sizeof(double));
    workload->answers = known ? buffer_alloc(WORKLOAD_FRAMES * rows, sizeof(double)) : NULL;
    if (!workload->inputs || (known && !workload->answers))
        return fail_memory(err);
    if (draw_frames(workload, team, err) < 0)
        return -1;
    for (size_t i = 0; i < workload->camera_count * WORKLOAD_FRAMES; i++)
        if (try_frame(workload, i / WORKLOAD_FRAMES, i % WORKLOAD_FRAMES, err) < 0)
            return -1;
    if (known)
        team_run(team, divide_up(rows, ROWS_AT_ONCE), answer_block, workload);
    return 0;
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
    if (!camera->stream)
        return -1;
    const struct vector *output = generation_output_of(workload->generation, sensor->last);
    camera->slopes = sensor->last->type == &centroid_stage.part && output->stream ? output : NULL;
    camera->frame_bytes = stream_info(camera->stream)->bytes;
    camera->frames = buffer_alloc(WORKLOAD_FRAMES, camera->frame_bytes);
    return camera->frames ? 0 : fail_memory(err);
}

static int set_up(struct workload *workload, const struct bench_request *request, struct team *team,
                  struct error *err)
{
    struct stream_format formats[SENSORS_MAX] = {0};
    if (bench_settings_make_folder(request, workload->folder, err) < 0)
        return -1;
    workload->settings = bench_settings_create(request, workload->folder, team, formats, err);
    if (!workload->settings || load_loop(workload, formats, err) < 0)
        return -1;
    for (size_t c = 0; c < workload->generation->sensor_count; c++) {
        formats[c].type = request->pixels ? request->pixels : formats[c].type;
        if (add_camera(workload, &formats[c], err) < 0)
            return -1;
    }
    return make_frames(workload, team, err);
}

/* The team ends here, since the trials fork. */
int workload_open(struct workload *workload, const struct bench_request *request, struct error *err)
{
    struct team *team = team_create(team_processors() - 1, NULL, 0);
    int result = set_up(workload, request, team, err);
    team_free(team);
    return result;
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
    free(workload->inputs);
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

double workload_slope_error(const struct workload *workload, size_t camera, uint64_t count,
                            const float *slopes)
{
    const struct sensor *sensor = &workload->generation->sensors[camera];
    return relative_error(slopes, inputs_of(workload, count) + sensor->first_column,
                          sensor->last->form.count);
}

double workload_map_error(const struct workload *workload, const float *command, const float *map)
{
    size_t rows = shape_count(workload->map->shape), modes = workload->generation->modes;
    double *exact = calloc(rows + modes, sizeof *exact);
    if (!exact)
        return INFINITY;
    elements_convert(exact + rows, ELEMENT_F64, command, ELEMENT_F32, modes);
    for (size_t block = 0; block < divide_up(rows, ROWS_AT_ONCE); block++)
        exact_block(workload->map->part, block, exact + rows, exact);
    double error = relative_error(map, exact, rows);
    free(exact);
    return error;
}

static int save(const char *folder, const char *name, struct shape shape, enum element_type type,
                void *values, struct error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.npy", folder, name);
    return array_save(&(struct array){shape, shape_count(shape), type, .data = values}, path, NULL,
                      err);
}

int workload_save(const struct workload *workload, const char *folder, struct error *err)
{
    const struct generation *generation = workload->generation;
    for (size_t c = 0; c < workload->camera_count; c++) {
        const char *sensor = workload->settings->sensor_names[c];
        const size_t *size = generation->sensors[c].frame.size;
        char name[64];
        snprintf(name, sizeof name, "%s%sframes", sensor, *sensor ? "_" : "");
        if (save(folder, name, shape_3d(size[0], size[1], WORKLOAD_FRAMES),
                 type_of(&workload->cameras[c]), workload->cameras[c].frames, err) < 0)
            return -1;
    }
    if (save(folder, "exact_inputs", shape_2d(generation->joined.form.count, WORKLOAD_FRAMES),
             ELEMENT_F64, workload->inputs, err) < 0)
        return -1;
    return save(folder, "exact_modes", shape_2d(generation->modes, WORKLOAD_FRAMES), ELEMENT_F64,
                workload->answers, err);
}
