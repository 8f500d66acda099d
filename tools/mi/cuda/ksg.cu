#include "tools/mi/cuda/ksg.h"

#include <cuda_runtime.h>
#include <stdlib.h>

#include "base/memory.h"
#include "tools/mi/cuda/ksg_point.cuh"

namespace
{

constexpr int BLOCK = 128, WARP = 32;
/* Points in a batch: enough to fill any card, and few enough for progress to move. */
constexpr size_t BATCH_POINTS = size_t{1} << 24;
constexpr size_t BATCH_CHUNKS = 65535; /* the most that a grid's second axis takes */

/* The regions of the one allocation, wider elements first so that all are aligned. */
struct Arena {
    double *given, *ordered;  /* [component][point] and [component][place] */
    int64_t *term;            /* [count] */
    unsigned long long *sums; /* [chunk] */
    double *paired;           /* [chunk][component of Y][place] */
    double *nearest_distance; /* [chunk][rank][place] */
    uint32_t *nearest_point;  /* likewise */
    uint32_t *partner;        /* [chunk][point] */
    uint32_t *point_at;       /* [side][place] */
    uint32_t *place_of;       /* [side][point] */
    int points, x_count, y_count, algorithm, k, window;
};

template <typename T> void carve(T *&region, uintptr_t &next, size_t count)
{
    region = reinterpret_cast<T *>(next);
    next += count * sizeof(T);
}

/* Lays the regions out from `base`, and returns the size of them all. */
size_t lay_out(Arena &arena, void *base, size_t chunks)
{
    size_t points = arena.points, components = arena.x_count + arena.y_count;
    uintptr_t next = reinterpret_cast<uintptr_t>(base);
    carve(arena.given, next, components * points);
    carve(arena.ordered, next, components * points);
    carve(arena.term, next, points);
    carve(arena.sums, next, chunks);
    carve(arena.paired, next, chunks * arena.y_count * points);
    carve(arena.nearest_distance, next, chunks * arena.k * points);
    carve(arena.nearest_point, next, chunks * arena.k * points);
    carve(arena.partner, next, chunks * points);
    carve(arena.point_at, next, 2 * points);
    carve(arena.place_of, next, 2 * points);
    return next - reinterpret_cast<uintptr_t>(base);
}

/* The grid's second axis is the side. */
__global__ void order_sides(Arena arena)
{
    size_t place = blockIdx.x * BLOCK + threadIdx.x, points = arena.points, side = blockIdx.y;
    if (place >= points)
        return;
    uint32_t point = arena.point_at[side * points + place];
    arena.place_of[side * points + point] = (uint32_t)place;
    int first = side ? arena.x_count : 0, count = side ? arena.y_count : arena.x_count;
    for (int c = first; c < first + count; c++)
        arena.ordered[c * points + place] = arena.given[c * points + point];
}

/* From here on the grid's second axis is the chunk. */
__global__ void pair_sides(Arena arena)
{
    size_t place = blockIdx.x * BLOCK + threadIdx.x, points = arena.points, chunk = blockIdx.y;
    if (place >= points)
        return;
    uint32_t partner = arena.partner[chunk * points + arena.point_at[place]];
    for (int c = 0; c < arena.y_count; c++)
        arena.paired[(chunk * arena.y_count + c) * points + place] =
            arena.given[(arena.x_count + c) * points + partner];
}

__device__ Chunk chunk_of(const Arena &arena, size_t index)
{
    size_t points = arena.points;
    return {{arena.ordered, arena.x_count, arena.points},
            {arena.ordered + arena.x_count * points, arena.y_count, arena.points},
            {arena.paired + index * arena.y_count * points, arena.y_count, arena.points},
            arena.point_at,
            arena.place_of,
            arena.place_of + points,
            arena.partner + index * points,
            arena.term,
            arena.nearest_distance + index * arena.k * points,
            arena.nearest_point + index * arena.k * points,
            arena.algorithm,
            arena.k,
            arena.window};
}

__global__ void sum_terms(Arena arena)
{
    int place = blockIdx.x * BLOCK + threadIdx.x;
    long long sum = place < arena.points ? point_term(chunk_of(arena, blockIdx.y), place) : 0;
    for (int lanes = WARP / 2; lanes > 0; lanes /= 2)
        sum += __shfl_down_sync(~0U, sum, lanes);
    if (threadIdx.x % WARP == 0)
        atomicAdd(arena.sums + blockIdx.y, (unsigned long long)sum);
}

bool failed(cudaError_t status, struct error *err)
{
    if (status != cudaSuccess)
        error_format(err, ERROR_RUNTIME, "the GPU failed: %s", cudaGetErrorString(status));
    return status != cudaSuccess;
}

template <typename T> bool upload_failed(T *to, const T *from, size_t count, struct error *err)
{
    return failed(cudaMemcpy(to, from, count * sizeof(T), cudaMemcpyHostToDevice), err);
}

dim3 grid(const Arena &arena, size_t second_axis)
{
    return dim3((unsigned)divide_up(arena.points, BLOCK), (unsigned)second_axis);
}

int load_sides(const Arena &arena, const ksg_problem *problem, struct error *err)
{
    size_t points = problem->points, components = problem->x_count + problem->y_count;
    const uint32_t *sorted_y = problem->sorted + problem->x_count * points;
    if (upload_failed(arena.given, problem->values, components * points, err) ||
        upload_failed(arena.term, problem->term, points, err) ||
        upload_failed(arena.point_at, problem->sorted, points, err) ||
        upload_failed(arena.point_at + points, sorted_y, points, err))
        return -1;
    order_sides<<<grid(arena, 2), BLOCK>>>(arena);
    return failed(cudaGetLastError(), err) ? -1 : 0;
}

int run_batch(const Arena &arena, const uint32_t *partners, size_t chunks, int64_t *sums,
              struct error *err)
{
    size_t sum_bytes = chunks * sizeof *sums;
    if (upload_failed(arena.partner, partners, chunks * arena.points, err) ||
        failed(cudaMemset(arena.sums, 0, sum_bytes), err))
        return -1;
    pair_sides<<<grid(arena, chunks), BLOCK>>>(arena);
    sum_terms<<<grid(arena, chunks), BLOCK>>>(arena);
    if (failed(cudaGetLastError(), err))
        return -1;
    return failed(cudaMemcpy(sums, arena.sums, sum_bytes, cudaMemcpyDeviceToHost), err) ? -1 : 0;
}

int run_batches(const Arena &arena, const ksg_problem *problem, size_t batch, int64_t *sums,
                struct error *err)
{
    auto *partners = static_cast<uint32_t *>(calloc(batch * problem->points, sizeof(uint32_t)));
    int result = partners ? load_sides(arena, problem, err) : fail_memory(err);
    for (size_t first = 0; result == 0 && first < problem->chunks; first += batch) {
        size_t chunks = min_size(batch, problem->chunks - first);
        for (size_t i = 0; i < chunks; i++)
            problem->pair(problem->context, first + i, partners + i * problem->points);
        result = run_batch(arena, partners, chunks, sums + first, err);
        problem->report(problem->context, (double)(first + chunks) / (double)problem->chunks);
    }
    free(partners);
    return result;
}

/* How many chunks run together, or 0. */
size_t batch_size(Arena arena, size_t chunks, size_t max_bytes, struct error *err)
{
    size_t free_bytes, total_bytes;
    if (failed(cudaMemGetInfo(&free_bytes, &total_bytes), err))
        return 0;
    size_t room = min_size(free_bytes / 10 * 9, max_bytes ? max_bytes : SIZE_MAX);
    size_t shared = lay_out(arena, nullptr, 0), each = lay_out(arena, nullptr, 1) - shared;
    if (shared + each > room) {
        error_format(err, ERROR_RUNTIME,
                     "one estimate needs %zu bytes on the GPU and %zu are available; use the CPU",
                     shared + each, room);
        return 0;
    }
    size_t useful = min_size(divide_up(BATCH_POINTS, arena.points), BATCH_CHUNKS);
    return min_size(min_size(chunks, useful), (room - shared) / each);
}

long sum_chunks(const ksg_problem *problem, size_t max_bytes, int64_t *sums, struct error *err)
{
    Arena arena = {};
    arena.points = (int)problem->points;
    arena.x_count = (int)problem->x_count;
    arena.y_count = (int)problem->y_count;
    arena.algorithm = problem->algorithm;
    arena.k = (int)problem->k;
    arena.window = (int)problem->window;
    size_t batch = batch_size(arena, problem->chunks, max_bytes, err);
    void *memory = nullptr;
    if (batch == 0 || failed(cudaMalloc(&memory, lay_out(arena, nullptr, batch)), err))
        return -1;
    lay_out(arena, memory, batch);
    int result = run_batches(arena, problem, batch, sums, err);
    cudaFree(memory);
    return result < 0 ? -1 : (long)divide_up(problem->chunks, batch);
}

int open_card(int card, struct error *err)
{
    return failed(cudaSetDevice(card), err) || failed(cudaFree(nullptr), err) ? -1 : 0;
}

} // namespace

extern "C" CUDA_EXPORT const cuda_ksg aortc_cuda_ksg = {open_card, sum_chunks};
