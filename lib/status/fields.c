#include "lib/status/fields.h"

#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "lib/stages/released.h"

struct fixed_stage {
#define FIXED_STAGE_FIELD STATUS_MEMBER
#include "lib/status/fields.def"
};

struct fixed_device {
#define FIXED_DEVICE_FIELD STATUS_MEMBER
#include "lib/status/fields.def"
};

/* The stream also sums up the stages by their kind, at the five places of lib/stages/released.h. */
struct fixed_places {
    struct fixed_stage stages[RELEASED_STAGES];
    struct fixed_device devices[STATUS_DEVICES_MAX];
};

#define MEMBER(holder, member) (((struct holder *)0)->member)
#define ARRAY(holder, array)                                                         \
    .offset = offsetof(struct holder, array), .size = sizeof *MEMBER(holder, array), \
    .capacity = COUNT_OF(MEMBER(holder, array))
#define LIST(array, count) ARRAY(status, array), .count_offset = offsetof(struct status, count)

const struct status_owner status_owners[OWNERS] = {
    [OWNER_LOOP] = {NULL, "", .capacity = 1},
    [OWNER_LATENCY] = {"latency_us", "latency_us.", offsetof(struct status, latency),
                       .capacity = 1},
    [OWNER_SENSOR] = {"sensors", "sensors.", LIST(sensors, sensor_count)},
    [OWNER_MIRROR] = {"mirrors", "mirrors.", LIST(mirrors, mirror_count)},
    [OWNER_STAGE] = {"stages", "all_stages.", LIST(stages, stage_count)},
    [OWNER_DEVICE] = {"devices", "devices.", LIST(devices, device_count)},
    [OWNER_WORST] = {"worst_modes", "worst_modes.", LIST(worst, worst_count)},
    [OWNER_FIXED_STAGE] = {NULL, "stages.", ARRAY(fixed_places, stages)},
    [OWNER_FIXED_DEVICE] = {NULL, "devices.", ARRAY(fixed_places, devices)},
};

/* clang-format off */
#define TYPE_OF(value)                                                                   \
    _Generic(value, bool: FIELD_FLAG, enum status_state: FIELD_STATE, uint64_t: FIELD_COUNT, \
             double: FIELD_REAL, char *: FIELD_TEXT, uint64_t *: FIELD_BINS)
/* clang-format on */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define ROW(whose, holder, c_type, name, ...) \
    {.owner = (whose),                        \
     .type = TYPE_OF(MEMBER(holder, name)),   \
     .member = #name,                         \
     .offset = offsetof(struct holder, name), \
     .size = sizeof(c_type),                  \
     .help = __VA_ARGS__},

const struct status_field status_fields[] = {
#define LOOP_FIELD(...) ROW(OWNER_LOOP, status, __VA_ARGS__)
#define LATENCY_FIELD(...) ROW(OWNER_LATENCY, latency, __VA_ARGS__)
#define SENSOR_FIELD(...) ROW(OWNER_SENSOR, sensor_status, __VA_ARGS__)
#define MIRROR_FIELD(...) ROW(OWNER_MIRROR, mirror_status, __VA_ARGS__)
#define STAGE_FIELD(...) ROW(OWNER_STAGE, stage_status, __VA_ARGS__)
#define DEVICE_FIELD(...) ROW(OWNER_DEVICE, device_status, __VA_ARGS__)
#define WORST_FIELD(...) ROW(OWNER_WORST, mode_residual, __VA_ARGS__)
#define FIXED_STAGE_FIELD(...) ROW(OWNER_FIXED_STAGE, fixed_stage, __VA_ARGS__)
#define FIXED_DEVICE_FIELD(...) ROW(OWNER_FIXED_DEVICE, fixed_device, __VA_ARGS__)
#include "lib/status/fields.def"
    {0},
};

static bool is_fixed(const struct status_field *field)
{
    return field->owner >= OWNER_FIXED_STAGE;
}

const char *field_stream_name(const struct status_field *field, char name[FIELD_NAME_SIZE])
{
    if (field->stream_name)
        snprintf(name, FIELD_NAME_SIZE, "%s", field->stream_name);
    else
        snprintf(name, FIELD_NAME_SIZE, "%s%s", status_owners[field->owner].prefix, field->member);
    return name;
}

const char *field_key(const struct status_field *field)
{
    if (field->stream_only || is_fixed(field))
        return NULL;
    return field->key ? field->key : field->member;
}

/* How many elements one value takes. */
static size_t width_of(const struct status_field *field)
{
    return field->type == FIELD_TEXT ? field->size : field->type == FIELD_BINS ? LATENCY_BINS : 1;
}

size_t field_element_count(const struct status_field *field)
{
    return width_of(field) * status_owners[field->owner].capacity;
}

size_t status_element_count(void)
{
    size_t count = 1;
    EACH_FIELD (field)
        count += field_element_count(field);
    return count;
}

size_t status_entry_count(const struct status *status, enum field_owner owner)
{
    if (status_owners[owner].capacity == 1)
        return 1;
    return *(const uint64_t *)((const char *)status + status_owners[owner].count_offset);
}

/* In struct status, or for a fixed field in struct fixed_places. */
static size_t offset_of(const struct status_field *field, size_t entry)
{
    const struct status_owner *owner = &status_owners[field->owner];
    return owner->offset + entry * owner->size + field->offset;
}

const void *field_value(const struct status_field *field, const struct status *status, size_t entry)
{
    return (const char *)status + offset_of(field, entry);
}

static double number_of(enum field_type type, const void *value)
{
    switch (type) {
    case FIELD_FLAG:
        return *(const bool *)value;
    case FIELD_STATE:
        return *(const enum status_state *)value;
    case FIELD_REAL:
        return *(const double *)value;
    case FIELD_TEXT:
        return *(const char *)value != '\0';
    default:
        return (double)*(const uint64_t *)value;
    }
}

double field_number(const struct status_field *field, const struct status *status, size_t entry)
{
    return number_of(field->type, field_value(field, status, entry));
}

void status_clear_live_fields(struct status *status)
{
    EACH_FIELD (field)
        for (size_t entry = 0; field->live && entry < status_owners[field->owner].capacity; entry++)
            memset((char *)status + offset_of(field, entry), 0, field->size);
}

/* The place of the stage's kind, whichever sensor or mirror the stage belongs to; or -1. */
static int fixed_place(const struct stage_status *stage)
{
    if (stage_status_mirror(stage))
        return released_stage("project");
    return released_stage(stage_status_sensor(stage) ? strrchr(stage->name, '.') + 1 : stage->name);
}

/* A band of a stage that has no fixed place counts as one of `project`. */
static void fill_fixed_places(const struct status *status, struct fixed_places *fixed)
{
    for (const struct stage_status *stage = status->stages;
         stage < status->stages + status->stage_count; stage++) {
        int place = fixed_place(stage);
        if (place < 0)
            continue;
        if (!fixed->stages[place].present)
            memcpy(fixed->stages[place].output, stage->output, STATUS_NAME_SIZE);
        fixed->stages[place].present = true;
        fixed->stages[place].time_us += stage->time_us;
    }
    for (size_t i = 0; i < status->device_count; i++) {
        int place = fixed_place(&status->stages[status->devices[i].stage]);
        struct fixed_device *device = &fixed->devices[i];
        device->stage = (uint64_t)(place < 0 ? released_stage("project") : place);
        snprintf(device->name, sizeof device->name, "%s", status->devices[i].name);
    }
}

static void encode_value(const struct status_field *field, const void *value, double *elements)
{
    if (field->type == FIELD_TEXT) {
        size_t length = strnlen(value, field->size - 1);
        for (size_t i = 0; i < field->size; i++)
            elements[i] = i < length ? ((const unsigned char *)value)[i] : 0;
    } else if (field->type == FIELD_BINS) {
        for (size_t i = 0; i < LATENCY_BINS; i++)
            elements[i] = (double)((const uint64_t *)value)[i];
    } else {
        *elements = number_of(field->type, value);
    }
}

void status_encode(const struct status *status, double *elements)
{
    struct fixed_places fixed = {0};
    fill_fixed_places(status, &fixed);
    *elements++ = STATUS_FORMAT;
    EACH_FIELD (field) {
        const char *holder = is_fixed(field) ? (const char *)&fixed : (const char *)status;
        for (size_t entry = 0; entry < status_owners[field->owner].capacity; entry++) {
            encode_value(field, holder + offset_of(field, entry), elements);
            elements += width_of(field);
        }
    }
}

static uint64_t whole(double element, uint64_t most)
{
    return element > 0 ? (uint64_t)fmin(element, most ? (double)most : 0x1p53) : 0;
}

static void decode_value(const struct status_field *field, const double *elements, void *value)
{
    if (field->type == FIELD_FLAG) {
        *(bool *)value = *elements > 0;
    } else if (field->type == FIELD_STATE) {
        *(enum status_state *)value = (enum status_state)whole(*elements, field->most);
    } else if (field->type == FIELD_REAL) {
        *(double *)value = *elements;
    } else if (field->type == FIELD_TEXT) {
        /* The text goes to terminals, so no control character is let through. */
        for (size_t i = 0; i + 1 < field->size && elements[i] >= 1; i++) {
            uint64_t byte = whole(elements[i], 0xff);
            ((unsigned char *)value)[i] = byte < ' ' || byte == 0x7f ? '?' : (unsigned char)byte;
        }
    } else {
        for (size_t i = 0; i < width_of(field); i++)
            ((uint64_t *)value)[i] = whole(elements[i], field->most);
    }
}

void status_decode(const double *elements, size_t count, struct status *status)
{
    memset(status, 0, sizeof *status);
    size_t first = 1;
    EACH_FIELD (field) {
        size_t entries = is_fixed(field) ? 0 : status_owners[field->owner].capacity;
        for (size_t entry = 0; entry < entries; entry++) {
            size_t at = first + entry * width_of(field);
            void *value = (char *)status + offset_of(field, entry);
            if (at + width_of(field) <= count)
                decode_value(field, elements + at, value);
            else if (field->type == FIELD_REAL)
                *(double *)value = NAN;
        }
        first += field_element_count(field);
    }
}
