/* A camera's stream as the cards see it, so that they read its frames where they lie. */
#ifndef LIB_LOOP_PINNED_CAMERA_H
#define LIB_LOOP_PINNED_CAMERA_H

#include "shm/reader.h"

struct pinned_camera;

/* Control thread. NULL where the driver cannot pin the stream, as on a disk. */
struct pinned_camera *pinned_camera_create(int card, const struct stream *stream);
/* Once no card is reading it. The stream may be closed by then. Takes NULL. */
void pinned_camera_free(struct pinned_camera *pinned);
/*
 * Any thread; takes NULL. A file that is truncated and written again gets other pages, and the
 * cards would go on reading the old ones. Such a stream has to be pinned anew.
 */
bool pinned_camera_is_stale(const struct pinned_camera *pinned);

/* Loop's thread. Where a card finds the frame. NULL if `pinned` is NULL or stale. */
const void *pinned_camera_find(struct pinned_camera *pinned, const struct frame *frame);

#endif
