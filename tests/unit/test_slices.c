/* Frames that arrive in slices: the map, the writer, and readers of slices and of whole frames. */
#include <math.h>
#include <pthread.h>

#include "base/clock.h"
#include "lib/util/random.h"
#include "shm/mapping.h"
#include "shm/writer.h"
#include "tests/support/streams.h"
#include "tests/support/testing.h"

enum { PIXELS = 24 };

/* A camera that takes milk's steps one at a time, and a reader. Pixels hold an exposure's number.
 */
struct rig {
    struct stream *stream;
    struct milk_header *header;
    uint32_t *pixels;
    struct slice_map *map;
    struct reader *reader;
    struct frame frame;
    size_t slice, step;
    uint32_t exposure;
};

static struct rig make_rig(size_t slices, size_t slices_read, enum reader_wait wait)
{
    struct rig rig = {.exposure = 1, .map = slice_map_even(PIXELS, slices, NULL)};
    rig.stream =
        must_create_stream("s", (struct stream_format){ELEMENT_U32, .shape = shape_2d(6, 4)});
    rig.header = rig.stream->header;
    rig.pixels = stream_section(rig.stream, SECTION_PIXELS);
    struct slice_map *map = slices_read ? slice_map_even(PIXELS, slices_read, NULL) : NULL;
    rig.reader = reader_open(rig.stream, &(struct reader_options){wait, .slices = map}, NULL);
    slice_map_free(map);
    return rig;
}

static void close_rig(struct rig *rig)
{
    reader_close(rig->reader);
    stream_close(rig->stream);
    slice_map_free(rig->map);
}

enum { RAISE, HALF_OF_PIXELS, ALL_PIXELS, COUNT, NAME_SLICE, CLEAR, STEPS };

static void step(struct rig *rig)
{
    struct pixel_run run = rig->map->runs[rig->slice];
    bool last = rig->slice == rig->map->slices - 1;
    if (rig->step == RAISE || rig->step == CLEAR)
        rig->header->write = rig->step == RAISE;
    if (rig->step == HALF_OF_PIXELS || rig->step == ALL_PIXELS)
        for (size_t i = 0; i < (rig->step == ALL_PIXELS ? run.count : run.count / 2); i++)
            rig->pixels[run.first + i] = rig->exposure;
    if (rig->step == COUNT)
        rig->header->cnt0 += last;
    if (rig->step == NAME_SLICE)
        rig->header->cnt1 = rig->slice;
    if (++rig->step < STEPS)
        return;
    rig->step = 0;
    rig->slice = last ? 0 : rig->slice + 1;
    rig->exposure += last;
}

static void steps(struct rig *rig, size_t count)
{
    while (count--)
        step(rig);
}

static void send_slices(struct rig *rig, size_t count)
{
    steps(rig, count * STEPS);
}

static void restart(struct rig *rig)
{
    rig->slice = rig->step = 0;
    rig->exposure++;
}

static enum reader_result poll_once(struct rig *rig)
{
    return reader_poll(rig->reader, &rig->frame);
}

static bool gives(struct rig *rig, size_t first, size_t end)
{
    return poll_once(rig) == READER_FRAME && rig->frame.first_slice == first &&
           rig->frame.end_slice == end && rig->frame.complete == (end == rig->map->slices);
}

static bool intact(struct rig *rig)
{
    return reader_intact(rig->reader, &rig->frame);
}

static bool takes_frame(struct rig *rig)
{
    return poll_once(rig) == READER_FRAME && intact(rig);
}

static bool is_uniform(const uint32_t *pixels)
{
    for (size_t i = 1; i < PIXELS; i++)
        if (pixels[i] != pixels[0])
            return false;
    return true;
}

static void a_map_has_each_slices_runs(void **state)
{
    (void)state;
    struct slice_map *even = slice_map_even(10, 3, NULL);
    assert_memory_equal(even->runs, ((struct pixel_run[]){{0, 3}, {3, 3}, {6, 4}}),
                        3 * sizeof *even->runs);
    /* Read from both edges inwards, with a pixel left out and an empty slice. */
    const float numbers[] = {1, 1, 2, 0, 4, 4, 2, 2, 1, 1};
    struct slice_map *map = slice_map_from_numbers(numbers, 10, NULL);
    assert_memory_equal(map->first_run, ((size_t[]){0, 2, 4, 4, 5}), 5 * sizeof(size_t));
    assert_memory_equal(map->runs, ((struct pixel_run[]){{0, 2}, {8, 2}, {2, 1}, {6, 2}, {4, 2}}),
                        5 * sizeof *map->runs);
    size_t slices[10];
    slice_map_invert(map, slices);
    for (size_t i = 0; i < 10; i++)
        assert_int_equal(slices[i], numbers[i] ? (size_t)numbers[i] - 1 : SLICE_NONE);
    slice_map_free(map);
    slice_map_free(even);
}

static void bad_maps_are_refused(void **state)
{
    (void)state;
    struct error err;
    assert_null(slice_map_even(10, 0, &err));
    assert_null(slice_map_even(10, 11, &err));
    assert_contains(err.text, "1 to 10 slices");
    const float bad[] = {-1, 1.5F, NAN, SLICES_MAX + 1};
    for (size_t i = 0; i < 4; i++) {
        assert_null(slice_map_from_numbers((float[]){1, bad[i]}, 2, &err));
        assert_contains(err.text, "pixel 1");
    }
    assert_null(slice_map_from_numbers((float[]){0, 0}, 2, &err));

    struct slice_map *map = slice_map_even(4, 2, NULL);
    struct stream *ring = must_create_stream(
        "r", (struct stream_format){ELEMENT_U8, shape_3d(2, 2, 3), .ring = true});
    assert_null(reader_open(ring, &(struct reader_options){.slices = map}, &err));
    assert_contains(err.text, "ring");
    assert_null(
        reader_open(ring, &(struct reader_options){.ring = READER_RING_NO, .slices = map}, &err));
    assert_contains(err.text, "12 pixels, but its slices cover 4");
    stream_close(ring);
    slice_map_free(map);
}

static int posts(const struct rig *rig, size_t index)
{
    int value;
    sem_getvalue((sem_t *)stream_section(rig->stream, SECTION_SEMAPHORES) + index, &value);
    return value;
}

static void the_writer_counts_and_posts_as_milks_decoder_does(void **state)
{
    (void)state;
    struct rig rig = make_rig(3, 3, READER_SPIN);
    struct writer *writer = writer_open(rig.stream, NULL);
    uint32_t frame[PIXELS];
    for (uint32_t i = 0; i < PIXELS; i++)
        frame[i] = i + 1;
    for (size_t slice = 0; slice < 3; slice++) {
        bool last = slice == 2;
        assert_int_equal(
            writer_write_slice(writer, rig.map, slice, frame, &(struct frame){.atime = {7, 8}}),
            last);
        assert_true(rig.header->cnt0 == last && rig.header->cnt1 == slice && !rig.header->write);
        for (size_t i = 0; i < 10; i++)
            assert_int_equal(posts(&rig, i), last + (i == 2 || i == 3 ? slice + 1 : 0));
        for (size_t i = 0; i < PIXELS; i++)
            assert_int_equal(rig.pixels[i], i < 8 * (slice + 1) ? i + 1 : 0);
    }
    assert_true(gives(&rig, 0, 3) && rig.frame.atime.tv_sec == 7 && intact(&rig));
    writer_close(writer);
    close_rig(&rig);
}

static void slices_are_given_as_they_come(void **state)
{
    (void)state;
    struct rig rig = make_rig(4, 4, READER_SPIN);
    /* A new stream's counters are those of a first slice. */
    assert_int_equal(poll_once(&rig), READER_TIMEOUT);
    send_slices(&rig, 2);
    assert_true(gives(&rig, 0, 2) && rig.frame.count == 1 && intact(&rig));
    send_slices(&rig, 1);
    assert_true(gives(&rig, 2, 3));
    /* The new cnt0 with the old cnt1 is neither an overrun nor a new frame nearly complete. */
    steps(&rig, COUNT + 1);
    assert_true(intact(&rig) && poll_once(&rig) == READER_TIMEOUT);
    step(&rig);
    assert_true(gives(&rig, 3, 4) && rig.frame.count == 1);
    /* The next frame follows at once, but has not reached the slices that were being read. */
    steps(&rig, 1 + STEPS + ALL_PIXELS);
    assert_true(intact(&rig) && gives(&rig, 0, 1) && rig.frame.count == 2 && intact(&rig));
    assert_int_equal(reader_missed(rig.reader), 0);
    close_rig(&rig);
}

static void frames_that_are_overrun_or_abandoned_are_counted(void **state)
{
    (void)state;
    struct rig rig = make_rig(4, 4, READER_SPIN);
    send_slices(&rig, 2);
    assert_true(gives(&rig, 0, 2) && intact(&rig));
    send_slices(&rig, 5);
    assert_true(poll_once(&rig) == READER_LOST && reader_losses(rig.reader).overrun == 1);
    assert_true(gives(&rig, 0, 3) && rig.frame.count == 2 && intact(&rig));

    restart(&rig);
    send_slices(&rig, 1);
    assert_true(poll_once(&rig) == READER_LOST && reader_losses(rig.reader).abandoned == 1);
    assert_true(gives(&rig, 0, 1) && rig.frame.count == 2 && intact(&rig));

    /* This restart leaves no sign in the counters. */
    restart(&rig);
    send_slices(&rig, 2);
    assert_true(gives(&rig, 1, 2) && !intact(&rig) && reader_losses(rig.reader).abandoned == 2);
    assert_true(gives(&rig, 0, 2) && intact(&rig));
    reader_skip(rig.reader);
    assert_true(poll_once(&rig) == READER_TIMEOUT && reader_missed(rig.reader) == 4);
    close_rig(&rig);
}

/* The camera takes any number of steps between any two of the reader's, and between two pixels. */
static void interleave(size_t slices, size_t pace, struct random *random)
{
    struct rig rig = make_rig(slices, slices, READER_SPIN);
    uint32_t copy[PIXELS] = {0};
    size_t whole = 0, next = 0;
    for (int turn = 0; turn < 4000; turn++) {
        steps(&rig, random_below(random, pace));
        enum reader_result result = poll_once(&rig);
        if (result != READER_FRAME) {
            next = result == READER_LOST ? 0 : next;
            continue;
        }
        assert_int_equal(rig.frame.first_slice, next);
        for (size_t i = next * PIXELS / slices; i < rig.frame.end_slice * PIXELS / slices; i++) {
            steps(&rig, random_below(random, 8) ? 0 : random_below(random, pace));
            copy[i] = rig.pixels[i];
        }
        bool good = intact(&rig);
        next = good && !rig.frame.complete ? rig.frame.end_slice : 0;
        if (good && rig.frame.complete) {
            assert_true(is_uniform(copy) && copy[0] == rig.frame.count);
            whole++;
        }
    }
    while (rig.step || rig.slice)
        step(&rig);
    reader_skip(rig.reader);
    assert_int_equal(whole + reader_missed(rig.reader), stream_count(rig.stream));
    assert_true(pace > 2 * STEPS || whole > 0);
    assert_true(pace > 2 || slices < 4 || reader_missed(rig.reader) <= 1);
    close_rig(&rig);
}

static void no_order_of_events_mixes_two_frames(void **state)
{
    (void)state;
    struct random random = {1};
    for (size_t slices = 2; slices <= 6; slices++)
        for (size_t pace = 2; pace < 80; pace += 1 + pace / 2)
            interleave(slices, pace, &random);
}

static void a_camera_with_other_slices_gives_no_frame(void **state)
{
    (void)state;
    for (size_t slices = 1; slices <= 8; slices++) {
        if (slices == 4)
            continue;
        struct rig rig = make_rig(slices, 4, READER_SPIN);
        while (stream_count(rig.stream) < 20) {
            send_slices(&rig, 1);
            for (enum reader_result result; (result = poll_once(&rig)) != READER_TIMEOUT;)
                assert_false(result == READER_FRAME && intact(&rig) && rig.frame.complete);
        }
        assert_true(reader_missed(rig.reader) >= 19);
        assert_int_equal(reader_losses(rig.reader).misnumbered, slices > 4 ? 20 : 0);
        close_rig(&rig);
    }
}

static void a_reader_of_whole_frames_takes_no_rows_of_two(void **state)
{
    (void)state;
    for (size_t slices = 2; slices <= 6; slices++) {
        struct rig rig = make_rig(slices, 0, READER_SPIN);
        send_slices(&rig, slices);
        assert_int_equal(poll_once(&rig), READER_FRAME);
        send_slices(&rig, 1);
        assert_false(intact(&rig));
        send_slices(&rig, slices - 1);
        assert_true(takes_frame(&rig));
        for (size_t late = 1; late < slices; late++) {
            send_slices(&rig, slices + late);
            assert_int_equal(poll_once(&rig), READER_TIMEOUT);
            send_slices(&rig, slices - late);
            assert_true(takes_frame(&rig) && is_uniform(rig.pixels));
        }
        assert_int_equal(reader_missed(rig.reader), slices);
        close_rig(&rig);
    }
}

static void a_reader_that_is_always_late_never_settles_for_mixed_frames(void **state)
{
    (void)state;
    struct rig rig = make_rig(6, 0, READER_SPIN);
    send_slices(&rig, 1);
    for (int slice = 0; slice < 600; slice++) {
        send_slices(&rig, 1);
        if (rig.slice != 0)
            assert_int_equal(poll_once(&rig), READER_TIMEOUT);
    }
    /* A writer of whole frames takes over, and leaves cnt1 where it is. */
    struct writer *writer = writer_open(rig.stream, NULL);
    size_t taken = 0;
    for (int frame = 0; frame < 100; frame++) {
        writer_write(writer, (uint32_t[PIXELS]){0}, NULL);
        taken += takes_frame(&rig);
    }
    assert_true(taken >= 100 - 32);
    writer_close(writer);
    close_rig(&rig);
}

static void send_by_writer(struct rig *rig, struct writer *writer, size_t count)
{
    for (; count > 0; count--) {
        uint32_t frame[PIXELS];
        for (size_t i = 0; i < PIXELS; i++)
            frame[i] = rig->exposure;
        writer_write_slice(writer, rig->map, rig->slice, frame, NULL);
        rig->slice = (rig->slice + 1) % rig->map->slices;
        rig->exposure += rig->slice == 0;
    }
}

/* milk's decoder sets no times, and aortc's writer does. */
static void a_reader_that_looks_once_a_frame_remembers_where_frames_end(void **state)
{
    (void)state;
    for (size_t run = 4; run < 18; run++) {
        size_t slices = run / 2;
        for (size_t late = 1; late < slices; late++) {
            struct rig rig = make_rig(slices, 0, READER_SPIN);
            struct writer *writer = writer_open(rig.stream, NULL);
            for (int frame = 0; frame <= 100; frame++) {
                size_t count = slices + (frame == 1 ? late : 0);
                run % 2 ? send_by_writer(&rig, writer, count) : send_slices(&rig, count);
                assert_int_equal(takes_frame(&rig), frame == 0);
            }
            writer_close(writer);
            close_rig(&rig);
        }
    }
}

static void a_reader_that_is_late_at_random_takes_just_the_whole_frames(void **state)
{
    (void)state;
    struct random random = {3};
    for (size_t slices = 2; slices <= 8; slices++) {
        struct rig rig = make_rig(slices, 0, READER_SPIN);
        /* It is kept awake for two frames, as it is after any frame that it refuses. */
        for (size_t i = 0; i < 2 * slices * STEPS; i++, step(&rig))
            takes_frame(&rig);
        for (int look = 0; look < 5000; look++) {
            send_slices(&rig, slices + random_below(&random, slices));
            assert_int_equal(takes_frame(&rig), rig.slice == 0);
        }
        close_rig(&rig);
    }
}

static void a_writer_with_another_habit_is_followed(void **state)
{
    (void)state;
    for (int habit = 0; habit < 4; habit++) {
        struct rig rig = make_rig(6, 0, READER_SPIN);
        for (int slice = 0; slice < 14; slice++) {
            send_slices(&rig, 1);
            takes_frame(&rig);
        }
        slice_map_free(rig.map);
        rig.map = slice_map_even(PIXELS, habit == 0 ? 3 : 2, NULL);
        restart(&rig);
        /* Three slices, two slices, a count that wraps, and whole frames with no sign at all. */
        for (uint64_t frame = 0; frame < 400; frame++) {
            for (size_t slice = 1; habit < 2 && slice < rig.map->slices; slice++) {
                send_slices(&rig, 1);
                assert_false(takes_frame(&rig));
            }
            if (habit < 2) {
                send_slices(&rig, 1);
            } else {
                rig.header->cnt0++;
                rig.header->cnt1 = habit == 2 ? frame % 4 : 1;
            }
            assert_true(takes_frame(&rig) || frame < (habit == 3 ? 260 : 40));
        }
        close_rig(&rig);
    }
}

static void writers_that_count_frames_in_cnt1_lose_none(void **state)
{
    (void)state;
    struct rig rig = make_rig(1, 0, READER_SPIN);
    struct random random = {2};
    /* pyMilk, with the reader before or after its cnt1. */
    for (int frame = 0; frame < 100; frame++) {
        bool early = random_below(&random, 2);
        rig.header->cnt0++;
        rig.header->cnt1 += !early;
        assert_int_equal(poll_once(&rig), READER_FRAME);
        rig.header->cnt1 += early;
        assert_true(intact(&rig) && poll_once(&rig) == READER_TIMEOUT);
    }
    close_rig(&rig);
    /* An index that wraps, from a writer that never raises the flag. */
    rig = make_rig(1, 0, READER_SPIN);
    for (uint64_t frame = 1; frame < 100; frame++) {
        rig.header->cnt1 = frame % 5;
        assert_int_equal(poll_once(&rig), READER_TIMEOUT);
        rig.header->cnt0++;
        assert_true(takes_frame(&rig));
    }
    close_rig(&rig);
}

struct camera {
    struct rig *rig;
    _Atomic size_t slices_read;
};

/* Sends each slice when the one before it has been read. */
static void *send_in_lock_step(void *argument)
{
    struct camera *camera = argument;
    struct writer *writer = writer_open(camera->rig->stream, NULL);
    int64_t deadline = clock_now_ns() + 60 * NS_PER_S;
    for (size_t sent = 0; sent < 200; sent++) {
        while (sent > 1 && camera->slices_read < sent && clock_now_ns() < deadline)
            clock_sleep(50 * NS_PER_US);
        writer_begin(writer);
        writer_commit_slice(writer, sent % 4, 4, NULL);
    }
    writer_close(writer);
    return NULL;
}

static void a_sleeping_reader_takes_a_semaphore_that_gets_every_slice(void **state)
{
    (void)state;
    struct rig rig = make_rig(4, 4, READER_SEMAPHORE);
    struct reader_options options = {.slices = rig.map};
    struct reader *second = reader_open(rig.stream, &options, NULL);
    struct reader *third = reader_open(rig.stream, &options, NULL);
    assert_true(reader_semaphore(rig.reader) == 3 && reader_semaphore(second) == 2);
    assert_true(reader_wakes_for_slices(second) && !reader_wakes_for_slices(third));
    reader_close(second);
    reader_close(third);

    struct camera camera = {&rig, 0};
    pthread_t thread;
    pthread_create(&thread, NULL, send_in_lock_step, &camera);
    int64_t deadline = clock_now_ns() + 60 * NS_PER_S;
    while (camera.slices_read < 200 &&
           reader_wait(rig.reader, deadline, NULL, &rig.frame) == READER_FRAME && intact(&rig))
        camera.slices_read += rig.frame.end_slice - rig.frame.first_slice;
    pthread_join(thread, NULL);
    assert_true(camera.slices_read == 200 && reader_missed(rig.reader) == 0);
    close_rig(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_map_has_each_slices_runs),
        scratch_test(bad_maps_are_refused),
        scratch_test(the_writer_counts_and_posts_as_milks_decoder_does),
        scratch_test(slices_are_given_as_they_come),
        scratch_test(frames_that_are_overrun_or_abandoned_are_counted),
        scratch_test(no_order_of_events_mixes_two_frames),
        scratch_test(a_camera_with_other_slices_gives_no_frame),
        scratch_test(a_reader_of_whole_frames_takes_no_rows_of_two),
        scratch_test(a_reader_that_is_always_late_never_settles_for_mixed_frames),
        scratch_test(a_reader_that_looks_once_a_frame_remembers_where_frames_end),
        scratch_test(a_reader_that_is_late_at_random_takes_just_the_whole_frames),
        scratch_test(a_writer_with_another_habit_is_followed),
        scratch_test(writers_that_count_frames_in_cnt1_lose_none),
        scratch_test(a_sleeping_reader_takes_a_semaphore_that_gets_every_slice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
