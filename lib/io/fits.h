/*
 * FITS files through CFITSIO, with a path that stays a path: '[', '!', "+1" and URLs mean nothing.
 * One thread at a time uses a file.
 */
#ifndef LIB_IO_FITS_H
#define LIB_IO_FITS_H

#include <fitsio.h>
#include <stdint.h>

#include "base/error.h"
#include "lib/util/file.h"
#include "shm/element.h"

/* The value of the keyword AORTCFMT in the arrays that aortc saves. */
#define FITS_ARRAY_FORMAT 1

enum { FITS_BLOCK = 2880, FITS_CARD_BYTES = 80, FITS_MAX_AXES = 16 };

struct fits {
    fitsfile *file;              /* for CFITSIO's own functions */
    char path[PATH_MAX];         /* for messages */
    struct pending_file pending; /* private, as are the rest */
    int descriptor;
    bool writing;
    uint64_t bytes;
};

/* Opens a plain or gzipped FITS file for reading, at its primary HDU. */
int fits_open_path(struct fits *fits, const char *path, struct error *err);
/* Starts an empty file under a temporary name beside `path`. */
int fits_create_path(struct fits *fits, const char *path, struct error *err);
/* Closes a created file and renames it into place. On failure the temporary file is removed. */
int fits_commit(struct fits *fits, struct error *err);
/* Closes a file, and discards a created one that was not committed. Harmless after a failure. */
void fits_close(struct fits *fits);

/* 0 if CFITSIO's `status` is 0; otherwise -1 with an error that names the file. */
int fits_check(const struct fits *fits, int status, struct error *err);

/* CFITSIO's codes for a real type, such as TUSHORT and USHORT_IMG; 0 if it has none. */
int fits_datatype(enum element_type type);
int fits_bitpix(enum element_type type);

enum fits_keyword_type { FITS_TEXT, FITS_INTEGER, FITS_REAL, FITS_LOGICAL };

/* Such as {"CUTOFF", FITS_REAL, .real = 1e-3, .comment = "relative"}. */
struct fits_keyword {
    const char *name;
    enum fits_keyword_type type;
    union {
        const char *text;
        int64_t integer;
        double real;
        bool logical;
    };
    const char *comment; /* or NULL */
};

/*
 * Writes keywords into the current HDU. Text may have any length and any bytes: since FITS allows
 * only printable ASCII, other bytes, a final space or '&', quotes and '\' are stored as \xNN. A
 * keyword whose text is NULL is left out. A real that is not finite is stored as an undefined
 * value.
 */
int fits_put_keywords(struct fits *fits, const struct fits_keyword *keywords, size_t count,
                      struct error *err);
/*
 * The text of a keyword in the current HDU, with the escapes undone, or NULL. Release it with
 * free().
 */
char *fits_get_text(struct fits *fits, const char *name);

#endif
