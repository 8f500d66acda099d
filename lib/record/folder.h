/* A recording's folder: its generations' files and its disk budget. One thread uses it. */
#ifndef LIB_RECORD_FOLDER_H
#define LIB_RECORD_FOLDER_H

#include <limits.h>

#include "lib/record/entry.h"

/* Start with all zero, and a `path` of your own or from folder_create. */
struct folder {
    char path[PATH_MAX];
    uint64_t used, budget; /* bytes; a budget of 0 is no limit */
    bool over_budget;      /* a charge was refused */
    double min_free_share; /* of the disk */
    uint64_t room;         /* bytes above that share, less what was charged since they were found */
    bool knows_room;
};

/* Makes `directory` and its parents if need be, and checks that it can be written. */
int folder_check_directory(const char *directory, struct error *err);
/* Makes a new folder in `directory`, named after the loop and the time. */
int folder_create(struct folder *folder, const char *directory, const char *loop,
                  struct error *err);
bool folder_exists(const struct folder *folder);
/* The bytes of all the loop's recordings in `directory`. */
uint64_t folder_measure(const char *directory, const char *loop);

/* Adds to what is used, or fails if that would pass the budget or leave too little of the disk. */
int folder_charge(struct folder *folder, uint64_t bytes, struct error *err);
/*
 * Makes the next charge ask the disk for its free space, which other programs use too. Call this
 * when all that was charged has been written.
 */
void folder_forget_room(struct folder *folder);

/*
 * The settings, naming the folder's copy of each array that is not in `elsewhere`, which may be
 * NULL. The caller frees the text.
 */
char *folder_settings_text(const struct snapshot *snapshot, const struct array_set *elsewhere,
                           struct error *err);
/* Writes the settings and the arrays, unless they are there, and gives the settings' file name. */
int folder_save_generation(struct folder *folder, const struct snapshot *snapshot,
                           char name[NAME_MAX], struct error *err);

#endif
