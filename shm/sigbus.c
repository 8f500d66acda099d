#include "shm/sigbus.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A fixed table, because the handler can take no lock and must never meet freed memory. */
static struct sigbus_range ranges[SIGBUS_MAX_MAPPINGS];
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction previous;

static bool replace_with_zeros(uintptr_t address)
{
    for (struct sigbus_range *range = ranges; range < ranges + SIGBUS_MAX_MAPPINGS; range++) {
        uintptr_t start = range->start;
        size_t length = range->length;
        if (!start || address - start >= length || range->start != start)
            continue;
        /*
         * Set the flag before the mapping is replaced, so that no thread takes the zeros for data.
         */
        range->faulted = true;
        return syscall(SYS_mmap, start, length, (long)(PROT_READ | PROT_WRITE),
                       (long)(MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE), -1L,
                       0L) != -1;
    }
    return false;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    (void)context;
    int saved = errno;
    bool fault = info->si_code > 0;
    if (!fault || !replace_with_zeros((uintptr_t)info->si_addr)) {
        /*
         * The signal is not ours, so restore the previous handler. Then forget that handler, so
         * that if it passes the signal back here, the default action ends the process. A faulting
         * access runs again by itself on return, but a signal that was sent must be raised again.
         */
        sigaction(number, &previous, NULL);
        previous = (struct sigaction){.sa_handler = SIG_DFL};
        if (!fault)
            raise(number);
    }
    errno = saved;
}

/*
 * Called for each mapping, since a host program such as Python may have set its own handler
 * meanwhile.
 */
static void install_handler(void)
{
    struct sigaction current, ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, NULL, &current);
    if (current.sa_sigaction == on_bus_error && current.sa_flags & SA_SIGINFO)
        return;
    if (current.sa_sigaction != on_bus_error)
        previous = current;
    sigaction(SIGBUS, &ours, NULL);
}

struct sigbus_range *sigbus_add(void *start, size_t length)
{
    pthread_mutex_lock(&changing);
    install_handler();
    struct sigbus_range *range = NULL;
    for (size_t i = 0; i < SIGBUS_MAX_MAPPINGS && !range; i++)
        if (!ranges[i].start)
            range = &ranges[i];
    if (range) {
        range->faulted = false;
        range->length = length;
        range->start = (uintptr_t)start;
    }
    pthread_mutex_unlock(&changing);
    return range;
}

void sigbus_remove(struct sigbus_range *range)
{
    range->start = 0;
}
