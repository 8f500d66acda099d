/*
 * The tools' CUDA module, aortc-cuda-tools.so. It has the code in the tools' cuda/ folders, and
 * alone needs cuSOLVER. It also has its own copy of the daemon's module, on which the benchmark's
 * baseline builds.
 */
#ifndef TOOLS_CUDA_MODULE_H
#define TOOLS_CUDA_MODULE_H

#include "base/error.h"

/* A table that the module exports, or NULL. */
const void *cuda_tools_table(const char *name, struct error *err);

/*
 * Makes this process, and those it starts, take their engines from the tools' module, unless
 * $AORTC_CUDA_MODULE names another. The baseline needs that: all bands of a process must come from
 * one module, since they share its account of which kernels are running. Call it before any card is
 * asked for.
 */
void cuda_tools_supply_engines(void);

#endif
