#include "shm/directory.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".im.shm"

/*
 * A directory that this user may not reach counts too, because passing over it would hide its
 * streams.
 */
static bool is_directory(const char *path)
{
    struct stat status;
    return path && (stat(path, &status) == 0 ? S_ISDIR(status.st_mode) : errno == EACCES);
}

const char *stream_directory(const char *directory)
{
    if (directory && *directory)
        return directory;
    const char *chosen = secure_getenv("MILK_SHM_DIR");
    if (chosen && *chosen)
        return chosen;
    return is_directory("/milk/shm") ? "/milk/shm" : "/tmp";
}

int stream_directory_check(const char *directory, struct error *err)
{
    if ((directory && *directory) || is_directory(stream_directory(NULL)))
        return 0;
    return fail_input(
        err, "MILK_SHM_DIR names %s, which is not a folder; create it, or unset the variable",
        stream_directory(NULL));
}

int stream_name_check(const char *name, struct error *err)
{
    if (!*name)
        return fail_input(err, "a stream name cannot be empty");
    if (strlen(name) > STREAM_NAME_MAX)
        return fail_input(err, "the stream name '%.40s...' is longer than %d bytes", name,
                          STREAM_NAME_MAX);
    if (strchr(name, '/'))
        return fail_input(err, "the stream name '%s' holds a '/'; give a name, not a path", name);
    if (*name == '.')
        return fail_input(err, "the stream name '%s' starts with a dot", name);
    for (const char *c = name; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            return fail_input(err, "the stream name '%s' holds a control character", name);
    return 0;
}

int stream_path(char path[PATH_MAX], const char *directory, const char *name, struct error *err)
{
    if (stream_name_check(name, err) < 0 || stream_directory_check(directory, err) < 0)
        return -1;
    if (snprintf(path, PATH_MAX, "%s/%s" SUFFIX, stream_directory(directory), name) >= PATH_MAX)
        return fail_input(err, "stream '%s': the directory's path is too long", name);
    return 0;
}

bool stream_exists(const char *directory, const char *name)
{
    char path[PATH_MAX];
    return stream_path(path, directory, name, NULL) == 0 &&
           (access(path, F_OK) == 0 || errno != ENOENT);
}

bool same_stream(const char *directory, const char *a, const char *b)
{
    char path[PATH_MAX];
    struct stat first, second;
    return a && b && stream_path(path, directory, a, NULL) == 0 && stat(path, &first) == 0 &&
           stream_path(path, directory, b, NULL) == 0 && stat(path, &second) == 0 &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

bool stream_link_is_protected(const char *path)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    struct stat link, parent;
    return lstat(path, &link) == 0 && S_ISLNK(link.st_mode) &&
           stat(dirname(folder), &parent) == 0 && parent.st_mode & S_ISVTX &&
           parent.st_mode & S_IWOTH && link.st_uid != parent.st_uid;
}

int stream_remove(const char *directory, const char *name, struct error *err)
{
    char path[PATH_MAX];
    if (stream_path(path, directory, name, err) < 0)
        return -1;
    if (unlink(path) < 0)
        return fail_errno(err, errno == ENOENT ? ERROR_INPUT : ERROR_RUNTIME,
                          "stream '%s': cannot remove %s", name, path);
    return 0;
}

static bool name_of_file(const char *file, struct stream_name *name)
{
    size_t length = strlen(file);
    if (length <= strlen(SUFFIX))
        return false;
    length -= strlen(SUFFIX);
    if (length > STREAM_NAME_MAX || strcmp(file + length, SUFFIX) != 0)
        return false;
    snprintf(name->text, sizeof name->text, "%.*s", (int)length, file);
    return stream_name_check(name->text, NULL) == 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct stream_name *)a)->text, ((const struct stream_name *)b)->text);
}

int stream_list(const char *directory, struct stream_name **names, size_t *count, struct error *err)
{
    if (stream_directory_check(directory, err) < 0)
        return -1;
    directory = stream_directory(directory);
    struct dirent **entries;
    int entry_count = scandir(directory, &entries, NULL, NULL);
    if (entry_count < 0)
        return fail_errno(err, ERROR_INPUT, "stream directory %s", directory);
    *names = calloc((size_t)entry_count + 1, sizeof **names);
    *count = 0;
    for (int i = 0; i < entry_count; i++) {
        if (*names && name_of_file(entries[i]->d_name, &(*names)[*count]))
            ++*count;
        free(entries[i]);
    }
    free(entries);
    if (!*names)
        return fail_memory(err);
    qsort(*names, *count, sizeof **names, compare_names);
    return 0;
}
