/* One loop of the daemon: starts its parts, gives each its turn, and stops them. */
#ifndef DAEMON_SUPERVISOR_H
#define DAEMON_SUPERVISOR_H

#include <stdio.h>

#include "lib/device/division.h"
#include "lib/pipeline/generation.h"

struct supervisor;

/* Reads the settings file, whose path must last. */
struct supervisor *supervisor_create(const char *path, struct error *err);
/* After any step, even one that failed. Frees it. `why` is left in the status, unless NULL. */
void supervisor_stop(struct supervisor *self, const struct error *why);
/* As they were at the start. */
const struct settings *supervisor_settings(const struct supervisor *self);

/* The steps of a start, in order. */

/* Takes the loop's name, with its status and its socket. */
int supervisor_claim(struct supervisor *self, struct error *err);
/* Loads the arrays and looks at the cameras. */
int supervisor_load(struct supervisor *self, struct error *err);
/* What it has loaded, until the next step. */
const struct generation *supervisor_first(const struct supervisor *self);
/* Makes it loop number `place` of the process's devices. `division` must outlast it. */
void supervisor_join(struct supervisor *self, struct division *division, size_t place);
/* Opens the outputs and the devices, and uploads the matrices. No kernel stays running. */
int supervisor_open(struct supervisor *self, struct error *err);
/* Starts the real-time thread, and warms it up. */
int supervisor_start(struct supervisor *self, struct error *err);
void supervisor_say_ready(const struct supervisor *self);

/* Until a stop is requested. Fails only if the loop cannot go on. */
int supervisor_serve(struct supervisor *self, struct error *err);

/* In place of supervisor_open, for a loop that claimed nothing. */
int supervisor_check(struct supervisor *self, struct error *err);
void supervisor_print_plan(const struct supervisor *self, FILE *out);

#endif
