#include "daemon/factor_streams.h"

#include <sys/stat.h>

#include "daemon/own_streams.h"
#include "daemon/stream_version.h"
#include "lib/io/location.h"
#include "lib/util/log.h"
#include "shm/writer.h"

/* NULL unless the setting names such a stream. */
static const char *name_of(const struct setting *setting)
{
    bool optional = setting->group->kind->role == ROLE_CONTROLLER &&
                    setting->option->type == OPTION_PER_MODE && setting_array(setting) &&
                    array_is_optional(*option_array(setting->option, setting->field));
    return optional ? array_stream_name(setting_array(setting)) : NULL;
}

bool factor_stream_is_stale(const struct settings *settings, const struct setting *setting,
                            size_t modes)
{
    const char *name = name_of(setting);
    struct array array;
    if (!name || !own_stream_is_stale(settings, name, shape_2d(modes, 1)) ||
        array_load(&array, setting_array(setting), settings->streams.directory, ELEMENT_F32,
                   &(struct error){0}) < 0)
        return false;
    bool neutral = true;
    for (size_t i = 0; i < array.count; i++)
        neutral &= array.f32[i] == (float)setting->option->neutral;
    array_free(&array);
    return neutral;
}

static int fill(struct stream *stream, size_t count, float value, struct error *err)
{
    struct writer *writer = writer_open(stream, err);
    if (!writer)
        return -1;
    float *values = writer_begin(writer);
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    writer_commit(writer, NULL);
    writer_close(writer);
    return 0;
}

/* Zeros are left unwritten, so that the loop does not read such a stream on every frame. */
static int make(const struct settings *settings, const char *name, size_t modes, float neutral,
                struct error *err)
{
    struct stream_options options = stream_options_for(settings);
    struct stream_format format = {ELEMENT_F32, shape_2d(modes, 1),
                                   .keywords = STREAM_CACAO_KEYWORDS};
    struct stream *stream = stream_create(&options, name, &format, err);
    if (!stream)
        return -1;
    own_stream_mark(stream, settings);
    int result = neutral != 0 ? fill(stream, modes, neutral, err) : 0;
    stream_close(stream);
    return result;
}

/* A link whose stream is yet to come is its maker's business. */
static bool name_is_free(const char *directory, const char *name)
{
    char path[PATH_MAX];
    return stream_path(path, directory, name, NULL) == 0 && lstat(path, &(struct stat){0}) < 0;
}

int factor_streams_make(const struct settings *settings, const struct arrays *arrays, size_t modes,
                        struct array_set *made, struct error *err)
{
    for (struct setting setting = {0}; settings_next(settings, &setting);) {
        const char *name = name_of(&setting);
        if (!name || !(name_is_free(settings->streams.directory, name) ||
                       factor_stream_is_stale(settings, &setting, modes)))
            continue;
        if (make(settings, name, modes, (float)setting.option->neutral, err) < 0)
            return fail_prefix(err, "%s", setting.key);
        log_info("%s: made stream %s, with %zu values of %g", setting.key, name, modes,
                 setting.option->neutral);
        made->has[arrays_find(arrays, setting.key) - arrays->items] = true;
    }
    return 0;
}
