#include "lib/util/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    char *copy = string ? NULL : strdup(text);
    if (!copy)
        return string;
    for (char *c = copy; *c; c++)
        if ((unsigned char)*c > 0x7f)
            *c = '?';
    string = json_string(copy);
    free(copy);
    return string;
}

json_t *json_finite(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_with_member(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *json_with_item(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

int json_print(json_t *report, struct error *err)
{
    if (!report)
        return fail_memory(err);
    int result = json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    json_decref(report);
    if (result < 0 || putchar('\n') == EOF)
        return fail_errno(err, ERROR_RUNTIME, "standard output");
    return 0;
}
