/* The contract between the resident kernels and their host. See docs/architecture.md. */
#ifndef KERNELS_CUDA_RESIDENT_KERNEL_H
#define KERNELS_CUDA_RESIDENT_KERNEL_H

#include <cuda_runtime_api.h>

#include "kernels/arrival.h"
#include "kernels/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/*
 * A tile is one segment of a group of GROUP_ROWS rows, one row to each lane of a warp. Tiles lie
 * segment after segment, and within a segment group after group. A tile is a run of 16 bytes from
 * each row in turn, then the next 16 from each, and so on. An int16 is stored plus INT16_BIAS.
 */
enum { GROUP_ROWS = 32, INT16_BIAS = 32768 };

/*
 * The host's whole state in one word, so that the kernel cannot read half of it. A new frame number
 * starts a frame. `rested` says that x and y are unset again since the last one. Any other change
 * makes the kernel take up the matrix anew. `sliced` says which of the two kernels that needs; the
 * other one ends.
 */
union resident_command {
    unsigned long long word;
    struct {
        unsigned long long frame : 16, version : 11, rested : 1, stop : 1, slot : 1, sliced : 1;
        unsigned long long segment_units : 6, columns : 27;
    } is;
};

#define RESIDENT_MAX_COLUMNS ((1U << 27) - 1)

/* In pinned host memory. */
struct resident_mailbox {
    unsigned long long command;
    unsigned long long heartbeat; /* the kernel ends when this and the command stand still */
    char apart[112];
    unsigned ended; /* by the kernel, as its last act */
};

/* In device memory. All zero before a launch, and left so by the kernel. */
struct resident_state {
    unsigned long long relay, quit;
    char apart[112];
    unsigned finished, exited;
};

struct resident_setup {
    const void *matrices[BAND_SLOTS];
    const float *scales[BAND_SLOTS];
    const struct arrival *orders[BAND_SLOTS];
    /* The words that blocks hand each other lie together, and are unset between frames. */
    unsigned *partials; /* a sum for each row of each tile */
    void *trays;        /* SEGMENT_MAX inputs for each block */
    void *boards[2];    /* all of x, for the sliced kernel's odd and even frames */
    size_t handed_count;
    float *x_spill;      /* where blocks keep their x if shared memory is too small, else NULL */
    unsigned x_capacity; /* floats for each block */
    struct resident_state *state;
    struct resident_mailbox *mailbox;
    const float *x;
    float *y;
    unsigned groups, blocks;
    unsigned shared_bytes;
    unsigned prefetch_bytes; /* of the L2 cache, for each block */
    unsigned last_frame;     /* the one before the first to compute */
    enum precision precision;
    bool one_shot; /* end after each frame, for tools that wait for a kernel's end */
};

/* Shared memory that the kernel declares itself, beyond setup->shared_bytes. */
enum { RESIDENT_STATIC_SHARED_BYTES = 8448 };

/* Loads every kernel. Loading waits for running kernels, so do it before any is launched. */
cudaError_t resident_load_kernels(int card);
cudaError_t resident_launch(const struct resident_setup *setup, bool sliced, cudaStream_t stream);
/* For those two. */
const void *resident_sliced_kernel(bool int16);

#ifdef __cplusplus
}
#endif

#endif
