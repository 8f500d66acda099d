/* Several loops in one daemon, and other processes on its card, on made-up cards. */
#include <sys/stat.h>
#include <unistd.h>

#include "lib/device/division.h"
#include "tests/support/faulty_device.h"
#include "tests/support/several_loops.h"

static const char on_card[] = "devices = [\"cuda:0\"];";

static void reloads_and_cameras_stay_apart(void **state)
{
    (void)state;
    check_reloads_and_cameras_stay_apart();
}

static void a_loop_is_rebuilt_within_its_share(void **state)
{
    (void)state;
    check_rebuilding_beside_a_running_loop();
}

static void a_loop_plans_again_within_its_share(void **state)
{
    (void)state;
    check_planning_again_beside_a_running_loop("cuda:1.dead");
}

static void a_card_that_one_loop_loses_is_lost_to_the_other_and_stays_lost(void **state)
{
    (void)state;
    struct test_loop a = test_loop_write("a", 90, 40, on_card);
    struct test_loop b = test_loop_write("b", 80, 50, on_card);
    test_loop_add_camera(&b);
    test_loops_start(&a, &b);
    write_text("cuda:0.fails", "");
    port_write(&b.camera, b.problem.x);
    await_log(b.daemon, "b: a lost device's rows moved");
    test_loop_check_frame(&b);
    /* Loop a has had no frame in which to find that out for itself. */
    await_log(a.daemon, "a: a lost device's rows moved");

    /* A camera that fits the matrix the other way round makes loop a plan from the start. */
    a.camera = port_create("a_wfs", ELEMENT_F32, shape_1d(40));
    await_status(a.daemon, status.devices[0].rows == 90 && status.state == STATUS_DEGRADED);
    struct status status = daemon_status(a.daemon);
    assert_string_equal(status.devices[0].name, "cpu");
    assert_string_equal(status.devices[1].name, "cuda:0");
    assert_true(status.devices[1].lost && status.missed == 0);
    test_loops_stop(&a, &b);
}

static void a_stalled_upload_holds_up_no_other_loop_and_no_stop(void **state)
{
    (void)state;
    struct test_loop a = test_loop_write("a", 90, 40, "devices = [\"cuda:1\"];");
    struct test_loop b = test_loop_write("b", 80, 50, on_card);
    test_loop_add_camera(&b);
    test_loops_start(&a, &b);
    write_text("cuda:1.stalls-loads", "");
    save_floats("other.fits", shape_2d(90, 40), b.problem.matrix);
    start_aortc("set", "a", "reconstruct.matrix", "other.fits");
    await(access("stalled", F_OK) == 0);
    test_loop_check_undisturbed(&b);
    daemon_do(b.daemon, STEER_RELOAD);
    test_loop_check_frame(&b);
    test_loops_stop(&a, &b);
}

static void a_loop_that_cannot_go_on_stops_alone(void **state)
{
    (void)state;
    struct test_loop a = test_loop_write("a", 90, 40, "devices = [\"cuda:1\"];");
    struct test_loop b = test_loop_write("b", 80, 50, on_card);
    test_loop_add_camera(&b);
    test_loops_start(&a, &b);
    write_text("cuda:1.fails-opens", "");
    a.camera = port_create("a_wfs", ELEMENT_F32, shape_1d(40));
    await_status(a.daemon, status.state == STATUS_STOPPED);
    assert_contains(daemon_status(a.daemon).last_error, "does not open");
    await_log(a.daemon, "error: a: this loop has stopped");
    test_loop_check_undisturbed(&b);
    test_loops_stop(&a, &b);
}

static void one_loop_reads_what_the_other_writes(void **state)
{
    (void)state;
    write_text("second.cfg",
               "input = {stream = \"middle\";}; calibrate = {scale = 3; output = \"out\";};");
    write_text("first.cfg",
               "input = {stream = \"wfs\";}; calibrate = {scale = 2; output = \"middle\";};");
    struct port camera = port_create("wfs", ELEMENT_F32, shape_1d(1));
    struct daemon daemon = {"second",
                            start_program(build_path("aortcd"), "second.cfg", "first.cfg")};
    await_log(daemon, "second: attached to middle");
    struct port out = port_open("out");
    port_write(&camera, &(float){5});
    assert_true(*port_await(&out, 1) == 30);
    daemon_stop(daemon);
}

static void check_prints_each_share_of_the_card(void **state)
{
    (void)state;
    struct test_loop a = test_loop_write("a", 2880, 640, on_card);
    struct test_loop b = test_loop_write("b", 320, 640, on_card);
    const char *plans =
        expect_status(run_program(build_path("aortcd"), "--check", "a.cfg", "b.cfg"), 0).out;
    /* About √9 : √1. */
    const char *first = strstr(plans, "this loop has "),
               *second = strstr(plans, "\nloop         b");
    assert_true(first && second && first < second);
    long share = strtol(first + strlen("this loop has "), NULL, 10);
    assert_in_range(share, 72, 76);
    assert_contains(second, textf("this loop has %ld of its 100 multiprocessors", 100 - share));
    assert_false(stream_exists(NULL, "a_status"));
    problem_free(&a.problem);
    problem_free(&b.problem);
}

static void expect_refusal(const char *first, const char *second, const char *cause)
{
    write_text("a.cfg", textf("input = {stream = \"wfs\";}; %s", first));
    write_text("b.cfg", textf("input = {stream = \"wfs\";}; %s", second));
    for (const char *const *option = (const char *[]){"--check", "--", NULL}; *option; option++)
        assert_contains(
            expect_status(run_program(build_path("aortcd"), *option, "a.cfg", "b.cfg"), 2).err,
            cause);
    struct status status;
    assert_true(status_read(NULL, "a", &status, NULL) < 0 || status.state == STATUS_STOPPED);
}

static const char *multiply(const char *output, const char *more)
{
    return textf("reconstruct = {matrix = \"w.fits\"; output = \"%s\"; %s};", output, more);
}

static void loops_that_do_not_fit_together_are_refused(void **state)
{
    (void)state;
    save_floats("w.fits", shape_2d(2, 1), (float[]){1, 2});
    const char *plain = multiply("x", ""), *pinned = "realtime = {cpus = [0];};";
    expect_refusal(plain, textf("name = \"a\"; %s", multiply("y", "")),
                   "a.cfg and b.cfg are both called a");
    expect_refusal(plain, plain, "loop a and reconstruct.output of loop b are both stream x");
    expect_refusal(textf("%s %s", plain, pinned), textf("%s %s", multiply("y", ""), pinned),
                   "loops a and b both have processor 0");
    expect_refusal(multiply("x", "devices = [\"cuda:0\"]; engine = \"resident\";"),
                   multiply("y", "devices = [\"cuda:0\"]; engine = \"cublas\";"),
                   "reconstruct of loop a needs the resident engine and reconstruct of loop b");
    expect_refusal(plain, "reconstruct = {matrix = \"none.fits\"; output = \"y\";};",
                   "b: reconstruct.matrix");
    expect_refusal(plain, "reconstruct = {", "b.cfg:1");

    const char *argv[LOOPS_MAX + 3] = {build_path("aortcd")};
    for (size_t i = 1; i <= LOOPS_MAX + 1; i++)
        argv[i] = "a.cfg";
    assert_contains(expect_status(process_wait(process_start(argv), PATIENCE_S), 2).err,
                    "17 settings files are more than the 16");
}

static void another_process_on_the_card_is_reported_while_it_lasts(void **state)
{
    (void)state;
    struct test_loop a = test_loop_write("a", 90, 40, on_card);
    struct test_loop b = test_loop_write("b", 80, 50, "devices = [\"cuda:1\"];");
    test_loops_start(&a, &b);
    write_text("cuda:0.shared", "");
    await_status(a.daemon, status.card_warning[0]);
    await_log(a.daemon, "warning: a: another process computes on cuda:0 (pid 4242)");
    assert_contains(run_aortc("status", "a").out, "in one daemon: aortcd A.cfg B.cfg");
    assert_contains(run_aortc("status", "a", "--json").out, "\"card_warning\": \"another");
    assert_contains(run_aortc("status", "a", "--prometheus").out, "card_shared{loop=\"a\"} 1");
    assert_contains(run_aortc("status").out, "another process computes on cuda:0");
    assert_string_equal(daemon_status(b.daemon).card_warning, "");
    unlink("cuda:0.shared");
    await_status(a.daemon, !status.card_warning[0]);
    await_log(a.daemon, "a: no other process computes");
    test_loops_stop(&a, &b);
}

static void status_with_no_name_lists_the_loops(void **state)
{
    (void)state;
    assert_contains(expect_status(run_aortc("status"), 0).out, "No loop has run in");
    assert_string_equal(expect_status(run_aortc("status", "--json"), 0).out, "[]\n");
    daemon_stop(daemon_start("old", "input = {stream = \"wfs\";}; calibrate = {output = \"o\";};"));
    port_create("camera_status", ELEMENT_F32, shape_1d(3));
    port_create("motor_status", ELEMENT_F64, shape_1d(3));
    struct test_loop a = test_loop_write("a", 90, 40, on_card), b = test_loop_write("b", 9, 5, "");
    test_loop_add_camera(&a);
    test_loops_start(&a, &b);
    test_loop_check_undisturbed(&a);

    const char *table = expect_status(run_aortc("status"), 0).out;
    assert_int_equal(occurrences(table, "\n"), 4);
    assert_contains(table, "\na    running ");
    assert_contains(table, "\nb    waiting ");
    assert_contains(table, "\nold  stopped ");
    json_t *list = expect_json(run_aortc("status", "--json"));
    assert_int_equal(json_array_size(list), 3);
    assert_string_equal(json_text_at(list, "1.name"), "b");
    assert_true(json_number_at(list, "0.frames") == 1);
    json_decref(list);
    /* A metric's lines must stand together, under one heading. */
    const char *page = expect_status(run_aortc("status", "--prometheus"), 0).out;
    assert_int_equal(occurrences(page, "# TYPE aortc_up "), 1);
    assert_contains(page, "gauge\naortc_up{loop=\"a\"} 1\naortc_up{loop=\"b\"} 1\n"
                          "aortc_up{loop=\"old\"} 0\n# HELP");
    assert_int_equal(occurrences(page, "aortc_latency_seconds_count{"), 3);
    test_loops_stop(&a, &b);
}

/* A command of the unit as systemd would give it to the shell, for the instance "ao" here. */
static const char *unit_command(const char *key)
{
    const char *script = textf("s|^%s=||; T; s|/usr/bin/aortc|%s|g; s|/etc/aortc/%%i|%s/ao|; "
                               "s|\\$\\$|$|g; s|^|exec |; p",
                               key, build_path("aortc"), scratch_directory());
    return run_program("sed", "-n", script, source_path("systemd/aortc@.service")).out;
}

static void the_unit_runs_a_folder_or_else_a_file(void **state)
{
    (void)state;
    write_text("ao.cfg", "input = {stream = \"wfs\";}; calibrate = {output = \"alone\";};");
    struct daemon daemon = {"ao", start_program("sh", "-c", unit_command("ExecStart"))};
    await_log(daemon, "ao is ready");
    expect_status(run_program("sh", "-c", unit_command("ExecReload")), 0);
    assert_int_equal(daemon_status(daemon).generation, 2);
    daemon_stop(daemon);

    assert_int_equal(mkdir("ao.d", 0700), 0);
    write_text("ao.d/high.cfg", "input = {stream = \"wfs\";}; calibrate = {output = \"h\";};");
    write_text("ao.d/low.cfg", "input = {stream = \"wfs\";}; calibrate = {output = \"l\";};");
    write_text("ao.d/low.cfg~", "not settings");
    daemon = (struct daemon){"low", start_program("sh", "-c", unit_command("ExecStart"))};
    await_log(daemon, "low is ready");
    expect_status(run_program("sh", "-c", unit_command("ExecReload")), 0);
    write_text("ao.d/high.cfg", "input = {");
    assert_contains(expect_status(run_program("sh", "-c", unit_command("ExecReload")), 2).err,
                    "high.cfg");
    assert_int_equal(daemon_status(daemon).generation, 3);
    daemon_stop(daemon);
}

int main(void)
{
    use_made_up_cards();
    const struct CMUnitTest tests[] = {
        scratch_test(reloads_and_cameras_stay_apart),
        scratch_test(a_loop_is_rebuilt_within_its_share),
        scratch_test(a_loop_plans_again_within_its_share),
        scratch_test(a_card_that_one_loop_loses_is_lost_to_the_other_and_stays_lost),
        scratch_test(a_stalled_upload_holds_up_no_other_loop_and_no_stop),
        scratch_test(a_loop_that_cannot_go_on_stops_alone),
        scratch_test(one_loop_reads_what_the_other_writes),
        scratch_test(check_prints_each_share_of_the_card),
        scratch_test(loops_that_do_not_fit_together_are_refused),
        scratch_test(another_process_on_the_card_is_reported_while_it_lasts),
        scratch_test(status_with_no_name_lists_the_loops),
        scratch_test(the_unit_runs_a_folder_or_else_a_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
