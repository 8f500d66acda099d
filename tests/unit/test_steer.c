/* The control socket, with the test as the daemon. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lib/steer/server.h"
#include "tests/support/control_socket.h"
#include "tests/support/process.h"
#include "tests/support/testing.h"

static struct steer_server *server;
static int64_t stopped_clock_ns; /* the time that the server is told, or 0 for the true time */

static void open_server(const char *directory)
{
    stopped_clock_ns = 0;
    struct error err;
    server = steer_server_open(directory, "ao", NULL, &err);
    assert_ok(server, err);
}

static void turn(int64_t started_ns)
{
    if (clock_now_ns() - started_ns > 60 * NS_PER_S)
        fail_because("nothing happened for a minute");
    poll(&(struct pollfd){steer_server_fd(server), POLLIN, 0}, 1, 1);
    steer_server_service(server, stopped_clock_ns ? stopped_clock_ns : clock_now_ns());
}

static const struct steer_request *next_request(void)
{
    const struct steer_request *request;
    for (int64_t started_ns = clock_now_ns(); !(request = steer_server_next(server));)
        turn(started_ns);
    return request;
}

/* The start of the reply. Closes the client. */
static const char *reply_to(int client)
{
    char text[256];
    ssize_t got;
    for (int64_t started_ns = clock_now_ns();
         (got = recv(client, text, sizeof text, MSG_DONTWAIT)) < 0 && errno == EAGAIN;)
        turn(started_ns);
    close(client);
    return textf("%.*s", got < 0 ? 0 : (int)got, text);
}

static void a_command_returns_only_with_its_answer(void **state)
{
    (void)state;
    open_server(NULL);
    struct process set = start_aortc("set", "ao", "control.gain[0:2]", "a\tb\n\\t é");
    const struct steer_request *request = next_request();
    assert_int_equal(request->verb, STEER_SET);
    assert_string_equal(request->key, "control.gain[0:2]");
    assert_string_equal(request->value, "a\tb\n\\t é");
    assert_string_equal(request->directory, scratch_directory());
    struct process get = start_aortc("get", "ao", "control.gain", "--json");
    steer_reply(next_request(), "[0.5, 2.0]\n");
    json_t *report = expect_json(process_wait(get, 60));
    assert_true(json_number_at(json_object_get(report, "control.gain"), "0") == 0.5);
    json_decref(report);
    assert_int_equal(waitpid(set.pid, NULL, WNOHANG), 0);
    steer_refuse(request, &(struct error){ERROR_INPUT, "100% wrong"});
    assert_string_equal(expect_status(process_wait(set, 60), 2).err, "aortc set: 100% wrong\n");
    struct process reload = start_aortc("reload", "ao");
    assert_int_equal(next_request()->verb, STEER_RELOAD);
    steer_server_close(server);
    assert_contains(expect_status(process_wait(reload, 60), 1).err, "the daemon is stopping");
    assert_contains(expect_status(run_aortc("open", "ao"), 1).err, "not running");
}

static void bad_requests_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"\n", "is not open"},
                                           {"set a b\n", "separated by tabs"},
                                           {"set\ta\n", "2 to 513 fields"},
                                           {"open\tx\n", "0 to 0 fields"},
                                           {"get\ta\tb\n", "0 to 1 fields"},
                                           {"load\ta.cfg\n", "absolute path"},
                                           {"get\ta\\\n", "backslash"},
                                           {"close", "before its newline"}};
    open_server(NULL);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int client = control_connect("ao", cases[i][0]);
        shutdown(client, SHUT_WR);
        const char *reply = reply_to(client);
        assert_contains(reply, "refused ");
        assert_contains(reply, cases[i][1]);
    }
    int client = control_connect("ao", "set\t");
    const char *endless = textf("%060000d", 0);
    for (int64_t started_ns = clock_now_ns();
         send(client, endless, 60000, MSG_DONTWAIT | MSG_NOSIGNAL) > 0 || errno == EAGAIN;)
        turn(started_ns);
    assert_contains(reply_to(client), "longer than 1048576 bytes");
    assert_null(steer_server_next(server));
    steer_server_close(server);
}

static void stuck_clients_harm_no_one(void **state)
{
    (void)state;
    open_server(NULL);
    int deaf = control_connect("ao", "get\n"), mute[3 * STEER_CLIENTS_MAX];
    steer_reply(next_request(), textf("%04000000d", 0));
    for (size_t i = 0; i < COUNT_OF(mute); i++) {
        mute[i] = control_connect("ao", "clo");
        steer_server_service(server, clock_now_ns());
    }
    int client = control_connect("ao", "ze");
    steer_server_service(server, clock_now_ns());
    assert_int_equal(send(client, "ro\r\n", 4, 0), 4);
    const struct steer_request *request = next_request();
    assert_int_equal(request->verb, STEER_ZERO);
    steer_reply(request, NULL);
    assert_string_equal(reply_to(client), "ok 0\n");
    steer_server_close(server);
    close(deaf);
    for (size_t i = 0; i < COUNT_OF(mute); i++)
        close(mute[i]);
}

static void an_abandoned_request_is_dropped_unless_it_opens(void **state)
{
    (void)state;
    open_server(NULL);
    assert_contains(expect_status(run_aortc("close", "ao", "--timeout", "0.05"), 1).err,
                    "did not answer");
    close(control_connect("ao", "open\n"));
    const struct steer_request *request = next_request();
    assert_int_equal(request->verb, STEER_OPEN);
    steer_reply(request, "to nobody");
    assert_null(steer_server_next(server));
    steer_server_close(server);
}

static void a_flood_is_refused_but_open_gets_through(void **state)
{
    (void)state;
    open_server(NULL);
    stopped_clock_ns = clock_now_ns();
    int waiting[STEER_WAITING_MAX];
    for (size_t i = 0; i < COUNT_OF(waiting); i++) {
        waiting[i] = control_connect("ao", "get\n");
        next_request();
    }
    for (int sent = STEER_WAITING_MAX; sent < STEER_RATE_MAX; sent++)
        assert_contains(reply_to(control_connect("ao", "get\n")), "waiting already");
    stopped_clock_ns += NS_PER_S - 1;
    assert_contains(reply_to(control_connect("ao", "get\n")), "requests a second");
    int emergency = control_connect("ao", "open\n");
    assert_int_equal(next_request()->verb, STEER_OPEN);
    /* The next second has a fresh allowance, so only the queue's limit is left. */
    stopped_clock_ns += 1;
    assert_contains(reply_to(control_connect("ao", "get\n")), "waiting already");
    steer_server_close(server);
    close(emergency);
    for (size_t i = 0; i < COUNT_OF(waiting); i++)
        close(waiting[i]);
}

static void a_dead_daemons_socket_is_replaced_and_nothing_else(void **state)
{
    (void)state;
    pid_t child = fork();
    if (child == 0) {
        open_server(NULL);
        raise(SIGKILL);
    }
    waitpid(child, NULL, 0);
    assert_int_equal(access("ao.sock", F_OK), 0);
    assert_contains(expect_status(run_aortc("open", "ao"), 1).err, "not running");
    open_server(NULL);
    struct error err;
    assert_null(steer_server_open(NULL, "ao", NULL, &err));
    assert_contains(err.text, "already running");
    assert_int_equal(access("ao.sock", F_OK), 0);
    steer_server_close(server);
    write_text("precious", "kept");
    assert_int_equal(symlink("precious", "ao.sock"), 0);
    assert_null(steer_server_open(NULL, "ao", NULL, &err));
    assert_contains(err.text, "in the way");
    assert_null(steer_server_open(NULL, "../ao", NULL, &err));
}

static void a_removed_socket_comes_back(void **state)
{
    (void)state;
    open_server(NULL);
    assert_int_equal(unlink("ao.sock"), 0);
    for (int64_t started_ns = clock_now_ns(); access("ao.sock", F_OK) < 0;)
        turn(started_ns);
    int client = control_connect("ao", "open\n");
    steer_reply(next_request(), NULL);
    assert_string_equal(reply_to(client), "ok 0\n");
    steer_server_close(server);
}

static void a_long_directory_works_and_the_umask_does_not_count(void **state)
{
    (void)state;
    const char *directory = textf("%s/%0200d", scratch_directory(), 0);
    assert_int_equal(mkdir(directory, 0700), 0);
    write_text("file.cfg", textf("name = \"ao\"; streams = { directory = \"%s\"; };"
                                 "input = { stream = \"wfs\"; }; calibrate = {};",
                                 directory));
    for (mode_t mask = 0; mask <= 077; mask += 077) {
        mode_t before = umask(mask);
        open_server(directory);
        umask(before);
        struct stat about;
        assert_int_equal(stat(textf("%s/ao.sock", directory), &about), 0);
        assert_int_equal(about.st_mode & 0777, 0660);
        struct process zero = mask ? start_aortc("zero", "ao", "--directory", directory)
                                   : start_aortc("zero", "./file.cfg");
        steer_reply(next_request(), NULL);
        expect_status(process_wait(zero, 60), 0);
        steer_server_close(server);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_command_returns_only_with_its_answer),
        scratch_test(bad_requests_are_refused),
        scratch_test(stuck_clients_harm_no_one),
        scratch_test(an_abandoned_request_is_dropped_unless_it_opens),
        scratch_test(a_flood_is_refused_but_open_gets_through),
        scratch_test(a_dead_daemons_socket_is_replaced_and_nothing_else),
        scratch_test(a_removed_socket_comes_back),
        scratch_test(a_long_directory_works_and_the_umask_does_not_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
