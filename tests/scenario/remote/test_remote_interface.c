/* A worker on a host with two networks, in namespaces that this program makes. */
#include "tests/support/networks.h"
#include "tests/support/workers.h"

/* The distinct local addresses of that host's TCP, UDP and raw sockets. `cut` edits each. */
static const char *sockets(const char *options, const char *cut)
{
    return expect_status(
               run_program(
                   "sh", "-c",
                   textf("ip netns exec w0 ss -Hntuw %s | awk '{print $5}' | sed '%s' | sort -u",
                         options, cut)),
               0)
        .out;
}

static void a_worker_keeps_to_its_address_whatever_ucx_is_told(void **state)
{
    (void)state;
    need_workers();
    networks_make(1);
    expect_status(run_program("sh", "-ec",
                              "ip link add name other type veth peer name public netns w0\n"
                              "ip address add 10.8.0.1/24 dev other; ip link set other up\n"
                              "ip -n w0 address add 10.8.0.2/24 dev public\n"
                              "ip -n w0 link set public up; ip -n w0 link set lo up"),
                  0);
    await(strstr(run_program("ip", "-n", "w0", "link", "show", "public").out, "state UP"));
    assert_contains(
        expect_status(
            run_program(build_path("aortcd"), "--worker", "0.0.0.0:7100", "--key-file", "key"), 2)
            .err,
        "no single network interface");

    setenv("UCX_NET_DEVICES", "all", 1);
    struct test_worker worker = worker_start_in("w0", "10.9.0.2:7100");
    assert_string_equal(sockets("-a", ""), "10.9.0.2:7100\n");
    assert_contains(
        expect_status(run_aortc("devices", "10.8.0.2:7100", "--key-file", "key"), 1).err,
        "cannot connect");

    save_floats("w.fits", shape_2d(2, 1), (float[]){1, 2});
    struct port camera = port_create("wfs", ELEMENT_F32, shape_1d(2));
    struct daemon daemon =
        daemon_start("ao", "input = {stream = \"wfs\";}; remote = {key_file = \"key\";};\n"
                           "reconstruct = {matrix = \"w.fits\"; output = \"modes\"; devices = "
                           "[\"10.9.0.2:7100/cpu\"];};");
    unsetenv("UCX_NET_DEVICES");
    struct port modes = port_open("modes");
    assert_true(exchange(&camera, (float[]){3, 4}, &modes)[0] == 11);
    assert_string_equal(sockets("-l", ""), "10.9.0.2:7100\n");
    assert_string_equal(sockets("-a", "s/:[0-9]*$//"), "10.9.0.2\n");
    assert_string_equal(expect_status(run_program("ss", "-Hlntuw"), 0).out, "");
    daemon_stop(daemon);
    worker_stop(worker);
}

int main(void)
{
    networks_enter();
    const struct CMUnitTest tests[] = {
        scratch_test(a_worker_keeps_to_its_address_whatever_ucx_is_told),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
