#include "lib/record/table.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/version.h"
#include "lib/io/fits.h"
#include "lib/record/cells.h"
#include "lib/stages/released.h"

enum {
    NAXIS2_CARD = 4,       /* the standard fixes its place, and PCOUNT follows it */
    HEADER_BLOCKS_MAX = 6, /* with no more columns than were released */
    CARDS_PER_COLUMN = 5,
    BATCH_BYTES = 1 << 20,
};

struct table {
    char path[PATH_MAX];
    int descriptor;
    struct columns columns; /* with items of its own */
    size_t row_bytes;
    uint64_t header_at, rows_at;
    size_t written, kept, capacity; /* rows */
    unsigned char batch[];
};

static int write_primary(struct fits *fits, const struct table_header *header, struct error *err)
{
    int status = 0;
    LONGLONG size = (LONGLONG)header->state_size;
    fits_create_imgll(fits->file, FLOAT_IMG, header->state ? 1 : 0, &size, &status);
    fits_write_date(fits->file, &status);
    const struct fits_keyword cards[] = {
        {TELEMETRY_VERSION_CARD, FITS_INTEGER, .integer = TELEMETRY_VERSION, "telemetry format"},
        {"CREATOR", FITS_TEXT, .text = "aortc " AORTC_VERSION},
        {"LOOP", FITS_TEXT, .text = header->loop},
        {"SETTINGS", FITS_TEXT, .text = header->settings},
        {"CHANGES", FITS_TEXT, .text = header->changes},
        {"INTYPE", FITS_TEXT, .text = element_name(header->columns->input_types[0])},
        {"MODES", FITS_INTEGER, .integer = (int64_t)header->modes},
        {"EVERY", FITS_INTEGER, .integer = header->every, "one frame in this many is kept"},
        {"ZEROED", FITS_LOGICAL, .logical = header->zeroed, "the controller was just zeroed"},
        {"FAULT", FITS_TEXT, .text = header->fault},
        {"STATE", FITS_TEXT, .text = header->state_pieces},
        {"STORAGE", FITS_TEXT, .text = header->storages},
    };
    if (fits_check(fits, status, err) < 0 ||
        fits_put_keywords(fits, cards, COUNT_OF(cards), err) < 0)
        return -1;
    for (size_t sensor = 1; sensor < header->columns->inputs; sensor++) {
        char name[16];
        input_type_card(sensor, name);
        struct fits_keyword type = {name, FITS_TEXT,
                                    .text = element_name(header->columns->input_types[sensor])};
        if (fits_put_keywords(fits, &type, 1, err) < 0)
            return -1;
    }
    if (header->state)
        fits_write_img(fits->file, TFLOAT, 1, size, (float *)header->state, &status);
    return fits_check(fits, status, err);
}

static void add_column(struct fits *fits, int number, const char *name, struct shape shape,
                       enum element_type type, int *status)
{
    char upper[FLEN_VALUE] = "", form[FLEN_VALUE];
    for (size_t i = 0; name[i]; i++)
        upper[i] = (char)toupper((unsigned char)name[i]);
    snprintf(form, sizeof form, "%zu%c", shape_count(shape), cells_letter(type));
    fits_insert_col(fits->file, number, upper, form, status);
    LONGLONG sizes[] = {(LONGLONG)shape.size[0], (LONGLONG)shape.size[1], (LONGLONG)shape.size[2]};
    if (shape_count(shape) > shape.size[0])
        fits_write_tdimll(fits->file, number, shape.size[2] > 1 ? 3 : 2, sizes, status);
}

static int write_table_header(struct fits *fits, struct table *table, struct error *err)
{
    const struct columns *columns = &table->columns;
    int status = 0, number = 0;
    fits_create_tbl(fits->file, BINARY_TBL, 0, 0, NULL, NULL, NULL, TELEMETRY_TABLE, &status);
    for (enum field field = 0; field < FIELDS; field++) {
        char unit[FLEN_KEYWORD];
        add_column(fits, ++number, field_name(field), shape_1d(1), ELEMENT_I64, &status);
        fits_make_keyn("TUNIT", number, unit, &status);
        if (field >= FIELD_ACQUIRED && field <= FIELD_PUBLISHED)
            fits_write_key_str(fits->file, unit, "ns", NULL, &status);
    }
    for (size_t i = 0; i < columns->count; i++)
        add_column(fits, ++number, columns->items[i].name, columns->items[i].shape,
                   column_type(columns, i), &status);
    fits_insert_col(fits->file, ++number, WHOLE_COLUMN, "1L", &status);
    LONGLONG header_at = 0, rows_at = 0;
    fits_set_hdustruc(fits->file, &status);
    fits_get_hduaddrll(fits->file, &header_at, &rows_at, NULL, &status);
    table->header_at = (uint64_t)header_at;
    table->rows_at = (uint64_t)rows_at;
    return fits_check(fits, status, err);
}

static int create_file(struct table *table, const struct table_header *header, struct error *err)
{
    struct fits fits;
    if (fits_create_path(&fits, table->path, err) < 0)
        return -1;
    if (write_primary(&fits, header, err) < 0 || write_table_header(&fits, table, err) < 0) {
        fits_close(&fits);
        return -1;
    }
    if (fits_commit(&fits, err) < 0)
        return -1;
    table->descriptor = open(table->path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
    return table->descriptor < 0 ? fail_errno(err, ERROR_RUNTIME, "cannot write %s", table->path)
                                 : 0;
}

struct table *table_create(const char *path, const struct table_header *header, struct error *err)
{
    size_t bytes = row_bytes(header->columns) + 1, capacity = divide_up(BATCH_BYTES, bytes);
    struct table *table = malloc(sizeof *table + capacity * bytes);
    if (!table) {
        (void)fail_memory(err);
        return NULL;
    }
    *table = (struct table){.columns = *header->columns, .row_bytes = bytes, .capacity = capacity};
    snprintf(table->path, sizeof table->path, "%s", path);
    size_t items_bytes = header->columns->count * sizeof(struct column);
    struct column *items = malloc(items_bytes + 1);
    if (items)
        table->columns.items = memcpy(items, header->columns->items, items_bytes);
    if ((items ? create_file(table, header, err) : fail_memory(err)) == 0)
        return table;
    free(items);
    free(table);
    return NULL;
}

uint64_t table_close(struct table *table)
{
    if (!table)
        return 0;
    table->kept = 0;
    uint64_t bytes = table->written > 0 ? table_bytes(table, 0) : 0;
    /* Each file reaches the disk before the next begins, so a power cut can damage only the last.
     */
    fdatasync(table->descriptor);
    close(table->descriptor);
    if (table->written == 0)
        unlink(table->path);
    free((void *)table->columns.items);
    free(table);
    return bytes;
}

bool table_add(struct table *table, const void *row, int64_t change)
{
    unsigned char *to = table->batch + table->kept++ * table->row_bytes;
    size_t at = FIELDS * sizeof(int64_t);
    cells_encode(to, row, at, ELEMENT_I64);
    cells_encode(to + FIELD_CHANGE * sizeof change, &change, sizeof change, ELEMENT_I64);
    for (size_t column = 0; column < table->columns.count; column++) {
        size_t bytes = column_bytes(&table->columns, column);
        cells_encode(to + at, (const unsigned char *)row + at, bytes,
                     column_type(&table->columns, column));
        at += bytes;
    }
    to[at] = 'T';
    return table->kept == table->capacity;
}

static int write_at(const struct table *table, const void *data, size_t size, uint64_t at)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pwrite(table->descriptor, (const char *)data + done, size - done, (off_t)(at + done));
        if (count < 0 && errno != EINTR)
            return -1;
        done += count > 0 ? (size_t)count : 0;
    }
    return 0;
}

/* One write within a page, so a reader sees both numbers change or neither. */
static int write_counts(const struct table *table, size_t rows, size_t heap_bytes)
{
    char cards[2 * FITS_CARD_BYTES + 1];
    snprintf(cards, sizeof cards, "NAXIS2  = %20zu%50sPCOUNT  = %20zu%50s", rows, "", heap_bytes,
             "");
    return write_at(table, cards, sizeof cards - 1,
                    table->header_at + NAXIS2_CARD * FITS_CARD_BYTES);
}

static int resize(const struct table *table, uint64_t bytes)
{
    return ftruncate(table->descriptor, (off_t)bytes);
}

/* While they are being written, the new rows are declared as a heap, which may hold anything. */
int table_flush(struct table *table, struct error *err)
{
    size_t bytes = table->kept * table->row_bytes, rows = table->written + table->kept;
    uint64_t end = table->rows_at + table->written * table->row_bytes;
    if (bytes == 0)
        return 0;
    bool failed = resize(table, table_bytes(table, 0)) < 0 ||
                  write_counts(table, table->written, bytes) < 0 ||
                  write_at(table, table->batch, bytes, end) < 0 || write_counts(table, rows, 0) < 0;
    table->kept = 0;
    if (!failed) {
        table->written = rows;
        /* A steady trickle to the disk: a backlog of dirty pages would stall us for seconds. */
        sync_file_range(table->descriptor, (off_t)end, (off_t)bytes, SYNC_FILE_RANGE_WRITE);
        return 0;
    }
    fail_errno(err, ERROR_RUNTIME, "cannot write %s", table->path);
    if (write_counts(table, table->written, 0) == 0 && resize(table, end) == 0)
        resize(table, table_bytes(table, 0));
    return -1;
}

bool table_is_there(const struct table *table)
{
    return access(table->path, F_OK) == 0;
}

bool table_was_removed(const struct table *table)
{
    struct stat status;
    return fstat(table->descriptor, &status) < 0 || status.st_nlink == 0;
}

uint64_t table_bytes(const struct table *table, size_t more)
{
    return table->rows_at +
           round_up((table->written + table->kept + more) * table->row_bytes, FITS_BLOCK);
}

uint64_t table_first_bytes(const struct table_header *header)
{
    size_t more = header->columns->count - min_size(header->columns->count, RELEASED_COLUMNS);
    /* A long text goes on over several cards, of which it fills more than half. */
    return HEADER_BLOCKS_MAX * FITS_BLOCK +
           2 * strlen(header->state_pieces) / FITS_BLOCK * FITS_BLOCK +
           round_up(more * CARDS_PER_COLUMN * FITS_CARD_BYTES, FITS_BLOCK) +
           round_up(header->state_size * sizeof(float), FITS_BLOCK) +
           round_up(row_bytes(header->columns) + 1, FITS_BLOCK);
}
