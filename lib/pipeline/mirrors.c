#include "lib/pipeline/mirrors.h"

#include <math.h>
#include <string.h>

/* Until the controller commits, this is the command of the frame before. */
static const float *kept_command(const struct generation *generation)
{
    return generation->controller ? controller_command(generation->controller) : NULL;
}

static enum verdict worse(enum verdict so_far, enum verdict verdict)
{
    return verdict == VERDICT_NO_DEVICE || so_far == VERDICT_GOOD ? verdict : so_far;
}

static bool any_finds_wild(const struct generation *generation)
{
    for (size_t i = 0; i < generation->mirror_count; i++)
        if (mirror_finds_wild(generation->mirrors[i]))
            return true;
    return false;
}

/*
 * The cards work side by side, and meanwhile the host does the mirrors that are its own. Each
 * mirror drafts whatever became of the others, so that their order changes nothing.
 */
enum verdict mirrors_draft(const struct generation *generation, struct part_times *times)
{
    struct mirror *const *mirrors = generation->mirrors;
    size_t count = generation->mirror_count;
    bool on_card[MIRRORS_MAX];
    for (size_t i = 0; i < count; i++)
        on_card[i] =
            count > 1 &&
            mirror_start_card(mirrors[i], generation_input_of(generation, mirror_part(mirrors[i])));
    enum verdict verdict = VERDICT_GOOD;
    for (int cards = 0; cards < 2; cards++) {
        for (size_t i = 0; i < count; i++) {
            if (on_card[i] != cards)
                continue;
            const struct part *part = mirror_part(mirrors[i]);
            verdict = worse(verdict, mirror_draft(mirrors[i], generation_input_of(generation, part),
                                                  kept_command(generation)));
            part_times_lap(times, part->place);
        }
    }
    /* A slow mirror would keep what a wild frame gave it, so it moves on the next frame. */
    for (size_t i = 0; verdict == VERDICT_GOOD && i < count; i++)
        if (mirror_can_wait(mirrors[i]) && any_finds_wild(generation))
            mirror_put_off(mirrors[i]);
    return verdict;
}

enum verdict mirrors_draft_move(const struct generation *generation, uint32_t ramp)
{
    enum verdict verdict = VERDICT_GOOD;
    for (size_t i = 0; i < generation->mirror_count; i++) {
        struct mirror *mirror = generation->mirrors[i];
        verdict =
            worse(verdict, ramp ? mirror_draft_ramp(mirror, ramp) : mirror_draft_channels(mirror));
    }
    return verdict;
}

void mirrors_repeat(const struct generation *generation)
{
    for (size_t i = 0; i < generation->mirror_count; i++)
        mirror_repeat(generation->mirrors[i]);
}

float cuts_add(struct cuts *cuts, const struct loop_policy *policy, size_t count, size_t in_use)
{
    if (count == 0)
        return 0;
    cuts->any = true;
    cuts->saturated |= (double)count >= policy->saturation_fraction * (double)in_use;
    return (float)count / (float)in_use;
}

struct cuts mirrors_commit(const struct generation *generation, struct part_readings *readings)
{
    struct controller *controller = generation->controller;
    struct cuts cuts = {0};
    /* Recorded commands depend on this order, in which the reports on one mode are averaged. */
    for (size_t i = generation->mirror_count; i-- > 0;) {
        struct mirror *mirror = generation->mirrors[i];
        struct mirror_outcome outcome = mirror_commit(mirror, kept_command(generation));
        if (outcome.written)
            readings[mirror_part(mirror)->place].clipped = outcome.clipped;
        if (outcome.reached)
            controller_type(controller)
                ->correct(controller, outcome.first_mode, outcome.modes, outcome.reached,
                          outcome.wild);
        float share = cuts_add(&cuts, generation->policy, outcome.clipped_in_use, outcome.in_use);
        cuts.actuators = fmaxf(cuts.actuators, share);
    }
    return cuts;
}

void mirrors_tell_offloaded(const struct generation *generation)
{
    const struct controller *controller = generation->controller;
    if (!controller->offloaded)
        return;
    memset(controller->offloaded, 0, controller->part.form.count * sizeof(float));
    for (size_t i = 0; i < generation->mirror_count; i++)
        mirror_add_offloaded(generation->mirrors[i], controller->offloaded);
}

void mirrors_discard(const struct generation *generation)
{
    for (size_t i = 0; i < generation->mirror_count; i++)
        mirror_discard(generation->mirrors[i]);
}
