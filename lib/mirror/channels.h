/*
 * The sum of a mirror's channels. While the loop writes the mirror, the sum is part of each write.
 * In between, an update of a channel makes a write of its own, which is anchor + sum. The anchor is
 * what the mirror would hold with no channels.
 *
 * Only init and release are unfit for real time. Vectors are padded.
 */
#ifndef LIB_MIRROR_CHANNELS_H
#define LIB_MIRROR_CHANNELS_H

#include "lib/mirror/addend.h"
#include "lib/mirror/gate.h"

/* Outside channels.c, use only `sum` and `doubted`, and read only `pending`. */
struct mirror_channels {
    struct addend sum; /* has its own ramp, so that a poke lands as fast as the gate lets it */
    bool pending;      /* an update has yet to reach the mirror */
    bool doubted;      /* nobody knows which sum the mirror holds */
    bool anchored;
    float *anchor;
    float *sent; /* until there is an anchor: the sum that is part of what the mirror holds */
};

/* Release them after a failure too. */
int channels_init(struct mirror_channels *channels, size_t actuators, float step,
                  struct error *err);
void channels_release(struct mirror_channels *channels);
void channels_inherit(struct mirror_channels *channels, const struct mirror_channels *old);

void channels_take_sum(struct mirror_channels *channels, const float *sum);
/*
 * The anchor for a write of the channels alone. `offset` is the mirror's. `untouched` says that the
 * mirror holds only zeros, which are not the loop's.
 */
const float *channels_anchor(struct mirror_channels *channels, struct gate *gate,
                             const float *offset, bool untouched);
/* After such a write. `unfinished` says that the gate's step has left some of the way to go. */
void channels_written(struct mirror_channels *channels, bool unfinished);
/* Gives up an update that cannot be written. */
void channels_give_up(struct mirror_channels *channels);
/* After any other write to the mirror, the loop's or a stranger's. */
void channels_unanchor(struct mirror_channels *channels);

#endif
