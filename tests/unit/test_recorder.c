/* The recorder on a real pipeline, with this thread as the lead and a disk that can misbehave. */
#include <errno.h>
#include <ftw.h>
#include <pthread.h>
#include <signal.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "lib/record/recorder.h"
#include "lib/record/ring.h"
#include "lib/util/random.h"
#include "tests/support/daemon.h"
#include "tests/support/recording.h"

enum disk { DISK_WELL, DISK_HUNG, DISK_FULL, DISK_FATAL };
static _Atomic enum disk disk;

/* Takes the place of libc's pwrite. A full or fatal disk gets half way through the rows. */
ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    while (disk == DISK_HUNG)
        clock_sleep(NS_PER_MS);
    if (disk == DISK_WELL || n < 200)
        return syscall(SYS_pwrite64, fd, buf, n, offset);
    syscall(SYS_pwrite64, fd, buf, n / 2, offset);
    if (disk == DISK_FATAL)
        kill(getpid(), SIGKILL);
    errno = ENOSPC;
    return -1;
}

/* The disk holds the recordings and so many bytes of other programs. */
enum { DISK_BYTES = 1000 * 1000 * 1000 };
static _Atomic size_t others_bytes;
static _Thread_local size_t walked_bytes;

static int add_size(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)path;
    (void)place;
    walked_bytes += kind == FTW_F ? (size_t)status->st_size : 0;
    return 0;
}

static size_t free_bytes(void)
{
    walked_bytes = others_bytes;
    nftw("t", add_size, 4, FTW_PHYS);
    return DISK_BYTES - walked_bytes;
}

/* Takes the place of libc's statvfs. */
int statvfs(const char *restrict file, struct statvfs *restrict buf)
{
    (void)file;
    *buf = (struct statvfs){.f_frsize = 1, .f_blocks = DISK_BYTES, .f_bavail = free_bytes()};
    return 0;
}

enum { WIDTH = 9, HEIGHT = 7, PIXELS = WIDTH * HEIGHT, MODES = 5 };

struct rig {
    struct pipeline *pipeline;
    struct recorder *recorder;
    enum element_type type;
    uint64_t frames;
    int64_t now_ns;
    struct error failure;
};

static struct rig rig_open(const char *record)
{
    disk = DISK_WELL;
    others_bytes = 0;
    float matrix[MODES * PIXELS];
    random_fill(&(struct random){1}, matrix, COUNT_OF(matrix));
    save_floats("w.fits", shape_2d(PIXELS, MODES), matrix);
    write_text("ao.cfg", textf("input = {stream = \"wfs\";};"
                               "reconstruct = {matrix = \"w.fits\"; devices = [\"cpu\"];};"
                               "control = {gain = 0.3; output = \"dm\";};"
                               "record = {directory = \"t\"; %s};",
                               record));
    struct error err;
    struct settings *settings = settings_load("ao.cfg", &err);
    struct arrays *arrays = settings ? arrays_load(settings, NULL, NULL, &err) : NULL;
    assert_ok(arrays, err);
    struct generation *generation =
        generation_create(settings, arrays, (struct shape[]){shape_2d(WIDTH, HEIGHT)}, NULL, &err);
    arrays_release(arrays);
    settings_free(settings);
    struct device_pool *pool = generation ? jobs_plan(generation, &err) : NULL;
    assert_ok(pool, err);
    struct rig rig = {pipeline_create(generation, pool, &err, &err), recorder_create(&err),
                      .type = ELEMENT_U16};
    assert_ok(rig.pipeline && recorder_prepare(rig.recorder, generation, 1, &err) == 0, err);
    pipeline_warm_up(rig.pipeline);
    pipeline_signal(rig.pipeline, EVENT_CLOSE);
    recorder_adopt(rig.recorder, rig.pipeline);
    return rig;
}

static void rig_close(struct rig *rig)
{
    recorder_finish(rig->recorder);
    recorder_free(rig->recorder);
    pipeline_free(rig->pipeline);
}

/* Over the whole range of each integer type, so that sign and offset matter. */
static void make_frame(uint64_t frame, enum element_type type, void *pixels)
{
    struct random random = {frame};
    float values[PIXELS];
    random_fill(&random, values, PIXELS);
    if (!element_is_integer(type))
        elements_convert(pixels, type, values, ELEMENT_F32, PIXELS);
    for (size_t i = 0; element_is_integer(type) && i < PIXELS * element_size(type); i++)
        ((unsigned char *)pixels)[i] = (unsigned char)random_bits(&random);
}

/* Frames come at 1 kHz on the rig's own clock. The camera overwrites each frame as soon as it is
 * taken. */
static void run_frames(struct rig *rig, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        double pixels[PIXELS];
        make_frame(++rig->frames, rig->type, pixels);
        void *raw = recorder_expect(rig->recorder, rig->pipeline, 0, rig->type);
        pipeline_take(rig->pipeline, 0, pixels, rig->type, raw);
        memset(pixels, 0, sizeof pixels);
        rig->now_ns += NS_PER_MS;
        struct frame_facts facts = {rig->frames,     0,
                                    {7, 8},          rig->now_ns,
                                    rig->now_ns + 5, pipeline_compute(rig->pipeline, 0)};
        pipeline_complete(rig->pipeline);
        recorder_frame(rig->recorder, rig->pipeline, &facts);
        pipeline_rest(rig->pipeline);
    }
}

static struct record_report report_of(struct rig *rig)
{
    struct record_report report;
    recorder_report(rig->recorder, &report);
    if (report.failure.kind)
        rig->failure = report.failure;
    return report;
}

/* Waits until each of `due` frames is either recorded or dropped. */
static struct record_report settle(struct rig *rig, uint64_t due)
{
    struct record_report report;
    await((report = report_of(rig), report.recorded + report.dropped >= due));
    assert_int_equal(report.recorded + report.dropped, due);
    return report;
}

static void check_record(const struct telemetry_record *record)
{
    const struct columns *columns = &record->file->columns;
    double pixels[PIXELS];
    make_frame((uint64_t)record->fields[FIELD_FRAME], columns->input_types[0], pixels);
    assert_true(shape_equal(columns->items[0].shape, shape_2d(WIDTH, HEIGHT)));
    assert_memory_equal(record->values[0], pixels, column_bytes(columns, 0));
    assert_int_equal(record->fields[FIELD_ACQUIRED], 7000000008);
    assert_int_equal(record->fields[FIELD_PUBLISHED] - record->fields[FIELD_SEEN], 5);
}

static void keeps_the_frames_of_every_type_as_they_were_processed(void **state)
{
    (void)state;
    struct rig rig = rig_open("frames_per_file = 4;");
    for (rig.type = ELEMENT_U8; rig.type <= ELEMENT_F64; rig.type++)
        run_frames(&rig, 10);
    assert_int_equal(settle(&rig, 100).recorded, 100);
    struct recording_summary summary = read_recording("t", check_record);
    assert_int_equal(summary.rows, 100);
    assert_int_equal(summary.files, 30);
    rig.type = ELEMENT_F16;
    run_frames(&rig, 10);
    settle(&rig, 110);
    rig_close(&rig);
    assert_int_equal(expect_exact_replay("t"), 110);
    expect_fitsverify("t/*/*.fits", true);
}

static void a_hung_disk_costs_counted_drops(void **state)
{
    (void)state;
    struct rig rig = rig_open("frames_per_file = 1000000;");
    disk = DISK_HUNG;
    while (report_of(&rig).dropped == 0)
        run_frames(&rig, 1000);
    disk = DISK_WELL;
    uint64_t dropped = settle(&rig, rig.frames).dropped;
    run_frames(&rig, 50);
    struct record_report report = settle(&rig, rig.frames);
    rig_close(&rig);
    assert_int_equal(report.dropped, dropped);
    struct recording_summary summary = read_recording("t", NULL);
    assert_int_equal(summary.rows, report.recorded);
    assert_int_equal(summary.gaps, 1);
    assert_int_equal(expect_exact_replay(find_file("t/*/frames-000001.fits")), 50);
}

static void a_full_disk_stops_it_until_there_is_room(void **state)
{
    (void)state;
    struct rig rig = rig_open("");
    run_frames(&rig, 30);
    settle(&rig, 30);
    disk = DISK_FULL;
    run_frames(&rig, 100);
    struct record_report report = settle(&rig, 130);
    assert_true(report.dropped == 100 && !report.recording);
    assert_contains(rig.failure.text, "No space left");
    disk = DISK_WELL;
    await((run_frames(&rig, 1), report_of(&rig).recording));
    report = settle(&rig, rig.frames);
    rig_close(&rig);
    assert_true(report.recorded > 30);
    assert_int_equal(read_recording("t", check_record).rows, report.recorded);
    assert_int_equal(expect_exact_replay("t"), report.recorded);
    expect_fitsverify("t/*/*.fits", true);
}

static void it_leaves_a_twentieth_of_the_disk_free(void **state)
{
    (void)state;
    struct rig rig = rig_open("");
    others_bytes = DISK_BYTES / 20 * 19 - 100000;
    run_frames(&rig, 2000);
    struct record_report report = settle(&rig, 2000);
    assert_true(report.recorded > 0 && report.dropped > 0 && !report.recording);
    assert_contains(rig.failure.text, "record.min_free_share");
    /* Headers are charged at the most that they may take, so a little more stays free. */
    assert_in_range(free_bytes(), DISK_BYTES / 20, DISK_BYTES / 20 + 20000);
    others_bytes = 0;
    await((run_frames(&rig, 1), report_of(&rig).recording));
    report = settle(&rig, rig.frames);
    rig_close(&rig);
    assert_int_equal(expect_exact_replay("t"), report.recorded);
}

static void a_kill_in_mid_write_leaves_a_valid_file(void **state)
{
    (void)state;
    pid_t child = fork();
    if (child == 0) {
        struct rig rig = rig_open("");
        run_frames(&rig, 30);
        settle(&rig, 30);
        disk = DISK_FATAL;
        run_frames(&rig, 200);
        alarm(PATIENCE_S);
        pause(); /* until the writer's thread meets the fatal disk */
        _exit(1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    assert_int_equal(read_recording("t", check_record).rows, 30);
    expect_fitsverify("t/*/*.fits", false);
}

static void keeps_one_frame_in_so_many_but_all_before_a_fault(void **state)
{
    (void)state;
    struct rig rig = rig_open("every = 10; fault_seconds = 0.2;");
    run_frames(&rig, 1000);
    pipeline_signal(rig.pipeline, EVENT_INPUT_LOST);
    recorder_mark(rig.recorder, rig.pipeline, false);
    run_frames(&rig, 500);
    settle(&rig, 150);
    rig_close(&rig);
    struct recording_summary summary = read_recording("t", check_record);
    assert_true(summary.rows == 150 && summary.gaps == 0);
    assert_contains(expect_status(run_aortc("replay", "t"), 2).err, "one frame in 10");

    const char *fault = find_file("t/*/fault-*");
    summary = read_recording(fault, check_record);
    assert_int_equal(summary.last[FIELD_FRAME], 1000);
    assert_in_range(summary.rows, 200, 252);
    assert_int_equal(expect_exact_replay(fault), summary.rows);
    expect_fitsverify("t/*/fault-001/*.fits", true);
}

enum { MESSAGES = 20000 };

static size_t message_words(uint64_t number)
{
    return 1 + random_below(&(struct random){number}, 40);
}

static void *fill_ring(void *ring)
{
    for (uint64_t number = 0; number < MESSAGES; number++) {
        uint64_t *words;
        while (!(words = ring_reserve(ring, message_words(number) * sizeof *words, 0)))
            sched_yield();
        for (size_t i = 0; i < message_words(number); i++)
            words[i] = number + i;
        ring_commit(ring);
    }
    return NULL;
}

static void the_ring_keeps_messages_whole_and_in_order(void **state)
{
    (void)state;
    struct ring *ring = ring_create(40000);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, fill_ring, ring), 0);
    size_t wrong = 0;
    for (uint64_t number = 0; number < MESSAGES; number++) {
        const uint64_t *words;
        await((words = ring_peek(ring)));
        for (size_t i = 0; i < message_words(number); i++)
            wrong += words[i] != number + i;
        ring_pop(ring);
    }
    pthread_join(thread, NULL);
    assert_int_equal(wrong, 0);
    assert_null(ring_peek(ring));
    ring_release(ring);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(keeps_the_frames_of_every_type_as_they_were_processed),
        scratch_test(a_hung_disk_costs_counted_drops),
        scratch_test(a_full_disk_stops_it_until_there_is_room),
        scratch_test(it_leaves_a_twentieth_of_the_disk_free),
        scratch_test(a_kill_in_mid_write_leaves_a_valid_file),
        scratch_test(keeps_one_frame_in_so_many_but_all_before_a_fault),
        cmocka_unit_test(the_ring_keeps_messages_whole_and_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
