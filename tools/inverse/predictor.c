#include "tools/inverse/predictor.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/util/progress.h"

/* The times at which a prediction can be made, and then compared with what followed. */
struct times {
    size_t *at;
    size_t count;
};

struct fit {
    const struct predictor_settings *settings;
    const float *vectors;
    size_t modes;
    size_t group; /* how many modes are fitted together: all, or 1 */
    struct times fitted, tested;
    struct inverter *inverter;
    struct array history, future; /* of one group */
};

struct squares {
    double signal, unpredicted, predicted;
};

/* The times in [first, end) whose past and future lie in it too, with no gap. */
static int find_times(struct times *times, const struct mode_series *series, size_t first,
                      size_t end, const struct predictor_settings *settings, struct error *err)
{
    size_t ahead = (size_t)ceil(settings->horizon), run = 0;
    times->at = calloc(end - first + 1, sizeof *times->at);
    if (!times->at)
        return fail_memory(err);
    for (size_t t = first; t < end; t++) {
        bool follows = run && (!series->frames || series->frames[t] == series->frames[t - 1] + 1);
        run = follows ? run + 1 : 1;
        if (run >= settings->order + ahead)
            times->at[times->count++] = t - ahead;
    }
    return 0;
}

static int split_times(struct fit *fit, const struct mode_series *series, struct error *err)
{
    size_t length = dense_columns(&series->vectors), unknowns = fit->group * fit->settings->order;
    size_t split = length - (size_t)round(fit->settings->holdout * (double)length);
    if (find_times(&fit->fitted, series, 0, split, fit->settings, err) < 0 ||
        find_times(&fit->tested, series, split, length, fit->settings, err) < 0)
        return -1;
    if (fit->fitted.count >= unknowns && fit->tested.count > 0)
        return 0;
    return fail_input(err,
                      "%zu frames of %zu modes leave %zu to fit %zu coefficients a mode and %zu to "
                      "test them; record longer, or lower --order%s",
                      length, fit->modes, fit->fitted.count, unknowns, fit->tested.count,
                      fit->group > 1 ? ", or use --per-mode" : "");
}

static double future_of(const struct fit *fit, size_t t, size_t mode)
{
    double whole = floor(fit->settings->horizon), fraction = fit->settings->horizon - whole;
    const float *before = fit->vectors + (t + (size_t)whole) * fit->modes + mode;
    return fraction > 0 ? (1 - fraction) * before[0] + fraction * before[fit->modes] : before[0];
}

/*
 * Fills `history` and `future` for the group that begins at `first`. Returns whether any of the
 * history is not 0.
 */
static bool tabulate(struct fit *fit, size_t first, struct times times)
{
    bool moves = false;
    for (size_t column = 0; column < fit->group * fit->settings->order; column++) {
        size_t lag = column / fit->group, mode = first + column % fit->group;
        float *values = fit->history.f32 + column * times.count;
        for (size_t row = 0; row < times.count; row++) {
            values[row] = fit->vectors[(times.at[row] - lag) * fit->modes + mode];
            moves |= values[row] != 0;
        }
    }
    for (size_t i = 0; i < fit->group; i++)
        for (size_t row = 0; row < times.count; row++)
            fit->future.f32[i * times.count + row] =
                (float)future_of(fit, times.at[row], first + i);
    return moves;
}

/* Makes room in the tables for the given number of times. */
static int size_tables(struct fit *fit, size_t rows, struct error *err)
{
    array_free(&fit->history);
    array_free(&fit->future);
    if (array_create(&fit->future, shape_2d(rows, fit->group), ELEMENT_F32, err) < 0)
        return -1;
    return array_create(&fit->history, shape_2d(rows, fit->group * fit->settings->order),
                        ELEMENT_F32, err);
}

static struct array group_filter(const struct fit *fit, const struct array *filter, size_t first)
{
    size_t length = dense_rows(filter);
    return (struct array){shape_2d(length, fit->group), length * fit->group, ELEMENT_F32,
                          .f32 = filter->f32 + first * length};
}

/* Overwrites `future`. The first columns of the history are the newest vectors. */
static void add_errors(struct fit *fit, const struct array *filter, struct squares *squares)
{
    float *future = fit->future.f32;
    size_t rows = fit->future.shape.size[0], length = filter->shape.size[0];
    for (size_t i = 0; i < fit->future.count; i++) {
        squares->signal += pow(future[i], 2);
        squares->unpredicted += pow((double)future[i] - fit->history.f32[i], 2);
    }
    cblas_sgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, rows, fit->group, length, -1,
                fit->history.f32, rows, filter->f32, length, 1, future, rows);
    for (size_t i = 0; i < fit->future.count; i++)
        squares->predicted += pow(future[i], 2);
}

static int solve_groups(struct fit *fit, const struct array *filter,
                        struct predictor_report *report, struct error *err)
{
    struct squares squares = {0};
    if (size_tables(fit, fit->fitted.count, err) < 0)
        return -1;
    for (size_t first = 0; first < fit->modes; first += fit->group) {
        progress_show("fitting", first, fit->modes);
        struct array part = group_filter(fit, filter, first);
        if (tabulate(fit, first, fit->fitted)) {
            const struct spectrum *spectrum = inverter_decompose(fit->inverter, &fit->history, err);
            if (!spectrum || inverter_solve(fit->inverter, &fit->future, &part, err) < 0)
                return -1;
            if (spectrum->warning[0])
                memcpy(report->warning, spectrum->warning, sizeof report->warning);
        }
        add_errors(fit, &part, &squares);
    }
    report->fitted_error = sqrt(squares.predicted / (double)(fit->fitted.count * fit->modes));
    return squares.signal > 0 ? 0 : fail_input(err, "the modes are all zero");
}

static int test_groups(struct fit *fit, const struct array *filter, struct predictor_report *report,
                       struct error *err)
{
    struct squares squares = {0};
    if (size_tables(fit, fit->tested.count, err) < 0)
        return -1;
    for (size_t first = 0; first < fit->modes; first += fit->group) {
        struct array part = group_filter(fit, filter, first);
        tabulate(fit, first, fit->tested);
        add_errors(fit, &part, &squares);
    }
    double count = (double)(fit->tested.count * fit->modes);
    report->signal = sqrt(squares.signal / count);
    report->unpredicted = sqrt(squares.unpredicted / count);
    report->predicted = sqrt(squares.predicted / count);
    return 0;
}

static int fit_and_test(struct fit *fit, struct array *filter, const struct mode_series *series,
                        struct predictor_report *report, struct error *err)
{
    size_t order = fit->settings->order;
    /*
     * A per-mode filter is [p, n]. If n divides p, the daemon would take that shape for a filter
     * across modes, so it is saved as [1, p, n].
     */
    struct shape shape = fit->group < fit->modes && order % fit->modes == 0
                             ? shape_3d(1, order, fit->modes)
                             : shape_2d(fit->group * order, fit->modes);
    if (split_times(fit, series, err) < 0 || array_create(filter, shape, ELEMENT_F32, err) < 0)
        return -1;
    *report = (struct predictor_report){
        .modes = fit->modes, .fitted = fit->fitted.count, .tested = fit->tested.count};
    fit->inverter = inverter_open(&fit->settings->solver, err);
    if (!fit->inverter || solve_groups(fit, filter, report, err) < 0)
        return -1;
    return test_groups(fit, filter, report, err);
}

int predictor_fit(struct array *filter, const struct mode_series *series,
                  const struct predictor_settings *settings, struct predictor_report *report,
                  struct error *err)
{
    size_t modes = dense_rows(&series->vectors);
    struct fit fit = {settings, series->vectors.f32, modes,
                      .group = settings->per_mode ? 1 : modes};
    *filter = (struct array){0};
    int result = fit_and_test(&fit, filter, series, report, err);
    progress_clear();
    if (result < 0)
        array_free(filter);
    inverter_close(fit.inverter);
    array_free(&fit.history);
    array_free(&fit.future);
    free(fit.fitted.at);
    free(fit.tested.at);
    return result;
}
