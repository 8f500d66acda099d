#include "kernels/cuda/uploader.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "kernels/cuda/holdings.h"

int uploader_open(struct uploader *uploader, struct error *err)
{
    if (cuda_check(holdings_stream(&uploader->stream), "creating a stream", err) < 0)
        return -1;
    return cuda_check(holdings_pinned_memory((void **)&uploader->staging, UPLOAD_STAGING_BYTES),
                      "pinning the upload buffer", err);
}

void uploader_close(struct uploader *uploader)
{
    holdings_give_back(uploader->stream);
    holdings_give_back(uploader->staging);
}

void upload_begin(struct uploader *uploader, void *destination)
{
    uploader->destination = destination;
    uploader->filled = 0;
    uploader->result = cudaSuccess;
}

static void flush(struct uploader *uploader)
{
    if (uploader->result == cudaSuccess)
        uploader->result =
            cudaMemcpyAsync(uploader->destination, uploader->staging, uploader->filled,
                            cudaMemcpyHostToDevice, uploader->stream);
    if (uploader->result == cudaSuccess)
        uploader->result = cuda_await(uploader->stream, 5 * NS_PER_S);
    uploader->destination += uploader->filled;
    uploader->filled = 0;
}

void *upload_next(struct uploader *uploader, size_t bytes)
{
    if (uploader->filled + bytes > UPLOAD_STAGING_BYTES)
        flush(uploader);
    uploader->filled += bytes;
    return uploader->staging + uploader->filled - bytes;
}

int upload_end(struct uploader *uploader, struct error *err)
{
    flush(uploader);
    return cuda_check(uploader->result, "uploading", err);
}

int upload_bytes(struct uploader *uploader, void *to, const void *from, size_t bytes,
                 struct error *err)
{
    upload_begin(uploader, to);
    for (size_t done = 0; done < bytes; done += UPLOAD_STAGING_BYTES) {
        size_t count = min_size(UPLOAD_STAGING_BYTES, bytes - done);
        memcpy(upload_next(uploader, count), (const char *)from + done, count);
    }
    return upload_end(uploader, err);
}

int upload_fill(struct uploader *uploader, void *to, int byte, size_t bytes, struct error *err)
{
    upload_begin(uploader, to);
    for (size_t done = 0; done < bytes; done += UPLOAD_STAGING_BYTES) {
        size_t count = min_size(UPLOAD_STAGING_BYTES, bytes - done);
        memset(upload_next(uploader, count), byte, count);
    }
    return upload_end(uploader, err);
}
