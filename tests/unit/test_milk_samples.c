/* Against files that ImageStreamIO itself wrote: we read them, and we write the same bytes. */
#include "base/memory.h"
#include "shm/keyword.h"
#include "shm/mapping.h"
#include "shm/writer.h"
#include "tests/support/streams.h"
#include "tests/support/testing.h"

static struct stream *open_sample(const char *name)
{
    copy_sample_stream(name);
    return must_open_stream(name);
}

static void samples_have_their_shapes_and_pixels(void **state)
{
    (void)state;
    static const struct {
        const char *name, *shape;
        enum element_type type;
        uint64_t count;
        size_t semaphores_at, trace_at;
        float pixels[24];
    } samples[] = {
        {"f32_4x3_kw",
         "[4, 3]",
         ELEMENT_F32,
         3,
         944,
         1456,
         {300.5f, 301.5f, 302.5f, 303.5f, 310.5f, 311.5f, 312.5f, 313.5f, 320.5f, 321.5f, 322.5f,
          323.5f}},
        {"u16_5x3",
         "[5, 3]",
         ELEMENT_U16,
         1,
         416,
         928,
         {1000, 1001, 1002, 1003, 1004, 1010, 1011, 1012, 1013, 1014, 1020, 1021, 1022, 1023,
          65535}},
        {"i16_3x2x4_ring", "[3, 2, 4]", ELEMENT_I16, 6, 432, 944, {-500, -501, -502, -510, -511,
                                                                   -512, -600, -601, -602, -610,
                                                                   -611, -612, -300, -301, -302,
                                                                   -310, -311, -312, -400, -401,
                                                                   -402, -410, -411, -412}},
        {"f32_3x1_cb4", "[3, 1]", ELEMENT_F32, 13, 528, 1040, {130, 131, 132}},
        {"f64_7_sem3",
         "[7]",
         ELEMENT_F64,
         2,
         440,
         632,
         {-0.75f, -0.5f, -0.25f, 0, 0.25f, 0.5f, 0.75f}},
        {"f32_2x2x3_fresh", "[2, 2, 3]", ELEMENT_F32, 0, 688, 1200, {0}},
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        struct stream *stream = open_sample(samples[i].name);
        assert_string_equal(shape_text(stream_info(stream)->format.shape).text, samples[i].shape);
        assert_int_equal(stream_info(stream)->format.type, samples[i].type);
        assert_int_equal(stream->file.offset[SECTION_SEMAPHORES], samples[i].semaphores_at);
        assert_int_equal(stream->file.offset[SECTION_TRACE], samples[i].trace_at);
        float pixels[24] = {0};
        struct stream_mark mark;
        assert_int_equal(stream_copy(stream, pixels, ELEMENT_F32, 0, &mark, NULL), 0);
        assert_memory_equal(pixels, samples[i].pixels, sizeof pixels);
        assert_int_equal(mark.count, samples[i].count);
        /* The inode in the header of a copy is stale, which must not look like a replacement. */
        assert_int_equal(stream_check(stream), STREAM_CURRENT);
        stream_close(stream);
    }
}

static void sample_keywords_and_times_are_read(void **state)
{
    (void)state;
    struct stream *stream = open_sample("f32_4x3_kw");
    struct keyword keyword;
    assert_true(keyword_find(stream, "NFRAMES", &keyword) && keyword.integer == -1234567890123);
    assert_true(keyword_find(stream, "EXPTIME", &keyword) && keyword.real == 0.00125);
    assert_string_equal(keyword.comment, "exposure [s]");
    assert_true(keyword_at(stream, 2, &keyword) && keyword.type == KEYWORD_TEXT);
    assert_string_equal(keyword.text, "pyramid");
    assert_false(keyword_at(stream, 3, &keyword) || keyword_find(stream, "OTHER", &keyword));
    struct stream_mark mark;
    assert_true(stream_read_begin(stream, &mark));
    assert_true(mark.atime.tv_sec == 1700000003 && mark.atime.tv_nsec == 250000000);
    stream_close(stream);
}

static void the_sample_ring_gives_its_newest_slice(void **state)
{
    (void)state;
    struct stream *stream = open_sample("i16_3x2x4_ring");
    struct reader *reader = reader_open(stream, NULL, NULL);
    struct frame frame;
    float pixels[6];
    assert_string_equal(shape_text(reader_shape(reader)).text, "[3, 2]");
    assert_int_equal(reader_wait(reader, 0, NULL, &frame), READER_TIMEOUT);
    reader_start_after(reader, 5);
    assert_int_equal(reader_read(reader, 0, NULL, pixels, ELEMENT_F32, &frame), READER_FRAME);
    assert_true(pixels[0] == -600 && pixels[5] == -612);
    assert_true(frame.atime.tv_sec == 1700000006 && frame.atime.tv_nsec == 6000);
    reader_close(reader);
    stream_close(stream);
}

static void other_variants_are_refused_by_name(void **state)
{
    (void)state;
    const char *refused[][2] = {{"u16_5x3_dao", "the DAO layout"},
                                {"u16_5x3_unpadded", "the unpadded"},
                                {"u16_5x3_v104", "version 1.04"},
                                {"u16_5x3_v103", "version 1.03"}};
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        struct error err;
        copy_sample_stream(refused[i][0]);
        assert_null(stream_open(NULL, refused[i][0], &err));
        assert_int_equal(err.kind, ERROR_INPUT);
        assert_contains(err.text, refused[i][1]);
    }
    copy_sample_stream("u16_5x3");
    patch_file("u16_5x3.im.shm", 3, "1", 1);
    struct stream *stream = must_open_stream("u16_5x3");
    assert_string_equal(stream_info(stream)->version, "2.01");
    stream_close(stream);
}

static void blank(struct stream *stream, enum section section)
{
    const size_t *offset = stream->file.offset;
    memset(stream_section(stream, section), 0, offset[section + 1] - offset[section]);
}

/* Times, PIDs and the inode differ, and so do the records that milk's library leaves to others. */
static void assert_same_as_sample(struct stream *ours)
{
    struct stream *both[] = {ours, open_sample(stream_info(ours)->name)};
    for (size_t i = 0; i < 2; i++) {
        struct milk_header *header = both[i]->header;
        if (header->cnt0) {
            header->writetime = header->atime = (struct milk_time){0};
            blank(both[i], SECTION_WRITER_PIDS);
            blank(both[i], SECTION_SLICE_WRITETIMES);
            blank(both[i], SECTION_HISTORY_RECORDS);
            memset(stream_section(both[i], SECTION_TRACE), 0, sizeof(struct milk_trace));
        }
        header->creationtime = header->lastaccesstime = (struct milk_time){0};
        header->inode = header->creator_pid = 0;
    }
    assert_int_equal(ours->file.offset[SECTION_END], both[1]->file.offset[SECTION_END]);
    assert_memory_equal(ours->header, both[1]->header, ours->file.offset[SECTION_END]);
    stream_close(both[1]);
    stream_close(ours);
}

static void a_new_stream_has_the_bytes_of_milks(void **state)
{
    (void)state;
    data_path("milk-streams");
    assert_same_as_sample(must_create_stream(
        "f32_2x2x3_fresh", (struct stream_format){ELEMENT_F32, shape_3d(2, 2, 3), .keywords = 2}));
}

static void history_has_the_bytes_of_milks(void **state)
{
    (void)state;
    data_path("milk-streams");
    struct stream *stream = must_create_stream(
        "f32_3x1_cb4", (struct stream_format){ELEMENT_F32, shape_2d(3, 1), 1, .history = 4});
    struct writer *writer = writer_open(stream, NULL);
    for (int u = 1; u <= 13; u++)
        writer_write(writer, (float[]){10 * u, 10 * u + 1, 10 * u + 2}, NULL);
    writer_close(writer);
    assert_same_as_sample(stream);
}

static void a_ring_has_the_bytes_of_milks(void **state)
{
    (void)state;
    data_path("milk-streams");
    struct stream *stream = must_create_stream(
        "i16_3x2x4_ring", (struct stream_format){ELEMENT_I16, shape_3d(3, 2, 4), .ring = true});
    struct writer *writer = writer_open(stream, NULL);
    for (int u = 1; u <= 6; u++) {
        int16_t *pixels = writer_begin(writer);
        for (int i = 0; i < 6; i++)
            pixels[i] = (int16_t)(-(100 * u + 10 * (i / 3) + i % 3));
        writer_commit(writer, &(struct frame){.atime = {1700000000 + u, 1000L * u}});
    }
    writer_close(writer);
    assert_same_as_sample(stream);
}

static void keywords_have_the_bytes_of_milks(void **state)
{
    (void)state;
    struct stream *sample = open_sample("f32_4x3_kw");
    struct stream *stream = must_create_stream("ours", stream_info(sample)->format);
    const struct keyword keywords[] = {
        {"NFRAMES", KEYWORD_TEXT, .text = "to be replaced", .comment = "by the next"},
        {"NFRAMES", KEYWORD_INTEGER, .integer = -1234567890123, .comment = "an integer"},
        {"EXPTIME", KEYWORD_REAL, .real = 0.00125, .comment = "exposure [s]"},
        {"DETECTOR", KEYWORD_TEXT, .text = "pyramid", .comment = "a string"},
    };
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        assert_int_equal(keyword_set(stream, &keywords[i], NULL), 0);
    assert_memory_equal(stream_section(stream, SECTION_KEYWORDS),
                        stream_section(sample, SECTION_KEYWORDS), 4 * sizeof(struct milk_keyword));
    stream_close(stream);
    stream_close(sample);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(samples_have_their_shapes_and_pixels),
        scratch_test(sample_keywords_and_times_are_read),
        scratch_test(the_sample_ring_gives_its_newest_slice),
        scratch_test(other_variants_are_refused_by_name),
        scratch_test(a_new_stream_has_the_bytes_of_milks),
        scratch_test(history_has_the_bytes_of_milks),
        scratch_test(a_ring_has_the_bytes_of_milks),
        scratch_test(keywords_have_the_bytes_of_milks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
