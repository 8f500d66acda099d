#include "lib/settings/settings.h"
#include "lib/status/status.h"
#include "tests/support/testing.h"
#include "tools/inverse/residents.h"

static bool found_on(int card, struct error *warning)
{
    return residents_check((struct device_id){.kind = DEVICE_CUDA, .index = card}, warning) < 0;
}

static void only_a_live_resident_loop_on_that_card_is_found(void **state)
{
    (void)state;
    struct streams_settings streams = {.permissions = 0660};
    struct error err;
    struct status_writer *writer = status_writer_open(&streams, "high_order", &err);
    assert_ok(writer, err);
    const struct status status = {.state = STATUS_RUNNING,
                                  .device_count = 2,
                                  .devices = {{.name = "cuda:0", .engine = "cublas", .rows = 1},
                                              {.name = "cuda:1", .engine = "resident", .rows = 1}}};
    status_publish(writer, &status);
    assert_false(found_on(0, &err));
    assert_true(found_on(1, &err));
    assert_contains(err.text, "'high_order' is resident on cuda:1");
    status_writer_close(writer);
    assert_false(found_on(1, &err));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(only_a_live_resident_loop_on_that_card_is_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
