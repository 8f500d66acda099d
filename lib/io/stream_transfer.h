/* Loads a file into a stream, saves a stream as a file, and plays a cube as a camera would. */
#ifndef LIB_IO_STREAM_TRANSFER_H
#define LIB_IO_STREAM_TRANSFER_H

#include "shm/stream.h"

struct transfer {
    const char *path, *name;
    struct stream_options streams;
    /*
     * With ELEMENT_NONE, an existing stream of floats keeps its type, and otherwise the source's is
     * used.
     */
    enum element_type type;
    bool replace; /* replace an existing stream, instead of writing into it */
    /*
     * The shape of each frame, for a file that stores its frames flat. With no axes, the file's
     * shape is used.
     */
    struct shape frame;
};

/* Publishes the file's image as one update. */
int transfer_load(const struct transfer *transfer, struct error *err);

/* Saves a whole copy of the stream, with its keywords and cnt0 in the header. */
int transfer_save(const struct transfer *transfer, struct error *err);

struct playing {
    double rate_hz;
    uint64_t frames; /* to write, going round the cube; 0: each image once */
    bool spin;       /* between frames, instead of sleeping */
    size_t slices;   /* publish each frame in this many slices; 0 for whole frames */
};

struct played {
    uint64_t frames;
    uint64_t late; /* frames over a period late; the schedule then restarts, to avoid a burst */
    double seconds;
};

/* Publishes the images of a cube one by one. Ends early on interrupt_requested(). */
int transfer_play(const struct transfer *transfer, const struct playing *playing,
                  void (*progress)(size_t done, size_t total), struct played *played,
                  struct error *err);

#endif
