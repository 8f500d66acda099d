/*
 * A cascade of second-order sections on each mode's error, computed as SciPy's sosfilt does. Its
 * array is [6, sections] for all modes alike, or [6, sections, modes].
 *
 * Create and free it on a control thread. The rest is real-time safe, for one thread at a time.
 */
#ifndef LIB_CONTROL_ERROR_FILTER_H
#define LIB_CONTROL_ERROR_FILTER_H

#include <stdbool.h>

#include "base/error.h"
#include "shm/shape.h"

enum { FILTER_SECTIONS_MAX = 16 };

/* (b0 + b1/z + b2/z²)/(1 + a1/z + a2/z²). */
struct section {
    float b0, b1, b2, a1, a2;
};

static inline bool sections_equal(struct section a, struct section b)
{
    return a.b0 == b.b0 && a.b1 == b.b1 && a.b2 == b.b2 && a.a1 == b.a1 && a.a2 == b.a2;
}

struct error_filter;

/* Keeps no pointer into `sos`. A mode whose gain is 0 is not filtered, so nothing builds up there.
 */
struct error_filter *error_filter_create(const float *sos, struct shape shape, size_t modes,
                                         const float *gain, struct error *err);
void error_filter_free(struct error_filter *filter);

size_t error_filter_length(const struct error_filter *filter);
/* Copies those of a mode's sections that change the error, and returns how many there are. */
size_t error_filter_sections(const struct error_filter *filter, size_t mode,
                             struct section sections[FILTER_SECTIONS_MAX]);

/* The output for these errors, with no change of state. Both are padded. */
void error_filter_run(const struct error_filter *filter, const float *errors, float *out);
/* The error for which that gives a mode this output. It is not finite if there is none. */
float error_filter_input_for(const struct error_filter *filter, size_t mode, float output);
/* Takes the errors into the state. It overwrites them. */
void error_filter_advance(struct error_filter *filter, float *errors);
void error_filter_clear(struct error_filter *filter);
void error_filter_clear_mode(struct error_filter *filter, size_t mode);

/* A section that has not changed carries on. Any other starts from rest. */
void error_filter_inherit(struct error_filter *filter, const struct error_filter *from);
/* The state: two vectors for each section. */
size_t error_filter_state_size(const struct error_filter *filter);
void error_filter_save(const struct error_filter *filter, float *state);
void error_filter_restore(struct error_filter *filter, const float *state);

#endif
