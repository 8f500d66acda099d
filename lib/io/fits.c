#include "lib/io/fits.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/memory.h"

/*
 * A gzipped file is unpacked in memory, so it has a limit. Larger arrays must be plain or
 * tile-compressed.
 */
#define MAX_UNPACKED_BYTES (UINT64_C(4) << 30)
#define SIGNATURE "SIMPLE  ="

int fits_check(const struct fits *fits, int status, struct error *err)
{
    if (status == 0)
        return 0;
    int number = errno;
    char text[FLEN_STATUS];
    fits_get_errstatus(status, text);
    fits_clear_errmsg();
    const char *path = fits->path;
    if (fits->writing && number &&
        (status == WRITE_ERROR || status == FILE_NOT_CREATED || status == FILE_NOT_CLOSED ||
         status == SEEK_ERROR)) {
        errno = number;
        return fail_errno(err, ERROR_RUNTIME, "cannot write %s", path);
    }
    if (fits->writing || status == MEMORY_ALLOCATION)
        return fail_runtime(err, "%s: %s", path, text);
    if (status == END_OF_FILE || status == READ_ERROR || status == NO_END)
        return fail_input(err, "%s: the file is truncated", path);
    return fail_input(err, "%s: bad FITS file: %s", path, text);
}

static int pump(gzFile packed, int target, const char *path, struct error *err)
{
    char block[65536];
    uint64_t total = 0;
    for (int size; (size = gzread(packed, block, sizeof block)) > 0; total += (uint64_t)size) {
        if (total == 0 && strncmp(block, SIGNATURE, min_size(size, strlen(SIGNATURE))) != 0)
            return fail_input(err, "%s: gzipped, but not a FITS file", path);
        if (total + (uint64_t)size > MAX_UNPACKED_BYTES)
            return fail_input(err, "%s: unpacks to more than the limit of 4 GiB; gunzip it first",
                              path);
        if (target >= 0 && write(target, block, (size_t)size) != size)
            return fail_errno(err, ERROR_RUNTIME, "%s: cannot unpack it", path);
    }
    int problem;
    gzerror(packed, &problem);
    return problem == Z_OK ? 0 : fail_input(err, "%s: the gzip file is truncated or damaged", path);
}

/* Unpacks `source` into `target`. With a `target` of -1 it checks the file and writes nothing. */
static int unpack_to(int source, int target, const char *path, struct error *err)
{
    int copy = lseek(source, 0, SEEK_SET) == 0 ? fcntl(source, F_DUPFD_CLOEXEC, 0) : -1;
    gzFile packed = copy >= 0 ? gzdopen(copy, "rb") : NULL;
    if (!packed) {
        fail_errno(err, ERROR_RUNTIME, "%s", path);
        if (copy >= 0)
            close(copy);
        return -1;
    }
    int result = pump(packed, target, path, err);
    gzclose(packed);
    return result;
}

/*
 * Unpacks a gzipped file into memory. The size in its trailer cannot be trusted. But deflate
 * shrinks data at most 1032 times, so only a file large enough to pass the limit at that ratio is
 * first measured by a dry run.
 */
static int unpack(struct fits *fits, struct error *err)
{
    const char *path = fits->path;
    if (fits->bytes > MAX_UNPACKED_BYTES / 1032 && unpack_to(fits->descriptor, -1, path, err) < 0)
        return -1;
    int memory = memfd_create("fits", MFD_CLOEXEC);
    if (memory < 0)
        return fail_errno(err, ERROR_RUNTIME, "%s: cannot unpack it", path);
    int result = unpack_to(fits->descriptor, memory, path, err);
    close(fits->descriptor);
    fits->descriptor = memory;
    fits->bytes = (uint64_t)lseek(memory, 0, SEEK_END);
    return result;
}

static int open_plain(struct fits *fits, const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail_input(err, "%s: not a regular file", path);
    fits->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fits->descriptor < 0 || fstat(fits->descriptor, &status) < 0)
        return fail_errno(err, ERROR_INPUT, "%s", path);
    fits->bytes = (uint64_t)status.st_size;
    char start[sizeof SIGNATURE] = "";
    if (pread(fits->descriptor, start, sizeof start - 1, 0) < 0)
        return fail_errno(err, ERROR_RUNTIME, "%s", path);
    if (strncmp(start, "\x1f\x8b", 2) == 0)
        return unpack(fits, err);
    if (strcmp(start, SIGNATURE) != 0)
        return fail_input(err, "%s: %s", path,
                          fits->bytes ? "not a FITS file, plain or gzipped" : "the file is empty");
    return 0;
}

/*
 * CFITSIO must be reentrant, because the daemon loads arrays on one thread while it records on
 * another.
 */
static int check_reentrant(struct error *err)
{
    if (fits_is_reentrant())
        return 0;
    return fail_input(err, "this CFITSIO is not safe for threads; use the distribution's, or build "
                           "it with --enable-reentrant");
}

int fits_open_path(struct fits *fits, const char *path, struct error *err)
{
    memset(fits, 0, sizeof *fits);
    fits->descriptor = -1;
    snprintf(fits->path, sizeof fits->path, "%s", path);
    int result = check_reentrant(err) < 0 ? -1 : open_plain(fits, path, err), status = 0;
    if (result == 0) {
        /*
         * Open the file through its descriptor. CFITSIO then reads the very file that was checked,
         * and cannot take the user's path for its own filter syntax or add ".gz" to it.
         */
        char alias[32];
        snprintf(alias, sizeof alias, "/proc/self/fd/%d", fits->descriptor);
        result = fits_check(fits, fits_open_diskfile(&fits->file, alias, READONLY, &status), err);
    }
    if (result < 0 && fits->descriptor >= 0)
        close(fits->descriptor);
    if (result < 0)
        fits->file = NULL;
    return result;
}

int fits_create_path(struct fits *fits, const char *path, struct error *err)
{
    memset(fits, 0, sizeof *fits);
    fits->descriptor = -1;
    fits->writing = true;
    snprintf(fits->path, sizeof fits->path, "%s", path);
    if (check_reentrant(err) < 0 || pending_file_name(&fits->pending, path, err) < 0)
        return -1;
    if (strlen(fits->pending.temporary) >= FLEN_FILENAME)
        return fail_input(err, "cannot write %.60s...: CFITSIO takes no path this long", path);
    int status = 0;
    errno = 0;
    if (fits_check(fits, fits_create_diskfile(&fits->file, fits->pending.temporary, &status),
                   err) == 0)
        return 0;
    fits->file = NULL;
    pending_file_discard(&fits->pending);
    return -1;
}

/*
 * CFITSIO does not report every failed flush, so check the file's length. If it is short, appending
 * one more byte sets errno to the cause, such as a full disk.
 */
static int check_written(const char *path, off_t length)
{
    struct stat written;
    if (stat(path, &written) == 0 && written.st_size >= length)
        return 0;
    int descriptor = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW);
    if (descriptor >= 0) {
        int cause = write(descriptor, "", 1) < 0 ? errno : EIO;
        close(descriptor);
        errno = cause;
    }
    return -1;
}

int fits_commit(struct fits *fits, struct error *err)
{
    int status = 0, last = 0;
    LONGLONG end = INT64_MAX;
    fits_flush_file(fits->file, &status);
    fits_get_num_hdus(fits->file, &last, &status);
    fits_movabs_hdu(fits->file, last, NULL, &status);
    if (status == 0)
        fits_get_hduaddrll(fits->file, NULL, NULL, &end, &status);
    fits_close_file(fits->file, &status);
    fits->file = NULL;
    if ((status == 0 || status == WRITE_ERROR) && check_written(fits->pending.temporary, end) < 0)
        status = WRITE_ERROR;
    if (fits_check(fits, status, err) == 0)
        return pending_file_commit(&fits->pending, err);
    pending_file_discard(&fits->pending);
    return -1;
}

void fits_close(struct fits *fits)
{
    if (!fits->file)
        return;
    int status = 0;
    /* Closing a half-written image would first fill it up to its full size. */
    if (fits->writing)
        fits_delete_file(fits->file, &status);
    else
        fits_close_file(fits->file, &status);
    fits->file = NULL;
    fits_clear_errmsg();
    if (fits->writing)
        pending_file_discard(&fits->pending);
    else
        close(fits->descriptor);
}

static const struct {
    int datatype, bitpix;
} codes[] = {
    [ELEMENT_U8] = {TBYTE, BYTE_IMG},
    [ELEMENT_I8] = {TSBYTE, SBYTE_IMG},
    [ELEMENT_U16] = {TUSHORT, USHORT_IMG},
    [ELEMENT_I16] = {TSHORT, SHORT_IMG},
    [ELEMENT_U32] = {TUINT, ULONG_IMG},
    [ELEMENT_I32] = {TINT, LONG_IMG},
    [ELEMENT_U64] = {TULONGLONG, ULONGLONG_IMG},
    [ELEMENT_I64] = {TLONGLONG, LONGLONG_IMG},
    [ELEMENT_F32] = {TFLOAT, FLOAT_IMG},
    [ELEMENT_F64] = {TDOUBLE, DOUBLE_IMG},
};

int fits_datatype(enum element_type type)
{
    return (size_t)type < COUNT_OF(codes) ? codes[type].datatype : 0;
}

int fits_bitpix(enum element_type type)
{
    return (size_t)type < COUNT_OF(codes) ? codes[type].bitpix : 0;
}

/* Header keywords, whose values may be any text that a user gave. */

/*
 * Writes as \xNN each byte that a header would not keep: anything but printable ASCII, a final
 * space (FITS drops it), a final '&' (it means that the text goes on) and a quote (it is stored
 * doubled, and the pair could be split between two header lines). The backslash is escaped too.
 */
static char *escape(const char *text)
{
    char *escaped = malloc(4 * strlen(text) + 1), *out = escaped;
    if (!escaped)
        return NULL;
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if (*c < ' ' || *c > '~' || *c == '\\' || *c == '\'' || (!c[1] && (*c == ' ' || *c == '&')))
            out += sprintf(out, "\\x%02x", *c);
        else
            *out++ = (char)*c;
    *out = '\0';
    return escaped;
}

static void unescape(char *text)
{
    char *out = text;
    for (const char *c = text; *c; c++) {
        if (c[0] == '\\' && c[1] == 'x' && isxdigit((unsigned char)c[2]) &&
            isxdigit((unsigned char)c[3])) {
            *out++ = (char)strtol((char[]){c[2], c[3], '\0'}, NULL, 16);
            c += 3;
        } else {
            *out++ = *c;
        }
    }
    *out = '\0';
}

/* CFITSIO's own writer of continued text loses characters after a long name. */
static void put_continued(fitsfile *file, const struct fits_keyword *keyword, const char *text,
                          int *status)
{
    char record[2 * FLEN_CARD];
    const char *name = keyword->name + (strncmp(keyword->name, "HIERARCH ", 9) == 0 ? 9 : 0);
    int start = strlen(keyword->name) <= 8
                    ? snprintf(record, sizeof record, "%-8s= ", name)
                    : snprintf(record, sizeof record, "HIERARCH %.50s = ", name);
    for (bool more = true; more; start = snprintf(record, sizeof record, "CONTINUE  ")) {
        int room = 80 - start - 3;
        more = strlen(text) > (size_t)room;
        bool comment = !more && keyword->comment && *keyword->comment;
        snprintf(record + start, sizeof record - (size_t)start, "'%.*s%s'%s%s", room, text,
                 more ? "&" : "", comment ? " / " : "", comment ? keyword->comment : "");
        record[80] = '\0';
        fits_write_record(file, record, status);
        text += more ? room : 0;
    }
}

static void put_text(fitsfile *file, const struct fits_keyword *keyword, int *status)
{
    if (!keyword->text)
        return;
    char *escaped = escape(keyword->text);
    if (!escaped) {
        *status = MEMORY_ALLOCATION;
        return;
    }
    size_t length = strlen(keyword->name);
    if ((length <= 8 ? 13 : length + 15) + strlen(escaped) > 80) {
        fits_write_key_longwarn(file, status);
        put_continued(file, keyword, escaped, status);
    } else {
        fits_write_key_str(file, keyword->name, escaped, keyword->comment, status);
    }
    free(escaped);
}

static void put_keyword(fitsfile *file, const struct fits_keyword *keyword, int *status)
{
    if (keyword->type == FITS_TEXT)
        put_text(file, keyword, status);
    else if (keyword->type == FITS_INTEGER)
        fits_write_key_lng(file, keyword->name, keyword->integer, keyword->comment, status);
    else if (keyword->type == FITS_LOGICAL)
        fits_write_key_log(file, keyword->name, keyword->logical, keyword->comment, status);
    else if (isfinite(keyword->real))
        fits_write_key_dbl(file, keyword->name, keyword->real, -17, keyword->comment, status);
    else
        fits_write_key_null(file, keyword->name, keyword->comment, status);
}

int fits_put_keywords(struct fits *fits, const struct fits_keyword *keywords, size_t count,
                      struct error *err)
{
    int status = 0;
    for (size_t i = 0; i < count && status == 0; i++)
        put_keyword(fits->file, &keywords[i], &status);
    return fits_check(fits, status, err);
}

char *fits_get_text(struct fits *fits, const char *name)
{
    int status = 0;
    char *stored = NULL;
    fits_read_key_longstr(fits->file, name, &stored, NULL, &status);
    char *text = status == 0 && stored ? strdup(stored) : NULL;
    status = 0;
    if (stored)
        fits_free_memory(stored, &status);
    fits_clear_errmsg();
    if (text)
        unescape(text);
    return text;
}
