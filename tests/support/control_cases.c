#include "tests/support/control_cases.h"

#include <math.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "tests/support/daemon.h"
#include "tests/support/recording.h"
#include "tests/support/testing.h"

enum { SLOPES = 100, MODES = 70, ORDER_MAX = 5, PAST = 6, PHASE_FRAMES = 25 };

static const double GAIN = 0.3, LEAK = 0.02, MIX = 0.25, SENSOR_GAIN = 0.8, SETPOINT = 0.05;

struct phase {
    size_t order; /* of the predictor, or 0 */
    bool per_mode, tomographic;
};

struct rig {
    double delay;
    struct phase phase;
    float response[SLOPES][MODES], matrix[MODES][SLOPES], predictor[MODES * MODES * ORDER_MAX];
    double turbulence[SLOPES];
    struct random random;
    /* The loop in float64, and the daemon's commands. Histories have the newest first. */
    double integrator[MODES], commands[PAST][MODES], disturbances[ORDER_MAX][MODES];
    double mirror[PAST][MODES];
    double error_squares, squares;
    struct daemon daemon;
    struct port camera, output;
};

/* The control matrix is no inverse of the response, so their product is far from diagonal. */
static void make_matrices(struct rig *rig)
{
    float product[MODES][MODES];
    for (size_t s = 0; s < SLOPES; s++) {
        random_fill(&rig->random, rig->response[s], MODES);
        for (size_t m = 0; m < MODES; m++)
            rig->matrix[m][s] = rig->response[s][m] * (0.5F + (float)m / MODES) / SLOPES;
    }
    for (size_t row = 0; row < MODES; row++) {
        for (size_t column = 0; column < MODES; column++) {
            double sum = 0;
            for (size_t s = 0; s < SLOPES; s++)
                sum += (double)rig->matrix[row][s] * rig->response[s][column];
            product[row][column] = (float)sum;
        }
    }
    save_floats("c.fits", shape_2d(SLOPES, MODES), (const float *)rig->matrix);
    save_floats("g.fits", shape_2d(MODES, MODES), (const float *)product);
}

static double seen(const struct rig *rig, double commands[PAST][MODES], size_t mode)
{
    size_t whole = (size_t)rig->delay;
    double fraction = rig->delay - (double)whole;
    return (1 - fraction) * commands[whole - 1][mode] + fraction * commands[whole][mode];
}

static double mirror_slope(const struct rig *rig, double commands[PAST][MODES], size_t slope)
{
    double sum = 0;
    for (size_t m = 0; m < MODES; m++)
        sum += rig->response[slope][m] * seen(rig, commands, m);
    return sum;
}

static double predict(const struct rig *rig, size_t mode)
{
    size_t columns = rig->phase.order * (rig->phase.per_mode ? 1 : MODES);
    double sum = 0;
    for (size_t c = 0; c < columns; c++)
        sum += rig->predictor[mode * columns + c] * (rig->phase.per_mode
                                                         ? rig->disturbances[c][mode]
                                                         : rig->disturbances[c / MODES][c % MODES]);
    return sum;
}

/* Leaves the newest vector twice. */
static void age(double (*history)[MODES], size_t depth)
{
    memmove(history[1], history[0], (depth - 1) * sizeof *history);
}

/* Pseudo-open-loop control is explicit here: the mirror's slopes are taken off, and G is not used.
 */
static void step_in_float64(struct rig *rig)
{
    double slopes[SLOPES], open_slopes[SLOPES];
    for (size_t s = 0; s < SLOPES; s++) {
        double mirror = mirror_slope(rig, rig->commands, s);
        slopes[s] = SENSOR_GAIN * (rig->turbulence[s] + mirror);
        open_slopes[s] = slopes[s] / SENSOR_GAIN - mirror;
    }
    age(rig->disturbances, ORDER_MAX);
    bool tomographic = rig->phase.tomographic;
    for (size_t m = 0; m < MODES; m++) {
        double y = 0, estimate = 0, applied = seen(rig, rig->commands, m);
        for (size_t s = 0; s < SLOPES; s++) {
            y += rig->matrix[m][s] * slopes[s];
            estimate += rig->matrix[m][s] * open_slopes[s];
        }
        rig->disturbances[0][m] = tomographic ? estimate : y / SENSOR_GAIN - applied;
        double error = tomographic ? estimate + applied : y;
        rig->integrator[m] = (1 - LEAK) * rig->integrator[m] + GAIN * (SETPOINT - error);
    }
    age(rig->commands, PAST);
    double mix = rig->phase.order ? MIX : 0, target = SETPOINT / (tomographic ? 1 : SENSOR_GAIN);
    for (size_t m = 0; m < MODES; m++)
        rig->commands[0][m] = (1 - mix) * rig->integrator[m] + mix * (target - predict(rig, m));
}

/* False if the daemon gave no command, which only `may_fail` allows. */
static bool play_frame(struct rig *rig, bool may_fail)
{
    float frame[SLOPES];
    for (size_t s = 0; s < SLOPES; s++) {
        rig->turbulence[s] = 0.98 * rig->turbulence[s] + 0.2 * (random_uniform(&rig->random) - 0.5);
        frame[s] = (float)(SENSOR_GAIN * (rig->turbulence[s] + mirror_slope(rig, rig->mirror, s)));
    }
    age(rig->mirror, PAST);
    uint64_t count = port_count(&rig->output);
    if (may_fail)
        feed(rig->daemon, &rig->camera, frame);
    else
        port_write(&rig->camera, frame);
    if (may_fail && port_count(&rig->output) == count) {
        age(rig->commands, PAST);
        age(rig->disturbances, ORDER_MAX);
        return false;
    }
    const float *command = port_await(&rig->output, count + 1);
    step_in_float64(rig);
    for (size_t m = 0; m < MODES; m++) {
        rig->mirror[0][m] = command[m];
        rig->error_squares += pow(command[m] - rig->commands[0][m], 2);
        rig->squares += pow(rig->commands[0][m], 2);
    }
    return true;
}

static void enter_phase(struct rig *rig, struct phase phase)
{
    /* A longer history begins with the oldest vector of the shorter one. */
    for (size_t lag = max_size(rig->phase.order, 1); lag < ORDER_MAX; lag++)
        memcpy(rig->disturbances[lag], rig->disturbances[lag - 1], sizeof *rig->disturbances);
    if (rig->phase.order && !phase.order)
        memcpy(rig->integrator, rig->commands[0], sizeof rig->integrator);
    size_t columns = phase.order * (phase.per_mode ? 1 : MODES);
    random_fill(&rig->random, rig->predictor, columns * MODES);
    for (size_t i = 0; i < columns * MODES; i++)
        rig->predictor[i] *= 0.5F / sqrtf((float)columns);
    if (phase.order)
        save_floats("p.fits", shape_2d(columns, MODES), rig->predictor);
    daemon_set(rig->daemon, "control.predictor", phase.order ? "p.fits" : "none");
    daemon_set(rig->daemon, "control.modal_response", phase.tomographic ? "g.fits" : "none");
    rig->phase = phase;
}

static size_t rows_of_control(const struct status *status)
{
    size_t rows = 0;
    for (size_t i = 0; i < status->device_count; i++)
        if (strcmp(status->stages[status->devices[i].stage].name, "control") == 0)
            rows += status->devices[i].rows;
    return rows;
}

static void play_phase(struct rig *rig, struct phase phase, const char *fault)
{
    enter_phase(rig, phase);
    size_t multiplies = (phase.per_mode ? 0 : min_size(phase.order, 2)) + phase.tomographic;
    await_status(rig->daemon, rows_of_control(&status) == multiplies * MODES);
    rig->error_squares = rig->squares = 0;
    if (fault) {
        write_text(fault, "");
        play_frame(rig, true);
        await(play_frame(rig, true));
        await_status(rig->daemon, status.state == STATUS_DEGRADED && status.rejected == 0);
    }
    for (size_t frame = 0; frame < PHASE_FRAMES; frame++) {
        /* A generation with the same matrices takes over the products of the one before. */
        if (frame == PHASE_FRAMES / 2)
            daemon_set(rig->daemon, "control.max_rejected", "50");
        play_frame(rig, false);
    }
    assert_below(sqrt(rig->error_squares / rig->squares), 1e-5);
}

void check_control_on_devices(struct control_case how)
{
    static const struct phase phases[] = {
        {.tomographic = true}, {.order = 3, .tomographic = true}, {.order = 5},
        {.order = 2},          {.order = 4, .per_mode = true},    {.order = 1},
        {.order = 0},          {.order = 2, .tomographic = true},
    };
    struct rig *rig = must_alloc(1, sizeof *rig);
    rig->delay = how.delay;
    rig->random = (struct random){7};
    make_matrices(rig);
    rig->camera = port_create("wfs", ELEMENT_F32, shape_1d(SLOPES));
    rig->daemon = daemon_start(
        "ao",
        textf("input = {stream = \"wfs\"; timeout = 100;};"
              "reconstruct = {matrix = \"c.fits\"; devices = [%s];};"
              "control = {gain = %g; leak = %g; predictor_mix = %g; sensor_gain = %g;"
              "  setpoint = %g; delay = %g; devices = [%s]; output = \"command\";};"
              "record = {directory = \"t\"; frames_per_file = 40;"
              "  stages = [\"input\", \"control\", \"open_loop\"];};",
              how.reconstruct, GAIN, LEAK, MIX, SENSOR_GAIN, SETPOINT, how.delay, how.control));
    rig->output = port_open("command");
    daemon_do(rig->daemon, STEER_CLOSE);
    for (size_t i = 0; i < COUNT_OF(phases); i++)
        play_phase(rig, phases[i], i == 1 ? how.fault : NULL);
    await_status(rig->daemon, status.recorded >= status.frames);
    daemon_stop(rig->daemon);
    expect_status(run_aortc("replay", "t", "--device", "cpu"), 0);
    if (!how.fault)
        expect_status(run_aortc("replay", "t"), 0);
    free(rig);
}
