#include "lib/device/card_sensor.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/quad.h"
#include "base/spin_deadline.h"
#include "lib/device/task_list.h"

/* Far beyond any time slice of a shared card. The first order also starts the kernel. */
#define ORDER_LIMIT_NS (250 * NS_PER_MS)
#define FIRST_ORDER_LIMIT_NS (5 * NS_PER_S)

/* So many bytes of reports are asked for ahead, so that their cache misses overlap. */
enum { BYTES_AHEAD = 24 * CACHE_LINE };

/* The blocks or the windows whose reports an order is still to bring. */
struct awaited {
    size_t next, end;
};

struct card_sensor {
    struct sensor_engine *engine;
    struct task_list list;
    size_t pixels, slices;
    void *card_memory, *host_memory;
    struct sensor_on_card arrays;
    const struct sensor_on_card *on_card;
    float *staging;
    bool *excerpt_comes; /* for each of its groups: a task fetches it */
    uint32_t excerpt_seal;
    bool has_gaps, has_reference;
    uint64_t reference_version;

    struct sensor_order order;
    struct awaited awaited[TEAM_ROLES];
    struct spin_deadline deadline;
    struct card_findings findings;
    struct slope_places places;
    size_t window_count;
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

static size_t excerpt_groups(const struct sensor_view *view)
{
    return divide_up(view->pixels, BLOCK_LANES * view->excerpt_gap);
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
    size_t used = 0;
    arrays->block_reports = carve(memory, &used, sensor->list.blocks, sizeof(struct block_report));
    arrays->window_reports =
        carve(memory, &used, view->window_count + QUAD, sizeof(struct window_report));
    arrays->excerpt = carve(memory, &used, excerpt_groups(view), sizeof(struct excerpt_group));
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

/* No task fetches the groups of a frame in slices whose pixels are all dropped. */
static bool find_gaps(struct card_sensor *sensor, const struct sensor_view *view)
{
    const size_t apart = BLOCK_LANES * view->excerpt_gap;
    size_t fetched = 0;
    sensor->excerpt_comes = buffer_alloc(excerpt_groups(view), sizeof(bool));
    for (size_t i = 0; sensor->excerpt_comes && i < sensor->list.blocks; i++) {
        const struct sensor_task task = sensor->list.tasks[i];
        for (size_t at = round_up(task.first, apart); at < task.first + task.count; at += apart)
            sensor->excerpt_comes[at / apart] = true;
        fetched += task.count;
    }
    sensor->has_gaps = fetched < view->pixels;
    return sensor->excerpt_comes;
}

/*
 * A loop's cameras end their frames together, so each is cut for its share of the teams. A team
 * takes far longer for several small tasks than for one large one.
 */
static struct sensor_teams own_teams(const struct sensor_engine *engine,
                                     const struct sensor_view *view)
{
    struct sensor_teams teams = engine->teams;
    teams.counts[FOR_WINDOWS] =
        divide_up(teams.counts[FOR_WINDOWS] * view->pixels, max_size(engine->pixels, view->pixels));
    return teams;
}

static int load(struct card_sensor *sensor, const struct sensor_view *view, struct error *err)
{
    const struct sensor_backend *backend = sensor->engine->backend;
    void *engine = sensor->engine->handle;
    if (!task_list_make(&sensor->list, view, own_teams(sensor->engine, view)) ||
        !find_gaps(sensor, view))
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
    sensor->places = view->places;
    sensor->window_count = view->window_count;
    return sensor;
}

void card_sensor_unload(struct card_sensor *sensor)
{
    if (!sensor)
        return;
    sensor->engine->backend->give_back(sensor->engine->handle, sensor->card_memory);
    sensor->engine->backend->give_back(sensor->engine->handle, sensor->host_memory);
    task_list_release(&sensor->list);
    free(sensor->excerpt_comes);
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
    /* A frame's slices have other tasks each, but any other order repeats tasks. */
    const uint32_t last = sensor->order.ticket, step = order.kind != ORDER_FETCH;
    order.ticket = last - last % TICKETS_PER_FRAME + (last + step) % TICKETS_PER_FRAME;
    order.block_team = (uint32_t)engine->next_team[FOR_BLOCKS];
    order.window_team = (uint32_t)engine->next_team[FOR_WINDOWS];
    order.subtracts_reference = order.final && sensor->arrays.reference;
    for (size_t role = 0; role < TEAM_ROLES; role++) {
        size_t first = sensor->list.first_task[first_slice][role];
        size_t end =
            role == FOR_BLOCKS || order.final ? sensor->list.first_task[end_slice][role] : first;
        const struct sensor_task *tasks = sensor->list.tasks;
        sensor->awaited[role] =
            role == FOR_BLOCKS || first == end
                ? (struct awaited){first, end}
                : (struct awaited){tasks[first].first, tasks[end - 1].first + tasks[end - 1].count};
        order.first_task[role] = (uint32_t)first;
        order.tasks[role] = (uint32_t)(end - first);
    }
    if (order.tasks[FOR_BLOCKS] + order.tasks[FOR_WINDOWS] > 0)
        engine->backend->send(engine->handle, &order);
    sensor->order = order;
    if (order.kind == ORDER_FETCH || order.kind == ORDER_RESCALE)
        sensor->excerpt_seal = SEAL_OF(order.ticket);
    for (size_t role = 0; role < TEAM_ROLES; role++)
        engine->next_team[role] =
            (engine->next_team[role] + order.tasks[role]) % engine->teams.counts[role];
    sensor->deadline =
        (struct spin_deadline){.left_ns = engine->warm ? ORDER_LIMIT_NS : FIRST_ORDER_LIMIT_NS};
}

void card_sensor_fetch(struct card_sensor *sensor, const struct frame_part *part)
{
    if (part->first_slice == 0) {
        const uint32_t frame = sensor->order.ticket / TICKETS_PER_FRAME;
        sensor->order.ticket = (frame % (UINT32_MAX / TICKETS_PER_FRAME) + 1) * TICKETS_PER_FRAME;
        sensor->findings = (struct card_findings){.finite = true};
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

/* One report is in, so the next ones probably are: their cache misses can overlap. */
static void ask_ahead(const void *report, size_t bytes, bool first, const void *end)
{
    const char *at = (const char *)report + (first ? bytes : BYTES_AHEAD);
    for (; at < (const char *)report + BYTES_AHEAD + bytes && at < (const char *)end;
         at += CACHE_LINE)
        __builtin_prefetch(at);
}

/* Copies a report's floats, and returns the sum of their bits. */
static uint32_t read_lanes(const float *from, float *to)
{
    quad_words sums = {0};
#pragma GCC unroll 8
    for (size_t lane = 0; lane < BLOCK_LANES; lane += QUAD)
        sums += *(quad_words *)(to + lane) = quad_read(from + lane);
    return quad_sum(sums);
}

bool card_sensor_stage_excerpt(struct card_sensor *sensor, size_t apart)
{
    const size_t step = apart >> sensor->arrays.excerpt_shift;
    const size_t count = divide_up(sensor->pixels / BLOCK_LANES, apart);
    const struct excerpt_group *groups = sensor->arrays.excerpt;
    for (size_t i = 0; i < count; i++)
        for (size_t at = 0; at < sizeof *groups; at += CACHE_LINE)
            __builtin_prefetch((const char *)(groups + i * step) + at);
    for (size_t i = 0; i < count; i++) {
        const struct excerpt_group *group = groups + i * step;
        const uint32_t sum = read_lanes(group->pixels, sensor->staging + i * BLOCK_LANES);
        if (sensor->excerpt_comes[i * step] &&
            sum + sensor->excerpt_seal != quad_read(&group->check)[0])
            return false;
    }
    return true;
}

static void take_blocks(struct card_sensor *sensor, struct awaited *awaited)
{
    const struct block_report *reports = sensor->arrays.block_reports;
    struct card_findings *findings = &sensor->findings;
    for (const size_t first = awaited->next; awaited->next < awaited->end; awaited->next++) {
        const struct block_report *report = reports + awaited->next;
        float sums[BLOCK_LANES];
        const quad_words last = quad_read(&report->tally);
        const uint32_t tally = last[0], check = last[1];
        if (read_lanes(report->lanes, sums) + tally + SEAL_OF(sensor->order.ticket) != check)
            return;
        ask_ahead(report, sizeof *report, awaited->next == first, reports + awaited->end);
        findings->finite &= !sensor->order.final || tally < TALLY_NOT_FINITE;
        if (sensor->order.kind != ORDER_FETCH)
            continue;
        findings->saturated += tally % TALLY_NOT_FINITE;
#pragma GCC unroll 8
        for (size_t lane = 0; lane < BLOCK_LANES; lane++)
            findings->sums[lane] += sums[lane];
    }
}

/* The reports of four windows, word by word. */
struct window_quad {
    quad_floats flux, x, y;
    quad_words flags;
};

/* The lanes from `count` on have no flags. */
static struct window_quad read_windows(const struct window_report *reports, size_t count,
                                       uint32_t seal)
{
    const quad_words a = quad_read(reports), b = quad_read(reports + 1), c = quad_read(reports + 2),
                     d = quad_read(reports + 3);
    const quad_words flux = {a[0], b[0], c[0], d[0]}, x = {a[1], b[1], c[1], d[1]},
                     y = {a[2], b[2], c[2], d[2]}, check = {a[3], b[3], c[3], d[3]};
    static const quad_words wanted[] = {
        {0}, {~0U}, {~0U, ~0U}, {~0U, ~0U, ~0U}, {~0U, ~0U, ~0U, ~0U}};
    return (struct window_quad){(quad_floats)flux, (quad_floats)x, (quad_floats)y,
                                (check - seal - flux - x - y) & wanted[count]};
}

/* As window_slope, which the card has begun. */
static quad_floats finish_slopes(quad_floats slopes, const float *reference, quad_words lit)
{
    return (quad_floats)((quad_words)(slopes - *(const quad_floats *)reference) & lit);
}

static void place_windows(struct slope_places places, const uint32_t *spots, size_t count,
                          struct window_quad quad)
{
    /* The spots mostly follow one another. */
    if (count == QUAD && places.x_step == 1 &&
        !quad_any(*(const quad_words *)spots - spots[0] - (quad_words){0, 1, 2, 3})) {
        float *x = places.slopes + spots[0];
        *(quad_floats *)(places.fluxes + spots[0]) = quad.flux;
        *(quad_floats *)x = quad.x;
        *(quad_floats *)(x + places.y_distance) = quad.y;
        return;
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < QUAD; i++) {
        if (i == count)
            return;
        float *x = places.slopes + spots[i] * places.x_step;
        places.fluxes[spots[i]] = quad.flux[i];
        x[0] = quad.x[i];
        x[places.y_distance] = quad.y[i];
    }
}

static void take_windows(struct card_sensor *sensor, struct awaited *awaited)
{
    const struct window_report *reports = sensor->arrays.window_reports;
    const struct slope_places places = sensor->places;
    const float *y_reference = places.reference + sensor->window_count;
    const uint32_t seal = SEAL_OF(sensor->order.ticket);
    const size_t first = awaited->next, end = awaited->end;
    quad_words lit = {0}, overflow = {0};
    size_t i = first;
    for (size_t count; (count = min_size(end - i, QUAD)) > 0; i += count) {
        struct window_quad quad = read_windows(reports + i, count, seal);
        if (quad_any(quad.flags / WINDOW_FLAGS))
            break;
        ask_ahead(reports + i, CACHE_LINE, i == first, reports + end);
        const quad_words is_lit = quad.flags & WINDOW_LIT;
        quad.x = finish_slopes(quad.x, places.reference + i, -is_lit);
        quad.y = finish_slopes(quad.y, y_reference + i, -is_lit);
        place_windows(places, places.spots + i, count, quad);
        lit += is_lit;
        overflow |= (quad.flags & WINDOW_NOT_FINITE) | (quad_words)(quad.x * 0 + quad.y * 0 != 0);
    }
    awaited->next = i;
    sensor->findings.lit += quad_sum(lit);
    sensor->findings.overflow |= quad_any(overflow);
}

enum card_progress card_sensor_collect(struct card_sensor *sensor, const char **failure)
{
    struct sensor_engine *engine = sensor->engine;
    struct awaited *blocks = &sensor->awaited[FOR_BLOCKS], *windows = &sensor->awaited[FOR_WINDOWS];
    take_blocks(sensor, blocks);
    take_windows(sensor, windows);
    bool done = blocks->next == blocks->end && windows->next == windows->end;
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
