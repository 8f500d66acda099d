/* A status in the forms that people and programs read. */
#ifndef LIB_STATUS_REPORT_H
#define LIB_STATUS_REPORT_H

#include <jansson.h>
#include <stdio.h>

#include "lib/status/status.h"

void status_print(const char *name, const struct status *status, FILE *out);
/* NULL if memory is short. */
json_t *status_json(const char *name, const struct status *status);
/* In the text format that node_exporter's textfile collector reads. */
void status_print_prometheus(const char *name, const struct status *status, FILE *out);
/* The manual's page on all the fields, in Markdown. */
void status_print_reference(FILE *out);

/* Seconds since the daemon last published. More than a second means that it hangs. */
double status_age(const struct status *status);

#endif
