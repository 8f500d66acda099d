/* The table of linear algebra on the CPU, through OpenBLAS and LAPACKE. Not for the daemon. */
#ifndef TOOLS_INVERSE_LAPACK_H
#define TOOLS_INVERSE_LAPACK_H

#include "tools/inverse/algebra.h"

/* Above these sizes the workspaces, of 2n² and 4n² elements, overflow LAPACK's 32-bit counts. */
enum { LAPACK_EIGEN_SIZE_MAX = 32000, LAPACK_SVD_SIZE_MAX = 23000 };

extern const struct algebra lapack_algebra;

/*
 * Replaces a symmetric float64 matrix, of which the lower triangle is read, by its eigenvectors.
 * `values` gets the eigenvalues, the largest first.
 */
int lapack_symmetric_eigen(struct block matrix, double *values, struct error *err);

#endif
