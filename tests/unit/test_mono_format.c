#include "base/memory.h"
#include "tests/support/testing.h"
#include "tools/drivers/mono_format.h"

/* The bytes are worked out from the layouts, for an odd number of pixels. */
static void packed_pixels_are_unpacked(void **state)
{
    (void)state;
    static const struct {
        uint32_t code;
        size_t bytes;
        uint8_t data[8];
        uint16_t pixels[5];
    } cases[] = {
        {0x010c0006,
         8,
         {0xab, 0x3c, 0x12, 0xff, 0x0f, 0, 0x45, 6},
         {0xabc, 0x123, 0xfff, 0, 0x456}},
        {0x010c0047,
         8,
         {0xbc, 0x3a, 0x12, 0xff, 0x0f, 0, 0x56, 4},
         {0xabc, 0x123, 0xfff, 0, 0x456}},
        {0x010c0004, 8, {0x80, 0x21, 0x40, 0xff, 0x03, 0, 0x01, 2}, {0x201, 0x102, 0x3ff, 0, 6}},
        {0x010a0046, 7, {0x01, 0x0a, 0xf4, 0x3f, 0x00, 0x06, 1}, {0x201, 0x102, 0x3ff, 0, 0x106}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct mono_format *format = mono_format_find(cases[i].code);
        assert_int_equal(mono_format_bytes(format, 5), cases[i].bytes);
        /* No larger than needed, so that a sanitizer sees a read past the end. */
        uint8_t *data = memcpy(must_alloc(cases[i].bytes, 1), cases[i].data, cases[i].bytes);
        uint16_t room[5];
        assert_memory_equal(mono_format_unpack(format, data, 5, room), cases[i].pixels,
                            sizeof room);
        free(data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(packed_pixels_are_unpacked)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
