#include "lib/record/telemetry.h"

#include <ctype.h>
#include <dirent.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "lib/io/fits.h"
#include "lib/record/cells.h"
#include "lib/stages/released.h"
#include "lib/util/log.h"
#include "lib/util/progress.h"

enum { PROGRESS_STEPS = 1000, TABLE_COLUMNS_MAX = 999 /* of any FITS table */ };

struct telemetry {
    char folder[PATH_MAX], path[PATH_MAX];
    struct dirent **names; /* NULL for a single file */
    size_t file_count, files_begun;
    const char *const *wanted;

    struct fits fits;
    struct telemetry_file file;
    bool zeroed;
    struct array state; /* empty if `every` is above 1 */
    /* CFITSIO cannot give the rows in a block that was cut short, so we read them ourselves. */
    uint64_t rows_at;
    size_t row_bytes;
    unsigned char *row;
    size_t field_offsets[FIELDS], column_offsets[TABLE_COLUMNS_MAX], whole_offset;
    struct column columns[TABLE_COLUMNS_MAX];
    int released_places[TABLE_COLUMNS_MAX];
    void *buffers[TABLE_COLUMNS_MAX];
    const void *values[TABLE_COLUMNS_MAX];
    size_t next_row;
    struct telemetry_record record;

    bool gave_record;
    bool damaged; /* the failure under way may come from a power cut or a broken copy */
    struct error damage;
};

/* The offset of a column that the table lacks. */
#define NOWHERE SIZE_MAX

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* 0 if the file is not a file of frames. */
static long read_version(struct fits *fits)
{
    long version = 0;
    int status = 0;
    fits_read_key_lng(fits->file, TELEMETRY_VERSION_CARD, &version, NULL, &status);
    fits_clear_errmsg();
    return status == 0 ? version : 0;
}

bool telemetry_is_at(const char *path)
{
    struct fits fits;
    if (is_folder(path))
        return true;
    if (fits_open_path(&fits, path, NULL) < 0)
        return false;
    bool found = read_version(&fits) > 0;
    fits_close(&fits);
    return found;
}

static int is_frames(const struct dirent *entry)
{
    return fnmatch(TELEMETRY_PREFIX "*.fits", entry->d_name, 0) == 0;
}

static int is_recording(const struct dirent *entry)
{
    return fnmatch("*-[0-9]*T[0-9]*Z*", entry->d_name, FNM_PERIOD) == 0;
}

static void free_names(struct dirent **names, size_t count)
{
    for (size_t i = 0; names && i < count; i++)
        free(names[i]);
    free(names);
}

/* Goes down into the one recording that the folder holds, if it holds any. */
static int enter_recording(char folder[PATH_MAX], struct error *err)
{
    struct dirent **names = NULL;
    int count = scandir(folder, &names, is_recording, versionsort), result = 0;
    if (count < 0)
        return fail_errno(err, ERROR_INPUT, "%s", folder);
    if (count > 1)
        result = fail_input(err, "%s holds %d recordings; name one, such as %s/%s", folder, count,
                            folder, names[count - 1]->d_name);
    if (count == 1)
        snprintf(folder + strlen(folder), PATH_MAX - strlen(folder), "/%s", names[0]->d_name);
    free_names(names, (size_t)count);
    return result;
}

static int list_files(struct telemetry *telemetry, struct error *err)
{
    int count = scandir(telemetry->folder, &telemetry->names, is_frames, versionsort);
    if (count == 0) {
        free(telemetry->names);
        telemetry->names = NULL;
        if (enter_recording(telemetry->folder, err) < 0)
            return -1;
        count = scandir(telemetry->folder, &telemetry->names, is_frames, versionsort);
    }
    if (count < 0)
        return fail_errno(err, ERROR_INPUT, "%s", telemetry->folder);
    telemetry->file_count = (size_t)count;
    if (count > 0)
        return 0;
    char fault[PATH_MAX];
    snprintf(fault, sizeof fault, "%s/fault-001", telemetry->folder);
    if (is_folder(fault))
        return fail_input(err, "%s holds only faults; name one, such as %s", telemetry->folder,
                          fault);
    return fail_input(err, "%s holds no recorded frames", telemetry->folder);
}

struct telemetry *telemetry_open(const char *path, const char *const *wanted, struct error *err)
{
    struct telemetry *telemetry = calloc(1, sizeof *telemetry);
    if (!telemetry) {
        (void)fail_memory(err);
        return NULL;
    }
    telemetry->wanted = wanted;
    telemetry->record.values = telemetry->values;
    telemetry->record.file = &telemetry->file;
    snprintf(telemetry->folder, PATH_MAX, "%s", path);
    snprintf(telemetry->path, PATH_MAX, "%s", path);
    if (!is_folder(path)) {
        telemetry->file_count = 1;
    } else if (list_files(telemetry, err) < 0) {
        telemetry_close(telemetry);
        return NULL;
    }
    return telemetry;
}

static void close_file(struct telemetry *telemetry)
{
    fits_close(&telemetry->fits);
    for (size_t column = 0; column < telemetry->file.columns.count; column++) {
        free(telemetry->buffers[column]);
        telemetry->buffers[column] = NULL;
    }
    array_free(&telemetry->state);
    free(telemetry->row);
    telemetry->row = NULL;
    changes_close(&telemetry->file.changes);
    free(telemetry->file.storages);
    free(telemetry->file.state_pieces);
    telemetry->file =
        (struct telemetry_file){.path = telemetry->path, .columns.items = telemetry->columns};
    telemetry->next_row = 0;
}

void telemetry_close(struct telemetry *telemetry)
{
    if (!telemetry)
        return;
    close_file(telemetry);
    free_names(telemetry->names, telemetry->file_count);
    free(telemetry);
}

static int fail_truncated(struct telemetry *telemetry, struct error *err)
{
    telemetry->damaged = true;
    return fits_check(&telemetry->fits, END_OF_FILE, err);
}

/* Sizes come from the header, which may be damaged, so a size is refused if the file is too short
 * to hold it. */
static int check_size(struct telemetry *telemetry, double bytes, struct error *err)
{
    return bytes >= 0 && bytes <= (double)telemetry->fits.bytes ? 0
                                                                : fail_truncated(telemetry, err);
}

static void read_input_types(struct fits *fits, enum element_type types[SENSORS_MAX])
{
    for (size_t sensor = 0; sensor < SENSORS_MAX; sensor++) {
        char card[16];
        input_type_card(sensor, card);
        char *type = fits_get_text(fits, card);
        if (!type)
            return;
        types[sensor] = element_from_name(type);
        free(type);
    }
}

/* If the header lacks that card, this returns false and `path` is just the file's folder. */
static bool read_path(struct telemetry *telemetry, const char *card, char path[PATH_MAX])
{
    char *name = fits_get_text(&telemetry->fits, card);
    const char *slash = strrchr(telemetry->path, '/');
    snprintf(path, PATH_MAX, "%.*s%s", slash ? (int)(slash + 1 - telemetry->path) : 0,
             telemetry->path, name ? name : "");
    bool found = name;
    free(name);
    return found;
}

static int read_cards(struct telemetry *telemetry, struct error *err)
{
    struct fits *fits = &telemetry->fits;
    struct telemetry_file *file = &telemetry->file;
    file->version = read_version(fits);
    if (file->version < 1)
        return fail_input(err, "%s is not a recording", file->path);
    if (file->version > TELEMETRY_VERSION)
        return fail_input(err, "%s has telemetry format %ld; this aortc reads up to %d", file->path,
                          file->version, TELEMETRY_VERSION);
    int status = 0, zeroed = 0;
    fits_read_key_lng(fits->file, "EVERY", &file->every, NULL, &status);
    fits_read_key_log(fits->file, "ZEROED", &zeroed, NULL, &status);
    telemetry->zeroed = zeroed;
    long modes = 0;
    fits_read_key_lng(fits->file, "MODES", &modes, NULL, &(int){0});
    file->modes = (size_t)modes;
    read_input_types(fits, file->columns.input_types);
    char *creator = fits_get_text(fits, "CREATOR");
    snprintf(file->creator, sizeof file->creator, "%s", creator ? creator : "an unknown program");
    free(creator);
    file->state_pieces = fits_get_text(fits, "STATE");
    file->storages = fits_get_text(fits, "STORAGE");
    read_path(telemetry, "CHANGES", file->changes.stem);
    if (status == 0 && (!read_path(telemetry, "SETTINGS", file->settings) || file->every < 1))
        status = BAD_KEYCHAR;
    return fits_check(fits, status, err);
}

/* Reads the state, and goes on to the table's header. */
static int read_state(struct telemetry *telemetry, struct error *err)
{
    struct fits *fits = &telemetry->fits;
    int status = 0;
    LONGLONG size = 0;
    fits_get_img_sizell(fits->file, 1, &size, &status);
    if (fits_check(fits, status, err) < 0 || check_size(telemetry, 4.0 * (double)size, err) < 0 ||
        (size > 0 && array_create(&telemetry->state, shape_1d((size_t)size), ELEMENT_F32, err) < 0))
        return -1;
    if (size > 0)
        fits_read_img(fits->file, TFLOAT, 1, size, NULL, telemetry->state.f32, NULL, &status);
    fits_movnam_hdu(fits->file, BINARY_TBL, TELEMETRY_TABLE, 0, &status);
    fits_clear_errmsg();
    return status == 0 ? 0 : fail_truncated(telemetry, err);
}

static bool is_wanted(const struct telemetry *telemetry, const char *name)
{
    for (const char *const *wanted = telemetry->wanted; wanted && *wanted; wanted++)
        if (strcasecmp(*wanted, name) == 0)
            return true;
    return !telemetry->wanted;
}

static bool is_input(const char *name)
{
    const char *last_word = strrchr(name, '_');
    return strcmp(last_word ? last_word + 1 : name, "input") == 0;
}

/* What the table's header says of a column. */
struct cell {
    char name[VECTOR_NAME_SIZE]; /* in lower case */
    struct shape shape;
    int datatype;
    size_t offset, bytes;
};

static int read_cell(struct fits *fits, int number, struct cell *cell, struct error *err)
{
    char card[FLEN_KEYWORD], name[FLEN_VALUE] = "";
    int status = 0, axes = 0;
    LONGLONG size[SHAPE_MAX_AXES] = {1, 1, 1}, repeat = 0, width = 0;
    fits_make_keyn("TTYPE", number, card, &status);
    fits_read_key_str(fits->file, card, name, NULL, &status);
    fits_read_tdimll(fits->file, number, SHAPE_MAX_AXES, &axes, size, &status);
    fits_get_coltypell(fits->file, number, &cell->datatype, &repeat, &width, &status);
    memset(cell->name, 0, sizeof cell->name);
    for (size_t i = 0; name[i] && i + 1 < sizeof cell->name; i++)
        cell->name[i] = (char)tolower((unsigned char)name[i]);
    cell->shape = (struct shape){(size_t)axes, {(size_t)size[0], (size_t)size[1], (size_t)size[2]}};
    cell->offset += cell->bytes;
    cell->bytes = (size_t)repeat * (cell->datatype == TSTRING ? 1 : (size_t)width);
    return fits_check(fits, status, err);
}

/* A column that holds neither float32 nor a camera's frames was added by another program or a later
 * release, and is skipped. */
static int add_vector(struct telemetry *telemetry, const struct cell *cell, struct error *err)
{
    struct columns *columns = &telemetry->file.columns;
    size_t place = columns->count;
    bool input = place == columns->inputs && is_input(cell->name);
    if (!input && cell->datatype != TFLOAT)
        return 0;
    if (shape_check(cell->shape, err) < 0)
        return fail_prefix(err, "%s: %s", telemetry->path, cell->name);
    if (input && (place >= SENSORS_MAX || !fits_datatype(columns->input_types[place])))
        return fits_check(&telemetry->fits, BAD_KEYCHAR, err);
    columns->count++;
    columns->inputs += input;
    memcpy(telemetry->columns[place].name, cell->name, sizeof cell->name);
    telemetry->columns[place].shape = cell->shape;
    telemetry->column_offsets[place] = cell->offset;
    telemetry->released_places[place] = released_column(cell->name);
    if (column_bytes(columns, place) != cell->bytes)
        return fits_check(&telemetry->fits, BAD_TFORM, err);
    if (telemetry->file.rows == 0 || !is_wanted(telemetry, cell->name))
        return 0;
    telemetry->buffers[place] = buffer_alloc(cell->bytes, 1);
    return telemetry->buffers[place] ? 0 : fail_memory(err);
}

static int add_cell(struct telemetry *telemetry, const struct cell *cell, struct error *err)
{
    if (cell->bytes > telemetry->row_bytes - cell->offset)
        return fits_check(&telemetry->fits, BAD_ROW_WIDTH, err);
    if (strcasecmp(cell->name, WHOLE_COLUMN) == 0 && cell->bytes == 1)
        telemetry->whole_offset = cell->offset;
    for (enum field field = 0; field < FIELDS; field++)
        if (strcmp(cell->name, field_name(field)) == 0 && cell->datatype == TLONGLONG &&
            cell->bytes == sizeof(int64_t))
            telemetry->field_offsets[field] = cell->offset;
    return add_vector(telemetry, cell, err);
}

static int read_columns(struct telemetry *telemetry, struct error *err)
{
    struct fits *fits = &telemetry->fits;
    int status = 0, count = 0;
    LONGLONG rows = 0, width = 0, rows_at = 0;
    fits_get_num_rowsll(fits->file, &rows, &status);
    fits_get_num_cols(fits->file, &count, &status);
    fits_read_key_lnglng(fits->file, "NAXIS1", &width, NULL, &status);
    fits_get_hduaddrll(fits->file, NULL, &rows_at, NULL, &status);
    if (fits_check(fits, status, err) < 0 ||
        (rows > 0 && check_size(telemetry, (double)width, err) < 0))
        return -1;
    telemetry->file.rows = (size_t)rows;
    telemetry->rows_at = (uint64_t)rows_at;
    telemetry->row_bytes = (size_t)width;
    telemetry->whole_offset = NOWHERE;
    for (enum field field = 0; field < FIELDS; field++)
        telemetry->field_offsets[field] = NOWHERE;
    struct cell cell = {0};
    for (int number = 1; number <= count && number <= TABLE_COLUMNS_MAX; number++)
        if (read_cell(fits, number, &cell, err) < 0 || add_cell(telemetry, &cell, err) < 0)
            return -1;
    for (enum field field = 0; field < FIELD_CHANGE; field++)
        if (telemetry->field_offsets[field] == NOWHERE)
            return fail_input(err, "%s lacks the column %s", telemetry->path, field_name(field));
    if (cell.offset + cell.bytes != telemetry->row_bytes)
        return fits_check(fits, BAD_ROW_WIDTH, err);
    telemetry->row = malloc(rows > 0 ? telemetry->row_bytes : 1);
    return telemetry->row ? 0 : fail_memory(err);
}

/* Format 1 has no card for the number of modes. */
static size_t read_modes(struct telemetry *telemetry)
{
    static const char *const modal[] = {"reconstruct", "control", "open_loop"};
    const struct columns *columns = &telemetry->file.columns;
    for (size_t i = 0; i < COUNT_OF(modal); i++) {
        int column = columns_find(columns, modal[i]);
        if (column >= 0)
            return shape_count(columns->items[column].shape);
    }
    return telemetry->file.modes;
}

static int open_next_file(struct telemetry *telemetry, struct error *err)
{
    close_file(telemetry);
    if (telemetry->names)
        snprintf(telemetry->path, PATH_MAX, "%s/%s", telemetry->folder,
                 telemetry->names[telemetry->files_begun]->d_name);
    telemetry->files_begun++;
    if (fits_open_path(&telemetry->fits, telemetry->path, err) < 0) {
        telemetry->damaged = true;
        return -1;
    }
    if (read_cards(telemetry, err) < 0 || read_state(telemetry, err) < 0 ||
        read_columns(telemetry, err) < 0)
        return -1;
    telemetry->file.modes = read_modes(telemetry);
    return 0;
}

static bool is_all_nan(const float *values, size_t count)
{
    while (count > 0 && isnan(values[count - 1]))
        count--;
    return count == 0;
}

static bool read_bytes(const struct telemetry *telemetry, size_t row, size_t offset, void *out,
                       size_t bytes)
{
    off_t at = (off_t)(telemetry->rows_at + row * telemetry->row_bytes + offset);
    return pread(telemetry->fits.descriptor, out, bytes, at) == (ssize_t)bytes;
}

/* Format 1 has no mark at the end of a row. So if the next row begins with zeros, the zeros may
 * have begun in this row, which is then taken as damaged. */
static bool is_whole(const struct telemetry *telemetry)
{
    const struct telemetry_record *record = &telemetry->record;
    int64_t next_seen = 1;
    if (telemetry->whole_offset != NOWHERE)
        return record->fields[FIELD_SEEN] && telemetry->row[telemetry->whole_offset];
    if (record->row + 1 < telemetry->file.rows)
        read_bytes(telemetry, record->row + 1, telemetry->field_offsets[FIELD_SEEN], &next_seen,
                   sizeof next_seen);
    return record->fields[FIELD_SEEN] && next_seen;
}

static int read_row(struct telemetry *telemetry, struct error *err)
{
    struct telemetry_record *record = &telemetry->record;
    const struct columns *columns = &telemetry->file.columns;
    *record = (struct telemetry_record){&telemetry->file, telemetry->next_row++,
                                        .values = telemetry->values};
    if (!read_bytes(telemetry, record->row, 0, telemetry->row, telemetry->row_bytes))
        return fail_truncated(telemetry, err);
    for (enum field field = 0; field < FIELDS; field++)
        if (telemetry->field_offsets[field] != NOWHERE)
            cells_decode(&record->fields[field], telemetry->row + telemetry->field_offsets[field],
                         sizeof(int64_t), ELEMENT_I64);
    if (!is_whole(telemetry)) {
        telemetry->damaged = true;
        return fail_input(err, "%s: the file has zeros in place of rows", telemetry->path);
    }
    for (size_t column = 0; column < columns->count; column++) {
        int bit = telemetry->released_places[column];
        size_t count = shape_count(columns->items[column].shape);
        void *values =
            bit < 0 || record->fields[FIELD_PRESENT] >> bit & 1 ? telemetry->buffers[column] : NULL;
        if (values)
            cells_decode(values, telemetry->row + telemetry->column_offsets[column],
                         column_bytes(columns, column), column_type(columns, column));
        bool blank = values && bit < 0 && column >= columns->inputs && is_all_nan(values, count);
        record->values[column] = blank ? NULL : values;
    }
    return 0;
}

static int read_changes(struct telemetry *telemetry, struct error *err)
{
    struct telemetry_record *record = &telemetry->record;
    struct changes *changes = &telemetry->file.changes;
    const struct array *state = record->row == 0 ? &telemetry->state : NULL;
    record->zeroed = state && telemetry->zeroed;
    while (!telemetry->wanted && changes->count < record->fields[FIELD_CHANGE]) {
        if (changes_read_line(changes, err) < 0) {
            telemetry->damaged = true;
            return -1;
        }
        record->zeroed |= changes->zeroed;
        state = &changes->state;
    }
    record->begins = state;
    record->state = state ? state->f32 : NULL;
    record->state_size = state ? state->count : 0;
    return 0;
}

static int read_next(struct telemetry *telemetry, struct error *err)
{
    while (telemetry->next_row == telemetry->file.rows) {
        if (telemetry->files_begun == telemetry->file_count)
            return 0;
        if (open_next_file(telemetry, err) < 0)
            return -1;
    }
    return read_row(telemetry, err) < 0 || read_changes(telemetry, err) < 0 ? -1 : 1;
}

int telemetry_next(struct telemetry *telemetry, const struct telemetry_record **record,
                   struct error *err)
{
    *record = &telemetry->record;
    struct error why;
    int result = telemetry->damage.kind ? 0 : read_next(telemetry, &why);
    telemetry->gave_record |= result > 0;
    if (result >= 0)
        return result;
    if (!telemetry->damaged || !telemetry->gave_record || why.kind != ERROR_INPUT) {
        error_format(err, why.kind, "%s", why.text);
        return -1;
    }
    if (telemetry->files_begun < telemetry->file_count)
        return fail_input(err, "%s; move %s away to read the rest", why.text,
                          telemetry->names[telemetry->files_begun - 1]->d_name);
    error_format(&telemetry->damage, ERROR_INPUT, "%s; the recording ends with %zu good rows of it",
                 why.text, telemetry->next_row ? telemetry->next_row - 1 : 0);
    progress_clear();
    log_warning("%s", telemetry->damage.text);
    return 0;
}

void telemetry_skip_file(struct telemetry *telemetry)
{
    telemetry->next_row = telemetry->file.rows;
}

const char *telemetry_damage(const struct telemetry *telemetry)
{
    return telemetry->damage.kind ? telemetry->damage.text : NULL;
}

const void *telemetry_values(const struct telemetry_record *record, const char *name, size_t *count)
{
    int column = columns_find(&record->file->columns, name);
    if (count)
        *count = column < 0 ? 0 : shape_count(record->file->columns.items[column].shape);
    return column < 0 ? NULL : record->values[column];
}

void telemetry_show_progress(const struct telemetry *telemetry, const char *label)
{
    if (telemetry->file.rows > 0)
        progress_show(label,
                      (telemetry->files_begun - 1) * PROGRESS_STEPS +
                          telemetry->next_row * PROGRESS_STEPS / telemetry->file.rows,
                      telemetry->file_count * PROGRESS_STEPS);
}
