/* A new status field is one row and the line that fills it. The rows are in tests/status/. */
#include "lib/status/fields.h"
#include "lib/status/report.h"
#include "tests/support/process.h"
#include "tests/support/testing.h"

static struct status published = {.state = STATUS_RUNNING, .sensor_count = 2};
static struct status seen;

static void fill(void)
{
    /* The linter reads this file with the table as it is. */
#ifdef MORE_FIELDS
    published.made_up_calm = true;
    published.made_up_gusts = 41;
    published.sensors[1].made_up_readout_us = 250;
#endif
}

static struct status_writer *publish_and_read(void)
{
    struct error err;
    struct status_writer *writer = status_writer_open(&(struct streams_settings){0}, "ao", &err);
    assert_ok(writer, err);
    fill();
    status_publish(writer, &published);
    assert_ok(status_read(NULL, "ao", &seen, &err) == 0, err);
    return writer;
}

static void the_rows_reach_the_json_the_metrics_and_the_report(void **state)
{
    (void)state;
    status_writer_close(publish_and_read());
    json_t *report = status_json("ao", &seen);
    assert_true(json_is_true(json_object_get(report, "made_up_calm")));
    assert_true(json_number_at(report, "made_up_gusts") == 41);
    assert_true(json_number_at(report, "sensors.1.made_up_readout_us") == 250);
    json_decref(report);
    FILE *out = fopen("forms.txt", "w");
    assert_non_null(out);
    status_print_prometheus("ao", &seen, out);
    status_print("ao", &seen, out);
    fclose(out);
    const char *text = read_text("forms.txt");
    assert_contains(text, "# HELP aortc_gusts_total Gusts so far.\n"
                          "# TYPE aortc_gusts_total counter\n"
                          "aortc_gusts_total{loop=\"ao\"} 41\n");
    assert_contains(text, "# TYPE aortc_calm gauge\naortc_calm{loop=\"ao\"} 1\n");
    assert_contains(text, "_readout_seconds{loop=\"ao\",sensor=\"\",stream=\"\"} 0.00025\n");
    assert_contains(text, "\nair          calm\ngusts        41\n");
    assert_contains(text, ", read out in 250 us\n");
}

static void the_rows_end_the_stream_where_the_manual_says(void **state)
{
    (void)state;
    size_t count = status_element_count(), first = count - SENSORS_MAX - 2;
    double *elements = must_alloc(count, sizeof *elements);
    fill();
    status_encode(&published, elements);
    assert_memory_equal(elements + first, ((double[]){1, 41, 0, 250}), 4 * sizeof *elements);
    free(elements);
    FILE *out = fopen("page.md", "w");
    assert_non_null(out);
    status_print_reference(out);
    fclose(out);
    assert_contains(
        read_text("page.md"),
        textf("\n| `made_up_gusts` | Gusts so far. | `aortc_gusts_total` | %zu | 1 |", first + 1));
}

static void a_live_field_ends_with_the_daemon(void **state)
{
    (void)state;
    struct error err;
    status_writer_close(publish_and_read());
    assert_ok(status_read(NULL, "ao", &seen, &err) == 0, err);
    json_t *report = status_json("ao", &seen);
    assert_true(json_is_false(json_object_get(report, "made_up_calm")));
    assert_true(json_number_at(report, "made_up_gusts") == 41);
    json_decref(report);
}

/* The built program has the table without the made-up rows, as an earlier release would. */
static void a_reader_without_the_rows_reads_the_rest(void **state)
{
    (void)state;
    struct status_writer *writer = publish_and_read();
    json_t *report = expect_json(run_aortc("status", "ao", "--json"));
    assert_string_equal(json_text_at(report, "state"), "running");
    assert_null(json_object_get(report, "made_up_gusts"));
    json_decref(report);
    status_writer_close(writer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_rows_reach_the_json_the_metrics_and_the_report),
        scratch_test(the_rows_end_the_stream_where_the_manual_says),
        scratch_test(a_live_field_ends_with_the_daemon),
        scratch_test(a_reader_without_the_rows_reads_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
