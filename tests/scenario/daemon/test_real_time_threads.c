/*
 * The real-time threads have their cores to themselves, and neither allocate nor lock. This program
 * runs itself as the daemon, with the allocator and the mutexes wrapped so that they report those
 * threads.
 */
#include <dlfcn.h>
#include <glob.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/support/daemon.h"
#include "tests/support/whole_path.h"

#define OFFENCE "a real-time thread allocated or locked\n"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
static const bool wrapped = false;
#else
static const bool wrapped = true;

static void report_real_time_caller(void)
{
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    bool real_time = strcmp(name, "aortc-loop") == 0 || strcmp(name, "aortc-band") == 0;
    if (real_time && write(STDERR_FILENO, OFFENCE, strlen(OFFENCE)) < 0)
        abort();
}

#define WRAP(type, name, original, parameters, arguments)        \
    type original parameters;                                    \
    __attribute__((visibility("default"))) type name parameters; \
    type name parameters                                         \
    {                                                            \
        report_real_time_caller();                               \
        return original arguments;                               \
    }

/* NOLINTBEGIN(readability-redundant-declaration,readability-inconsistent-declaration-parameter-name)
 */
WRAP(void *, malloc, __libc_malloc, (size_t size), (size))
WRAP(void *, calloc, __libc_calloc, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, __libc_realloc, (void *old, size_t size), (old, size))
WRAP(void *, aligned_alloc, __libc_memalign, (size_t alignment, size_t size), (alignment, size))
/* NOLINTEND(readability-redundant-declaration,readability-inconsistent-declaration-parameter-name)
 */

void __libc_free(void *memory);
__attribute__((visibility("default"))) void free(void *ptr)
{
    report_real_time_caller();
    __libc_free(ptr);
}

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    report_real_time_caller();
    int (*original)(pthread_mutex_t *) = dlsym(RTLD_NEXT, "pthread_mutex_lock");
    return original(mutex);
}
#endif

static const char *const program = "tests/scenario/daemon/test_real_time_threads";

static void skip_if_unwrapped(void)
{
    if (!wrapped)
        skip_because("a sanitizer has the allocator");
}

static int offend(void)
{
    prctl(PR_SET_NAME, "aortc-loop");
    FILE *inside_libc = fopen("/dev/null", "r");
    return inside_libc ? fclose(inside_libc) : 1;
}

static void an_offence_is_noticed(void **state)
{
    (void)state;
    skip_if_unwrapped();
    assert_contains(expect_status(run_program(build_path(program), "--offend"), 0).err, OFFENCE);
}

enum { SIDE = 8, PIXELS = SIDE * SIDE, SLOPES = 8, MODES = 70, ACTUATORS = 90 };

static const char every_stage[] =
    "input = {stream = \"wfs\"; timeout = 600;};\n"
    "calibrate = {mask = \"mask.fits\"; normalize = true; normalize_reference = true;\n"
    "             reference = \"stream:reference\";\n"
    "             output = \"x\";};\n"
    "centroid = {grid = [2, 2]; size = [4, 4]; brightest = 5; output = \"slopes\";};\n"
    "reconstruct = {matrix = \"w.fits\"; devices = [\"cpu\", \"cpu\"]; output = \"modes\";};\n"
    "control = {gain = 0.1; setpoint = \"stream:setpoint\"; delay = 2.5; output = \"command\";\n"
    "           predictor = \"filter.fits\"; open_loop_output = \"pol\";};\n"
    "project = {modes = \"shapes.fits\"; min = -1; max = 1; devices = [\"cpu\", \"cpu\"];\n"
    "           output = \"dm\";};\n"
    "statistics = {averages = true; trace = 10;};\n";

static void save_random(const char *location, struct shape shape, unsigned seed)
{
    save_floats(location, shape, random_floats(shape_count(shape), 1e-4, 1e-3, seed));
}

/* A reference must be light, or the loop passes over it. */
static void save_reference(uint64_t seed)
{
    float light[SIDE * SIDE];
    for (size_t i = 0; i < sizeof light / sizeof *light; i++)
        light[i] = (float)(1 + (i + seed) % 7);
    save_floats("stream:reference", shape_2d(SIDE, SIDE), light);
}

static void play(struct port *camera, const struct port *output, unsigned seed)
{
    for (unsigned i = 0; i < 20; i++) {
        save_reference(seed + i);
        save_random("stream:setpoint", shape_1d(MODES), seed + i);
        exchange(camera, random_floats(PIXELS, 1, 100, seed + i), output);
    }
}

static void frames_changes_and_commands_allocate_nothing(void **state)
{
    (void)state;
    skip_if_unwrapped();
    save_random("mask.fits", shape_2d(SIDE, SIDE), 1);
    save_random("w.fits", shape_2d(SLOPES, MODES), 2);
    save_random("filter.fits", shape_2d(3 * MODES, MODES), 3);
    save_random("shapes.fits", shape_2d(ACTUATORS, MODES), 4);
    save_reference(5);
    save_random("stream:setpoint", shape_1d(MODES), 6);
    struct port camera = port_create("wfs", ELEMENT_F32, shape_2d(SIDE, SIDE));
    struct daemon daemon = daemon_start_as(build_path(program), "--daemon", "ao", every_stage);
    struct port mirror = port_open("dm");

    daemon_do(daemon, STEER_CLOSE);
    play(&camera, &mirror, 100);
    save_random("w.fits", shape_2d(SLOPES, MODES), 7);
    daemon_do(daemon, STEER_RELOAD);
    daemon_set(daemon, "control.setpoint[0:2]", "0.1");
    daemon_set(daemon, "record.directory", "telemetry");
    daemon_do(daemon, STEER_ZERO);
    play(&camera, &mirror, 200);
    feed(daemon, &camera, random_floats(PIXELS, NAN, NAN, 0));
    daemon_do(daemon, STEER_OPEN);
    if (strstr(daemon_log(daemon), OFFENCE))
        fail_because("%s", daemon_log(daemon));
    daemon_stop(daemon);
}

static bool may_run_on(pid_t thread, int cpu, int *choices)
{
    cpu_set_t set;
    assert_int_equal(sched_getaffinity(thread, sizeof set, &set), 0);
    *choices = CPU_COUNT(&set);
    return CPU_ISSET(cpu, &set);
}

static void no_other_thread_shares_the_loops_core(void **state)
{
    (void)state;
    int cpu = sched_getcpu(), choices;
    if (!may_run_on(0, cpu, &choices) || choices < 2)
        skip_because("there is only one core");
    save_random("w.fits", shape_2d(PIXELS, MODES), 1);
    struct daemon daemon = daemon_start(
        "ao", textf("input = {stream = \"wfs\";}; record = {directory = \"telemetry\";};\n"
                    "reconstruct = {matrix = \"w.fits\"; devices = [\"cpu\", \"cpu\"];};\n"
                    "realtime = {cpus = [%d];};\n",
                    cpu));
    await_log(daemon, "is ready");
    glob_t threads;
    assert_int_equal(glob(textf("/proc/%d/task/*", (int)daemon.process.pid), 0, NULL, &threads), 0);
    size_t pinned = 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        const char *path = threads.gl_pathv[i], *name = read_text(textf("%s/comm", path));
        if (!may_run_on((pid_t)strtol(strrchr(path, '/') + 1, NULL, 10), cpu, &choices))
            continue;
        assert_string_equal(name, "aortc-loop\n");
        pinned += choices == 1;
    }
    globfree(&threads);
    assert_int_equal(pinned, 1);
    daemon_stop(daemon);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--offend") == 0)
        return offend();
    if (argc == 3 && strcmp(argv[1], "--daemon") == 0)
        return daemon_main(argv[2]);
    const struct CMUnitTest tests[] = {
        scratch_test(an_offence_is_noticed),
        scratch_test(frames_changes_and_commands_allocate_nothing),
        scratch_test(no_other_thread_shares_the_loops_core),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
