/* A CUDA card as a device. */
#ifndef LIB_DEVICE_CARD_DEVICE_H
#define LIB_DEVICE_CARD_DEVICE_H

#include "kernels/cuda/cards.h"
#include "lib/device/device.h"

/* Whether the card can compute for this process at all. If not, `why` (which may be NULL) says why.
 */
bool card_is_usable(const struct card *card, struct error *why);
/*
 * Why the card is never chosen unasked, or NULL. It is still tried where the settings name it,
 * since the other process may be an MPS server.
 */
const char *card_bar(const struct card *card);
/* Why a resident kernel should not be put on the card unasked, or NULL. */
const char *card_objection(const struct card *card);

/*
 * Asks the driver for enough work queues that a card can hold more than four bands. Call it before
 * any thread starts, since it changes the environment.
 */
void card_ask_for_queues(void);

/* For device_set_find. Release it with free(). */
struct device *card_device_create(int index, struct error *err);
/* The same for a card that another host has, and that `backend` reaches. */
struct device *card_device_from(const struct card *card, const struct backend *backend,
                                struct error *err);

#endif
