/* The table of linear algebra on a card, through cuBLAS and cuSOLVER, on the default stream. */
#include "tools/inverse/algebra.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cusolverDn.h>
#include <limits.h>
#include <stdlib.h>

#include "base/memory.h"
#include "kernels/cuda/cards.h"
#include "kernels/cuda/runtime.h"

enum { SINGLE_BAND_ROWS = 1024 };
/*
 * From about 18,920 modes on, where 6n² passes 2³¹, CuPy's users have seen gesvd give wrong values
 * and no error. Its workspace query does not show that limit.
 */
enum { GESVD_SIZE_MAX = 18900 };

struct arena {
    void *memory;
    size_t bytes;
};

struct context {
    bool single;
    cudaDataType type;
    cublasHandle_t blas;
    cusolverDnHandle_t solver;
    cusolverDnParams_t params;
    int *info;
    /* The arenas only grow, so that a repeated inverse allocates nothing. */
    struct arena vector, work, host_work;
};

union scalar {
    float single;
    double full;
};

/* The calls take the same arguments in both precisions. */
#if CUBLAS_VER_MAJOR >= 12
#define BLAS_NAME(name) name##_64
#else
#define BLAS_NAME(name) name
#endif
#define BLAS(name, ...)                                             \
    (gpu->single ? BLAS_NAME(cublasS##name)(gpu->blas, __VA_ARGS__) \
                 : BLAS_NAME(cublasD##name)(gpu->blas, __VA_ARGS__))
#define SOLVER(name, ...)                                      \
    (gpu->single ? cusolverDnS##name(gpu->solver, __VA_ARGS__) \
                 : cusolverDnD##name(gpu->solver, __VA_ARGS__))
#define SCALAR(value) scalar(gpu, &(union scalar){0}, value)
/* How the arguments of cuSOLVER's 64-bit routines end. */
#define WORKSPACE gpu->work.memory, device_bytes, gpu->host_work.memory, host_bytes, gpu->info

static const void *scalar(const struct context *gpu, union scalar *place, double value)
{
    real_set(place, gpu->single, 0, value);
    return place;
}

static int blas_outcome(cublasStatus_t status, const char *what, struct error *err)
{
    return status ? fail_runtime(err, "cuBLAS: %s: %s", what, cublasGetStatusString(status)) : 0;
}

static int solver_outcome(cusolverStatus_t status, const char *what, struct error *err)
{
    return status ? fail_runtime(err, "cuSOLVER: %s failed with status %d", what, (int)status) : 0;
}

/* Waits for a routine, which reports through device memory as well as through its status. */
static int solver_finish(struct context *gpu, cusolverStatus_t status, const char *what,
                         struct error *err)
{
    int info = 0;
    if (solver_outcome(status, what, err) < 0 ||
        cuda_check(cudaMemcpy(&info, gpu->info, sizeof info, cudaMemcpyDefault), what, err))
        return -1;
    if (info > 0)
        return fail_runtime(err, "cuSOLVER's %s did not converge; try another method", what);
    return info ? fail_runtime(err, "cuSOLVER's %s refused argument %d", what, -info) : 0;
}

static void *allocate(size_t bytes, bool host, struct error *err)
{
    void *memory = NULL;
    cudaError_t status = host ? cudaMallocHost(&memory, bytes) : cudaMalloc(&memory, bytes);
    if (status == cudaSuccess)
        return memory;
    fail_runtime(err, "CUDA: cannot allocate %zu MB on the %s: %s", bytes / 1000000,
                 host ? "host" : "card", cudaGetErrorString(status));
    return NULL;
}

static void release(void *memory, bool host)
{
    if (memory)
        (void)(host ? cudaFreeHost(memory) : cudaFree(memory));
}

static int grow(struct arena *arena, size_t bytes, bool host, struct error *err)
{
    if (bytes <= arena->bytes)
        return 0;
    release(arena->memory, host);
    arena->memory = allocate(bytes, host, err);
    arena->bytes = arena->memory ? bytes : 0;
    return arena->memory ? 0 : -1;
}

static int reserve_work(struct context *gpu, size_t device_bytes, size_t host_bytes,
                        struct error *err)
{
    return grow(&gpu->work, device_bytes, false, err) < 0
               ? -1
               : grow(&gpu->host_work, host_bytes, true, err);
}

/* Makes room for `count` values, and clears the status word, since not every routine writes it. */
static int begin_routine(struct context *gpu, size_t count, struct error *err)
{
    if (grow(&gpu->vector, count * sizeof(double), false, err) < 0)
        return -1;
    return cuda_check(cudaMemset(gpu->info, 0, sizeof *gpu->info), "clearing memory", err);
}

static void gpu_close(void *context)
{
    struct context *gpu = context;
    release(gpu->info, false);
    release(gpu->vector.memory, false);
    release(gpu->work.memory, false);
    release(gpu->host_work.memory, true);
    if (gpu->params)
        cusolverDnDestroyParams(gpu->params);
    if (gpu->solver)
        cusolverDnDestroy(gpu->solver);
    if (gpu->blas)
        cublasDestroy(gpu->blas);
    free(gpu);
}

static void *gpu_open(int card, bool single, struct error *err)
{
    struct context *gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        fail_memory(err);
        return NULL;
    }
    gpu->single = single;
    gpu->type = single ? CUDA_R_32F : CUDA_R_64F;
    if (cuda_check(cudaSetDevice(card), "choosing the card", err) == 0 &&
        blas_outcome(cublasCreate(&gpu->blas), "starting", err) == 0 &&
        solver_outcome(cusolverDnCreate(&gpu->solver), "starting", err) == 0 &&
        solver_outcome(cusolverDnCreateParams(&gpu->params), "starting", err) == 0)
        gpu->info = allocate(sizeof *gpu->info, false, err);
    if (gpu->info)
        return gpu;
    gpu_close(gpu);
    return NULL;
}

static int copy(void *context, struct block to, struct block from, struct error *err)
{
    size_t size = real_size(((struct context *)context)->single);
    return cuda_check(cudaMemcpy2D(to.data, to.stride * size, from.data, from.stride * size,
                                   from.rows * size, from.columns, cudaMemcpyDefault),
                      "copying a matrix", err);
}

static int fetch_vector(struct context *gpu, void *values, size_t count, struct error *err)
{
    return cuda_check(
        cudaMemcpy(values, gpu->vector.memory, count * real_size(gpu->single), cudaMemcpyDefault),
        "fetching the spectrum", err);
}

static int multiply(void *context, struct block product, struct block left, struct block right,
                    unsigned how, double keep, struct error *err)
{
    struct context *gpu = context;
    return blas_outcome(BLAS(gemm, how & TRANSPOSE_LEFT ? CUBLAS_OP_T : CUBLAS_OP_N,
                             how & TRANSPOSE_RIGHT ? CUBLAS_OP_T : CUBLAS_OP_N, product.rows,
                             product.columns, how & TRANSPOSE_LEFT ? left.rows : left.columns,
                             SCALAR(1), left.data, left.stride, right.data, right.stride,
                             SCALAR(keep), product.data, product.stride),
                        "gemm", err);
}

static int scale_columns(void *context, struct block to, struct block from, const void *weights,
                         struct error *err)
{
    struct context *gpu = context;
    size_t bytes = to.columns * real_size(gpu->single);
    if (grow(&gpu->vector, bytes, false, err) < 0 ||
        cuda_check(cudaMemcpy(gpu->vector.memory, weights, bytes, cudaMemcpyDefault),
                   "sending weights", err) < 0)
        return -1;
    return blas_outcome(BLAS(dgmm, CUBLAS_SIDE_RIGHT, to.rows, to.columns, from.data, from.stride,
                             gpu->vector.memory, 1, to.data, to.stride),
                        "dgmm", err);
}

/*
 * syevd sorts upward, so the negated product has the strongest first. syrk adds each element up in
 * one chain, whose rounding in float32 would hide the weak modes of a tall matrix: hence the bands.
 */
static int negated_gram(struct context *gpu, struct block a, struct block gram, struct error *err)
{
    size_t band = gpu->single ? SINGLE_BAND_ROWS : a.rows;
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    for (size_t top = 0; top < a.rows && status == CUBLAS_STATUS_SUCCESS; top += band) {
        const void *rows = (char *)a.data + top * real_size(gpu->single);
        status =
            BLAS(syrk, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_T, a.columns, min_size(band, a.rows - top),
                 SCALAR(-1), rows, a.stride, SCALAR(top > 0), gram.data, gram.stride);
    }
    return blas_outcome(status, "syrk", err);
}

static int eigen(void *context, struct block vectors, void *values, struct error *err)
{
    struct context *gpu = context;
    size_t n = vectors.columns, device_bytes = 0, host_bytes = 0;
    if (begin_routine(gpu, n, err) < 0)
        return -1;
#define SYEVD                                                                                 \
    gpu->solver, gpu->params, CUSOLVER_EIG_MODE_VECTOR, CUBLAS_FILL_MODE_LOWER, n, gpu->type, \
        vectors.data, vectors.stride, gpu->type, gpu->vector.memory, gpu->type
    if (solver_outcome(cusolverDnXsyevd_bufferSize(SYEVD, &device_bytes, &host_bytes), "syevd",
                       err) < 0 ||
        reserve_work(gpu, device_bytes, host_bytes, err) < 0 ||
        solver_finish(gpu, cusolverDnXsyevd(SYEVD, WORKSPACE), "syevd", err) < 0)
        return -1;
    return fetch_vector(gpu, values, n, err);
}

static int gram_eigen(void *context, struct block a, struct block vectors, void *values,
                      struct error *err)
{
    return negated_gram(context, a, vectors, err) < 0 ? -1 : eigen(context, vectors, values, err);
}

static int solve(void *context, struct block matrix, struct block right, struct error *err)
{
    struct context *gpu = context;
    size_t device_bytes = 0, host_bytes = 0;
    int info = 0;
#define POTRF                                                                              \
    gpu->solver, gpu->params, CUBLAS_FILL_MODE_LOWER, matrix.rows, gpu->type, matrix.data, \
        matrix.stride, gpu->type
    if (begin_routine(gpu, 1, err) < 0 ||
        solver_outcome(cusolverDnXpotrf_bufferSize(POTRF, &device_bytes, &host_bytes), "potrf",
                       err) < 0 ||
        reserve_work(gpu, device_bytes, host_bytes, err) < 0 ||
        solver_outcome(cusolverDnXpotrf(POTRF, WORKSPACE), "potrf", err) < 0 ||
        cuda_check(cudaMemcpy(&info, gpu->info, sizeof info, cudaMemcpyDefault), "potrf", err) < 0)
        return -1;
    if (info != 0)
        return fail_input(err, NOT_POSITIVE_DEFINITE);
    return solver_finish(gpu,
                         cusolverDnXpotrs(gpu->solver, gpu->params, CUBLAS_FILL_MODE_LOWER,
                                          matrix.rows, right.columns, gpu->type, matrix.data,
                                          matrix.stride, gpu->type, right.data, right.stride,
                                          gpu->info),
                         "potrs", err);
}

static int copy_upper_triangle(struct context *gpu, struct block r, struct block a,
                               struct error *err)
{
    size_t size = real_size(gpu->single);
    a.rows = r.rows;
    if (copy(gpu, r, a, err) < 0)
        return -1;
    cudaError_t status = cudaSuccess;
    for (size_t j = 0; j + 1 < r.columns && status == cudaSuccess; j++)
        status = cudaMemsetAsync((char *)r.data + (j * r.stride + j + 1) * size, 0,
                                 (r.rows - j - 1) * size, NULL);
    return cuda_check(status, "clearing memory", err);
}

static int qr(void *context, struct block a, struct block r, struct error *err)
{
    struct context *gpu = context;
    size_t device_bytes = 0, host_bytes = 0;
    int work_count = 0;
#define GEQRF                                                                            \
    gpu->solver, gpu->params, a.rows, a.columns, gpu->type, a.data, a.stride, gpu->type, \
        gpu->vector.memory, gpu->type
#define ORGQR a.rows, a.columns, a.columns, a.data, a.stride, gpu->vector.memory
    if (begin_routine(gpu, a.columns, err) < 0 ||
        solver_outcome(cusolverDnXgeqrf_bufferSize(GEQRF, &device_bytes, &host_bytes), "geqrf",
                       err) < 0 ||
        reserve_work(gpu, device_bytes, host_bytes, err) < 0 ||
        solver_finish(gpu, cusolverDnXgeqrf(GEQRF, WORKSPACE), "geqrf", err) < 0 ||
        copy_upper_triangle(gpu, r, a, err) < 0 ||
        solver_outcome(SOLVER(orgqr_bufferSize, ORGQR, &work_count), "orgqr", err) < 0 ||
        reserve_work(gpu, (size_t)work_count * real_size(gpu->single), 0, err) < 0)
        return -1;
    return solver_finish(gpu, SOLVER(orgqr, ORGQR, gpu->work.memory, work_count, gpu->info),
                         "orgqr", err);
}

/* Both routines leave the right vectors in `scratch`: gesvd as rows, gesvdp as columns. */
#define TRIPLETS                                                                        \
    n, n, gpu->type, triplets->right.data, n, gpu->type, gpu->vector.memory, gpu->type, \
        triplets->left.data, n, gpu->type, triplets->scratch.data, n, gpu->type

static int svd(void *context, struct singular_triplets *triplets, struct error *err)
{
    struct context *gpu = context;
    size_t n = triplets->right.rows, device_bytes = 0, host_bytes = 0;
#define GESVD gpu->solver, gpu->params, 'A', 'A', TRIPLETS
    if (begin_routine(gpu, n, err) < 0 ||
        solver_outcome(cusolverDnXgesvd_bufferSize(GESVD, &device_bytes, &host_bytes), "gesvd",
                       err) < 0 ||
        reserve_work(gpu, device_bytes, host_bytes, err) < 0 ||
        solver_finish(gpu, cusolverDnXgesvd(GESVD, WORKSPACE), "gesvd", err) < 0 ||
        blas_outcome(BLAS(geam, CUBLAS_OP_T, CUBLAS_OP_N, n, n, SCALAR(1), triplets->scratch.data,
                          n, SCALAR(0), triplets->left.data, n, triplets->right.data, n),
                     "geam", err) < 0)
        return -1;
    return fetch_vector(gpu, triplets->values, n, err);
}

static int polar(void *context, struct singular_triplets *triplets, struct error *err)
{
    struct context *gpu = context;
    size_t n = triplets->right.rows, device_bytes = 0, host_bytes = 0;
#define GESVDP gpu->solver, gpu->params, CUSOLVER_EIG_MODE_VECTOR, 1, TRIPLETS
    if (begin_routine(gpu, n, err) < 0 ||
        solver_outcome(cusolverDnXgesvdp_bufferSize(GESVDP, &device_bytes, &host_bytes), "gesvdp",
                       err) < 0 ||
        reserve_work(gpu, device_bytes, host_bytes, err) < 0 ||
        solver_finish(gpu, cusolverDnXgesvdp(GESVDP, WORKSPACE, &triplets->shift), "gesvdp", err) <
            0 ||
        copy(gpu, triplets->right, triplets->scratch, err) < 0)
        return -1;
    return fetch_vector(gpu, triplets->values, n, err);
}

/* cuSOLVER's limits differ between its versions. A query for the workspace fails beyond them. */
static bool solver_takes(struct context *gpu, enum decomposition how, struct block a)
{
    size_t n = a.columns, device_bytes, host_bytes;
    struct block vectors = {a.data, n, n, n};
    struct singular_triplets *triplets =
        &(struct singular_triplets){.left = vectors, .right = vectors, .scratch = vectors};
    if (how == DECOMPOSE_EIGEN)
        return !cusolverDnXsyevd_bufferSize(SYEVD, &device_bytes, &host_bytes);
    int work_count = 0;
    if (cusolverDnXgeqrf_bufferSize(GEQRF, &device_bytes, &host_bytes) ||
        SOLVER(orgqr_bufferSize, ORGQR, &work_count) || work_count < 0)
        return false;
    if (how == DECOMPOSE_POLAR)
        return !cusolverDnXgesvdp_bufferSize(GESVDP, &device_bytes, &host_bytes);
    return n <= GESVD_SIZE_MAX && !cusolverDnXgesvd_bufferSize(GESVD, &device_bytes, &host_bytes);
}

static int check_size(void *context, enum decomposition how, size_t rows, size_t columns,
                      struct error *err)
{
    /* orgqr has no 64-bit form, nor had cuBLAS before version 12. */
    bool eigen = how == DECOMPOSE_EIGEN;
    if (rows * columns > INT_MAX && (!eigen || CUBLAS_VER_MAJOR < 12))
        return fail_input(err,
                          "%zu x %zu is 2^31 elements or more, which on a GPU needs CUDA 12 and "
                          "--method eigen; use those, or --device cpu",
                          rows, columns);
    struct context *gpu = context;
    if (begin_routine(gpu, columns, err) < 0)
        return -1;
    /* A query reads no matrix, so any address on the card stands in for it. */
    if (solver_takes(gpu, how, (struct block){gpu->vector.memory, rows, columns, rows}))
        return 0;
    return fail_input(
        err, "%zu x %zu is too large for this method in cuSOLVER %d.%d; use %s--device cpu", rows,
        columns, CUSOLVER_VER_MAJOR, CUSOLVER_VER_MINOR,
        eigen ? "fewer modes or " : "--method eigen or ");
}

CUDA_EXPORT const struct algebra aortc_cuda_algebra = {
    .open = gpu_open,
    .close = gpu_close,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .multiply = multiply,
    .scale_columns = scale_columns,
    .solve = solve,
    .check_size = check_size,
    .eigen = eigen,
    .gram_eigen = gram_eigen,
    .qr = qr,
    .svd = svd,
    .polar = polar,
};
