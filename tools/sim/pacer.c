#include "tools/sim/pacer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "lib/util/interrupt.h"
#include "shm/named_stream.h"

enum { REMEMBERED_FRAMES = 256 };

/* How soon a wait notices a signal, or a loop that has opened. */
static const int64_t LOOK_NS = 20 * NS_PER_MS;

/* How long to wait for a controller that may not have seen the frame. */
static const double BRIEF_SECONDS = 0.25;

struct mirror {
    struct stream *stream;
    struct reader *reader;
    size_t first; /* where the mirror's elements begin in the command */
    float *incoming;
    bool locked;          /* a loop or a measurement held the lock when this wait began */
    bool driven;          /* the mirror was written during this wait */
    size_t driven_frames; /* how many waits in a row it was written in */
};

struct pacer {
    struct pacing pacing;
    struct mirror *mirrors;
    size_t mirror_count;
    struct named_stream pace;
    bool pace_is_new; /* `pace` appeared during the run, and has not answered yet */
    int64_t due_ns;   /* the last tick of the simulator's own clock */
    bool ticked;      /* this frame was begun by that tick */
    struct timespec atimes[REMEMBERED_FRAMES];
    size_t frames;
};

/* The daemon creates the stream that sets the pace, so that stream may come late or be replaced. */
static void find_pace(struct pacer *pacer)
{
    if (named_stream_open(&pacer->pace, NULL) == 0)
        pacer->pace.reader = reader_open(pacer->pace.stream, NULL, NULL);
}

static int open_mirrors(struct pacer *pacer, struct stream *const *streams, size_t count,
                        struct error *err)
{
    pacer->mirrors = calloc(count, sizeof *pacer->mirrors);
    if (!pacer->mirrors)
        return fail_memory(err);
    pacer->mirror_count = count;
    struct reader_options options = {pacer->pacing.lock_step ? READER_SEMAPHORE : READER_WATCH,
                                     .ring = READER_RING_NO};
    for (size_t i = 0, first = 0; i < count; i++) {
        struct mirror *mirror = &pacer->mirrors[i];
        size_t actuators = shape_count(stream_info(streams[i])->format.shape);
        *mirror = (struct mirror){streams[i], reader_open(streams[i], &options, err), first,
                                  .incoming = calloc(actuators, sizeof(float))};
        if (!mirror->reader || !mirror->incoming)
            return mirror->reader ? fail_memory(err) : -1;
        first += actuators;
    }
    return 0;
}

struct pacer *pacer_open(struct stream *const *mirrors, size_t count, const struct pacing *pacing,
                         struct error *err)
{
    struct pacer *pacer = calloc(1, sizeof *pacer);
    if (!pacer) {
        fail_memory(err);
        return NULL;
    }
    pacer->pacing = *pacing;
    if (open_mirrors(pacer, mirrors, count, err) < 0) {
        pacer_close(pacer);
        return NULL;
    }
    if (pacing->pace) {
        pacer->pace = named_stream(NULL, pacing->pace, NAMED_READER);
        find_pace(pacer);
    }
    return pacer;
}

void pacer_close(struct pacer *pacer)
{
    if (!pacer)
        return;
    named_stream_close(&pacer->pace);
    for (size_t i = 0; i < pacer->mirror_count; i++) {
        reader_close(pacer->mirrors[i].reader);
        free(pacer->mirrors[i].incoming);
    }
    free(pacer->mirrors);
    free(pacer);
}

/* Outputs carry the atime of the frame that they were made from, through any chain of programs. */
static enum answer classify(const struct pacer *pacer, const struct frame *frame)
{
    for (size_t age = 0; age < REMEMBERED_FRAMES && age < pacer->frames; age++) {
        struct timespec atime = pacer->atimes[(pacer->frames - 1 - age) % REMEMBERED_FRAMES];
        if (atime.tv_sec == frame->atime.tv_sec && atime.tv_nsec == frame->atime.tv_nsec)
            return age == 0 ? ANSWER_MARKED : ANSWER_NONE;
    }
    return ANSWER_UNMARKED;
}

static int64_t from_now(double seconds)
{
    return clock_now_ns() + (int64_t)(seconds * 1e9);
}

static int64_t next_look(int64_t deadline_ns)
{
    int64_t end = clock_now_ns() + LOOK_NS;
    return end < deadline_ns ? end : deadline_ns;
}

static bool must_give_up(enum reader_result result, int64_t deadline_ns)
{
    return result == READER_BROKEN || interrupt_requested() ||
           (result != READER_FRAME && clock_now_ns() >= deadline_ns);
}

static enum answer await_mirror(const struct pacer *pacer, struct mirror *mirror,
                                int64_t deadline_ns, float *command)
{
    size_t bytes = stream_info(mirror->stream)->bytes;
    enum reader_result result;
    do {
        struct frame frame;
        result = reader_read(mirror->reader, next_look(deadline_ns), NULL, mirror->incoming,
                             ELEMENT_F32, &frame);
        if (result == READER_FRAME) {
            memcpy(command + mirror->first, mirror->incoming, bytes);
            mirror->driven = true;
            enum answer answer = classify(pacer, &frame);
            if (answer != ANSWER_NONE)
                return answer;
        } else if (mirror->locked && !stream_locked(mirror->stream, STREAM_LOCK_DRIVER)) {
            break;
        }
    } while (!must_give_up(result, deadline_ns));
    return ANSWER_NONE;
}

static bool await_pace(struct pacer *pacer, int64_t deadline_ns)
{
    if (!pacer->pace.reader) {
        find_pace(pacer);
        pacer->pace_is_new = true;
        return false;
    }
    /*
     * A daemon creates its outputs before it takes frames, and never uses a frame that was written
     * earlier. So a new stream may not answer this frame, and is awaited only briefly.
     */
    if (pacer->pace_is_new && deadline_ns > from_now(BRIEF_SECONDS))
        deadline_ns = from_now(BRIEF_SECONDS);
    enum reader_result result;
    do {
        struct frame frame;
        result = reader_wait(pacer->pace.reader, next_look(deadline_ns), NULL, &frame);
        if (result == READER_FRAME && classify(pacer, &frame) != ANSWER_NONE) {
            pacer->pace_is_new = false;
            return true;
        }
    } while (!must_give_up(result, deadline_ns));
    if (named_stream_check(&pacer->pace) != STREAM_CURRENT)
        named_stream_close(&pacer->pace);
    return false;
}

static void sleep_until(int64_t due_ns)
{
    while (clock_now_ns() < due_ns && !interrupt_requested())
        clock_sleep_until(due_ns);
}

static int64_t period_ns(const struct pacer *pacer)
{
    return (int64_t)(1e9 / pacer->pacing.rate);
}

/*
 * A simulator that falls behind does not catch up: the controller always gets half of the time
 * between one frame's last pixel and the next frame.
 */
static void await_tick(struct pacer *pacer)
{
    int64_t period = period_ns(pacer),
            readout = pacer->pacing.slices ? slice_delay_ns(period, 0, 1) : 0;
    int64_t earliest = clock_now_ns() + (period - readout) / 2;
    pacer->due_ns = pacer->due_ns + period > earliest ? pacer->due_ns + period : earliest;
    sleep_until(pacer->due_ns);
    pacer->ticked = true;
}

void pacer_await_slice(const struct pacer *pacer, size_t slice)
{
    if (pacer->ticked)
        sleep_until(pacer->due_ns + slice_delay_ns(period_ns(pacer), slice, pacer->pacing.slices));
}

/* When the lock changes hands, earlier writes say nothing about those to come. */
static void note_lock(struct mirror *mirror)
{
    bool locked = stream_locked(mirror->stream, STREAM_LOCK_DRIVER);
    if (locked != mirror->locked)
        mirror->driven_frames = 0;
    mirror->locked = locked;
}

/* How long to wait for this frame's command: 0 if nobody is driving the mirror. */
static double mirror_timeout(const struct pacer *pacer, const struct mirror *mirror)
{
    /*
     * A loop takes the lock a moment before it closes, and so may not answer this frame. Until its
     * first command, wait only briefly.
     */
    if (mirror->locked)
        return mirror->driven_frames ? pacer->pacing.timeout
                                     : fmin(pacer->pacing.timeout, BRIEF_SECONDS);
    /* Other controllers take no lock, and show themselves by writing frame after frame. */
    return mirror->driven_frames > 1 ? pacer->pacing.timeout : 0;
}

static enum answer await_next(struct pacer *pacer, float *command)
{
    const struct pacing *pacing = &pacer->pacing;
    const struct mirror *leader = NULL;
    enum answer answer = ANSWER_NONE;
    for (size_t i = 0; pacing->lock_step && i < pacer->mirror_count; i++)
        note_lock(&pacer->mirrors[i]);
    for (size_t i = 0; pacing->lock_step && !leader && i < pacer->mirror_count; i++) {
        double timeout = mirror_timeout(pacer, &pacer->mirrors[i]);
        if (timeout > 0) {
            leader = &pacer->mirrors[i];
            answer = await_mirror(pacer, &pacer->mirrors[i], from_now(timeout), command);
        }
    }
    if (!leader && (!pacing->pace || !await_pace(pacer, from_now(pacing->timeout))))
        await_tick(pacer);
    /* A slow mirror gets a command only now and then, so it is not waited for. */
    bool answered = answer != ANSWER_NONE;
    for (struct mirror *mirror = pacer->mirrors; mirror < pacer->mirrors + pacer->mirror_count;
         mirror++) {
        if (mirror == leader)
            continue;
        int64_t deadline = answered && mirror->driven_frames > 1 ? from_now(pacing->timeout) : 0;
        enum answer other = await_mirror(pacer, mirror, deadline, command);
        answer = other > answer ? other : answer;
    }
    return answer;
}

enum answer pacer_wait(struct pacer *pacer, struct timespec atime, float *command)
{
    pacer->ticked = false;
    pacer->atimes[pacer->frames++ % REMEMBERED_FRAMES] = atime;
    enum answer answer = await_next(pacer, command);
    for (size_t i = 0; i < pacer->mirror_count; i++) {
        struct mirror *mirror = &pacer->mirrors[i];
        mirror->driven_frames = mirror->driven ? mirror->driven_frames + 1 : 0;
        mirror->driven = false;
    }
    return answer;
}
