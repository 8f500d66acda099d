#include "tests/support/several_loops.h"

#include <signal.h>

#define ON_FIRST_CARD "devices = [\"cuda:0\"]; engine = \"resident\";"

static void save_matrix(const struct test_loop *loop)
{
    save_floats(textf("%s.fits", loop->daemon.name),
                shape_2d(loop->problem.view.columns, loop->problem.view.rows),
                loop->problem.matrix);
}

struct test_loop test_loop_write(const char *name, size_t columns, size_t rows, const char *more)
{
    struct test_loop loop = {.daemon = {name}, .problem = problem_make(columns, rows, rows)};
    save_matrix(&loop);
    write_text(textf("%s.cfg", name),
               textf("input = {stream = \"%s_wfs\"; timeout = 100;};\n"
                     "reconstruct = {matrix = \"%s.fits\"; output = \"%s_modes\"; %s};",
                     name, name, name, more));
    return loop;
}

void test_loop_add_camera(struct test_loop *loop)
{
    loop->camera = port_create(textf("%s_wfs", loop->daemon.name), ELEMENT_F32,
                               shape_1d(loop->problem.view.columns));
}

static void await_ready(struct test_loop *loop)
{
    await_log(loop->daemon, textf(" %s is ready", loop->daemon.name));
    loop->modes = port_open(textf("%s_modes", loop->daemon.name));
}

void test_loops_start(struct test_loop *a, struct test_loop *b)
{
    a->daemon.process = b->daemon.process = start_program(
        build_path("aortcd"), textf("%s.cfg", a->daemon.name), textf("%s.cfg", b->daemon.name));
    await_ready(a);
    await_ready(b);
}

void test_loops_stop(struct test_loop *a, struct test_loop *b)
{
    daemon_stop(a->daemon);
    assert_int_equal(daemon_status(a->daemon).state, STATUS_STOPPED);
    assert_int_equal(daemon_status(b->daemon).state, STATUS_STOPPED);
    problem_free(&a->problem);
    problem_free(&b->problem);
}

void test_loop_check_frame(struct test_loop *loop)
{
    struct problem *problem = &loop->problem;
    random_fill(&problem->random, problem->x, problem->view.columns);
    memcpy(problem->y, exchange(&loop->camera, problem->x, &loop->modes),
           problem->view.rows * sizeof(float));
    assert_below(problem_error(problem), 1e-6);
}

void test_loop_check_undisturbed(struct test_loop *loop)
{
    test_loop_check_frame(loop);
    await_status(loop->daemon, status.frames + status.missed == port_count(&loop->camera));
    struct status status = daemon_status(loop->daemon);
    assert_string_equal(status.last_error, "");
    assert_int_equal(status.state, STATUS_RUNNING);
    assert_int_equal(status.missed, 0);
    assert_int_equal(status.generation, 1);
}

void check_reloads_and_cameras_stay_apart(void)
{
    struct test_loop a = test_loop_write("a", 3000, 200, ON_FIRST_CARD);
    struct test_loop b = test_loop_write("b", 900, 300, ON_FIRST_CARD);
    test_loop_add_camera(&a);
    test_loop_add_camera(&b);
    test_loops_start(&a, &b);
    test_loop_check_undisturbed(&a);
    test_loop_check_undisturbed(&b);

    random_fill(&a.problem.random, a.problem.matrix, (size_t)3000 * 200);
    save_matrix(&a);
    daemon_do(a.daemon, STEER_RELOAD);
    test_loop_check_frame(&a);
    test_loop_check_undisturbed(&b);

    write_text("a.cfg", "input = {");
    daemon_refusal(a.daemon, STEER_RELOAD, NULL, NULL);
    await_log(a.daemon, "error: a: refused a change");
    test_loop_check_frame(&a);
    test_loop_check_undisturbed(&b);

    port_close(&a.camera);
    a.camera = port_create("a_wfs", ELEMENT_F32, shape_1d(7));
    await_status(a.daemon, status.state == STATUS_FAULT);
    test_loop_check_undisturbed(&b);

    /* The signal reloads both loops, and one loop refuses its file. */
    kill(a.daemon.process.pid, SIGHUP);
    await_log(b.daemon, "b: generation 2 is in effect");
    assert_int_equal(daemon_status(a.daemon).generation, 2);
    test_loop_check_frame(&b);
    test_loops_stop(&a, &b);
}

void check_rebuilding_beside_a_running_loop(void)
{
    struct test_loop a = test_loop_write("a", 500, 2000, ON_FIRST_CARD);
    struct test_loop b = test_loop_write("b", 900, 300, ON_FIRST_CARD);
    /* The matrix is stored transposed, which the daemon can tell only from the camera's size. */
    float *turned = must_alloc((size_t)500 * 2000, sizeof *turned);
    for (size_t i = 0; i < (size_t)500 * 2000; i++)
        turned[i % 500 * 2000 + i / 500] = a.problem.matrix[i];
    save_floats("a.fits", shape_2d(2000, 500), turned);
    free(turned);
    test_loop_add_camera(&b);
    test_loops_start(&a, &b);
    test_loop_check_undisturbed(&b);
    assert_int_equal(daemon_status(a.daemon).devices[0].rows, 500);

    test_loop_add_camera(&a);
    await_log(a.daemon, "a: attached to a_wfs");
    await_status(a.daemon, status.devices[0].rows == 2000);
    a.modes = port_open("a_modes");
    for (int turn = 0; turn < 3; turn++) {
        test_loop_check_undisturbed(&a);
        test_loop_check_undisturbed(&b);
    }
    test_loops_stop(&a, &b);
}

void check_planning_again_beside_a_running_loop(const char *fault)
{
    struct test_loop a = test_loop_write(
        "a", 3000, 640, "devices = [\"cuda:0\", \"cuda:1\"]; engine = \"resident\";");
    struct test_loop b = test_loop_write("b", 900, 300, ON_FIRST_CARD);
    test_loop_add_camera(&a);
    test_loop_add_camera(&b);
    test_loops_start(&a, &b);
    test_loop_check_undisturbed(&a);

    write_text(fault, "");
    port_write(&a.camera, a.problem.x);
    test_loop_check_undisturbed(&b);
    await_log(a.daemon, "a: a lost device's rows moved");
    test_loop_check_frame(&a);
    await_status(a.daemon, status.state == STATUS_DEGRADED && status.devices[0].rows == 640 &&
                               !status.devices[0].lost);
    test_loop_check_undisturbed(&b);
    test_loops_stop(&a, &b);
}
