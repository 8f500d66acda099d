/* Reading settings files, as people save them and as they get them wrong. */
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "lib/settings/reference.h"
#include "lib/settings/syntax.h"
#include "tests/support/settings_text.h"
#include "tests/support/testing.h"

static void refused(const char *text, const char *message)
{
    struct error err = {0};
    struct settings *settings = settings_parse(text, strlen(text), "/etc/ao.cfg", &err);
    if (settings)
        fail_because("accepted: %s", text);
    assert_int_equal(err.kind, ERROR_INPUT);
    assert_contains(err.text, message);
}

static void two_lines_get_the_defaults(void **state)
{
    (void)state;
    struct settings *settings = must_parse(LEAST_SETTINGS);
    assert_string_equal(settings->name, "ao");
    assert_string_equal(settings_input(settings, 0)->stream, "wfs");
    assert_string_equal(PART_SETTINGS(settings, reconstruct)->multiply.matrix, "/etc/m.fits");
    assert_string_equal(settings->streams.version, "input");
    assert_int_equal(settings->streams.permissions, 0660);
    assert_true(PART_SETTINGS(settings, reconstruct)->multiply.present &&
                !PART_SETTINGS(settings, control)->policy.present);
    assert_true(settings_input(settings, 0)->timeout == 1 &&
                settings_input(settings, 0)->semaphore == -1);
    assert_true(PART_SETTINGS(settings, calibrate)->scale == 1 &&
                isnan(PART_SETTINGS(settings, calibrate)->min_flux));
    const struct control_settings *control = PART_SETTINGS(settings, control);
    assert_true(control->loop_gain == 1 && control->gain.number == 0 &&
                control->leak.number == 0.01);
    assert_true(control->limit.number == INFINITY && !per_mode_is_set(&control->mult));
    assert_true(control->policy.saturation_fraction == 0.5 &&
                control->policy.saturation_frames == 100);
    assert_true(PART_SETTINGS(settings, project)->min.number == -INFINITY &&
                PART_SETTINGS(settings, project)->max.number == INFINITY);
    settings_free(settings);
}

static void every_type_is_read(void **state)
{
    (void)state;
    struct settings *settings = must_parse(FULL_SETTINGS);
    assert_string_equal(settings->streams.directory, "/etc/shm");
    assert_int_equal(settings->streams.permissions, 0666);
    assert_true(settings_input(settings, 0)->wait == INPUT_WAIT_SPIN &&
                settings_input(settings, 0)->ring == INPUT_RING_NO);
    assert_string_equal(PART_SETTINGS(settings, calibrate)->dark, "/etc/été 2/d\"a\\rk.fits");
    assert_string_equal(PART_SETTINGS(settings, calibrate)->reference, "stream:ref");
    assert_true(PART_SETTINGS(settings, centroid)->windows.grid.x == 3 &&
                PART_SETTINGS(settings, centroid)->windows.grid.y == 2);
    assert_true(PART_SETTINGS(settings, centroid)->windows.size.x == 4 &&
                PART_SETTINGS(settings, centroid)->windows.size.y == 4);
    const struct multiply_settings *multiply = &PART_SETTINGS(settings, reconstruct)->multiply;
    assert_true(multiply->layout == LAYOUT_SLICE_PER_INPUT && multiply->engine == ENGINE_CUBLAS);
    assert_true(multiply->precision == PRECISION_INT16 && multiply->devices.count == 2);
    assert_true(multiply->devices.items[0].index == 1 &&
                multiply->devices.items[1].kind == DEVICE_CPU);
    assert_true(PART_SETTINGS(settings, control)->gain.list_count == 3 &&
                PART_SETTINGS(settings, control)->gain.list[1] == 0.5);
    assert_string_equal(PART_SETTINGS(settings, control)->mult.array, "/etc/mult.fits");
    assert_true(settings_records(settings, "input") && settings_records(settings, "open_loop"));
    assert_int_equal(__builtin_popcount(settings->record.stages), 2);
    assert_int_equal(settings->record.max_bytes, 50000000000);
    assert_true(settings->realtime.cpus.count == 3 && settings->realtime.cpus.items[2] == 7);
    settings_free(settings);
}

static void files_as_people_save_them_read_alike(void **state)
{
    (void)state;
    static const char clean[] =
        LEAST_SETTINGS "control = { gain = [1.0, 0.5]; loop_gain = 1.0; };\n"
                       "streams = { version = \"input\"; permissions = \"0660\"; };";
    static const char *const forms[] = {
        "\xef\xbb\xbf" LEAST_SETTINGS "control = {\r\n gain = [1.0, 0.5]; # one\r\n};\r\n",
        LEAST_SETTINGS "# old\rcontrol = { gain = [1.0, 0.5]; }; // no newline",
        LEAST_SETTINGS "control = { gain = [1, 0.5]; loop_gain = 1; };",
        LEAST_SETTINGS "control : { gain = (+1L, .5,), loop_gain = \"1\" }",
        LEAST_SETTINGS "control\xc2\xa0= { gain = [0x1,5E-1]; /* \" @include */ };",
        LEAST_SETTINGS "control = { gain = [1.,0.5]; limit = \"None\"; }; streams = { version = "
                       "\"Input\"; permissions = 0660; };",
        "input = { stream = \"wfs\"; wait = \"Auto\"; }; control = { gain = [1, 0.5]; };"
        "reconstruct = { matrix = \"./m\" \".fits\"; precision = \"FLOAT32\"; normalize_modes = "
        "False; };",
    };
    struct settings *expected = must_parse(clean);
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct settings *settings = must_parse(forms[i]);
        assert_same_settings(expected, settings);
        settings_free(settings);
    }
    settings_free(expected);
    struct settings *unquoted = must_parse(LEAST_SETTINGS "streams = { version = 2.00; };");
    assert_string_equal(unquoted->streams.version, "2.00");
    settings_free(unquoted);
}

static void unknown_keys_name_their_line_and_the_nearest(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"control = {\n\n gian = 1; };",
         "/etc/ao.cfg:5: unknown setting 'control.gian'; did you mean 'control.gain'?"},
        {"\r\ncontrole = {};",
         "/etc/ao.cfg:4: unknown setting 'controle'; did you mean 'control'?"},
        {"/* \n */ Control = {};", ":4: unknown setting 'Control'; did you mean 'control'?"},
        {"calibrate = { normalise = true; };", "mean 'calibrate.normalize'"},
        {"calibrate = { ref = \"r\"; };", "mean 'calibrate.reference'"},
        {"calibrate = { loop_gain = 1; };", "mean 'control.loop_gain'"},
        {"priority = 80;", "mean 'realtime.priority'"},
        {"realtime = { cpu = 1; };", "mean 'realtime.cpus'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        refused(textf(LEAST_SETTINGS "%s", cases[i][0]), cases[i][1]);
}

static void mistakes_name_their_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"control = { gain = 0,5; };", ":3: '0,5' has a decimal comma"},
        {"control = { gain = \"0,5\"; };", "decimal comma"},
        {"control = { gain = [0,5, 0,25]; };", "decimal comma"},
        {"control = { gain = [0,5; 0,25]; };", "decimal comma"},
        {"control = { gain = [1,05]; };", "decimal comma"},
        {"control = { gain = [0.5 0.3]; };", "a comma is missing"},
        {"control = { gain = []; };", "1 to 65536 values"},
        {"control = { gain = [0.1, -1]; };", "control.gain: mode 1: -1 is below 0"},
        {"control = { gain = 1e39; };", "too large for float32"},
        {"control = { gain = 1e999; };", "not a finite number"},
        {"control = { gain = \"nan\"; };", "not a finite number"},
        {"control = { gain = \"\"; };", "not a finite number"},
        {"control = { gain = { al = 1; }; };", "write { all ="},
        {"control = { gain = { ranges = ((2, 2, 1)); }; };", "not a range of modes"},
        {"control = { leak = 1.5; };", "1.5 is outside 0 to 1"},
        {"control = { leak = 0.1; mult = 0.9; };", "only one of them"},
        {"control = { delay = [1]; };", "expected one value"},
        {"control = { predictor = \"p\"; };", ":3: control.predictor needs control.delay"},
        {"control = { output = 5; };", "expected text"},
        {"control = { output = \"../x\"; };", "control.output"},
        {"control = { output = \"wfs\"; };", "is also input.stream"},
        {"control = { output = \"ao_status\"; };", "the status stream"},
        {"control = { output = \"a\"; gain = \"stream:a\"; };", "is also control.gain"},
        {"control = { output = \"stream:a\"; };", "the name alone"},
        {"control = { output = out; };", "put text in double quotes"},
        {"control = { output = 'out'; };", "straight double quotes"},
        {"control = { output = “out”; };", "straight double quotes"},
        {"control = { output = \"out; };\n", ":3: this text has no closing quote"},
        {"control = { output = \"a\\x00b\"; };", "zero byte"},
        {"control = { predictor = \"c:\\new\"; };", "backslash twice"},
        {"control = { gain = 1; gain = 2; };", "duplicate"},
        {"control = { gain = ; };", "a value is missing"},
        {"control = { gain \"x\"; };", "expected '='"},
        {"control = {\n gain = 1;\n", ":3: this bracket has no closing '}'"},
        {"control.gain = 1;", "a key has no dots"},
        {"control = 1;", "control is a group"},
        {"/* control", "no closing */"},
        {"@include \"/\"", "@include is not supported"},
        {"realtime = { priority = 4294967346; };", "4294967346 is outside 0 to 99"},
        {"realtime = { priority = 1.5; };", "not a whole number"},
        {"realtime = { lock_memory = 2; };", "neither true nor false"},
        {"streams = { permissions = 432; };", "not an octal mode"},
        {"streams = { version = \"1.04\"; };", "is not \"input\", \"2.00\" or"},
        {"centroid = { grid = 8; };", ":3: centroid.size is required"},
        {"centroid = { grid = [1, 2, 3]; };", "one number or two"},
        {"project = { modes = \"m\"; devices = [\"gpu0\"]; };", "is not a device"},
        {"project = { modes = \"m\"; min = 1; max = 0; };", "is above project.max"},
        {"project = { modes = \"m\"; max = 1; }; control = {};", "required after control"},
        {"name = \"a/b\";", "name"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        refused(textf(LEAST_SETTINGS "%s", cases[i][0]), cases[i][1]);
    refused("", "input.stream is required");
    refused("input = { stream = \"wfs\"; };", "nothing to do");
    refused("\xff\xfei", "UTF-16");
}

static void refused_when_repeated(const char *start, const char *piece, size_t times,
                                  const char *message)
{
    char *text = must_alloc(strlen(start) + times * strlen(piece) + 1, 1);
    char *end = stpcpy(text, start);
    while (times--)
        end = stpcpy(end, piece);
    refused(text, message);
    free(text);
}

static void limits_hold(void **state)
{
    (void)state;
    refused_when_repeated("a = ", "(", 100000, "nested more than 8 deep");
    refused_when_repeated("", "a = 1;", SYNTAX_KEYS_MAX + 1, "more than 4096 keys");
    refused_when_repeated("a = [", "true,", SYNTAX_VALUES_MAX, "use an array");
    refused_when_repeated("", "        ", SYNTAX_BYTES_MAX / 8 + 1, "larger than 16 MiB");
}

static void paths_are_relative_to_the_file(void **state)
{
    (void)state;
    struct error err;
    assert_int_equal(mkdir("réglages de nuit", 0700), 0);
    write_text("réglages de nuit/boucle 1.v2.cfg", LEAST_SETTINGS);
    struct settings *settings = settings_load("réglages de nuit/boucle 1.v2.cfg", &err);
    assert_ok(settings, err);
    assert_string_equal(settings->name, "boucle 1.v2");
    assert_string_equal(PART_SETTINGS(settings, reconstruct)->multiply.matrix,
                        textf("%s/réglages de nuit/m.fits", scratch_directory()));
    assert_ok(settings_set_text(&settings->streams.directory, "/private", &err) == 0, err);
    assert_ok(settings_save(settings, "moved.cfg", &err) == 0, err);
    struct settings *moved = settings_load("moved.cfg", &err);
    assert_ok(moved, err);
    assert_same_settings(settings, moved);
    settings_free(settings);
    settings_free(moved);
}

static void only_regular_files_are_read(void **state)
{
    (void)state;
    struct error err;
    assert_int_equal(mkfifo("pipe.cfg", 0600), 0);
    write_text("huge.cfg", "");
    assert_int_equal(truncate("huge.cfg", INT64_C(1) << 33), 0);
    static const char *const cases[][2] = {{"pipe.cfg", "not a regular file"},
                                           {".", "not a regular file"},
                                           {"huge.cfg", "larger than"},
                                           {"absent.cfg", "absent.cfg: No such file"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(settings_load(cases[i][0], &err));
        assert_int_equal(err.kind, ERROR_INPUT);
        assert_contains(err.text, cases[i][1]);
    }
}

static void the_reference_page_is_current(void **state)
{
    (void)state;
    const char *stored = read_text(source_path("docs/settings.md"));
    char *page;
    size_t length;
    FILE *out = open_memstream(&page, &length);
    assert_int_equal(settings_print_reference(out, NULL), 0);
    fclose(out);
    bool current = strcmp(page, stored) == 0;
    free(page);
    if (!current)
        fail_because("docs/settings.md is stale; run: make docs/settings.md");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_lines_get_the_defaults),
        cmocka_unit_test(every_type_is_read),
        cmocka_unit_test(files_as_people_save_them_read_alike),
        cmocka_unit_test(unknown_keys_name_their_line_and_the_nearest),
        cmocka_unit_test(mistakes_name_their_cause),
        cmocka_unit_test(limits_hold),
        scratch_test(paths_are_relative_to_the_file),
        scratch_test(only_regular_files_are_read),
        cmocka_unit_test(the_reference_page_is_current),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
