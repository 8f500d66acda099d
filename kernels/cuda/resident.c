/* The resident engine's host side. A frame is a store to the mailbox and a watch on y. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/spin_deadline.h"
#include "kernels/cuda/cards.h"
#include "kernels/cuda/exchange.h"
#include "kernels/cuda/holdings.h"
#include "kernels/cuda/residence.h"
#include "kernels/cuda/resident_kernel.h"
#include "kernels/cuda/resident_pack.h"

struct resident {
    struct resident_setup setup;
    struct exchange exchange;
    union resident_command command; /* the lead thread's copy */
    struct residence residence;
    void *memory;
    size_t shared_bytes[2]; /* of the kernel for whole frames, and of that for slices */
    size_t columns[BAND_SLOTS];
    bool sliced[BAND_SLOTS];
};

/*
 * Shared memory is taken from the L1 cache, through which streamed loads pass. An H200's block
 * streams at most 65 GB/s if it leaves none of that, 120 with 32 kB and 145 with 64 kB. So a block
 * whose `share` of the matrix is far more than it holds needs that room, the more so if its band
 * has too few blocks to keep the memory busy. In slices, holding the last step counts for more.
 */
static size_t left_to_l1(size_t share, bool few_blocks, bool sliced)
{
    if (few_blocks && !sliced && share > (2 << 20))
        return 96 << 10;
    if (share > (few_blocks ? 1 << 20 : 8 << 20))
        return 64 << 10;
    return share > (640 << 10) ? 32 << 10 : 0;
}

/* How much of the matrix waits on the chip, from the card's own limits. */
static int size_caches(struct resident *band, const struct band_spec *spec, struct error *err)
{
    struct cudaDeviceProp card;
    if (cuda_check(cudaGetDeviceProperties(&card, spec->card), "describing the card", err) < 0)
        return -1;
    struct resident_setup *setup = &band->setup;
    size_t most_shared = card.sharedMemPerBlockOptin - RESIDENT_STATIC_SHARED_BYTES;
    size_t share = spec->rows * spec->columns * precision_bytes(spec->precision) / setup->blocks;
    bool few_blocks = setup->blocks < (unsigned)card.multiProcessorCount * 2 / 3;
    for (int sliced = 0; sliced < 2; sliced++)
        band->shared_bytes[sliced] =
            most_shared - min_size(left_to_l1(share, few_blocks, sliced), most_shared / 9 * 4);
    /* A large L2 cache is two halves that copy each other's lines, so more would not stay. */
    setup->prefetch_bytes = (unsigned)(0.4 * card.l2CacheSize * spec->cache_share / setup->blocks);
    return 0;
}

static void *carve(char *memory, size_t *used, size_t bytes)
{
    size_t start = *used;
    *used += round_up(bytes, 1024);
    return memory ? memory + start : NULL;
}

/* Lays out the band's one allocation, and returns its size. `memory` may be NULL. */
static size_t lay_out(struct resident *band, const struct band_spec *spec, char *memory)
{
    struct resident_setup *setup = &band->setup;
    size_t rows = (size_t)setup->groups * GROUP_ROWS, used = 0;
    size_t columns = padded_columns_bound(spec->max_columns);
    size_t width = segment_columns(spec->max_columns);
    size_t segments = max_size(SEGMENTS_WANTED, divide_up(columns, SEGMENT_MAX));
    size_t partials = rows * segments, trays = (size_t)setup->blocks * SEGMENT_MAX;
    setup->handed_count = partials + trays + COUNT_OF(setup->boards) * columns;
    setup->x_capacity = (unsigned)round_up(columns / setup->blocks + 3 * width, SEGMENT_UNIT);
    setup->state = carve(memory, &used, sizeof *setup->state);
    setup->partials = carve(memory, &used, setup->handed_count * sizeof(float));
    setup->trays = memory ? setup->partials + partials : NULL;
    for (size_t i = 0; memory && i < COUNT_OF(setup->boards); i++)
        setup->boards[i] = setup->partials + partials + trays + i * columns;
    if (setup->x_capacity * sizeof(float) > band->shared_bytes[0])
        setup->x_spill =
            carve(memory, &used, (size_t)setup->blocks * setup->x_capacity * sizeof(float));
    for (int slot = 0; slot < BAND_SLOTS; slot++) {
        setup->orders[slot] = carve(memory, &used, segments * sizeof(struct arrival));
        setup->scales[slot] = carve(memory, &used, rows * sizeof(float));
        setup->matrices[slot] =
            carve(memory, &used, rows * columns * precision_bytes(spec->precision));
    }
    return used;
}

static int take_memory(struct resident *band, const struct band_spec *spec, struct error *err)
{
    struct resident_setup *setup = &band->setup;
    if (cuda_check(holdings_card_memory(&band->memory, lay_out(band, spec, NULL)),
                   "allocating room for two matrices", err) < 0 ||
        cuda_check(holdings_pinned_memory((void **)&setup->mailbox, sizeof *setup->mailbox),
                   "pinning the mailbox", err) < 0)
        return -1;
    *setup->mailbox = (struct resident_mailbox){.ended = 1};
    lay_out(band, spec, band->memory);
    setup->y = band->exchange.y;
    if (cuda_check(cudaHostGetDevicePointer((void **)&setup->x, spec->x, 0), "mapping the input",
                   err) < 0)
        return -1;
    struct uploader *uploader = &band->residence.uploader;
    if (upload_fill(uploader, setup->state, 0, sizeof *setup->state, err) < 0)
        return -1;
    return upload_fill(uploader, setup->partials, UNSET_BYTE, setup->handed_count * sizeof(float),
                       err);
}

static int set_up(struct resident *band, const struct band_spec *spec, struct error *err)
{
    if (spec->max_columns > RESIDENT_MAX_COLUMNS)
        return fail_input(err, "the resident engine takes %u inputs at most", RESIDENT_MAX_COLUMNS);
    band->setup = (struct resident_setup){
        .groups = (unsigned)divide_up(spec->rows, GROUP_ROWS),
        .blocks = (unsigned)spec->multiprocessors,
        .precision = spec->precision,
        .one_shot = getenv("AORTC_CUDA_ONE_SHOT") != NULL,
    };
    if (size_caches(band, spec, err) < 0 || exchange_open(&band->exchange, spec, err) < 0 ||
        take_memory(band, spec, err) < 0)
        return -1;
    return residence_beat(&band->residence, &band->setup.mailbox->heartbeat, err);
}

static void ring(struct resident *band)
{
    __atomic_store_n(&band->setup.mailbox->command, band->command.word, __ATOMIC_RELEASE);
}

/* It leaves the lead's copy of the command alone, so any thread may call it. */
static void tell_to_stop(struct resident *band)
{
    union resident_command stop = {.is = {.stop = 1}};
    __atomic_store_n(&band->setup.mailbox->command, stop.word, __ATOMIC_RELEASE);
}

static void resident_halt(void *handle)
{
    struct resident *band = handle;
    if (band->setup.mailbox)
        tell_to_stop(band);
    residence_halt(&band->residence);
}

static bool resident_close(void *handle)
{
    struct resident *band = handle;
    bool released = false;
    if (residence_close(&band->residence)) {
        released = exchange_close(&band->exchange);
        holdings_give_back(band->setup.mailbox);
        holdings_give_back(band->memory);
    }
    free(band);
    return released;
}

static void *resident_open(const struct band_spec *spec, struct error *err)
{
    struct resident *band = buffer_alloc(1, sizeof *band);
    if (!band) {
        fail_memory(err);
        return NULL;
    }
    if (residence_open(&band->residence, spec->card, err) == 0 && set_up(band, spec, err) == 0)
        return band;
    resident_halt(band);
    resident_close(band);
    return NULL;
}

static int resident_load(void *handle, int slot, const struct matrix_view *view, struct error *err)
{
    struct resident *band = handle;
    band->columns[slot] = view->columns;
    if (cuda_check(cudaSetDevice(band->residence.card), "opening the card", err) < 0 ||
        resident_pack_order(&band->residence.uploader, view, (void *)band->setup.orders[slot],
                            &band->sliced[slot], err) < 0)
        return -1;
    return resident_pack(&band->residence.uploader, view, band->setup.precision,
                         (void *)band->setup.matrices[slot], (float *)band->setup.scales[slot],
                         err);
}

static void resident_use(void *handle, int slot)
{
    struct resident *band = handle;
    band->command.is.version++;
    band->command.is.slot = (unsigned)slot;
    band->command.is.sliced = band->sliced[slot];
    band->command.is.columns = band->columns[slot];
    band->command.is.segment_units = segment_columns(band->columns[slot]) / SEGMENT_UNIT;
    ring(band);
}

static void resident_start(void *handle)
{
    struct resident *band = handle;
    band->command.is.frame++;
    band->command.is.rested = 0;
    ring(band);
}

/*
 * On the first frame, and after the kernel has ended: because this process was suspended, or
 * because the matrix needs the other kernel.
 */
static cudaError_t launch(struct resident *band)
{
    exchange_clear(&band->exchange);
    __atomic_store_n(&band->setup.mailbox->ended, 0, __ATOMIC_RELAXED);
    band->setup.last_frame = band->command.is.frame - 1U;
    band->setup.shared_bytes = (unsigned)band->shared_bytes[band->command.is.sliced];
    cudaError_t result = cudaSetDevice(band->residence.card);
    return result == cudaSuccess
               ? resident_launch(&band->setup, band->command.is.sliced, band->residence.stream)
               : result;
}

static const char *resident_finish(void *handle, float *y)
{
    enum { MOST_LAUNCHES = 3 };
    struct resident *band = handle;
    struct spin_deadline deadline = {.left_ns = band->exchange.limit_ns};
    size_t done = 0;
    for (int launches = 0; !spin_deadline_passed(&deadline);) {
        bool ended = __atomic_load_n(&band->setup.mailbox->ended, __ATOMIC_ACQUIRE);
        done = exchange_collect(&band->exchange, done, y);
        if (done == band->exchange.rows)
            return NULL;
        if (!ended)
            continue;
        if (++launches > MOST_LAUNCHES)
            return "the resident kernel keeps ending";
        cudaError_t result = launch(band);
        if (result != cudaSuccess)
            return cudaGetErrorString(result);
        deadline = (struct spin_deadline){.left_ns = EXCHANGE_FIRST_LIMIT_NS};
        done = 0;
    }
    /* Should it wake after all, it is to leave the card. */
    tell_to_stop(band);
    return "the resident kernel stopped answering";
}

static void resident_rest(void *handle)
{
    struct resident *band = handle;
    exchange_clear(&band->exchange);
    band->command.is.rested = 1;
    ring(band);
}

CUDA_EXPORT const struct backend aortc_cuda_resident = {
    .reads_early = true,
    .open = resident_open,
    .load = resident_load,
    .halt = resident_halt,
    .close = resident_close,
    .use = resident_use,
    .start = resident_start,
    .rest = resident_rest,
    .finish = resident_finish,
};
