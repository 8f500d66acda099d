/* Reading a settings file for a loop that is running. */
#ifndef LIB_SETTINGS_LOAD_H
#define LIB_SETTINGS_LOAD_H

#include "lib/settings/settings.h"

/* As settings_load, but a file without a `name` gets this name and not the file's. */
struct settings *settings_load_for(const char *name, const char *path, struct error *err);

#endif
