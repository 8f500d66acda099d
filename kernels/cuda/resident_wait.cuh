/* How the resident kernel's blocks wait for the host and for each other. Every wait can end. */
#ifndef KERNELS_CUDA_RESIDENT_WAIT_CUH
#define KERNELS_CUDA_RESIDENT_WAIT_CUH

#include "kernels/cuda/resident_kernel.h"

/* About two seconds. */
constexpr long long PATIENCE_CYCLES = 4'000'000'000;
/* Turns of a wait in mid-frame. Each is a trip to memory, so this is a second or a few. */
constexpr unsigned PATIENCE_TURNS = 1U << 22;

template <typename T> __device__ __forceinline__ volatile T &shared_word(T &word)
{
    return word;
}

__device__ __forceinline__ ulonglong2 load_pair(const void *at)
{
    ulonglong2 pair;
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(pair.x), "=l"(pair.y)
                 : "l"(at));
    return pair;
}

__device__ __forceinline__ uint4 load_inputs(const void *at)
{
    uint4 v;
    asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(at));
    return v;
}

__device__ __forceinline__ void store_inputs(void *at, uint4 v)
{
    asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(at), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}

__device__ __forceinline__ unsigned load_from_peer(const unsigned *at)
{
    unsigned value;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(at));
    return value;
}

__device__ __forceinline__ void store_for_peer(unsigned *at, unsigned value)
{
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" : : "l"(at), "r"(value));
}

/* Call on each failed turn of a wait in mid-frame. */
__device__ __forceinline__ bool gives_up(const resident_setup &setup, unsigned &turns)
{
    return ++turns % 256 == 0 && (turns > PATIENCE_TURNS || shared_word(setup.state->quit));
}

/* The one thread that reads the mailbox: polls of one host word by many would queue up. */
__device__ __forceinline__ unsigned long long poll_host(const resident_setup &setup,
                                                        unsigned long long seen)
{
    unsigned long long heartbeat = 0;
    long long since = clock64();
    for (unsigned turns = 1;; turns++) {
        ulonglong2 mail = load_pair(setup.mailbox);
        if (mail.x != seen) {
            if (resident_command{mail.x}.is.stop)
                return 0;
            shared_word(setup.state->relay) = mail.x;
            return mail.x;
        }
        if (turns % 1024 != 0)
            continue;
        if (mail.y != heartbeat)
            heartbeat = mail.y, since = clock64();
        if (clock64() - since > PATIENCE_CYCLES || shared_word(setup.state->quit))
            return 0;
    }
}

/* One thread of each block. Returns a command other than `seen`, or 0 to end. */
__device__ __forceinline__ unsigned long long await_command(const resident_setup &setup,
                                                            unsigned long long seen)
{
    if (blockIdx.x == 0)
        return poll_host(setup, seen);
    for (;;) {
        ulonglong2 relayed = load_pair(setup.state);
        if (relayed.y)
            return 0;
        if (relayed.x != seen)
            return relayed.x;
    }
}

/* Reads four inputs until the first `inside` are there. The others become 0. */
__device__ __forceinline__ bool await_inputs(const resident_setup &setup, const void *at,
                                             unsigned inside, uint4 &v)
{
    v = {};
    for (unsigned turns = 0; inside > 0;) {
        v = load_inputs(at);
        v = {v.x, inside > 1 ? v.y : 0, inside > 2 ? v.z : 0, inside > 3 ? v.w : 0};
        if (max(max(v.x, v.y), max(v.z, v.w)) != UNSET_BITS)
            break;
        if (gives_up(setup, turns))
            return false;
    }
    return true;
}

/* Holds a block until all have finished the frame, so that its refill slows none of them. */
__device__ __forceinline__ bool await_all_blocks(const resident_setup &setup, unsigned frames)
{
    bool failed = false;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(&setup.state->finished, 1);
        unsigned turns = 0;
        while (!failed && int(load_from_peer(&setup.state->finished) - frames * gridDim.x) < 0)
            failed = gives_up(setup, turns);
        __threadfence();
    }
    return !__syncthreads_or(failed);
}

/* The last block to leave restores the state for another launch, and tells the host. */
__device__ __forceinline__ void leave(const resident_setup &setup)
{
    resident_state *state = setup.state;
    if (threadIdx.x == 0)
        shared_word(state->quit) = 1;
    __threadfence_system();
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(&state->exited, 1) == gridDim.x - 1))
        return;
    __threadfence();
    for (size_t i = threadIdx.x; i < setup.handed_count; i += blockDim.x)
        setup.partials[i] = UNSET_BITS;
    __syncthreads();
    if (threadIdx.x == 0) {
        state->relay = state->quit = 0;
        state->finished = state->exited = 0;
        __threadfence_system();
        shared_word(setup.mailbox->ended) = 1;
    }
}

#endif
