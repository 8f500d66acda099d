#include "lib/util/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

/* A bad path is the user's error, and anything else, such as a full disk, is the system's. */
static int fail_writing(const char *path, struct error *err)
{
    bool usage = errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == ENAMETOOLONG ||
                 errno == EROFS || errno == ELOOP;
    return fail_errno(err, usage ? ERROR_INPUT : ERROR_RUNTIME, "cannot write %s", path);
}

/*
 * The folder of `path` with its final '/'. The result starts with '/' or "./", so that CFITSIO
 * cannot read its start as special syntax.
 */
static void folder_of(const char *path, char folder[PATH_MAX])
{
    const char *slash = strrchr(path, '/');
    snprintf(folder, PATH_MAX, "%s%.*s", *path == '/' ? "" : "./",
             slash ? (int)(slash + 1 - path) : 0, path);
}

int file_check_writable(const char *path, struct error *err)
{
    if (!*path)
        return fail_input(err, "the name of the file to write is empty");
    if (strlen(path) > PATH_MAX - 64)
        return fail_input(err, "cannot write %.60s...: the path is too long", path);
    struct stat status;
    if (stat(path, &status) < 0) {
        if (errno != ENOENT)
            return fail_writing(path, err);
    } else if (!S_ISREG(status.st_mode)) {
        return fail_input(err, "cannot write %s: it is not a regular file", path);
    }
    char folder[PATH_MAX];
    folder_of(path, folder);
    return faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS) < 0 ? fail_writing(path, err) : 0;
}

int pending_file_name(struct pending_file *pending, const char *path, struct error *err)
{
    pending->out = NULL;
    pending->temporary[0] = '\0';
    snprintf(pending->path, sizeof pending->path, "%s", path);
    if (file_check_writable(path, err) < 0)
        return -1;
    uint64_t secret;
    if (getrandom(&secret, sizeof secret, 0) != sizeof secret)
        return fail_writing(path, err);
    char folder[PATH_MAX];
    folder_of(path, folder);
    snprintf(pending->temporary, sizeof pending->temporary, "%s.aortc-%016" PRIx64, folder, secret);
    return 0;
}

int pending_file_open(struct pending_file *pending, const char *path, struct error *err)
{
    if (pending_file_name(pending, path, err) < 0)
        return -1;
    pending->out = fopen(pending->temporary, "wxe");
    return pending->out ? 0 : fail_writing(path, err);
}

static int close_output(struct pending_file *pending)
{
    FILE *out = pending->out;
    pending->out = NULL;
    if (!out)
        return 0;
    bool failed = ferror(out);
    return fclose(out) != 0 || failed ? -1 : 0;
}

/*
 * Flushes the temporary file to disk. If it will replace a file of this user's, it takes that
 * file's mode.
 */
static int flush_pending(const struct pending_file *pending)
{
    int descriptor = open(pending->temporary, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (descriptor < 0)
        return -1;
    struct stat old;
    if (lstat(pending->path, &old) == 0 && S_ISREG(old.st_mode) && old.st_uid == geteuid())
        fchmod(descriptor, old.st_mode & 0777);
    int result = fsync(descriptor), number = errno;
    close(descriptor);
    errno = number;
    return result;
}

int pending_file_commit(struct pending_file *pending, struct error *err)
{
    if (close_output(pending) < 0 || flush_pending(pending) < 0 ||
        rename(pending->temporary, pending->path) < 0) {
        fail_writing(pending->path, err);
        pending_file_discard(pending);
        return -1;
    }
    pending->temporary[0] = '\0';
    return 0;
}

void pending_file_discard(struct pending_file *pending)
{
    close_output(pending);
    if (pending->temporary[0])
        unlink(pending->temporary);
    pending->temporary[0] = '\0';
}

int file_write(const char *path, const void *data, size_t size, struct error *err)
{
    struct pending_file pending;
    if (pending_file_open(&pending, path, err) < 0)
        return -1;
    fwrite(data, 1, size, pending.out);
    return pending_file_commit(&pending, err);
}
