/*
 * Keeps a truncated file, or a full tmpfs, from killing the process. On SIGBUS inside a range given
 * to sigbus_add(), zeroed private memory replaces the range and the access goes on. Any other
 * SIGBUS goes to the handler that was there before. Any thread may call.
 */
#ifndef SHM_SIGBUS_H
#define SHM_SIGBUS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIGBUS_MAX_MAPPINGS 4096

struct sigbus_range {
    atomic_bool faulted; /* the range now holds zeros, not the file */
    _Atomic uintptr_t start;
    atomic_size_t length;
};

/* Protects a mapping. Returns NULL if SIGBUS_MAX_MAPPINGS are protected already. */
struct sigbus_range *sigbus_add(void *start, size_t length);
/* Call it before unmapping the range. */
void sigbus_remove(struct sigbus_range *range);

#endif
