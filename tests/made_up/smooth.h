/* A made-up stage: s ← s + share·(y + bias − s). Nothing in the product knows of it. */
#ifndef TESTS_MADE_UP_SMOOTH_H
#define TESTS_MADE_UP_SMOOTH_H

#include "lib/stages/stage.h"

extern const struct stage_type smooth_stage;

#endif
