/* The manual's commands work, and the tests that it names exist. */
#include <glob.h>
#include <regex.h>
#include <stdio.h>

#include "tests/support/process.h"
#include "tests/support/streams.h"
#include "tests/support/testing.h"

static const char *shell_blocks(const char *page)
{
    const char *script = "", *opening = "\n```sh\n";
    for (const char *at = page; (at = strstr(at, opening));) {
        at += strlen(opening);
        const char *end = strstr(at, "```");
        assert_non_null(end);
        script = textf("%s%.*s", script, (int)(end - at), at);
    }
    return script;
}

static void tutorial_closes_the_loop(void **state)
{
    (void)state;
    const char *tidy_up = "trap 'kill $(jobs -p) 2>/dev/null || :; wait; rm -rf "
                          "/dev/shm/aortc-tutorial.\"${MILK_SHM_DIR##*.}\"' EXIT\n";
    write_text("tutorial.sh",
               textf("%s%s", tidy_up, shell_blocks(read_text(source_path("docs/tutorial.md")))));
    const char *path = textf("PATH=%s:%s", build_path("."), getenv("PATH"));
    const char *said =
        expect_status(run_program("timeout", "110", "env", path, "bash", "-e", "tutorial.sh"), 0)
            .out;
    assert_contains(said, "delay: 2.50");
    const char *closed = strstr(said, "2000 answered in time\nwavefront: ");
    assert_non_null(closed);
    double before = strtod(strchr(closed, ':') + 1, NULL),
           after = strtod(strchr(closed, ',') + 1, NULL);
    assert_true(after > before / 8 && after < before / 4.5);
    struct array gains = must_load_array("tutorial/gains.fits", ELEMENT_F64);
    for (size_t i = 0; i < gains.count; i++)
        assert_true(gains.f64[i] > 0.35 && gains.f64[i] < 0.85);
    array_free(&gains);
    assert_contains(said, "\ntuner ");
}

static const char *all_test_sources(void)
{
    glob_t files;
    assert_int_equal(
        glob(textf("%s/{*,*/*}/test_*.c", source_path("tests")), GLOB_BRACE, NULL, &files), 0);
    const char *sources = "";
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *list = strstr(read_text(files.gl_pathv[i]), "int main(");
        sources = textf("%s%s", sources, list ? list : "");
    }
    globfree(&files);
    return sources;
}

/* A test's name is any word in backquotes with at least two underscores. */
static void tests_behind_the_figures_exist(void **state)
{
    (void)state;
    const char *sources = all_test_sources();
    const char *at = read_text(source_path("docs/accuracy.md"));
    regex_t pattern;
    assert_int_equal(regcomp(&pattern, "`[a-z0-9]+(_[a-z0-9]+){2,}`", REG_EXTENDED), 0);
    size_t count = 0;
    for (regmatch_t match; regexec(&pattern, at, 1, &match, 0) == 0; at += match.rm_eo, count++) {
        const char *name =
            textf("%.*s", (int)(match.rm_eo - match.rm_so - 2), at + match.rm_so + 1);
        if (!strstr(sources, textf("(%s)", name)) && !strstr(sources, textf("(%s,", name)))
            fail_because("there is no test named %s", name);
    }
    regfree(&pattern);
    assert_true(count >= 3);
}

static void every_link_leads_somewhere(void **state)
{
    (void)state;
    expect_status(run_program(source_path("scripts/check-links"), source_path(".")), 0);
}

static void broken_links_and_anchors_are_found(void **state)
{
    (void)state;
    write_text("page.md", "# A `title`\n[good](#a-title) [bad](page.md#other) ![bad](gone.png)\n");
    const char *said = expect_status(run_program(source_path("scripts/check-links"), "."), 1).err;
    assert_string_equal(said, "page.md: the link to page.md#other is broken\n"
                              "page.md: the link to gone.png is broken\n");
}

static void long_help_is_wrapped_between_words(void **state)
{
    (void)state;
    const char *help = expect_status(run_aortc("set", "--help"), 0).out;
    assert_contains(help, "VALUE is written as in\na settings file,");
    for (const char *line = help; *line; line += strcspn(line, "\n") + 1)
        assert_true(strcspn(line, "\n") <= 88);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(tutorial_closes_the_loop),
        scratch_test(every_link_leads_somewhere),
        scratch_test(broken_links_and_anchors_are_found),
        scratch_test(long_help_is_wrapped_between_words),
        cmocka_unit_test(tests_behind_the_figures_exist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
