#include "tools/tune/spectrum.h"

#include <math.h>
#include <pthread.h>

/* Differences with this weight flatten turbulence, whose slow power would leak into every bin. */
static const double WHITENING = 0.995;

static struct {
    double complex turns[SEGMENT_FRAMES]; /* one frame's delay, all the way round the circle */
    double complex restore[SPECTRUM_BINS];
    double window[SEGMENT_FRAMES];
    size_t reversed[SEGMENT_FRAMES];
} tables;
static pthread_once_t tables_once = PTHREAD_ONCE_INIT;

static void fill_tables(void)
{
    for (size_t i = 0; i < SEGMENT_FRAMES; i++) {
        double angle = M_PI * (double)i / SEGMENT_FRAMES;
        tables.turns[i] = cexp(-2 * I * angle);
        tables.window[i] = sin(angle) * sin(angle) / sqrt(3.0 * SEGMENT_FRAMES / 8);
        tables.reversed[i] = tables.reversed[i / 2] / 2 + i % 2 * (SEGMENT_FRAMES / 2);
    }
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++)
        tables.restore[bin] = 0.5 / (1 - WHITENING * tables.turns[bin]);
}

/* The values are in the order of `reversed`. */
static void transform(double complex values[SEGMENT_FRAMES])
{
    for (size_t half = 1; half < SEGMENT_FRAMES; half *= 2) {
        size_t stride = SEGMENT_FRAMES / 2 / half;
        for (size_t start = 0; start < SEGMENT_FRAMES; start += 2 * half) {
            double complex *even = values + start, *odd = even + half;
            for (size_t i = 0; i < half; i++) {
                double complex turned = odd[i] * tables.turns[i * stride];
                odd[i] = even[i] - turned;
                even[i] += turned;
            }
        }
    }
}

void spectrum_of_block(const float *series, struct block_spectrum *spectrum)
{
    pthread_once(&tables_once, fill_tables);
    /* One transform takes both segments, as its real and imaginary parts. */
    double complex both[SEGMENT_FRAMES];
    const float *later = series + SEGMENT_STEP;
    for (size_t i = 0; i < SEGMENT_FRAMES; i++)
        both[tables.reversed[i]] = tables.window[i] * (series[i + 1] - WHITENING * series[i] +
                                                       I * (later[i + 1] - WHITENING * later[i]));
    transform(both);
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++) {
        double complex mirrored = conj(both[(SEGMENT_FRAMES - bin) % SEGMENT_FRAMES]);
        spectrum->segments[0][bin] = (both[bin] + mirrored) * tables.restore[bin];
        spectrum->segments[1][bin] = (mirrored - both[bin]) * I * tables.restore[bin];
    }
}

void spectrum_power(const struct block_spectrum *spectrum, double power[SPECTRUM_BINS])
{
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++)
        power[bin] = 0.5 * (squared_size(spectrum->segments[0][bin]) +
                            squared_size(spectrum->segments[1][bin]));
}

double spectrum_mean(const double values[SPECTRUM_BINS])
{
    double sum = 0;
    for (size_t bin = 0; bin < SPECTRUM_BINS; bin++)
        sum += spectrum_share(bin) * values[bin];
    return sum;
}

double complex spectrum_delay(size_t bin, double frames)
{
    pthread_once(&tables_once, fill_tables);
    size_t whole = (size_t)frames;
    double fraction = frames - floor(frames);
    return tables.turns[bin * whole % SEGMENT_FRAMES] *
           (1 - fraction + fraction * tables.turns[bin]);
}
