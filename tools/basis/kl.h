/* Karhunen-Loève modes: those that take the most of the turbulence's variance, for their number. */
#ifndef TOOLS_BASIS_KL_H
#define TOOLS_BASIS_KL_H

#include "tools/basis/influence.h"

struct kl_settings {
    size_t modes;       /* 0: all */
    double outer_scale; /* in pupil diameters; 0: none */
    struct calculator *calculator;
};

/* Variances are of the phase in rad², where r₀ equals the pupil's diameter. */
struct kl_basis {
    struct array commands;  /* float64 [masters, modes] */
    struct array variances; /* float64 [modes] */
    double total_variance;  /* over the pupil, without piston */
};

/*
 * The modes are orthogonal, of mean 0 and of rms 1: over the masters, or as surfaces over the pupil
 * if `influence` is not NULL. The arrays in `influence` are freed. Free both arrays after a
 * failure too.
 */
int kl_make(struct kl_basis *basis, const struct points *masters, struct influence *influence,
            const struct kl_settings *settings, struct error *err);

#endif
