/* The controller's kernels: a part of elementwise_body.h. */

TARGET static bool command(const struct command_law *law, const float *state, const float *input,
                           const float *previous, float *wanted, float *command, size_t count)
{
    const struct command_law local = *law;
    marks seen = no_marks();
    for (size_t i = 0; i < count; i += LANES) {
        lanes error = load(local.target + i) - load(input + i);
        lanes v = load(local.a + i) * load(state + i) + load(local.b + i) * error;
        seen = mark(seen, v);
        if (local.max_step) {
            lanes from = load(previous + i), step = load(local.max_step + i);
            v = between(v, from - step, from + step);
        }
        lanes limit = load(local.limit + i);
        store(wanted + i, v);
        store(command + i, between(v, splat(0) - limit, limit));
    }
    return unmarked(seen);
}

TARGET static bool subtract_between(const float *y, const float *factor, const float *newer,
                                    const float *older, float fraction, float *out, size_t count)
{
    marks seen = no_marks();
    for (size_t i = 0; i < count; i += LANES) {
        lanes applied = splat(1 - fraction) * load(newer + i) + splat(fraction) * load(older + i);
        lanes v = load(y + i);
        if (factor)
            v *= load(factor + i);
        v -= applied;
        seen = mark(seen, v);
        store(out + i, v);
    }
    return unmarked(seen);
}

TARGET static bool advance_section(const struct section_vectors *section, float *x, size_t count)
{
    const struct section_vectors local = *section;
    marks seen = no_marks();
    for (size_t i = 0; i < count; i += LANES) {
        lanes in = load(x + i), out = load(local.state[0] + i) + load(local.b0 + i) * in;
        lanes first = load(local.b1 + i) * in - load(local.a1 + i) * out + load(local.state[1] + i);
        lanes second = load(local.b2 + i) * in - load(local.a2 + i) * out;
        seen = mark(mark(seen, first), second);
        store(local.state[0] + i, first);
        store(local.state[1] + i, second);
        store(x + i, out);
    }
    return unmarked(seen);
}

/* Recordings replay exactly only with these very values. */
static const float POWER_RATE = 0.005F, GAIN_RATE = 0.002F;
/* Without these, long delays settle too near the limit of stability, and noisy modes too slowly. */
static const float PERIOD_SHARE = 0.1F, POWER_SHARE = 0.002F;
/* A product of errors is seldom so many times their power, unless they are growing. */
static const float RARE_PRODUCT = 8, RINGING_RATE = 0.016F, DEEPEST_CUT = 0.5F;
static const float DRIFT_RATE = 0.02F, MOST_LIFT = 0.7F;
/* Its square is finite. */
static const float LARGEST_ERROR = 1e18F;

INLINE lanes within(lanes v, float bound)
{
    return between(v, splat(-bound), splat(bound));
}

/* Returns the recent mean of −½·d ln(power)/d ln(gain), if the model is right. */
INLINE lanes track_benefit(const struct gain_adaptation *step, size_t i, lanes now, lanes rate,
                           lanes per_power)
{
    lanes gain = lesser(magnitude(load(step->gain + i)) * load(step->sensor_gain + i),
                        splat(step->most_model_gain));
    lanes seen = splat(1 - step->fraction) * load(step->model_newer + i) +
                 splat(step->fraction) * load(step->model_older + i);
    lanes model = load(step->mult + i) * load(step->model_last + i) + gain * (now - seen);
    store(step->model + i, within(model, LARGEST_ERROR));
    lanes benefit = load(step->benefit + i);
    lanes product = within(now * per_power * seen, RARE_PRODUCT);
    benefit += where(splat(RARE_PRODUCT), magnitude(product), rate * (product - benefit));
    store(step->benefit + i, benefit);
    return benefit;
}

INLINE void track_drift(const struct gain_adaptation *step, size_t i, lanes now, lanes rate)
{
    lanes drift = load(step->drift + i), power = load(step->drift_power + i);
    drift += splat(DRIFT_RATE) * (now - drift);
    store(step->drift + i, drift);
    store(step->drift_power + i, power + rate * (drift * drift - power));
}

TARGET static void adapt_gains(const struct gain_adaptation *step, size_t count)
{
    const struct gain_adaptation local = *step;
    const lanes zero = splat(0), one = splat(1);
    for (size_t i = 0; i < count; i += LANES) {
        lanes now = within(load(local.error + i), LARGEST_ERROR);
        lanes half = within(load(local.half_period_ago + i), LARGEST_ERROR);
        lanes whole = within(load(local.period_ago + i), LARGEST_ERROR);
        lanes rate = where(now * now, zero, splat(POWER_RATE));
        lanes power = load(local.power + i), weight = load(local.weight + i);
        power += rate * (now * now - power);
        weight += rate * (one - weight);
        store(local.power + i, power);
        store(local.weight + i, weight);

        lanes earlier = half - splat(PERIOD_SHARE) * whole - splat(POWER_SHARE) * now;
        lanes product = where(half * half, zero, now * earlier * weight / (power + splat(FLT_MIN)));
        lanes ringing = where(now * now, half * half, lesser(product + splat(RARE_PRODUCT), zero));
        lanes change =
            splat(GAIN_RATE) * within(product, RARE_PRODUCT) + splat(RINGING_RATE) * ringing;
        lanes benefit = track_benefit(&local, i, now, rate, weight / (power + splat(FLT_MIN)));
        lanes correlation = load(local.correlation + i);
        correlation += rate * (within(product, RARE_PRODUCT) - correlation);
        store(local.correlation + i, correlation);
        /* The model may be wrong, so it must not hurry a gain that is rising already. */
        lanes most = greater(splat(MOST_LIFT) - correlation, zero);
        lanes descent = splat(GAIN_RATE) * between(splat(local.descent) * benefit, splat(-1), most);
        change += where(lesser(now * now, half * half), zero, descent);
        track_drift(&local, i, now, rate);
        lanes gain = load(local.gain + i) * greater(one + change, splat(DEEPEST_CUT));
        store(local.gain + i, between(gain, load(local.low + i), load(local.high + i)));
    }
}
