/* Arrays that fit, but may be misread. The daemon refuses them, and a replay's pipeline does not.
 */
#include <math.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "tests/support/bare_pipeline.h"
#include "tests/support/daemon.h"
#include "tests/support/testing.h"

#define INPUT "input = {stream = \"wfs\";};"
#define MATRIX(more) "reconstruct = {matrix = \"w.fits\"; output = \"y\"; " more "};"

static void expect_refusal(const char *groups, struct shape frame, const char *cause)
{
    struct port camera = port_create("wfs", ELEMENT_F32, frame);
    write_text("ao.cfg", textf(INPUT "%s", groups));
    assert_contains(expect_status(run_program(build_path("aortcd"), "--check", "ao.cfg"), 2).err,
                    cause);
    port_close(&camera);
    pipeline_free(bare_open(groups, frame));
}

/* The loop must give `wanted` in the stream "y". */
static void expect_output(const char *groups, struct shape shape, const float *frame,
                          const double *wanted, size_t count)
{
    struct port camera = port_create("wfs", ELEMENT_F32, shape);
    struct daemon daemon = daemon_start("ao", textf(INPUT "%s", groups));
    struct port output = port_open("y");
    assert_below(relative_error(exchange(&camera, frame, &output), wanted, count), 1e-6);
    daemon_stop(daemon);
    port_close(&camera);
    port_close(&output);
}

static void swapped_axes_are_refused_at_the_start_and_in_a_change(void **state)
{
    (void)state;
    const float matrix[12] = {1};
    save_floats("w.fits", shape_3d(2, 3, 2), matrix);
    expect_refusal(MATRIX(""), shape_2d(3, 2), "w.fits) is [2, 3], but its input is [3, 2]");
    port_create("wfs", ELEMENT_F32, shape_2d(2, 3));
    struct daemon daemon = daemon_start("ao", INPUT MATRIX(""));
    save_floats("other.fits", shape_3d(3, 2, 2), matrix);
    assert_contains(daemon_refusal(daemon, STEER_SET, "reconstruct.matrix", "other.fits"),
                    "axes are swapped");
    daemon_stop(daemon);
}

static void a_flat_matrix_that_fits_either_way_needs_its_layout(void **state)
{
    (void)state;
    const float frame[] = {1, 10};
    save_floats("w.fits", shape_2d(2, 2), (float[]){1, 2, 3, 4});
    expect_refusal(MATRIX(""), shape_2d(2, 1), "set reconstruct.layout");
    expect_refusal("project = {modes = \"w.fits\"; output = \"dm\";};", shape_2d(2, 1),
                   "set project.layout");
    expect_output(MATRIX("layout = \"slice-per-input\";"), shape_2d(2, 1), frame,
                  (double[]){31, 42}, 2);
    save_floats("w.fits", shape_2d(2, 2), (float[]){1, 2, 2, 4});
    expect_output(MATRIX(""), shape_2d(2, 1), frame, (double[]){21, 42}, 2);
}

static void int16_is_refused_if_a_column_crowds_out_the_others(void **state)
{
    (void)state;
    enum { PIXELS = 400, MODES = 3 };
    struct random random = {1};
    float matrix[PIXELS * MODES];
    /* Most pixels are unlit, and their tiny weights are no loss. */
    for (size_t i = 0; i < COUNT_OF(matrix); i++)
        matrix[i] = (float)(random_normal(&random) * (i % PIXELS < 40 ? 1 : 1e-6));
    save_floats("w.fits", shape_2d(PIXELS, MODES), matrix);
    write_text("ao.cfg", INPUT MATRIX("precision = \"int16\";"));
    expect_status(run_program(build_path("aortcd"), "--check", "ao.cfg"), 0);
    for (size_t mode = 0; mode < MODES; mode++)
        matrix[mode * PIXELS + 7] = 1e4F;
    save_floats("w.fits", shape_2d(PIXELS, MODES), matrix);
    expect_refusal(MATRIX("precision = \"int16\";"), shape_2d(PIXELS, 1), "% in int16");
}

#define MASK(more) "calibrate = {mask = \"map.txt\"; " more "};" MATRIX("")

static void a_matrix_follows_the_numbers_of_a_map_of_pixels(void **state)
{
    (void)state;
    const struct shape shape = shape_2d(3, 2);
    const float frame[] = {9, 1, 2, 3, 4, 9};
    save_floats("w.fits", shape_2d(4, 1), (float[]){1000, 100, 10, 1});
    write_text("map.txt", "0 1 2\n3 4 0\n");
    expect_output(MASK(""), shape, frame, (double[]){1234}, 1);
    const char *maps[] = {"0 2 4\n1 3 0\n", "nan 1 5\n0 2 -1\n"};
    for (size_t i = 0; i < COUNT_OF(maps); i++) {
        write_text("map.txt", maps[i]);
        expect_refusal(MASK(""), shape, "set calibrate.map_order");
        expect_output(MASK("map_order = \"numbers\";"), shape, frame, (double[]){3142}, 1);
    }
    expect_output(MASK("map_order = \"rows\";"), shape, frame, (double[]){1234}, 1);
    /* With a column for every pixel, the order does not matter. */
    save_floats("w.fits", shape_2d(6, 1), (float[]){5, 1000, 100, 10, 1, 5});
    expect_output(MASK(""), shape, frame, (double[]){1234}, 1);
    write_text("map.txt", "0 1 2\n3 4 5\n");
    expect_refusal(MASK(""), shape, "whose only 0");
}

static void each_sensor_has_its_own_map(void **state)
{
    (void)state;
    write_text("map.txt", "2 -1 0 1\n");
    save_floats("w.fits", shape_2d(7, 1), (float[]){1, 0, 0, 0, 1000, 100, 10});
    struct pipeline *pipeline =
        bare_open("sensors = {a = {input = {stream = \"a\";};}; b = {input = {stream = \"b\";};"
                  "calibrate = {mask = \"map.txt\"; map_order = \"numbers\";};};};" MATRIX(""),
                  shape_2d(4, 1));
    float row[7];
    matrix_read(&pipeline_generation(pipeline)->first_multiply->weights->view, 0, 0, 7, row);
    assert_memory_equal(row, ((float[]){1, 0, 0, 0, 10, 1000, 100}), sizeof row);
    pipeline_free(pipeline);
}

#define SLOPES(more) \
    "centroid = {grid = [4, 1]; size = 2; valid = \"map.txt\"; output = \"y\"; " more "};"

static void slopes_follow_the_numbers_of_a_map_of_subapertures(void **state)
{
    (void)state;
    const float frame[] = {1, 0, 1, 1, 0, 1, 0, 0, /* second row */ 0, 0, 1, 1, 0, 0, 0, 1};
    write_text("map.txt", "3 -1 1 2\n");
    expect_refusal(SLOPES(""), shape_2d(8, 2), "set centroid.map_order");
    expect_output(SLOPES("map_order = \"numbers\";"), shape_2d(8, 2), frame,
                  (double[]){0.5, 0.5, -0.5, -0.5, 0.5, -0.5}, 6);
    expect_output(SLOPES("map_order = \"rows\";"), shape_2d(8, 2), frame,
                  (double[]){-0.5, 0.5, 0.5, -0.5, -0.5, 0.5}, 6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(swapped_axes_are_refused_at_the_start_and_in_a_change),
        scratch_test(a_flat_matrix_that_fits_either_way_needs_its_layout),
        scratch_test(int16_is_refused_if_a_column_crowds_out_the_others),
        scratch_test(a_matrix_follows_the_numbers_of_a_map_of_pixels),
        scratch_test(each_sensor_has_its_own_map),
        scratch_test(slopes_follow_the_numbers_of_a_map_of_subapertures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
