/* How a warp of the resident kernel holds, streams and multiplies its tiles. */
#ifndef KERNELS_CUDA_RESIDENT_MULTIPLY_CUH
#define KERNELS_CUDA_RESIDENT_MULTIPLY_CUH

#include "kernels/cuda/resident_share.cuh"
#include "kernels/cuda/resident_wait.cuh"

struct Walk {
    const float4 *x;
    unsigned *partial;
    unsigned chunks_left, groups_left;
    float sum;
};

/* Streaming loads, which leave the L2 cache to what was prefetched into it. */
template <bool INT16>
__device__ __forceinline__ void load_batch(Chunk<INT16> *batch, const Warp &warp, unsigned first)
{
    using C = Chunk<INT16>;
    const uint4 *at = warp.chunks + size_t(first) * C::STRIDE;
#pragma unroll
    for (unsigned c = 0; c < C::BATCH; c++)
#pragma unroll
        for (unsigned v = 0; v < C::VECTORS; v++)
            batch[c].vectors[v] =
                first + c < warp.count ? __ldcs(at + c * C::STRIDE + v * GROUP_ROWS) : uint4{};
}

template <bool INT16> __device__ __forceinline__ void fill_cache(const Warp &warp)
{
    using C = Chunk<INT16>;
#pragma unroll 8
    for (unsigned i = 0; i < warp.cached * C::STRIDE; i += GROUP_ROWS)
        warp.cache[i] = __ldcs(warp.chunks + C::BATCH * C::STRIDE + i);
}

/*
 * Later blocks get their x later, and so more of the cache. Each warp's stretch lies elsewhere
 * along its way, so that L2 and memory work at the same time.
 */
template <bool INT16>
__device__ __forceinline__ void prefetch_to_l2(const resident_setup &setup, const Warp &warp)
{
    using C = Chunk<INT16>;
    unsigned first = min(warp.count, C::BATCH + warp.cached), streamed = warp.count - first;
    unsigned bytes = setup.prefetch_bytes / 2 + setup.prefetch_bytes / gridDim.x * blockIdx.x;
    unsigned count = min(streamed, (bytes / WARPS + C::BYTES / 2) / C::BYTES);
    first += (streamed - count) / WARPS * warp_index();
    const uint4 *at = warp.chunks + size_t(first) * C::STRIDE + lane();
    for (unsigned i = 0; i < count * C::STRIDE; i += 2 * GROUP_ROWS) {
#if __CUDA_ARCH__ >= 800
        asm volatile("prefetch.global.L2::evict_last [%0];" : : "l"(at + i));
#else
        asm volatile("prefetch.global.L2 [%0];" : : "l"(at + i));
#endif
    }
}

/* Exact, and several times faster than a conversion: the 16 bits become the low end of 2^23. */
__device__ __forceinline__ float half_word(unsigned word, unsigned selector)
{
    return __uint_as_float(__byte_perm(word, 0x4b000000, selector)) - (0x1p23F + INT16_BIAS);
}

__device__ __forceinline__ float4 widen(unsigned first, unsigned second)
{
    return {half_word(first, 0x7610), half_word(first, 0x7632), half_word(second, 0x7610),
            half_word(second, 0x7632)};
}

__device__ __forceinline__ float chain(float4 w, float4 x, float sum)
{
    return fmaf(w.w, x.w, fmaf(w.z, x.z, fmaf(w.y, x.y, fmaf(w.x, x.x, sum))));
}

template <bool INT16>
__device__ __forceinline__ void consume(const Chunk<INT16> &chunk, Walk &walk, unsigned groups)
{
#pragma unroll
    for (unsigned v = 0; v < chunk.VECTORS; v++) {
        uint4 w = chunk.vectors[v];
        if (INT16) {
            walk.sum = chain(widen(w.x, w.y), walk.x[2 * v], walk.sum);
            walk.sum = chain(widen(w.z, w.w), walk.x[2 * v + 1], walk.sum);
        } else {
            float4 weights = {__uint_as_float(w.x), __uint_as_float(w.y), __uint_as_float(w.z),
                              __uint_as_float(w.w)};
            walk.sum = chain(weights, walk.x[v], walk.sum);
        }
    }
    walk.x += CHUNK_COLUMNS / 4;
    if (--walk.chunks_left > 0)
        return;
    store_for_peer(walk.partial, __float_as_uint(walk.sum));
    walk.partial += GROUP_ROWS;
    walk.sum = 0;
    walk.chunks_left = share.tile_chunks;
    if (--walk.groups_left > 0)
        walk.x -= walk.chunks_left * (CHUNK_COLUMNS / 4);
    else
        walk.groups_left = groups;
}

__device__ __forceinline__ Walk start_walk(const resident_setup &setup, const float4 *x)
{
    unsigned tile = first_tile_of_warp(), segment = tile / setup.groups;
    unsigned column = segment * share.tile_chunks * CHUNK_COLUMNS - share.first_column;
    return {x + column / 4, setup.partials + size_t(tile) * GROUP_ROWS + lane(), share.tile_chunks,
            (segment + 1) * setup.groups - tile, 0};
}

/* `batch` holds the first chunks. Shared memory is consumed while the second batch is in flight. */
template <bool INT16>
__device__ __forceinline__ void multiply_tiles(const resident_setup &setup, const Warp &warp,
                                               Walk walk, Chunk<INT16> *batch)
{
    using C = Chunk<INT16>;
    unsigned cached = warp.cached;
    for (unsigned at = 0; at < warp.count; cached = 0) {
#pragma unroll
        for (unsigned c = 0; c < C::BATCH; c++)
            if (at + c < warp.count)
                consume(batch[c], walk, setup.groups);
        at += C::BATCH + cached;
        if (at < warp.count)
            load_batch(batch, warp, at);
#pragma unroll 1
        for (unsigned c = 0; c < cached; c++) {
            C chunk;
#pragma unroll
            for (unsigned v = 0; v < C::VECTORS; v++)
                chunk.vectors[v] = warp.cache[c * C::STRIDE + v * GROUP_ROWS];
            consume(chunk, walk, setup.groups);
        }
    }
}

#endif
