/* From a camera's packets to a reader of its stream, in one thread. */
#include "shm/reader.h"
#include "tests/support/testing.h"
#include "tools/drivers/packets.h"

enum { PIXELS = 100, PAYLOAD = 27, PACKETS = 8, HEADER = 3 };

struct rig {
    struct assembler *assembler;
    struct camera_output *output;
    struct stream *stream;
    struct slice_map *map;
    struct reader *reader;
    uint16_t copy[PIXELS];
    uint64_t taken, last;
};

/* The first pixels never change, so that the reader cannot tell frames apart by its witnesses. */
static uint16_t pixel(uint64_t number, size_t i)
{
    return (uint16_t)(i < PIXELS / 2 ? i : number * 131 + i);
}

/* A counter of one byte, a packet's number from 1, and big-endian pixels that straddle packets. */
static enum packet_news deliver(struct rig *rig, uint64_t number, size_t index)
{
    uint8_t packet[HEADER + PAYLOAD] = {(uint8_t)number, 0, (uint8_t)(index + 1)};
    size_t bytes = HEADER;
    for (size_t at = index * PAYLOAD; at < sizeof rig->copy && bytes < sizeof packet; at++)
        packet[bytes++] = (uint8_t)(pixel(number, at / 2) >> (at % 2 ? 0 : 8));
    struct camera_frame frame;
    struct error err;
    enum packet_news news = assembler_take(rig->assembler, packet, bytes, 7, &frame);
    if (news == PACKET_GREW || news == PACKET_ENDED)
        assert_ok(camera_output_publish(rig->output, &frame, &err) == 0, err);
    return news;
}

/* Takes what is there as the loop does, and checks each finished frame against its number. */
static void look(struct rig *rig)
{
    struct frame frame;
    for (enum reader_result result;
         (result = reader_poll(rig->reader, &frame)) != READER_TIMEOUT;) {
        if (result != READER_FRAME)
            continue;
        for (size_t slice = frame.first_slice; slice < frame.end_slice; slice++)
            slice_map_copy_pixels(rig->map, slice, rig->copy, frame.pixels, sizeof *rig->copy);
        if (!reader_intact(rig->reader, &frame) || !frame.complete)
            continue;
        for (size_t i = 0; i < PIXELS; i++)
            assert_int_equal(rig->copy[i], pixel(frame.count, i));
        assert_int_equal(frame.atime.tv_nsec, 7);
        rig->taken++;
        rig->last = frame.count;
    }
}

static void deliver_frame(struct rig *rig, uint64_t number, size_t hole)
{
    for (size_t index = 0; index < PACKETS; index++) {
        if (index != hole)
            deliver(rig, number, index);
        if (rig->reader)
            look(rig);
    }
}

static struct rig start(size_t slices)
{
    const struct packet_layout layout = {HEADER, {0, 1}, {1, 2}, 1, true};
    const struct camera_format format = {ELEMENT_U16, shape_2d(10, 10), slices};
    struct error err;
    struct rig rig = {0};
    assert_ok(rig.assembler = assembler_create(&layout, PIXELS, 2, 0, &err), err);
    assert_ok(rig.output = camera_output_open("wfs", "udp", &format, &err), err);
    deliver_frame(&rig, 1, PACKETS);
    assert_ok(rig.stream = stream_open(NULL, "wfs", &err), err);
    assert_ok(rig.map = slice_map_even(PIXELS, slices, &err), err);
    struct reader_options options = {.wait = READER_SPIN, .slices = rig.map};
    assert_ok(rig.reader = reader_open(rig.stream, &options, &err), err);
    return rig;
}

static void finish(struct rig *rig)
{
    reader_close(rig->reader);
    slice_map_free(rig->map);
    stream_close(rig->stream);
    camera_output_close(rig->output);
    assembler_free(rig->assembler);
    assert_int_equal(stream_remove(NULL, "wfs", NULL), 0);
}

static const size_t SLICE_COUNTS[] = {1, 2, 3, 8};

static void a_frame_with_a_hole_is_missed_once(void **state)
{
    (void)state;
    for (size_t i = 0; i < 4; i++) {
        struct rig rig = start(SLICE_COUNTS[i]);
        uint64_t number = 1, holes = 0;
        for (size_t turn = 0; turn < 150; turn++) {
            for (size_t run = 0; run <= turn % 3; run++, holes++)
                deliver_frame(&rig, ++number, (turn + run) % PACKETS);
            for (size_t run = 0; run <= turn % 2; run++) {
                deliver_frame(&rig, ++number, PACKETS);
                assert_int_equal(rig.last, number);
            }
            assert_int_equal(reader_missed(rig.reader), holes);
        }
        finish(&rig);
    }
}

static void slices_go_out_before_the_frame_ends(void **state)
{
    (void)state;
    struct rig rig = start(4);
    struct frame frame;
    deliver(&rig, 2, 1);
    deliver(&rig, 2, 3);
    assert_int_equal(reader_poll(rig.reader, &frame), READER_TIMEOUT);
    deliver(&rig, 2, 0);
    assert_int_equal(reader_poll(rig.reader, &frame), READER_FRAME);
    assert_int_equal(frame.end_slice, 1);
    assert_int_equal(frame.count, 2);
    assert_int_equal(deliver(&rig, 2, 0), PACKET_REFUSED);
    assert_int_equal(deliver(&rig, 1, 0), PACKET_REFUSED);
    assert_int_equal(deliver(&rig, 2, PACKETS), PACKET_REFUSED);
    finish(&rig);
}

static void a_far_number_needs_a_second_frame(void **state)
{
    (void)state;
    struct rig rig = start(2);
    deliver_frame(&rig, 100, PACKETS);
    deliver_frame(&rig, 2, PACKETS);
    deliver_frame(&rig, 101, PACKETS);
    assert_int_equal(stream_count(rig.stream), 2);
    deliver_frame(&rig, 102, PACKETS);
    assert_int_equal(rig.last, 102);
    /* The camera counts from the start again. */
    deliver_frame(&rig, 1, PACKETS);
    deliver_frame(&rig, 2, PACKETS);
    assert_int_equal(rig.last, 2);
    finish(&rig);
}

/* Packets are lost, repeated and displaced, and the reader often does not look. */
static void disorder_never_gives_a_wrong_frame(void **state)
{
    (void)state;
    enum { FRAMES = 20000 };
    for (size_t i = 0; i < 4; i++) {
        struct rig rig = start(SLICE_COUNTS[i]);
        unsigned seed = 1;
        for (uint64_t at = 2 * (uint64_t)PACKETS; at < (uint64_t)FRAMES * PACKETS; at++) {
            uint64_t stray = at - PACKETS + (uint64_t)(rand_r(&seed) % (3 * PACKETS));
            if (rand_r(&seed) % 20 == 0)
                deliver(&rig, stray / PACKETS, stray % PACKETS);
            if (rand_r(&seed) % 30)
                deliver(&rig, at / PACKETS, at % PACKETS);
            if (rand_r(&seed) % (at / 1000 % 2 ? 9 : 1) == 0)
                look(&rig);
        }
        assert_true(rig.taken > FRAMES / 4);
        assert_true(rig.last > FRAMES - 100);
        finish(&rig);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_frame_with_a_hole_is_missed_once),
        scratch_test(slices_go_out_before_the_frame_ends),
        scratch_test(a_far_number_needs_a_second_frame),
        scratch_test(disorder_never_gives_a_wrong_frame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
