/* A status as JSON. */
#include "lib/util/json.h"
#include "lib/status/fields.h"
#include "lib/status/report.h"

static json_t *histogram_json(const uint64_t *bins)
{
    json_t *list = json_array();
    for (size_t bin = 0; bin < LATENCY_BINS; bin++)
        if (bins[bin])
            list = json_with_item(list, json_pack("{sf sf sI}", "from_us", latency_bin_edge(bin),
                                                  "to_us", latency_bin_edge(bin + 1), "frames",
                                                  (json_int_t)bins[bin]));
    return list;
}

static json_t *value_json(const struct status_field *field, const struct status *status,
                          size_t entry)
{
    const void *value = field_value(field, status, entry);
    if (field->type == FIELD_BINS)
        return histogram_json(value);
    double number = field_number(field, status, entry);
    if (field->words)
        return json_string(field->words[(size_t)number]);
    if (field->names_stage)
        return json_text(status->stages[(size_t)number].name);
    switch (field->type) {
    case FIELD_FLAG:
        return json_boolean(number > 0);
    case FIELD_REAL:
        return json_finite(number);
    case FIELD_TEXT:
        return json_text(number > 0 ? value : NULL);
    default:
        return json_integer((json_int_t)number);
    }
}

/* Adds the fields of one entry to `object`. The histogram is left out, since it stands apart. */
static json_t *with_fields(json_t *object, const struct status *status, enum field_owner owner,
                           size_t entry)
{
    EACH_FIELD (field)
        if (field->owner == owner && field_key(field) && field->type != FIELD_BINS)
            object = json_with_member(object, field_key(field), value_json(field, status, entry));
    return object;
}

static json_t *owner_json(const struct status *status, enum field_owner owner)
{
    if (status_owners[owner].capacity == 1)
        return with_fields(json_object(), status, owner, 0);
    json_t *list = json_array();
    for (size_t entry = 0; entry < status_entry_count(status, owner); entry++)
        list = json_with_item(list, with_fields(json_object(), status, owner, entry));
    return list;
}

json_t *status_json(const char *name, const struct status *status)
{
    json_t *report = json_with_member(json_object(), "name", json_text(name));
    report = with_fields(report, status, OWNER_LOOP, 0);
    for (enum field_owner owner = 0; owner < OWNERS; owner++)
        if (status_owners[owner].key)
            report = json_with_member(report, status_owners[owner].key, owner_json(status, owner));
    EACH_FIELD (field)
        if (field->type == FIELD_BINS)
            report = json_with_member(report, field_key(field), value_json(field, status, 0));
    return report;
}
