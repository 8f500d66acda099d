#include "lib/device/pool.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "lib/device/split_control.h"

struct device_pool {
    struct division *division;
    size_t loop;
    /* Counted at the start: later the control threads are kept off the loop's processors. */
    struct loop_cores cores;
    struct realtime realtime;
    struct split_group *group; /* NULL until the pool is opened */
    struct pinned_inputs pinned;
    bool thread_is_stuck;    /* and may yet touch the devices */
    bool return_needs_pause; /* the last try to take a worker back beside the frames showed that */
    struct crew_threads *crew; /* in force, or NULL */
    struct sensor_plan sensors;
    struct sensor_cards *cards;                                       /* in force, or NULL */
    const struct sensor_view *views[SENSOR_REQUESTS_MAX][BAND_SLOTS]; /* that are loaded */
    /* For any thread: each sensor's card, and the last one that it has lost. */
    _Atomic(struct device *) sensor_cards[SENSOR_REQUESTS_MAX], lost_cards[SENSOR_REQUESTS_MAX];
    size_t count;
    struct split_request requests[POOL_SPLITS_MAX]; /* their lists of devices are in `named` */
    struct device *named[POOL_SPLITS_MAX][DEVICES_MAX];
    char storages[STORAGES_SIZE];
    struct split_plan plans[];
};

#define EACH_NAMED(each, s)                             \
    for (struct device *const *(each) = pool->named[s]; \
         (each) < pool->named[s] + pool->requests[s].device_count; (each)++)

/* The first plan. */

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

static int place(struct device_pool *pool, struct split_plan *plans, struct error *err)
{
    pool->sensors.cores = pool->cores.cores;
    return division_place(pool->division, pool->loop, plans, pool->count, &pool->sensors,
                          pool->cores.cores, err);
}

/* The threads of the first `count` plans, the lead included. */
static size_t count_threads(const struct split_plan *plans, size_t count)
{
    size_t threads = 1;
    for (size_t s = 0; s < count; s++)
        threads += split_plan_band_threads(&plans[s]);
    return threads;
}

static struct crew_plan plan_crew(const struct device_pool *pool, const struct split_plan *plans)
{
    size_t taken = min_size(count_threads(plans, pool->count), pool->cores.cores);
    struct sensor_request requests[SENSOR_REQUESTS_MAX];
    sensor_plan_requests(&pool->sensors, requests);
    return crew_plan_for(requests, pool->sensors.count, plans, pool->count,
                         pool->cores.cores - taken);
}

static size_t count_all_threads(const struct device_pool *pool, const struct split_plan *plans)
{
    return count_threads(plans, pool->count) + plan_crew(pool, plans).own;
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
    if (result < 0 || place(pool, pool->plans, err) < 0) {
        device_pool_close(pool);
        return NULL;
    }
    /* A later plan may use as many threads as the settings asked for. */
    pool->cores.cores = max_size(pool->cores.cores, count_threads(pool->plans, count));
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
    return count_all_threads(pool, pool->plans);
}

size_t device_pool_sensor_threads(const struct device_pool *pool, size_t sensor)
{
    struct crew_plan crew = plan_crew(pool, pool->plans);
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

static void note_storages(struct device_pool *pool)
{
    size_t length = 0;
    bool chosen = false;
    for (size_t s = 0; s < pool->count; s++) {
        if (pool->requests[s].optional)
            continue;
        struct band_status bands[DEVICES_MAX];
        for (size_t i = 0, count = split_status(device_pool_split(pool, s), bands); i < count;
             i++) {
            chosen |= bands[i].storage != STORAGE_FIXED;
            pool->storages[length++] = (char)bands[i].storage;
        }
    }
    pool->storages[chosen ? length : 0] = '\0';
}

/* From one plan to the next. */

static struct thread_places threads_for(const struct device_pool *pool,
                                        const struct split_plan *plans, size_t index)
{
    size_t all = count_all_threads(pool, plans);
    return (struct thread_places){
        .realtime = pool->realtime,
        .next = count_threads(plans, index),
        .own_cores = all < pool->cores.processors || all <= pool->realtime.cpu_count,
    };
}

/* Whether the bands that split `index` has now can serve in `plans` too. */
static bool can_keep(const struct device_pool *pool, const struct split_plan *plans, size_t index)
{
    struct thread_places now = threads_for(pool, pool->plans, index),
                         next = threads_for(pool, plans, index);
    bool threads_stay = split_plan_band_threads(&plans[index]) == 0 ||
                        (now.next == next.next && now.own_cores == next.own_cores);
    return threads_stay && split_plans_match(&pool->plans[index], &plans[index]) &&
           split_is_sound(device_pool_split(pool, index));
}

/* Fills `kept` with each split's bands, or NULL. False if the cards have no room for the rest. */
static bool choose_kept(const struct device_pool *pool, const struct split_plan *plans,
                        struct bands **kept)
{
    struct claim present[DEVICE_SET_SIZE] = {0}, added[DEVICE_SET_SIZE] = {0};
    for (size_t s = 0; s < pool->count; s++) {
        kept[s] = can_keep(pool, plans, s) ? split_bands(device_pool_split(pool, s)) : NULL;
        split_plan_claim(&pool->plans[s], present);
        if (!kept[s])
            split_plan_claim(&plans[s], added);
    }
    return division_make_room(pool->division, pool->loop, present, added);
}

/* Closes those of `bands` that are not in force. */
static void close_unused(struct device_pool *pool, struct bands *const *bands)
{
    struct bands *unused[POOL_SPLITS_MAX] = {0};
    for (size_t s = 0; s < pool->count; s++) {
        if (!pool->group || bands[s] != split_bands(device_pool_split(pool, s)))
            unused[s] = bands[s];
        bands_halt(unused[s]);
    }
    for (size_t s = 0; s < pool->count; s++)
        pool->thread_is_stuck |= !bands_close(unused[s]);
}

static void list_bands(const struct device_pool *pool, struct bands **bands)
{
    for (size_t s = 0; s < pool->count; s++)
        bands[s] = pool->group ? split_bands(device_pool_split(pool, s)) : NULL;
}

static void show_cards(struct device_pool *pool)
{
    for (size_t i = 0; i < pool->sensors.count; i++) {
        struct device *before = pool->sensor_cards[i];
        if (before && device_failure(before))
            pool->lost_cards[i] = before;
        /* While a plan is being made ready, a lost card still shows that one is needed. */
        if (pool->cards)
            pool->sensor_cards[i] = sensor_cards_device(pool->cards, i);
    }
}

/*
 * Puts all four in force between two frames, and closes what they replace. Takes over `crew`, and
 * `cards`, which may be those in force.
 */
static int switch_to(struct device_pool *pool, const struct split_plan *plans,
                     struct bands *const *bands, struct crew_threads *crew,
                     struct sensor_cards *cards, struct error *err)
{
    struct bands *before[POOL_SPLITS_MAX] = {0};
    list_bands(pool, before);
    if (split_group_switch(pool->group, plans, bands, crew, cards, err) < 0) {
        crew_threads_close(crew);
        sensor_cards_close(cards != pool->cards ? cards : NULL);
        return -1;
    }
    crew_threads_close(pool->crew);
    pool->crew = crew;
    sensor_cards_close(cards != pool->cards ? pool->cards : NULL);
    pool->cards = cards;
    show_cards(pool);
    close_unused(pool, before);
    memmove(pool->plans, plans, pool->count * sizeof *plans);
    return 0;
}

static bool has_lost_a_device(const struct device_pool *pool, const struct split_plan *plans)
{
    for (size_t s = 0; s < pool->count; s++)
        for (size_t i = 0; i < plans[s].band_count; i++)
            if (!device_can_be_planned(plans[s].bands[i].owner))
                return true;
    return false;
}

/* One attempt to put a plan in force. */
struct attempt {
    struct split_plan *plans;
    struct bands *bands[POOL_SPLITS_MAX]; /* those that are kept, and then the new ones too */
    struct crew_threads *crew;
    struct sensor_cards *cards;        /* as `bands` */
    const struct split_request *sizes; /* as for device_pool_resize, or NULL */
    bool recovery; /* only then is a sound device lost if new bands fail on it */
    bool pause;    /* bands that are not kept close first, and their multiplies fail meanwhile */
    struct error *warning;
    size_t trial_count;
    struct device *on_trial[DEVICE_SET_SIZE]; /* the workers' devices that it takes back */
};

static int prepare_cards(struct device_pool *pool, struct attempt *attempt, struct error *err)
{
    if (attempt->cards)
        return 0;
    attempt->cards = sensor_cards_open(&pool->sensors, err);
    for (size_t i = 0; attempt->cards && i < pool->sensors.count; i++)
        for (int slot = 0; slot < BAND_SLOTS; slot++)
            if (pool->views[i][slot])
                sensor_cards_load(attempt->cards, i, slot, pool->views[i][slot]);
    return attempt->cards ? 0 : -1;
}

/* Opens bands, and loads their matrices, for each split that keeps none; and then the sensors'. */
static int prepare(struct device_pool *pool, struct attempt *attempt, struct error *err)
{
    for (size_t s = 0; s < pool->count; s++) {
        struct bands **bands = &attempt->bands[s];
        if (*bands || split_plan_is_empty(&attempt->plans[s]))
            continue;
        struct bands_setup setup = {threads_for(pool, attempt->plans, s), &pool->pinned,
                                    .tentative = !attempt->recovery};
        setup.threads.warning = attempt->warning;
        if (bands_open(&attempt->plans[s], &setup, bands, err) < 0 ||
            split_load_into(device_pool_split(pool, s), *bands, err) < 0)
            return -1;
        if (has_lost_a_device(pool, attempt->plans))
            return fail_runtime(err, "a device was lost meanwhile");
        bands_confirm(*bands);
    }
    struct thread_places places = threads_for(pool, attempt->plans, pool->count);
    places.warning = attempt->warning;
    attempt->crew = crew_threads_open(plan_crew(pool, attempt->plans), attempt->plans,
                                      attempt->bands, pool->count, places, err);
    if (attempt->crew && prepare_cards(pool, attempt, err) == 0)
        return 0;
    crew_threads_close(attempt->crew);
    return -1;
}

/* Each multiply that names a device that is back gets its whole list of devices again. */
static void begin_trial(const struct device_pool *pool, struct attempt *attempt)
{
    for (size_t s = 0; s < pool->count; s++) {
        bool concerned = false;
        EACH_NAMED (device, s) {
            if (device_begin_trial(*device))
                attempt->on_trial[attempt->trial_count++] = *device;
            concerned |= device_failure(*device) && device_can_be_planned(*device);
        }
        if (!concerned)
            continue;
        attempt->plans[s].band_count = 0;
        EACH_NAMED (device, s)
            split_plan_add(&attempt->plans[s], *device);
    }
}

static void end_trial(const struct attempt *attempt, bool passed)
{
    for (size_t i = 0; i < attempt->trial_count; i++)
        device_end_trial(attempt->on_trial[i], passed);
}

/* The one way to any plan, the first too: prepare beside the frames, and switch between two. */
static int take_up(struct device_pool *pool, struct attempt *attempt, struct error *err)
{
    if (attempt->pause &&
        switch_to(pool, attempt->plans, attempt->bands, NULL, attempt->cards, err) < 0)
        return -1;
    int result = prepare(pool, attempt, err);
    /* A sound card that refused the new bands may yet take them once the old ones are closed. */
    if (result < 0 && attempt->trial_count > 0 && !attempt->pause &&
        !has_lost_a_device(pool, attempt->plans))
        pool->return_needs_pause = true;
    if (result == 0) {
        /* The trial ends first, since a frame does not run on a device that shows a failure. */
        end_trial(attempt, true);
        result =
            switch_to(pool, attempt->plans, attempt->bands, attempt->crew, attempt->cards, err);
        for (size_t i = 0; result < 0 && i < attempt->trial_count; i++)
            device_lose(attempt->on_trial[i], "a frame did not end in time for its return");
    }
    close_unused(pool, attempt->bands);
    return result;
}

static bool needs_resizing(const struct split_plan *plan, const struct split_request *size)
{
    return plan->request->optional && plan->max_columns != size->columns;
}

/* A multiply of another size starts again from the devices that its settings name. */
static void resize_plans(const struct device_pool *pool, struct attempt *attempt)
{
    for (size_t s = 0; s < pool->count; s++) {
        struct split_plan *plan = &attempt->plans[s];
        if (!needs_resizing(plan, &attempt->sizes[s]))
            continue;
        split_plan_init(plan, &pool->requests[s]);
        plan->rows = attempt->sizes[s].rows;
        plan->columns = plan->max_columns = attempt->sizes[s].columns;
        EACH_NAMED (device, s)
            split_plan_add(plan, *device);
    }
}

static int plan_again(struct device_pool *pool, struct attempt *attempt, bool may_pause,
                      struct error *err)
{
    bool returns = !attempt->recovery && !attempt->sizes;
    memcpy(attempt->plans, pool->plans, pool->count * sizeof *pool->plans);
    if (attempt->sizes)
        resize_plans(pool, attempt);
    if (returns)
        begin_trial(pool, attempt);
    if (place(pool, attempt->plans, err) < 0)
        return -1;
    bool crowded =
        !choose_kept(pool, attempt->plans, attempt->bands) || (returns && pool->return_needs_pause);
    bool waits = crowded && !attempt->recovery && !may_pause;
    pool->return_needs_pause = returns && waits;
    if (waits)
        return fail_runtime(err, "a card has no room for new bands beside those that run%s",
                            returns ? ", so the worker waits until the loop is open"
                                    : "; open the loop first");
    /* A card's memory is freed only when no resident kernel runs, so no band can be kept. */
    if (crowded)
        memset(attempt->bands, 0, sizeof attempt->bands);
    attempt->cards =
        !crowded && sensor_cards_match(pool->cards, &pool->sensors) ? pool->cards : NULL;
    attempt->pause = attempt->recovery || crowded;
    return 0;
}

static int change(struct device_pool *pool, const struct split_request *sizes, bool may_pause,
                  struct error *err)
{
    struct split_plan *plans = calloc(pool->count + 1, sizeof *plans);
    if (!plans)
        return fail_memory(err);
    struct attempt attempt = {plans, .sizes = sizes, .recovery = device_pool_needs_recovery(pool)};
    int result;
    /* Each further turn follows the loss of a further device, so this ends. */
    do
        result = plan_again(pool, &attempt, may_pause, err) < 0 ? -1 : take_up(pool, &attempt, err);
    while (result < 0 && attempt.recovery && has_lost_a_device(pool, plans));
    end_trial(&attempt, false);
    free(plans);
    return result;
}

int device_pool_change(struct device_pool *pool, bool may_pause, struct error *err)
{
    return device_pool_wants_change(pool, may_pause) ? change(pool, NULL, may_pause, err) : 0;
}

int device_pool_resize(struct device_pool *pool, const struct split_request *sizes, bool may_pause,
                       struct error *err)
{
    for (size_t s = 0; s < pool->count; s++)
        if (needs_resizing(&pool->plans[s], &sizes[s]))
            return change(pool, sizes, may_pause, err);
    return 0;
}

bool device_pool_needs_recovery(const struct device_pool *pool)
{
    for (size_t i = 0; i < pool->sensors.count; i++) {
        const struct device *card = pool->sensor_cards[i];
        if (card && device_failure(card))
            return true;
    }
    for (size_t s = 0; pool->group && s < pool->count; s++)
        if (!split_is_sound(device_pool_split(pool, s)))
            return true;
    return false;
}

bool device_pool_wants_change(const struct device_pool *pool, bool may_pause)
{
    bool offered = false;
    for (size_t s = 0; s < pool->count; s++)
        EACH_NAMED (device, s)
            offered |= device_is_offered(*device);
    return (offered && (may_pause || !pool->return_needs_pause)) ||
           device_pool_needs_recovery(pool);
}

/* Opening and closing. */

int device_pool_open(struct device_pool *pool, const struct realtime *realtime,
                     struct error *warning, struct error *err)
{
    if (realtime) {
        int *cpus = calloc(realtime->cpu_count + 1, sizeof *cpus);
        if (!cpus)
            return fail_memory(err);
        for (size_t i = 0; i < realtime->cpu_count; i++)
            cpus[i] = realtime->cpus[i];
        pool->realtime = (struct realtime){realtime->priority, cpus, realtime->cpu_count};
    }
    pool->group = split_group_create(pool->count, err);
    struct attempt attempt = {pool->plans, .pause = true, .warning = warning};
    if (!pool->group || take_up(pool, &attempt, err) < 0)
        return -1;
    note_storages(pool);
    /* An earlier pool of this loop may have lost a device that the settings name. */
    for (size_t s = 0; s < pool->count; s++)
        EACH_NAMED (device, s)
            if (!split_plan_is_empty(&pool->plans[s]) &&
                split_plan_bands_on(&pool->plans[s], *device) == 0)
                split_show_lost(device_pool_split(pool, s), *device);
    return 0;
}

struct split *device_pool_split(const struct device_pool *pool, size_t index)
{
    return split_group_member(pool->group, index);
}

struct crew device_pool_crew(const struct device_pool *pool, size_t index,
                             const struct sensor_request *sensor)
{
    struct sensor_request on_cpu = *sensor;
    on_cpu.device_count = pool->sensors.sensors[index].request.device_count;
    return (struct crew){pool->group, crew_size_for(&on_cpu)};
}

void device_pool_keep_warm(const struct device_pool *pool)
{
    split_group_keep_warm(pool->group);
}

void device_pool_load_sensor(struct device_pool *pool, size_t sensor,
                             const struct sensor_view *view, struct sensor_job *job)
{
    int slot = pool->views[sensor][0] != NULL;
    *job = (struct sensor_job){pool->group, sensor, slot};
    pool->views[sensor][slot] = view;
    if (pool->cards)
        sensor_cards_load(pool->cards, sensor, slot, view);
}

void device_pool_unload_sensor(struct device_pool *pool, struct sensor_job *job)
{
    if (pool->cards)
        sensor_cards_unload(pool->cards, job->sensor, job->slot);
    pool->views[job->sensor][job->slot] = NULL;
    job->group = NULL;
}

const struct device *device_pool_sensor_card(const struct device_pool *pool, size_t sensor,
                                             bool lost)
{
    const struct device *card = pool->sensor_cards[sensor];
    if (card && lost == (device_failure(card) != NULL))
        return card;
    return lost ? pool->lost_cards[sensor] : NULL;
}

void device_pool_close(struct device_pool *pool)
{
    if (!pool)
        return;
    struct bands *bands[POOL_SPLITS_MAX] = {0};
    list_bands(pool, bands);
    split_group_free(pool->group);
    pool->group = NULL;
    crew_threads_close(pool->crew);
    sensor_cards_close(pool->cards);
    close_unused(pool, bands);
    pinned_inputs_forget(&pool->pinned);
    for (size_t s = 0; s < pool->count; s++)
        free((char *)pool->requests[s].stage);
    if (pool->thread_is_stuck)
        division_abandon(pool->division);
    else
        division_release(pool->division);
    free((int *)pool->realtime.cpus);
    free(pool);
}
