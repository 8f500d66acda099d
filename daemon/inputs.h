/* Keeps the loop on its cameras' streams, as others make, remove and re-create them. */
#ifndef DAEMON_INPUTS_H
#define DAEMON_INPUTS_H

#include "daemon/monitor.h"
#include "daemon/outputs.h"

struct inputs;

/*
 * Opens the cameras that are there, and guesses the other cameras' frames from the arrays.
 * `settings` must outlast the inputs, which read only keys that need a restart.
 */
struct inputs *inputs_open(const struct settings *settings, const struct arrays *arrays,
                           struct error *err);
/* Once the loop has stopped: closes the cameras, which frees their semaphores. */
void inputs_release(struct inputs *inputs);
/* Closes the cameras and frees the inputs. NULL is allowed. */
void inputs_close(struct inputs *inputs);

/* A shape for each sensor. */
const struct shape *inputs_frames(const struct inputs *inputs);
/*
 * Whether every sensor's shape is known, from its camera or at least from the arrays. Until then
 * the outputs cannot be sized, so there are none.
 */
bool inputs_known(const struct inputs *inputs);
/* Whether the sensor's shape has been seen in its camera's stream, and so is fixed. */
bool inputs_seen(const struct inputs *inputs, size_t sensor);
/*
 * Fails, with the reason, if these inputs keep a loop from being zeroed or, with `closing`, closed.
 */
int inputs_check_usable(const struct inputs *inputs, bool closing, struct error *err);

/* Hands the open cameras to a new loop. Cameras that appear later go to the same loop. */
int inputs_attach(struct inputs *inputs, struct loop *loop, const struct outputs *outputs,
                  struct monitor *monitor, struct error *err);
/*
 * Follows the streams. `present` is the loop's generation, or NULL while a change of settings is
 * using it. If a camera appears for the first time and the loop was built on a wrong guess of its
 * frames, returns a generation that fits; otherwise NULL.
 */
struct generation *inputs_follow(struct inputs *inputs, const struct generation *present);
/* Call it after a change of settings, since a camera that never fitted may fit the new ones. */
void inputs_try_again(struct inputs *inputs);

#endif
