#include "lib/device/card_device.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/device/cuda.h"

enum { ROW_UNIT = 32 };
/* A band has a work queue for its copies too, since they must not queue behind a resident kernel.
 */
enum { BAND_QUEUES = 2, USUAL_QUEUES = 8, MOST_QUEUES = 32 };
#define QUEUES_VARIABLE "CUDA_DEVICE_MAX_CONNECTIONS"

/* In µs, fitted to `aortc bench` on an H200. */
#define RESIDENT_ROUND_TRIP ACCELERATOR_LEAST_US
#define CUBLAS_ROUND_TRIP 19.0
/* A guess at what each further card adds: a thread to wake, and x to copy. */
#define EACH_CARD 3.0

struct card_device {
    struct device device;
    struct card card;
    const struct backend *backend; /* for both engines; NULL for the CUDA module's */
};

static const struct card *card_of(const struct device *device)
{
    return &((const struct card_device *)device)->card;
}

static const struct backend *backend_of(const struct device *device, const char *table,
                                        struct error *err)
{
    const struct backend *backend = ((const struct card_device *)device)->backend;
    return backend ? backend : cuda_table(table, err);
}

bool card_is_usable(const struct card *card, struct error *why)
{
    if (card->major * 10 + card->minor < 75)
        fail_input(why, "it has compute capability %d.%d; 7.5 is the least", card->major,
                   card->minor);
    else if (card->access == CARD_PROHIBITED)
        fail_input(why, "its compute mode is \"prohibited\"");
    else
        return true;
    return false;
}

const char *card_bar(const struct card *card)
{
    bool taken = card->access == CARD_EXCLUSIVE && card->other_processes > 0;
    return taken ? "its compute mode is exclusive, and another process has it" : NULL;
}

const char *card_objection(const struct card *card)
{
    if (card->limits_kernel_time)
        return "it limits a kernel's run time, as for a display";
    return card->other_processes > 0 ? "another process computes on it" : NULL;
}

/* A card has one engine, since resident kernels leave no multiprocessor for cuBLAS. */
static int choose_engine(const struct device *device, const struct split_request *const *users,
                         size_t count, struct device_engine *engine, struct error *err)
{
    const char *resident = NULL, *cublas = NULL;
    for (size_t i = 0; i < count; i++) {
        const struct split_request *user = users[i];
        if (user->engine == ENGINE_CUBLAS && user->precision == PRECISION_INT16)
            return fail_input(
                err, "%s: the cublas engine has no int16; use the resident engine or float32",
                user->stage);
        if (user->engine == ENGINE_CUBLAS)
            cublas = user->stage;
        else if (user->engine == ENGINE_RESIDENT || user->precision == PRECISION_INT16)
            resident = user->stage;
    }
    if (resident && cublas)
        return fail_input(err,
                          "%s: %s needs the resident engine and %s asks for cublas; give "
                          "both the same engine, or different cards",
                          device->name, resident, cublas);
    if (resident && card_of(device)->limits_kernel_time)
        return fail_input(err,
                          "%s: %s cannot hold a resident kernel: %s; use the cublas "
                          "engine with float32",
                          resident, device->name, device->objection);
    const char *table = getenv(BASELINE_VARIABLE) ? "aortc_cuda_baseline" : "aortc_cuda_cublas";
    if (cublas || (!resident && device->objection))
        *engine = (struct device_engine){backend_of(device, table, err), "cublas", SHARING_IN_TURN};
    else
        *engine = (struct device_engine){backend_of(device, "aortc_cuda_resident", err), "resident",
                                         SHARING_DIVIDED};
    return engine->backend ? 0 : -1;
}

static bool is_resident(const struct device_engine *engine)
{
    return engine->sharing == SHARING_DIVIDED;
}

static void explain(const struct device *device, const struct device_engine *engine,
                    const struct split_request *user, char text[DEVICE_TEXT_SIZE])
{
    char card[DEVICE_NAME_SIZE + DEVICE_ADDRESS_SIZE + 8];
    snprintf(card, sizeof card, "%s (PCI %s)", device->name, device->address);
    if (is_resident(engine) && device->objection)
        snprintf(text, DEVICE_TEXT_SIZE, "expect stalls on %s: %s", card, device->objection);
    else if (user->engine != ENGINE_AUTO)
        snprintf(text, DEVICE_TEXT_SIZE, "uses %s", card);
    else if (!is_resident(engine))
        snprintf(text, DEVICE_TEXT_SIZE, "chose cublas on %s: %s", card,
                 device->objection ? device->objection : "another stage asks for it");
    else
        snprintf(text, DEVICE_TEXT_SIZE, "chose the resident engine on %s, %s", card,
                 card_of(device)->other_processes == 0
                     ? "which is free"
                     : "though the driver does not tell whether another process uses it");
}

static size_t matrix_bytes(size_t rows, size_t columns, enum precision precision)
{
    return round_up(rows, ROW_UNIT) * padded_columns_bound(columns) * precision_bytes(precision);
}

static double estimate_us(const struct device *device, const struct device_engine *engine,
                          struct band_work work)
{
    return (is_resident(engine) ? RESIDENT_ROUND_TRIP : CUBLAS_ROUND_TRIP) +
           EACH_CARD * (double)(work.band_count - 1) +
           (double)work.bytes / (work.share * device->bytes_per_second / 1e6);
}

static int node(const struct device *device, int processor)
{
    (void)processor;
    return card_of(device)->node;
}

static const struct device_ops ops = {
    .choose_engine = choose_engine,
    .explain = explain,
    .matrix_bytes = matrix_bytes,
    .estimate_us = estimate_us,
    .node = node,
};

void card_ask_for_queues(void)
{
    char most[8];
    snprintf(most, sizeof most, "%d", MOST_QUEUES);
    setenv(QUEUES_VARIABLE, most, false);
}

static size_t bands_for_queues(void)
{
    const char *asked = getenv(QUEUES_VARIABLE);
    size_t queues = asked ? strtoul(asked, NULL, 10) : 0;
    return (queues > USUAL_QUEUES && queues <= MOST_QUEUES ? queues : USUAL_QUEUES) / BAND_QUEUES;
}

struct device *card_device_create(int index, struct error *err)
{
    struct card card;
    if (cuda_card(index, &card, err) < 0)
        return NULL;
    if (!card_is_usable(&card, err)) {
        error_format_prefix(err, "cuda:%d (%s) cannot be used", index, card.model);
        return NULL;
    }
    struct device *device = card_device_from(&card, NULL, err);
    if (!device)
        return NULL;
    device->bands_max = min_size(bands_for_queues(), (size_t)card.multiprocessors);
    return device;
}

struct device *card_device_from(const struct card *card, const struct backend *backend,
                                struct error *err)
{
    struct card_device *made = malloc(sizeof *made);
    if (!made) {
        fail_memory(err);
        return NULL;
    }
    *made = (struct card_device){.card = *card, .backend = backend};
    made->device = (struct device){
        .ops = &ops,
        .noun = "card",
        .memory_bytes = card->memory_bytes,
        .others_bytes = min_size(card->others_bytes, card->memory_bytes),
        .multiprocessors = card->multiprocessors,
        .bands_max = min_size(USUAL_QUEUES / BAND_QUEUES, (size_t)card->multiprocessors),
        .row_unit = ROW_UNIT,
        .bytes_per_second = card->bytes_per_second,
        .route = PAST_CACHE,
        .can_be_lost = true,
        .objection = card_objection(card),
        .bar = card_bar(card),
    };
    snprintf(made->device.address, sizeof made->device.address, "%s", card->pci_address);
    return &made->device;
}
