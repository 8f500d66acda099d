/* The predictor and the modal response on CPU threads and made-up cards. */
#include "tests/support/control_cases.h"
#include "tests/support/faulty_device.h"
#include "tests/support/recording.h"
#include "tests/support/testing.h"

static void on_cpu_threads_at_a_whole_delay(void **state)
{
    (void)state;
    check_control_on_devices((struct control_case){"\"cpu\"", "\"cpu\", \"cpu\"", .delay = 2});
}

static void on_the_matrixs_card_at_a_fractional_delay(void **state)
{
    (void)state;
    check_control_on_devices((struct control_case){"\"cuda:0\"", "\"cuda:0\"", .delay = 1.3});
}

static void a_card_that_only_the_controller_uses_is_lost(void **state)
{
    (void)state;
    check_control_on_devices(
        (struct control_case){"\"cpu\"", "\"cuda:1\", \"cuda:0\"", 2.5, "cuda:1.dead"});
}

static void the_card_of_all_multiplies_is_lost(void **state)
{
    (void)state;
    check_control_on_devices((struct control_case){"\"cuda:0\"", "\"cuda:0\"", 1, "cuda:0.fails"});
}

static void a_predictor_that_finds_no_room_leaves_the_loop_as_it_was(void **state)
{
    (void)state;
    enum { MODES = 4 };
    save_small_values("p.fits", shape_2d(2 * MODES, MODES), 1);
    struct port camera = port_create("wfs", ELEMENT_F32, shape_1d(MODES));
    struct daemon daemon =
        daemon_start("ao", "input = {stream = \"wfs\"; timeout = 100;};"
                           "control = {gain = 0.5; delay = 1; devices = [\"cuda:0\"];"
                           "           output = \"command\";};");
    struct port command = port_open("command");
    daemon_do(daemon, STEER_CLOSE);
    write_text("cuda:0.fails-opens", "");
    assert_contains(daemon_refusal(daemon, STEER_SET, "control.predictor", "p.fits"),
                    "control.predictor: cuda:0: the test's device does not open");
    assert_true(exchange(&camera, (float[MODES]){1}, &command)[0] == -0.5F);
    assert_int_equal(daemon_status(daemon).device_count, 0);
    daemon_stop(daemon);
}

static void bad_settings_name_their_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"modal_response = \"g.fits\";", "control.modal_response needs control.delay"},
        {"modal_response = \"g.fits\"; delay = 0.5;", "control.delay of at least 1 frame"},
        {"modal_response = \"wide.fits\"; delay = 2;", "for 4 modes it must be [4, 4]"},
        {"modal_response = \"g.fits\"; delay = 2; loop_gain = -1;", "a negative loop_gain"},
        {"modal_response = \"minus.fits\"; delay = 2;", "is negative along its diagonal"},
        /* A plain loop is stable with these, since its sensor's gain lowers the loop's. */
        {"modal_response = \"g.fits\"; delay = 2; loop_gain = 12; sensor_gain = 0.5;",
         "makes the loop unstable"},
        {"devices = [\"127.0.0.1:7000/cpu\"];", "control.devices names the worker"},
    };
    save_small_values("g.fits", shape_2d(4, 4), 1);
    save_floats("minus.fits", shape_2d(4, 4),
                (float[16]){[0] = -1, [1] = 0.3F, [5] = -0.8F, [10] = -0.2F});
    save_small_values("wide.fits", shape_2d(8, 2), 1);
    save_small_values("w.fits", shape_2d(9, 4), 1);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *settings = textf("input = {stream = \"wfs\";};"
                                     "reconstruct = {matrix = \"w.fits\";};"
                                     "control = {gain = 0.1; output = \"command\"; %s};",
                                     cases[i][0]);
        assert_contains(daemon_refuses("ao", settings, 2), cases[i][1]);
    }
}

int main(void)
{
    use_made_up_cards();
    const struct CMUnitTest tests[] = {
        scratch_test(on_cpu_threads_at_a_whole_delay),
        scratch_test(on_the_matrixs_card_at_a_fractional_delay),
        scratch_test(a_card_that_only_the_controller_uses_is_lost),
        scratch_test(the_card_of_all_multiplies_is_lost),
        scratch_test(a_predictor_that_finds_no_room_leaves_the_loop_as_it_was),
        scratch_test(bad_settings_name_their_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
