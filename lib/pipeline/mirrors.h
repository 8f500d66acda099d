/* One write to all of a loop's mirrors, which succeed or fail together. For the loop's thread. */
#ifndef LIB_PIPELINE_MIRRORS_H
#define LIB_PIPELINE_MIRRORS_H

#include "lib/pipeline/generation.h"
#include "lib/pipeline/part_times.h"

/* Drafts each mirror's write for the frame under way. */
enum verdict mirrors_draft(const struct generation *generation, struct part_times *times);
/* Drafts a step of the ramp to zero or, if `ramp` is 0, the writes that channels ask for. */
enum verdict mirrors_draft_move(const struct generation *generation, uint32_t ramp);

/* For a held frame: each mirror that follows every frame gets what it holds. Nothing is committed.
 */
void mirrors_repeat(const struct generation *generation);

/* What was cut from a frame's command. */
struct cuts {
    bool any;               /* of a mode or an actuator in use */
    bool saturated;         /* of control.saturation_fraction of them */
    float modes, actuators; /* the shares that were cut; of several mirrors, the largest */
};

/* Notes that `count` of `in_use` modes or actuators were cut, and returns that share. */
float cuts_add(struct cuts *cuts, const struct loop_policy *policy, size_t count, size_t in_use);

/*
 * After a good draft has been published. Tells the controller what the mirrors reached. `readings`
 * has an item for each part.
 */
struct cuts mirrors_commit(const struct generation *generation, struct part_readings *readings);
void mirrors_discard(const struct generation *generation);
/* Before the controller commits: gives it the modes that the slow mirrors hold, if it asks. */
void mirrors_tell_offloaded(const struct generation *generation);

#endif
