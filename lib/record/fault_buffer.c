#include "lib/record/fault_buffer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "lib/record/series.h"

/* An entry follows this in memory. */
struct copy {
    struct copy *next;
};

/* An entry with a state, and the entries without one that follow it. A replay must begin at a
 * state, so they are forgotten together. */
struct stretch {
    struct stretch *next;
    struct snapshot *snapshot;
    int64_t start_ns;
    struct copy *first, **end;
    size_t bytes;
};

static void forget_oldest(struct fault_buffer *buffer)
{
    struct stretch *stretch = buffer->oldest;
    for (struct copy *copy = stretch->first, *next; copy; copy = next) {
        next = copy->next;
        free(copy);
    }
    buffer->bytes -= stretch->bytes;
    buffer->oldest = stretch->next;
    if (!buffer->oldest)
        buffer->newest = NULL;
    snapshot_release(stretch->snapshot);
    free(stretch);
}

void fault_buffer_clear(struct fault_buffer *buffer)
{
    while (buffer->oldest)
        forget_oldest(buffer);
}

static bool begin_stretch(struct fault_buffer *buffer, const struct entry *entry)
{
    struct stretch *stretch = malloc(sizeof *stretch);
    if (!stretch)
        return false;
    *stretch = (struct stretch){.snapshot = snapshot_share(entry->snapshot),
                                .start_ns = entry->fields[FIELD_SEEN],
                                .end = &stretch->first};
    *(buffer->newest ? &buffer->newest->next : &buffer->oldest) = stretch;
    buffer->newest = stretch;
    return true;
}

static bool append(struct fault_buffer *buffer, const struct entry *entry)
{
    size_t bytes = entry_bytes(entry);
    struct copy *copy = malloc(sizeof *copy + bytes);
    if (!copy)
        return false;
    copy->next = NULL;
    memcpy(copy + 1, entry, bytes);
    *buffer->newest->end = copy;
    buffer->newest->end = &copy->next;
    buffer->newest->bytes += bytes;
    buffer->bytes += bytes;
    return true;
}

static size_t bytes_allowed(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) / 4 * (size_t)sysconf(_SC_PAGESIZE);
}

bool fault_buffer_add(struct fault_buffer *buffer, const struct entry *entry, double seconds)
{
    if (!buffer->newest && !entry->has_state)
        return true;
    if ((entry->has_state && !begin_stretch(buffer, entry)) || !append(buffer, entry)) {
        fault_buffer_clear(buffer);
        return false;
    }
    int64_t needed_from = entry->fields[FIELD_SEEN] - (int64_t)(seconds * NS_PER_S);
    while (buffer->oldest && buffer->oldest->next && buffer->oldest->next->start_ns <= needed_from)
        forget_oldest(buffer);
    bool fits = true;
    for (; entry->has_state && buffer->oldest && buffer->bytes > bytes_allowed(); fits = false)
        forget_oldest(buffer);
    return fits;
}

int fault_buffer_save(const struct fault_buffer *buffer, struct folder *folder,
                      const char *subfolder, enum open_reason fault, struct error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder->path, subfolder);
    if (mkdir(path, 0777) < 0)
        return fail_errno(err, ERROR_RUNTIME, "cannot make %s", path);
    struct series series = {folder, subfolder, open_reason_text(fault), .every = 1};
    for (const struct stretch *stretch = buffer->oldest; stretch; stretch = stretch->next)
        for (const struct copy *copy = stretch->first; copy; copy = copy->next) {
            const struct entry *entry = (const struct entry *)(copy + 1);
            if ((entry->breaks && series_end_file(&series, err) < 0) ||
                series_add(&series, entry, err) < 0) {
                rmdir(path); /* only if nothing was saved */
                return -1;
            }
        }
    return series_end_file(&series, err);
}
