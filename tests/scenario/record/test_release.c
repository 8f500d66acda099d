/*
 * The library's symbols and the status stream's places stay as each release had them.
 * tests/data/release-VERSION lists them, and the scripts of tests/release look for each in the
 * build.
 */
#include "tests/support/process.h"
#include "tests/support/testing.h"

static const char *script(const char *name)
{
    if (run_program("python3", "--version").status != 0)
        skip_because("there is no python3");
    return textf("%s/release/%s", source_path("tests"), name);
}

static void the_library_keeps_its_symbols(void **state)
{
    (void)state;
    expect_status(run_program("python3", "-B", script("library.py"), "check", build_path("."),
                              source_path(".")),
                  0);
}

static void status_fields_keep_their_places(void **state)
{
    (void)state;
    expect_status(
        run_program("python3", "-B", script("status_stream.py"), build_path("."), source_path(".")),
        0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_library_keeps_its_symbols),
        scratch_test(status_fields_keep_their_places),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
