/* Frames from a writer to a reader, with writers of every habit. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "lib/util/random.h"
#include "shm/claim.h"
#include "shm/mapping.h"
#include "shm/writer.h"
#include "tests/support/streams.h"
#include "tests/support/testing.h"

/* Each end has its own mapping, as in two processes. */
struct link {
    struct stream *out, *in;
    struct writer *writer;
    struct reader *reader;
    struct milk_header *header; /* the writer's */
    struct frame frame;
};

static struct link make_link(const char *name, struct shape shape, bool ring,
                             struct reader_options options)
{
    struct stream_format format = {ELEMENT_U32, shape, .ring = ring};
    struct link link = {.out = must_create_stream(name, format)};
    link.in = must_open_stream(name);
    link.writer = writer_open(link.out, NULL);
    link.reader = reader_open(link.in, &options, NULL);
    link.header = link.out->header;
    return link;
}

static struct link plain_link(enum reader_wait wait)
{
    return make_link("s", shape_1d(1), false, (struct reader_options){.wait = wait});
}

static void close_link(struct link *link)
{
    reader_close(link->reader);
    writer_close(link->writer);
    stream_close(link->in);
    stream_close(link->out);
}

static void put(struct link *link, uint32_t value)
{
    writer_write(link->writer, &value, NULL);
}

/* The value of the frame that is ready, or -1. */
static long peek(struct link *link)
{
    if (reader_wait(link->reader, 0, NULL, &link->frame) != READER_FRAME)
        return -1;
    return *(const uint32_t *)link->frame.pixels;
}

static bool intact(struct link *link)
{
    return reader_intact(link->reader, &link->frame);
}

static int64_t generous(void)
{
    return clock_now_ns() + 60 * NS_PER_S;
}

static void only_the_newest_frame_is_given_and_the_rest_are_counted(void **state)
{
    (void)state;
    for (enum reader_wait wait = READER_SEMAPHORE; wait <= READER_AUTO; wait++) {
        struct link link = plain_link(wait);
        assert_int_equal(peek(&link), -1);
        for (uint32_t value = 1; value <= 25; value++)
            put(&link, value);
        assert_true(peek(&link) == 25 && link.frame.count == 25 && intact(&link));
        assert_int_equal(reader_missed(link.reader), 24);
        /* Ten stale posts are waiting. */
        assert_int_equal(
            reader_wait(link.reader, clock_now_ns() + 5 * NS_PER_MS, NULL, &link.frame),
            READER_TIMEOUT);
        put(&link, 26);
        reader_skip(link.reader);
        assert_true(peek(&link) == -1 && reader_missed(link.reader) == 25);
        close_link(&link);
    }
}

static void a_frame_that_is_overwritten_in_use_is_missed(void **state)
{
    (void)state;
    struct link link = plain_link(READER_SPIN);
    put(&link, 1);
    assert_int_equal(peek(&link), 1);
    put(&link, 2);
    assert_false(intact(&link));
    assert_int_equal(peek(&link), 2);
    *(uint32_t *)writer_begin(link.writer) = 3;
    assert_false(intact(&link));
    assert_int_equal(peek(&link), -1);
    writer_commit(link.writer, NULL);
    assert_true(peek(&link) == 3 && intact(&link) && reader_missed(link.reader) == 2);

    /* This is how pyMilk leaves the stream between clearing the write flag and raising cnt0. */
    put(&link, 4);
    assert_int_equal(peek(&link), 4);
    link.header->lastaccesstime.nanoseconds++;
    assert_false(intact(&link));
    close_link(&link);
}

static void a_writer_that_dies_in_mid_write_gives_no_frame(void **state)
{
    (void)state;
    struct link link = plain_link(READER_SEMAPHORE);
    put(&link, 1);
    writer_begin(link.writer);
    struct error err;
    float value;
    assert_int_equal(peek(&link), -1);
    assert_int_equal(stream_copy(link.in, &value, ELEMENT_F32, NS_PER_MS, NULL, &err), -1);
    assert_contains(err.text, "half written");
    put(&link, 2);
    assert_true(peek(&link) == 2 && reader_missed(link.reader) == 1);
    close_link(&link);
}

static void the_counter_may_wrap_or_start_again(void **state)
{
    (void)state;
    struct link link = plain_link(READER_SPIN);
    link.header->cnt0 = UINT64_MAX - 1;
    reader_start_after(link.reader, UINT64_MAX - 1);
    for (uint32_t value = 1; value <= 4; value++) {
        put(&link, value);
        assert_true(peek(&link) == value && intact(&link));
    }
    link.header->cnt0 = 0;
    assert_int_equal(peek(&link), -1);
    put(&link, 5);
    assert_true(peek(&link) == 5 && reader_missed(link.reader) == 0);
    close_link(&link);
}

static void a_ring_slice_lasts_until_the_writer_comes_round(void **state)
{
    (void)state;
    struct link link = make_link("s", shape_3d(1, 1, 4), true, (struct reader_options){0});
    put(&link, 1);
    uint32_t *next = writer_begin(link.writer);
    assert_true(peek(&link) == 1 && intact(&link));
    *next = 2;
    writer_commit(link.writer, NULL);
    put(&link, 3);
    assert_true(intact(&link));
    put(&link, 4);
    assert_false(intact(&link));

    /* The writer has named the slice of frame 5, but not counted it. */
    *(uint32_t *)writer_begin(link.writer) = 5;
    link.header->cnt1 = 0;
    assert_true(peek(&link) == 4 && link.frame.count == 4);
    writer_commit(link.writer, NULL);
    assert_int_equal(peek(&link), 5);
    close_link(&link);
}

static void a_cube_is_a_ring_only_if_asked_and_cnt1_is_bounded(void **state)
{
    (void)state;
    struct reader_options options = {.ring = READER_RING_YES};
    struct link link = make_link("s", shape_3d(1, 1, 3), false, options);
    struct reader *whole = reader_open(link.in, NULL, NULL);
    assert_int_equal(shape_count(reader_shape(whole)), 3);
    reader_close(whole);
    memcpy(writer_begin(link.writer), (uint32_t[]){10, 11, 12}, 12);
    writer_set_index(link.writer, 3000000002);
    writer_commit(link.writer, NULL);
    assert_int_equal(peek(&link), 12);
    close_link(&link);
}

static void *post_then_count(void *argument)
{
    struct link *link = argument;
    link->header->write = 1;
    sem_post((sem_t *)stream_section(link->out, SECTION_SEMAPHORES) +
             reader_semaphore(link->reader));
    clock_sleep(5 * NS_PER_MS);
    link->header->write = 0;
    link->header->cnt0++;
    return NULL;
}

static void a_writer_may_post_before_it_counts(void **state)
{
    (void)state;
    struct link link = plain_link(READER_SEMAPHORE);
    pthread_t thread;
    pthread_create(&thread, NULL, post_then_count, &link);
    enum reader_result result = reader_wait(link.reader, generous(), NULL, &link.frame);
    pthread_join(thread, NULL);
    assert_true(result == READER_FRAME && link.frame.count == 1);
    close_link(&link);
}

static void *stop_soon(void *stop)
{
    clock_sleep(5 * NS_PER_MS);
    *(atomic_bool *)stop = true;
    return NULL;
}

static void every_wait_sees_the_stop_flag(void **state)
{
    (void)state;
    for (enum reader_wait wait = READER_SEMAPHORE; wait <= READER_AUTO; wait++) {
        struct link link = plain_link(wait);
        atomic_bool stop = false;
        pthread_t thread;
        pthread_create(&thread, NULL, stop_soon, &stop);
        enum reader_result result = reader_wait(link.reader, INT64_MAX, &stop, &link.frame);
        pthread_join(thread, NULL);
        assert_int_equal(result, READER_STOPPED);
        close_link(&link);
    }
}

static void semaphores_are_claimed_from_the_top_and_never_from_the_living(void **state)
{
    (void)state;
    struct link link = plain_link(READER_WATCH);
    struct reader *readers[10];
    for (int i = 0; i < 10; i++) {
        readers[i] = reader_open(link.in, NULL, NULL);
        assert_int_equal(reader_semaphore(readers[i]), 9 - i);
    }
    struct error err;
    assert_null(reader_open(link.in, NULL, &err));
    assert_contains(err.text, "none of its 10 semaphores is free");
    struct reader_options third = {.fixed_semaphore = true, .semaphore = 3};
    assert_null(reader_open(link.in, &third, &err));
    assert_contains(err.text, textf("in use by process %d", (int)getpid()));
    for (int i = 0; i < 10; i++)
        reader_close(readers[i]);
    assert_int_equal(claim_holder(link.in, 3), 0);
    third.semaphore = 10;
    assert_null(reader_open(link.in, &third, &err));
    close_link(&link);
}

static void a_killed_readers_semaphore_is_reclaimed(void **state)
{
    (void)state;
    struct link link = plain_link(READER_WATCH);
    pid_t child = fork();
    if (child == 0) {
        reader_open(link.in, NULL, NULL);
        raise(SIGKILL);
    }
    /* The killed reader stays a zombie meanwhile, as under a slow parent. */
    siginfo_t info;
    waitid(P_PID, (id_t)child, &info, WEXITED | WNOWAIT);
    assert_int_equal(((int32_t *)stream_section(link.in, SECTION_READER_PIDS))[9], child);
    struct reader *reader = reader_open(link.in, NULL, NULL);
    assert_int_equal(reader_semaphore(reader), 9);
    waitpid(child, NULL, 0);
    reader_close(reader);
    close_link(&link);
}

static void overwritten_semaphores_do_not_end_the_process(void **state)
{
    (void)state;
    struct link link = plain_link(READER_SEMAPHORE);
    int32_t *words = stream_section(link.out, SECTION_SEMAPHORES);
    for (size_t i = 0; i < 11 * sizeof(sem_t) / sizeof *words; i++)
        words[i] = i % 8 ? 0x55 : 0;
    assert_int_equal(reader_wait(link.reader, clock_now_ns() + NS_PER_MS, NULL, &link.frame),
                     READER_TIMEOUT);
    put(&link, 1);
    assert_int_equal(peek(&link), 1);
    close_link(&link);
}

static void outputs_carry_the_time_count_and_trace_of_their_input(void **state)
{
    (void)state;
    struct link camera = plain_link(READER_SEMAPHORE);
    struct link modes = make_link("modes", shape_1d(1), false, (struct reader_options){0});
    put(&camera, 1);
    writer_write(camera.writer, &(uint32_t){2}, &(struct frame){.atime = {1234, 5678}});
    peek(&camera);
    writer_prepare(modes.writer);
    writer_write(modes.writer, &(uint32_t){7}, &camera.frame);
    struct stream_mark mark;
    assert_true(stream_read_begin(modes.in, &mark) && mark.count == 1 && mark.origin_count == 2);
    assert_true(mark.atime.tv_sec == 1234 && mark.atime.tv_nsec == 5678);
    const struct milk_trace *trace = stream_section(modes.in, SECTION_TRACE);
    assert_true(trace->trigger_mode == 3 && trace->trigger_semaphore == 9);
    assert_true(trace->trigger_inode == stream_info(camera.in)->inode);
    assert_int_equal(trace->writer_pid, getpid());
    assert_memory_equal(trace + 1, stream_section(camera.in, SECTION_TRACE), 9 * sizeof *trace);
    close_link(&camera);
    close_link(&modes);
}

enum { RACE_PIXELS = 4096, RACE_FRAMES = 300 };

struct race {
    struct link link;
    atomic_bool stop;
};

static void *write_flat_out(void *argument)
{
    struct race *race = argument;
    struct random random = {1};
    for (uint32_t count = 1; !race->stop; count++) {
        uint32_t *pixels = writer_begin(race->link.writer);
        for (size_t i = 0; i < RACE_PIXELS; i++)
            pixels[i] = count;
        writer_commit(race->link.writer, NULL);
        clock_sleep((int64_t)random_below(&random, 50 * NS_PER_US));
    }
    return NULL;
}

/* Dawdles in every other frame, so that some are torn however the threads are scheduled. */
static bool is_uniform(const struct frame *frame, bool dawdle)
{
    const volatile uint32_t *pixels = frame->pixels;
    bool uniform = true;
    for (size_t i = 0; i < RACE_PIXELS; i++) {
        if (dawdle && i == RACE_PIXELS / 2)
            clock_sleep(300 * NS_PER_US);
        uniform &= pixels[i] == frame->count;
    }
    return uniform;
}

static void run_race(size_t slices, enum reader_wait wait)
{
    struct race race = {.link = make_link("s", shape_3d(RACE_PIXELS, 1, slices), slices > 1,
                                          (struct reader_options){.wait = wait})};
    struct link *link = &race.link;
    pthread_t thread;
    pthread_create(&thread, NULL, write_flat_out, &race);
    size_t taken = 0, torn = 0, torn_and_taken = 0;
    int64_t deadline = generous();
    for (size_t turn = 0; (taken < RACE_FRAMES || torn < 20) && clock_now_ns() < deadline; turn++) {
        if (reader_wait(link->reader, deadline, NULL, &link->frame) != READER_FRAME)
            break;
        bool uniform = is_uniform(&link->frame, turn % 2), accepted = intact(link);
        taken += accepted;
        torn += !uniform;
        torn_and_taken += accepted && !uniform;
    }
    race.stop = true;
    pthread_join(thread, NULL);
    reader_skip(link->reader);
    assert_true(taken >= RACE_FRAMES && torn >= 20);
    assert_int_equal(torn_and_taken, 0);
    assert_int_equal(taken + reader_missed(link->reader), stream_count(link->in));
    close_link(link);
}

static void no_torn_frame_is_taken_and_every_frame_is_counted(void **state)
{
    (void)state;
    run_race(1, READER_SEMAPHORE);
    run_race(1, READER_SPIN);
    run_race(1, READER_AUTO);
    run_race(3, READER_SEMAPHORE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(only_the_newest_frame_is_given_and_the_rest_are_counted),
        scratch_test(a_frame_that_is_overwritten_in_use_is_missed),
        scratch_test(a_writer_that_dies_in_mid_write_gives_no_frame),
        scratch_test(the_counter_may_wrap_or_start_again),
        scratch_test(a_ring_slice_lasts_until_the_writer_comes_round),
        scratch_test(a_cube_is_a_ring_only_if_asked_and_cnt1_is_bounded),
        scratch_test(a_writer_may_post_before_it_counts),
        scratch_test(every_wait_sees_the_stop_flag),
        scratch_test(semaphores_are_claimed_from_the_top_and_never_from_the_living),
        scratch_test(a_killed_readers_semaphore_is_reclaimed),
        scratch_test(overwritten_semaphores_do_not_end_the_process),
        scratch_test(outputs_carry_the_time_count_and_trace_of_their_input),
        scratch_test(no_torn_frame_is_taken_and_every_frame_is_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
