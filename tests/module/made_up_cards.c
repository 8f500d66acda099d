/*
 * Stands in for the CUDA module, so that planning can be tested without a card. It cannot compute.
 */
#include "base/memory.h"
#include "kernels/backend.h"
#include "kernels/cuda/cards.h"

#define CARD(major_, speed)                                                                    \
    .model = "made up", .major = (major_), .multiprocessors = 100, .memory_bytes = 8000000000, \
    .bytes_per_second = (speed)

static const struct card cards[] = {
    {CARD(9, 3e12)},
    {CARD(8, 1e12)},
    {CARD(8, 1e12), .other_processes = 1},
    {CARD(8, 1e12), .limits_kernel_time = true},
    {CARD(6, 5e11)},
};

static int count_cards(struct error *err)
{
    (void)err;
    return COUNT_OF(cards);
}

static int describe_card(int index, struct card *card, struct error *err)
{
    (void)err;
    *card = cards[index];
    return 0;
}

CUDA_EXPORT const struct cuda_cards aortc_cuda_cards = {count_cards, describe_card};
CUDA_EXPORT const struct backend aortc_cuda_resident = {.reads_early = true};
CUDA_EXPORT const struct backend aortc_cuda_cublas = {.reads_early = false};
