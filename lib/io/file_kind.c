#include "lib/io/file_kind.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "lib/io/npy.h"
#include "lib/util/log.h"

struct foreign {
    const char *signature, *name;
};

static const struct foreign foreign_kinds[] = {
    {"PK\3\4", "a zip archive, such as .npz or .xlsx"},
    {"\xd0\xcf\x11\xe0", "an Excel workbook"},
    {"MATLAB 5.0", "a MATLAB file"},
    {"MATLAB 7.3", "a MATLAB file"},
    {"\x89HDF\r\n", "an HDF5 file"},
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_text(const char *bytes, size_t size)
{
    /* The reader of text says why it refuses UTF-16. */
    if (starts_with(bytes, "\xff\xfe") || starts_with(bytes, "\xfe\xff"))
        return true;
    for (size_t i = 0; i < size; i++)
        if ((unsigned char)bytes[i] < ' ' && !isspace((unsigned char)bytes[i]))
            return false;
    return size > 0;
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
            return fail_input(err,
                              "%s is %s; save the one array that you need as FITS, .npy or text",
                              path, foreign_kinds[i].name);
    if (is_text(start, size))
        *kind = FILE_TEXT;
    return 0;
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
