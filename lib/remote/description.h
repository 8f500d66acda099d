/* Converts a card between the CUDA module's form and the form in a worker's description. */
#ifndef LIB_REMOTE_DESCRIPTION_H
#define LIB_REMOTE_DESCRIPTION_H

#include "kernels/cuda/cards.h"
#include "lib/remote/connection.h"

struct described_card description_of_card(const struct card *card);
struct card card_of_description(const struct described_card *described);

/* The loop's side: connects to a worker and asks what it has. `name` is as in MESSAGE_DESCRIBE. */
int description_fetch(const struct sockaddr_storage *address, const char *key_file,
                      const struct secret *name, const atomic_bool *stop,
                      struct description *description, struct error *err);

#endif
