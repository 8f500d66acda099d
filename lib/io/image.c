#include "lib/io/image.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/version.h"
#include "lib/io/axes.h"
#include "lib/io/tiles.h"

/* A chunk is small enough that CFITSIO swaps its bytes while they are still in the cache. */
#define CHUNK_ELEMENTS ((size_t)1 << 16)

/* gzip and Rice reach about 1000 on an image of zeros. */
#define MAX_COMPRESSION_RATIO 10000

/* Names an element type that FITS lacks. Complex values get a first axis of length 2. */
#define TYPE_KEYWORD "AORTCTYP"

static bool is_complex(enum element_type type)
{
    return type == ELEMENT_COMPLEX_F32 || type == ELEMENT_COMPLEX_F64;
}

/* The type of the real and imaginary parts, or the type itself. */
static enum element_type part_type(enum element_type type)
{
    return !is_complex(type) ? type : type == ELEMENT_COMPLEX_F32 ? ELEMENT_F32 : ELEMENT_F64;
}

static enum element_type stored_type(enum element_type type)
{
    return type == ELEMENT_F16 ? ELEMENT_F32 : part_type(type);
}

static bool get_integer(struct fits *fits, const char *name, LONGLONG *value)
{
    int status = 0;
    return fits_read_key(fits->file, TLONGLONG, name, value, NULL, &status) == 0;
}

bool image_is_compressed(struct fits *fits)
{
    int status = 0;
    return fits_is_compressed_image(fits->file, &status);
}

static double get_real(struct fits *fits, const char *name, double otherwise)
{
    int status = 0;
    double value;
    return fits_read_key(fits->file, TDOUBLE, name, &value, NULL, &status) ? otherwise : value;
}

/* CFITSIO leaves scaling out of account for 64-bit integers. */
static int scaled_bitpix(struct fits *fits)
{
    int status = 0, bitpix = 0;
    fits_get_img_type(fits->file, &bitpix, &status);
    if (bitpix != LONGLONG_IMG) {
        fits_get_img_equivtype(fits->file, &bitpix, &status);
        return bitpix;
    }
    double zero = get_real(fits, "BZERO", 0);
    if (get_real(fits, "BSCALE", 1) != 1 || (zero != 0 && zero != 0x1p63))
        return DOUBLE_IMG;
    return zero == 0 ? LONGLONG_IMG : ULONGLONG_IMG;
}

/* The type that holds every value, after scaling and with NaN for undefined integers. */
static enum element_type find_type(struct fits *fits)
{
    int bitpix = scaled_bitpix(fits);
    enum element_type type = ELEMENT_U8;
    while (type < ELEMENT_F64 && fits_bitpix(type) != bitpix)
        type++;
    LONGLONG blank;
    if (element_is_integer(type) &&
        (get_integer(fits, "BLANK", &blank) || get_integer(fits, "ZBLANK", &blank)))
        return element_size(type) <= 2 ? ELEMENT_F32 : ELEMENT_F64;
    char *name = fits_get_text(fits, TYPE_KEYWORD);
    enum element_type named = name ? element_from_name(name) : ELEMENT_NONE;
    free(name);
    return stored_type(named) == type ? named : type;
}

static int find_shape(struct fits *fits, bool complex, struct shape *shape, struct error *err)
{
    int status = 0, axes = 0;
    LONGLONG size[FITS_MAX_AXES];
    fits_get_img_paramll(fits->file, FITS_MAX_AXES, NULL, &axes, size, &status);
    if (fits_check(fits, status, err) < 0)
        return -1;
    if (axes > FITS_MAX_AXES || (complex && size[0] != 2))
        return fail_input(err, "%s: cannot use an image with these %d axes", fits->path, axes);
    size_t lengths[FITS_MAX_AXES], kept = 0;
    for (int axis = complex; axis < axes; axis++)
        lengths[kept++] = (size_t)size[axis];
    return axes_to_shape(lengths, kept, shape, err) < 0 ? fail_prefix(err, "%s", fits->path) : 0;
}

static int check_length(struct fits *fits, size_t values, struct error *err)
{
    int status = 0, bitpix = 0;
    LONGLONG start = 0, end = 0;
    fits_get_img_type(fits->file, &bitpix, &status);
    if (fits_check(fits, fits_get_hduaddrll(fits->file, NULL, &start, &end, &status), err) < 0)
        return -1;
    uint64_t bytes = values * (size_t)(abs(bitpix) / 8);
    uint64_t needed = max_size((size_t)end, image_is_compressed(fits) ? 0 : (size_t)start + bytes);
    if (needed > fits->bytes)
        return fail_input(err,
                          "%s: the file is truncated: it has %" PRIu64 " bytes, and its header "
                          "implies %" PRIu64,
                          fits->path, fits->bytes, needed);
    if (bytes / MAX_COMPRESSION_RATIO > (uint64_t)(end - start) + FITS_BLOCK)
        return fail_input(err, "%s: the image claims a compression beyond the limit of %d to 1",
                          fits->path, MAX_COMPRESSION_RATIO);
    return 0;
}

/* DARC can write its values little-endian, against the standard, and then says so in this card. */
static bool is_little_endian(struct fits *fits)
{
    char value[FLEN_VALUE];
    int status = 0;
    return fits_read_key_str(fits->file, "UNORDERD", value, NULL, &status) == 0 && value[0] == 'T';
}

int image_describe(struct fits *fits, struct array *array, struct error *err)
{
    *array = (struct array){0};
    if (is_little_endian(fits))
        return fail_input(err,
                          "%s: UNORDERD = T marks DARC's little-endian data, which is not FITS; "
                          "save it again in the standard's byte order, or as .npy",
                          fits->path);
    LONGLONG format;
    if (get_integer(fits, "AORTCFMT", &format) && format > FITS_ARRAY_FORMAT)
        return fail_input(err, "%s: format %lld is from a later release of aortc", fits->path,
                          format);
    array->type = array->source_type = find_type(fits);
    if (find_shape(fits, is_complex(array->type), &array->shape, err) < 0)
        return -1;
    array->count = shape_count(array->shape);
    return check_length(fits, array->count * (is_complex(array->type) ? 2 : 1), err);
}

int image_verify(struct fits *fits, struct error *err)
{
    int status = 0, data = 0, whole = 0;
    if (fits_check(fits, fits_verify_chksum(fits->file, &data, &whole, &status), err) < 0)
        return -1;
    if (data >= 0 && whole >= 0)
        return 0;
    return fail_input(err,
                      "%s: %s, so the file has changed since it was written; copy it again, or if "
                      "the change was meant, renew the sums with astropy's 'fitscheck -w -f'",
                      fits->path,
                      data < 0 ? "the data do not match their DATASUM" : "its CHECKSUM is wrong");
}

/*
 * CFITSIO makes undefined pixels NaN only if asked. Asked about a plain image of floats, it would
 * also turn infinities into NaN, and be slower.
 */
static void *undefined_value(struct fits *fits, enum element_type type)
{
    static float nan_float = NAN;
    static double nan_double = NAN;
    int status = 0, bitpix = 0;
    fits_get_img_type(fits->file, &bitpix, &status);
    if (element_is_integer(type) || (bitpix < 0 && !image_is_compressed(fits)))
        return NULL;
    return type == ELEMENT_F32 ? (void *)&nan_float : (void *)&nan_double;
}

/*
 * Reads the image in one call, because a tile would otherwise be unpacked once for each chunk that
 * it touches.
 */
static int read_compressed(struct fits *fits, void *to, enum element_type type, struct error *err)
{
    long first[FITS_MAX_AXES], last[FITS_MAX_AXES];
    for (size_t axis = 0; axis < FITS_MAX_AXES; axis++)
        first[axis] = last[axis] = 1;
    int status = 0, undefined;
    fits_get_img_size(fits->file, FITS_MAX_AXES, last, &status);
    fits_read_subset(fits->file, fits_datatype(type), first, last, first,
                     undefined_value(fits, type), to, &undefined, &status);
    return fits_check(fits, status, err);
}

/* Reads `count` values as the type `through`, and leaves them in `to` as `type`. */
static int read_chunks(struct fits *fits, char *to, enum element_type type,
                       enum element_type through, size_t count, struct error *err)
{
    void *chunk = through == type ? NULL : malloc(CHUNK_ELEMENTS * element_size(through));
    if (through != type && !chunk)
        return fail_memory(err);
    void *undefined = undefined_value(fits, through);
    int status = 0, any_undefined;
    for (size_t done = 0; done < count && status == 0; done += CHUNK_ELEMENTS) {
        size_t part = min_size(count - done, CHUNK_ELEMENTS);
        char *place = to + done * element_size(type);
        fits_read_img(fits->file, fits_datatype(through), (LONGLONG)done + 1, (LONGLONG)part,
                      undefined, chunk ? chunk : place, &any_undefined, &status);
        if (chunk && status == 0)
            elements_convert(place, type, chunk, through, part);
    }
    free(chunk);
    return fits_check(fits, status, err);
}

int image_read(struct fits *fits, struct array *array, struct error *err)
{
    enum element_type type = part_type(array->type), source = stored_type(array->source_type);
    size_t count = array->count * (is_complex(array->type) ? 2 : 1);
    if (image_is_compressed(fits) && tiles_check_data(fits, err) < 0)
        return -1;
    /*
     * We convert to a narrower type ourselves: CFITSIO would clip an infinity and report an
     * overflow.
     */
    bool floats = type == ELEMENT_F64 || (type == ELEMENT_F32 && source != ELEMENT_F64);
    if (image_is_compressed(fits) && (type == source || type == ELEMENT_F32 || type == ELEMENT_F64))
        return read_compressed(fits, array->data, type, err);
    return read_chunks(fits, array->data, type, floats ? type : source, count, err);
}

static int write_header(struct fits *fits, struct shape shape, enum element_type type,
                        struct error *err)
{
    LONGLONG size[SHAPE_MAX_AXES + 1] = {2};
    int status = 0, axes = is_complex(type);
    for (size_t axis = 0; axis < shape.axes; axis++)
        size[axes++] = (LONGLONG)shape.size[axis];
    fits_create_imgll(fits->file, fits_bitpix(stored_type(type)), axes, size, &status);
    fits_write_date(fits->file, &status);
    if (fits_check(fits, status, err) < 0)
        return -1;
    const char *foreign_type = stored_type(type) == type ? NULL : element_name(type);
    const struct fits_keyword keywords[] = {
        {"CREATOR", FITS_TEXT, .text = "aortc " AORTC_VERSION},
        {"AORTCFMT", FITS_INTEGER, .integer = FITS_ARRAY_FORMAT, .comment = "format version"},
        {TYPE_KEYWORD, FITS_TEXT, .text = foreign_type, .comment = "element type"},
    };
    return fits_put_keywords(fits, keywords, COUNT_OF(keywords), err);
}

int image_write(struct fits *fits, const struct array *array, enum element_type type,
                const struct fits_keyword *keywords, size_t keyword_count, struct error *err)
{
    if (write_header(fits, array->shape, type, err) < 0 ||
        fits_put_keywords(fits, keywords, keyword_count, err) < 0)
        return -1;
    enum element_type from = part_type(array->type), stored = stored_type(type);
    size_t count = array->count * (is_complex(type) ? 2 : 1);
    void *chunk = malloc(CHUNK_ELEMENTS * element_size(stored));
    if (!chunk)
        return fail_memory(err);
    int status = 0;
    for (size_t done = 0; done < count && status == 0; done += CHUNK_ELEMENTS) {
        size_t part = min_size(count - done, CHUNK_ELEMENTS);
        elements_convert(chunk, stored, (const char *)array->data + done * element_size(from), from,
                         part);
        fits_write_img(fits->file, fits_datatype(stored), (LONGLONG)done + 1, (LONGLONG)part, chunk,
                       &status);
    }
    int result = fits_check(fits, status, err);
    free(chunk);
    return result;
}

/* Choosing one image among the HDUs of a file. */

enum { MAX_LISTED = 8, MAX_LISTED_AXES = 4 };

struct image {
    int number;
    char name[FLEN_VALUE];
    long version;
    int axes;
    LONGLONG size[FITS_MAX_AXES];
};

/* The first few images that are listed in a message, and how many there are in all. */
struct list {
    size_t count;
    struct image images[MAX_LISTED];
};

/* False if the current HDU is a table, or has no pixels. */
static bool describe_hdu(struct fits *fits, struct image *image)
{
    int status = 0, kind = 0;
    *image = (struct image){.version = 1};
    if (fits_get_hdu_type(fits->file, &kind, &status) || kind != IMAGE_HDU ||
        fits_get_img_paramll(fits->file, FITS_MAX_AXES, NULL, &image->axes, image->size, &status))
        return false;
    for (int axis = 0; axis < image->axes && axis < FITS_MAX_AXES; axis++)
        if (image->size[axis] == 0)
            return false;
    fits_get_hdu_num(fits->file, &image->number);
    image->number--;
    if (fits_read_key_str(fits->file, "EXTNAME", image->name, NULL, &status) && image->number == 0)
        strcpy(image->name, "PRIMARY");
    status = 0;
    fits_read_key_lng(fits->file, "EXTVER", &image->version, NULL, &status);
    return image->axes > 0;
}

static bool is_number(const char *text)
{
    return *text && text[strspn(text, "0123456789")] == '\0';
}

static bool fits_choice(const struct image *image, const char *choice)
{
    if (is_number(choice))
        return strtol(choice, NULL, 10) == image->number;
    size_t length = strlen(image->name);
    if (!*choice || strcasecmp(choice, image->name) == 0)
        return true;
    if (strncasecmp(choice, image->name, length) != 0 || choice[length] != ',')
        return false;
    const char *version = choice + length + 1 + strspn(choice + length + 1, " ");
    return is_number(version) && strtol(version, NULL, 10) == image->version;
}

static void list_add(struct list *list, const struct image *image)
{
    if (list->count < MAX_LISTED)
        list->images[list->count] = *image;
    list->count++;
}

/* Such as "[0] PRIMARY of 2, [1] RESPONSE of 12x4". */
struct list_text {
    char text[640];
};

static struct list_text list_text(const struct list *list)
{
    struct list_text result = {""};
    FILE *out = fmemopen(result.text, sizeof result.text - 1, "w");
    if (!out)
        return result;
    for (size_t i = 0; i < list->count && i < MAX_LISTED; i++) {
        const struct image *image = &list->images[i];
        fprintf(out, "%s[%d] %s%sof ", i ? ", " : "", image->number, image->name,
                *image->name ? " " : "");
        for (int axis = 0; axis < image->axes && axis < MAX_LISTED_AXES; axis++)
            fprintf(out, "%s%lld", axis ? "x" : "", image->size[axis]);
    }
    if (list->count > MAX_LISTED)
        fprintf(out, " and %zu more", list->count - MAX_LISTED);
    fclose(out);
    return result;
}

/* Gives 1 after moving to the next HDU, and 0 at the end of the file. */
static int move_on(struct fits *fits, struct error *err)
{
    int status = 0;
    LONGLONG end = 0;
    if (fits_get_hduaddrll(fits->file, NULL, NULL, &end, &status) == 0 &&
        (uint64_t)end == fits->bytes)
        return 0;
    if (tiles_check_header(fits, (uint64_t)end, err) < 0 ||
        fits_check(fits, fits_movrel_hdu(fits->file, 1, NULL, &status), err) < 0)
        return -1;
    return 1;
}

int image_choose(struct fits *fits, const char *choice, struct error *err)
{
    const char *path = fits->path;
    struct list all = {0}, fitting = {0};
    struct error damage = {0};
    int moved = 1;
    while (moved > 0) {
        struct image image;
        if (describe_hdu(fits, &image)) {
            list_add(&all, &image);
            if (fits_choice(&image, choice))
                list_add(&fitting, &image);
        }
        moved = fitting.count && is_number(choice) ? 0 : move_on(fits, &damage);
    }
    /* A file that is damaged only after the wanted image is still usable. */
    if (fitting.count == 0 && moved < 0)
        return error_format(err, damage.kind, "%s", damage.text), -1;
    if (all.count == 0)
        return fail_input(err, "%s: the file holds no image", path);
    if (fitting.count == 0)
        return fail_input(err, "%s has no image [%s]; it holds %s", path, choice,
                          list_text(&all).text);
    if (fitting.count > 1)
        return fail_input(err, "%s holds %zu images%s%s; choose one as in '%s[%d]': %s", path,
                          fitting.count, *choice ? " named " : "", choice, path,
                          fitting.images[0].number, list_text(&fitting).text);
    int status = 0;
    return fits_check(
        fits, fits_movabs_hdu(fits->file, fitting.images[0].number + 1, NULL, &status), err);
}
