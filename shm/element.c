#include "shm/element.h"

#include <math.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"

static const struct {
    const char *name;
    size_t size;
} elements[] = {
    [ELEMENT_NONE] = {"unknown", 0},
    [ELEMENT_U8] = {"uint8", 1},
    [ELEMENT_I8] = {"int8", 1},
    [ELEMENT_U16] = {"uint16", 2},
    [ELEMENT_I16] = {"int16", 2},
    [ELEMENT_U32] = {"uint32", 4},
    [ELEMENT_I32] = {"int32", 4},
    [ELEMENT_U64] = {"uint64", 8},
    [ELEMENT_I64] = {"int64", 8},
    [ELEMENT_F32] = {"float32", 4},
    [ELEMENT_F64] = {"float64", 8},
    [ELEMENT_COMPLEX_F32] = {"complex64", 8},
    [ELEMENT_COMPLEX_F64] = {"complex128", 16},
    [ELEMENT_F16] = {"float16", 2},
};

size_t element_size(enum element_type type)
{
    return (size_t)type < COUNT_OF(elements) ? elements[type].size : 0;
}

const char *element_name(enum element_type type)
{
    return elements[element_size(type) ? type : ELEMENT_NONE].name;
}

enum element_type element_from_name(const char *name)
{
    for (size_t type = 1; type < COUNT_OF(elements); type++)
        if (strcasecmp(name, elements[type].name) == 0)
            return (enum element_type)type;
    return ELEMENT_NONE;
}

bool element_is_integer(enum element_type type)
{
    return type >= ELEMENT_U8 && type <= ELEMENT_I64;
}

bool element_is_real(enum element_type type)
{
    return (type >= ELEMENT_U8 && type <= ELEMENT_F64) || type == ELEMENT_F16;
}

/* No denormal is used on the way, because real-time threads flush those to zero. */
static float from_half(uint16_t half)
{
    uint32_t exponent = half >> 10 & 31, fraction = half & 1023;
    uint32_t bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    float value;
    memcpy(&value, &bits, sizeof value);
    if (exponent == 0)
        value = (float)fraction * 0x1p-24f;
    return half & 0x8000 ? -value : value;
}

/* Rounds half to even, as rint() would without needing libm. */
static double nearest(double value)
{
    double shift = value < 0 ? -0x1p52 : 0x1p52;
    return fabs(value) < 0x1p52 ? (value + shift) - shift : value;
}

static uint16_t to_half(double value)
{
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    if (!(fabs(value) < 65520))
        return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    double steps = fabs(value) * 0x1p24;
    unsigned exponent = 0;
    for (; steps >= 2048; exponent++)
        steps /= 2;
    return (uint16_t)(sign | ((exponent << 10) + (unsigned)nearest(steps)));
}

#define INTEGER_TYPES(X)                          \
    X(ELEMENT_U8, uint8_t, 0, UINT8_MAX)          \
    X(ELEMENT_I8, int8_t, INT8_MIN, INT8_MAX)     \
    X(ELEMENT_U16, uint16_t, 0, UINT16_MAX)       \
    X(ELEMENT_I16, int16_t, INT16_MIN, INT16_MAX) \
    X(ELEMENT_U32, uint32_t, 0, UINT32_MAX)       \
    X(ELEMENT_I32, int32_t, INT32_MIN, INT32_MAX) \
    X(ELEMENT_U64, uint64_t, 0, UINT64_MAX)       \
    X(ELEMENT_I64, int64_t, INT64_MIN, INT64_MAX)

/* The inner loop has a fixed length, because at -O2 the compiler vectorises no other kind. */
#define WIDEN(code, source, ...)                           \
    case code:                                             \
        for (; i + 16 <= count; i += 16)                   \
            for (size_t k = 0; k < 16; k++)                \
                to[i + k] = ((const source *)from)[i + k]; \
        for (; i < count; i++)                             \
            to[i] = ((const source *)from)[i];             \
        break;

#define WIDEN_ANY(type)                                     \
    size_t i = 0;                                           \
    switch (type) {                                         \
        INTEGER_TYPES(WIDEN)                                \
        WIDEN(ELEMENT_F32, float, )                         \
        WIDEN(ELEMENT_F64, double, )                        \
    default:                                                \
        for (; i < count; i++)                              \
            to[i] = from_half(((const uint16_t *)from)[i]); \
    }

static void to_floats(float *restrict to, const void *restrict from, enum element_type type,
                      size_t count)
{
    WIDEN_ANY(type)
}

static void to_doubles(double *restrict to, const void *restrict from, enum element_type type,
                       size_t count)
{
    WIDEN_ANY(type)
}

#define NARROW(code, target, low, high)                                                 \
    case code:                                                                          \
        for (size_t i = 0; i < count; i++)                                              \
            ((target *)to)[i] = isnan(from[i])              ? 0                         \
                                : from[i] <= (double)(low)  ? (low)                     \
                                : from[i] >= (double)(high) ? (high)                    \
                                                            : (target)nearest(from[i]); \
        break;

static void from_doubles(void *to, enum element_type type, const double *from, size_t count)
{
    switch (type) {
        INTEGER_TYPES(NARROW)
    default:
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)to)[i] = to_half(from[i]);
    }
}

void elements_convert(void *to, enum element_type to_type, const void *from,
                      enum element_type from_type, size_t count)
{
    if (to_type == from_type) {
        memcpy(to, from, count * element_size(to_type));
    } else if (to_type == ELEMENT_F32) {
        to_floats(to, from, from_type, count);
    } else if (to_type == ELEMENT_F64) {
        to_doubles(to, from, from_type, count);
    } else {
        double block[256];
        for (size_t done = 0; done < count; done += COUNT_OF(block)) {
            size_t part = min_size(count - done, COUNT_OF(block));
            to_doubles(block, (const char *)from + done * element_size(from_type), from_type, part);
            from_doubles((char *)to + done * element_size(to_type), to_type, block, part);
        }
    }
}
