#include "tools/drivers/mirror_driver.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/io/index_map.h"
#include "lib/util/interrupt.h"
#include "lib/util/log.h"
#include "tools/drivers/tally.h"

struct driver {
    const struct mirror_driver_settings *settings;
    struct mirror_link *link;
    struct index_map map;      /* all zero without --map */
    struct named_stream named; /* has a reader while its file fits */
    struct shape shape;        /* of the first file, which the later ones must keep */
    size_t count;              /* of the values that are sent */
    float *copy;
    struct mirror_command *command; /* NULL until the link is open */
    uint64_t missed;                /* by the present reader, and already in the tally */
    bool unsent;                    /* `command` is the newest, and the link has lost it */
    bool waiting;                   /* the log has said that the stream is missing */
    struct tally tally;
};

static int open_link(struct driver *driver, struct shape shape, struct error *err)
{
    const struct index_map *map = &driver->map;
    size_t elements = shape_count(shape);
    if (map->entries &&
        (shape_count(map->shape) != elements ||
         (shape_is_image(shape) && shape_is_image(map->shape) && !shape_equal(shape, map->shape))))
        return fail_input(err, "--map is %s, but stream '%s' is %s", shape_text(map->shape).text,
                          driver->named.name, shape_text(shape).text);
    driver->shape = shape;
    driver->count = map->entries ? map->length : elements;
    driver->copy = buffer_alloc(elements, sizeof(float));
    driver->command = buffer_alloc(1, sizeof *driver->command + driver->count * sizeof(float));
    if (!driver->copy || !driver->command)
        return fail_memory(err);
    /* Places that the map leaves out keep this value, which stands for a command of 0. */
    for (size_t i = 0; i < driver->count; i++)
        driver->command->values[i] = (float)driver->settings->offset;
    return driver->link->open(driver->link, driver->count, err);
}

static int start_reading(struct driver *driver, struct error *err)
{
    struct named_stream *named = &driver->named;
    const struct stream_format *format = &stream_info(named->stream)->format;
    if (!element_is_real(format->type) || format->shape.size[2] > 1)
        return fail_input(err, "stream '%s' is %s %s, which is not one command", named->name,
                          element_name(format->type), shape_text(format->shape).text);
    if (driver->command && !shape_equal(format->shape, driver->shape))
        return fail_input(err, "stream '%s' was re-created as %s, but the mirror takes %s",
                          named->name, shape_text(format->shape).text,
                          shape_text(driver->shape).text);
    if (!driver->command && open_link(driver, format->shape, err) < 0)
        return -1;
    struct reader_options options = {.wait = driver->settings->spin ? READER_SPIN : READER_AUTO};
    named->reader = reader_open(named->stream, &options, err);
    if (!named->reader)
        return -1;
    /* A loop takes the stream for the mirror's shape. But a new stream's zeros are no command. */
    uint64_t count = stream_count(named->stream);
    reader_start_after(named->reader, count - (count > 0));
    driver->missed = 0;
    log_info("sending the commands of stream '%s'", named->name);
    return 0;
}

/* The first file must fit. A later file that does not is passed over until the next comes. */
static int follow(struct driver *driver, struct error *err)
{
    const bool first = !driver->command;
    enum named_news news = named_stream_follow(&driver->named, err);
    if (news == NAMED_GONE && !driver->waiting)
        log_info("waiting: %s", err->text);
    driver->waiting = news == NAMED_GONE;
    if (news != NAMED_REPLACED || start_reading(driver, err) == 0)
        return 0;
    if (first)
        return -1;
    log_warning("%s; the mirror stays as it is", err->text);
    return 0;
}

/* Returns whether all the values that would be sent are finite. */
static bool arrange(struct driver *driver)
{
    const float scale = (float)driver->settings->scale, offset = (float)driver->settings->offset;
    const struct index_entry *entries = driver->map.entries;
    float *values = driver->command->values;
    bool finite = true;
    for (size_t i = 0, used = entries ? driver->map.used : driver->count; i < used; i++) {
        float value = scale * driver->copy[entries ? entries[i].element : i] + offset;
        values[entries ? entries[i].place : i] = value;
        finite &= isfinite(value) != 0;
    }
    return finite;
}

static int send_command(struct driver *driver, struct error *err)
{
    enum link_result result = driver->link->send(driver->link, driver->command, driver->count, err);
    driver->unsent = result == LINK_LOST;
    driver->tally.frames += result == LINK_SENT;
    if (result == LINK_LOST)
        log_warning("%s", err->text);
    return result == LINK_FAILED ? -1 : 0;
}

static int pass_on(struct driver *driver, struct error *err)
{
    struct reader *reader = driver->named.reader;
    const struct stream *stream = driver->named.stream;
    struct frame frame;
    struct stream_mark mark;
    enum reader_result result = reader_wait(reader, clock_now_ns() + DRIVER_TURN_NS, NULL, &frame);
    if (result == READER_BROKEN)
        clock_sleep(DRIVER_TURN_NS);
    if (result != READER_FRAME)
        return driver->unsent ? send_command(driver, err) : 0;
    elements_convert(driver->copy, ELEMENT_F32, frame.pixels, stream_info(stream)->format.type,
                     shape_count(driver->shape));
    stream_read_begin(stream, &mark);
    if (!reader_intact(reader, &frame))
        return 0;
    driver->tally.lost += reader_missed(reader) - driver->missed + driver->unsent;
    driver->missed = reader_missed(reader);
    driver->unsent = false;
    driver->command->frame = mark.origin_count;
    if (arrange(driver))
        return send_command(driver, err);
    driver->tally.refused++;
    log_warning("a command was not finite, and was not sent");
    return 0;
}

static int serve(struct driver *driver, struct error *err)
{
    while (!interrupt_requested()) {
        if (tally_update(&driver->tally) && follow(driver, err) < 0)
            return -1;
        if (!driver->named.reader)
            clock_sleep(DRIVER_TURN_NS);
        else if (pass_on(driver, err) < 0)
            return -1;
    }
    return 0;
}

int mirror_driver_run(const struct mirror_driver_settings *settings, struct mirror_link *link,
                      struct error *err)
{
    struct driver driver = {
        settings, link,
        .named = named_stream(stream_directory(NULL), settings->stream, NAMED_READER)};
    int result = -1;
    if ((!settings->map || index_map_load(&driver.map, settings->map, err) == 0) &&
        tally_open(&driver.tally, settings->stream, "mirror", link->kind, err) == 0)
        result = serve(&driver, err);
    named_stream_close(&driver.named);
    tally_close(&driver.tally);
    index_map_free(&driver.map);
    free(driver.copy);
    free(driver.command);
    return result;
}
