/* What a stream holds, and what is known of a stream that is open. */
#ifndef SHM_STREAM_INFO_H
#define SHM_STREAM_INFO_H

#include <stdbool.h>
#include <stdint.h>

#include "shm/directory.h"
#include "shm/element.h"
#include "shm/shape.h"

/* What a stream holds. */
struct stream_format {
    enum element_type type;
    struct shape shape;
    size_t keywords; /* slots */
    size_t history;  /* depth of the history buffer */
    bool ring;       /* the third axis is a ring of frames */
};

/* A private copy of what was checked on opening, because other processes can rewrite the header. */
struct stream_info {
    struct stream_format format;
    size_t bytes; /* of all the pixels */
    size_t semaphores;
    uint64_t inode;
    char version[8];
    char name[STREAM_NAME_MAX + 1]; /* the name that was asked for, not a link's target */
    char path[PATH_MAX];
};

#endif
