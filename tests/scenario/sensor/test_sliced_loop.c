/* Frames in slices through the real daemon on the CPU. */
#include "tests/support/sliced_loop.h"
#include "tests/support/testing.h"

#define ONE "devices = [\"cpu\"];"
#define THREE "devices = [\"cpu\", \"cpu\", \"cpu\"];"

static void slices_give_what_whole_frames_give(void **state)
{
    (void)state;
    expect_slices_to_equal_whole_frames(ONE);
    expect_slices_to_equal_whole_frames(THREE);
}

static void broken_frames_publish_nothing(void **state)
{
    (void)state;
    expect_broken_slices_to_publish_nothing(ONE);
    expect_broken_slices_to_publish_nothing(THREE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(slices_give_what_whole_frames_give),
        scratch_test(broken_frames_publish_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
