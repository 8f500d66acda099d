/* The input is a .npy file. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/io/array.h"
#include "lib/io/npy.h"
#include "tests/fuzz/fuzz.h"

static void require(bool promise)
{
    if (!promise)
        abort();
}

/* Reading needs a file. Every header that passes must lead to values, in any real type too. */
static void read_values(const uint8_t *data, size_t size, const struct npy_header *header)
{
    struct npy npy = {"fuzz", memfd_create("fuzz", MFD_CLOEXEC), *header};
    require(write(npy.descriptor, data, size) == (ssize_t)size);
    const enum element_type types[] = {header->type, ELEMENT_F32};
    for (size_t i = 0; i < (element_is_real(header->type) ? 2 : 1); i++) {
        struct array array = {header->shape, shape_count(header->shape), .type = types[i]};
        array.data = malloc(array.count * element_size(array.type));
        require(npy_read(&npy, &array, NULL) == 0);
        array_free(&array);
    }
    npy_close(&npy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct npy_header header;
    struct error err = {0};
    if (npy_parse(data, size, size, &header, &err) < 0) {
        require(err.kind == ERROR_INPUT && err.text[0] && !strchr(err.text, '\n'));
        return 0;
    }
    require(shape_check(header.shape, NULL) == 0 && header.start <= size);
    require(shape_count(header.shape) <= (size - header.start) / header.item_size);
    read_values(data, size, &header);
    return 0;
}
