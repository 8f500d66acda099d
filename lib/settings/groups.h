/* The groups of settings that are not stages. */
#ifndef LIB_SETTINGS_GROUPS_H
#define LIB_SETTINGS_GROUPS_H

#include "lib/settings/option.h"

/* The top level, which has no name of its own, comes first. */
extern const struct option_group top_group, streams_group, input_group, statistics_group,
    realtime_group, remote_group, instrument_group;
/* A function, since record.stages takes its words from the table of stages. */
const struct option_group *record_group(void);

#endif
