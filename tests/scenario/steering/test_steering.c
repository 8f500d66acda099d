/* The steering commands, against the real daemon. */
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "lib/steer/server.h"
#include "lib/steer/socket.h"
#include "tests/support/control_socket.h"
#include "tests/support/daemon.h"

enum { MODES = 4 };

/* The matrix is the identity, so each frame takes gain times its pixels from the command. */
#define LOOP                                                        \
    "input = { stream = \"wfs\"; timeout = 600; };\n"               \
    "reconstruct = { matrix = \"w.fits\"; output = \"modes\"; };\n" \
    "control = { gain = 0.25; leak = 0; output = \"command\"; };\n"

static const float frame[MODES] = {1, 2, 4, 8};
static struct port camera;

static void make_bench(void)
{
    static const float identity[MODES * MODES] = {[0] = 1, [5] = 1, [10] = 1, [15] = 1};
    save_floats("w.fits", shape_2d(MODES, MODES), identity);
    camera = port_create("wfs", ELEMENT_F32, shape_2d(MODES, 1));
}

static const char *output_of(struct outcome outcome)
{
    return expect_status(outcome, 0).out;
}

#define steer(...) output_of(run_aortc(__VA_ARGS__))

static void expect_command(const float expected[MODES])
{
    struct port command = port_open("command");
    assert_memory_equal(exchange(&camera, frame, &command), expected, sizeof frame);
    port_close(&command);
}

#define next_command_is(...) expect_command((const float[]){__VA_ARGS__})

static void commands_are_in_effect_when_they_return(void **state)
{
    (void)state;
    make_bench();
    struct daemon daemon = daemon_start("ao", LOOP);
    steer("set", "ao", "control.gain", "0");
    steer("set", "ao", "control.gain[0:2]", "0.5");
    assert_int_equal(daemon_status(daemon).generation, 3);
    steer("close", "ao");
    assert_true(daemon_status(daemon).closed);
    next_command_is(-0.5F, -1, 0, 0);
    steer("set", "ao", "control.gain[2:]", "1");
    next_command_is(-1, -2, -4, -8);
    steer("open", "ao");
    assert_false(daemon_status(daemon).closed);
    feed(daemon, &camera, frame);
    steer("close", "ao");
    next_command_is(-1.5F, -3, -8, -16);
    steer("zero", "ao");
    assert_contains(steer("reload", "ao"), "dropped control.gain");
    next_command_is(-0.25F, -0.5F, -1, -2);
    assert_string_equal(steer("reload", "./ao.cfg"), "");
    daemon_stop(daemon);
}

static void reload_lists_what_it_drops_as_json(void **state)
{
    (void)state;
    make_bench();
    struct daemon daemon = daemon_start("ao", LOOP);
    steer("set", "ao", "control.gain", "[0.5, 0.25, 0, 1]");
    steer("set", "ao", "control.limit", "3");
    steer("set", "ao", "record.directory", "night");
    json_t *report = expect_json(run_aortc("reload", "ao", "--json"));
    json_t *dropped = json_object_get(report, "dropped");
    assert_int_equal(json_object_size(dropped), 3);
    assert_true(json_number_at(json_object_get(dropped, "control.gain"), "1") == 0.25);
    assert_true(json_number_value(json_object_get(dropped, "control.limit")) == 3);
    assert_contains(json_text_at(dropped, "record.directory"), "/night");
    json_decref(report);
    assert_string_equal(steer("reload", "ao", "--json"), "{\n  \"dropped\": {}\n}\n");
    daemon_stop(daemon);
}

static void bad_values_are_refused_before_they_apply(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"control.gian", "1", "did you mean 'control.gain'"},
        {"control.gain", "0,5", "decimal comma"},
        {"control.gain", "nan", "not a finite number"},
        {"control.gain", "[1, 1]", "the loop has 4 modes"},
        {"control.gain[3:5]", "1", "there is no mode 4"},
        {"control.gain", "absent.fits", "absent.fits"},
        {"control.leak", "-0.1", "outside 0 to 1"},
        {"reconstruct.matrix", "none", "is required"},
        {"input.stream", "other", "needs a restart"},
    };
    make_bench();
    struct daemon daemon = daemon_start("ao", LOOP);
    const char *before = steer("get", "ao");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(expect_status(run_aortc("set", "ao", cases[i][0], cases[i][1]), 2).err,
                        cases[i][2]);
    write_text("ao.cfg", LOOP "realtime = { priorty = 1; };");
    assert_contains(expect_status(run_aortc("reload", "ao"), 2).err, "ao.cfg:4: unknown setting");
    assert_string_equal(steer("get", "ao"), before);
    assert_int_equal(daemon_status(daemon).generation, 1);
    steer("close", "ao");
    next_command_is(-0.25F, -0.5F, -1, -2);
    daemon_stop(daemon);
}

static void what_get_prints_starts_the_same_loop(void **state)
{
    (void)state;
    make_bench();
    struct daemon daemon = daemon_start("ao", LOOP);
    assert_int_equal(mkdir("nuit d'été", 0700), 0);
    assert_int_equal(chdir("nuit d'été"), 0);
    save_floats("gains.fits", shape_1d(MODES), (const float[]){1, 1, 0.5F, 0.5F});
    steer("set", "ao", "control.gain", "gains.fits");
    assert_int_equal(chdir(".."), 0);
    steer("set", "ao", "control.gain[1]", "0.125");
    steer("set", "ao", "control.limit[3:]", "3");
    assert_string_equal(steer("get", "ao", "control.limit[2:4]"), "[\"none\", 3.0]\n");
    const char *settings = steer("get", "ao");
    daemon_stop(daemon);
    daemon = daemon_start("ao", settings);
    assert_string_equal(steer("get", "ao"), settings);
    json_t *report = expect_json(run_aortc("get", "ao", "--json"));
    assert_true(json_number_at(report, "input.timeout") == 600);
    json_decref(report);
    steer("close", "ao");
    next_command_is(-1, -0.25F, -2, -3);
    daemon_stop(daemon);
}

static void settings_as_people_save_them_give_the_same_loop(void **state)
{
    (void)state;
    make_bench();
    assert_int_equal(rename("w.fits", "matrice d'été.fits"), 0);
    struct daemon daemon =
        daemon_start("réglages 2",
                     "\xef\xbb\xbf# r\xe9glages\r\n"
                     "input = { stream = \"wfs\"; timeout = 600; wait = \"Semaphore\"; };\r\n"
                     "reconstruct = { matrix = \"matrice d'été.fits\"; devices = [\"CPU\"]; };\r\n"
                     "control = { gain = [1, 0.5, 1, 2]; leak = 0; output = \"command\"; }; # fin");
    steer("close", "réglages 2");
    next_command_is(-1, -1, -4, -16);
    daemon_stop(daemon);
    assert_contains(daemon_refuses("ao", LOOP "calibrate = { scale = 0,5; };", 2),
                    "ao.cfg:4: '0,5' has a decimal comma");
}

/* 0, or the errno of connecting to the daemon as that user and group. */
static int connect_as(uid_t user, gid_t group)
{
    enum { CANNOT_SWITCH = 255 };
    pid_t child = fork();
    if (child == 0) {
        /* <grp.h>, which declares setgroups(), has a struct group of its own. */
        if (syscall(SYS_setgroups, 0, NULL) < 0 || setgid(group) < 0 || setuid(user) < 0)
            _exit(CANNOT_SWITCH);
        _exit(steer_connect(socket(AF_UNIX, SOCK_STREAM, 0), "ao.sock") == 0 ? 0 : errno);
    }
    int ending;
    assert_int_equal(waitpid(child, &ending, 0), child);
    if (WEXITSTATUS(ending) == CANNOT_SWITCH)
        skip_because("cannot take another user's identity");
    return WEXITSTATUS(ending);
}

static void only_the_daemons_user_and_group_can_steer(void **state)
{
    (void)state;
    enum { STRANGER = 60001, OPERATORS = 60002 };
    make_bench();
    gid_t group = chown("w.fits", (uid_t)-1, OPERATORS) == 0 ? OPERATORS : getegid();
    struct daemon daemon = daemon_start(
        "ao", textf(LOOP "streams = { permissions = \"0666\"; group = \"%u\"; };", group));
    struct stat about;
    assert_int_equal(stat("ao.sock", &about), 0);
    assert_true((about.st_mode & 0777) == 0660 && about.st_gid == group);
    assert_int_equal(chmod(".", 0755), 0);
    assert_int_equal(connect_as(STRANGER, STRANGER), EACCES);
    assert_int_equal(connect_as(STRANGER, group), 0);
    daemon_stop(daemon);
    assert_int_equal(access("ao.sock", F_OK), -1);
}

static void stuck_control_clients_hold_up_nothing(void **state)
{
    (void)state;
    make_bench();
    struct daemon daemon = daemon_start("ao", LOOP);
    /* Some send nothing, some half a request, and some never read their reply. */
    static const char *const requests[] = {"", "set\tcontrol.gain\t9", "get\n"};
    int clients[2 * STEER_CLIENTS_MAX];
    struct port modes = port_open("modes");
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = control_connect("ao", requests[i % COUNT_OF(requests)]);
        assert_memory_equal(exchange(&camera, frame, &modes), frame, sizeof frame);
    }
    steer("close", "ao");
    next_command_is(-0.25F, -0.5F, -1, -2);
    await_status(daemon, status.frames == COUNT_OF(clients) + 1 && status.missed == 0);
    daemon_stop(daemon);
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        close(clients[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(commands_are_in_effect_when_they_return),
        scratch_test(reload_lists_what_it_drops_as_json),
        scratch_test(bad_values_are_refused_before_they_apply),
        scratch_test(what_get_prints_starts_the_same_loop),
        scratch_test(settings_as_people_save_them_give_the_same_loop),
        scratch_test(only_the_daemons_user_and_group_can_steer),
        scratch_test(stuck_control_clients_hold_up_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
