#include "lib/io/array.h"
#include "tests/support/testing.h"

static int load(struct array *array, const char *text, struct error *err)
{
    write_text("table.txt", text);
    return array_load(array, "table.txt", NULL, ELEMENT_F64, err);
}

static void expect_table(const char *text, struct shape shape, const double *values)
{
    struct array array;
    struct error err;
    if (load(&array, text, &err) < 0)
        fail_because("%s\n%s", text, err.text);
    if (!shape_equal(array.shape, shape))
        fail_because("%s\nhas the shape %s", text, shape_text(array.shape).text);
    assert_memory_equal(array.f64, values, array.count * sizeof *values);
    array_free(&array);
}

static void a_column_is_the_same_however_it_is_saved(void **state)
{
    (void)state;
    const char *texts[] = {
        "0.5\n0.25\n-1\n",
        "0.5 0.25 -1",
        "0.5, 0.25, -1,\n",
        "0,5;0,25;-1",
        "\xef\xbb\xbf+.5\r\n2.5E-1\r\n-1.\r\n\r\n",
        "5D-1\r0.25\r-1\r",
        "# gains; by hand, today\n% MATLAB\n0.5 # tip\n\n  0.25\t\n-1\n",
        "Verst\xe4rkung\n0,5\n0,25\n-1\n",
        "0,5;\n0,25;\n-1;\n",
        "0 0.5\n1 0.25\n2 -1\n",
        "1\t0,5\n2\t0,25\n3\t-1\n",
        "2,-1\n0,0.5\n1,0.25\n",
        "0.0e+00 5.0e-01\n1.0e+00 2.5e-01\n2.0e+00 -1.0e+00\n",
        "sep=;\nGains of the night;;\n;;\nmode;gain;\n0;0,5;\n1;0,25;\n2;-1;\n;;\n",
        "\"mode\",\"gain\"\n\"0\",\"0,5\"\n\"1\",\"0,25\"\n\"2\",\"-1\"\n",
        "gain,mode\n0.5,0\n0.25,1\n-1,2\n",
        ",0\n0,0.5\n1,0.25\n2,-1\n",
        ",mode,gain\n,0,0.5\n,1,0.25\n,2,-1\n",
    };
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        expect_table(texts[i], shape_1d(3), (double[]){0.5, 0.25, -1});
}

static void a_matrix_has_a_row_on_each_line(void **state)
{
    (void)state;
    const char *texts[] = {"1.5 2 3\n4 5 6\n", "a,b,c\n1.5,2,3,\n4,5,6,\n", "1,5;2;3\n4;5;6",
                           "1,5 2 3\n4 5 6\n", ",0,1,2\n0,1.5,2,3\n1,4,5,6\n"};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        expect_table(texts[i], shape_2d(3, 2), (double[]){1.5, 2, 3, 4, 5, 6});
    expect_table("x,y\n0,0\n8,0\n0,8\n", shape_2d(2, 3), (double[]){0, 0, 8, 0, 0, 8});
    expect_table("0,3,6\n1,4,7\n2,5,8\n", shape_2d(3, 3), (double[]){0, 3, 6, 1, 4, 7, 2, 5, 8});
}

static void what_has_two_readings_or_none_is_refused(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"0,3\n0,4\n", "line 1: '0,3' may be one number with a decimal comma, or two"},
        {"0\t1,234\n1\t2,500\n2\t7\n", "may mark decimals or thousands"},
        {"0;0,5\n1;1.250\n2;3\n", "line 1 has a comma within a number, and line 2 a point"},
        {"0 0.3\n1 0.3\n2 0.3\n4 0.3\n", "lacks 3"},
        {"0 0.3\n1 0.3\n1 0.3\n2 0.3\n", "lacks 3"},
        {"1 0\n0 1\n", "may count the rows or hold values"},
        {"0 0.3 0.01\n1 0.3 0.01\n2 0.3 0.01\n", "may count the rows or hold values"},
        {"0,1,2\n0.5,0.5,0.5\n", "may number the columns"},
        {"tip,0.3\n1,0.3\n2,0.3\n", "line 1: 'tip,0.3' may be a header or a row"},
        {"0.3\r\n#N/A\r\n0.3\r\n", "line 2: '#N/A' is not a number"},
        {"gain\nabout 0.3\n0.2\n", "line 2: 'about 0.3' may be a header or a row"},
        {"mode,gain\n0,\n1,\n", "names 2 columns, but the last is empty"},
        {",0.9,1.1\n1,2.5,3\n", "line 2 has"},
        {"NA\n0.3\n", "line 1: 'NA' is not a number"},
        {"30%\n20%\n", "line 1: '30%' is not a number"},
        {"0x10\n", "is not a number"},
        {"1.5,,3\n4,5,6\n", "line 1 has an empty cell"},
        {"1.5,2,3\n4,5,\n", "line 2 has 2 cell(s), but line 1 has 3"},
        {"gain\n# none yet\n", "no line of its text begins with a number"},
        {"\xff\xfe"
         "1",
         "UTF-16"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct array array;
        struct error err;
        if (load(&array, cases[i][0], &err) == 0)
            fail_because("%s\nwas read", cases[i][0]);
        assert_contains(err.text, "table.txt: ");
        assert_contains(err.text, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_column_is_the_same_however_it_is_saved),
        scratch_test(a_matrix_has_a_row_on_each_line),
        scratch_test(what_has_two_readings_or_none_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
