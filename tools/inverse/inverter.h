/*
 * Pseudo-inverses of a matrix A of M sensor rows and N actuator columns (see dense.h), on the CPU
 * or a card. Buffers are kept from one matrix to the next. One thread uses an inverter.
 */
#ifndef TOOLS_INVERSE_INVERTER_H
#define TOOLS_INVERSE_INVERTER_H

#include "lib/device/device_id.h"
#include "tools/inverse/dense.h"

enum inverse_method { INVERSE_AUTO, INVERSE_SVD, INVERSE_EIGEN, INVERSE_POLAR };

struct inverse_settings {
    enum inverse_method method;
    struct device_id device;
    bool single;      /* compute in float32 */
    double cutoff;    /* keep the σ strictly above cutoff·σ₀ */
    size_t max_modes; /* 0: no limit */
    double damping;   /* invert σ as σ/(σ² + (damping·σ₀)² + noise²) */
    double noise;
    const struct array *sensor_mask, *actuator_mask; /* or NULL; must outlive the inverter */
};

/* Valid until the next decomposition. */
struct spectrum {
    enum inverse_method method; /* never INVERSE_AUTO */
    size_t rows, columns;       /* after the masks */
    size_t count, kept;         /* singular values, and how many of them are inverted */
    const double *values;       /* strongest first */
    double cutoff;              /* the settings', or the floor over σ₀ if that is higher */
    size_t above_noise;         /* how many of them exceed the settings' noise */
    char warning[256];          /* why the result may be inaccurate, or empty */
};

struct inverter;

const char *inverse_method_name(enum inverse_method method);

struct inverter *inverter_open(const struct inverse_settings *settings, struct error *err);
/* NULL is allowed. */
void inverter_close(struct inverter *inverter);

/* From now on, singular values up to `floor` are dropped, whatever the cutoff. */
void inverter_set_floor(struct inverter *inverter, double floor);

/*
 * Takes its own copy of `a`. Refuses a matrix that is all zero, or that is not finite where the
 * masks keep it.
 */
const struct spectrum *inverter_decompose(struct inverter *inverter, const struct array *a,
                                          struct error *err);

/*
 * The functions below follow a decomposition, in any order, and fill the caller's arrays. Elements
 * that are masked become 0.
 */

/* The transpose of A⁺, so of A's size. It may overwrite A. */
int inverter_inverse(struct inverter *inverter, struct array *inverse, struct error *err);
/* A⁺·F, [N, K], for an F of M rows and K columns, without forming A⁺. */
int inverter_solve(struct inverter *inverter, const struct array *f, struct array *solution,
                   struct error *err);
/* Vᵀ, [count, N]: pixel (i, j) is component j of right singular vector i. */
int inverter_right_vectors(struct inverter *inverter, struct array *vt, struct error *err);

#endif
