/*
 * The kernel that stays on the card. Each block owns a run of tiles, which is a slab of columns, so
 * it reads its own piece of x straight from the host. Each warp works through its tiles in chunks:
 * the first wait in its registers, the next in shared memory, and the rest are streamed. The tiles'
 * sums meet in device memory, where whichever block owns a group of rows adds them up.
 */
#include "kernels/cuda/resident_wait.cuh"

namespace
{

constexpr unsigned WARPS = SUM_LANES, THREADS = WARPS * GROUP_ROWS;
/* Loads of 16 bytes that a thread holds at once: 80 of its 128 registers. */
constexpr unsigned BATCH_VECTORS = 20;
constexpr unsigned CHUNK_COLUMNS = 16;
/* Groups that a block sums at once, and sums that a warp awaits at once for each. */
constexpr unsigned GROUPS_AT_ONCE = 4, SUMS_AT_ONCE = (SEGMENTS_WANTED + WARPS - 1) / WARPS;
constexpr unsigned FEW_SUMS = 3;

/* A chunk is CHUNK_COLUMNS columns of a tile: VECTORS loads of 16 bytes for each lane. */
template <bool INT16> struct Chunk {
    static constexpr unsigned VECTORS = INT16 ? 2 : 4, STRIDE = VECTORS * GROUP_ROWS;
    static constexpr unsigned BYTES = STRIDE * sizeof(uint4), BATCH = BATCH_VECTORS / VECTORS;
    uint4 vectors[VECTORS];
};

/* A block's share of the matrix in use. Each warp's chunks are numbered from its first tile on. */
struct Share {
    const uint4 *matrix;
    const float *scales;
    unsigned columns, segments, tile_chunks;
    unsigned first_column, x_count;
    /* Inputs at the start that an earlier block hands over; later blocks that need the last
     * segment. */
    unsigned borrowed, borrowers;
    /* Each warp has warp_tiles, and the first long_warps have one more. */
    unsigned first_tile, warp_tiles, long_warps;
    unsigned cached[2]; /* chunks in shared memory, of a short warp and of a long one */
};

struct Walk {
    const float4 *x;
    unsigned *partial;
    unsigned chunks_left, groups_left;
    float sum;
};

struct Warp {
    const uint4 *chunks; /* in device memory, for this lane */
    uint4 *cache;
    unsigned count, cached;
};

__shared__ Share share;
__shared__ unsigned long long next_command;
__shared__ float lane_sums[GROUPS_AT_ONCE][WARPS][GROUP_ROWS];
extern __shared__ uint4 arena[];
static_assert(sizeof share + sizeof next_command + sizeof lane_sums + 64 <=
              RESIDENT_STATIC_SHARED_BYTES);

__device__ __forceinline__ unsigned divide_up(unsigned n, unsigned unit)
{
    return (n + unit - 1) / unit;
}

__device__ __forceinline__ unsigned lane()
{
    return threadIdx.x % GROUP_ROWS;
}

/* The shuffle tells the compiler that all lanes agree, so branches on this need no masks. */
__device__ __forceinline__ unsigned warp_index()
{
    return __shfl_sync(~0U, threadIdx.x / GROUP_ROWS, 0);
}

__device__ __forceinline__ unsigned less_or_zero(unsigned a, unsigned b)
{
    return a - min(a, b);
}

/* Divides `room` chunks so that all warps have the same left to stream, in the fewest batches. */
template <bool INT16> __device__ __forceinline__ void plan_cache(unsigned room)
{
    unsigned chunks = share.warp_tiles * share.tile_chunks, long_warps = share.long_warps;
    unsigned short_need = less_or_zero(chunks, Chunk<INT16>::BATCH);
    unsigned long_need = less_or_zero(chunks + share.tile_chunks, Chunk<INT16>::BATCH);
    unsigned need = long_warps * long_need + (WARPS - long_warps) * short_need;
    unsigned streamed = divide_up(less_or_zero(need, room), WARPS);
    if (streamed > short_need)
        streamed = long_need - room / long_warps;
    share.cached[0] = less_or_zero(short_need, streamed);
    share.cached[1] = less_or_zero(long_need, streamed);
}

template <bool INT16, bool SPILL>
__device__ void plan_share(const resident_setup &setup, resident_command command)
{
    unsigned width = command.is.segment_units * SEGMENT_UNIT;
    share.matrix =
        static_cast<const uint4 *>(command.is.slot ? setup.matrices[1] : setup.matrices[0]);
    share.scales = command.is.slot ? setup.scales[1] : setup.scales[0];
    share.columns = command.is.columns;
    share.tile_chunks = width / CHUNK_COLUMNS;
    share.segments = divide_up(share.columns, width);

    /*
     * Blocks take whole segments, unless the imbalance would cost more than handing x on from block
     * to block, in which time one reads 128 kB.
     */
    unsigned tiles = share.segments * setup.groups, each = divide_up(tiles, gridDim.x);
    unsigned whole = divide_up(each, setup.groups) * setup.groups;
    if (whole - each <= (128U << 10) / (share.tile_chunks * Chunk<INT16>::BYTES))
        each = whole;
    share.first_tile = min(blockIdx.x * each, tiles);
    unsigned count = min(each, tiles - share.first_tile);
    share.warp_tiles = count / WARPS;
    share.long_warps = count % WARPS;

    share.first_column = share.first_tile / setup.groups * width;
    share.x_count = divide_up(share.first_tile + count, setup.groups) * width - share.first_column;
    unsigned end = share.first_tile + count,
             segment_end = divide_up(end, setup.groups) * setup.groups;
    share.borrowed = share.first_tile % setup.groups ? width : 0;
    share.borrowers = share.x_count > share.borrowed ? divide_up(segment_end - end, each) : 0;
    unsigned room = setup.shared_bytes - (SPILL ? 0 : share.x_count * unsigned(sizeof(float)));
    plan_cache<INT16>(room / Chunk<INT16>::BYTES);
}

__device__ __forceinline__ unsigned first_tile_of_warp()
{
    return share.first_tile + warp_index() * share.warp_tiles + min(warp_index(), share.long_warps);
}

template <bool INT16, bool SPILL> __device__ __forceinline__ Warp plan_warp()
{
    using C = Chunk<INT16>;
    const unsigned long_before = min(warp_index(), share.long_warps);
    const unsigned cached_before =
        long_before * share.cached[1] + (warp_index() - long_before) * share.cached[0];
    const bool is_long = warp_index() < share.long_warps;
    Warp warp;
    warp.count = (share.warp_tiles + is_long) * share.tile_chunks;
    warp.cached = share.cached[is_long];
    warp.chunks =
        share.matrix + size_t(first_tile_of_warp()) * share.tile_chunks * C::STRIDE + lane();
    warp.cache = arena + (SPILL ? 0 : share.x_count / 4) + cached_before * C::STRIDE + lane();
    return warp;
}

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

/*
 * The whole block copies its piece of x. Reads of one host line by two blocks go one after the
 * other, so the block in which a segment begins reads it for all that share it.
 */
__device__ __forceinline__ bool fetch_x(const resident_setup &setup, uint4 *x)
{
    constexpr unsigned TRAY = SEGMENT_MAX / 4;
    uint4 *tray = static_cast<uint4 *>(setup.trays) + blockIdx.x * TRAY, v;
    const unsigned count = share.x_count / 4,
                   last_segment = count - share.tile_chunks * CHUNK_COLUMNS / 4;
    bool arrived = true;
    for (unsigned i = share.borrowed / 4 + threadIdx.x; i < count && arrived; i += THREADS) {
        unsigned column = share.first_column + 4 * i;
        arrived = await_inputs(setup, setup.x + column, less_or_zero(share.columns, column), v);
        x[i] = v;
        for (unsigned b = 1; arrived && i >= last_segment && b <= share.borrowers; b++)
            store_inputs(tray + b * TRAY + (i - last_segment), v);
    }
    /* Lend before waiting to borrow, or the blocks would wait for each other in a chain. */
    __syncwarp();
    const unsigned i = THREADS - 1 - threadIdx.x;
    if (arrived && i < share.borrowed / 4) {
        arrived = await_inputs(setup, tray + i, 4, v);
        x[i] = v;
        store_inputs(tray + i, {UNSET_BITS, UNSET_BITS, UNSET_BITS, UNSET_BITS});
    }
    return __syncthreads_and(arrived);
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

/* Adds this warp's next SUMS segments, for GROUPS groups, to `sums` once they are there. */
template <unsigned GROUPS, unsigned SUMS>
__device__ __forceinline__ bool add_partials(const resident_setup &setup, unsigned group,
                                             unsigned segment, float *sums)
{
    unsigned *at = setup.partials + (size_t(segment) * setup.groups + group) * GROUP_ROWS + lane();
    const unsigned down = WARPS * setup.groups * GROUP_ROWS, across = gridDim.x * GROUP_ROWS;
    unsigned values[GROUPS][SUMS], turns = 0, largest;
#pragma unroll
    for (unsigned g = 0; g < GROUPS; g++)
#pragma unroll
        for (unsigned s = 0; s < SUMS; s++)
            values[g][s] =
                group + g * gridDim.x < setup.groups && segment + s * WARPS < share.segments
                    ? UNSET_BITS
                    : 0;
    do {
#pragma unroll
        for (unsigned g = 0; g < GROUPS; g++)
#pragma unroll
            for (unsigned s = 0; s < SUMS; s++)
                if (values[g][s] == UNSET_BITS)
                    values[g][s] = load_from_peer(at + (g * across + s * down));
        largest = 0;
#pragma unroll
        for (unsigned g = 0; g < GROUPS; g++)
#pragma unroll
            for (unsigned s = 0; s < SUMS; s++)
                largest = max(largest, values[g][s]);
    } while (largest == UNSET_BITS && !gives_up(setup, turns));
#pragma unroll
    for (unsigned g = 0; g < GROUPS; g++)
#pragma unroll
        for (unsigned s = 0; s < SUMS; s++)
            sums[g] += __uint_as_float(values[g][s]);
    return largest != UNSET_BITS;
}

/* Sums GROUPS groups, a grid apart from `group` on, and writes them to the host. */
template <bool INT16, unsigned GROUPS, unsigned SUMS>
__device__ __forceinline__ bool deliver_groups(const resident_setup &setup, unsigned group)
{
    const unsigned warp = warp_index(), own = group + warp * gridDim.x;
    const bool writes = warp < GROUPS && own < setup.groups;
    const float scale = INT16 && writes ? __ldcg(share.scales + own * GROUP_ROWS + lane()) : 1;
    float sums[GROUPS] = {};
    bool failed = false;
    for (unsigned s = warp; s < share.segments && !failed; s += WARPS * SUMS)
        failed = !add_partials<GROUPS, SUMS>(setup, group, s, sums);
#pragma unroll
    for (unsigned g = 0; g < GROUPS; g++)
        lane_sums[g][warp][lane()] = sums[g];
    if (__syncthreads_or(failed))
        return false;
    if (writes) {
        float sum = 0;
#pragma unroll
        for (unsigned w = 0; w < WARPS; w++)
            sum += lane_sums[warp][w][lane()];
        shared_word(setup.y[own * GROUP_ROWS + lane()]) = INT16 ? sum * scale : sum;
    }
    __syncthreads();
    return true;
}

/* Every slot costs instructions, used or not, so small cases have their own code. */
template <bool INT16>
__device__ __forceinline__ bool deliver_from(const resident_setup &setup, unsigned group)
{
    if (group + gridDim.x >= setup.groups)
        return deliver_groups<INT16, 1, SUMS_AT_ONCE>(setup, group);
    if (share.segments <= FEW_SUMS * WARPS)
        return deliver_groups<INT16, GROUPS_AT_ONCE, FEW_SUMS>(setup, group);
    return deliver_groups<INT16, GROUPS_AT_ONCE, SUMS_AT_ONCE>(setup, group);
}

template <bool INT16> __device__ __forceinline__ bool deliver(const resident_setup &setup)
{
    for (unsigned group = blockIdx.x; group < setup.groups; group += GROUPS_AT_ONCE * gridDim.x)
        if (!deliver_from<INT16>(setup, group))
            return false;
    for (unsigned group = blockIdx.x; group < setup.groups; group += gridDim.x)
        for (unsigned s = threadIdx.x / GROUP_ROWS; s < share.segments; s += WARPS)
            store_for_peer(setup.partials + (size_t(s) * setup.groups + group) * GROUP_ROWS +
                               lane(),
                           UNSET_BITS);
    return true;
}

/* The whole block. Returns the next command, or 0 to end. */
__device__ __forceinline__ resident_command receive(const resident_setup &setup,
                                                    resident_command seen)
{
    if (threadIdx.x == 0)
        next_command = await_command(setup, seen.word);
    __syncthreads();
    return {next_command};
}

__device__ __forceinline__ bool same_matrix(resident_command a, resident_command b)
{
    a.is.frame = b.is.frame = 0;
    return a.word == b.word;
}

/*
 * Computes frames with the matrix of `command` until the host names another, which is left in
 * `command`, or until the kernel is to end, when it returns false.
 */
template <bool INT16, bool SPILL>
__device__ __forceinline__ bool serve(const resident_setup &setup, resident_command &command,
                                      unsigned &frames)
{
    float4 *x =
        SPILL ? reinterpret_cast<float4 *>(setup.x_spill + size_t(blockIdx.x) * setup.x_capacity)
              : reinterpret_cast<float4 *>(arena);
    const Warp warp = plan_warp<INT16, SPILL>();
    fill_cache<INT16>(warp);
    for (;;) {
        Chunk<INT16> batch[Chunk<INT16>::BATCH];
        load_batch(batch, warp, 0);
        prefetch_to_l2<INT16>(setup, warp);
        const Walk walk = start_walk(setup, x);
        if (command.is.frame == uint16_t(setup.last_frame + frames)) {
            resident_command next = receive(setup, command);
            bool same = same_matrix(next, command);
            command = next;
            if (!same)
                return next.word != 0;
        }
        if (!fetch_x(setup, reinterpret_cast<uint4 *>(x)))
            return false;
        multiply_tiles(setup, warp, walk, batch);
        if (!deliver<INT16>(setup))
            return false;
        if (!await_all_blocks(setup, ++frames) || setup.one_shot)
            return false;
    }
}

template <bool INT16, bool SPILL>
__global__ __launch_bounds__(THREADS, 1) void resident(const __grid_constant__ resident_setup setup)
{
    unsigned frames = 0;
    resident_command command = receive(setup, {0});
    for (bool going = command.word != 0; going;) {
        __syncthreads();
        if (threadIdx.x == 0) {
            plan_share<INT16, SPILL>(setup, command);
            __threadfence(); /* drops what L1 still holds of the slot's last matrix */
        }
        __syncthreads();
        going = serve<INT16, SPILL>(setup, command, frames);
    }
    leave(setup);
}

const void *kernel_for(const resident_setup *setup)
{
    void (*const kernels[2][2])(resident_setup) = {{resident<false, false>, resident<false, true>},
                                                   {resident<true, false>, resident<true, true>}};
    return reinterpret_cast<const void *>(
        kernels[setup->precision == PRECISION_INT16][setup->x_spill != nullptr]);
}

} // namespace

cudaError_t resident_prepare(const resident_setup *setup, int most_shared_bytes)
{
    cudaFuncAttributes attributes;
    cudaError_t result = cudaFuncGetAttributes(&attributes, kernel_for(setup));
    if (result != cudaSuccess)
        return result;
    return cudaFuncSetAttribute(kernel_for(setup), cudaFuncAttributeMaxDynamicSharedMemorySize,
                                most_shared_bytes);
}

cudaError_t resident_launch(const resident_setup *setup, cudaStream_t stream)
{
    void *arguments[] = {const_cast<resident_setup *>(setup)};
    return cudaLaunchKernel(kernel_for(setup), setup->blocks, THREADS, arguments,
                            setup->shared_bytes, stream);
}
