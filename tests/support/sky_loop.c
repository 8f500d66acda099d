#include "tests/support/sky_loop.h"

#include <math.h>

#include "tests/support/daemon.h"

/* The turbulence keeps this share of itself from frame to frame. */
static const float MEMORY = 0.999F;

/* Mode k has so many half waves along each axis. Piston is left out. */
static size_t waves(size_t mode, int axis)
{
    return mode + 1 == SKY_MODES ? (axis ? 0 : 8) : axis ? (mode + 1) / 8 : (mode + 1) % 8;
}

static double shape_at(size_t mode, double x, double y)
{
    double value = 1;
    for (int axis = 0; axis < 2; axis++)
        if (waves(mode, axis))
            value *= M_SQRT2 * cos(M_PI * (double)waves(mode, axis) * (axis ? y : x) / SKY_SIDE);
    return value;
}

static double centre(size_t actuator, int axis)
{
    size_t place = axis ? actuator / SKY_SIDE : actuator % SKY_SIDE;
    return (double)place + 0.5;
}

void sky_loop_misregister(struct sky_loop *loop, double shift, double angle)
{
    double middle = SKY_SIDE / 2.0;
    for (size_t i = 0; i < SKY_ACTUATORS; i++) {
        double x = centre(i, 0) - middle, y = centre(i, 1) - middle;
        for (size_t mode = 0; mode < SKY_MODES; mode++)
            loop->seen[i][mode] =
                (float)shape_at(mode, middle + shift + x * cos(angle) - y * sin(angle),
                                middle + x * sin(angle) + y * cos(angle)) /
                SKY_ACTUATORS;
    }
}

static const char *groups(const char *control, const char *project)
{
    if (!project)
        return textf("control = {%s output = \"dm\";};", control);
    return textf("control = {%s}; project = {modes = \"cosines.fits\"; min = -1; max = 1;"
                 "devices = [\"cpu\"]; output = \"dm\"; %s};",
                 control, project);
}

/* Uniform, with an rms of 1. A mode's memory and the sums over modes make the rest Gaussian. */
static void draw(struct sky_loop *loop, float values[SKY_MODES])
{
    random_fill(&loop->random, values, SKY_MODES);
    for (size_t mode = 0; mode < SKY_MODES; mode++)
        values[mode] *= sqrtf(3);
}

struct sky_loop *sky_loop_create(uint64_t seed, const char *control, const char *project)
{
    struct sky_loop *loop = must_alloc(1, sizeof *loop);
    *loop = (struct sky_loop){.projects = project, .random = {seed}, .seeing = 0.1, .noise = 0.007};
    float shapes[SKY_MODES][SKY_ACTUATORS];
    for (size_t mode = 0; mode < SKY_MODES; mode++) {
        loop->response[mode] = 1;
        for (size_t i = 0; i < SKY_ACTUATORS; i++)
            shapes[mode][i] = (float)shape_at(mode, centre(i, 0), centre(i, 1));
    }
    save_floats("cosines.fits", shape_3d(SKY_SIDE, SKY_SIDE, SKY_MODES), shapes[0]);
    draw(loop, loop->air);
    sky_loop_misregister(loop, 0, 0);
    loop->pipeline = bare_open(groups(control, project), shape_2d(SKY_MODES, 1));
    return loop;
}

void sky_loop_free(struct sky_loop *loop)
{
    pipeline_free(loop->pipeline);
    free(loop);
}

void sky_loop_change(struct sky_loop *loop, const char *control)
{
    bare_change(loop->pipeline, groups(control, loop->projects ? "" : NULL));
}

/* Each mode's share of the turbulence's rms, which falls with the mode's frequency. */
static const float *spectrum(void)
{
    static float shares[SKY_MODES];
    if (shares[0] > 0)
        return shares;
    double power[SKY_MODES], total = 0;
    for (size_t mode = 0; mode < SKY_MODES; mode++)
        total += power[mode] = pow(hypot((double)waves(mode, 0), (double)waves(mode, 1)), -2);
    for (size_t mode = 0; mode < SKY_MODES; mode++)
        shares[mode] = (float)sqrt(power[mode] / total);
    return shares;
}

static void see_mirror(struct sky_loop *loop)
{
    float sum[SKY_MODES] = {0};
    for (size_t i = 0; i < SKY_ACTUATORS; i++)
        for (size_t mode = 0; mode < SKY_MODES; mode++)
            sum[mode] += loop->mirror[i] * loop->seen[i][mode];
    memcpy(loop->late, loop->projects ? sum : loop->mirror, sizeof sum);
}

void sky_loop_expose(struct sky_loop *loop)
{
    float kicks[SKY_MODES], noise[SKY_MODES], error[SKY_MODES], power = 0;
    const float *shares = spectrum();
    draw(loop, kicks);
    draw(loop, noise);
    for (size_t mode = 0; mode < SKY_MODES; mode++) {
        loop->air[mode] = MEMORY * loop->air[mode] + sqrtf(1 - MEMORY * MEMORY) * kicks[mode];
        error[mode] = (float)loop->seeing * shares[mode] * loop->air[mode] + loop->late[mode];
    }
    double phase = 2 * M_PI * loop->cycles * (double)loop->frames++;
    error[0] += (float)(loop->tilt + loop->shake * sin(phase));
    see_mirror(loop);
    for (size_t mode = 0; mode < SKY_MODES; mode++)
        power += error[mode] * error[mode];
    loop->residual = sqrtf(power);
    float gain =
        loop->full_scale > 0 ? (float)(1 / hypot(1, loop->residual / loop->full_scale)) : 1;
    for (size_t mode = 0; mode < SKY_MODES; mode++)
        loop->frame[mode] = gain * loop->response[mode] * error[mode] +
                            (float)loop->noise / sqrtf(SKY_MODES) * noise[mode];
}

static void take_write(struct sky_loop *loop)
{
    const struct generation *generation = pipeline_generation(loop->pipeline);
    const struct part *last = generation->parts[generation->part_count - 1];
    if (last->values[0])
        memcpy(loop->mirror, last->values[0], last->form.count * sizeof(float));
    loop->clipped = 0;
    for (size_t i = 0; i < SKY_ACTUATORS; i++)
        loop->clipped += fabsf(loop->mirror[i]) == 1;
}

enum verdict sky_loop_send(struct sky_loop *loop)
{
    pipeline_take(loop->pipeline, 0, loop->frame, ELEMENT_F32, NULL);
    enum verdict verdict = pipeline_compute(loop->pipeline, 0);
    take_write(loop);
    pipeline_complete(loop->pipeline);
    pipeline_rest(loop->pipeline);
    return verdict;
}

size_t sky_loop_run(struct sky_loop *loop, size_t frames)
{
    size_t held = 0;
    bool closed = pipeline_is_closed(loop->pipeline);
    for (size_t i = 0; i < frames && closed == pipeline_is_closed(loop->pipeline); i++) {
        sky_loop_expose(loop);
        enum verdict verdict = sky_loop_send(loop);
        assert_true(verdict_gives_outputs(verdict));
        held += verdict_is_held(verdict);
    }
    return held;
}

void sky_loop_close(struct sky_loop *loop, size_t open_frames)
{
    pipeline_signal(loop->pipeline, EVENT_OPEN);
    pipeline_signal(loop->pipeline, EVENT_ZERO);
    while (pipeline_is_zeroing(loop->pipeline)) {
        pipeline_move(loop->pipeline);
        take_write(loop);
        pipeline_rest(loop->pipeline);
    }
    see_mirror(loop);
    sky_loop_run(loop, open_frames);
    assert_true(pipeline_resume(loop->pipeline));
    pipeline_signal(loop->pipeline, EVENT_CLOSE);
}

struct pipeline_readings sky_loop_readings(const struct sky_loop *loop)
{
    struct pipeline_readings readings;
    float mean_squares[SKY_MODES];
    pipeline_read(loop->pipeline, &readings, mean_squares);
    return readings;
}
