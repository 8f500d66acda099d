#include "lib/io/axes.h"

int axes_to_shape(const size_t *lengths, size_t count, struct shape *shape, struct error *err)
{
    size_t longer = 0;
    for (size_t axis = 0; axis < count; axis++)
        longer += lengths[axis] != 1;
    if (longer > SHAPE_MAX_AXES)
        return fail_input(err, "the image has %zu axes longer than 1; the limit is 3", longer);
    *shape = (struct shape){0, {1, 1, 1}};
    size_t room_for_ones = SHAPE_MAX_AXES - longer;
    for (size_t axis = 0; axis < count; axis++) {
        if (lengths[axis] == 1 && room_for_ones == 0)
            continue;
        room_for_ones -= lengths[axis] == 1;
        shape->size[shape->axes++] = lengths[axis];
    }
    return shape_check(*shape, err);
}

int axes_check(struct shape a, const char *a_source, struct shape b, const char *b_source,
               struct error *err)
{
    struct shape first = shape_2d(a.size[0], a.size[1]), second = shape_2d(b.size[0], b.size[1]);
    if (!shape_is_image(first) || !shape_is_image(second) || shape_equal(first, second) ||
        shape_count(first) != shape_count(second))
        return 0;
    return fail_input(err,
                      "%s %s %s, but %s %s %s; transpose the one whose axes are swapped, or "
                      "reshape it if its values are in the right order",
                      a_source, a.size[2] > 1 ? "has slices of" : "is", shape_text(first).text,
                      b_source, b.size[2] > 1 ? "has slices of" : "is", shape_text(second).text);
}
