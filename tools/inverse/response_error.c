#include "tools/inverse/response_error.h"

#include <math.h>
#include <stdlib.h>

#include "lib/io/image.h"
#include "shm/keyword.h"
#include "tools/inverse/placement.h"

#define SHARE_NAME "ERRSHARE"
#define COUNT_NAME "ERRCNT0"

/* A slice that is this many times longer than its error is surely real. */
static const double CLEAR = 4;

static double value_at(const struct array *array, size_t row, size_t slice)
{
    double value = real_get(array->data, dense_is_single(array), slice * dense_rows(array) + row);
    return isfinite(value) ? value : 0;
}

double response_slice_length(const struct array *response, size_t slice)
{
    double squares = 0;
    for (size_t row = 0, rows = dense_rows(response); row < rows; row++)
        squares += pow(value_at(response, row, slice), 2);
    return sqrt(squares);
}

static double rms_length(const struct array *response)
{
    double squares = 0, count = 0;
    for (size_t slice = 0; slice < dense_columns(response); slice++) {
        double length = response_slice_length(response, slice);
        squares += length * length;
        count += length > 0;
    }
    return count > 0 ? sqrt(squares / count) : 0;
}

double response_error_share(const struct array *response, const double *errors)
{
    double largest = 0, allowed = INFINITY;
    for (size_t slice = 0; slice < dense_columns(response); slice++) {
        double length = response_slice_length(response, slice);
        if (length > 0)
            largest = fmax(largest, errors[slice]);
        if (length > CLEAR * errors[slice])
            allowed = fmin(allowed, length / CLEAR);
    }
    return largest > 0 ? fmin(largest, allowed) / rms_length(response) : 0;
}

/* Rows and slices that are all zero were never measured, and so have no error. */
static bool row_is_measured(const struct array *array, size_t row)
{
    for (size_t slice = 0; slice < dense_columns(array); slice++)
        if (value_at(array, row, slice) != 0)
            return true;
    return false;
}

static bool slice_is_measured(const struct array *array, size_t slice)
{
    return response_slice_length(array, slice) > 0;
}

static double count_measured(const struct array *array, struct selection among,
                             bool (*is_measured)(const struct array *, size_t))
{
    double count = 0;
    for (size_t i = 0; i < among.count; i++)
        count += is_measured(array, selection_at(among, i));
    return count;
}

static double measured_rows(const struct array *array)
{
    return count_measured(array, selection_all(dense_rows(array)), row_is_measured);
}

/* The variance of one measured element. */
static double element_variance(const struct array *array, double share)
{
    return share > 0 ? pow(share * rms_length(array), 2) / fmax(measured_rows(array), 1) : 0;
}

/* Each element of a product is a sum over one index, whose terms have independent errors. */
int response_error_of_product(const struct array *product, const struct array operands[2],
                              const double shares[2], unsigned how, double scale, double *share,
                              struct error *err)
{
    const struct array *left = &operands[0], *right = &operands[1];
    *share = 0;
    if (shares[0] == 0 && shares[1] == 0)
        return 0;
    size_t slices = dense_columns(product), terms = right->count / slices;
    double *errors = calloc(slices, sizeof *errors);
    if (!errors)
        return fail_memory(err);
    double of_left = element_variance(left, shares[0]) * measured_rows(product);
    double of_right = element_variance(right, shares[1]) * pow(dense_norm(dense_block(left)), 2);
    for (size_t term = 0; term < terms; term++) {
        if (!(how & TRANSPOSE_LEFT ? row_is_measured : slice_is_measured)(left, term))
            continue;
        for (size_t k = 0; k < slices; k++)
            errors[k] +=
                pow(how & TRANSPOSE_RIGHT ? value_at(right, k, term) : value_at(right, term, k), 2);
    }
    for (size_t k = 0; k < slices; k++)
        errors[k] = fabs(scale) * sqrt(of_left * errors[k] + of_right);
    *share = response_error_share(product, errors);
    free(errors);
    return 0;
}

/*
 * The largest singular value of an M by N matrix of noise is σ·(√M + √N). In a very tall matrix a
 * mode of pure noise comes close to that bound, so the floor is never less than 2σ·√M.
 */
int response_error_floor(const struct array *response, double share,
                         const struct array *sensor_mask, const struct array *actuator_mask,
                         double *floor, struct error *err)
{
    struct selection sensors = {0}, actuators = {0};
    *floor = 0;
    if (share == 0)
        return 0;
    int result =
        selections_from_masks(&sensors, &actuators, response, sensor_mask, actuator_mask, err);
    if (result == 0) {
        double rows = count_measured(response, sensors, row_is_measured);
        double slices = count_measured(response, actuators, slice_is_measured);
        *floor = sqrt(element_variance(response, share)) * (sqrt(rows) + sqrt(fmax(rows, slices)));
    }
    free(sensors.kept);
    free(actuators.kept);
    return result;
}

struct fits_keyword response_error_card(double share)
{
    if (share == 0)
        return (struct fits_keyword){SHARE_NAME, FITS_TEXT, .text = NULL};
    return (struct fits_keyword){SHARE_NAME, FITS_REAL, .real = share,
                                 .comment = "error of a plane, over the rms plane"};
}

void response_error_stamp(const char *location, double share, bool ahead)
{
    const char *name = share > 0 ? array_stream_name(location) : NULL;
    struct stream *stream = name ? stream_open(NULL, name, NULL) : NULL;
    if (!stream)
        return;
    int64_t count = (int64_t)stream_count(stream) + ahead;
    keyword_set(stream, &(struct keyword){SHARE_NAME, KEYWORD_REAL, .real = share}, NULL);
    keyword_set(stream, &(struct keyword){COUNT_NAME, KEYWORD_INTEGER, .integer = count}, NULL);
    stream_close(stream);
}

static double read_stream(const char *name)
{
    struct stream *stream = stream_open_readonly(NULL, name, NULL);
    struct keyword share, count;
    bool found = stream && keyword_find(stream, SHARE_NAME, &share) &&
                 keyword_find(stream, COUNT_NAME, &count) && share.type == KEYWORD_REAL &&
                 count.integer == (int64_t)stream_count(stream);
    stream_close(stream);
    return found ? share.real : 0;
}

static bool read_card(struct fits *fits, const char *name, double *value)
{
    int status = 0;
    return fits_read_key(fits->file, TDOUBLE, name, value, NULL, &status) == 0;
}

/*
 * A response that release 0.2.0 measured has only its signal-to-noise ratio. That tells the share
 * if there was one mirror.
 */
static double read_file(struct file_location file)
{
    struct fits fits;
    if (fits_open_path(&fits, file.path, NULL) < 0)
        return 0;
    double share = 0, ratio, amplitude;
    if (image_choose(&fits, file.hdu, NULL) == 0 && !read_card(&fits, SHARE_NAME, &share))
        share = read_card(&fits, "SNR", &ratio) && !read_card(&fits, "AMPLIT2", &amplitude)
                    ? 1 / hypot(1, ratio)
                    : 0;
    fits_close(&fits);
    return share;
}

double response_error_read(const char *location)
{
    const char *name = array_stream_name(location);
    double share = name ? read_stream(name) : read_file(file_location(location));
    return isfinite(share) && share > 0 ? share : 0;
}
