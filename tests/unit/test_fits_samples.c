/* FITS files as other programs wrote them, against the values that astropy reads. */
#include <jansson.h>
#include <math.h>

#include "tests/support/streams.h"
#include "tests/support/testing.h"

static void assert_close(double value, const json_t *expected)
{
    if (!json_is_number(expected))
        assert_true(isnan(value));
    else
        assert_below(fabs(value - json_number_value(expected)),
                     1e-6 * fabs(json_number_value(expected)));
}

static void assert_values(const double *values, size_t count, const json_t *image,
                          const json_t *totals)
{
    size_t undefined = 0;
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        undefined += isnan(values[i]) != 0;
        sum += isnan(values[i]) ? 0 : values[i];
    }
    assert_int_equal(undefined, json_integer_value(json_object_get(totals, "nan")));
    assert_close(sum, json_object_get(totals, "sum"));
    const json_t *first = json_object_get(image, "first3");
    for (size_t i = 0; i < json_array_size(first); i++)
        assert_close(values[i], json_array_get(first, i));
    assert_close(values[count - 1], json_object_get(image, "last"));
}

static void assert_sample(const char *name, const json_t *sample, enum element_type type)
{
    print_message("%s as %s\n", name, type ? element_name(type) : "it is");
    const json_t *images = json_object_get(sample, "hdus"), *image = json_array_get(images, 0);
    const char *path = data_path(textf("fits-samples/%s", name));
    if (json_array_size(images) > 1)
        path = textf("%s[%d]", path, (int)json_integer_value(json_object_get(image, "hdu")));
    struct array array = must_load_array(path, type);
    const json_t *shape = json_object_get(image, "numpy_shape");
    assert_int_equal(array.shape.axes, json_array_size(shape));
    for (size_t axis = 0; axis < array.shape.axes; axis++)
        assert_int_equal(array.shape.size[array.shape.axes - 1 - axis],
                         json_integer_value(json_array_get(shape, axis)));
    assert_string_equal(element_name(array.source_type),
                        json_string_value(json_object_get(image, "dtype")));
    double *values = must_alloc(array.count, sizeof *values);
    elements_convert(values, ELEMENT_F64, array.data, array.type, array.count);
    /* Where astropy was wrong, the file of expected values says so. */
    const json_t *correct = json_object_get(sample, "correct");
    assert_values(values, array.count, image, correct ? correct : image);
    free(values);
    array_free(&array);
}

static void every_sample_reads_as_expected(void **state)
{
    (void)state;
    json_t *expected = json_load_file(data_path("fits-samples/expected.json"), 0, NULL), *sample;
    assert_int_equal(json_object_size(expected), 12);
    const char *name;
    json_object_foreach(expected, name, sample)
    {
        assert_sample(name, sample, ELEMENT_F32);
        assert_sample(name, sample, ELEMENT_F64);
        assert_sample(name, sample, ELEMENT_NONE);
    }
    json_decref(expected);
}

static void truncated_compressed_files_are_refused(void **state)
{
    (void)state;
    const char *names[] = {"m13_rice.fits", "dist_lookup.fits.gz"};
    for (size_t i = 0; i < 2; i++) {
        size_t size;
        unsigned char *bytes = read_bytes(data_path(textf("fits-samples/%s", names[i])), &size);
        assert_int_equal(file_write("cut", bytes, size / 2, NULL), 0);
        free(bytes);
        struct array array;
        struct error err;
        assert_int_equal(array_load(&array, "cut", NULL, ELEMENT_F32, &err), -1);
        assert_contains(err.text, "truncated");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_sample_reads_as_expected),
        scratch_test(truncated_compressed_files_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
