/*
 * A made-up controller with a proportional term: sum ← sum − integral·y, and then
 * c = sum − proportional·y. Nothing in the product knows of it.
 */
#ifndef TESTS_MADE_UP_PROPORTIONAL_H
#define TESTS_MADE_UP_PROPORTIONAL_H

#include "lib/control/controller.h"

extern const struct controller_type proportional_controller;

#endif
