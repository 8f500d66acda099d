/* Time and waiting. Safe on real-time threads. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)

/* The monotonic clock, on which every deadline is given. */
static inline int64_t clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* The time since 1970. This clock can jump, so never use it for a deadline. */
static inline int64_t clock_wall_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static inline struct timespec clock_timespec(int64_t ns)
{
    struct timespec time = {(time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S)};
    return time;
}

/* Returns early if a signal arrives. */
static inline void clock_sleep_until(int64_t deadline_ns)
{
    struct timespec deadline = clock_timespec(deadline_ns);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL);
}

static inline void clock_sleep(int64_t ns)
{
    clock_sleep_until(clock_now_ns() + ns);
}

/* One turn of a busy wait. */
static inline void spin_pause(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Spins until the deadline, and returns the time at which the spin ended. */
static inline int64_t clock_spin_until(int64_t deadline_ns)
{
    int64_t now = clock_now_ns();
    while (now < deadline_ns) {
        spin_pause();
        now = clock_now_ns();
    }
    return now;
}

#endif
