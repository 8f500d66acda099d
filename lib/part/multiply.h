/* What the parts that multiply have in common: a matrix, an offset, and a split over devices. */
#ifndef LIB_PART_MULTIPLY_H
#define LIB_PART_MULTIPLY_H

#include "lib/device/weights.h"
#include "lib/part/part.h"

/* The settings of such a part begin with this. */
struct multiply_settings {
    bool present;
    char *matrix; /* array */
    enum layout layout;
    char *offset; /* array */
    enum precision precision;
    struct device_list devices;
    enum engine engine;
};

/* The words for those options, in the order of their enumerations. */
extern const char *const layout_words[], *const precision_words[], *const engine_words[];

/* Rows for the options of a part whose SETTINGS have a `multiply`. */
/* clang-format off */
#define MULTIPLY_OPTIONS                                                                     \
    {"precision", AT(multiply.precision), OPTION_CHOICE, .words = precision_words,           \
     .help = "How the matrix is stored. Sums are float32 either way"},                       \
    {"devices", AT(multiply.devices), OPTION_DEVICES, .unset = "by matrix size",             \
     .help = "One thread and one band of rows for each entry. A card may be named twice. A " \
             "worker's device is ADDRESS:PORT/cpu or ADDRESS:PORT/cuda:N"},                  \
    {"engine", AT(multiply.engine), OPTION_CHOICE, .words = engine_words,                    \
     .help = "On a GPU: resident is fastest; cublas leaves the card free between frames"}
/* clang-format on */

struct multiply {
    const struct multiply_settings *settings;
    const struct elementwise *kernels;
    struct weights *weights; /* NULL while an optional multiply is empty */
    bool optional;
    struct shape input;
    size_t max_columns;
    float *offset;       /* padded; NULL if the settings name none */
    float *product;      /* padded */
    struct split *split; /* set by the pipeline */
    /* The frame under way. */
    float *x;     /* NULL until it has begun */
    bool pending; /* begun, and neither finished nor cancelled */
};

/* Control thread. */

/*
 * `matrix` is the option that names the matrix, and `preferred` its layout where both fit. The
 * input is `setup`'s. Adds the job, and sets the part's output, whose shape an offset image decides
 * where the matrix does not. Call multiply_release even after a failure.
 */
int multiply_init(struct multiply *multiply, struct part *part, const struct part_setup *setup,
                  const char *matrix, enum layout preferred, struct error *err);
/*
 * Adds `job`, for a multiply that a live change may bring, take away or give other columns. `view`
 * is a part of `array`, and the multiply is empty if `view` has no columns. `settings` must last.
 */
int multiply_init_optional(struct job job, struct part *part, const struct part_setup *setup,
                           const struct multiply_settings *settings, struct held_array *array,
                           const struct matrix_view *view, struct error *err);
void multiply_release(struct multiply *multiply);
/* For a part's guess_input. */
struct shape multiply_guess_input(const struct part_setup *setup, const char *matrix,
                                  enum layout preferred, size_t outputs);
/* The `describe` of a part whose first job is its multiply. */
void multiply_describe(const struct part *part, char *text, size_t size);

/* Loop's thread. */

/* Wakes the devices, unless that is done, and returns where they read their input. */
float *multiply_begin(struct multiply *multiply);
/* Columns [first, end) of what multiply_begin gave are final. See split_announce. */
void multiply_announce(struct multiply *multiply, size_t first, size_t end);
/* Begins, and copies `input` to where the devices read it. A card may start on it at once. */
const float *multiply_store(struct multiply *multiply, const float *input);
/* product = W·input, without the offset. `input` may be what multiply_begin gave. False if a device
 * failed. */
bool multiply_run(struct multiply *multiply, const float *input);
/* Gives up a frame that was begun and not run. */
void multiply_cancel(struct multiply *multiply);
/* After each frame. What multiply_begin gave is lost. */
void multiply_rest(struct multiply *multiply);

#endif
