#include "lib/util/module.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"

bool module_find(const char *file, char path[PATH_MAX])
{
    static const char *const places[] = {
        ".", "../lib/aortc", "../..", "../../..", /* the last two are for the test programs */
    };
    char self[PATH_MAX];
    if (!realpath("/proc/self/exe", self))
        return false;
    const char *folder = dirname(self);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        snprintf(path, PATH_MAX, "%s/%s/%s", folder, places[i], file);
        if (access(path, R_OK) == 0)
            return true;
    }
    return false;
}

static void load_module(struct module *module)
{
    char found[PATH_MAX];
    const char *path = secure_getenv(module->variable);
    if (!path && !module_find(module->file, found)) {
        fail_input(&module->failure, "%s", module->absence);
        return;
    }
    module->handle = dlopen(path ? path : found, RTLD_NOW | RTLD_LOCAL);
    if (!module->handle)
        fail_input(&module->failure, "cannot load the %s module: %s", module->title, dlerror());
}

const void *module_table(struct module *module, const char *name, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!module->handle && !module->failure.kind)
        load_module(module);
    pthread_mutex_unlock(&lock);
    if (!module->handle) {
        error_format(err, module->failure.kind, "%s", module->failure.text);
        return NULL;
    }
    const void *table = dlsym(module->handle, name);
    if (!table)
        fail_runtime(err, "the %s module lacks %s: it belongs to another build", module->title,
                     name);
    return table;
}
