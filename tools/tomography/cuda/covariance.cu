/* The table of tools/tomography/covariance.h on a card, on the default stream. */
#include <cuda_runtime.h>
#include <stdlib.h>

extern "C" {
#include "kernels/cuda/cards.h"
#include "kernels/cuda/runtime.h"
#include "tools/tomography/covariance.h"
}

namespace
{

constexpr unsigned THREADS = 256;
constexpr size_t ALIGNMENT = 256;

/* Room on the card for the small host arrays of one call. It only grows. */
struct Scratch {
    char *memory;
    size_t bytes, used;
    cudaError_t status;
};

void begin(Scratch *scratch, size_t bytes, size_t arrays)
{
    bytes += arrays * ALIGNMENT;
    scratch->used = 0;
    scratch->status = cudaSuccess;
    if (bytes <= scratch->bytes)
        return;
    cudaFree(scratch->memory);
    scratch->memory = nullptr;
    scratch->status = cudaMalloc(&scratch->memory, 2 * bytes);
    scratch->bytes = scratch->status == cudaSuccess ? 2 * bytes : 0;
}

/* The copy waits for the last kernel, which may still be reading the scratch. */
template <typename T> T *upload(Scratch *scratch, const T *values, size_t count)
{
    T *place = reinterpret_cast<T *>(scratch->memory + scratch->used);
    scratch->used += (count * sizeof(T) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (scratch->status == cudaSuccess)
        scratch->status = cudaMemcpy(place, values, count * sizeof(T), cudaMemcpyHostToDevice);
    return place;
}

/* A thread for each element: the grid's x counts columns, and its y pieces of a column. */
dim3 grid_for(block to)
{
    return dim3(static_cast<unsigned>(to.columns),
                static_cast<unsigned>((to.rows + THREADS - 1) / THREADS));
}

__global__ void fill_kernel(block to, layer_model layers, crossings rows, crossings columns)
{
    size_t i = blockIdx.y * THREADS + threadIdx.x, j = blockIdx.x;
    if (i >= to.rows)
        return;
    double sum = 0;
    for (size_t layer = 0; layer < layers.count; layer++) {
        const double *a = rows.xy + 2 * layer * rows.count + i;
        const double *b = columns.xy + 2 * layer * columns.count + j;
        sum += layers.strengths[layer] *
               covariance_at(layers.table, a[0] - b[0], a[rows.count] - b[columns.count]);
    }
    static_cast<double *>(to.data)[j * to.stride + i] = sum;
}

__global__ void combine_kernel(block to, block from, stencil terms, bool across, bool add)
{
    size_t i = blockIdx.y * THREADS + threadIdx.x, j = blockIdx.x;
    if (i >= to.rows)
        return;
    const double *input = static_cast<const double *>(from.data);
    double sum = across ? stencil_sum(&terms, j, input + i, from.stride)
                        : stencil_sum(&terms, i, input + j * from.stride, 1);
    double *element = static_cast<double *>(to.data) + j * to.stride + i;
    *element = add ? *element + sum : sum;
}

int fill(void *context, block to, const layer_model *layers, crossings rows, crossings columns,
         error *err)
{
    auto *scratch = static_cast<Scratch *>(context);
    size_t count = layers->count, table = PIECES * size_t{PIECE_TERMS};
    begin(scratch, (table + count + 2 * count * (rows.count + columns.count)) * sizeof(double), 4);
    layer_model on_card = {count, upload(scratch, layers->strengths, count),
                           upload(scratch, layers->table, table)};
    rows.xy = upload(scratch, rows.xy, 2 * count * rows.count);
    columns.xy = upload(scratch, columns.xy, 2 * count * columns.count);
    if (cuda_check(scratch->status, "sending lines of sight", err) < 0)
        return -1;
    fill_kernel<<<grid_for(to), THREADS>>>(to, on_card, rows, columns);
    return cuda_check(cudaGetLastError(), "computing a covariance", err);
}

int combine(void *context, block to, block from, const stencil *terms, bool across, bool add,
            error *err)
{
    auto *scratch = static_cast<Scratch *>(context);
    size_t count = terms->starts[terms->count];
    begin(scratch, (terms->count + 1 + count) * sizeof(uint32_t) + count * sizeof(double), 3);
    stencil on_card = {terms->count, upload(scratch, terms->starts, terms->count + 1),
                       upload(scratch, terms->places, count),
                       upload(scratch, terms->weights, count)};
    if (cuda_check(scratch->status, "sending a stencil", err) < 0)
        return -1;
    combine_kernel<<<grid_for(to), THREADS>>>(to, from, on_card, across, add);
    return cuda_check(cudaGetLastError(), "applying a stencil", err);
}

void *open_scratch(error *err)
{
    void *scratch = calloc(1, sizeof(Scratch));
    if (!scratch)
        (void)fail_memory(err);
    return scratch;
}

void close_scratch(void *context)
{
    cudaFree(static_cast<Scratch *>(context)->memory);
    free(context);
}

} // namespace

extern "C" CUDA_EXPORT const covariance_ops aortc_cuda_covariance = {open_scratch, close_scratch,
                                                                     fill, combine};
