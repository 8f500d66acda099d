#include "lib/steer/save.h"
#include "lib/pipeline/arrays.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/io/array.h"
#include "lib/settings/settings.h"
#include "lib/steer/client.h"
#include "lib/util/file.h"

/* Python's Loop.set passes an array in a stream with such a name, which its next call deletes. */
#define PYTHON_STREAMS "*_loaded_????????"

struct saving {
    const struct save_request *request;
    char folder[PATH_MAX];
    FILE *notes;
    struct error *err;
};

static char *ask(const struct saving *saving, enum steer_verb verb, const char *key)
{
    const struct save_request *request = saving->request;
    return steer_send(request->directory, request->name,
                      &(struct steer_request){.verb = verb, .key = key}, request->seconds,
                      saving->err);
}

int steer_check_in_force(const char *directory, const char *name, const char *key,
                         const char *location, const struct array *array, double seconds,
                         struct error *err)
{
    char *reply =
        steer_send(directory, name, &(struct steer_request){STEER_ARRAY, .key = key}, seconds, err);
    if (!reply)
        return -1;
    json_t *report = json_loads(reply, 0, NULL);
    const char *in_force = json_string_value(json_object_get(report, "checksum"));
    bool same = in_force && strtoull(in_force, NULL, 16) == array_checksum(array);
    json_decref(report);
    free(reply);
    return same ? 0
                : fail_runtime(err,
                               "%s no longer holds the array that is in force; put that back, or "
                               "load the new one with `aortc set`",
                               location);
}

/* Points `location` at the copy, by a path that is relative to the settings file. */
static int write_copy(const struct saving *saving, const char *key, const struct array *array,
                      const char *checksum, char **location)
{
    const size_t *size = array->shape.size;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s-%s-%zux%zux%zu.fits", saving->folder, key, checksum,
                 size[0], size[1], size[2]) >= PATH_MAX)
        return fail_input(saving->err, "the path %.100s... is too long", saving->folder);
    if (mkdir(saving->folder, 0777) < 0 && errno != EEXIST)
        return fail_errno(saving->err, ERROR_RUNTIME, "cannot make %s", saving->folder);
    struct fits_keyword source = {"SOURCE", FITS_TEXT, .text = *location};
    if (array_save(array, path, &(struct array_saving){.keywords = &source, .keyword_count = 1},
                   saving->err) < 0)
        return -1;
    const char *slash = strrchr(saving->folder, '/');
    char relative[PATH_MAX + 2];
    snprintf(relative, sizeof relative, "./%s", path + (slash ? slash + 1 - saving->folder : 0));
    return settings_set_text(location, relative, saving->err);
}

static int copy_array(const struct saving *saving, const struct setting *setting)
{
    char **location = option_array(setting->option, setting->field);
    if (array_is_absent(*location, saving->request->directory))
        return 0;
    const char *source = array_location(*location), *stream = array_stream_name(source);
    bool followed = stream && fnmatch(PYTHON_STREAMS, stream, 0) != 0;
    if (followed && (saving->request->keep_streams || setting->option->first_element))
        return 0;
    if (followed)
        fprintf(saving->notes, "%s is saved as a copy, and will not follow %s\n", setting->key,
                *location);
    struct array array;
    if (array_load(&array, source, saving->request->directory, ELEMENT_F32, saving->err) < 0)
        return -1;
    char checksum[17];
    snprintf(checksum, sizeof checksum, "%016" PRIx64, array_checksum(&array));
    /* A stream of offsets or gains may change on every frame, and its newest values will do. */
    int result =
        followed && (setting->option->sampled || setting->option->type != OPTION_ARRAY)
            ? 0
            : steer_check_in_force(saving->request->directory, saving->request->name, setting->key,
                                   source, &array, saving->request->seconds, saving->err);
    if (result == 0)
        result = write_copy(saving, setting->key, &array, checksum, location);
    array_free(&array);
    return result;
}

static int save(const struct saving *saving)
{
    const char *path = saving->request->path;
    char *text = file_check_writable(path, saving->err) < 0 ? NULL : ask(saving, STEER_GET, NULL);
    struct settings *settings = text ? settings_parse(text, strlen(text), path, saving->err) : NULL;
    free(text);
    if (!settings)
        return -1;
    int result = 0;
    for (struct setting setting = {0}; result == 0 && settings_next(settings, &setting);)
        if (setting_array(&setting) && copy_array(saving, &setting) < 0)
            result = fail_prefix(saving->err, "%s", setting.key);
    if (result == 0)
        result = settings_save(settings, path, saving->err);
    settings_free(settings);
    return result;
}

char *steer_save(const struct save_request *request, struct error *err)
{
    char *notes = NULL;
    size_t length;
    struct saving saving = {request, .notes = open_memstream(&notes, &length), .err = err};
    bool in_here = !strchr(request->path, '/');
    snprintf(saving.folder, sizeof saving.folder, "%s%s.arrays", in_here ? "./" : "",
             request->path);
    int result = saving.notes ? save(&saving) : fail_memory(err);
    if (saving.notes && fclose(saving.notes) != 0)
        result = fail_memory(err);
    if (result == 0)
        return notes;
    free(notes);
    return NULL;
}
