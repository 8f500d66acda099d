#include "lib/record/cells.h"

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* FITS lacks some integer types. It stores each as the type of the other signedness, with the top
 * bit flipped. */
static const struct {
    char letter;
    bool flipped;
} forms[] = {
    [ELEMENT_U8] = {'B', false},  [ELEMENT_I8] = {'S', true},   [ELEMENT_U16] = {'U', true},
    [ELEMENT_I16] = {'I', false}, [ELEMENT_U32] = {'V', true},  [ELEMENT_I32] = {'J', false},
    [ELEMENT_U64] = {'W', true},  [ELEMENT_I64] = {'K', false}, [ELEMENT_F32] = {'E', false},
    [ELEMENT_F64] = {'D', false},
};

char cells_letter(enum element_type type)
{
    return forms[type].letter;
}

#define SWAP(bits)                                                       \
    uint##bits##_t top = (uint##bits##_t)((uint64_t)flip << ((bits)-1)); \
    top = encoding ? htobe##bits(top) : top;                             \
    for (size_t at = 0; at < bytes; at += (bits) / 8) {                  \
        uint##bits##_t word;                                             \
        memcpy(&word, from + at, sizeof word);                           \
        word = htobe##bits(word) ^ top;                                  \
        memcpy(to + at, &word, sizeof word);                             \
    }

static void convert(unsigned char *restrict to, const unsigned char *restrict from, size_t bytes,
                    enum element_type type, bool encoding)
{
    bool flip = forms[type].flipped;
    size_t size = element_size(type);
    if (size == 2) {
        SWAP(16)
    } else if (size == 4) {
        SWAP(32)
    } else if (size == 8) {
        SWAP(64)
    } else {
        for (size_t at = 0; at < bytes; at++)
            to[at] = from[at] ^ (unsigned char)(flip << 7);
    }
}

void cells_encode(void *restrict to, const void *restrict from, size_t bytes,
                  enum element_type type)
{
    convert(to, from, bytes, type, true);
}

void cells_decode(void *restrict to, const void *restrict from, size_t bytes,
                  enum element_type type)
{
    convert(to, from, bytes, type, false);
}
