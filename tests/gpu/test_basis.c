/* `aortc basis kl` gives the same modes on a card as on the CPU. */
#include <math.h>

#include "lib/io/array.h"
#include "tests/support/daemon.h"

/* ‖card − CPU‖ / ‖CPU‖ of the files that both runs saved under `name`. */
static double difference(const char *name)
{
    struct array cpu, card;
    struct error err;
    assert_ok(array_load(&cpu, textf("cpu-%s", name), NULL, ELEMENT_F64, &err) == 0, err);
    assert_ok(array_load(&card, textf("card-%s", name), NULL, ELEMENT_F64, &err) == 0, err);
    assert_true(shape_equal(cpu.shape, card.shape));
    double error = 0, norm = 0;
    for (size_t i = 0; i < cpu.count; i++) {
        error += pow(card.f64[i] - cpu.f64[i], 2);
        norm += pow(cpu.f64[i], 2);
    }
    array_free(&cpu);
    array_free(&card);
    return sqrt(error / norm);
}

static void compare(const char *option, const char *value)
{
    need_card();
    /* The mask has no symmetry, so that each mode is unique. */
    float mask[21 * 19];
    for (int y = 0; y < 19; y++)
        for (int x = 0; x < 21; x++)
            mask[y * 21 + x] = hypot(x - 9.7, 1.1 * (y - 9.2)) < 10;
    save_floats("mask.fits", shape_2d(21, 19), mask);
    for (int card = 0; card < 2; card++) {
        const char *name = card ? "card" : "cpu";
        expect_status(run_aortc("basis", "kl", "mask.fits", textf("%s-modes.fits", name), "--modes",
                                "150", "--variances", textf("%s-variances.fits", name), option,
                                value, "--device", card ? "cuda:0" : "cpu"),
                      0);
    }
    assert_below(difference("variances.fits"), 1e-9);
    assert_below(difference("modes.fits"), 1e-5);
}

static void of_points(void **state)
{
    (void)state;
    compare("--outer-scale", "3");
}

static void of_surfaces(void **state)
{
    (void)state;
    compare("--influence", "0.15");
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(of_points), scratch_test(of_surfaces)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
