#include "tools/drivers/mono_format.h"

#include "base/memory.h"

static const struct mono_format formats[] = {
    {"Mono8", 0x01080001, ELEMENT_U8, MONO_PLAIN, 8},
    {"Mono10", 0x01100003, ELEMENT_U16, MONO_PLAIN, 10},
    {"Mono12", 0x01100005, ELEMENT_U16, MONO_PLAIN, 12},
    {"Mono14", 0x01100025, ELEMENT_U16, MONO_PLAIN, 14},
    {"Mono16", 0x01100007, ELEMENT_U16, MONO_PLAIN, 16},
    {"Mono10Packed", 0x010c0004, ELEMENT_U16, MONO_PAIRS, 10},
    {"Mono12Packed", 0x010c0006, ELEMENT_U16, MONO_PAIRS, 12},
    {"Mono10p", 0x010a0046, ELEMENT_U16, MONO_BITS, 10},
    {"Mono12p", 0x010c0047, ELEMENT_U16, MONO_BITS, 12},
};

const struct mono_format *mono_format_find(uint32_t code)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (formats[i].code == code)
            return &formats[i];
    return NULL;
}

size_t mono_format_bytes(const struct mono_format *format, size_t pixels)
{
    /* The code's third byte is the number of bits that a pixel takes up. */
    return (pixels * (format->code >> 16 & 0xff) + 7) / 8;
}

static void unpack_pairs(const uint8_t *restrict data, size_t pixels, unsigned bits,
                         uint16_t *restrict room)
{
    const unsigned low = bits - 8, mask = (1U << low) - 1;
    for (size_t i = 0; i + 1 < pixels; i += 2, data += 3) {
        room[i] = (uint16_t)(data[0] << low | (data[1] & mask));
        room[i + 1] = (uint16_t)(data[2] << low | (data[1] >> 4 & mask));
    }
    if (pixels % 2)
        room[pixels - 1] = (uint16_t)(data[0] << low | (data[1] & mask));
}

/* A pixel of 10 or 12 bits always lies in exactly two bytes. */
static void unpack_bits(const uint8_t *restrict data, size_t pixels, unsigned bits,
                        uint16_t *restrict room)
{
    const unsigned mask = (1U << bits) - 1;
    for (size_t i = 0, at = 0; i < pixels; i++, at += bits) {
        const uint8_t *two = data + at / 8;
        room[i] = (uint16_t)((two[0] | two[1] << 8) >> at % 8 & mask);
    }
}

const void *mono_format_unpack(const struct mono_format *format, const uint8_t *data, size_t pixels,
                               uint16_t *room)
{
    if (format->packing == MONO_PLAIN)
        return data;
    (format->packing == MONO_PAIRS ? unpack_pairs : unpack_bits)(data, pixels, format->bits, room);
    return room;
}
