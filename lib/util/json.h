/*
 * Helpers for JSON reports. Jansson refuses invalid UTF-8, NaN and infinity, which a report may
 * meet.
 */
#ifndef LIB_UTIL_JSON_H
#define LIB_UTIL_JSON_H

#include <jansson.h>

#include "base/error.h"

/* A string in which invalid UTF-8 has become '?', or null for NULL. */
json_t *json_text(const char *text);
/* A real, or null if it is not finite. */
json_t *json_finite(double value);
/* Takes over both values. If either is NULL, releases the other and returns NULL. */
json_t *json_with_member(json_t *object, const char *key, json_t *value);
/* As json_with_member, for an array. */
json_t *json_with_item(json_t *array, json_t *value);
/* Prints `report` on standard output and releases it. NULL counts as lack of memory. */
int json_print(json_t *report, struct error *err);

#endif
