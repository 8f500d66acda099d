#include "lib/io/file_kind.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "lib/io/npy.h"
#include "lib/util/log.h"

#define NEITHER "not a FITS file or .npy, but "
/* Each line of Python finds the path in `p`, and saves every array of the file beside it. */
#define SAVE "np.save(p + '.' + k.replace('/', '.') + '.npy', "
#define FROM_HDF5(values)                                                 \
    "import h5py; h5py.File(p, 'r').visititems(lambda k, v: " SAVE values \
    ") if isinstance(v, h5py.Dataset) else None)"

struct foreign {
    const char *signature, *why, *python;
};

static const struct foreign foreign_kinds[] = {
    {"PK\3\4", NEITHER "a .npz archive", "[" SAVE "v) for k, v in np.load(p).items()]"},
    /* MATLAB 7.3 files are HDF5 inside, with each array transposed. */
    {"MATLAB 7.3", NEITHER "a MATLAB file", FROM_HDF5("v[()].T")},
    {"MATLAB", NEITHER "a MATLAB file",
     "import scipy.io; [" SAVE "v) for k, v in scipy.io.loadmat(p).items() if k[0] != '_']"},
    {"\x89HDF\r\n", NEITHER "an HDF5 file", FROM_HDF5("v[()]")},
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_text(const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)bytes[i] < ' ' && !isspace((unsigned char)bytes[i]))
            return false;
    return size > 0;
}

int file_kind_refuse(const char *path, const char *why, const char *python, struct error *err)
{
    char quoted[sizeof err->text];
    size_t length = 0;
    for (const char *c = path; *c && length + 5 < sizeof quoted; c++)
        if (*c == '\'' || *c == '\\' || iscntrl((unsigned char)*c))
            length += (size_t)sprintf(quoted + length, "\\x%02x", *c);
        else
            quoted[length++] = *c;
    return fail_input(err, "%s: %s; convert it in Python: import numpy as np; p = '%.*s'; %s", path,
                      why, (int)length, quoted, python);
}

static bool starts_with_number(const char *text)
{
    char *end;
    strtod(text, &end);
    return end != text && !isalpha((unsigned char)*end);
}

/* Passes over the lines of titles and comments before the first number. */
static int refuse_text(const char *path, const char *text, struct error *err)
{
    size_t titles = 0;
    text += starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
    for (; !starts_with_number(text) && strchr(text, '\n'); titles++)
        text = strchr(text, '\n') + 1;
    char python[128];
    snprintf(python, sizeof python,
             "np.save(p + '.npy', np.loadtxt(p, delimiter=%s, skiprows=%zu, encoding='utf-8-sig'))",
             strchr(text, ';')   ? "';'"
             : strchr(text, ',') ? "','"
                                 : "None",
             titles);
    return file_kind_refuse(path, NEITHER "text", python, err);
}

/* Returns the number of bytes read, which is 0 unless `path` is a readable, regular file. */
static size_t read_start(const char *path, char *bytes, size_t size)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return 0;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (descriptor < 0)
        return 0;
    ssize_t got = read(descriptor, bytes, size);
    close(descriptor);
    return got < 0 ? 0 : (size_t)got;
}

int file_kind_of_content(const char *path, enum file_kind *kind, struct error *err)
{
    char start[1024] = "";
    size_t size = read_start(path, start, sizeof start - 1);
    *kind = starts_with(start, NPY_SIGNATURE) ? FILE_NPY : FILE_FITS;
    if (*kind == FILE_NPY || starts_with(start, "SIMPLE"))
        return 0;
    for (size_t i = 0; i < COUNT_OF(foreign_kinds); i++)
        if (starts_with(start, foreign_kinds[i].signature))
            return file_kind_refuse(path, foreign_kinds[i].why, foreign_kinds[i].python, err);
    return is_text(start, size) ? refuse_text(path, start, err) : 0;
}

enum file_kind file_kind_of_name(const char *path)
{
    static const char *const misleading[] = {".npz", ".mat", ".h5", ".hdf5", ".txt", ".csv"};
    const char *ending = strrchr(path, '.');
    for (size_t i = 0; ending && i < COUNT_OF(misleading); i++)
        if (strcasecmp(ending, misleading[i]) == 0)
            log_warning("%s is written as FITS, in spite of its name; end it in .fits or .npy",
                        path);
    return ending && strcasecmp(ending, ".npy") == 0 ? FILE_NPY : FILE_FITS;
}
