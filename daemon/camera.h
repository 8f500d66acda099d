/* A sensor's stream. A control thread owns it, and gives the real-time thread only the reader. */
#ifndef DAEMON_CAMERA_H
#define DAEMON_CAMERA_H

#include "lib/settings/settings.h"
#include "shm/named_stream.h"

struct camera {
    struct named_stream named;
    struct shape shape; /* of a frame in the file that was last opened */
    enum element_type type;
};

/* Maps the stream and finds the shape of its frames. Claims no semaphore. */
int camera_open(struct camera *camera, const struct input_settings *input, struct error *err);
/* Gives the camera a fresh reader, to which frames from now on are new. `slices` may be NULL. */
int camera_listen(struct camera *camera, const struct input_settings *input,
                  const struct slice_map *slices, struct error *err);

#endif
