#include "tools/tune/frame_block.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The most frames of an update that may be bridged or clipped. */
enum { FLAWED_MAX = 30 };
/* The modes of one cache line lie together, which suits both writing frames and reading series. */
enum { TILE = 16 };
enum { ROWS_MAX = BLOCK_FRAMES + DESIGN_DELAY_MAX + 1 };

int frame_block_init(struct frame_block *block, size_t modes, double delay, struct error *err)
{
    *block = (struct frame_block){.modes = modes,
                                  .tiles = (modes + TILE - 1) / TILE,
                                  .rows = BLOCK_FRAMES + (size_t)delay + 1,
                                  .delay = delay};
    block->values = calloc(FRAME_SERIES * block->tiles * TILE * block->rows, sizeof *block->values);
    return block->values ? 0 : fail_memory(err);
}

void frame_block_release(struct frame_block *block)
{
    free(block->values);
}

void frame_block_mark_used(struct frame_block *block)
{
    block->fresh = block->flawed = 0;
}

void frame_block_clear(struct frame_block *block)
{
    block->count = 0;
    frame_block_mark_used(block);
}

static float *ring_of(const struct frame_block *block, size_t series, size_t mode)
{
    return block->values + (series * block->tiles + mode / TILE) * block->rows * TILE + mode % TILE;
}

/* A series that is NULL repeats its last value. */
static void push(struct frame_block *block, const float *const series[FRAME_SERIES])
{
    size_t last = (block->next + block->rows - 1) % block->rows;
    for (size_t i = 0; i < FRAME_SERIES; i++) {
        for (size_t first = 0; first < block->modes; first += TILE) {
            float *ring = ring_of(block, i, first);
            size_t count = block->modes - first < TILE ? block->modes - first : TILE;
            memcpy(ring + block->next * TILE, series[i] ? series[i] + first : ring + last * TILE,
                   count * sizeof *ring);
        }
    }
    block->next = (block->next + 1) % block->rows;
    block->count++;
    block->fresh++;
}

bool frame_block_add(struct frame_block *block, const struct tuner_frame *frame)
{
    bool flawed = !frame->measured || frame->clipped;
    block->flawed += frame->missed + flawed;
    if (block->flawed > FLAWED_MAX || block->count == 0) {
        frame_block_clear(block);
        if (flawed)
            return false;
    }
    for (size_t i = 0; block->count > 0 && i < frame->missed; i++)
        push(block, (const float *[FRAME_SERIES]){0});
    push(block, (const float *[]){frame->measured, frame->command, frame->dither});
    return block->count >= block->rows && block->fresh >= TUNER_UPDATE_FRAMES;
}

void frame_block_series(const struct frame_block *block, enum frame_series series, size_t mode,
                        float values[BLOCK_FRAMES])
{
    const float *ring = ring_of(block, series, mode);
    float ordered[ROWS_MAX] = {0};
    size_t older = block->rows - block->next;
    for (size_t i = 0; i < block->rows; i++)
        ordered[i] = ring[(i < older ? block->next + i : i - older) * TILE];
    if (series == SERIES_MEASURED) {
        memcpy(values, ordered + block->rows - BLOCK_FRAMES, BLOCK_FRAMES * sizeof *values);
        return;
    }
    float fraction = (float)(block->delay - floor(block->delay));
    for (size_t i = 0; i < BLOCK_FRAMES; i++)
        values[i] = ordered[i + 1] + fraction * (ordered[i] - ordered[i + 1]);
}
