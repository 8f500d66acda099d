/* The host that the doctor examines, and what it finds there. */
#ifndef TOOLS_DOCTOR_FINDINGS_H
#define TOOLS_DOCTOR_FINDINGS_H

#include "kernels/cuda/cards.h"
#include "lib/settings/settings.h"

enum finding_level {
    FINDING_OK,
    FINDING_UNKNOWN, /* the host does not say, as in many containers and virtual machines */
    FINDING_WARNING, /* a loop runs, but later or less evenly than it could */
    FINDING_ERROR,   /* a loop does not run */
};

struct finding {
    char check[32];
    enum finding_level level;
    char found[512];
    char cure[512]; /* empty unless it is a warning or an error */
};

enum { HOST_CHECKS_MAX = 24, CARD_CHECKS_MAX = 4 };

struct findings {
    size_t count;
    struct finding items[HOST_CHECKS_MAX + CARD_CHECKS_MAX * DEVICES_MAX];
};

struct host {
    const char *root;                /* where /sys, /proc and the streams are; "" for this host */
    const struct settings *settings; /* of the loop to judge the host for; NULL for any loop */
    const struct card *cards;
    size_t card_count;    /* up to DEVICES_MAX */
    const char *no_cards; /* why CUDA finds no card */
};

#endif
