/* The element types of streams, and conversions. Safe on real-time threads. */
#ifndef SHM_ELEMENT_H
#define SHM_ELEMENT_H

#include <stdbool.h>
#include <stddef.h>

/* The values are the codes in a stream's header. */
enum element_type {
    ELEMENT_NONE = 0,
    ELEMENT_U8,
    ELEMENT_I8,
    ELEMENT_U16,
    ELEMENT_I16,
    ELEMENT_U32,
    ELEMENT_I32,
    ELEMENT_U64,
    ELEMENT_I64,
    ELEMENT_F32,
    ELEMENT_F64,
    ELEMENT_COMPLEX_F32,
    ELEMENT_COMPLEX_F64,
    ELEMENT_F16,
};

/* The size in bytes, or 0 for an unknown type. */
size_t element_size(enum element_type type);
/* The name as numpy spells it, such as "uint16". */
const char *element_name(enum element_type type);
/* ELEMENT_NONE for an unknown name. */
enum element_type element_from_name(const char *name);
bool element_is_real(enum element_type type);
bool element_is_integer(enum element_type type);

/*
 * Converts `count` elements between two real types, or copies them if the types are the same.
 * Integers are rounded to nearest and saturate, and NaN becomes 0.
 */
void elements_convert(void *to, enum element_type to_type, const void *from,
                      enum element_type from_type, size_t count);

#endif
