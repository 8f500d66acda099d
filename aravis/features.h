/* Gives a camera its settings. */
#ifndef ARAVIS_FEATURES_H
#define ARAVIS_FEATURES_H

#include <arv.h>

#include "aravis/settings.h"
#include "base/error.h"

/* Fails, and does not settle for the nearest value, if the camera cannot do as it is asked. */
int features_apply(ArvCamera *camera, const struct genicam_settings *settings, struct error *err);

/*
 * Returns 0 if `*error` is NULL. Otherwise moves it to `err`, after the words `what`: as
 * ERROR_RUNTIME if the camera was out of reach, and as ERROR_INPUT if it refused.
 */
int features_check(GError **error, const char *what, struct error *err);

#endif
