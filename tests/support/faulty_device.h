/* Cards that a test can break. tests/module/ says how. */
#ifndef TESTS_SUPPORT_FAULTY_DEVICE_H
#define TESTS_SUPPORT_FAULTY_DEVICE_H

#include "tests/module/made_up_cards.h"
#include "tests/support/daemon.h"

/* From now on this program, and those that it starts, see the cards of made_up_cards.c. */
void use_made_up_cards(void);
/* The made-up cards that this process has loaded, so that a test can inspect or change them. */
struct made_up_host *made_up_cards(void);
/* As use_made_up_cards, for twin_cards.c. Does nothing in a build without CUDA. */
void use_twin_cards(void);

/*
 * Breaks a device under a closed loop, by making the file `fault`. No output may be partial, and
 * the same bits must come afterwards. `devices` is as in a settings file, and `lost` is one of
 * them.
 */
void check_device_loss(const char *fault, const char *devices, const char *lost, const char *cause);

#endif
