#include "cli/spectrum.h"

#include <math.h>
#include <stdio.h>

#include "base/memory.h"
#include "lib/util/json.h"

enum { PLOT_WIDTH = 64, PLOT_HEIGHT = 10 };

static double condition(const struct spectrum *spectrum)
{
    return spectrum->values[0] / spectrum->values[spectrum->kept - 1];
}

static const char *precision_name(const struct inverse_settings *settings)
{
    return settings->single ? "float32" : "float64";
}

void spectrum_print_summary(const struct inverse_settings *settings,
                            const struct inverse_outcome *outcome)
{
    const struct spectrum *spectrum = outcome->spectrum;
    char device[DEVICE_NAME_SIZE];
    printf("%zu x %zu by %s%s, in %s on %s, %.3g s\n", spectrum->rows, spectrum->columns,
           inverse_method_name(spectrum->method),
           settings->method == INVERSE_AUTO ? " (the fastest for this cutoff)" : "",
           precision_name(settings), device_name(settings->device, device), outcome->seconds);
    printf("%zu of %zu modes kept, condition number %.4g, largest singular value %.10g\n",
           spectrum->kept, spectrum->count, condition(spectrum), spectrum->values[0]);
    if (spectrum->cutoff > settings->cutoff)
        printf("the cutoff is %.2g, from the error that was measured with the response\n",
               spectrum->cutoff);
}

void spectrum_print_plot(const struct spectrum *spectrum)
{
    /*
     * The plot reaches down to the weakest value, but no more than two decades below the weakest
     * value that is kept.
     */
    double weakest = spectrum->values[spectrum->count - 1] / spectrum->values[0];
    double decades = floor(-log10(fmax(weakest, 0.01 / condition(spectrum)))) + 1;
    size_t width = min_size(spectrum->count, PLOT_WIDTH);
    for (int line = 1; line <= PLOT_HEIGHT; line++) {
        double level = pow(10, -decades * line / PLOT_HEIGHT);
        printf("%9.1e |", level);
        for (size_t x = 0; x < width; x++) {
            size_t i = width > 1 ? x * (spectrum->count - 1) / (width - 1) : 0;
            if (spectrum->values[i] >= level * spectrum->values[0])
                putchar(i < spectrum->kept ? '#' : '.');
        }
        putchar('\n');
    }
    printf("%9s +", "");
    for (size_t x = 0; x < width; x++)
        putchar('-');
    printf("\n%11ssingular values 0 to %zu over the largest: # kept, . dropped\n", "",
           spectrum->count - 1);
}

json_t *spectrum_json(const struct inverse_settings *settings,
                      const struct inverse_outcome *outcome)
{
    const struct spectrum *spectrum = outcome->spectrum;
    char device[DEVICE_NAME_SIZE];
    return json_pack("{s:I, s:I, s:s, s:s, s:s, s:f, s:f, s:I, s:I, s:o, s:f, s:f, s:f, s:o}",
                     "rows", (json_int_t)spectrum->rows, "columns", (json_int_t)spectrum->columns,
                     "method", inverse_method_name(spectrum->method), "device",
                     device_name(settings->device, device), "precision", precision_name(settings),
                     "cutoff", spectrum->cutoff, "damping", settings->damping, "modes",
                     (json_int_t)spectrum->count, "modes_kept", (json_int_t)spectrum->kept,
                     "condition", json_finite(condition(spectrum)), "largest_singular_value",
                     spectrum->values[0], "smallest_kept_singular_value",
                     spectrum->values[spectrum->kept - 1], "seconds", outcome->seconds, "warning",
                     json_text(spectrum->warning[0] ? spectrum->warning : NULL));
}
