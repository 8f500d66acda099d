/*
 * What was written against a release keeps working. tests/data/release-VERSION lists what each
 * offered, and the scripts of tests/release look for each item in the built programs.
 */
#include "tests/support/process.h"
#include "tests/support/testing.h"

static const char *script(const char *name)
{
    if (run_program("python3", "--version").status != 0)
        skip_because("there is no python3");
    return textf("%s/release/%s", source_path("tests"), name);
}

static void check(const char *topic)
{
    expect_status(run_program("python3", "-B", script("interface.py"), "check", topic,
                              build_path("."), source_path(".")),
                  0);
}

static void settings_keep_their_types_and_defaults(void **state)
{
    (void)state;
    check("settings");
}

static void commands_keep_their_flags(void **state)
{
    (void)state;
    check("commands");
}

static void reports_keep_their_json_keys(void **state)
{
    (void)state;
    check("json-keys");
}

static void metrics_keep_their_names_and_labels(void **state)
{
    (void)state;
    check("metrics");
}

static void the_library_keeps_its_symbols(void **state)
{
    (void)state;
    check("library");
}

static void status_fields_keep_their_places(void **state)
{
    (void)state;
    expect_status(run_program("python3", "-B", script("status_stream.py"), build_path("."),
                              source_path("."),
                              source_path("tests/data/release-0.1.0/status-stream.txt")),
                  0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(settings_keep_their_types_and_defaults),
        scratch_test(commands_keep_their_flags),
        scratch_test(reports_keep_their_json_keys),
        scratch_test(metrics_keep_their_names_and_labels),
        scratch_test(the_library_keeps_its_symbols),
        scratch_test(status_fields_keep_their_places),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
