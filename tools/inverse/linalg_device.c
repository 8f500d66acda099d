#include "tools/inverse/linalg_device.h"

#include <float.h>
#include <limits.h>
#include <math.h>

#include "base/memory.h"
#include "lib/device/cuda.h"
#include "tools/cuda/module.h"
#include "tools/inverse/lapack.h"

/*
 * The staging block is large enough for gemm to run at full speed and for threads to pay off, and
 * yet small beside a large matrix.
 */
enum { STAGING_ELEMENTS = 4 << 20, STAGING_ROWS_MIN = 512, STAGING_ROWS_MAX = 65536 };
/*
 * A matrix is safe to square without scaling if its largest value lies between 2^−SAFE_EXPONENT and
 * 2^SAFE_EXPONENT.
 */
enum { SAFE_EXPONENT = 20 };

int linalg_device_open(struct linalg_device *linalg, struct device_id device, bool single,
                       struct error *err)
{
    *linalg = (struct linalg_device){&lapack_algebra, .single = single, .staging.host = true};
    if (device.kind == DEVICE_CUDA) {
        struct card card;
        if (cuda_card(device.index, &card, err) < 0)
            return -1;
        linalg->algebra = cuda_tools_table("aortc_cuda_algebra", err);
        if (!linalg->algebra)
            return -1;
    }
    linalg->context = linalg->algebra->open(device.index, single, err);
    return linalg->context ? 0 : -1;
}

void linalg_device_close(struct linalg_device *linalg)
{
    if (!linalg->context)
        return;
    linalg_device_release(linalg, &linalg->staging);
    linalg_device_release(linalg, &linalg->band);
    linalg->algebra->close(linalg->context);
    linalg->context = NULL;
}

void linalg_device_release(struct linalg_device *linalg, struct buffer *buffer)
{
    if (buffer->block.data)
        linalg->algebra->release(buffer->block.data, buffer->host);
    *buffer = (struct buffer){.host = buffer->host};
}

int linalg_device_reserve(struct linalg_device *linalg, struct buffer *buffer, size_t rows,
                          size_t columns, struct error *err)
{
    if (rows > INT_MAX || columns > INT_MAX)
        return fail_input(err, "a matrix may have at most %d rows and columns", INT_MAX);
    size_t bytes = rows * columns * real_size(linalg->single);
    if (bytes > buffer->bytes) {
        linalg_device_release(linalg, buffer);
        buffer->block.data = linalg->algebra->allocate(bytes, buffer->host, err);
        if (!buffer->block.data)
            return -1;
        buffer->bytes = bytes;
    }
    buffer->block = (struct block){buffer->block.data, rows, columns, rows};
    return 0;
}

static size_t band_height(const struct placement *placement)
{
    size_t rows = max_size(STAGING_ELEMENTS / placement->columns.count, STAGING_ROWS_MIN);
    return min_size(min_size(round_up(rows, 16), STAGING_ROWS_MAX), placement->rows.count);
}

static struct block rows_of(const struct linalg_device *linalg, struct block block, size_t first,
                            size_t count)
{
    return (struct block){(char *)block.data + first * real_size(linalg->single), count,
                          block.columns, block.stride};
}

static int upload_scaled(struct linalg_device *linalg, struct block to,
                         const struct placement *from, double scale, double *largest,
                         struct error *err)
{
    size_t height = band_height(from);
    if (linalg_device_reserve(linalg, &linalg->staging, height, to.columns, err) < 0)
        return -1;
    for (size_t first = 0; first < to.rows; first += height) {
        size_t count = min_size(height, to.rows - first);
        struct block staged = rows_of(linalg, linalg->staging.block, 0, count);
        *largest = fmax(*largest, placement_gather(from, first, staged, linalg->single, scale));
        if (isinf(*largest))
            return placement_refuse_nonfinite(from, err);
        if (linalg->algebra->copy(linalg->context, rows_of(linalg, to, first, count), staged, err) <
            0)
            return -1;
    }
    return 0;
}

int linalg_device_upload(struct linalg_device *linalg, struct buffer *buffer,
                         const struct placement *from, double *scale, struct error *err)
{
    double largest = 0;
    if (linalg_device_reserve(linalg, buffer, from->rows.count, from->columns.count, err) < 0 ||
        upload_scaled(linalg, buffer->block, from, 1, &largest, err) < 0)
        return -1;
    *scale = largest > 0;
    if (largest == 0 || fabs(log2(largest)) <= SAFE_EXPONENT)
        return 0;
    *scale = ldexp(1, -ilogb(fmax(largest, DBL_MIN)));
    return upload_scaled(linalg, buffer->block, from, *scale, &largest, err);
}

int linalg_device_download(struct linalg_device *linalg, const struct placement *to,
                           struct block left, const struct block *right, double scale,
                           struct error *err)
{
    const struct algebra *algebra = linalg->algebra;
    size_t height = band_height(to), columns = to->columns.count;
    double most = dense_is_single(to->array) ? FLT_MAX : DBL_MAX;
    if (linalg_device_reserve(linalg, &linalg->staging, height, columns, err) < 0 ||
        (right && linalg_device_reserve(linalg, &linalg->band, height, columns, err) < 0))
        return -1;
    for (size_t first = 0; first < left.rows; first += height) {
        size_t count = min_size(height, left.rows - first);
        struct block staged = rows_of(linalg, linalg->staging.block, 0, count);
        struct block part = rows_of(linalg, left, first, count);
        struct block band = right ? rows_of(linalg, linalg->band.block, 0, count) : part;
        if ((right && algebra->multiply(linalg->context, band, part, *right, 0, 0, err) < 0) ||
            algebra->copy(linalg->context, staged, band, err) < 0)
            return -1;
        if (!(placement_scatter(to, first, staged, linalg->single, scale) * scale <= most))
            return fail_input(err, "the result overflows %s; rescale the input or raise the cutoff",
                              element_name(to->array->type));
    }
    return 0;
}
