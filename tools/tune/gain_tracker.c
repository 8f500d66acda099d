#include "tools/tune/gain_tracker.h"

#include <math.h>

/* Standard deviations of the logarithm: after a jump, of one update's drift, and of a known gain.
 */
static const double JUMP = 0.3, DRIFT = 0.02, KNOWN = 0.2;
/* A sensor that sees no dither must not have the loop's gain raised without end. */
static const double LEAST_GAIN = 0.05, MOST_GAIN = 20;
static const double SURPRISE_MEMORY = 0.8, SURPRISE_LIMIT = 4.5;
static const double OWN_MEMORY = 0.9, OWN_LIMIT = 3.5;

/* Evidence is shared along ln(mode + FIRST_PLACE), on a grid, with Gaussian weights. */
static const double FIRST_PLACE = 10, PLACE_STEP = 0.025, SHARING_WIDTH = 0.25;
enum { PLACES = 400 };

struct evidence {
    double score, information;
};

struct tracked_gain gain_tracker_start(double value)
{
    return (struct tracked_gain){.value = value,
                                 .least = fmin(value, LEAST_GAIN),
                                 .most = fmax(value, MOST_GAIN),
                                 .variance = JUMP * JUMP};
}

void gain_tracker_doubt(struct tracked_gain *gain)
{
    gain->variance = JUMP * JUMP;
    gain->surprise = gain->own_score = gain->own_information = 0;
    gain->known = false;
}

static size_t place_of(size_t mode)
{
    return (size_t)fmin(round(log1p((double)mode / FIRST_PLACE) / PLACE_STEP), PLACES - 1);
}

static struct evidence shared_at(const struct evidence *places, size_t count, size_t place)
{
    struct evidence sum = {0};
    for (size_t other = 0; other < count; other++) {
        double distance = ((double)other - (double)place) * PLACE_STEP / SHARING_WIDTH;
        double weight = exp(-distance * distance / 2);
        sum.score += weight * places[other].score;
        sum.information += weight * places[other].information;
    }
    return sum;
}

/* The error of a mode beyond its neighbours' `shared` error, or 0 while chance could explain it. */
static double own_error(struct tracked_gain *gain, double shared)
{
    gain->own_score = OWN_MEMORY * gain->own_score + gain->score - shared * gain->information;
    gain->own_information = OWN_MEMORY * gain->own_information + gain->information;
    if (fabs(gain->own_score) < OWN_LIMIT * sqrt(gain->own_information))
        return 0;
    double error = gain->own_score / gain->own_information;
    gain->own_score = gain->own_information = 0;
    return error;
}

/* Returns the factor by which the value changed. */
static double move(struct tracked_gain *gain, double share)
{
    double before = gain->value, factor = fmin(fmax(1 + share, 0.5), 2);
    gain->value = fmin(fmax(before * factor, gain->least), gain->most);
    return gain->value / before;
}

static void update_mode(struct tracked_gain *gain, struct evidence shared)
{
    double error = shared.score / shared.information - gain->common, noise = 1 / shared.information;
    gain->variance += DRIFT * DRIFT;
    gain->surprise = SURPRISE_MEMORY * gain->surprise + error / sqrt(gain->variance + noise);
    if (fabs(gain->surprise) > SURPRISE_LIMIT) {
        gain->variance = JUMP * JUMP;
        gain->surprise = 0;
    }
    double trust = gain->variance / (gain->variance + noise), own = own_error(gain, error);
    gain->common += log(move(gain, trust * error));
    move(gain, own);
    /* A block in which the gain jumped shows only a part of the jump. */
    gain->variance = (1 - trust) * gain->variance + pow(trust * error / 2, 2);
    double own_excess = gain->score / gain->information - 2 / sqrt(gain->information);
    gain->known |= gain->variance < KNOWN * KNOWN && fabs(error) < JUMP && own_excess < JUMP;
}

void gain_tracker_update(struct tracked_gain *gains, size_t modes)
{
    struct evidence places[PLACES] = {0}, shared = {0};
    for (size_t mode = 0; mode < modes; mode++) {
        places[place_of(mode)].score +=
            gains[mode].score + gains[mode].common * gains[mode].information;
        places[place_of(mode)].information += gains[mode].information;
    }
    for (size_t mode = 0; mode < modes; mode++) {
        if (mode == 0 || place_of(mode) != place_of(mode - 1))
            shared = shared_at(places, place_of(modes - 1) + 1, place_of(mode));
        if (gains[mode].information > 0)
            update_mode(&gains[mode], shared);
    }
}
