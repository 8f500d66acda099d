/* Puts a matrix on the card in the tiles that kernels/cuda/resident_kernel.h describes. */
#ifndef KERNELS_CUDA_RESIDENT_PACK_H
#define KERNELS_CUDA_RESIDENT_PACK_H

#include "kernels/arrival.h"
#include "kernels/cuda/uploader.h"

/* `matrix` and `scales` are device memory, with room for whole groups of rows. */
int resident_pack(struct uploader *uploader, const struct matrix_view *view,
                  enum precision precision, void *matrix, float *scales, struct error *err);
/* Sets `sliced` if its segments arrive in several waves, and then puts their order on the card. */
int resident_pack_order(struct uploader *uploader, const struct matrix_view *view,
                        struct arrival *order, bool *sliced, struct error *err);

#endif
