#include "lib/device/choose.h"

#include <math.h>

#include "base/memory.h"

struct chooser {
    struct device_set *set;
    struct split_plan *plans;
    size_t count, cores;
    const struct claim *others;
    /* The accelerators that can compute for us. They are looked for when first needed. */
    bool looked;
    size_t found_count;
    struct device *found[DEVICES_MAX];
    char unusable[PLAN_NOTES_SIZE]; /* why there are no more */
    bool in_use[DEVICE_SET_SIZE];   /* before this choice */
};

/* A list of devices for one multiply, and the cost of all multiplies with it. */
struct option {
    size_t count;
    struct device *devices[DEVICES_MAX];
    struct plan_cost cost;
};

static const struct option no_option = {.cost = {INFINITY, INFINITY}};

static void look_for_accelerators(struct chooser *chooser)
{
    if (chooser->looked)
        return;
    chooser->looked = true;
    struct device_id ids[DEVICES_MAX];
    struct error why = {0};
    size_t count = device_set_accelerators(ids, &why);
    if (count == 0)
        plan_note(chooser->unusable, "found no card: %s", why.text);
    for (size_t i = 0; i < count; i++) {
        struct device *device = device_set_find(chooser->set, ids[i], &why);
        if (device && device->bar && !chooser->in_use[device->place] &&
            !chooser->others[device->place].loops)
            plan_note(chooser->unusable, "passed over %s: %s", device->name, device->bar);
        else if (device)
            chooser->found[chooser->found_count++] = device;
        else
            plan_note(chooser->unusable, "%s", why.text);
    }
}

/* Where the settings name a multiply's devices, a loss moves it only to cards that its loop uses.
 */
static bool may_use(const struct chooser *chooser, const struct split_plan *plan,
                    const struct device *device)
{
    return !device_failure(device) &&
           (plan->request->device_count == 0 || chooser->in_use[device->place]);
}

static bool holds(const struct option *option, const struct device *device)
{
    for (size_t i = 0; i < option->count; i++)
        if (option->devices[i] == device)
            return true;
    return false;
}

/* Leaves the option's devices in the plan. */
static void try_option(const struct chooser *chooser, struct split_plan *plan,
                       struct option *option, struct error *why)
{
    plan->band_count = 0;
    for (size_t i = 0; i < option->count; i++)
        split_plan_add(plan, option->devices[i]);
    option->cost = plan_divide(chooser->plans, chooser->count, chooser->others, why);
}

/* The margin keeps rounding from deciding between equal cards. */
static bool is_better(const struct option *a, const struct option *b)
{
    if (a->cost.excess != b->cost.excess)
        return a->cost.excess < b->cost.excess;
    return a->cost.time_us < b->cost.time_us - 1e-3;
}

static struct option best_on_cpu(const struct chooser *chooser, struct split_plan *plan,
                                 size_t threads)
{
    struct option best = no_option, option = no_option;
    while (option.count < min_size(threads, plan->rows)) {
        option.devices[option.count++] = device_set_cpu(chooser->set);
        try_option(chooser, plan, &option, NULL);
        if (option.count == 1 || is_better(&option, &best))
            best = option;
    }
    return best;
}

/* Adds the accelerator that helps most, for as long as one helps. */
static struct option best_on_accelerators(const struct chooser *chooser, struct split_plan *plan,
                                          size_t threads, bool despite_objections)
{
    struct option best = no_option;
    for (size_t size = 0; best.count == size && size < threads; size++) {
        const struct option start = best;
        for (size_t i = 0; i < chooser->found_count; i++) {
            struct device *device = chooser->found[i];
            if (!may_use(chooser, plan, device) || holds(&start, device) ||
                (device->objection && !despite_objections))
                continue;
            struct option option = start;
            option.devices[option.count++] = device;
            try_option(chooser, plan, &option, NULL);
            if (is_better(&option, &best))
                best = option;
        }
    }
    return best.cost.excess == 0 ? best : no_option;
}

static size_t threads_left_for(const struct chooser *chooser, const struct split_plan *plan)
{
    const struct split_request *request = plan->request;
    size_t taken = 0, cores = request->loop_cores ? request->loop_cores : chooser->cores;
    for (const struct split_plan *other = chooser->plans; other < chooser->plans + chooser->count;
         other++)
        if (other != plan && other->band_count > 0 && other->request->loop == request->loop)
            taken += min_size(other->band_count, other->rows) - 1;
    return min_size(cores > taken ? cores - taken : 1, DEVICES_MAX);
}

static struct option present_option(const struct split_plan *plan)
{
    struct option option = no_option;
    for (size_t i = 0; i < plan->band_count; i++)
        option.devices[option.count++] = plan->bands[i].owner;
    return option;
}

/* Chooses with the other plans as they stand. Returns whether accelerators were considered. */
static bool choose_for(struct chooser *chooser, struct split_plan *plan)
{
    size_t threads = threads_left_for(chooser, plan);
    struct option present = present_option(plan), nothing = no_option;
    try_option(chooser, plan, &nothing, NULL);
    struct option best = best_on_cpu(chooser, plan, threads);
    bool wants_card = plan->request->engine != ENGINE_AUTO;
    bool looks = wants_card || best.cost.time_us - nothing.cost.time_us > ACCELERATOR_LEAST_US;
    if (looks) {
        look_for_accelerators(chooser);
        struct option cards = best_on_accelerators(chooser, plan, threads, false);
        /* int16 would put a resident kernel where it was not asked for and is not welcome. */
        if (cards.count == 0 && (wants_card || plan->precision == PRECISION_FLOAT32))
            cards = best_on_accelerators(chooser, plan, threads, true);
        /*
         * The estimate overrates what a small multiply takes from the others on its card. Measured,
         * a dozen threads add 20 to 30 µs for a predictor where they are estimated to beat the
         * card.
         */
        bool spares_threads = plan->request->optional && best.count > 1;
        if (cards.count > 0 && (wants_card || spares_threads || is_better(&cards, &best)))
            best = cards;
    }
    if (present.count > 0)
        try_option(chooser, plan, &present, NULL);
    try_option(chooser, plan, present.count > 0 && !is_better(&best, &present) ? &present : &best,
               NULL);
    return looks;
}

static void note_passed_over(const struct chooser *chooser, struct split_plan *plan)
{
    struct option chosen = present_option(plan);
    bool on_cpu = holds(&chosen, device_set_cpu(chooser->set));
    if (chooser->unusable[0])
        plan_note(plan->choice, "%s", chooser->unusable);
    for (size_t i = 0; i < chooser->found_count && chosen.count < DEVICES_MAX; i++) {
        struct device *device = chooser->found[i];
        if (holds(&chosen, device) || !may_use(chooser, plan, device))
            continue;
        struct option with = on_cpu ? no_option : chosen;
        with.devices[with.count++] = device;
        struct error why = {0};
        try_option(chooser, plan, &with, &why);
        if (with.cost.excess > 0 || device->objection)
            plan_note(plan->choice, "passed over %s: %s", device->name,
                      with.cost.excess > 0 ? why.text : device->objection);
    }
    try_option(chooser, plan, &chosen, NULL);
}

/* Returns whether the plan's devices are now to be chosen: it has none, or has lost some. */
static bool drop_lost_bands(struct split_plan *plan)
{
    struct option before = present_option(plan);
    plan->band_count = 0;
    if (split_plan_is_empty(plan))
        return false;
    for (size_t i = 0; i < before.count; i++)
        if (device_can_be_planned(before.devices[i]))
            split_plan_add(plan, before.devices[i]);
    return plan->band_count == 0 || plan->band_count < before.count;
}

/* The plans to choose for, the largest matrix first. */
static size_t list_open_plans(const struct chooser *chooser, struct split_plan **open)
{
    size_t count = 0;
    for (struct split_plan *plan = chooser->plans; plan < chooser->plans + chooser->count; plan++) {
        if (!drop_lost_bands(plan))
            continue;
        size_t at = count++;
        for (; at > 0 && open[at - 1]->rows * open[at - 1]->columns < plan->rows * plan->columns;
             at--)
            open[at] = open[at - 1];
        open[at] = plan;
    }
    return count;
}

void choose_devices(struct device_set *set, struct split_plan *plans, size_t count, size_t cores,
                    const struct claim *others)
{
    /* The first round places each multiply. In the others it may move, now that all are placed. */
    enum { ROUNDS = 3 };
    struct chooser chooser = {
        .set = set, .plans = plans, .count = count, .cores = cores, .others = others};
    for (size_t s = 0; s < count; s++)
        for (size_t i = 0; i < plans[s].band_count && !split_plan_is_empty(&plans[s]); i++)
            chooser.in_use[plans[s].bands[i].owner->place] = true;
    struct split_plan *open[SPLIT_REQUESTS_MAX];
    bool looked[SPLIT_REQUESTS_MAX];
    size_t open_count = list_open_plans(&chooser, open);
    for (int round = 0; round < (open_count > 1 ? ROUNDS : 1); round++)
        for (size_t i = 0; i < open_count; i++)
            looked[i] = choose_for(&chooser, open[i]);
    for (size_t i = 0; i < open_count; i++) {
        struct split_plan *plan = open[i];
        const char *noun = plan->bands[0].owner->noun;
        for (size_t b = 1; b < plan->band_count; b++)
            if (plan->bands[b].owner->noun != plan->bands[0].owner->noun)
                noun = "device";
        plan_note(plan->choice, "chose %zu %s%s as the fastest for this size", plan->band_count,
                  noun, plan->band_count > 1 ? "s" : "");
        if (looked[i])
            note_passed_over(&chooser, plan);
    }
}
