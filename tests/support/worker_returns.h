/* A worker that goes and comes back while cards are in use, for made-up cards and real ones. */
#ifndef TESTS_SUPPORT_WORKER_RETURNS_H
#define TESTS_SUPPORT_WORKER_RETURNS_H

#include "tests/support/split_cases.h"
#include "tests/support/workers.h"

/* Kills the worker, moves its rows, and starts it again. Returns once the pool has noticed it. */
void chain_lose_worker(struct chain *chain, struct test_worker *worker);
/* Changes the plan on another thread while this one runs frames, none of which may fail. */
int chain_change_beside_frames(struct chain *chain, struct error *err);

/* Both multiplies are on `card`, and the first shares its rows with a worker that returns twice. */
void check_returns_beside_a_card(const char *card);
/* The same once in the daemon, whose loop must stay closed. `engine` is as in a settings file. */
void check_return_to_a_closed_loop(const char *card, const char *engine);

#endif
