#include "lib/settings/mode_values.h"

#include "lib/io/array.h"

int mode_values_load(const struct setting *setting, const char *directory, size_t modes,
                     float *values, struct error *err)
{
    const struct per_mode *value = setting->field;
    struct array array = {0};
    int result = value->array ? array_load(&array, value->array, directory, ELEMENT_F32, err) : 0;
    if (result == 0)
        result = per_mode_expand(value, setting->option, setting->key, array.f32, array.count,
                                 modes, values, err);
    array_free(&array);
    return result;
}
