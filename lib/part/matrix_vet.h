/* Refuses a matrix that fits its input, but may not be read or stored as its maker meant. */
#ifndef LIB_PART_MATRIX_VET_H
#define LIB_PART_MATRIX_VET_H

#include "lib/part/multiply.h"

/* For the `vet` of a part whose first job is its multiply. `matrix` is as for multiply_init. */
int matrix_vet(const struct part *part, const struct part_setup *setup, const char *matrix,
               struct error *err);

#endif
