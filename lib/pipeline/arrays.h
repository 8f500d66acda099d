/* The arrays that a loop's settings name, in memory. Not for real-time threads. */
#ifndef LIB_PIPELINE_ARRAYS_H
#define LIB_PIPELINE_ARRAYS_H

#include "lib/part/part.h"
#include "lib/settings/settings.h"

enum { ARRAYS_MAX = 1024 };

/*
 * An item for each option that can name an array, set or not, in the order of the settings. So an
 * item keeps its place through every live change. They do not change once they are loaded.
 */
struct arrays {
    atomic_size_t references;
    size_t count;
    struct named_array items[];
};

/* Some of the items, by their places. All zero is none. */
struct array_set {
    bool has[ARRAYS_MAX];
};

/*
 * Loads what `settings` name. An array that `previous` has from the same location is shared with
 * it, unless it is in `reread` and has changed. Both may be NULL.
 */
struct arrays *arrays_load(const struct settings *settings, const struct arrays *previous,
                           const struct array_set *reread, struct error *err);
/* Any thread may call these two. The second takes NULL. */
struct arrays *arrays_share(struct arrays *arrays);
void arrays_release(struct arrays *arrays);

/* Whether a setting's text names an optional stream that does not exist, or is yet to be filled. */
bool array_is_absent(const char *text, const char *directory);

/* The item with that key, in any letter case, or NULL. */
const struct named_array *arrays_find(const struct arrays *arrays, const char *key);
/* The items of one group, which lie together. */
const struct named_array *arrays_of_group(const struct arrays *arrays, const struct group *group,
                                          size_t *count);
/* Whether both hold the very same arrays. */
bool arrays_identical(const struct arrays *a, const struct arrays *b);
/* The set of those that `settings` take from files. */
struct array_set arrays_in_files(const struct settings *settings);

bool array_set_is_empty(const struct array_set *set);
bool array_sets_overlap(const struct array_set *a, const struct array_set *b);
void array_set_add(struct array_set *set, const struct array_set *more);
void array_set_remove(struct array_set *set, const struct array_set *less);

#endif
