/* Setting, getting and comparing settings. */
#include <math.h>

#include "base/memory.h"
#include "lib/util/random.h"
#include "tests/support/settings_text.h"
#include "tests/support/testing.h"

static void set(struct settings *settings, const char *key, const char *value)
{
    struct error err;
    assert_ok(settings_set(settings, key, value, "/here", &err) == 0, err);
}

/* Without the newline. */
static const char *get(const struct settings *settings, const char *key)
{
    struct error err;
    char *text = settings_get(settings, key, &err);
    assert_ok(text, err);
    const char *kept = textf("%.*s", (int)strlen(text) - 1, text);
    free(text);
    return kept;
}

static void what_get_prints_parses_back(void **state)
{
    (void)state;
    struct settings *settings = must_parse(FULL_SETTINGS), *again = must_parse(get(settings, NULL));
    assert_same_settings(settings, again);
    assert_true(PART_SETTINGS(again, calibrate)->scale == 0.30000000000000004);
    assert_string_equal(get(settings, "statistics"),
                        "statistics = {\n    averages = false;\n    trace = 10;\n};");
    for (struct setting setting = {0}; settings_next(settings, &setting);)
        if (strcmp(setting.key, "control.leak") != 0)
            set(again, setting.key, get(settings, setting.key));
    assert_same_settings(settings, again);
    settings_free(settings);
    settings_free(again);
}

static void set_takes_what_a_shell_passes(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"control.gain", "0.25", "0.25"},
        {"control.gain", "[1, 0.5]", "[1.0, 0.5]"},
        {"control.gain[1:2]", "0.125", "{ all = [1.0, 0.5]; ranges = ((1, 2, 0.125)); }"},
        {"control.gain", "2026.fits", "\"/here/2026.fits\""},
        {"control.gain", "stream:g", "\"stream:g\""},
        {"control.gain", "default", "0.0"},
        {"control.limit", "none", "none"},
        {"calibrate.dark", "a b;\"c.fits", "\"/here/a b;\\\"c.fits\""},
        {"calibrate.dark", "\"none\"", "\"/here/none\""},
        {"calibrate.dark", "none", "none"},
        {"calibrate.normalize", "off", "false"},
        {"project.min", "-3", "-3.0"},
        {"project.devices", "[cuda:0, cpu]", "[\"cuda:0\", \"cpu\"]"},
        {"record.stages", "project,input", "[\"input\", \"project\"]"},
        {"centroid.origin", "1,2", "[1, 2]"},
    };
    struct settings *settings = must_parse(FULL_SETTINGS);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        set(settings, cases[i][0], cases[i][1]);
        const char *key = textf("%.*s", (int)strcspn(cases[i][0], "["), cases[i][0]);
        assert_string_equal(get(settings, key), cases[i][2]);
    }
    settings_free(settings);
}

static void a_refused_set_changes_nothing(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"control.gian", "1", "did you mean 'control.gain'"},
        {"control", "1", "is a group"},
        {"control.gain", "0,5", "decimal comma"},
        {"control.gain", "inf", "not a finite number"},
        {"control.gain", "[1]; x = 2", "expected one value"},
        {"control.gain[0:2]", "[0.1, -1]", "below 0"},
        {"control.gain[0:2]", "[1, 2, 3]", "not the length of the range"},
        {"control.gain[2:1]", "1", "not a range"},
        {"control.gain[-1]", "1", "not a range"},
        {"control.gain[0:99999999999999999999]", "1", "not a range"},
        {"control.gain[0", "1", "not a range"},
        {"control.delay[0]", "1", "takes no range"},
        {"control.leak[0]", "0.1", "control.mult is in use"},
        {"control.leak", "none", "not a finite number"},
    };
    struct settings *settings = must_parse(FULL_SETTINGS), *before = must_parse(FULL_SETTINGS);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        assert_int_equal(settings_set(settings, cases[i][0], cases[i][1], NULL, &err), -1);
        assert_contains(err.text, cases[i][2]);
        assert_same_settings(before, settings);
    }
    settings_free(settings);
    settings_free(before);
}

static void the_later_of_leak_and_mult_stands(void **state)
{
    (void)state;
    struct settings *settings = must_parse(LEAST_SETTINGS "control = { leak = [0.1, 0.2]; };");
    set(settings, "control.mult", "none");
    assert_string_equal(get(settings, "control.leak"), "[0.1, 0.2]");
    set(settings, "control.mult", "0.9");
    assert_string_equal(get(settings, "control.leak"), "none");
    set(settings, "control.leak", "0.3");
    assert_false(per_mode_is_set(&PART_SETTINGS(settings, control)->mult));
    settings_free(settings);
}

static void ranges_match_a_plain_vector(void **state)
{
    (void)state;
    enum { MODES = 12 };
    struct random random = {5};
    struct settings *settings = must_parse(LEAST_SETTINGS "control = { gain = 0.5; };");
    float expected[MODES], gains[MODES];
    for (size_t mode = 0; mode < MODES; mode++)
        expected[mode] = 0.5F;
    for (int step = 1; step <= 300; step++) {
        size_t first = random_below(&random, MODES),
               end = first + 1 + random_below(&random, MODES - first);
        bool open_ended = end == MODES && random_below(&random, 2);
        set(settings,
            open_ended ? textf("control.gain[%zu:]", first)
                       : textf("control.gain[%zu:%zu]", first, end),
            textf("%d", step));
        for (size_t mode = first; mode < end; mode++)
            expected[mode] = (float)step;
        struct settings *again = must_parse(get(settings, NULL));
        struct error err;
        assert_ok(expand_setting(again, "control.gain", NULL, 0, MODES, gains, &err) == 0, err);
        assert_memory_equal(gains, expected, sizeof gains);
        assert_true(strtod(get(again, textf("control.gain[%d]", step % MODES)), NULL) ==
                    expected[step % MODES]);
        settings_free(again);
    }
    settings_free(settings);
}

static void values_that_do_not_fit_the_modes_are_refused(void **state)
{
    (void)state;
    static const struct {
        const char *key, *value;
        float element;
        size_t count;
        const char *message;
    } cases[] = {
        {"control.leak", "[0, 0, 0]", 0, 0, "the list has 3 values, but the loop has 2 modes"},
        {"control.leak", "stream:l", 0, 1, "stream:l has 1 values"},
        {"control.leak", "stream:l", NAN, 2, "mode 1 is not finite"},
        {"control.leak", "stream:l", 2, 2, "mode 1: 2 is outside 0 to 1"},
        {"control.leak[1:3]", "0", 0, 0, "there is no mode 2"},
        {"control.leak[2:]", "0", 0, 0, "there is no mode 2"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct settings *settings = must_parse(LEAST_SETTINGS);
        set(settings, cases[i].key, cases[i].value);
        float array[2] = {0, cases[i].element}, out[2];
        struct error err;
        assert_int_equal(
            expand_setting(settings, "control.leak", array, cases[i].count, 2, out, &err), -1);
        assert_contains(err.text, cases[i].message);
        settings_free(settings);
    }
}

static void changes_are_told_from_those_that_need_a_restart(void **state)
{
    (void)state;
    struct error err;
    struct settings *before = must_parse(LEAST_SETTINGS), *after = settings_copy(before, &err);
    set(after, "reconstruct.matrix", "other.fits");
    set(after, "record.directory", "t");
    set(after, "realtime.priority", "0");
    struct settings_changes changes;
    settings_compare(before, after, &changes);
    assert_int_equal(changes.count, 2);
    assert_string_equal(changes.items[0].key, "record");
    assert_string_equal(changes.items[1].key, "reconstruct.matrix");
    assert_ok(settings_check_live(before, after, &err) == 0, err);
    set(after, "reconstruct.devices", "cpu");
    set(after, "control.gain", "1");
    assert_int_equal(settings_check_live(before, after, &err), -1);
    assert_string_equal(err.text,
                        "changing the presence of control, reconstruct.devices needs a restart");
    settings_free(before);
    settings_free(after);
}

static int note_key(const char *key, char **text, void *context)
{
    const char **keys = context;
    *keys = textf("%s%s ", *keys, key);
    return *text ? 0 : -1;
}

static void arrays_can_be_walked(void **state)
{
    (void)state;
    struct settings *settings = must_parse(FULL_SETTINGS);
    const char *arrays = "";
    PART_SETTINGS(settings, project)->multiply.present = false;
    assert_int_equal(settings_each_array(settings, note_key, &arrays), 0);
    assert_string_equal(arrays,
                        "calibrate.dark calibrate.reference reconstruct.matrix control.mult ");
    settings_free(settings);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_get_prints_parses_back),
        cmocka_unit_test(set_takes_what_a_shell_passes),
        cmocka_unit_test(a_refused_set_changes_nothing),
        cmocka_unit_test(the_later_of_leak_and_mult_stands),
        cmocka_unit_test(ranges_match_a_plain_vector),
        cmocka_unit_test(values_that_do_not_fit_the_modes_are_refused),
        cmocka_unit_test(changes_are_told_from_those_that_need_a_restart),
        cmocka_unit_test(arrays_can_be_walked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
