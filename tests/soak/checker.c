#include "tests/soak/checker.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"

struct checker {
    const struct test_vectors *vectors;
    struct stream *stream;
    struct reader *reader;
    pthread_t thread;
    atomic_bool stop;
    _Atomic int64_t answered;
    float *output;
    double *latencies;
    size_t timed, capacity, matrix;
    struct checked checked;
};

static void check(struct checker *checker, const struct frame *frame)
{
    struct timespec now;
    clock_gettime(CLOCK_TAI, &now);
    struct stream_mark mark;
    if (!stream_read_begin(checker->stream, &mark) || mark.count != frame->count)
        return;
    memcpy(checker->output, frame->pixels, checker->vectors->outputs * sizeof(float));
    if (!stream_read_end(checker->stream, &mark))
        return;
    size_t before = checker->matrix;
    checker->checked.findings[test_vectors_judge(checker->vectors, mark.origin_count,
                                                 checker->output, &checker->matrix)]++;
    checker->checked.swaps += checker->timed > 0 && checker->matrix != before;
    if (checker->timed < checker->capacity)
        checker->latencies[checker->timed++] = (double)(stamp_ns(now) - stamp_ns(mark.atime)) / 1e3;
    checker->answered = stamp_ns(mark.atime);
}

static void *run(void *context)
{
    struct checker *checker = context;
    struct frame frame;
    while (!checker->stop && !stream_broken(checker->stream))
        if (reader_wait(checker->reader, clock_now_ns() + NS_PER_S, &checker->stop, &frame) ==
            READER_FRAME)
            check(checker, &frame);
    return NULL;
}

static void release(struct checker *checker)
{
    reader_close(checker->reader);
    stream_close(checker->stream);
    free(checker->output);
    free(checker->latencies);
    free(checker);
}

static int start(struct checker *checker, const char *stream, enum reader_wait wait,
                 struct error *err)
{
    checker->output = buffer_alloc(checker->vectors->outputs, sizeof(float));
    checker->latencies = buffer_alloc(checker->capacity, sizeof(double));
    if (!checker->output || !checker->latencies)
        return fail_memory(err);
    checker->stream = stream_open(NULL, stream, err);
    if (!checker->stream)
        return -1;
    checker->reader = reader_open(checker->stream, &(struct reader_options){.wait = wait}, err);
    if (!checker->reader)
        return -1;
    return pthread_create(&checker->thread, NULL, run, checker) == 0
               ? 0
               : fail_runtime(err, "cannot start a thread");
}

struct checker *checker_start(const struct test_vectors *vectors, const char *stream,
                              enum reader_wait wait, size_t capacity, struct error *err)
{
    struct checker *checker = calloc(1, sizeof *checker);
    if (!checker) {
        fail_memory(err);
        return NULL;
    }
    checker->vectors = vectors;
    checker->capacity = capacity;
    if (start(checker, stream, wait, err) < 0) {
        release(checker);
        return NULL;
    }
    return checker;
}

int64_t checker_answered(const struct checker *checker)
{
    return checker->answered;
}

struct checked checker_finish(struct checker *checker)
{
    checker->stop = true;
    pthread_join(checker->thread, NULL);
    struct checked checked = checker->checked;
    checked.latency_us = spread_of(checker->latencies, checker->timed);
    release(checker);
    return checked;
}
