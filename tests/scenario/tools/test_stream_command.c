/* `aortc stream`, run as a user would. */
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "shm/keyword.h"
#include "shm/writer.h"
#include "tests/support/process.h"
#include "tests/support/streams.h"
#include "tests/support/testing.h"

#define stream_command(status, ...) expect_status(run_aortc("stream", __VA_ARGS__), status)

/* Five slices of [2, 1], holding 0 to 9. */
static void save_cube(const char *path, enum element_type type)
{
    float values[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    struct array cube = {shape_3d(2, 1, 5), 10, ELEMENT_F32, .f32 = values};
    assert_int_equal(array_save(&cube, path, &(struct array_saving){.type = type}, NULL), 0);
}

static void streams_are_created_listed_and_removed(void **state)
{
    (void)state;
    assert_contains(stream_command(0, "list").out, "No streams");
    stream_command(0, "create", "wfs", "8x6x3", "--type", "UINT16", "--ring", "--permissions",
                   "666");
    assert_contains(stream_command(2, "create", "wfs", "4").err, "--replace");
    assert_contains(stream_command(2, "create", "other", "4", "--type", "real").err, "float64");
    assert_contains(stream_command(2, "create", "../other", "4").err, "not a path");
    assert_int_equal(symlink("wfs.im.shm", "alias.im.shm"), 0);
    write_text("junk.im.shm", "junk");

    json_t *list = expect_json(run_aortc("stream", "list", "--json"));
    assert_string_equal(json_text_at(list, "0.link"), "wfs.im.shm");
    assert_contains(json_text_at(list, "1.error"), "not a milk stream");
    assert_string_equal(json_text_at(list, "2.type"), "uint16");
    assert_true(json_number_at(list, "2.size.1") == 6);
    json_decref(list);
    assert_contains(stream_command(0, "list").out, "[8, 6, 3]");

    struct stream *stream = must_open_stream("wfs");
    struct reader *reader = reader_open(stream, NULL, NULL);
    json_t *info = expect_json(run_aortc("stream", "info", "alias", "--json"));
    assert_string_equal(json_text_at(info, "permissions"), "0666");
    assert_true(json_number_at(info, "keyword_slots") == 6000);
    assert_true(json_number_at(info, "readers.0.pid") == getpid());
    json_decref(info);
    assert_contains(stream_command(0, "info", "wfs").out, "semaphore 9");
    reader_close(reader);
    stream_close(stream);

    assert_contains(stream_command(2, "remove", "absent", "wfs", "junk").err, "absent");
    assert_false(stream_exists(NULL, "wfs") || stream_exists(NULL, "junk"));
}

static void loading_converts_only_to_floats_unless_asked(void **state)
{
    (void)state;
    save_cube("cube.fits", ELEMENT_F64);
    stream_command(0, "create", "floats", "10x1");
    stream_command(0, "create", "counts", "10x1", "--type", "uint8");
    stream_command(0, "load", "cube.fits", "floats");
    assert_contains(stream_command(2, "load", "cube.fits", "counts").err, "exists as uint8");
    stream_command(0, "load", "cube.fits", "counts", "--type", "uint8");
    stream_command(2, "load", "absent.fits", "counts", "--replace");
    struct array array = must_load_array("stream:counts", ELEMENT_F32);
    assert_true(array.source_type == ELEMENT_U8 && array.stream_count == 1 && array.f32[9] == 9);
    array_free(&array);
    stream_command(0, "load", "cube.fits", "counts", "--replace");
    assert_int_equal(array_probe(&array, "stream:counts", NULL, NULL), 0);
    assert_true(array.type == ELEMENT_F64 && array.shape.axes == 3);
}

static void saving_keeps_the_type_and_the_keywords(void **state)
{
    (void)state;
    struct stream *stream =
        must_create_stream("s", (struct stream_format){ELEMENT_I16, shape_1d(2), .keywords = 4});
    const struct keyword keywords[] = {
        {"BSCALE", KEYWORD_REAL, .real = 100},
        {"Détecteur = 1", KEYWORD_TEXT, .text = "\033[2J\xff", .comment = "\xff"},
        {"exptime", KEYWORD_INTEGER, .integer = 12},
    };
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(keyword_set(stream, &keywords[i], NULL), 0);
    struct writer *writer = writer_open(stream, NULL);
    writer_write(writer, (int16_t[]){-3, 4}, NULL);
    writer_close(writer);
    stream_close(stream);
    assert_null(strchr(stream_command(0, "info", "s").out, '\033'));

    stream_command(0, "save", "s", "s.fits");
    struct array array = must_load_array("s.fits", ELEMENT_F32);
    assert_true(array.source_type == ELEMENT_I16 && array.f32[0] == -3);
    array_free(&array);
    assert_contains(read_text("s.fits"), "EXPTIME =                   12");
    assert_contains(read_text("s.fits"), "HIERARCH STREAM BSCALE");
}

static void a_cube_plays_once_at_no_more_than_its_rate(void **state)
{
    (void)state;
    save_cube("cube.fits", ELEMENT_U16);
    assert_contains(stream_command(2, "play", "cube.fits", "wfs").err, "--rate");
    int64_t start = clock_now_ns();
    json_t *report =
        expect_json(run_aortc("stream", "play", "cube.fits", "wfs", "--rate", "40", "--json"));
    assert_true(clock_now_ns() - start >= 100 * NS_PER_MS && json_number_at(report, "frames") == 5);
    json_decref(report);
    stream_command(0, "play", "cube.fits", "wfs", "--rate", "1e4", "--frames", "7");
    struct array last = must_load_array("stream:wfs", ELEMENT_F32);
    assert_true(last.source_type == ELEMENT_U16 && last.count == 2);
    assert_true(last.stream_count == 12 && last.f32[1] == 3);
    array_free(&last);
}

static void frames_stored_flat_are_given_their_shape(void **state)
{
    (void)state;
    float values[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    struct array flat = {shape_2d(6, 2), 12, ELEMENT_F32, .f32 = values};
    assert_int_equal(array_save(&flat, "flat.npy", NULL, NULL), 0);
    stream_command(0, "play", "flat.npy", "wfs", "--rate", "1e4", "--shape", "3x2");
    stream_command(0, "load", "flat.npy", "cube", "--shape", "3x2");
    struct array last = must_load_array("stream:wfs", ELEMENT_F32);
    struct array cube = must_load_array("stream:cube", ELEMENT_F32);
    assert_true(shape_equal(last.shape, shape_2d(3, 2)) && last.stream_count == 2);
    assert_memory_equal(last.f32, values + 6, 6 * sizeof *values);
    assert_true(shape_equal(cube.shape, shape_3d(3, 2, 2)));
    assert_contains(stream_command(2, "load", "flat.npy", "s", "--shape", "2x2").err, "[6, 2]");
    array_free(&last);
    array_free(&cube);
}

static void a_loop_plays_until_interrupted_and_can_be_watched(void **state)
{
    (void)state;
    save_cube("cube.fits", ELEMENT_F32);
    struct stream *stream =
        must_create_stream("wfs", (struct stream_format){ELEMENT_F32, .shape = shape_2d(2, 1)});
    struct reader *reader = reader_open(stream, NULL, NULL);
    struct process player =
        start_aortc("stream", "play", "cube.fits", "wfs", "--rate", "2000", "--loop");
    struct frame frame;
    for (int i = 0; i < 20; i++) {
        float pixels[2];
        assert_int_equal(
            reader_read(reader, clock_now_ns() + 60 * NS_PER_S, NULL, pixels, ELEMENT_F32, &frame),
            READER_FRAME);
        assert_true(pixels[0] == (float)((frame.count - 1) % 5 * 2));
    }
    kill(player.pid, SIGINT);
    assert_contains(expect_status(process_wait(player, 60), 0).out, "Played");
    json_t *line =
        expect_json(run_aortc("stream", "watch", "wfs", "--count=1", "--interval=0.01", "--json"));
    double low = (double)((stream_count(stream) - 1) % 5 * 2);
    assert_true(json_number_at(line, "cnt0") == (double)stream_count(stream));
    assert_true(json_number_at(line, "min") == low && json_number_at(line, "max") == low + 1);
    assert_true(json_number_at(line, "mean") == low + 0.5 && json_number_at(line, "rate_hz") == 0);
    json_decref(line);
    reader_close(reader);
    stream_close(stream);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(streams_are_created_listed_and_removed),
        scratch_test(loading_converts_only_to_floats_unless_asked),
        scratch_test(saving_keeps_the_type_and_the_keywords),
        scratch_test(a_cube_plays_once_at_no_more_than_its_rate),
        scratch_test(frames_stored_flat_are_given_their_shape),
        scratch_test(a_loop_plays_until_interrupted_and_can_be_watched),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
