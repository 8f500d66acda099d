#include "lib/io/tiles.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <zlib.h>

#include "base/memory.h"

enum { CARDS_PER_BLOCK = FITS_BLOCK / FITS_CARD_BYTES, MAX_TILE_AXES = 6 };

struct scan {
    bool ended, rice, empty_tile, empty_block;
};

static void scan_card(const char *bytes, struct scan *scan)
{
    char card[FITS_CARD_BYTES + 1] = "", name[FLEN_KEYWORD] = "", value[FLEN_CARD] = "";
    memcpy(card, bytes, FITS_CARD_BYTES);
    int status = 0, length;
    fits_get_keyname(card, name, &length, &status);
    scan->ended = strcmp(name, "END") == 0;
    if (name[0] != 'Z' && name[0] != 'z')
        return;
    fits_parse_value(card, value, NULL, &status);
    long number = strtol(value + strspn(value, "' "), NULL, 10);
    bool positive = number >= 1 && number <= INT32_MAX;
    scan->rice |= strcasecmp(name, "ZCMPTYPE") == 0 && strcasestr(value, "RICE");
    scan->empty_tile |= strncasecmp(name, "ZTILE", 5) == 0 && !positive;
    scan->empty_tile |= strncasecmp(name, "ZNAXIS", 6) == 0 && !positive;
    scan->empty_block |= strcasecmp(name, "ZVAL1") == 0 && !positive;
}

int tiles_check_header(const struct fits *fits, uint64_t offset, struct error *err)
{
    struct scan scan = {0};
    char block[CARDS_PER_BLOCK][FITS_CARD_BYTES];
    for (; !scan.ended; offset += sizeof block) {
        if (pread(fits->descriptor, block, sizeof block, (off_t)offset) != sizeof block)
            break;
        for (size_t i = 0; i < CARDS_PER_BLOCK && !scan.ended; i++)
            scan_card(block[i], &scan);
    }
    if (scan.empty_tile || (scan.rice && scan.empty_block))
        return fail_input(err, "%s: bad FITS file: a compressed image has an impossible %s",
                          fits->path, scan.empty_tile ? "ZTILE or ZNAXIS" : "block size");
    return 0;
}

struct tiling {
    long size[MAX_TILE_AXES], tile[MAX_TILE_AXES];
};

static long get_long(struct fits *fits, const char *name, long otherwise)
{
    int status = 0;
    long value;
    return fits_read_key(fits->file, TLONG, name, &value, NULL, &status) ? otherwise : value;
}

static void read_tiling(struct fits *fits, struct tiling *tiling, int *status)
{
    for (int axis = 0; axis < MAX_TILE_AXES; axis++)
        tiling->size[axis] = 1;
    fits_get_img_size(fits->file, MAX_TILE_AXES, tiling->size, status);
    for (int axis = 0; axis < MAX_TILE_AXES; axis++) {
        char name[FLEN_KEYWORD];
        snprintf(name, sizeof name, "ZTILE%d", axis + 1);
        tiling->tile[axis] = get_long(fits, name, axis == 0 ? tiling->size[0] : 1);
    }
}

/* Tiles at the far edges are cut to the image. */
static uint64_t tile_pixels(const struct tiling *tiling, size_t index)
{
    uint64_t pixels = 1;
    for (int axis = 0; axis < MAX_TILE_AXES; axis++) {
        size_t size = (size_t)tiling->size[axis], tile = (size_t)tiling->tile[axis];
        size_t across = divide_up(size, tile);
        pixels *= min_size(tile, size - index % across * tile);
        index /= across;
    }
    return pixels;
}

static uint64_t big_endian(const unsigned char *bytes)
{
    return (uint64_t)bytes[0] << 24 | (uint64_t)bytes[1] << 16 | (uint64_t)bytes[2] << 8 | bytes[3];
}

struct tile {
    const unsigned char *bytes;
    size_t length;
    uint64_t pixels;
};

/*
 * An H-compressed tile states its own size, and CFITSIO writes that much even if its buffer is
 * smaller.
 */
static bool is_sound_hcompress(const struct tile *tile)
{
    return tile->length >= 10 &&
           big_endian(tile->bytes + 2) * big_endian(tile->bytes + 6) == tile->pixels;
}

/* If a gzip stream stops short, CFITSIO enlarges its buffer for ever. */
static bool is_sound_gzip(const struct tile *tile)
{
    z_stream stream = {.next_in = (unsigned char *)tile->bytes, .avail_in = (uInt)tile->length};
    unsigned char discarded[16384];
    int result = inflateInit2(&stream, 16 + MAX_WBITS);
    while (result == Z_OK && stream.total_out <= tile->pixels * sizeof(double)) {
        stream.next_out = discarded;
        stream.avail_out = sizeof discarded;
        result = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    return result == Z_STREAM_END;
}

typedef bool tile_test(const struct tile *tile);

/* A tile that is empty in this column is stored in another column, so there is nothing to check. */
static bool check_tile(struct fits *fits, int column, LONGLONG row, struct tile *tile,
                       tile_test *is_sound, int *status)
{
    LONGLONG length = 0;
    if (fits_read_descriptll(fits->file, column, row, &length, NULL, status) || length == 0)
        return true;
    unsigned char *bytes = (uint64_t)length <= fits->bytes ? malloc((size_t)length) : NULL;
    tile->bytes = bytes;
    tile->length = (size_t)length;
    bool sound =
        bytes &&
        !fits_read_col(fits->file, TBYTE, column, row, 1, length, NULL, bytes, NULL, status) &&
        is_sound(tile);
    free(bytes);
    return sound;
}

static int check_column(struct fits *fits, const char *name, tile_test *is_sound, struct error *err)
{
    int status = 0, column = 0;
    if (fits_get_colnum(fits->file, CASEINSEN, (char *)name, &column, &status) == COL_NOT_FOUND)
        return 0;
    struct tiling tiling;
    struct tile tile;
    LONGLONG rows = 0;
    read_tiling(fits, &tiling, &status);
    fits_get_num_rowsll(fits->file, &rows, &status);
    for (LONGLONG row = 1; row <= rows && status == 0; row++) {
        tile.pixels = tile_pixels(&tiling, (size_t)row - 1);
        if (!check_tile(fits, column, row, &tile, is_sound, &status))
            return fail_input(err,
                              "%s: bad FITS file: tile %lld is damaged, or of another size "
                              "than the header says",
                              fits->path, row);
    }
    return fits_check(fits, status, err);
}

int tiles_check_data(struct fits *fits, struct error *err)
{
    char method[FLEN_VALUE] = "";
    int status = 0;
    fits_read_key_str(fits->file, "ZCMPTYPE", method, NULL, &status);
    tile_test *is_sound = strncasecmp(method, "HCOMPRESS", 9) == 0 ? is_sound_hcompress
                          : strncasecmp(method, "GZIP", 4) == 0    ? is_sound_gzip
                                                                   : NULL;
    if (is_sound && check_column(fits, "COMPRESSED_DATA", is_sound, err) < 0)
        return -1;
    return check_column(fits, "GZIP_COMPRESSED_DATA", is_sound_gzip, err);
}
