#include "lib/control/control_jobs.h"

#include <math.h>

static int add_predictor(struct control_jobs *jobs, struct part *part,
                         const struct part_setup *setup, struct error *err)
{
    static const char *const names[] = {"control.predictor", "control.predictor, older lags"};
    struct held_array *filter = part_array(setup, "predictor")->held;
    if (filter) {
        jobs->predictor = predictor_create(filter->array.f32, filter->array.shape,
                                           setup->input.count, jobs->for_predictor, err);
        if (!jobs->predictor)
            return -1;
    }
    for (size_t i = 0; i < PREDICTOR_MULTIPLIES; i++) {
        struct job job = {names[i], &jobs->for_predictor[i],
                          .between_frames = i == PREDICTOR_OLDER};
        struct matrix_view view =
            filter ? predictor_matrix(jobs->predictor, i) : (struct matrix_view){0};
        if (multiply_init_optional(job, part, setup, &jobs->settings, filter, &view, err) < 0)
            return -1;
    }
    return 0;
}

/* Whether the matrix lies within 60° of minus the identity, as no sound G does. */
static bool opposes_identity(const float *matrix, size_t modes)
{
    double trace = 0, squares = 0;
    for (size_t i = 0; i < modes; i++)
        trace += matrix[i * modes + i];
    for (size_t i = 0; trace < 0 && i < modes * modes; i++)
        squares += (double)matrix[i] * matrix[i];
    return trace < -0.5 * sqrt((double)modes * squares);
}

static int add_response(struct control_jobs *jobs, struct part *part,
                        const struct part_setup *setup, struct error *err)
{
    const struct named_array *named = part_array(setup, "modal_response");
    struct matrix_view view = {0};
    size_t modes = setup->input.count;
    if (named->held) {
        const struct array *array = &named->held->array;
        if (array->shape.size[0] != modes || array->count != modes * modes)
            return fail_input(err, "%s: %s has shape %s, but for %zu modes it must be [%zu, %zu]",
                              named->key, named->held->location, shape_text(array->shape).text,
                              modes, modes, modes);
        if (opposes_identity(array->f32, modes))
            return fail_input(err,
                              "%s: %s is negative along its diagonal, so the loop would add to "
                              "the error; make the control matrix and this from the same response",
                              named->key, named->held->location);
        jobs->response = modal_response_create(modes, &jobs->for_response, err);
        if (!jobs->response)
            return -1;
        view = matrix_in(array->f32, modes, modes, modes, 1);
    }
    struct job job = {"control.modal_response", &jobs->for_response, .between_frames = true};
    return multiply_init_optional(job, part, setup, &jobs->settings, named->held, &view, err);
}

int control_jobs_init(struct control_jobs *jobs, struct part *part, const struct part_setup *setup,
                      const struct device_list *devices, struct error *err)
{
    jobs->settings.devices = *devices;
    return add_predictor(jobs, part, setup, err) < 0 ? -1 : add_response(jobs, part, setup, err);
}

void control_jobs_release(struct control_jobs *jobs)
{
    predictor_free(jobs->predictor);
    modal_response_free(jobs->response);
    for (size_t i = 0; i < PREDICTOR_MULTIPLIES; i++)
        multiply_release(&jobs->for_predictor[i]);
    multiply_release(&jobs->for_response);
}
