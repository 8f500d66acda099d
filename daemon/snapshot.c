#include "daemon/snapshot.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/control/integrator.h"
#include "lib/util/json.h"

static json_t *arrays_of(const struct arrays *arrays)
{
    json_t *reports = json_object();
    for (const struct named_array *item = arrays->items; item < arrays->items + arrays->count;
         item++)
        if (item->held)
            json_object_set_new(reports, item->key,
                                json_pack("{so so sI}", "location", json_text(item->held->location),
                                          "checksum",
                                          json_sprintf("%016" PRIx64, item->held->checksum), "cnt0",
                                          (json_int_t)item->held->array.stream_count));
    return reports;
}

/* JSON's null unless gains adapt. NULL if memory is short. */
static json_t *gains_of(const struct generation *generation, struct loop *loop)
{
    float *gains = calloc(generation->modes, sizeof *gains);
    if (!gains || !loop_read_adapted_gains(loop, gains)) {
        json_t *none = gains ? json_null() : NULL;
        free(gains);
        return none;
    }
    const struct controller *controller = generation->controller;
    size_t lowered = controller_type(controller)->gains_as_setting(controller, gains);
    json_t *values = json_array();
    for (size_t i = 0; i < generation->modes; i++)
        json_array_append_new(values, json_real(gains[i]));
    free(gains);
    return json_pack("{so sI}", "values", values, "lowered", (json_int_t)lowered);
}

/* A daemon that starts from the saved file has no tuner, so nothing would end a tuner's dither. */
static char *settings_text(const struct generation *generation, bool tuned, struct error *err)
{
    if (!tuned || !integrator_dithers(generation->controller))
        return settings_get(generation->settings, NULL, err);
    struct settings *copy = settings_copy(generation->settings, err);
    char *text = copy && settings_set(copy, "control.dither", "default", NULL, err) == 0
                     ? settings_get(copy, NULL, err)
                     : NULL;
    settings_free(copy);
    return text;
}

/* The settings follow the JSON and are not in it, because a path need not be UTF-8. */
char *snapshot_take(const struct generation *generation, struct loop *loop, bool tuned,
                    struct error *err)
{
    json_t *facts = json_pack("{so so}", "arrays", arrays_of(generation->arrays), "gains",
                              gains_of(generation, loop));
    char *line = json_dumps(facts, JSON_COMPACT), *text = NULL;
    char *settings = settings_text(generation, tuned, err);
    if (settings && (!line || asprintf(&text, "%s\n%s", line, settings) < 0)) {
        (void)fail_memory(err);
        text = NULL;
    }
    json_decref(facts);
    free(line);
    free(settings);
    return text;
}
