#include "tools/sim/turbulence.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "tools/sim/banded_matrix.h"

enum { WAVES = 256, TERMS = 2 * WAVES };

static const double OUTER_SCALE = 25; /* m */
static const double GOLDEN_ANGLE = 2.399963229728653;

struct turbulence {
    struct banded_matrix *shapes; /* for each point, the cosine and sine of each wave */
    double hertz[WAVES];
    float weights[TERMS];
};

struct wave {
    double x, y; /* cycles per metre */
    double amplitude, phase;
};

/* One wave from each of WAVES rings, even in log frequency, up to what the grid resolves. */
static struct wave draw_wave(size_t ring, double diameter, double spacing, struct random *random)
{
    double lowest = 0.1 / diameter, highest = 0.5 / spacing;
    double frequency =
        lowest * pow(highest / lowest, ((double)ring + random_uniform(random)) / WAVES);
    double angle = (double)ring * GOLDEN_ANGLE + random_uniform(random);
    double density = pow(frequency * frequency + 1 / (OUTER_SCALE * OUTER_SCALE), -11.0 / 6);
    /* A ring's area goes as its frequency squared. */
    return (struct wave){frequency * cos(angle), frequency * sin(angle), sqrt(density) * frequency,
                         2 * M_PI * random_uniform(random)};
}

static void trace_wave(const struct wave *wave, double quarter_turns, const struct pupil *pupil,
                       double spacing, float *shape)
{
    for (size_t i = 0; i < pupil->count; i++) {
        size_t x = i % pupil->width, y = i / pupil->width;
        double cycles = (wave->x * (double)x + wave->y * (double)y) * spacing - quarter_turns / 4;
        shape[i] = (float)(wave->amplitude * cos(2 * M_PI * cycles + wave->phase));
    }
}

struct turbulence *turbulence_create(const struct pupil *pupil, const struct weather *weather,
                                     uint64_t seed)
{
    struct turbulence *turbulence = calloc(1, sizeof *turbulence);
    float *shapes = buffer_alloc(pupil->count, TERMS * sizeof(float));
    if (!turbulence || !shapes) {
        free(turbulence);
        free(shapes);
        return NULL;
    }
    struct random random = {seed};
    double spacing = weather->diameter / (double)max_size(pupil->width - 1, 1), variance = 0;
    double heading = weather->wind_direction * M_PI / 180;
    for (size_t i = 0; i < WAVES; i++) {
        struct wave wave = draw_wave(i, weather->diameter, spacing, &random);
        turbulence->hertz[i] =
            weather->wind_speed * (wave.x * cos(heading) + wave.y * sin(heading));
        for (size_t part = 0; part < 2; part++) {
            float *shape = shapes + (2 * i + part) * pupil->count;
            trace_wave(&wave, (double)part, pupil, spacing, shape);
            /* A lone point has nothing but piston. */
            if (pupil_points(pupil) > 1)
                pupil_remove_piston(pupil, shape);
            variance += pupil_mean_product(pupil, shape, shape) / 2;
        }
    }
    for (size_t i = 0; i < pupil->count * TERMS; i++)
        shapes[i] *= (float)(weather->rms / sqrt(variance));
    struct matrix_view view = matrix_in(shapes, pupil->count, TERMS, 1, pupil->count);
    turbulence->shapes = banded_matrix_pack(&view);
    free(shapes);
    if (!turbulence->shapes) {
        free(turbulence);
        return NULL;
    }
    return turbulence;
}

void turbulence_destroy(struct turbulence *turbulence)
{
    if (!turbulence)
        return;
    banded_matrix_free(turbulence->shapes);
    free(turbulence);
}

void turbulence_wavefront(struct turbulence *turbulence, struct team *team, double seconds,
                          float *wavefront)
{
    /* cos(a − b) = cos a·cos b + sin a·sin b, where a holds the place and b the time. */
    for (size_t i = 0; i < WAVES; i++) {
        double angle = 2 * M_PI * turbulence->hertz[i] * seconds;
        turbulence->weights[2 * i] = (float)cos(angle);
        turbulence->weights[2 * i + 1] = (float)sin(angle);
    }
    banded_matrix_multiply(turbulence->shapes, team, turbulence->weights, wavefront);
}
