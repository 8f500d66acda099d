#include "daemon/misfits.h"

#include <stdio.h>
#include <string.h>

#include "daemon/factor_streams.h"
#include "daemon/outputs.h"
#include "lib/pipeline/succession.h"

struct trial {
    const struct settings *settings;
    const struct arrays *arrays;
    const struct shape *frames;
    struct array_set suspects; /* the controller's options that can name an array */
};

struct misfits {
    size_t count;
    char list[640];
    struct error first;
};

static struct trial trial_of(const struct settings *settings, const struct arrays *arrays,
                             const struct shape *frames)
{
    struct trial trial = {settings, arrays, .frames = frames};
    struct setting setting;
    for (size_t i = 0; i < arrays->count; i++)
        trial.suspects.has[i] = settings_find(settings, arrays->items[i].key, &setting) &&
                                setting.group->kind->role == ROLE_CONTROLLER &&
                                group_present(setting.group) && !setting_is_replaced(&setting);
    return trial;
}

/* The generation in which those of `left_out` have their defaults. */
static struct generation *create_without(const struct trial *trial,
                                         const struct array_set *left_out,
                                         const struct generation *previous, struct error *err)
{
    struct settings *settings = settings_copy(trial->settings, err);
    bool good = settings;
    for (size_t i = 0; good && i < trial->arrays->count; i++)
        if (left_out->has[i])
            good = settings_set(settings, trial->arrays->items[i].key, "default", NULL, err) == 0;
    struct arrays *arrays = good ? arrays_load(settings, trial->arrays, NULL, err) : NULL;
    struct generation *generation =
        arrays ? generation_create(settings, arrays, trial->frames, previous, err) : NULL;
    arrays_release(arrays);
    settings_free(settings);
    return generation;
}

static void add(struct misfits *misfits, const char *key, const char *place,
                const struct error *why)
{
    size_t used = strlen(misfits->list);
    snprintf(misfits->list + used, sizeof misfits->list - used, "%s%s (%s)", used ? ", " : "", key,
             place);
    if (misfits->count++ == 0)
        misfits->first = *why;
}

/* Tries each suspect on its own. Returns those that are stale factor streams. */
static struct array_set try_suspects(const struct trial *trial, const struct generation *plain,
                                     struct misfits *misfits)
{
    struct array_set stale = {0};
    struct setting setting;
    for (size_t i = 0; i < trial->arrays->count; i++) {
        const struct named_array *item = &trial->arrays->items[i];
        if (!trial->suspects.has[i] || !settings_find(trial->settings, item->key, &setting))
            continue;
        stale.has[i] = factor_stream_is_stale(trial->settings, &setting, plain->modes);
        if (stale.has[i])
            continue;
        struct array_set others = trial->suspects;
        others.has[i] = false;
        struct error why;
        struct generation *alone = create_without(trial, &others, plain, &why);
        if (!alone)
            add(misfits, item->key, item->held ? item->held->location : "in the settings", &why);
        generation_free(alone);
    }
    return stale;
}

static void try_outputs(const struct generation *generation, struct misfits *misfits)
{
    for (size_t i = 0; i < output_count(generation); i++) {
        struct output_plan plan = output_plan(generation, i);
        char place[sizeof plan.name + 8];
        snprintf(place, sizeof place, "stream:%s", plan.name);
        struct error why;
        if (output_check(&plan, generation->settings, &why) < 0)
            add(misfits, plan.key, place, &why);
    }
}

struct generation *misfits_create_first(const struct settings *settings, struct arrays *arrays,
                                        const struct shape *frames, bool check_outputs,
                                        struct error *err)
{
    struct trial trial = trial_of(settings, arrays, frames);
    struct misfits misfits = {0};
    struct error why = {0};
    struct generation *whole = generation_create(settings, arrays, frames, NULL, &why);
    struct generation *plain =
        whole || array_set_is_empty(&trial.suspects)
            ? NULL
            : create_without(&trial, &trial.suspects, NULL, &(struct error){0});
    if (plain) {
        struct array_set stale = try_suspects(&trial, plain, &misfits);
        if (misfits.count == 0)
            whole = create_without(&trial, &stale, plain, &why);
    }
    const struct generation *sized = whole ? whole : plain;
    if (sized && check_outputs)
        try_outputs(sized, &misfits);
    if (sized && misfits.count > 1)
        error_format(err, misfits.first.kind,
                     "%zu arrays or streams do not fit this loop of %zu modes: %s. Remove or "
                     "replace each. The first: %s",
                     misfits.count, sized->modes, misfits.list, misfits.first.text);
    else if (misfits.count || !whole)
        *err = misfits.count ? misfits.first : why;
    generation_free(plain);
    if (misfits.count == 0)
        return whole;
    generation_free(whole);
    return NULL;
}

void misfits_explain_change(const struct settings *settings, const struct arrays *arrays,
                            const struct shape *frames, const struct generation *present,
                            struct error *err)
{
    struct trial trial = trial_of(settings, arrays, frames);
    if (array_set_is_empty(&trial.suspects))
        return;
    struct error why;
    struct generation *plain = create_without(&trial, &trial.suspects, present, &why);
    if (plain && succession_check(present, plain, &why) < 0)
        *err = why;
    generation_free(plain);
}
