#include "lib/device/card_sensor.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/spin_deadline.h"
#include "lib/device/task_list.h"

/* Far beyond any time slice of a shared card. The first order also starts the kernel. */
#define ORDER_LIMIT_NS (250 * NS_PER_MS)
#define FIRST_ORDER_LIMIT_NS (5 * NS_PER_S)

/* So many bytes of reports are asked for ahead, so that their cache misses overlap. */
enum { BYTES_AHEAD = 24 * CACHE_LINE };

/* The reports of one role that an order is still to bring. */
struct awaited {
    size_t next_task, end_task;
    const char *asked; /* the end of what has been prefetched */
};

struct card_sensor {
    struct sensor_engine *engine;
    struct task_list list;
    size_t pixels, slices;
    void *card_memory, *host_memory;
    struct sensor_on_card arrays;
    const struct sensor_on_card *on_card;
    float *staging;
    bool has_gaps, has_reference;
    uint64_t reference_version;

    struct sensor_order order;
    struct awaited awaited[TEAM_ROLES];
    struct spin_deadline deadline;
    struct card_findings findings;
    struct window_report *windows;
};

/* Loading. */

static void *carve(char *memory, size_t *used, size_t count, size_t size)
{
    size_t start = *used;
    *used += round_up(count * size, 256);
    return memory && count > 0 ? memory + start : NULL;
}

static size_t pattern_count(const struct card_sensor *sensor, const struct sensor_view *view)
{
    return sensor->arrays.own_patterns ? view->window_count : sensor->arrays.pattern_floats > 0;
}

/* These two place the arrays in one allocation, and return its size. `memory` may be NULL. */
static size_t place_on_card(struct card_sensor *sensor, const struct sensor_view *view,
                            char *memory)
{
    struct sensor_on_card *arrays = &sensor->arrays;
    size_t used = 0, patterns = pattern_count(sensor, view);
    size_t shifts = view->correlates ? patterns * search_shifts(view->search) : 0;
    sensor->on_card =
        carve(memory, &used, 1, sizeof *arrays + sensor->list.count * sizeof(struct sensor_task));
    arrays->windows = carve(memory, &used, view->window_count, sizeof *arrays->windows);
    arrays->patterns = carve(memory, &used, patterns * arrays->pattern_floats, sizeof(float));
    arrays->shifts = carve(memory, &used, shifts, sizeof *arrays->shifts);
    arrays->dark = carve(memory, &used, view->pixels + BLOCK_PIXELS, sizeof(float));
    arrays->weight = carve(memory, &used, view->pixels + BLOCK_PIXELS, sizeof(float));
    arrays->tickets = carve(memory, &used, sensor->list.blocks, sizeof(uint32_t));
    arrays->image = carve(memory, &used, view->pixels, sizeof(float));
    arrays->reference =
        carve(memory, &used, view->has_reference ? view->pixels + BLOCK_PIXELS : 0, sizeof(float));
    return used;
}

static size_t place_on_host(struct card_sensor *sensor, const struct sensor_view *view,
                            char *memory)
{
    struct sensor_on_card *arrays = &sensor->arrays;
    size_t used = 0, excerpt = divide_up(view->pixels, BLOCK_LANES * view->excerpt_gap);
    arrays->block_reports = carve(memory, &used, sensor->list.blocks, sizeof(struct block_report));
    arrays->window_reports = carve(memory, &used, view->window_count, sizeof(struct window_report));
    arrays->excerpt = carve(memory, &used, excerpt * BLOCK_LANES, sizeof(float));
    sensor->staging = carve(memory, &used, view->pixels + 2 * BLOCK_LANES, sizeof(float));
    return used;
}

/* Where in `copy`, a copy of the card's allocation, an array of that allocation lies. */
static void *in_copy(const struct card_sensor *sensor, char *copy, const void *on_card)
{
    return copy + ((const char *)on_card - (const char *)sensor->card_memory);
}

static bool fill_patterns(const struct card_sensor *sensor, const struct sensor_view *view,
                          char *copy)
{
    const struct sensor_on_card *arrays = &sensor->arrays;
    for (size_t i = 0; i < pattern_count(sensor, view); i++) {
        float *pattern = in_copy(sensor, copy, arrays->patterns + i * arrays->pattern_floats);
        if (!view->correlates) {
            memcpy(pattern, view->windows[i].pattern,
                   (size_t)view->search.width * (size_t)view->search.height * sizeof(float));
            continue;
        }
        size_t count = search_shifts(view->search);
        struct template_shift *shifts = in_copy(sensor, copy, arrays->shifts + i * count);
        if (!template_prepare(view->search, view->windows[i].pattern, pattern, shifts))
            return false;
        float *facts = pattern + search_bordered_area(view->search);
        for (size_t place = 0; place < count; place++) {
            *facts++ = shifts[place].mean;
            *facts++ = shifts[place].scales[SHIFT_ITSELF];
        }
    }
    return true;
}

static bool fill_copy(const struct card_sensor *sensor, const struct sensor_view *view, char *copy)
{
    const struct sensor_on_card *arrays = &sensor->arrays;
    memcpy(in_copy(sensor, copy, sensor->on_card), arrays, sizeof *arrays);
    memcpy(in_copy(sensor, copy, sensor->on_card + 1), sensor->list.tasks,
           sensor->list.count * sizeof *sensor->list.tasks);
    struct card_window *windows = in_copy(sensor, copy, arrays->windows);
    for (size_t i = 0; i < view->window_count; i++)
        windows[i] = (struct card_window){view->windows[i].corner, view->windows[i].threshold};
    float *dark = in_copy(sensor, copy, arrays->dark);
    float *weight = in_copy(sensor, copy, arrays->weight);
    for (size_t i = 0; i < view->pixels; i++) {
        bool kept = !view->kept_bits || view->kept_bits[i / BLOCK_LANES] >> i % BLOCK_LANES & 1;
        dark[i] = !kept ? NAN : view->dark ? view->dark[i] : 0;
        weight[i] = view->weight ? view->weight[i] : 1;
    }
    return fill_patterns(sensor, view, copy);
}

static int load(struct card_sensor *sensor, const struct sensor_view *view, struct error *err)
{
    const struct sensor_backend *backend = sensor->engine->backend;
    void *engine = sensor->engine->handle;
    sensor->windows = buffer_alloc(view->window_count, sizeof *sensor->windows);
    if (!sensor->windows || !task_list_make(&sensor->list, view, sensor->engine->teams))
        return fail_memory(err);
    size_t bytes = place_on_card(sensor, view, NULL),
           host_bytes = place_on_host(sensor, view, NULL);
    sensor->card_memory = backend->take(engine, bytes, false, err);
    sensor->host_memory = sensor->card_memory ? backend->take(engine, host_bytes, true, err) : NULL;
    if (!sensor->host_memory)
        return -1;
    place_on_card(sensor, view, sensor->card_memory);
    place_on_host(sensor, view, sensor->host_memory);
    memset(sensor->host_memory, 0, host_bytes);
    memset(sensor->host_memory, UNSET_BYTE,
           (size_t)((char *)sensor->arrays.excerpt - (char *)sensor->host_memory));
    char *copy = calloc(bytes, 1);
    int result = copy && fill_copy(sensor, view, copy)
                     ? backend->upload(engine, sensor->card_memory, copy, bytes, err)
                     : fail_memory(err);
    free(copy);
    return result;
}

struct card_sensor *card_sensor_load(struct sensor_engine *engine, const struct sensor_view *view,
                                     struct error *err)
{
    struct card_sensor *sensor = buffer_alloc(1, sizeof *sensor);
    if (!sensor) {
        (void)fail_memory(err);
        return NULL;
    }
    *sensor = (struct card_sensor){.engine = engine,
                                   .pixels = view->pixels,
                                   .slices = view->slices,
                                   .arrays = sensor_sizes(view)};
    if (load(sensor, view, err) < 0) {
        card_sensor_unload(sensor);
        return NULL;
    }
    /* No task fetches the groups of a frame in slices whose pixels are all dropped. */
    size_t fetched = 0;
    for (size_t i = 0; i < sensor->list.blocks; i++)
        fetched += sensor->list.tasks[i].count;
    sensor->has_gaps = fetched < view->pixels;
    sensor->findings.windows = sensor->windows;
    sensor->findings.excerpt = sensor->arrays.excerpt;
    return sensor;
}

void card_sensor_unload(struct card_sensor *sensor)
{
    if (!sensor)
        return;
    sensor->engine->backend->give_back(sensor->engine->handle, sensor->card_memory);
    sensor->engine->backend->give_back(sensor->engine->handle, sensor->host_memory);
    task_list_release(&sensor->list);
    free(sensor->windows);
    free(sensor);
}

const struct card_findings *card_sensor_findings(const struct card_sensor *sensor)
{
    return &sensor->findings;
}

float *card_sensor_staging(const struct card_sensor *sensor)
{
    return sensor->staging;
}

/* Orders. */

static void send(struct card_sensor *sensor, struct sensor_order order, size_t first_slice,
                 size_t end_slice)
{
    struct sensor_engine *engine = sensor->engine;
    order.sensor = sensor->on_card;
    order.ticket = sensor->order.ticket;
    order.block_team = (uint32_t)engine->next_team[FOR_BLOCKS];
    order.window_team = (uint32_t)engine->next_team[FOR_WINDOWS];
    order.subtracts_reference = order.final && sensor->arrays.reference;
    for (size_t role = 0; role < TEAM_ROLES; role++) {
        size_t first = sensor->list.first_task[first_slice][role];
        size_t end =
            role == FOR_BLOCKS || order.final ? sensor->list.first_task[end_slice][role] : first;
        sensor->awaited[role] = (struct awaited){first, end, NULL};
        order.first_task[role] = (uint32_t)first;
        order.tasks[role] = (uint32_t)(end - first);
    }
    if (order.tasks[FOR_BLOCKS] + order.tasks[FOR_WINDOWS] > 0)
        engine->backend->send(engine->handle, &order);
    sensor->order = order;
    for (size_t role = 0; role < TEAM_ROLES; role++)
        engine->next_team[role] =
            (engine->next_team[role] + order.tasks[role]) % engine->teams.counts[role];
    sensor->deadline =
        (struct spin_deadline){.left_ns = engine->warm ? ORDER_LIMIT_NS : FIRST_ORDER_LIMIT_NS};
}

void card_sensor_fetch(struct card_sensor *sensor, const struct frame_part *part)
{
    if (part->first_slice == 0) {
        sensor->order.ticket = sensor->order.ticket % UINT32_MAX + 1;
        sensor->findings = (struct card_findings){
            .finite = true, .windows = sensor->windows, .excerpt = sensor->arrays.excerpt};
    }
    struct sensor_order order = {.kind = ORDER_FETCH,
                                 .host = (void *)part->pixels,
                                 .format = part->format,
                                 .final = !part->awaits_flux,
                                 .factor = part->awaits_flux ? 1 : part->factor,
                                 .unsaturated = part->unsaturated};
    sensor->findings.slices = part->end_slice;
    send(sensor, order, part->first_slice, part->end_slice);
}

void card_sensor_rescale(struct card_sensor *sensor, float factor)
{
    send(sensor, (struct sensor_order){.kind = ORDER_RESCALE, .final = true, .factor = factor}, 0,
         sensor->slices);
}

bool card_sensor_take_reference(struct card_sensor *sensor, const float *reference,
                                uint64_t version)
{
    if (sensor->has_reference && sensor->reference_version == version)
        return false;
    sensor->has_reference = true;
    sensor->reference_version = version;
    memcpy(sensor->staging, reference, sensor->pixels * sizeof *reference);
    send(sensor,
         (struct sensor_order){.kind = ORDER_REFERENCE, .host = sensor->staging, .factor = 1}, 0,
         sensor->slices);
    return true;
}

void card_sensor_download(struct card_sensor *sensor)
{
    if (sensor->has_gaps)
        memset(sensor->staging, 0, sensor->pixels * sizeof(float));
    send(sensor,
         (struct sensor_order){.kind = ORDER_DOWNLOAD, .host = sensor->staging, .factor = 1}, 0,
         sensor->slices);
}

/* Reports. */

/*
 * Moves a whole report out, and leaves it unset for the next order. Each word is read once, since
 * the card may be writing meanwhile.
 */
static inline bool take_report(void *report, void *to, size_t bytes)
{
    memcpy(to, report, bytes);
    __asm__ volatile("" : : "r"(to) : "memory");
    uint32_t unset = 0;
    for (size_t at = 0; at < bytes; at += sizeof(struct window_report)) {
        uint32_t words[sizeof(struct window_report) / sizeof(uint32_t)];
        memcpy(words, (const char *)to + at, sizeof words);
        for (size_t i = 0; i < COUNT_OF(words); i++)
            unset |= words[i] == UNSET_BITS;
    }
    if (!unset)
        memset(report, UNSET_BYTE, bytes);
    return !unset;
}

/* One report is in, so the next ones probably are. */
static void ask_ahead(struct awaited *awaited, const void *taken_end, const void *last_end)
{
    const char *from = taken_end, *end = last_end;
    awaited->asked = awaited->asked > from ? awaited->asked : from;
    for (; awaited->asked < end && awaited->asked < from + BYTES_AHEAD;
         awaited->asked += CACHE_LINE)
        __builtin_prefetch(awaited->asked);
}

static bool take_block(struct card_sensor *sensor, struct awaited *awaited)
{
    struct block_report *report = sensor->arrays.block_reports + awaited->next_task;
    uint32_t tally = __atomic_load_n(&report->tally, __ATOMIC_ACQUIRE);
    if (tally == UNSET_BITS)
        return false;
    ask_ahead(awaited, report, sensor->arrays.block_reports + awaited->end_task);
    float lanes[BLOCK_LANES];
    if (!take_report(report->lanes, lanes, sizeof lanes))
        return false;
    report->tally = UNSET_BITS;
    struct card_findings *findings = &sensor->findings;
    findings->finite &= !sensor->order.final || tally < TALLY_NOT_FINITE;
    if (sensor->order.kind != ORDER_FETCH)
        return true;
    findings->saturated += tally % TALLY_NOT_FINITE;
    for (size_t lane = 0; lane < BLOCK_LANES; lane++)
        findings->sums[lane] += lanes[lane];
    return true;
}

static bool take_windows(struct card_sensor *sensor, struct awaited *awaited)
{
    const struct sensor_task *task = sensor->list.tasks + awaited->next_task;
    const struct sensor_task *last = sensor->list.tasks + awaited->end_task - 1;
    struct window_report *reports = sensor->arrays.window_reports;
    if (__atomic_load_n((uint32_t *)&reports[task->first].flux, __ATOMIC_ACQUIRE) == UNSET_BITS)
        return false;
    ask_ahead(awaited, reports + task->first, reports + last->first + last->count);
    if (!take_report(reports + task->first, sensor->windows + task->first,
                     task->count * sizeof *reports))
        return false;
    sensor->findings.measured = task->first + task->count;
    return true;
}

enum card_progress card_sensor_collect(struct card_sensor *sensor, const char **failure)
{
    struct sensor_engine *engine = sensor->engine;
    bool done = true;
    for (size_t role = 0; role < TEAM_ROLES; role++) {
        struct awaited *awaited = &sensor->awaited[role];
        while (awaited->next_task < awaited->end_task &&
               (role == FOR_BLOCKS ? take_block(sensor, awaited) : take_windows(sensor, awaited)))
            awaited->next_task++;
        awaited->asked = NULL;
        done &= awaited->next_task == awaited->end_task;
    }
    *failure = NULL;
    if (done) {
        engine->warm |= sensor->order.tasks[FOR_BLOCKS] > 0;
        /* What the reports stand for is read after them. */
        atomic_thread_fence(memory_order_acquire);
        return CARD_DONE;
    }
    *failure = spin_deadline_passed(&sensor->deadline) ? "the kernel for sensors stopped answering"
                                                       : engine->backend->tend(engine->handle);
    return *failure ? CARD_FAILED : CARD_BUSY;
}
