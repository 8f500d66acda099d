#include "tools/cuda/module.h"

#include <stdlib.h>

#include "lib/util/module.h"

static struct module module = {.file = "aortc-cuda-tools.so",
                               .variable = "AORTC_CUDA_TOOLS_MODULE",
                               .title = "tools' CUDA",
                               .absence =
                                   "aortc was built without CUDA; install the toolkit and rebuild"};

const void *cuda_tools_table(const char *name, struct error *err)
{
    return module_table(&module, name, err);
}

void cuda_tools_supply_engines(void)
{
    char path[PATH_MAX];
    if (module_find(module.file, path))
        setenv("AORTC_CUDA_MODULE", path, 0);
}
