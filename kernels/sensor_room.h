/* How a team's memory is divided for a task (sensor_order.h). The host sizes the tasks by it. */
#ifndef KERNELS_SENSOR_ROOM_H
#define KERNELS_SENSOR_ROOM_H

#include "kernels/sensor_math.h"
#include "kernels/sensor_order.h"

enum {
    /* A block is fetched in whole lines of the bus, so it may begin anywhere in the first. */
    BUS_LINE = 128,
    BLOCK_RAW_FLOATS = BLOCK_PIXELS + 2 * BUS_LINE / sizeof(float),
    BLOCK_TASK_FLOATS = BLOCK_RAW_FLOATS + 2 * BLOCK_PIXELS + BLOCK_LANES,
    /* The shifts along a row that a thread tries at once, and its sums for them. */
    SHIFTS_AT_ONCE = 5,
    COLUMN_SUMS = SHIFTS_AT_ONCE + 2,
};

/* What is known of a window between the steps of a correlation. */
struct correlation_state {
    struct best_shift best;
    struct template_shift shift;
    int place; /* of the best shift */
    float mean;
};

/* Places in floats, for `count` windows. The patterns come first, and may stay for the next task.
 */
struct window_room {
    unsigned pixels, stride; /* from one window's pixels to the next */
    unsigned windows, columns, sums, overlaps, states, end;
};

SCALAR_MATH struct window_room window_room(const struct sensor_on_card *sensor, unsigned count)
{
    const unsigned width = sensor->width.value, area = width * (unsigned)sensor->search.height;
    const unsigned down = sensor->shifts_down.value, across = 2 * sensor->search.reach_x + 1;
    const unsigned correlated = sensor->correlates ? count : 0;
    struct window_room room;
    room.pixels = (sensor->own_patterns ? count : 1) * sensor->pattern_floats;
    /* Neighbouring columns then lie in neighbouring banks, from one window to the next too. */
    room.stride = area + (width - area) % 32;
    room.windows = room.pixels + count * room.stride;
    room.columns = room.windows + count * (unsigned)(sizeof(struct card_window) / sizeof(float));
    room.sums = room.columns + 3 * count * width;
    room.overlaps = room.sums + correlated * COLUMN_SUMS * (down > 2 ? down : 2) * width;
    room.states = room.overlaps + correlated * 3 * down * across;
    room.end =
        room.states + correlated * (unsigned)(sizeof(struct correlation_state) / sizeof(float));
    return room;
}

#endif
