#include "tests/support/modal_loop.h"

#include "tests/support/daemon.h"

static const char *groups(const struct modal_loop *loop, const char *control, const char *project)
{
    const char *text = textf("control = {delay = %g; %s};", loop->delay, control);
    if (!project)
        return text;
    float *identity = must_alloc(loop->modes * loop->modes, sizeof *identity);
    for (size_t i = 0; i < loop->modes; i++)
        identity[i * loop->modes + i] = 1;
    save_floats("identity.fits", shape_2d(loop->modes, loop->modes), identity);
    free(identity);
    return textf(
        "%s project = {modes = \"identity.fits\"; devices = [\"cpu\"]; output = \"dm\"; %s};", text,
        project);
}

struct modal_loop *modal_loop_open(size_t modes, double delay, const char *control,
                                   const char *project)
{
    assert_true(modes <= MODAL_LOOP_MODES_MAX && delay >= 1 && delay < MODAL_LOOP_DEPTH - 1);
    struct modal_loop *loop = must_alloc(1, sizeof *loop);
    loop->modes = modes;
    loop->delay = delay;
    for (size_t i = 0; i < modes; i++)
        loop->sensor_gain[i] = 1;
    loop->pipeline = bare_open(groups(loop, control, project), shape_2d(modes, 1));
    assert_true(pipeline_resume(loop->pipeline));
    pipeline_signal(loop->pipeline, EVENT_CLOSE);
    return loop;
}

void modal_loop_change(struct modal_loop *loop, const char *control, const char *project)
{
    bare_change(loop->pipeline, groups(loop, control, project));
}

static void take_vector(const struct modal_loop *loop, const char *name, float *to)
{
    const struct vector *vector = generation_vector(pipeline_generation(loop->pipeline), name);
    const float *values = vector ? vector_values(vector) : NULL;
    if (values)
        memcpy(to, values, loop->modes * sizeof *to);
}

enum verdict modal_loop_step(struct modal_loop *loop)
{
    float y[MODAL_LOOP_MODES_MAX];
    size_t whole = (size_t)loop->delay;
    double fraction = loop->delay - (double)whole;
    for (size_t i = 0; i < loop->modes; i++) {
        loop->residual[i] = loop->disturbance[i] + (1 - fraction) * loop->mirror[whole - 1][i] +
                            fraction * loop->mirror[whole][i];
        y[i] = (float)(loop->sensor_gain[i] * loop->residual[i] + loop->noise[i]);
        loop->disturbance[i] = loop->noise[i] = 0;
    }
    pipeline_take(loop->pipeline, 0, y, ELEMENT_F32, NULL);
    enum verdict verdict = pipeline_compute(loop->pipeline, 0);
    pipeline_complete(loop->pipeline);
    memmove(loop->mirror[1], loop->mirror[0], sizeof loop->mirror - sizeof loop->mirror[0]);
    take_vector(loop, "control", loop->mirror[0]);
    take_vector(loop, "project", loop->mirror[0]);
    take_vector(loop, "gain", loop->gains);
    pipeline_rest(loop->pipeline);
    return verdict;
}

void modal_loop_restore(struct modal_loop *loop, const char *control, const char *project)
{
    float *state = must_alloc(saved_state_size(pipeline_generation(loop->pipeline)), sizeof *state);
    pipeline_save(loop->pipeline, state);
    pipeline_free(loop->pipeline);
    loop->pipeline = bare_open(groups(loop, control, project), shape_2d(loop->modes, 1));
    pipeline_restore(loop->pipeline, state);
    free(state);
}

void modal_loop_close(struct modal_loop *loop)
{
    pipeline_free(loop->pipeline);
    free(loop);
}
