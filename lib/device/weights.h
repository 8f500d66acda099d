/*
 * The matrix of a multiply: an array read in a layout, less the columns of dropped pixels, and its
 * copy on the devices. Generations share it for as long as it is unchanged. For control threads,
 * one at a time.
 */
#ifndef LIB_DEVICE_WEIGHTS_H
#define LIB_DEVICE_WEIGHTS_H

#include "lib/device/layout.h"
#include "lib/device/split.h"
#include "lib/io/held_array.h"

struct weights_setup {
    const char *key; /* for messages */
    struct held_array *array;
    enum layout layout;    /* as the settings say */
    enum layout preferred; /* where they do not, and both fit */
    size_t inputs;         /* before any are dropped */
    const uint32_t *kept;  /* the input behind each element of x, or NULL */
    size_t kept_count;
    const uint32_t *packed_columns; /* as in a vector_form; or NULL */
    const uint16_t *arrival;        /* for each element of x, as in a matrix_view; or NULL */
};

/* Read only, outside weights.c. */
struct weights {
    size_t references;
    struct held_array *array;
    struct reading reading;
    struct matrix_view view; /* has a column for each element of x */
    uint32_t *column_map;
    uint16_t *arrival;
    float *inverse_norms;        /* NULL until weights_inverse_norms */
    struct split_matrix *loaded; /* NULL until weights_load */
};

/* Returns another reference to `previous`, which may be NULL, if that is the same matrix. */
struct weights *weights_create(const struct weights_setup *setup, struct weights *previous,
                               struct error *err);
/* The same for a matrix that the caller has cut from `array`, with no column map and no arrival. */
struct weights *weights_create_from(struct held_array *array, const struct matrix_view *view,
                                    struct weights *previous, struct error *err);
/* The last reference unloads it from the devices. */
void weights_release(struct weights *weights);

/* 1/ν, padded, where ν is a row's squared norm over all the columns supplied; 0 where ν is. */
const float *weights_inverse_norms(struct weights *weights, struct error *err);

/* Does nothing if it is loaded already. */
int weights_load(struct weights *weights, struct split *split, struct error *err);
/* For when its split is closed, which frees what is loaded. */
void weights_forget_devices(struct weights *weights);

#endif
