/* Which other processes compute on a card, as NVML tells. */
#ifndef KERNELS_CUDA_USERS_H
#define KERNELS_CUDA_USERS_H

#include <stddef.h>

/* The other processes that compute on a card. */
struct card_others {
    int count;    /* -1 if unknown */
    int pid;      /* of one of them; 0 if unknown */
    size_t bytes; /* of its memory that they hold */
};

/* Only the module can call this. Programs call it as `others` in struct cuda_cards. */
struct card_others card_others_find(int index);

#endif
