/* Fills device memory piece by piece through a small pinned buffer. */
#ifndef KERNELS_CUDA_UPLOADER_H
#define KERNELS_CUDA_UPLOADER_H

#include "kernels/cuda/runtime.h"

struct uploader {
    cudaStream_t stream;
    char *staging, *destination;
    size_t filled;
    cudaError_t result;
};

/* Short bursts, so that a frame's traffic never queues long behind one. */
enum { UPLOAD_STAGING_BYTES = 1 << 20 };

int uploader_open(struct uploader *uploader, struct error *err);
void uploader_close(struct uploader *uploader);
void upload_begin(struct uploader *uploader, void *destination);
/* Room for the next `bytes`, at most UPLOAD_STAGING_BYTES, which the caller fills. */
void *upload_next(struct uploader *uploader, size_t bytes);
int upload_end(struct uploader *uploader, struct error *err);

int upload_bytes(struct uploader *uploader, void *to, const void *from, size_t bytes,
                 struct error *err);
/* In place of cudaMemset, which may be a kernel and so wait for a free multiprocessor. */
int upload_fill(struct uploader *uploader, void *to, int byte, size_t bytes, struct error *err);

#endif
