/* What the cuBLAS engine and the benchmark's baseline have in common. */
#ifndef KERNELS_CUDA_CUBLAS_BAND_H
#define KERNELS_CUDA_CUBLAS_BAND_H

#include "kernels/cuda/exchange.h"
#include "kernels/cuda/gemv.h"
#include "kernels/cuda/uploader.h"

/* The first member of either's handle. It starts zeroed. */
struct cublas_band {
    struct band_spec spec;
    bool warm;
    struct gemv gemv;
    struct gemv_variant variant;
    struct exchange exchange;
    struct uploader uploader;
};

/* Halt and close it even after a failure. */
int cublas_band_open(struct cublas_band *band, const struct band_spec *spec, struct error *err);
/* These two are as in struct backend. */
void cublas_band_halt(void *handle);
enum storage cublas_band_storage(const void *handle);
/* Returns as a backend's `close` does, but does not free the band. */
bool cublas_band_close(struct cublas_band *band);

/* What a trial does to a band. */
struct cublas_trial {
    size_t variants; /* the first so many of gemv_variants */
    int (*prepare)(void *handle, struct gemv_variant variant, struct error *err);
    /* Runs a frame, rests, and gives the time that counts. */
    const char *(*frame)(void *handle, float *y, int64_t *time_ns);
};

/* Sets band->variant to the fastest. It borrows x, so no frame may have begun. */
int cublas_band_choose(struct cublas_band *band, const struct cublas_trial *trial,
                       struct error *err);
/* As band->variant stores it. */
int cublas_band_upload(struct cublas_band *band, int slot, const struct matrix_view *view,
                       struct error *err);

/* The band's own thread. Both return NULL, or what went wrong. */
const char *cublas_band_submit(const struct cublas_band *band, const struct gemv_call *call);
const char *cublas_band_collect(struct cublas_band *band, const struct exchange *from, float *y);

#endif
