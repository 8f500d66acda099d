#include "daemon/inputs.h"

#include <stdlib.h>

#include "base/clock.h"
#include "lib/pipeline/frame_guess.h"
#include "lib/util/log.h"
#include "shm/named_stream.h"

enum { START_TRIES = 10, START_PAUSE_MS = 20 };

/* A sensor's stream. The real-time thread is given only its reader. */
struct camera {
    struct named_stream named;
    struct shape shape; /* of a frame in the file that was last opened */
    enum element_type type;
};

struct input {
    const struct input_settings *settings;
    const char *path; /* of those settings, for messages */
    /* A camera that does not fit keeps its file, with no reader, until the stream is replaced. */
    struct camera camera;
    struct held_array *slice_map; /* or NULL */
    bool known;           /* the frame's shape was seen, or could be guessed from the arrays */
    bool seen;            /* the frame's shape comes from the camera's stream */
    bool awaited;         /* the stream was absent at the start, and has not been attached since */
    struct error trouble; /* its kind is ERROR_NONE while there is no trouble */
};

struct inputs {
    const struct settings *settings;
    struct loop *loop;
    const struct outputs *outputs;
    struct monitor *monitor;
    size_t count;
    struct shape frames[SENSORS_MAX];
    struct input items[SENSORS_MAX];
};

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

/* Maps the stream and finds the shape of its frames. Claims no semaphore. */
static int open_camera(struct input *input, struct error *err)
{
    struct camera *camera = &input->camera;
    struct named_stream next = named_stream_successor(&camera->named);
    if (named_stream_open(&next, err) < 0 ||
        inspect(camera, next.stream, input->settings, err) < 0) {
        named_stream_close(&next);
        return fail_prefix(err, "%s.stream", input->path);
    }
    named_stream_replace(&camera->named, &next);
    return 0;
}

/* Gives the camera a fresh reader, to which frames from now on are new. `slices` may be NULL. */
static int camera_listen(struct camera *camera, const struct input_settings *input,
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

static bool has_new_file(struct input *input)
{
    return !input->camera.named.stream &&
           named_stream_check(&input->camera.named) == STREAM_REPLACED;
}

static int listen_to_camera(const struct inputs *inputs, size_t sensor, struct input *input,
                            struct error *err)
{
    struct slicing *slicing;
    if (sensor_slicing(inputs->settings, sensor, input->slice_map, input->camera.shape, &slicing,
                       err) < 0)
        return -1;
    int result = camera_listen(&input->camera, input->settings, slicing ? slicing->map : NULL, err);
    /*
     * A script may create the stream and write one frame before the daemon has noticed the stream.
     * A camera that has written more is running, and its next frame is fresher.
     */
    if (result == 0 && input->awaited && !slicing && stream_count(input->camera.named.stream) == 1)
        reader_start_after(input->camera.named.reader, 0);
    slicing_free(slicing);
    return result < 0 ? fail_prefix(err, "%s", input->path) : 0;
}

/* A camera that is just making its stream has a file there that is not yet valid. */
static int open_if_there(struct input *input, struct error *err)
{
    for (int tries = 1; has_new_file(input); tries++) {
        if (open_camera(input, err) == 0)
            return 0;
        if (tries == START_TRIES)
            return -1;
        clock_sleep(START_PAUSE_MS * NS_PER_MS);
    }
    return 0;
}

struct inputs *inputs_open(const struct settings *settings, const struct arrays *arrays,
                           struct error *err)
{
    struct inputs *inputs = calloc(1, sizeof *inputs);
    if (!inputs) {
        (void)fail_memory(err);
        return NULL;
    }
    inputs->settings = settings;
    inputs->count = settings->sensor_count;
    for (size_t i = 0; i < inputs->count; i++) {
        struct input *input = &inputs->items[i];
        input->settings = settings_input(settings, i);
        input->path = settings_input_group(settings, i)->path;
        input->camera.named =
            named_stream(settings->streams.directory, input->settings->stream, NAMED_READER);
        struct held_array *map = sensor_slice_map(settings, arrays, i);
        input->slice_map = map ? held_array_share(map) : NULL;
        if (open_if_there(input, err) < 0) {
            inputs_close(inputs);
            return NULL;
        }
        inputs->frames[i] = input->camera.shape;
        input->seen = input->camera.named.stream;
        input->awaited = !input->seen;
        input->known = input->seen || frame_guess(settings, arrays, i, &inputs->frames[i]);
    }
    return inputs;
}

void inputs_release(struct inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++)
        named_stream_close(&inputs->items[i].camera.named);
}

void inputs_close(struct inputs *inputs)
{
    if (!inputs)
        return;
    inputs_release(inputs);
    for (size_t i = 0; i < inputs->count; i++)
        held_array_release(inputs->items[i].slice_map);
    free(inputs);
}

const struct shape *inputs_frames(const struct inputs *inputs)
{
    return inputs->frames;
}

bool inputs_known(const struct inputs *inputs)
{
    return inputs_check_usable(inputs, false, NULL) == 0;
}

bool inputs_seen(const struct inputs *inputs, size_t sensor)
{
    return inputs->items[sensor].seen;
}

int inputs_check_usable(const struct inputs *inputs, bool closing, struct error *err)
{
    for (const struct input *input = inputs->items; input < inputs->items + inputs->count;
         input++) {
        if (closing && input->camera.named.stream && !input->camera.named.reader &&
            input->trouble.kind)
            return fail_runtime(err, "input stream %s has a shape that does not fit",
                                input->settings->stream);
        if (!input->known)
            return fail_runtime(err,
                                "the number of modes is not known until input stream %s exists",
                                input->settings->stream);
    }
    return 0;
}

/*
 * `why` is NULL once the trouble is over. The status shows the trouble of the first sensor that has
 * any.
 */
static void set_trouble(struct inputs *inputs, struct input *input, const struct error *why)
{
    input->trouble = why ? *why : (struct error){0};
    const struct error *first = NULL;
    for (size_t i = inputs->count; i-- > 0;)
        first = inputs->items[i].trouble.kind ? &inputs->items[i].trouble : first;
    monitor_obstacle(inputs->monitor, OBSTACLE_INPUT, first);
}

static int attach(struct inputs *inputs, size_t sensor, struct error *err)
{
    struct input *input = &inputs->items[sensor];
    struct camera *camera = &input->camera;
    if (outputs_check_apart(inputs->outputs, camera->named.stream, err) < 0 ||
        listen_to_camera(inputs, sensor, input, err) < 0)
        return -1;
    outputs_compare_versions(inputs->outputs, camera->named.stream);
    loop_set_input(inputs->loop, sensor, camera->named.reader, camera->type);
    inputs->frames[sensor] = camera->shape;
    input->seen = true;
    input->awaited = false;
    set_trouble(inputs, input, NULL);
    log_notice("attached to %s: %s frames of shape %s", input->settings->stream,
               element_name(camera->type), shape_text(camera->shape).text);
    return 0;
}

int inputs_attach(struct inputs *inputs, struct loop *loop, const struct outputs *outputs,
                  struct monitor *monitor, struct error *err)
{
    inputs->loop = loop;
    inputs->outputs = outputs;
    inputs->monitor = monitor;
    for (size_t i = 0; i < inputs->count; i++)
        if (inputs->items[i].camera.named.stream && !inputs->items[i].trouble.kind &&
            attach(inputs, i, err) < 0)
            return -1;
    return 0;
}

static void refuse(struct inputs *inputs, size_t sensor, const struct error *why)
{
    set_trouble(inputs, &inputs->items[sensor], why);
    loop_open(inputs->loop, EVENT_INPUT_MISFIT, inputs->items[sensor].settings->stream);
}

static void try_attach(struct inputs *inputs, size_t sensor)
{
    struct error why;
    if (attach(inputs, sensor, &why) == 0)
        return;
    set_trouble(inputs, &inputs->items[sensor], &why);
    named_stream_close(&inputs->items[sensor].camera.named);
}

/* Whether the loop that was built on a guess will do for the camera's frames. */
static bool guess_holds(const struct generation *guessed, const struct generation *fitted,
                        size_t index)
{
    const struct sensor *sensor = &guessed->sensors[index];
    bool shape_matters = generation_output_of(guessed, guessed->parts[sensor->first_stage])->stream;
    for (size_t place = sensor->first_stage; place < sensor->end_stage; place++)
        shape_matters |= stage_type(generation_stage(guessed, place))->reads_image;
    struct shape frame = fitted->sensors[index].frame;
    return shape_matters ? shape_equal(sensor->frame, frame)
                         : shape_count(sensor->frame) == shape_count(frame);
}

static struct generation *meet_first_camera(struct inputs *inputs, size_t sensor,
                                            const struct generation *guessed)
{
    struct input *input = &inputs->items[sensor];
    struct shape frames[SENSORS_MAX];
    for (size_t i = 0; i < inputs->count; i++)
        frames[i] = i == sensor ? input->camera.shape : inputs->frames[i];
    struct error why;
    struct generation *fitted =
        generation_create(guessed->settings, guessed->arrays, frames, guessed, &why);
    if (!fitted || generation_vet(fitted, NULL, &why) < 0) {
        generation_free(fitted);
        error_format_prefix(&why, "input stream %s has frames of shape %s", input->settings->stream,
                            shape_text(input->camera.shape).text);
        refuse(inputs, sensor, &why);
        return NULL;
    }
    if (!input->known || !guess_holds(guessed, fitted, sensor) ||
        outputs_guessed_version(inputs->outputs)) {
        input->known = true;
        set_trouble(inputs, input, NULL);
        return fitted;
    }
    generation_free(fitted);
    try_attach(inputs, sensor);
    return NULL;
}

static void meet_camera_again(struct inputs *inputs, size_t sensor)
{
    const struct input *input = &inputs->items[sensor];
    if (shape_equal(input->camera.shape, inputs->frames[sensor])) {
        try_attach(inputs, sensor);
        return;
    }
    struct error why;
    error_format(&why, ERROR_INPUT,
                 "input stream %s was re-created with shape %s, but the loop needs %s",
                 input->settings->stream, shape_text(input->camera.shape).text,
                 shape_text(inputs->frames[sensor]).text);
    refuse(inputs, sensor, &why);
}

static void drop_if_outdated(struct inputs *inputs, size_t sensor)
{
    struct input *input = &inputs->items[sensor];
    if (!input->camera.named.stream)
        return;
    enum stream_health health = named_stream_check(&input->camera.named);
    if (health == STREAM_CURRENT) {
        if (input->camera.named.reader)
            loop_renew_input(inputs->loop, sensor);
        return;
    }
    log_warning("input stream %s %s", input->settings->stream, stream_health_text(health));
    if (input->camera.named.reader)
        loop_set_input(inputs->loop, sensor, NULL, ELEMENT_NONE);
    named_stream_close(&input->camera.named);
}

/* Opens the camera if it is closed and its stream is there. Returns true if it was opened now. */
static bool find_camera(struct inputs *inputs, struct input *input)
{
    struct error why;
    if (input->camera.named.stream)
        return false;
    if (!has_new_file(input)) {
        set_trouble(inputs, input, NULL);
    } else if (open_camera(input, &why) < 0 && named_stream_overdue(&input->camera.named)) {
        set_trouble(inputs, input, &why);
    }
    return input->camera.named.stream;
}

struct generation *inputs_follow(struct inputs *inputs, const struct generation *present)
{
    struct generation *fitted = NULL;
    for (size_t i = 0; i < inputs->count && !fitted; i++) {
        struct input *input = &inputs->items[i];
        drop_if_outdated(inputs, i);
        if (!(input->seen || present) || !find_camera(inputs, input))
            continue;
        if (input->seen)
            meet_camera_again(inputs, i);
        else
            fitted = meet_first_camera(inputs, i, present);
    }
    return fitted;
}

void inputs_try_again(struct inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++)
        if (!inputs->items[i].seen)
            named_stream_close(&inputs->items[i].camera.named);
}
