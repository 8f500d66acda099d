/* `aortc sim` as the bench of a test, on the streams "wfs" and "dm". */
#ifndef TESTS_SUPPORT_PLANT_H
#define TESTS_SUPPORT_PLANT_H

#include <stdint.h>

#include "tests/support/process.h"

enum { MADE_UP_PIXELS = 35, MADE_UP_ACTUATORS = 9 };

/* Writes a random [7, 5, 9] response and returns its path. */
const char *made_up_response(void);

/* The simulator waits 20 s for each answer, so that a loaded machine does not make it skip one. */
#define start_sim(...) start_aortc("sim", "wfs", "dm", "--patience", "20", "--json", __VA_ARGS__)

/* Waits until a stream exists and has had `count` more updates. */
void await_updates(const char *name, uint64_t count);

#endif
