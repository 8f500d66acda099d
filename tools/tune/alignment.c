#include "tools/tune/alignment.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/io/array.h"
#include "lib/mirror/settings.h"
#include "lib/stages/reconstruct.h"
#include "lib/util/log.h"
#include "tools/tune/registration.h"

/* Beyond these sizes an update would outlast the daemon's patience with its tuner. */
enum { ALIGNED_MODES_MAX = 600, ALIGNED_ACTUATORS_MAX = 1700, ALIGNED_INPUTS_MAX = 16384 };
/* In pitches: the move that is worth a new matrix, and a line in the log. */
static const double WORTH_CORRECTING = 0.02, WORTH_LOGGING = 0.1;
/* A correction is taken back if the residual's variance then grows by this factor. */
static const double WORSE = 2;
/* The pause before the next try doubles with each failure in a row, up to so many times. */
enum { DOUBLINGS_MAX = 8 };

struct alignment {
    char folder[PATH_MAX], path[PATH_MAX];
    bool corrects;
    struct moved_mirror model;
    struct registration *registration;
    struct array array; /* the control matrix, in the shape that the loop had */
    struct matrix_view view;
    double *matrix;
    struct pose applied, before, logged;
    bool on_trial, unsent;
    size_t failures, pause; /* corrections taken back in a row, and updates until the next try */
    double residual;        /* of the last block */
    int side;
};

/* Loads a matrix of so many columns and, unless that is 0, rows. */
static int load_matrix(const struct loop_control *control, const struct multiply_settings *given,
                       enum layout preferred, size_t rows, size_t columns, struct array *array,
                       struct reading *reading, struct error *err)
{
    if (array_load(array, given->matrix, control->directory, ELEMENT_F32, err) < 0)
        return -1;
    if (array_first_nonfinite(array) < array->count)
        return fail_input(err, "%s has a value that is not finite", given->matrix);
    enum layout layouts[] = {preferred, layout_other(preferred)};
    for (size_t i = 0; i < 2; i++)
        if ((given->layout == LAYOUT_AUTO || given->layout == layouts[i]) &&
            layout_fits(array->shape, layouts[i], columns, reading) &&
            (rows == 0 || shape_count(reading->outputs) == rows))
            return 0;
    return fail_input(err,
                      "%s has shape %s, but --response calls for a matrix of %zu columns there",
                      given->matrix, shape_text(array->shape).text, columns);
}

static int load_model(struct alignment *self, const struct loop_control *control,
                      const char *response, struct array arrays[2], struct error *err)
{
    const struct project_settings *mirror = PART_SETTINGS(control->settings, project);
    struct reading modes, zonal;
    if (load_matrix(control, &mirror->multiply, LAYOUT_SLICE_PER_INPUT, 0, control->modes,
                    &arrays[0], &modes, err) < 0)
        return -1;
    if (!shape_is_image(modes.outputs))
        return fail_input(err, "--response needs project.modes as images of the actuators' grid");
    size_t actuators = shape_count(modes.outputs);
    struct multiply_settings given = {.matrix = (char *)response, .layout = LAYOUT_SLICE_PER_INPUT};
    if (load_matrix(control, &given, given.layout, 0, actuators, &arrays[1], &zonal, err) < 0)
        return -1;
    if (control->modes > ALIGNED_MODES_MAX || actuators > ALIGNED_ACTUATORS_MAX ||
        shape_count(zonal.outputs) > ALIGNED_INPUTS_MAX)
        return fail_input(err, "--response takes at most %d modes, %d actuators and %d inputs",
                          ALIGNED_MODES_MAX, ALIGNED_ACTUATORS_MAX, ALIGNED_INPUTS_MAX);
    struct matrix_view shapes = layout_view(&modes, arrays[0].f32),
                       seen = layout_view(&zonal, arrays[1].f32);
    return moved_mirror_init(&self->model, &seen, &shapes, modes.outputs.size[0], err);
}

static const char *path_of(struct alignment *self, const char *name, int side)
{
    snprintf(self->path, sizeof self->path, "%s/%s-%d.npy", self->folder, name, side);
    return self->path;
}

/* A tuner that starts on an earlier tuner's matrix starts from that matrix's pose. */
static int recall_pose(struct alignment *self, const char *matrix, struct error *err)
{
    for (int side = 0; side < 2; side++) {
        const char *name = strrchr(matrix, '/');
        if (!name || strcmp(name, strrchr(path_of(self, "matched", side), '/')) != 0)
            continue;
        struct array saved;
        if (array_load(&saved, path_of(self, "matched-pose", side), NULL, ELEMENT_F64, err) < 0)
            return -1;
        if (saved.count == POSE_VALUES)
            memcpy(self->applied.values, saved.f64, sizeof self->applied.values);
        array_free(&saved);
        self->side = !side;
    }
    return 0;
}

static int check_loop(const struct loop_control *control, bool corrects, struct error *err)
{
    const struct settings *settings = control->settings;
    const struct reconstruct_settings *stage = PART_SETTINGS(settings, reconstruct);
    const struct project_settings *mirror = PART_SETTINGS(settings, project);
    if (settings->sensor_count != 1 || settings->mirror_count != 1 || !stage->multiply.matrix ||
        !mirror->multiply.matrix || stage->normalize_modes)
        return fail_input(err, "--response needs a loop with one sensor, one mirror with modes, "
                               "and a reconstruct.matrix without normalize_modes");
    if (corrects && stage->multiply.offset)
        return fail_input(err, "--correct cannot keep reconstruct.offset matched; subtract a "
                               "reference before the matrix instead");
    return 0;
}

static int set_up(struct alignment *self, const struct loop_control *control, const char *response,
                  struct error *err)
{
    if (check_loop(control, self->corrects, err) < 0 ||
        loop_control_folder(control, self->folder, err) < 0)
        return -1;
    struct array arrays[2] = {0};
    int result = load_model(self, control, response, arrays, err);
    array_free(&arrays[0]);
    array_free(&arrays[1]);
    const struct multiply_settings *given =
        &PART_SETTINGS(control->settings, reconstruct)->multiply;
    struct reading reading;
    if (result < 0 || recall_pose(self, given->matrix, err) < 0 ||
        load_matrix(control, given, LAYOUT_SLICE_PER_OUTPUT, control->modes, self->model.inputs,
                    &self->array, &reading, err) < 0)
        return -1;
    self->view = layout_view(&reading, self->array.f32);
    self->matrix = matrix_widened(&self->view);
    if (!self->matrix)
        return fail_memory(err);
    self->registration =
        registration_create(&self->model, self->matrix, self->applied, self->corrects, err);
    return self->registration ? 0 : fail_prefix(err, "%s", response);
}

struct alignment *alignment_open(const struct loop_control *control, const char *response,
                                 bool corrects, struct error *err)
{
    struct alignment *self = calloc(1, sizeof *self);
    if (!self) {
        (void)fail_memory(err);
        return NULL;
    }
    self->corrects = corrects;
    if (set_up(self, control, response, err) < 0) {
        alignment_close(self);
        return NULL;
    }
    return self;
}

void alignment_close(struct alignment *self)
{
    if (!self)
        return;
    registration_free(self->registration);
    moved_mirror_release(&self->model);
    array_free(&self->array);
    free(self->matrix);
    free(self);
}

static int save_pose(struct pose pose, const char *path, struct error *err)
{
    struct array array = {.shape = shape_1d(POSE_VALUES),
                          .count = POSE_VALUES,
                          .type = ELEMENT_F64,
                          .f64 = pose.values};
    return array_save(&array, path, NULL, err);
}

static double distance(struct pose a, struct pose b)
{
    double sum = 0;
    for (size_t k = 0; k < POSE_VALUES; k++)
        sum += pow(a.values[k] - b.values[k], 2);
    return sqrt(sum);
}

static int report(struct alignment *self, struct error *err)
{
    struct pose pose = registration_pose(self->registration, 0), told = pose;
    told.values[POSE_TURN] *= moved_mirror_unit(&self->model) * 180 / M_PI;
    told.values[POSE_SCALE] = 1 + told.values[POSE_SCALE] * moved_mirror_unit(&self->model);
    if (distance(pose, self->logged) > WORTH_LOGGING) {
        log_info("the mirror is shifted by (%.2f, %.2f) pitches, turned by %.2f degrees, and "
                 "magnified %.3f times",
                 told.values[POSE_X], told.values[POSE_Y], told.values[POSE_TURN],
                 told.values[POSE_SCALE]);
        self->logged = pose;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/registration.npy", self->folder);
    return save_pose(told, path, err);
}

static int match(struct alignment *self, struct pose pose, struct error *err)
{
    if (moved_mirror_invert(&self->model, pose, self->matrix, err) < 0)
        return -1;
    const struct matrix_view *view = &self->view;
    for (size_t row = 0; row < view->rows; row++)
        for (size_t column = 0; column < view->columns; column++)
            self->array.f32[row * view->row_stride + column * view->column_stride] =
                (float)self->matrix[row * view->columns + column];
    registration_use(self->registration, self->matrix);
    self->before = self->applied;
    self->applied = pose;
    self->unsent = true;
    if (save_pose(pose, path_of(self, "matched-pose", self->side), err) < 0)
        return -1;
    return array_save(&self->array, path_of(self, "matched", self->side), NULL, err);
}

static int take_back(struct alignment *self, struct error *err)
{
    log_warning("taking back a correction of the matrix, after which the residual grew");
    self->on_trial = false;
    self->pause = ((size_t)1 << self->failures) - 1;
    self->failures += self->failures < DOUBLINGS_MAX;
    return match(self, self->before, err);
}

int alignment_update(struct alignment *self, const struct dither_evidence *evidence,
                     struct error *err)
{
    bool worse = self->on_trial && evidence->residual > WORSE * self->residual;
    self->residual = evidence->residual;
    registration_update(self->registration, evidence);
    if (report(self, err) < 0)
        return -1;
    if (worse)
        return take_back(self, err);
    if (self->on_trial)
        self->failures = 0;
    if (self->pause > 0) {
        self->pause--;
        return 0;
    }
    struct pose coming = registration_pose(self->registration, (double)evidence->frames / 2);
    self->on_trial = self->corrects && distance(coming, self->applied) > WORTH_CORRECTING;
    return self->on_trial ? match(self, coming, err) : 0;
}

int alignment_retreat(struct alignment *self, bool jumped, struct error *err)
{
    bool blamed = jumped && self->on_trial;
    self->on_trial = false;
    registration_doubt(self->registration);
    return blamed ? take_back(self, err) : 0;
}

const char *alignment_take_matrix(struct alignment *self)
{
    if (!self->unsent)
        return NULL;
    self->unsent = false;
    self->side = !self->side;
    return path_of(self, "matched", !self->side);
}
