#include "tools/measure/dither.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "lib/mirror/mirror.h"
#include "lib/status/status.h"
#include "lib/steer/save.h"
#include "lib/util/log.h"
#include "shm/loan.h"
#include "shm/writer.h"

struct mirror {
    const struct group *group;
    struct stream *output;
    size_t first; /* where the mirror's actuators begin in a pattern */

    /*
     * The stream that base + dither is written to: a channel, or a stand-in for the mirror's
     * offset.
     */
    struct stream *target;
    struct writer *writer;
    struct loan *loan;
    uint64_t count; /* the target's cnt0 after our last write */
    bool ours;      /* we have changed the target, and must put it back */
    struct array base, map;

    /* These three are only for a mirror that has no channels. */
    char key[2 * SETTINGS_KEY_SIZE];
    struct stream_location stand_in;
    struct stream *offset; /* the offset's own stream, if any, which we keep following */
};

struct dither {
    const struct running_loop *loop;
    size_t count;
    struct mirror mirrors[RIG_MAX_MIRRORS];
    struct patterns patterns;
    double *squares; /* of each mode */
};

static const float *mode_on(const struct dither *dither, size_t mode, size_t first)
{
    return dither->patterns.modes.f32 + mode * dither->patterns.actuators + first;
}

static const char *offset_of(const struct mirror *mirror)
{
    return ((const struct project_settings *)mirror->group->values)->multiply.offset;
}

int dither_check(const struct dither *dither, struct error *err)
{
    const char *name = dither->loop->name;
    for (const struct mirror *mirror = dither->mirrors; mirror < dither->mirrors + dither->count;
         mirror++) {
        if (stream_require_current(mirror->output, err) < 0 ||
            (mirror->target && stream_require_current(mirror->target, err) < 0))
            return -1;
        if (!stream_locked(mirror->output, STREAM_LOCK_DRIVER))
            return fail_runtime(err, "loop %s is not closed; see `aortc status %s`, and close it",
                                name, name);
    }
    return 0;
}

static int load_modes(struct dither *dither, struct error *err)
{
    const struct group *groups[RIG_MAX_MIRRORS];
    struct mirror_part parts[RIG_MAX_MIRRORS];
    int count = running_loop_mirrors(dither->loop, groups, parts, err);
    for (size_t first = 0; (int)dither->count < count;) {
        size_t i = dither->count++;
        struct mirror *mirror = &dither->mirrors[i];
        *mirror = (struct mirror){groups[i], stream_open(NULL, parts[i].name, err), .first = first};
        if (!mirror->output)
            return -1;
        parts[i].shape = stream_info(mirror->output)->format.shape;
        if (array_create(&mirror->map, parts[i].shape, ELEMENT_F32, err) < 0)
            return -1;
        first += mirror->map.count;
    }
    if (count < 0 || dither_check(dither, err) < 0 ||
        patterns_create(&dither->patterns, BASIS_MODAL, parts, dither->count, err) < 0)
        return -1;
    dither->squares = calloc(dither->patterns.count, sizeof *dither->squares);
    if (!dither->squares)
        return fail_memory(err);
    for (size_t mode = 0; mode < dither->patterns.count; mode++)
        for (size_t i = 0; i < dither->patterns.actuators; i++)
            dither->squares[mode] += pow(mode_on(dither, mode, 0)[i], 2);
    return 0;
}

struct dither *dither_open(const struct running_loop *loop, struct error *err)
{
    struct dither *dither = calloc(1, sizeof *dither);
    if (!dither) {
        fail_memory(err);
        return NULL;
    }
    dither->loop = loop;
    if (load_modes(dither, err) == 0)
        return dither;
    dither_close(dither);
    return NULL;
}

bool dither_has_mode(const struct dither *dither, size_t mode)
{
    return mode < dither->patterns.count && dither->squares[mode] > 0;
}

static void publish(struct mirror *mirror, const struct array *values)
{
    loan_note_write(mirror->loan);
    elements_convert(writer_begin(mirror->writer), stream_info(mirror->target)->format.type,
                     values->data, values->type, values->count);
    mirror->count = writer_commit(mirror->writer, NULL);
}

static int take_target(struct mirror *mirror, struct error *err)
{
    if (!mirror->target)
        return -1;
    const struct stream_info *info = stream_info(mirror->target);
    if (shape_count(info->format.shape) != mirror->map.count ||
        mirror->base.count != mirror->map.count)
        return fail_input(err, "stream %s does not fit the mirror's %zu actuators", info->name,
                          mirror->map.count);
    if (stream_lock(mirror->target, STREAM_LOCK_DRIVER, err) < 0)
        return -1;
    mirror->writer = writer_open(mirror->target, err);
    if (!mirror->writer)
        return -1;
    publish(mirror, &mirror->base);
    mirror->ours = true;
    mirror->loan = loan_begin(mirror->target, err);
    return mirror->loan ? 0 : -1;
}

static int take_channel(struct mirror *mirror, const char *name, struct error *err)
{
    if (loan_reclaim(NULL, name, err) < 0 ||
        array_load(&mirror->base, stream_location(name).text, NULL, ELEMENT_F32, err) < 0)
        return -1;
    mirror->target = stream_open(NULL, name, err);
    return take_target(mirror, err);
}

static int load_offset(const struct running_loop *loop, struct mirror *mirror, struct error *err)
{
    const char *offset = offset_of(mirror);
    if (!offset)
        return array_create(&mirror->base, mirror->map.shape, ELEMENT_F32, err);
    if (strcmp(offset, mirror->stand_in.text) == 0)
        return fail_runtime(err,
                            "loop %s: %s is %s, so another measurement is running or was killed; "
                            "`aortc reload` or `aortc set` gives it its own offset back",
                            loop->name, mirror->key, offset);
    if (array_load(&mirror->base, offset, NULL, ELEMENT_F32, err) < 0)
        return -1;
    /*
     * The daemon reads an offset's file again when the offset is put back. The file must therefore
     * still hold what is in force, or the mirror would move.
     */
    if (!array_stream_name(offset))
        return steer_check_in_force(NULL, loop->name, mirror->key, offset, &mirror->base,
                                    RUNNING_LOOP_SECONDS, err);
    mirror->offset = stream_open(NULL, array_stream_name(offset), err);
    return mirror->offset ? 0 : -1;
}

static int set_offset(const struct running_loop *loop, const struct mirror *mirror,
                      const char *value, struct error *err)
{
    char *reply = running_loop_ask(loop, STEER_SET, mirror->key, value, err);
    free(reply);
    return reply ? 0 : -1;
}

static int take_offset(const struct running_loop *loop, struct mirror *mirror, struct error *err)
{
    struct stream_name name;
    snprintf(name.text, sizeof name.text, "%.60s_dither%zu", loop->name, mirror->group->unit);
    snprintf(mirror->key, sizeof mirror->key, "%s.offset", mirror->group->path);
    mirror->stand_in = stream_location(name.text);
    if (load_offset(loop, mirror, err) < 0)
        return -1;
    const struct streams_settings *streams = &loop->settings->streams;
    struct stream_options options = {.version = stream_info(mirror->output)->version,
                                     .permissions = (mode_t)streams->permissions,
                                     .group = streams->group};
    struct stream_format format = {ELEMENT_F32, .shape = mirror->base.shape};
    mirror->target = stream_attach(&options, name.text, &format, err);
    return take_target(mirror, err) < 0 ? -1 : set_offset(loop, mirror, mirror->stand_in.text, err);
}

int dither_start(struct dither *dither, struct error *err)
{
    for (size_t i = 0; i < dither->count; i++) {
        struct mirror *mirror = &dither->mirrors[i];
        struct stream_name channel;
        if ((running_loop_poke_channel(mirror->group, &channel)
                 ? take_channel(mirror, channel.text, err)
                 : take_offset(dither->loop, mirror, err)) < 0)
            return -1;
    }
    return 0;
}

/* Puts the mirror's own offset back, unless somebody has set another offset meanwhile. */
static int give_offset_back(const struct running_loop *loop, const struct mirror *mirror,
                            struct error *err)
{
    char *now = running_loop_ask(loop, STEER_GET, mirror->key, NULL, err);
    bool ours = now && strstr(now, mirror->stand_in.text);
    free(now);
    struct status status;
    if (!now &&
        (status_read(NULL, loop->name, &status, NULL) < 0 || status.state != STATUS_STOPPED))
        return -1;
    if (ours && set_offset(loop, mirror, offset_of(mirror) ? offset_of(mirror) : "none", err) < 0)
        return -1;
    stream_remove(NULL, stream_info(mirror->target)->name, NULL);
    return 0;
}

void dither_close(struct dither *dither)
{
    if (!dither)
        return;
    for (struct mirror *mirror = dither->mirrors; mirror < dither->mirrors + dither->count;
         mirror++) {
        struct error why;
        if (mirror->ours)
            publish(mirror, &mirror->base);
        if (mirror->ours && mirror->key[0] && give_offset_back(dither->loop, mirror, &why) < 0)
            log_warning("%s is still %s, which holds a copy of the offset: %s", mirror->key,
                        mirror->stand_in.text, why.text);
        loan_end(mirror->loan);
        writer_close(mirror->writer);
        stream_close(mirror->target);
        stream_close(mirror->offset);
        stream_close(mirror->output);
        array_free(&mirror->base);
        array_free(&mirror->map);
    }
    patterns_free(&dither->patterns);
    free(dither->squares);
    free(dither);
}

/*
 * Follows the offset's stream as the loop would, and so passes over an update that is half written
 * or not finite.
 */
static void follow_offset(struct mirror *mirror)
{
    if (stream_copy(mirror->offset, mirror->map.data, ELEMENT_F32, 0, NULL, NULL) == 0 &&
        array_first_nonfinite(&mirror->map) == mirror->map.count)
        memcpy(mirror->base.f32, mirror->map.f32, mirror->map.count * sizeof(float));
}

int dither_send(struct dither *dither, const size_t *modes, const double *amounts, size_t count,
                struct error *err)
{
    for (struct mirror *mirror = dither->mirrors; mirror < dither->mirrors + dither->count;
         mirror++) {
        if (stream_count(mirror->target) != mirror->count) {
            mirror->ours = mirror->key[0] != '\0';
            return fail_runtime(err, "another program is writing stream %s; leave it to the dither",
                                stream_info(mirror->target)->name);
        }
        if (mirror->offset)
            follow_offset(mirror);
        memcpy(mirror->map.f32, mirror->base.f32, mirror->map.count * sizeof(float));
        for (size_t k = 0; k < count; k++) {
            const float *shape = mode_on(dither, modes[k], mirror->first);
            for (size_t i = 0; i < mirror->map.count; i++)
                mirror->map.f32[i] += (float)amounts[k] * shape[i];
        }
        publish(mirror, &mirror->map);
    }
    return 0;
}

bool dither_read(struct dither *dither, uint64_t origin, const size_t *modes, double *amounts,
                 size_t count)
{
    for (struct mirror *mirror = dither->mirrors; mirror < dither->mirrors + dither->count;
         mirror++) {
        struct stream_mark mark;
        if (stream_copy(mirror->output, mirror->map.data, ELEMENT_F32, 0, &mark, NULL) < 0 ||
            mark.origin_count != origin)
            return false;
    }
    /*
     * If the modes are not orthogonal, the projection on one mode takes in some of the other modes.
     * That does no harm, since those carry none of this mode's dither.
     */
    for (size_t k = 0; k < count; k++) {
        double sum = 0;
        for (const struct mirror *mirror = dither->mirrors;
             mirror < dither->mirrors + dither->count; mirror++) {
            const float *shape = mode_on(dither, modes[k], mirror->first);
            for (size_t i = 0; i < mirror->map.count; i++)
                sum += (double)shape[i] * mirror->map.f32[i];
        }
        amounts[k] = sum / dither->squares[modes[k]];
    }
    return true;
}
