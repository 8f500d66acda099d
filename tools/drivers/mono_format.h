/* GenICam's formats of monochrome pixels. */
#ifndef TOOLS_DRIVERS_MONO_FORMAT_H
#define TOOLS_DRIVERS_MONO_FORMAT_H

#include "shm/stream.h"

enum mono_packing {
    MONO_PLAIN, /* each pixel is an element of the type */
    MONO_PAIRS, /* two pixels' high bytes lie around one byte with their low bits */
    MONO_BITS,  /* one run of bits, the lowest first */
};

struct mono_format {
    const char *name;
    uint32_t code;
    enum element_type type;
    enum mono_packing packing;
    unsigned bits; /* of a pixel's value */
};

/* NULL for any other format, such as one of colour. */
const struct mono_format *mono_format_find(uint32_t code);
/* How many bytes the camera sends for that many pixels. */
size_t mono_format_bytes(const struct mono_format *format, size_t pixels);
/* Returns the pixels in the format's type: `data` itself, or else `room`, which has been filled. */
const void *mono_format_unpack(const struct mono_format *format, const uint8_t *data, size_t pixels,
                               uint16_t *room);

#endif
