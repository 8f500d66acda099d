#include "lib/mirror/channels.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/part/part.h"

int channels_init(struct mirror_channels *channels, size_t actuators, float step, struct error *err)
{
    *channels = (struct mirror_channels){.anchor = padded_alloc(actuators),
                                         .sent = padded_alloc(actuators)};
    if (!channels->anchor || !channels->sent)
        return fail_memory(err);
    if (addend_init(&channels->sum, actuators, step, err) < 0)
        return -1;
    addend_set_goal(&channels->sum, NULL);
    return 0;
}

void channels_release(struct mirror_channels *channels)
{
    addend_release(&channels->sum);
    free(channels->anchor);
    free(channels->sent);
}

void channels_inherit(struct mirror_channels *channels, const struct mirror_channels *old)
{
    memcpy(channels->anchor, old->anchor, channels->sum.count * sizeof(float));
    memcpy(channels->sent, old->sent, channels->sum.count * sizeof(float));
    channels->anchored = old->anchored;
    channels->pending = old->pending;
    channels->doubted = old->doubted;
    addend_set_goal(&channels->sum, old->sum.goal);
    addend_inherit(&channels->sum, &old->sum);
}

void channels_take_sum(struct mirror_channels *channels, const float *sum)
{
    size_t bytes = channels->sum.count * sizeof *sum;
    if (memcmp(sum, channels->sum.goal, bytes) == 0)
        return;
    if (!channels->anchored && !channels->pending)
        memcpy(channels->sent, channels->sum.shift, bytes);
    addend_set_goal(&channels->sum, sum);
    channels->pending = true;
}

/*
 * A mirror at rest is anchored to its offset, so that a channel which was clipped comes back whole.
 * So is an untouched mirror, which has yet to get any of its channels, and one that holds an
 * unknown sum of them.
 */
const float *channels_anchor(struct mirror_channels *channels, struct gate *gate,
                             const float *offset, bool untouched)
{
    if (channels->anchored)
        return channels->anchor;
    size_t count = channels->sum.count;
    const float *held = gate_held(gate), *rest = gate_destination(gate, offset, channels->sent);
    bool at_rest = untouched || channels->doubted || (rest && values_agree(held, rest, count));
    for (size_t i = 0; i < count; i++)
        channels->anchor[i] = at_rest ? offset[i] : held[i] - channels->sent[i];
    return channels->anchor;
}

void channels_written(struct mirror_channels *channels, bool unfinished)
{
    channels->pending = unfinished;
    channels->anchored = true;
    channels->doubted = false;
    addend_settle(&channels->sum);
}

void channels_give_up(struct mirror_channels *channels)
{
    channels->pending = false;
}

void channels_unanchor(struct mirror_channels *channels)
{
    channels->anchored = channels->pending = false;
}
