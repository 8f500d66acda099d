#include "tools/measure/push_pull.h"

#include <stdlib.h>

static int hold(struct rig *rig, const float *pattern, const struct poking *poking, double poke,
                double *slope, struct error *err)
{
    if (rig_move(rig, pattern, poke, err) < 0)
        return -1;
    return rig_accumulate(rig, poking->wait, poking->frames, 1 / (2 * poke), slope, NULL, err);
}

int push_pull_add(struct rig *rig, const float *pattern, const struct poking *poking,
                  bool pull_first, double weight, float *sum, struct error *err)
{
    size_t pixels = shape_count(rig_sensor_shape(rig));
    double *slope = calloc(pixels, sizeof *slope);
    if (!slope)
        return fail_memory(err);
    double poke = pull_first ? -poking->amplitude : poking->amplitude;
    bool held = hold(rig, pattern, poking, poke, slope, err) == 0 &&
                hold(rig, pattern, poking, -poke, slope, err) == 0;
    for (size_t i = 0; held && i < pixels; i++)
        sum[i] += (float)(weight * slope[i]);
    free(slope);
    return held ? 0 : -1;
}
