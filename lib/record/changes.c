#include "lib/record/changes.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#include "lib/record/format.h"

static int need_file(const struct changes *changes, const char *ending, FILE **file,
                     struct error *err)
{
    if (*file)
        return 0;
    char path[PATH_MAX + sizeof CHANGES_LINES];
    snprintf(path, sizeof path, "%s%s", changes->stem, ending);
    *file = fopen(path, "re");
    return *file ? 0 : fail_errno(err, ERROR_INPUT, "%s", path);
}

static int fail_damaged(const struct changes *changes, const char *ending, struct error *err)
{
    return fail_input(err, "%s%s is damaged at change %" PRId64, changes->stem, ending,
                      changes->count);
}

static int read_values(struct changes *changes, json_t *place, struct array *array,
                       struct error *err)
{
    json_int_t offset, checksum;
    json_t *sizes;
    if (json_unpack(place, "{s:I, s:o, s:I}", "offset", &offset, "shape", &sizes, "crc32",
                    &checksum) < 0)
        return fail_damaged(changes, CHANGES_LINES, err);
    struct shape shape = {json_array_size(sizes), {1, 1, 1}};
    for (size_t axis = 0; axis < shape.axes && axis < SHAPE_MAX_AXES; axis++)
        shape.size[axis] = (size_t)json_integer_value(json_array_get(sizes, axis));
    if (shape_check(shape, NULL) < 0)
        return fail_damaged(changes, CHANGES_LINES, err);
    if (need_file(changes, CHANGES_VALUES, &changes->values, err) < 0)
        return -1;
    struct stat status;
    size_t bytes = shape_count(shape) * sizeof(float);
    if (fstat(fileno(changes->values), &status) < 0 || bytes > (size_t)status.st_size)
        return fail_damaged(changes, CHANGES_VALUES, err);
    if (array_create(array, shape, ELEMENT_F32, err) < 0)
        return -1;
    if (fseeko(changes->values, offset, SEEK_SET) == 0 &&
        fread(array->data, 1, bytes, changes->values) == bytes &&
        (json_int_t)crc32_z(0, array->data, bytes) == checksum)
        return 0;
    array_free(array);
    return fail_damaged(changes, CHANGES_VALUES, err);
}

/* NULL when memory is short. */
static struct named_array *item_for(struct changes *changes, const char *key)
{
    for (size_t i = 0; i < changes->array_count; i++)
        if (strcmp(changes->arrays[i].key, key) == 0)
            return &changes->arrays[i];
    struct named_array *items =
        reallocarray(changes->arrays, changes->array_count + 1, sizeof *items);
    if (!items)
        return NULL;
    changes->arrays = items;
    struct named_array *item = &items[changes->array_count++];
    *item = (struct named_array){0};
    snprintf(item->key, sizeof item->key, "%s", key);
    return item;
}

static int read_array(struct changes *changes, const char *key, json_t *place, struct error *err)
{
    char location[PATH_MAX + sizeof CHANGES_VALUES];
    snprintf(location, sizeof location, "%s" CHANGES_VALUES, changes->stem);
    struct named_array *item = item_for(changes, key);
    struct array array;
    if ((item ? read_values(changes, place, &array, err) : fail_memory(err)) < 0)
        return -1;
    held_array_release(item->held);
    item->held = held_array_adopt(&array, location, err);
    return item->held ? 0 : -1;
}

static int take_line(struct changes *changes, json_t *line, struct error *err)
{
    const char *key, *settings = json_string_value(json_object_get(line, "settings"));
    json_t *place, *state = json_object_get(line, "state");
    changes->zeroed = json_is_true(json_object_get(line, "zeroed"));
    changes->generation = json_integer_value(json_object_get(line, "generation"));
    changes->new_generation = json_object_get(line, "arrays");
    array_free(&changes->state);
    if (state && read_values(changes, state, &changes->state, err) < 0)
        return -1;
    json_object_foreach(json_object_get(line, "arrays"), key,
                        place) if (read_array(changes, key, place, err) < 0) return -1;
    return settings ? settings_set_text(&changes->settings, settings, err) : 0;
}

int changes_read_line(struct changes *changes, struct error *err)
{
    if (need_file(changes, CHANGES_LINES, &changes->lines, err) < 0)
        return -1;
    changes->count++;
    json_t *line = json_loadf(changes->lines, JSON_DISABLE_EOF_CHECK, NULL);
    int result = json_is_object(line) ? take_line(changes, line, err)
                                      : fail_damaged(changes, CHANGES_LINES, err);
    json_decref(line);
    return result;
}

void changes_close(struct changes *changes)
{
    if (changes->lines)
        fclose(changes->lines);
    if (changes->values)
        fclose(changes->values);
    for (size_t i = 0; i < changes->array_count; i++)
        held_array_release(changes->arrays[i].held);
    free(changes->arrays);
    free(changes->settings);
    array_free(&changes->state);
    memset(changes, 0, sizeof *changes);
}
