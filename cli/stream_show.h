/* The subcommands of `aortc stream` that show streams and change nothing. */
#ifndef CLI_STREAM_SHOW_H
#define CLI_STREAM_SHOW_H

#include "cli/command.h"

/* `offset` is that of a `const char *` in the options. */
#define STREAM_DIRECTORY_FLAG(offset)                                          \
    {                                                                          \
        "directory", FLAG_TEXT, offset, "DIR",                                 \
            .help = "where the streams are [$MILK_SHM_DIR, /milk/shm or /tmp]" \
    }

extern const struct command stream_list_command, stream_info_command, stream_watch_command;

#endif
