/*
 * A new calibration may have another number of modes, which the controller's arrays and the streams
 * of the last run do not fit. Building a generation stops at the first of those; this finds all.
 */
#ifndef DAEMON_MISFITS_H
#define DAEMON_MISFITS_H

#include "lib/pipeline/generation.h"

/*
 * As generation_create for a loop's start, but a failure names every misfit, and with
 * `check_outputs` those among the output streams too. Stale factor streams are no misfits: the
 * generation leaves them out, and is then only good for planning. Changes no stream.
 */
struct generation *misfits_create_first(const struct settings *settings, struct arrays *arrays,
                                        const struct shape *frames, bool check_outputs,
                                        struct error *err);

/* After generation_create has failed for a change: if only a restart would help, `err` says so. */
void misfits_explain_change(const struct settings *settings, const struct arrays *arrays,
                            const struct shape *frames, const struct generation *present,
                            struct error *err);

#endif
