#include "shm/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "shm/mapping.h"

static _Atomic int32_t *entry(const struct stream *stream, size_t index)
{
    return (_Atomic int32_t *)stream_section(stream, SECTION_READER_PIDS) + index;
}

/* A killed process keeps its PID until its parent has waited for it. */
static bool is_zombie(pid_t pid)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/status", (int)pid);
    int descriptor = open(text, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    char status[4096];
    ssize_t size = read(descriptor, status, sizeof status - 1);
    close(descriptor);
    status[size > 0 ? size : 0] = '\0';
    return strstr(status, "\nState:\tZ") && strstr(status, "\nThreads:\t1\n");
}

static bool is_alive(pid_t pid)
{
    return pid > 0 && (getpgid(pid) >= 0 || errno != ESRCH) && !is_zombie(pid);
}

pid_t claim_holder(const struct stream *stream, size_t index)
{
    pid_t pid = *entry(stream, index);
    return is_alive(pid) ? pid : 0;
}

/* Unlike milk, this gives a second reader in the same process a semaphore of its own. */
static bool try_claim(struct stream *stream, size_t index)
{
    const sem_t *semaphores = stream_section(stream, SECTION_SEMAPHORES);
    int32_t holder = *entry(stream, index);
    return semaphore_is_sane(&semaphores[index]) && !is_alive(holder) &&
           atomic_compare_exchange_strong(entry(stream, index), &holder, getpid());
}

int claim_any(struct stream *stream, struct error *err)
{
    /* Try the highest index first, because old programs use 0 to 3 without claiming them. */
    for (size_t index = stream->file.semaphores; index-- > 0;)
        if (try_claim(stream, index))
            return (int)index;
    return fail_runtime(err,
                        "stream '%s': none of its %zu semaphores is free; stop a reader "
                        "('aortc stream info' lists them) or wait by spinning",
                        stream->info.name, stream->file.semaphores);
}

int claim_fixed(struct stream *stream, size_t index, struct error *err)
{
    if (index >= stream->file.semaphores)
        return fail_input(err, "stream '%s' has %zu semaphores, so none has the index %zu",
                          stream->info.name, stream->file.semaphores, index);
    if (try_claim(stream, index))
        return (int)index;
    pid_t holder = claim_holder(stream, index);
    if (!holder)
        return fail_runtime(err, "stream '%s': semaphore %zu is damaged", stream->info.name, index);
    return fail_runtime(err, "stream '%s': semaphore %zu is in use by process %d",
                        stream->info.name, index, (int)holder);
}

void claim_release(struct stream *stream, size_t index)
{
    int32_t self = getpid();
    atomic_compare_exchange_strong(entry(stream, index), &self, 0);
}
