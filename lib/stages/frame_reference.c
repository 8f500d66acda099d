#include "lib/stages/frame_reference.h"

#include <stdlib.h>
#include <string.h>

static void swap(float **a, float **b)
{
    float *held = *a;
    *a = *b;
    *b = held;
}

/*
 * A reference that sums to 0 has not been taken yet, and counts for nothing. An offset moves light
 * about, so one that takes most of it away is a mistake, which dividing would make large.
 */
static bool has_usable_sum(const struct frame_reference *reference)
{
    double base = reference->sums[REFERENCE_BASE], offset = reference->sums[REFERENCE_OFFSET];
    return !reference->normalize || base == 0 || (base > 0 && offset > -base / 2);
}

static bool combine(struct frame_reference *reference)
{
    if (!has_usable_sum(reference))
        return false;
    double base = reference->sums[REFERENCE_BASE];
    double factor = !reference->normalize ? reference->factor
                    : base > 0 ? reference->factor / (base + reference->sums[REFERENCE_OFFSET])
                               : 0;
    const struct elementwise *kernels = reference->pixels->kernels;
    const float *offset = reference->parts[REFERENCE_OFFSET];
    float *fresh = reference->spare_values;
    size_t length = reference->pixels->length;
    if (offset)
        kernels->scale(offset, (float)-factor, NULL, fresh, length, INTO_CACHE);
    if (!kernels->scale(reference->parts[REFERENCE_BASE], (float)factor, offset ? fresh : NULL,
                        fresh, length, INTO_CACHE))
        return false;
    swap(&reference->values, &reference->spare_values);
    return true;
}

bool frame_reference_set(struct frame_reference *reference, enum reference_part part,
                         const float *image)
{
    double old_sum = reference->sums[part];
    reference->sums[part] =
        pixels_select(reference->pixels, image, reference->weight, reference->spare_part);
    swap(&reference->parts[part], &reference->spare_part);
    if (combine(reference))
        return true;
    swap(&reference->parts[part], &reference->spare_part);
    reference->sums[part] = old_sum;
    return false;
}

int frame_reference_init(struct frame_reference *reference, const struct pixels *pixels,
                         const struct pixel_arrays *arrays, const struct reference_setup *setup,
                         struct error *err)
{
    static const char *const keys[] = {"reference", "reference_offset"};
    bool offset = setup->parts[REFERENCE_OFFSET];
    *reference = (struct frame_reference){
        .values = padded_alloc(pixels->length),
        .pixels = pixels,
        .sources = {setup->parts[REFERENCE_BASE], setup->parts[REFERENCE_OFFSET]},
        .weight = setup->weight ? padded_copy(setup->weight, pixels->count) : NULL,
        .factor = setup->factor,
        .normalize = setup->normalize,
        .parts = {padded_alloc(pixels->length), offset ? padded_alloc(pixels->length) : NULL},
        .spare_part = padded_alloc(pixels->length),
        .spare_values = padded_alloc(pixels->length),
    };
    if (!reference->values || (setup->weight && !reference->weight) ||
        !reference->parts[REFERENCE_BASE] || (offset && !reference->parts[REFERENCE_OFFSET]) ||
        !reference->spare_part || !reference->spare_values)
        return fail_memory(err);
    for (size_t part = 0; part < REFERENCE_PARTS; part++) {
        if (pixels_check_finite(arrays, keys[part], setup->parts[part], err) < 0)
            return -1;
        if (setup->parts[part])
            reference->sums[part] = pixels_select(pixels, setup->parts[part], reference->weight,
                                                  reference->parts[part]);
    }
    if (!has_usable_sum(reference))
        return fail_input(err,
                          "%s.normalize_reference: over the mask, reference sums to %g and "
                          "reference_offset to %g, which leaves too little to divide by; take the "
                          "reference again",
                          arrays->name, reference->sums[REFERENCE_BASE],
                          reference->sums[REFERENCE_OFFSET]);
    if (!combine(reference))
        return fail_input(err, "%s.reference times reference_scale overflows float32",
                          arrays->name);
    return 0;
}

void frame_reference_release(struct frame_reference *reference)
{
    free(reference->values);
    free(reference->weight);
    free(reference->parts[REFERENCE_BASE]);
    free(reference->parts[REFERENCE_OFFSET]);
    free(reference->spare_part);
    free(reference->spare_values);
}
