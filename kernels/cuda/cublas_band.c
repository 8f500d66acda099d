#include "kernels/cuda/cublas_band.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/spin_deadline.h"
#include "base/spread.h"

int cublas_band_open(struct cublas_band *band, const struct band_spec *spec, struct error *err)
{
    band->spec = *spec;
    if (cuda_check(cudaSetDevice(spec->card), "opening the card", err) < 0 ||
        exchange_open(&band->exchange, spec, err) < 0 || uploader_open(&band->uploader, err) < 0)
        return -1;
    return gemv_open(&band->gemv, spec->rows, spec->max_columns, spec->x, err);
}

void cublas_band_halt(void *handle)
{
    struct cublas_band *band = handle;
    if (band->gemv.frames.stream)
        cuda_halt(band->spec.card, band->gemv.frames.stream);
    if (band->uploader.stream)
        cuda_halt(band->spec.card, band->uploader.stream);
}

bool cublas_band_close(struct cublas_band *band)
{
    if (!cuda_can_free_on(band->spec.card))
        return false;
    gemv_close(&band->gemv);
    uploader_close(&band->uploader);
    return exchange_close(&band->exchange);
}

static enum storage storage_of(struct gemv_variant variant)
{
    return variant.by_rows ? STORAGE_ROWS : STORAGE_COLUMNS;
}

enum storage cublas_band_storage(const void *handle)
{
    return storage_of(((const struct cublas_band *)handle)->variant);
}

/* Frames come with pauses between them, which changes what is fastest, so the trial pauses too. */
static int time_variant(struct cublas_band *band, const struct cublas_trial *trial, float *y,
                        double *median, struct error *err)
{
    enum { RUNS = 21 };
    double times[RUNS];
    band->warm = false;
    for (size_t run = 0; run < RUNS; run++) {
        int64_t time_ns = 0;
        clock_spin_until(clock_now_ns() + 200 * NS_PER_US);
        const char *failure = trial->frame(band, y, &time_ns);
        if (failure)
            return fail_runtime(err, "trying cuBLAS: %s", failure);
        times[run] = (double)time_ns;
    }
    *median = spread_of(times, RUNS).p50;
    return 0;
}

/* The variants take turns, so that a busy moment on the host does not decide. */
int cublas_band_choose(struct cublas_band *band, const struct cublas_trial *trial,
                       struct error *err)
{
    enum { ROUNDS = 4 };
    const struct band_spec *spec = &band->spec;
    float *y = calloc(spec->rows, sizeof *y);
    if (!y)
        return fail_memory(err);
    memset(spec->x, GEMV_FILL_BYTE, spec->x_bytes);
    double best = INFINITY, median;
    int result = 0;
    for (size_t turn = 0; turn < ROUNDS * trial->variants && result == 0; turn++) {
        struct gemv_variant variant = gemv_variants[turn % trial->variants];
        if (spec->storage != STORAGE_ANY && spec->storage != storage_of(variant))
            continue;
        result = trial->prepare(band, variant, err);
        if (result == 0 && (result = time_variant(band, trial, y, &median, err)) == 0 &&
            median < best) {
            best = median;
            band->variant = variant;
        }
    }
    memset(spec->x, UNSET_BYTE, spec->x_bytes);
    band->warm = false;
    free(y);
    return result;
}

static void upload_line(struct uploader *uploader, const struct matrix_view *view, bool is_row,
                        size_t line)
{
    const size_t length = gemv_stride(is_row ? view->columns : view->rows), piece = 4096;
    for (size_t first = 0; first < length; first += piece) {
        size_t count = min_size(piece, length - first);
        float *out = upload_next(uploader, count * sizeof(float));
        (is_row ? matrix_read : matrix_read_column)(view, line, first, count, out);
    }
}

int cublas_band_upload(struct cublas_band *band, int slot, const struct matrix_view *view,
                       struct error *err)
{
    if (cuda_check(cudaSetDevice(band->spec.card), "opening the card", err) < 0)
        return -1;
    bool by_rows = band->variant.by_rows;
    upload_begin(&band->uploader, band->gemv.matrices[slot]);
    for (size_t i = 0; i < (by_rows ? view->rows : view->columns); i++)
        upload_line(&band->uploader, view, by_rows, i);
    return upload_end(&band->uploader, err);
}

const char *cublas_band_submit(const struct cublas_band *band, const struct gemv_call *call)
{
    cudaError_t result = cudaSetDevice(band->spec.card);
    return result ? cudaGetErrorString(result) : gemv_submit(&band->gemv, call);
}

const char *cublas_band_collect(struct cublas_band *band, const struct exchange *from, float *y)
{
    struct spin_deadline deadline = {.left_ns =
                                         band->warm ? from->limit_ns : EXCHANGE_FIRST_LIMIT_NS};
    band->warm = true;
    for (size_t done = 0; (done = exchange_collect(from, done, y)) < from->rows;) {
        if (spin_deadline_passed(&deadline)) {
            cudaError_t result = cudaStreamQuery(band->gemv.frames.stream);
            return result && result != cudaErrorNotReady ? cudaGetErrorString(result)
                                                         : "the card stopped answering";
        }
    }
    return NULL;
}
