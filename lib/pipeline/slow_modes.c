#include "lib/pipeline/slow_modes.h"

#include <math.h>
#include <stdlib.h>

/*
 * In a least-squares matrix, a sensor's share of a row's squares is its share of the feedback. A
 * faster sensor that has more than the rest of this keeps the mode from ringing.
 */
static const double SLOW_SHARE = 0.9;

static uint8_t slow_sensor_of(const float *row, const struct sensor *sensors, size_t sensor_count)
{
    double all = 0, most = 0;
    size_t found = 0;
    for (size_t i = 0; i < sensor_count; i++) {
        const float *weights = row + sensors[i].first_column;
        double squares = 0;
        for (size_t column = 0; column < sensors[i].last->form.count; column++)
            squares += (double)weights[column] * weights[column];
        all += squares;
        if (sensors[i].input->sync == INPUT_SYNC_LATEST && squares > most) {
            most = squares;
            found = i + 1;
        }
    }
    return most >= SLOW_SHARE * all ? (uint8_t)found : 0;
}

int slow_modes_find(struct slow_modes *slow, const struct sensor *sensors, size_t sensor_count,
                    const struct weights *matrix, const struct slow_modes *previous,
                    struct error *err)
{
    bool any = false;
    for (size_t i = 0; i < sensor_count; i++)
        any |= sensors[i].input->sync == INPUT_SYNC_LATEST;
    if (!any)
        return 0;
    const struct matrix_view *view = &matrix->view;
    *slow = (struct slow_modes){matrix, calloc(view->rows, 1), calloc(view->rows, sizeof(float))};
    float *row = padded_alloc(view->columns);
    bool allocated = slow->sensors && slow->periods && row;
    bool known = previous && previous->matrix == matrix;
    for (size_t mode = 0; allocated && mode < view->rows; mode++) {
        if (!known)
            matrix_read(view, mode, 0, view->columns, row);
        slow->sensors[mode] =
            known ? previous->sensors[mode] : slow_sensor_of(row, sensors, sensor_count);
        slow->periods[mode] = slow->sensors[mode] > 0;
    }
    free(row);
    return allocated ? 0 : fail_memory(err);
}

void slow_modes_release(struct slow_modes *slow)
{
    free(slow->sensors);
    free(slow->periods);
}

size_t slow_modes_count(const struct slow_modes *slow)
{
    return slow->matrix ? slow->matrix->view.rows : 0;
}

void slow_modes_set_periods(const struct slow_modes *slow, const double *periods)
{
    for (size_t mode = 0; mode < slow_modes_count(slow); mode++)
        if (slow->sensors[mode])
            slow->periods[mode] = (float)fmax(periods[slow->sensors[mode] - 1], 1);
}
