#include "lib/io/mask.h"

#include <math.h>

#include "lib/util/log.h"

static void *element(const struct array *array, size_t index)
{
    return (char *)array->data + index * element_size(array->type);
}

static double value_at(const struct array *array, size_t index)
{
    double value;
    elements_convert(&value, ELEMENT_F64, element(array, index), array->type, 1);
    return value;
}

/*
 * A mask may also hold weights, of either sign. An index map differs from weights in that it has
 * only whole numbers from -1 up, at most one 0 and one 1, and enough numbers for all elements in
 * use.
 */
bool mask_is_index_map(const struct array *mask)
{
    if (!element_is_real(mask->type))
        return false;
    size_t used = 0, zeros = 0, ones = 0;
    double largest = -1;
    for (size_t i = 0; i < mask->count; i++) {
        double value = value_at(mask, i);
        if (!isfinite(value) || value < -1 || value != floor(value))
            return false;
        used += value >= 0;
        zeros += value == 0;
        ones += value == 1;
        largest = fmax(largest, value);
    }
    return used > 1 && used < mask->count && zeros <= 1 && ones <= 1 && (double)used <= largest + 1;
}

void mask_make_plain(struct array *mask, const char *source)
{
    if (!mask_is_index_map(mask))
        return;
    bool rising = true;
    double last = -1;
    for (size_t i = 0; i < mask->count; i++) {
        double number = value_at(mask, i), used = number >= 0;
        if (number >= 0) {
            rising = rising && number > last;
            last = number;
        }
        elements_convert(element(mask, i), mask->type, &used, ELEMENT_F64, 1);
    }
    if (!rising)
        log_warning("%s numbers its elements in another order than row by row; they are taken row "
                    "by row, so a matrix in the order of the numbers does not fit",
                    source);
}
