/*
 * Zernike polynomials and Fourier waves, made orthogonal over any points by Gram-Schmidt: each mode
 * is a term of the series, less its parts along piston and the modes before it.
 */
#ifndef TOOLS_BASIS_SERIES_H
#define TOOLS_BASIS_SERIES_H

#include "tools/basis/influence.h"

enum series_kind { SERIES_ZERNIKE, SERIES_FOURIER };

struct term {
    long noll; /* of a Zernike polynomial; 0 for a wave */
    long x, y; /* a wave's cycles across the points' width and height */
    bool sine;
    double frequency; /* cycles a pitch */
};

struct series_basis {
    struct array commands; /* float64 [masters, modes] */
    struct term *terms;    /* of each mode; release them with free() */
    size_t skipped;        /* terms that added nothing to the modes before them */
};

/*
 * The modes are orthogonal, of mean 0 and of rms 1: over the masters, or as surfaces over the pupil
 * if `influence` is not NULL. Each term is then first replaced by the mirror's best fit to it.
 * `modes` must be below the number of masters, and 0 asks for all. Free the result after a failure
 * too.
 */
int series_make(struct series_basis *basis, enum series_kind kind, const struct points *masters,
                const struct influence *influence, size_t modes, struct error *err);

#endif
