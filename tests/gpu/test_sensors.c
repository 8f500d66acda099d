/* Sensors on a real card. It reads the cameras where they lie only if $TMPDIR is a tmpfs. */
#include "tests/support/card_sensors.h"

static void the_card_gives_the_bits_of_the_cpu(void **state)
{
    (void)state;
    need_card();
    expect_card_to_give_the_bits_of_the_cpu();
}

static void the_card_follows_a_night_of_whole_frames(void **state)
{
    (void)state;
    need_card();
    expect_card_to_follow_a_night(1, 0);
}

static void the_card_follows_a_night_of_two_sensors_in_slices(void **state)
{
    (void)state;
    need_card();
    expect_card_to_follow_a_night(2, 4);
}

int main(void)
{
    /* The daemons come first, since they would find the card in use once this process has it. */
    const struct CMUnitTest tests[] = {
        scratch_test(the_card_follows_a_night_of_whole_frames),
        scratch_test(the_card_follows_a_night_of_two_sensors_in_slices),
        scratch_test(the_card_gives_the_bits_of_the_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
