#include "lib/device/sensor_cards.h"

#include <stdlib.h>

#include "base/memory.h"
#include "lib/device/cuda.h"
#include "lib/device/task_list.h"
#include "lib/util/log.h"

struct seat {
    struct device *card;
    int multiprocessors;
    struct sensor_engine own;     /* open only for the first sensor on each card */
    struct sensor_engine *engine; /* or NULL */
    struct card_sensor *slots[BAND_SLOTS];
};

struct sensor_cards {
    size_t count;
    struct seat seats[SENSOR_REQUESTS_MAX];
};

static void open_engine(struct seat *seat)
{
    struct sensor_engine *engine = &seat->own;
    struct error why = {0};
    engine->backend = cuda_table("aortc_cuda_sensors", &why);
    if (engine->backend)
        engine->handle = engine->backend->open(seat->card->id.index, seat->multiprocessors,
                                               &engine->teams, &why);
    if (engine->handle)
        seat->engine = engine;
    else
        device_lose(seat->card, why.text);
}

struct sensor_cards *sensor_cards_open(const struct sensor_plan *plan, struct error *err)
{
    struct sensor_cards *cards = buffer_alloc(1, sizeof *cards);
    if (!cards) {
        (void)fail_memory(err);
        return NULL;
    }
    cards->count = plan->count;
    for (size_t i = 0; i < plan->count; i++) {
        struct seat *seat = &cards->seats[i], *first = cards->seats;
        seat->card = plan->sensors[i].card;
        seat->multiprocessors = plan->sensors[i].multiprocessors;
        while (first->card != seat->card)
            first++;
        seat->engine = first->engine;
        if (seat->card && first == seat)
            open_engine(seat);
        if (seat->engine)
            seat->engine->pixels += plan->sensors[i].request.pixels;
    }
    return cards;
}

void sensor_cards_close(struct sensor_cards *cards)
{
    if (!cards)
        return;
    struct seat *end = cards->seats + cards->count;
    for (struct seat *seat = cards->seats; seat < end; seat++)
        if (seat->own.handle)
            seat->own.backend->halt(seat->own.handle);
    for (size_t i = 0; i < cards->count; i++)
        for (int slot = 0; slot < BAND_SLOTS; slot++)
            sensor_cards_unload(cards, i, slot);
    for (struct seat *seat = cards->seats; seat < end; seat++)
        if (seat->own.handle)
            seat->own.backend->close(seat->own.handle);
    free(cards);
}

bool sensor_cards_match(const struct sensor_cards *cards, const struct sensor_plan *plan)
{
    bool same = cards != NULL;
    for (size_t i = 0; same && i < plan->count; i++)
        same = cards->seats[i].card == plan->sensors[i].card &&
               cards->seats[i].multiprocessors == plan->sensors[i].multiprocessors;
    return same;
}

void sensor_cards_load(struct sensor_cards *cards, size_t sensor, int slot,
                       const struct sensor_view *view)
{
    struct seat *seat = &cards->seats[sensor];
    if (!seat->engine || device_failure(seat->card))
        return;
    if (sensor_least_room(view) > seat->engine->teams.floats) {
        log_warning("windows of [%d, %d] pixels, with their search, are too large for %s, so "
                    "their sensor runs on the CPU",
                    view->search.width, view->search.height, seat->card->name);
        return;
    }
    struct error why = {0};
    seat->slots[slot] = card_sensor_load(seat->engine, view, &why);
    if (!seat->slots[slot])
        device_lose(seat->card, why.text);
}

void sensor_cards_unload(struct sensor_cards *cards, size_t sensor, int slot)
{
    card_sensor_unload(cards->seats[sensor].slots[slot]);
    cards->seats[sensor].slots[slot] = NULL;
}

struct device *sensor_cards_device(const struct sensor_cards *cards, size_t sensor)
{
    return cards ? cards->seats[sensor].card : NULL;
}

struct card_sensor *sensor_cards_find(const struct sensor_cards *cards, size_t sensor, int slot)
{
    const struct device *card = sensor_cards_device(cards, sensor);
    return card && !device_failure(card) ? cards->seats[sensor].slots[slot] : NULL;
}
