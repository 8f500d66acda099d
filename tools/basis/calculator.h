/* Products and decompositions of float64 matrices that lie on the host, on the CPU or on a card. */
#ifndef TOOLS_BASIS_CALCULATOR_H
#define TOOLS_BASIS_CALCULATOR_H

#include "tools/inverse/linalg_device.h"

/* A card holds one matrix in each room. calculator_multiply() and _decompose() reuse them. */
enum room { ROOM_RESULT, ROOM_LEFT, ROOM_RIGHT, ROOM_SPARE, ROOMS };

struct calculator {
    struct linalg_device linalg;
    bool on_card;
    struct buffer rooms[ROOMS];
};

int calculator_open(struct calculator *calculator, struct device_id device, struct error *err);
/* Harmless after a failure to open, and for a zeroed calculator. */
void calculator_close(struct calculator *calculator);

/* As dense_multiply() and lapack_symmetric_eigen(). */
int calculator_multiply(struct calculator *calculator, struct block product, struct block left,
                        struct block right, unsigned how, struct error *err);
int calculator_decompose(struct calculator *calculator, struct block matrix, double *values,
                         struct error *err);

/*
 * For work that keeps a matrix on the device: gives the block that `linalg` may use in place of
 * `host`, and later brings the result back. The CPU works on the host's own memory.
 */
int calculator_lend(struct calculator *calculator, enum room room, struct block host,
                    struct block *lent, struct error *err);
int calculator_fetch(const struct calculator *calculator, struct block host, struct block lent,
                     struct error *err);

#endif
