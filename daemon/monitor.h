/*
 * A loop's thread that never waits for a file or a device: it publishes the status, and logs what
 * the real-time thread has counted.
 */
#ifndef DAEMON_MONITOR_H
#define DAEMON_MONITOR_H

#include "lib/loop/frame_ring.h"
#include "lib/loop/loop.h"

struct monitor;

/* Fails if a live daemon has the name. Publishes nothing until monitor_watch. */
struct monitor *monitor_start(const struct settings *settings, struct recorder *recorder,
                              struct error *err);
/* Publishes `stopped`. Takes NULL. */
void monitor_stop(struct monitor *monitor);

/* The rest is for any control thread. */

/* Publishes `stopped` for a process that is about to end. Every later call blocks. */
void monitor_abandon(struct monitor *monitor);
/* Whether the real-time thread has answered since then, or there was none to ask. */
bool monitor_answered_since(const struct monitor *monitor, int64_t time_ns);
/* Says that a stop has only a load left to wait for. So it is at the start. */
void monitor_hurry(struct monitor *monitor);
bool monitor_is_hurried(const struct monitor *monitor);

/* While no change is under way: reports on these from now on. Pass NULLs before they are freed. */
void monitor_watch(struct monitor *monitor, struct loop *loop, const struct pipeline *pipeline);
/* Publishes now, so that a reply to a command is never ahead of the status. */
void monitor_refresh(struct monitor *monitor);
/* For each sensor: in how many sets each of its recent frames was used, or 0 if that is unknown. */
void monitor_periods(struct monitor *monitor, double periods[SENSORS_MAX]);

/* What the tuner has found, or NULL while the loop has none. */
void monitor_tuner(struct monitor *monitor, const struct tuner_findings *findings);

/* Logs it, and makes it the status's last_error. */
void monitor_error(struct monitor *monitor, const char *text);
/* The same without the log, for the error that the program prints as it ends. */
void monitor_last_words(struct monitor *monitor, const char *text);

/* What keeps the loop from working, and so puts it in the state `fault`. */
enum obstacle { OBSTACLE_INPUT, OBSTACLE_OUTPUT, OBSTACLE_DEVICE, OBSTACLES };
/* `why` is NULL once it is gone. The same cause twice in a row is reported once. */
void monitor_obstacle(struct monitor *monitor, enum obstacle obstacle, const struct error *why);

#endif
