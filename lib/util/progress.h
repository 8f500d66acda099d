/*
 * A progress line on standard error, drawn only if that is a terminal. A process has one such line.
 */
#ifndef LIB_UTIL_PROGRESS_H
#define LIB_UTIL_PROGRESS_H

#include <stddef.h>

/* Cheap enough to call on every step: it redraws ten times a second. */
void progress_show(const char *label, size_t done, size_t total);
void progress_clear(void);

#endif
