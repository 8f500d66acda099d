/* What the CUDA module tells about the cards. Like all its headers, this needs no CUDA toolkit. */
#ifndef KERNELS_CUDA_CARDS_H
#define KERNELS_CUDA_CARDS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "kernels/cuda/users.h"

/* Marks a table of functions that the programs look up in the module by its name. */
#define CUDA_EXPORT __attribute__((visibility("default")))

/*
 * `aortc bench` sets this in its daemon's environment to have "aortc_cuda_baseline" in place of the
 * cuBLAS engine. Its value is the nanoseconds from one slice to the next.
 */
#define BASELINE_VARIABLE "AORTC_CUBLAS_BASELINE"

/* The driver's compute mode. */
enum card_access { CARD_SHARED, CARD_EXCLUSIVE, CARD_PROHIBITED };

struct card {
    char model[256];
    char pci_address[32]; /* as under /sys/bus/pci/devices */
    int major, minor;     /* compute capability */
    int driver_version;   /* the newest CUDA that the driver runs, such as 13000 */
    int multiprocessors;
    size_t memory_bytes, l2_bytes;
    double bytes_per_second; /* nominal memory bandwidth */
    bool limits_kernel_time; /* as when it drives a display */
    int other_processes;     /* that compute on it; -1 if unknown */
    size_t others_bytes;     /* of its memory that they hold */
    enum card_access access;
    int node;            /* the NUMA node that it is attached to; -1 if unknown */
    int toolkit_version; /* the CUDA that the module was built with */
};

/* Exported as "aortc_cuda_cards". */
struct cuda_cards {
    /* -1 when there is no usable driver. */
    int (*count)(struct error *err);
    int (*describe)(int index, struct card *card, struct error *err);
    /* Safe beside running kernels. */
    struct card_others (*others)(int index);
};

#endif
