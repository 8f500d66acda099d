#include "lib/mirror/offload.h"

#include <stdlib.h>
#include <string.h>

#include "lib/part/part.h"

int offload_init(struct offload *offload, size_t modes, uint32_t period, struct error *err)
{
    *offload = (struct offload){modes, period, .sum = padded_alloc(modes)};
    return offload->sum ? 0 : fail_memory(err);
}

void offload_release(struct offload *offload)
{
    free(offload->sum);
}

bool offload_is_due(const struct offload *offload)
{
    return offload->counted + 1 >= offload->period;
}

bool offload_is_late(const struct offload *offload)
{
    return offload->counted >= offload->period;
}

void offload_mean(const struct offload *offload, double gain, const float *kept,
                  const float *command, float *out)
{
    bool late = offload_is_late(offload);
    double factor = gain / (offload->counted + !late);
    for (size_t i = 0; i < offload->modes; i++)
        out[i] = (float)(factor * ((double)offload->sum[i] + (offload->counted ? kept[i] : 0) +
                                   (late ? 0 : command[i])));
}

void offload_count(struct offload *offload, const float *kept)
{
    for (size_t i = 0; offload->counted && i < offload->modes; i++)
        offload->sum[i] += kept[i];
    offload->counted++;
}

void offload_forget(struct offload *offload)
{
    if (offload->counted)
        memset(offload->sum, 0, offload->modes * sizeof *offload->sum);
    offload->counted = 0;
}

void offload_inherit(struct offload *offload, const struct offload *old)
{
    offload->counted = old->counted;
    memcpy(offload->sum, old->sum, offload->modes * sizeof *offload->sum);
}

size_t offload_state_size(const struct offload *offload)
{
    return offload->sum ? 1 + offload->modes : 0;
}

void offload_save(const struct offload *offload, float *state)
{
    if (!offload->sum)
        return;
    *state = (float)offload->counted;
    memcpy(state + 1, offload->sum, offload->modes * sizeof *state);
}

void offload_restore(struct offload *offload, const float *state)
{
    if (!offload->sum)
        return;
    offload->counted = state_count(*state);
    memcpy(offload->sum, state + 1, offload->modes * sizeof *state);
}
