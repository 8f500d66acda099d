#include "lib/device/sensor_plan.h"

#include "base/memory.h"
#include "lib/device/crew_threads.h"

/* Fitted to `aortc bench` on an H200: the µs of an order, however small, and the bus's bytes/µs. */
#define ORDER_US 10.0
#define BUS_SPEED 45e3
/* Pixels that another core has just written take about so many times as long as a crew's guess. */
#define CPU_SLOWNESS 2.0
/* Fewer multiprocessors than this keep too few reads on the bus. */
enum { LEAST_MULTIPROCESSORS = 8 };
/* A frame's type is not known to a plan. Its arrays on the card are there for two generations. */
enum { RAW_BYTES = 2, CARD_BYTES = 2 * 4 * sizeof(float) };

#define EACH_SENSOR(each)                                                                      \
    for (struct planned_sensor * (each) = plan->sensors; (each) < plan->sensors + plan->count; \
         (each)++)

/* What the loop's multiplies and other loops have of a card. */
struct card_use {
    size_t bands;        /* of this loop */
    int multiprocessors; /* that other loops leave */
    double bytes_us;     /* the time that the multiplies need for their bytes, on all of those */
    const char *objection;
};

struct surroundings {
    const struct split_plan *multiplies;
    size_t count;
    const struct claim *others;
};

static struct card_use use_of(const struct device *card, const struct surroundings *around)
{
    const struct claim *others = &around->others[card->place];
    struct card_use use = {.multiprocessors = card->multiprocessors - others->multiprocessors};
    bool cublas = others->loops > 0 && others->engine == ENGINE_CUBLAS;
    for (const struct split_plan *plan = around->multiplies;
         plan < around->multiplies + around->count; plan++) {
        for (const struct band_plan *band = plan->bands; band < plan->bands + plan->band_count;
             band++) {
            if (band->owner != card || band->rows == 0)
                continue;
            use.bands++;
            cublas |= band->how.sharing != SHARING_DIVIDED;
            use.bytes_us +=
                split_plan_urgent_share(plan) *
                (double)(band->rows * plan->columns * precision_bytes(plan->precision)) /
                (band->share * card->bytes_per_second / 1e6);
        }
    }
    if (device_failure(card))
        use.objection = "the card is lost";
    else if (cublas)
        use.objection = "the card runs the cublas engine, and sensors need the resident one";
    else if (use.bands == 0 && others->loops == 0 && card->objection)
        use.objection = card->objection;
    else if (use.multiprocessors < LEAST_MULTIPROCESSORS + (int)use.bands ||
             use.bands + others->bands >= card->bands_max)
        use.objection = "multiplies have all of the card";
    return use;
}

/* The work of one slice of each of the card's sensors, in µs on one multiprocessor. */
static double load_of(struct sensor_plan *plan, const struct device *card)
{
    double load = 0;
    EACH_SENSOR (sensor)
        if (sensor->card == card)
            load += sensor->request.card_us / (double)sensor->request.slices;
    return load;
}

/* Takes `card` if it can take the sensor, and has less to do than the best so far. */
static void consider(struct sensor_plan *plan, struct planned_sensor *sensor, struct device **best,
                     struct device *card, const struct surroundings *around)
{
    const char *objection = use_of(card, around).objection;
    if (objection && sensor->named)
        sensor->objection = objection;
    if (!objection && (!*best || load_of(plan, card) < load_of(plan, *best)))
        *best = card;
}

static struct device *best_card(struct sensor_plan *plan, struct planned_sensor *sensor,
                                const struct surroundings *around)
{
    struct device *best = NULL;
    sensor->objection = sensor->named_card_count > 0 ? sensor->request.card_objection : NULL;
    if (sensor->request.card_objection)
        return NULL;
    for (size_t i = 0; i < sensor->named_card_count; i++)
        consider(plan, sensor, &best, sensor->named_cards[i], around);
    /* Where the choice is ours, sensors go only to cards that the loop has anyway. */
    for (size_t s = 0; !sensor->named && s < around->count; s++)
        for (size_t i = 0; i < around->multiplies[s].band_count; i++) {
            const struct band_plan *band = &around->multiplies[s].bands[i];
            if (band->rows > 0 && band->device.kind == DEVICE_CUDA && !band->device.host[0])
                consider(plan, sensor, &best, band->owner, around);
        }
    sensor->objection = best ? NULL : sensor->objection;
    return best;
}

/* The CPU takes the sensors one after the other, and a card all at once. */
static bool cards_are_faster(struct sensor_plan *plan)
{
    double on_cpu = 0, on_cards = ORDER_US;
    EACH_SENSOR (sensor) {
        const struct sensor_request *request = &sensor->request;
        if (sensor->named || !sensor->card)
            continue;
        on_cpu += crew_slice_us(request, min_size(crew_size_for(request), plan->cores));
        on_cards += (double)(request->pixels * RAW_BYTES) / (double)request->slices / BUS_SPEED;
    }
    return on_cards < CPU_SLOWNESS * on_cpu;
}

/* What the sensors gain from each further multiprocessor, the multiplies lose. */
static int multiprocessors_for(struct sensor_plan *plan, const struct device *card,
                               struct card_use use)
{
    const double load = load_of(plan, card), all = use.multiprocessors;
    /* Alone on the card, the sensors still leave room for a multiply that has lost its device. */
    const int most = use.bands > 0 ? use.multiprocessors - (int)use.bands : use.multiprocessors / 2;
    int best = LEAST_MULTIPROCESSORS;
    for (int count = best + 1; count <= most; count++)
        if (load / count + use.bytes_us * all / (all - count) <
            load / best + use.bytes_us * all / (all - best))
            best = count;
    return best;
}

static void choose(struct sensor_plan *plan, const struct surroundings *around)
{
    EACH_SENSOR (sensor)
        sensor->card = NULL;
    EACH_SENSOR (sensor)
        sensor->card = best_card(plan, sensor, around);
    bool faster = cards_are_faster(plan);
    EACH_SENSOR (sensor)
        sensor->card = sensor->named || faster ? sensor->card : NULL;
    EACH_SENSOR (sensor)
        sensor->multiprocessors =
            sensor->card ? multiprocessors_for(plan, sensor->card, use_of(sensor->card, around))
                         : 0;
}

void sensor_plan_place(struct sensor_plan *plan, const struct split_plan *multiplies, size_t count,
                       const struct claim *others, struct claim claims[DEVICE_SET_SIZE])
{
    const struct surroundings around = {multiplies, count, others};
    EACH_SENSOR (sensor) {
        struct card_use use = sensor->card ? use_of(sensor->card, &around) : (struct card_use){0};
        plan->placed &=
            !use.objection && sensor->multiprocessors + (int)use.bands <= use.multiprocessors;
    }
    if (!plan->placed)
        choose(plan, &around);
    plan->placed = true;
    EACH_SENSOR (sensor) {
        if (!sensor->card)
            continue;
        struct claim *claim = &claims[sensor->card->place];
        *claim = (struct claim){.loops = 1,
                                .bands = 1,
                                .bytes = claim->bytes + sensor->request.pixels * CARD_BYTES,
                                .multiprocessors = sensor->multiprocessors,
                                .engine = ENGINE_RESIDENT};
    }
}

void sensor_plan_requests(const struct sensor_plan *plan,
                          struct sensor_request requests[SENSOR_REQUESTS_MAX])
{
    for (size_t i = 0; i < plan->count; i++) {
        requests[i] = plan->sensors[i].request;
        if (plan->sensors[i].card)
            requests[i].device_count = 1;
    }
}
