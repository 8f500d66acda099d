#include "tests/support/daemon.h"

#include <signal.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "daemon/daemon.h"
#include "lib/io/array.h"
#include "lib/steer/client.h"

static bool has_ended(struct process process)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)process.pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid;
}

static bool is_ready(struct daemon daemon)
{
    if (has_ended(daemon.process))
        fail_because("the daemon ended: %s", daemon_log(daemon));
    struct status status;
    return status_read(NULL, daemon.name, &status, NULL) == 0 && status.state != STATUS_STOPPED &&
           status.pid == (uint64_t)daemon.process.pid;
}

static const char *write_settings(const char *name, const char *settings)
{
    const char *path = textf("%s.cfg", name);
    write_text(path, settings);
    return path;
}

struct daemon daemon_start_as(const char *program, const char *option, const char *name,
                              const char *settings)
{
    const char *path = write_settings(name, settings);
    struct daemon daemon = {name, option ? start_program(program, option, path)
                                         : start_program(program, path)};
    await_or_show(is_ready(daemon), daemon_log(daemon));
    return daemon;
}

struct daemon daemon_start(const char *name, const char *settings)
{
    return daemon_start_as(build_path("aortcd"), NULL, name, settings);
}

int daemon_main(const char *path)
{
    struct error err;
    if (daemon_run(&path, 1, &err) == 0)
        return 0;
    fprintf(stderr, "%s\n", err.text);
    return (int)err.kind;
}

const char *daemon_refuses(const char *name, const char *settings, int status)
{
    struct process process = start_program(build_path("aortcd"), write_settings(name, settings));
    return expect_status(process_wait(process, PATIENCE_S), status).err;
}

void daemon_stop(struct daemon daemon)
{
    assert_int_equal(kill(daemon.process.pid, SIGTERM), 0);
    expect_status(process_wait(daemon.process, PATIENCE_S), 0);
}

struct status daemon_status(struct daemon daemon)
{
    struct status status;
    struct error err;
    assert_ok(status_read(NULL, daemon.name, &status, &err) == 0, err);
    return status;
}

const char *daemon_log(struct daemon daemon)
{
    return read_text(daemon.process.err_path);
}

void await_log(struct daemon daemon, const char *text)
{
    await_or_show(strstr(daemon_log(daemon), text),
                  textf("\"%s\" is not in:\n%s", text, daemon_log(daemon)));
}

void daemon_await_turns(struct daemon daemon)
{
    process_await_wakeups(daemon.process, "aortc-loop", 3);
}

void daemon_let_time_pass(struct daemon daemon, int64_t time_ns)
{
    daemon_await_turns(daemon);
    clock_sleep(time_ns);
    daemon_await_turns(daemon);
}

static const char *ask(struct daemon daemon, struct steer_request request, struct error *err)
{
    request.directory = request.verb == STEER_SET ? scratch_directory() : NULL;
    char *reply = steer_send(NULL, daemon.name, &request, PATIENCE_S, err);
    const char *kept = reply ? textf("%s", reply) : NULL;
    free(reply);
    return kept;
}

const char *daemon_steer(struct daemon daemon, enum steer_verb verb, const char *key,
                         const char *value)
{
    struct error err;
    const char *reply = ask(daemon, (struct steer_request){verb, key, .value = value}, &err);
    if (!reply)
        fail_because("%s: %s\n%s", steer_verb_name(verb), err.text, daemon_log(daemon));
    return reply;
}

const char *daemon_refusal(struct daemon daemon, enum steer_verb verb, const char *key,
                           const char *value)
{
    struct error err;
    if (ask(daemon, (struct steer_request){verb, key, .value = value}, &err))
        fail_because("%s was not refused\n%s", steer_verb_name(verb), daemon_log(daemon));
    return textf("%s", err.text);
}

static struct port open_ports[256];

__attribute__((destructor)) static void close_open_ports(void)
{
    for (size_t i = 0; i < COUNT_OF(open_ports); i++)
        if (open_ports[i].stream)
            port_close(&open_ports[i]);
}

static struct port *find_port(const struct stream *stream)
{
    for (size_t i = 0; i < COUNT_OF(open_ports); i++)
        if (open_ports[i].stream == stream)
            return &open_ports[i];
    fail_because("too many open ports, or one that was closed already");
}

static struct port make_port(struct stream *stream, struct error *err)
{
    assert_ok(stream, *err);
    struct port port = {stream, writer_open(stream, err)};
    assert_ok(port.writer, *err);
    return *find_port(NULL) = port;
}

struct port port_create(const char *name, enum element_type type, struct shape shape)
{
    struct error err;
    struct stream_format format = {.type = type, .shape = shape};
    return make_port(stream_create(NULL, name, &format, &err), &err);
}

struct port port_open(const char *name)
{
    struct error err;
    return make_port(stream_open(NULL, name, &err), &err);
}

void port_close(struct port *port)
{
    struct port *slot = find_port(port->stream);
    writer_close(port->writer);
    stream_close(port->stream);
    *slot = *port = (struct port){0};
}

uint64_t port_write(struct port *port, const void *pixels)
{
    return writer_write(port->writer, pixels, NULL);
}

uint64_t port_count(const struct port *port)
{
    return stream_count(port->stream);
}

const float *port_await(const struct port *port, uint64_t count)
{
    struct stream_mark mark;
    await(stream_read_begin(port->stream, &mark) && mark.count >= count);
    return stream_pixels(port->stream);
}

const float *exchange(struct port *camera, const void *pixels, const struct port *output)
{
    uint64_t before = port_count(output), frame = port_write(camera, pixels);
    struct stream_mark mark;
    await(stream_read_begin(output->stream, &mark) && mark.count > before &&
          mark.origin_count == frame);
    return stream_pixels(output->stream);
}

static uint64_t counted(struct status status)
{
    return status.frames + status.missed + status.rejected;
}

void feed(struct daemon daemon, struct port *camera, const void *pixels)
{
    /*
     * The count must include all earlier frames. The next status may have been gathered already, so
     * wait for the status after it.
     */
    for (int i = 0; i < 2; i++) {
        double updated = daemon_status(daemon).updated;
        await_status(daemon, status.updated != updated);
    }
    uint64_t before = counted(daemon_status(daemon));
    port_write(camera, pixels);
    await_status(daemon, counted(status) > before);
}

void save_floats(const char *location, struct shape shape, const float *values)
{
    struct error err;
    struct array array;
    assert_ok(array_create(&array, shape, ELEMENT_F32, &err) == 0, err);
    memcpy(array.f32, values, array.count * sizeof *values);
    assert_ok(array_save(&array, location, NULL, &err) == 0, err);
    array_free(&array);
}
