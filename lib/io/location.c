#include "lib/io/location.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/util/file.h"

const char *array_stream_name(const char *location)
{
    size_t length = strlen(ARRAY_STREAM_PREFIX);
    return strncmp(location, ARRAY_STREAM_PREFIX, length) == 0 ? location + length : NULL;
}

struct stream_location stream_location(const char *name)
{
    struct stream_location location;
    snprintf(location.text, sizeof location.text, ARRAY_STREAM_PREFIX "%s", name);
    return location;
}

struct file_location file_location(const char *location)
{
    struct file_location file = {.hdu = ""};
    snprintf(file.path, sizeof file.path, "%s", location);
    char *bracket = strrchr(file.path, '[');
    size_t inside = bracket ? strcspn(bracket + 1, "]") : 0;
    struct stat status;
    if (inside == 0 || inside >= sizeof file.hdu || strcmp(bracket + 1 + inside, "]") != 0 ||
        bracket == file.path || lstat(file.path, &status) == 0 ||
        (errno != ENOENT && errno != ENAMETOOLONG))
        return file;
    memcpy(file.hdu, bracket + 1, inside);
    *bracket = '\0';
    return file;
}

static bool find_file(const char *location, struct stat *file)
{
    const char *name = array_stream_name(location);
    char path[PATH_MAX];
    if (name && stream_path(path, NULL, name, NULL) < 0)
        return false;
    return stat(name ? path : file_location(location).path, file) == 0;
}

bool array_same_place(const char *a, const char *b)
{
    struct stat first, second;
    return strcmp(a, b) == 0 || (find_file(a, &first) && find_file(b, &second) &&
                                 first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}

int array_check_output(const char *output, const char *const *inputs, size_t count,
                       struct error *err)
{
    if (!output)
        return 0;
    for (size_t i = 0; i < count; i++)
        if (inputs[i] && array_same_place(output, inputs[i]))
            return fail_input(err, "%s: the result would replace its input; name another output",
                              output);
    const char *name = array_stream_name(output);
    return name ? stream_name_check(name, err) : file_check_writable(output, err);
}
