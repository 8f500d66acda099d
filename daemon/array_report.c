#include "daemon/array_report.h"

#include <inttypes.h>
#include <string.h>

#include "lib/settings/key.h"
#include "lib/util/json.h"

/* Other requests wait while the values are printed. */
enum { VALUES_MAX = 1 << 16, FLOAT32_DIGITS = 9 };

static json_t *shape_json(struct shape shape)
{
    json_t *sizes = json_array();
    for (size_t axis = 0; axis < shape.axes; axis++)
        json_array_append_new(sizes, json_integer((json_int_t)shape.size[axis]));
    return sizes;
}

static json_t *values_json(const struct array *array)
{
    json_t *values = json_array();
    for (size_t i = 0; i < array->count; i++) {
        if (json_array_append_new(values, json_finite(array->f32[i])) < 0) {
            json_decref(values);
            return NULL;
        }
    }
    return values;
}

static json_t *report_json(const struct named_array *item, bool with_values)
{
    const struct held_array *held = item->held;
    bool takes_list = item->option->type != OPTION_ARRAY;
    if (!held)
        return json_pack("{sb sn}", "takes_list", takes_list, "location");
    char checksum[17];
    snprintf(checksum, sizeof checksum, "%016" PRIx64, held->checksum);
    return json_pack("{sb so so ss so}", "takes_list", takes_list, "location",
                     json_text(held->location), "shape", shape_json(held->array.shape), "checksum",
                     checksum, "values", with_values ? values_json(&held->array) : json_null());
}

static const struct named_array *find(const struct settings *settings, const struct arrays *arrays,
                                      const struct steer_request *request, struct error *err)
{
    struct key key;
    if (key_parse(settings, request->key, &key, err) < 0)
        return NULL;
    const struct named_array *item = key.ranged ? NULL : arrays_find(arrays, key.setting.key);
    if (!item)
        (void)fail_input(err, "%s cannot name an array", request->key);
    else if (request->value && strcmp(request->value, "values") != 0)
        (void)fail_input(err, "after its key, array takes only the word 'values'");
    else if (request->value && item->held && item->held->array.count > VALUES_MAX)
        (void)fail_input(err, "%s has more than %d values; read them from %s", item->key,
                         VALUES_MAX, item->held->location);
    else
        return item;
    return NULL;
}

char *array_report(const struct settings *settings, const struct arrays *arrays,
                   const struct steer_request *request, struct error *err)
{
    const struct named_array *item = find(settings, arrays, request, err);
    if (!item)
        return NULL;
    json_t *report = report_json(item, request->value != NULL);
    char *text = json_dumps(report, JSON_COMPACT | JSON_REAL_PRECISION(FLOAT32_DIGITS));
    json_decref(report);
    if (!text)
        (void)fail_memory(err);
    return text;
}
