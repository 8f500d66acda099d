#include "tools/bench/cuda/floor.h"

namespace
{

__global__ void echo(const volatile unsigned *question, volatile unsigned *answer)
{
    constexpr unsigned PATIENCE_TURNS = 1U << 21; /* a few seconds without a question */
    for (unsigned last = 0, turns = 0; last != ECHO_STOP && turns < PATIENCE_TURNS; turns++) {
        unsigned asked = *question;
        if (asked != last)
            *answer = last = asked, turns = 0;
    }
}

constexpr unsigned THREADS = 256, LOADS = 16;

__global__ void read_all(const uint4 *memory, unsigned *sink)
{
    unsigned bits = 0;
#pragma unroll
    for (unsigned i = 0; i < LOADS; i++) {
        uint4 v = __ldcs(memory + (size_t(blockIdx.x) * LOADS + i) * THREADS + threadIdx.x);
        bits |= v.x | v.y | v.z | v.w;
    }
    /* Never true, but the compiler cannot know that, and so must keep the loads. */
    if (bits == 0)
        *sink = 0;
}

} // namespace

int floor_launch_echo(const unsigned *question, unsigned *answer)
{
    echo<<<1, 1>>>(question, answer);
    return cudaGetLastError();
}

int floor_launch_read(const void *memory, size_t bytes, unsigned *sink)
{
    unsigned blocks = unsigned(bytes / (sizeof(uint4) * LOADS * THREADS));
    read_all<<<blocks, THREADS>>>(static_cast<const uint4 *>(memory), sink);
    return cudaGetLastError();
}
