#include "lib/steer/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "shm/stream.h"

enum { BACKLOG = 128 };

int steer_socket_path(char path[PATH_MAX], const char *directory, const char *name,
                      struct error *err)
{
    if (stream_name_check(name, err) < 0 || stream_directory_check(directory, err) < 0)
        return -1;
    if (snprintf(path, PATH_MAX, "%s/%s.sock", stream_directory(directory), name) >= PATH_MAX)
        return fail_input(err, "the path of the control socket is too long");
    return 0;
}

/*
 * A socket's address holds 107 bytes, so a longer path is reached through a descriptor of its
 * folder.
 */
static int with_address(int socket, const char *path, bool binding)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int folder = -1;
    if (strlen(path) < sizeof address.sun_path) {
        snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    } else {
        const char *base = strrchr(path, '/');
        char parent[PATH_MAX];
        snprintf(parent, sizeof parent, "%.*s", (int)(base - path), path);
        if ((folder = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
            return -1;
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d%s", folder, base);
    }
    int result = binding ? bind(socket, (struct sockaddr *)&address, sizeof address)
                         : connect(socket, (struct sockaddr *)&address, sizeof address);
    int number = errno;
    if (folder >= 0)
        close(folder);
    errno = number;
    return result;
}

int steer_connect(int socket, const char *path)
{
    return with_address(socket, path, false);
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static int remove_stale(const char *path, struct error *err)
{
    struct stat about;
    if (lstat(path, &about) < 0)
        return 0;
    if (!S_ISSOCK(about.st_mode))
        return fail_input(err, "%s is in the way of the control socket; remove it", path);
    int probe = new_socket();
    if (probe < 0)
        return fail_errno(err, ERROR_RUNTIME, "%s", path);
    int number = steer_connect(probe, path) == 0 ? 0 : errno;
    close(probe);
    if (number == 0 || number == EAGAIN)
        return fail_runtime(err, "a loop of that name is already running: it listens on %s", path);
    errno = number;
    if (number != ECONNREFUSED || unlink(path) < 0)
        return fail_errno(err, ERROR_RUNTIME, "cannot replace %s", path);
    return 0;
}

/* Works through a descriptor, because in a shared folder the name could become a link meanwhile. */
static int restrict_access(struct steer_listener *listener, gid_t group, struct error *err)
{
    int file = open(listener->path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0)
        return fail_errno(err, ERROR_RUNTIME, "%s", listener->path);
    char alias[32];
    snprintf(alias, sizeof alias, "/proc/self/fd/%d", file);
    struct stat about = {0};
    int result = 0;
    if (fstat(file, &about) < 0 || !S_ISSOCK(about.st_mode))
        result = fail_runtime(err, "%s was replaced while it was being made", listener->path);
    else if (about.st_gid != group && fchownat(file, "", (uid_t)-1, group, AT_EMPTY_PATH) < 0)
        result = fail_errno(err, ERROR_INPUT, "cannot give %s to group %u", listener->path, group);
    else if (chmod(alias, 0660) < 0)
        result = fail_errno(err, ERROR_RUNTIME, "cannot set the mode of %s", listener->path);
    listener->inode = S_ISSOCK(about.st_mode) ? about.st_ino : 0;
    close(file);
    return result;
}

int steer_listen(struct steer_listener *listener, const char *path, const char *group,
                 struct error *err)
{
    *listener = (struct steer_listener){.socket = -1};
    snprintf(listener->path, sizeof listener->path, "%s", path);
    gid_t id = getegid();
    if ((group && stream_group_find(group, &id, err) < 0) || remove_stale(path, err) < 0)
        return -1;
    listener->socket = new_socket();
    /* Nobody can connect before listen(), so the file's first mode does no harm. */
    int result;
    if (listener->socket < 0 || with_address(listener->socket, path, true) < 0)
        result = fail_errno(err, ERROR_RUNTIME, "cannot make the control socket %s", path);
    else if ((result = restrict_access(listener, id, err)) == 0 &&
             listen(listener->socket, BACKLOG) < 0)
        result = fail_errno(err, ERROR_RUNTIME, "cannot listen on %s", path);
    if (result < 0)
        steer_unlisten(listener);
    return result;
}

bool steer_listener_current(const struct steer_listener *listener)
{
    struct stat about;
    return lstat(listener->path, &about) == 0 && about.st_ino == listener->inode;
}

void steer_unlisten(struct steer_listener *listener)
{
    if (listener->socket < 0)
        return;
    if (steer_listener_current(listener))
        unlink(listener->path);
    close(listener->socket);
    listener->socket = -1;
}
