#include "lib/status/status.h"

#include <math.h>
#include <string.h>

const char *const status_state_names[STATUS_STATES + 1] = {"stopped", "waiting", "running",
                                                           "degraded", "fault"};

const char *status_state_name(enum status_state state)
{
    return status_state_names[state];
}

bool status_names_sensors(const struct status *status)
{
    return status->sensor_count > 0 && *status->sensors[0].name;
}

bool status_names_mirrors(const struct status *status)
{
    return status->mirror_count > 0 && *status->mirrors[0].name;
}

static const char *after(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

const char *stage_status_sensor(const struct stage_status *stage)
{
    return after(stage->name, "sensors.");
}

const char *stage_status_mirror(const struct stage_status *stage)
{
    return after(stage->name, "mirrors.");
}

static void rank_mode(struct status *status, struct mode_residual residual)
{
    size_t place = status->worst_count;
    if (place < STATUS_WORST_MODES)
        status->worst_count++;
    for (; place > 0 && residual.rms > status->worst[place - 1].rms; place--)
        if (place < STATUS_WORST_MODES)
            status->worst[place] = status->worst[place - 1];
    if (place < STATUS_WORST_MODES)
        status->worst[place] = residual;
}

void status_set_residuals(struct status *status, const float *mean_squares, size_t modes)
{
    double sum = 0;
    status->modes = modes;
    status->worst_count = 0;
    for (size_t mode = 0; mode < modes; mode++) {
        sum += mean_squares[mode];
        rank_mode(status, (struct mode_residual){mode, sqrt((double)mean_squares[mode])});
    }
    status->residual_rms = modes ? sqrt(sum / (double)modes) : NAN;
}
