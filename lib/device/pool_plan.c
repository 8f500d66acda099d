/* A pool's first plan, and what can be asked of its plan. pool.c puts plans in force. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/device/pool_state.h"

static int add_request(struct device_pool *pool, const struct split_request *request,
                       struct error *err)
{
    size_t s = pool->count++;
    struct split_request *own = &pool->requests[s];
    *own = *request;
    own->stage = strdup(request->stage);
    if (!own->stage)
        return fail_memory(err);
    if (division_start_plan(pool->division, own, &pool->plans[s], err) < 0)
        return -1;
    own->devices = NULL;
    own->remote.key_file = NULL;
    for (size_t i = 0; i < own->device_count; i++)
        pool->named[s][i] = pool->plans[s].bands[i].owner;
    return 0;
}

static int add_sensor(struct device_pool *pool, const struct sensor_request *sensor,
                      struct error *err)
{
    struct planned_sensor *own = &pool->sensors.sensors[pool->sensors.count++];
    *own = (struct planned_sensor){*sensor, .named = sensor->device_count > 0};
    for (size_t i = 0; i < sensor->device_count; i++) {
        char name[DEVICE_NAME_SIZE];
        device_name(sensor->devices[i], name);
        if (sensor->devices[i].host[0])
            return fail_input(err,
                              "%s.devices: a sensor cannot run on %s; name a card of this host, "
                              "or \"cpu\" once for each thread, or leave the key out",
                              sensor->name, name);
        if (sensor->devices[i].kind == DEVICE_CPU)
            continue;
        struct device *card = division_find(pool->division, sensor->devices[i], err);
        if (!card)
            return fail_prefix(err, "%s.devices", sensor->name);
        own->named_cards[own->named_card_count++] = card;
    }
    own->request.name = NULL;
    own->request.devices = NULL;
    own->request.device_count -= own->named_card_count;
    return 0;
}

int pool_place(struct device_pool *pool, struct split_plan *plans, struct error *err)
{
    pool->sensors.cores = pool->cores.cores;
    return division_place(pool->division, pool->loop, plans, pool->count, &pool->sensors,
                          pool->cores.cores, err);
}

size_t pool_count_threads(const struct split_plan *plans, size_t count)
{
    size_t threads = 1;
    for (size_t s = 0; s < count; s++)
        threads += split_plan_band_threads(&plans[s]);
    return threads;
}

struct crew_plan pool_plan_crew(const struct device_pool *pool, const struct split_plan *plans)
{
    size_t taken = min_size(pool_count_threads(plans, pool->count), pool->cores.cores);
    struct sensor_request requests[SENSOR_REQUESTS_MAX];
    sensor_plan_requests(&pool->sensors, requests);
    return crew_plan_for(requests, pool->sensors.count, plans, pool->count,
                         pool->cores.cores - taken);
}

size_t pool_count_all_threads(const struct device_pool *pool, const struct split_plan *plans)
{
    return pool_count_threads(plans, pool->count) + pool_plan_crew(pool, plans).own;
}

struct device_pool *device_pool_plan_within(struct division *division, size_t loop,
                                            const struct loop_demand *demand, struct error *err)
{
    size_t count = demand->request_count;
    struct device_pool *pool = calloc(1, sizeof *pool + count * sizeof *pool->plans);
    if (!pool) {
        fail_memory(err);
        return NULL;
    }
    pool->division = division_share(division);
    pool->loop = loop;
    pool->cores = division_cores(division, loop);
    int result = 0;
    for (size_t s = 0; result == 0 && s < count; s++)
        result = add_request(pool, &demand->requests[s], err);
    for (size_t i = 0; result == 0 && i < demand->sensor_count; i++)
        result = add_sensor(pool, &demand->sensors[i], err);
    if (result < 0 || pool_place(pool, pool->plans, err) < 0) {
        device_pool_close(pool);
        return NULL;
    }
    /* A later plan may use as many threads as the settings asked for. */
    pool->cores.cores = max_size(pool->cores.cores, pool_count_threads(pool->plans, count));
    return pool;
}

struct device_pool *device_pool_plan_alone(const struct loop_demand *demand, struct error *err)
{
    struct division *division = division_create(demand, 1, err);
    struct device_pool *pool = division ? device_pool_plan_within(division, 0, demand, err) : NULL;
    division_release(division);
    return pool;
}

struct device_pool *device_pool_plan(const struct split_request *requests, size_t count,
                                     size_t cores, struct error *err)
{
    if (count > POOL_SPLITS_MAX) {
        fail_input(err, "%zu multiplies are more than the %d that one process can hold", count,
                   POOL_SPLITS_MAX);
        return NULL;
    }
    struct loop_demand demand = {.cpu_count = cores, .request_count = count};
    for (size_t s = 0; s < count; s++)
        demand.requests[s] = requests[s];
    return device_pool_plan_alone(&demand, err);
}

size_t device_pool_threads(const struct device_pool *pool)
{
    return pool_count_all_threads(pool, pool->plans);
}

size_t device_pool_sensor_threads(const struct device_pool *pool, size_t sensor)
{
    struct crew_plan crew = pool_plan_crew(pool, pool->plans);
    const struct planned_sensor *planned = &pool->sensors.sensors[sensor];
    return planned->card ? 1 : min_size(1 + crew.lent + crew.own, crew_size_for(&planned->request));
}

const struct planned_sensor *device_pool_sensor_plan(const struct device_pool *pool, size_t sensor)
{
    return &pool->sensors.sensors[sensor];
}

const struct split_plan *device_pool_plan_of(const struct device_pool *pool, size_t index)
{
    return &pool->plans[index];
}

void device_pool_storages(const struct device_pool *pool, char text[STORAGES_SIZE])
{
    memcpy(text, pool->storages, strlen(pool->storages) + 1);
}

void device_pool_fix_storages(struct device_pool *pool, const char *text)
{
    size_t count = 0;
    for (size_t s = 0; s < pool->count; s++)
        count += pool->requests[s].optional ? 0 : pool->plans[s].band_count;
    if (strlen(text) != count)
        return;
    for (struct split_plan *plan = pool->plans; plan < pool->plans + pool->count; plan++)
        for (size_t i = 0; i < plan->band_count && !plan->request->optional; i++, text++)
            if (*text == STORAGE_ROWS || *text == STORAGE_COLUMNS)
                plan->bands[i].storage = (enum storage)text[0];
}
