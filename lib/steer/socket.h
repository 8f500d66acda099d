/* The control socket as a file: where it is, who may use it, and what a dead daemon leaves. */
#ifndef LIB_STEER_SOCKET_H
#define LIB_STEER_SOCKET_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

struct steer_listener {
    int socket; /* does not block */
    char path[PATH_MAX];
    ino_t inode;
};

int steer_socket_path(char path[PATH_MAX], const char *directory, const char *name,
                      struct error *err);

/* connect(), for a path of any length. */
int steer_connect(int socket, const char *path);

int steer_listen(struct steer_listener *listener, const char *path, const char *group,
                 struct error *err);
/* False once the file has been removed or replaced. */
bool steer_listener_current(const struct steer_listener *listener);
/* Closes the socket and removes its file, unless another daemon has put its own socket there. */
void steer_unlisten(struct steer_listener *listener);

#endif
