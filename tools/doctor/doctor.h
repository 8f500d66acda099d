/* Checks what decides a loop's latency and safety on a host. It only reads. */
#ifndef TOOLS_DOCTOR_DOCTOR_H
#define TOOLS_DOCTOR_DOCTOR_H

#include "tools/doctor/findings.h"

void doctor_examine(const struct host *host, struct findings *findings);

/* Such as "warning". */
const char *finding_level_name(enum finding_level level);

#endif
