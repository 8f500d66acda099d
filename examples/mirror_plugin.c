/*
 * A mirror plug-in whose "SDK" is a text file, with a line for each command.
 *
 *     cc -shared -fPIC mirror_plugin.c $(pkg-config --cflags aortc) -o mirror_plugin.so
 *     aortc mirror plugin dm ./mirror_plugin.so --argument commands.txt
 */
#include <aortc/mirror_plugin.h>

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const char *aortc_mirror_open(const char *argument, size_t count, void **mirror)
{
    (void)count; /* A real mirror compares this with its number of actuators. */
    *mirror = fopen(argument, "a");
    return *mirror ? NULL : strerror(errno);
}

const char *aortc_mirror_send(void *mirror, const float *values, size_t count, uint64_t frame)
{
    fprintf(mirror, "%" PRIu64, frame);
    for (size_t i = 0; i < count; i++)
        fprintf(mirror, " %g", values[i]);
    fputc('\n', mirror);
    return fflush(mirror) == 0 ? NULL : strerror(errno);
}

void aortc_mirror_close(void *mirror)
{
    fclose(mirror);
}
