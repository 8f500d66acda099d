/* The newest block of a loop's frames, from which one mode's series can be drawn. */
#ifndef TOOLS_TUNE_FRAME_BLOCK_H
#define TOOLS_TUNE_FRAME_BLOCK_H

#include "tools/tune/design.h"

/* An update is due after every so many frames, and the first after BLOCK_FRAMES and the delay. */
enum { TUNER_UPDATE_FRAMES = 2 * SEGMENT_STEP };

struct tuner_frame {
    const float *measured; /* less the setpoint. NULL if the loop could not use the frame. */
    const float *command;  /* without the dither */
    const float *dither;
    size_t missed; /* frames between the last one and this one */
    bool clipped;
};

enum frame_series { SERIES_MEASURED, SERIES_COMMAND, SERIES_DITHER, FRAME_SERIES };

struct frame_block {
    size_t modes, tiles, rows;
    double delay;
    float *values;        /* [series][tile of modes][row][mode], where the rows are a ring */
    size_t next;          /* the row that is written next, which is the oldest */
    size_t count;         /* frames that follow each other, up to the newest */
    size_t fresh, flawed; /* frames since the block was last used */
};

int frame_block_init(struct frame_block *block, size_t modes, double delay, struct error *err);
void frame_block_release(struct frame_block *block);

/* Returns whether the block is whole, and has an update's worth of new frames. */
bool frame_block_add(struct frame_block *block, const struct tuner_frame *frame);
void frame_block_mark_used(struct frame_block *block);
void frame_block_clear(struct frame_block *block);

/* The command and the dither come delayed, as the sensor saw them. Any number of threads. */
void frame_block_series(const struct frame_block *block, enum frame_series series, size_t mode,
                        float values[BLOCK_FRAMES]);

#endif
