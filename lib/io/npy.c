#include "lib/io/npy.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "lib/io/axes.h"
#include "lib/util/file.h"

#define NATIVE_ORDER (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>')

enum {
    MAX_AXES = 64,            /* numpy's limit */
    MAX_ITEM_SIZE = 16,       /* complex128 and long double */
    CHUNK_ELEMENTS = 1 << 15, /* converted at a time, so that they stay in the cache */
    RUN_ELEMENTS = 1 << 10,   /* read in one piece, in Fortran order */
};

/* numpy names a type by one of these letters and its size in bytes. */
static char kind_letter(enum element_type type)
{
    return element_name(type)[0];
}

/* Parsing. `at` points into text that ends with a NUL, and moves past what is taken. */

static bool take(const char **at, const char *token)
{
    *at += strspn(*at, " \t\r\n");
    bool found = strncmp(*at, token, strlen(token)) == 0;
    *at += found ? strlen(token) : 0;
    return found;
}

static bool take_string(const char **at, char *text, size_t size)
{
    const char *quote = take(at, "'") ? "'" : take(at, "\"") ? "\"" : NULL;
    size_t length = quote ? strcspn(*at, quote) : size;
    if (length >= size || !(*at)[length])
        return false;
    memcpy(text, *at, length);
    text[length] = '\0';
    *at += length + 1;
    return true;
}

struct fields {
    char descr[32];
    bool has_order, fortran, has_shape, has_records;
    size_t axes, size[MAX_AXES]; /* slowest first */
};

static bool take_shape(const char **at, struct fields *fields)
{
    if (!take(at, "("))
        return false;
    for (fields->axes = 0; !take(at, ")");) {
        if (fields->axes == MAX_AXES || !isdigit((unsigned char)**at))
            return false;
        char *end;
        fields->size[fields->axes++] = strtoull(*at, &end, 10);
        *at = end + (*end == 'L'); /* as Python 2 wrote it */
        if (!take(at, ",") && **at != ')')
            return false;
    }
    return true;
}

static bool take_field(const char **at, struct fields *fields)
{
    char key[16];
    if (!take_string(at, key, sizeof key) || !take(at, ":"))
        return false;
    if (strcmp(key, "descr") == 0) {
        fields->has_records = take(at, "[");
        return !fields->has_records && take_string(at, fields->descr, sizeof fields->descr);
    }
    if (strcmp(key, "fortran_order") == 0) {
        fields->fortran = take(at, "True");
        fields->has_order = fields->fortran || take(at, "False");
        return fields->has_order;
    }
    fields->has_shape = strcmp(key, "shape") == 0 && take_shape(at, fields);
    return fields->has_shape;
}

static bool take_fields(const char *at, struct fields *fields)
{
    if (!take(&at, "{"))
        return false;
    while (!take(&at, "}"))
        if (!take_field(&at, fields) || (!take(&at, ",") && *at != '}'))
            return false;
    return fields->descr[0] && fields->has_order && fields->has_shape;
}

static int find_type(const char *descr, struct npy_header *header, struct error *err)
{
    bool ordered = strchr("<>|=", descr[0]) != NULL;
    const char *kind = descr + ordered;
    if (*kind == 'O')
        return fail_input(err, "it holds pickled Python objects; save the array of numbers alone "
                               "with numpy.save");
    char *end = NULL;
    size_t size = *kind && isdigit((unsigned char)kind[1]) ? strtoull(kind + 1, &end, 10) : 0;
    header->item_size = size;
    header->swapped = (descr[0] == '<' || descr[0] == '>') && descr[0] != NATIVE_ORDER;
    header->boolean = *kind == 'b' && size == 1;
    if (header->boolean)
        header->type = ELEMENT_U8;
    if (*kind == 'f' && size == sizeof(long double))
        header->type = ELEMENT_F64;
    for (enum element_type type = ELEMENT_U8; type <= ELEMENT_F16; type++)
        if (kind_letter(type) == *kind && element_size(type) == size)
            header->type = type;
    if (header->type && end && !*end)
        return 0;
    return fail_input(err, "cannot use values of the type '%s'; save them with .astype(float)",
                      descr);
}

static int find_shape(const struct fields *fields, struct shape *shape, struct error *err)
{
    size_t size[MAX_AXES] = {1};
    for (size_t axis = 0; axis < fields->axes; axis++) {
        size[axis] = fields->size[fields->axes - 1 - axis];
        if (size[axis] == 0)
            return fail_input(err, "the array is empty");
    }
    return axes_to_shape(size, max_size(fields->axes, 1), shape, err);
}

/* The signature is followed by the version in two bytes, and the text's length in two or four. */
static int copy_text(const unsigned char *bytes, size_t size, char text[NPY_HEADER_MAX],
                     size_t *end, struct error *err)
{
    if (size < 12)
        return fail_input(err, "the file is truncated");
    if (memcmp(bytes, NPY_SIGNATURE, strlen(NPY_SIGNATURE)) != 0)
        return fail_input(err, "not a .npy file");
    if (bytes[6] < 1 || bytes[6] > 3)
        return fail_input(err, "version %d.%d of the .npy format is unknown; 1 to 3 are read",
                          bytes[6], bytes[7]);
    size_t start = bytes[6] == 1 ? 10 : 12, length = 0;
    for (size_t i = start; i > 8; i--)
        length = length << 8 | bytes[i - 1];
    *end = start + length;
    if (*end > NPY_HEADER_MAX)
        return fail_input(err, "bad .npy file: its header claims %zu bytes", length);
    if (*end > size)
        return fail_input(err, "the file is truncated");
    memcpy(text, bytes + start, length);
    text[length] = '\0';
    return 0;
}

int npy_parse(const void *bytes, size_t size, uint64_t file_size, struct npy_header *header,
              struct error *err)
{
    *header = (struct npy_header){0};
    char text[NPY_HEADER_MAX];
    struct fields fields = {0};
    if (copy_text(bytes, size, text, &header->start, err) < 0)
        return -1;
    if (!take_fields(text, &fields))
        return fail_input(err, "%s",
                          fields.has_records
                              ? "it holds records with named fields; save one field alone"
                              : "bad .npy file: its header is damaged");
    if (find_type(fields.descr, header, err) < 0 || find_shape(&fields, &header->shape, err) < 0)
        return -1;
    header->fortran = fields.fortran && header->shape.axes > 1;
    uint64_t needed = header->start + shape_count(header->shape) * header->item_size;
    if (needed > file_size)
        return fail_input(
            err, "the file is truncated: it has %" PRIu64 " bytes, and its header implies %" PRIu64,
            file_size, needed);
    return 0;
}

/* Reading. */

static int read_header(struct npy *npy, struct error *err)
{
    struct stat status;
    char bytes[NPY_HEADER_MAX];
    ssize_t size = npy->descriptor < 0 ? -1 : pread(npy->descriptor, bytes, sizeof bytes, 0);
    if (size < 0 || fstat(npy->descriptor, &status) < 0)
        return fail_errno(err, ERROR_INPUT, "%s", npy->path);
    if (npy_parse(bytes, (size_t)size, (uint64_t)status.st_size, &npy->header, err) < 0)
        return fail_prefix(err, "%s", npy->path);
    return 0;
}

int npy_open(struct npy *npy, const char *path, struct array *array, struct error *err)
{
    *npy = (struct npy){path, .descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (read_header(npy, err) < 0) {
        npy_close(npy);
        return -1;
    }
    const struct npy_header *header = &npy->header;
    *array = (struct array){header->shape, shape_count(header->shape), header->type,
                            .source_type = header->type};
    return 0;
}

void npy_close(struct npy *npy)
{
    if (npy->descriptor >= 0)
        close(npy->descriptor);
    npy->descriptor = -1;
}

static int read_items(const struct npy *npy, size_t first, size_t count, unsigned char *to,
                      struct error *err)
{
    size_t start = npy->header.start + first * npy->header.item_size;
    size_t bytes = count * npy->header.item_size;
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(npy->descriptor, to + done, bytes - done, (off_t)(start + done));
        if (got == 0)
            return fail_input(err, "%s: the file was truncated while it was read", npy->path);
        if (got < 0 && errno != EINTR)
            return fail_errno(err, ERROR_RUNTIME, "%s", npy->path);
        done += got < 0 ? 0 : (size_t)got;
    }
    return 0;
}

static void swap_bytes(unsigned char *bytes, size_t count, size_t size)
{
    for (unsigned char *word = bytes; word < bytes + count * size; word += size)
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            unsigned char kept = word[low];
            word[low] = word[high];
            word[high] = kept;
        }
}

/* Turns items as they are stored into values of `header->type`, in place. */
static void decode(const struct npy_header *header, unsigned char *items, size_t count)
{
    size_t parts = element_is_real(header->type) ? 1 : 2;
    if (header->swapped)
        swap_bytes(items, count * parts, header->item_size / parts);
    for (size_t i = 0; header->boolean && i < count; i++)
        items[i] = items[i] != 0;
    for (size_t i = 0; header->item_size > element_size(header->type) && i < count; i++) {
        long double wide;
        memcpy(&wide, items + i * sizeof wide, sizeof wide);
        memcpy(items + i * sizeof(double), &(double){(double)wide}, sizeof(double));
    }
}

/* Reads at most CHUNK_ELEMENTS values that lie together in the file, by way of `spare`. */
static int read_values(const struct npy *npy, size_t first, size_t count, void *to,
                       enum element_type type, unsigned char *spare, struct error *err)
{
    const struct npy_header *header = &npy->header;
    bool direct = type == header->type && header->item_size == element_size(type);
    unsigned char *items = direct ? to : spare;
    if (read_items(npy, first, count, items, err) < 0)
        return -1;
    decode(header, items, count);
    if (!direct)
        elements_convert(to, type, items, header->type, count);
    return 0;
}

static int read_c_order(const struct npy *npy, struct array *array, unsigned char *spare,
                        struct error *err)
{
    for (size_t done = 0; done < array->count; done += CHUNK_ELEMENTS)
        if (read_values(npy, done, min_size(array->count - done, CHUNK_ELEMENTS),
                        (char *)array->data + done * element_size(array->type), array->type, spare,
                        err) < 0)
            return -1;
    return 0;
}

/* The sizes of floats are spelled out, so that their copies become single instructions. */
static void gather(char *to, const unsigned char *from, size_t stride, size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++)
        if (size == sizeof(float))
            memcpy(to + i * sizeof(float), from + i * stride, sizeof(float));
        else if (size == sizeof(double))
            memcpy(to + i * sizeof(double), from + i * stride, sizeof(double));
        else
            memcpy(to + i * size, from + i * stride, size);
}

/*
 * In Fortran order our fastest axis is the file's slowest, so the file holds one column of the
 * array after another. They are transposed a tile at a time, which needs no second copy and fills
 * whole cache lines. Within a column of a cube the other two axes are swapped too.
 */
static int read_fortran_order(const struct npy *npy, struct array *array, unsigned char *spare,
                              unsigned char *tile, struct error *err)
{
    const size_t *extent = array->shape.size;
    size_t columns = extent[0], rows = extent[1] * extent[2], size = element_size(array->type);
    size_t run = min_size(rows, RUN_ELEMENTS), across = CHUNK_ELEMENTS / run;
    for (size_t top = 0; top < rows; top += run)
        for (size_t left = 0; left < columns; left += across) {
            size_t height = min_size(run, rows - top), width = min_size(across, columns - left);
            size_t together = height == rows ? width : 1; /* whole columns need only one read */
            for (size_t k = 0; k < width; k += together)
                if (read_values(npy, (left + k) * rows + top, height * together,
                                tile + k * height * size, array->type, spare, err) < 0)
                    return -1;
            for (size_t k = 0; k < height; k++) {
                size_t row = (top + k) % extent[2] * extent[1] + (top + k) / extent[2];
                gather((char *)array->data + (row * columns + left) * size, tile + k * size,
                       height * size, width, size);
            }
        }
    return 0;
}

int npy_read(const struct npy *npy, struct array *array, struct error *err)
{
    size_t room = min_size(array->count, CHUNK_ELEMENTS) * MAX_ITEM_SIZE;
    unsigned char *spare = calloc(2, room);
    if (!spare)
        return fail_memory(err);
    int result = npy->header.fortran ? read_fortran_order(npy, array, spare, spare + room, err)
                                     : read_c_order(npy, array, spare, err);
    free(spare);
    return result;
}

/* Writing. */

static void write_header(FILE *out, struct shape shape, enum element_type type)
{
    enum { PREFIX = 10, TOTAL = 128 }; /* numpy wants a multiple of 64 */
    char text[TOTAL];
    int length = sprintf(text, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (",
                         element_size(type) == 1 ? '|' : NATIVE_ORDER, kind_letter(type),
                         element_size(type));
    for (size_t axis = shape.axes; axis-- > 0;)
        length += sprintf(text + length, "%zu%s", shape.size[axis],
                          axis              ? ", "
                          : shape.axes == 1 ? ",), }"
                                            : "), }");
    fprintf(out, "%s%c%c%c%c%-*s\n", NPY_SIGNATURE, 1, 0, TOTAL - PREFIX, 0, TOTAL - PREFIX - 1,
            text);
}

int npy_save(const struct array *array, enum element_type type, const char *path, struct error *err)
{
    struct pending_file pending;
    void *chunk = malloc(CHUNK_ELEMENTS * element_size(type));
    int result = chunk ? pending_file_open(&pending, path, err) : fail_memory(err);
    if (result == 0) {
        write_header(pending.out, array->shape, type);
        for (size_t done = 0; done < array->count && !ferror(pending.out); done += CHUNK_ELEMENTS) {
            size_t part = min_size(array->count - done, CHUNK_ELEMENTS);
            elements_convert(chunk, type,
                             (const char *)array->data + done * element_size(array->type),
                             array->type, part);
            fwrite(chunk, element_size(type), part, pending.out);
        }
        result = pending_file_commit(&pending, err);
    }
    free(chunk);
    return result;
}
