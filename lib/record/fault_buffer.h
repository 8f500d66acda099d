/* The last seconds of entries, in memory, for when a fault opens the loop. For one thread. */
#ifndef LIB_RECORD_FAULT_BUFFER_H
#define LIB_RECORD_FAULT_BUFFER_H

#include "lib/record/folder.h"

struct stretch;

/* All zero is empty. */
struct fault_buffer {
    struct stretch *oldest, *newest;
    size_t bytes;
};

/*
 * Copies an entry, and forgets what is not needed to replay the last `seconds`. Returns false if
 * more than that had to be forgotten, to stay within a quarter of the host's memory.
 */
bool fault_buffer_add(struct fault_buffer *buffer, const struct entry *entry, double seconds);
void fault_buffer_clear(struct fault_buffer *buffer);

/* Writes all the entries to a new folder within `folder`. */
int fault_buffer_save(const struct fault_buffer *buffer, struct folder *folder,
                      const char *subfolder, enum open_reason fault, struct error *err);

#endif
