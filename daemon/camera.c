#include "daemon/camera.h"

#include "lib/util/log.h"

static struct reader *open_reader(struct stream *stream, const struct input_settings *input,
                                  enum reader_wait wait, const struct slice_map *slices,
                                  struct error *err)
{
    struct reader_options options = {
        .wait = wait,
        .ring = input->ring == INPUT_RING_YES  ? READER_RING_YES
                : input->ring == INPUT_RING_NO ? READER_RING_NO
                                               : READER_RING_AUTO,
        .fixed_semaphore = input->semaphore >= 0,
        .semaphore = input->semaphore >= 0 ? (size_t)input->semaphore : 0,
        .slices = slices,
    };
    return reader_open(stream, &options, err);
}

static int inspect(struct camera *camera, struct stream *stream, const struct input_settings *input,
                   struct error *err)
{
    camera->type = stream_info(stream)->format.type;
    if (!element_is_real(camera->type))
        return fail_input(err, "stream %s holds %s; frames must be real", input->stream,
                          element_name(camera->type));
    struct reader *reader = open_reader(stream, input, READER_WATCH, NULL, err);
    if (!reader)
        return -1;
    camera->shape = reader_shape(reader);
    reader_close(reader);
    return 0;
}

int camera_open(struct camera *camera, const struct input_settings *input, struct error *err)
{
    struct named_stream next = named_stream_successor(&camera->named);
    if (named_stream_open(&next, err) < 0 || inspect(camera, next.stream, input, err) < 0) {
        named_stream_close(&next);
        return -1;
    }
    named_stream_replace(&camera->named, &next);
    return 0;
}

int camera_listen(struct camera *camera, const struct input_settings *input,
                  const struct slice_map *slices, struct error *err)
{
    enum reader_wait wait = input->wait == INPUT_WAIT_SPIN   ? READER_SPIN
                            : input->wait == INPUT_WAIT_AUTO ? READER_AUTO
                                                             : READER_SEMAPHORE;
    if (wait != READER_SPIN && input->semaphore < 0 &&
        stream_info(camera->named.stream)->semaphores == 0) {
        log_warning("input stream %s has no semaphores, so it is looked at every 200 µs; "
                    "wait = \"spin\" is faster",
                    input->stream);
        wait = READER_WATCH;
    }
    reader_close(camera->named.reader);
    camera->named.reader = open_reader(camera->named.stream, input, wait, slices, err);
    if (camera->named.reader && slices && !reader_wakes_for_slices(camera->named.reader))
        log_warning("input stream %s posts its slices to semaphores 2 and 3, but the loop has %d "
                    "and may wake only at a frame's end; free one, or set wait = \"spin\"",
                    input->stream, reader_semaphore(camera->named.reader));
    return camera->named.reader ? 0 : -1;
}
