#include "lib/device/pinned_inputs.h"

#include <stdlib.h>

struct pinned_input {
    struct pinned_input *next;
    float *x;
    size_t bytes;
    int node;
};

void pinned_inputs_keep(struct pinned_inputs *inputs, float *x, size_t bytes, int node)
{
    struct pinned_input *kept = malloc(sizeof *kept);
    if (!kept)
        return;
    *kept = (struct pinned_input){inputs->first, x, bytes, node};
    inputs->first = kept;
}

static float *remove_at(struct pinned_input **link)
{
    struct pinned_input *kept = *link;
    float *x = kept->x;
    *link = kept->next;
    free(kept);
    return x;
}

float *pinned_inputs_take(struct pinned_inputs *inputs, size_t bytes, int node)
{
    for (struct pinned_input **link = &inputs->first; *link; link = &(*link)->next)
        if ((*link)->bytes == bytes && (*link)->node == node)
            return remove_at(link);
    return NULL;
}

void pinned_inputs_forget(struct pinned_inputs *inputs)
{
    while (inputs->first)
        remove_at(&inputs->first);
}
