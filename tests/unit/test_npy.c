/* Arrays in .npy files, built here byte by byte from the format's description. */
#include <unistd.h>

#include "base/memory.h"
#include "lib/util/file.h"
#include "tests/support/stderr.h"
#include "tests/support/streams.h"
#include "tests/support/testing.h"

static void write_npy(int version, const char *text, const void *values, size_t size)
{
    FILE *out = fopen("a.npy", "wb");
    assert_non_null(out);
    uint32_t length = (uint32_t)strlen(text);
    fprintf(out, "\x93NUMPY%c%c", version, 0);
    for (int i = 0; i < (version == 1 ? 2 : 4); i++)
        fputc((int)(length >> 8 * i & 255), out);
    fputs(text, out);
    fwrite(values, 1, size, out);
    assert_int_equal(fclose(out), 0);
}

static const char *header(const char *descr, bool fortran, const char *shape)
{
    return textf("{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }  \n", descr,
                 fortran ? "True" : "False", shape);
}

static void assert_refused(const char *location, const char *why)
{
    struct array array;
    struct error err;
    assert_int_equal(array_load(&array, location, NULL, ELEMENT_F32, &err), -1);
    assert_int_equal(err.kind, ERROR_INPUT);
    assert_contains(err.text, why);
}

static void every_real_type_is_read_in_both_byte_orders(void **state)
{
    (void)state;
    const struct {
        const char *kind, *big_endian;
        double value;
    } cases[] = {
        {"b1", "\x02", 1},
        {"u1", "\xfe", 254},
        {"i1", "\xfe", -2},
        {"u2", "\xff\x01", 65281},
        {"i2", "\xff\x01", -255},
        {"u4", "\x80\0\0\x01", 2147483649},
        {"i4", "\xff\xff\xff\xfd", -3},
        {"u8", "\x80\0\0\0\0\0\0\0", 0x1p63},
        {"i8", "\xff\xff\xff\xff\0\0\0\0", -0x1p32},
        {"f2", "\xbe\0", -1.5},
        {"f4", "\x3e\x20\0\0", 0.15625},
        {"f8", "\x3f\xb9\x99\x99\x99\x99\x99\x9a", 0.1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (size_t little = 0; little < 2; little++) {
            size_t size = (size_t)(cases[i].kind[1] - '0');
            char bytes[16] = {0};
            for (size_t k = 0; k < size; k++)
                bytes[size + k] = cases[i].big_endian[little ? size - 1 - k : k];
            write_npy(1, header(textf("%c%s", "><"[little], cases[i].kind), false, "2,"), bytes,
                      2 * size);
            struct array array = must_load_array("a.npy", ELEMENT_F64);
            assert_true(array.count == 2 && array.f64[0] == 0 && array.f64[1] == cases[i].value);
            array_free(&array);
        }
    static const long double wide[] = {-2.5L, 1e100L, 3};
    write_npy(1, header(textf("=f%zu", sizeof *wide), false, "3,"), wide, sizeof wide);
    struct array array = must_load_array("a.npy", ELEMENT_NONE);
    assert_true(array.type == ELEMENT_F64 && array.f64[1] == 1e100 && array.f64[2] == 3);
    array_free(&array);
}

/* The shapes are numpy's. Some span several tiles of the transposition, in each direction. */
static void fortran_order_gives_the_same_array(void **state)
{
    (void)state;
    const size_t shapes[][3] = {{1, 4, 6}, {2, 3, 4}, {1, 1030, 70}, {37, 29, 35}, {3, 1, 20000}};
    for (size_t s = 0; s < COUNT_OF(shapes); s++) {
        const size_t *n = shapes[s], count = n[0] * n[1] * n[2];
        int32_t *stored = must_alloc(count, sizeof *stored);
        for (size_t at = 0; at < count; at++) {
            size_t i = at / (n[1] * n[2]), j = at / n[2] % n[1], k = at % n[2];
            stored[i + n[0] * (j + n[1] * k)] = (int32_t)at;
        }
        write_npy(1,
                  header("=i4", true,
                         textf("%s%zu, %zu", n[0] > 1 ? textf("%zu, ", n[0]) : "", n[1], n[2])),
                  stored, count * sizeof *stored);
        struct array wide = must_load_array("a.npy", ELEMENT_F64);
        struct array same = must_load_array("a.npy", ELEMENT_NONE);
        assert_true(shape_equal(wide.shape, shape_3d(n[2], n[1], n[0])));
        for (size_t at = 0; at < count; at++)
            assert_true(wide.f64[at] == (double)at && ((int32_t *)same.data)[at] == (int32_t)at);
        array_free(&wide);
        array_free(&same);
        free(stored);
    }
}

static void headers_of_other_versions_and_writers_are_read(void **state)
{
    (void)state;
    const struct {
        int version;
        const char *text, *shape;
    } cases[] = {
        {1, "{'descr': '|u1', 'fortran_order': False, 'shape': (2L, 3L), }\n", "[3, 2]"},
        {2, "{\"shape\":(6,),\"fortran_order\":True,\"descr\":\"u1\"}", "[6]"},
        {3, header("|u1", false, ""), "[1]"},
        {1, header("|u1", false, "1, 2, 1, 3, 1"), "[1, 3, 2]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_npy(cases[i].version, cases[i].text, "abcdef", 6);
        struct array array = must_load_array("a.npy", ELEMENT_NONE);
        assert_string_equal(shape_text(array.shape).text, cases[i].shape);
        assert_memory_equal(array.data, "abcdef", array.count);
        array_free(&array);
    }
}

static void what_cannot_be_used_is_refused_by_name(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {header("|O", false, ""), "pickled"},
        {header("<U3", false, "1,"), "'<U3'"},
        {header("<M8[s]", false, "1,"), "'<M8[s]'"},
        {header("<c8", false, "1,"), "cannot convert complex64"},
        {header("<f4", false, "0, 3"), "empty"},
        {header("<f4", false, "3000, 3000"), "truncated"},
        {header("|u1", false, "99999999999999999999999, 2"), "limit"},
        {header("|u1", false, "2, 2, 2, 2"), "4 axes longer than 1"},
        {header("|u1", false, "-1,"), "damaged"},
        {"{'descr': [('x', '<f4')], 'fortran_order': False, 'shape': (1,)}", "named fields"},
        {"{'descr': '<f4', 'shape': (1,)}", "damaged"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_npy(1, cases[i][0], "0123456789abcdef", 16);
        assert_refused("a.npy", cases[i][1]);
    }
    assert_refused("a.npy[1]", "holds one array");
    assert_int_equal(truncate("a.npy", 20), 0);
    assert_refused("a.npy", "truncated");
    write_npy(4, header("|u1", false, ""), "a", 1);
    assert_refused("a.npy", "version 4.0");
}

static void a_saved_file_is_laid_out_as_numpy_does(void **state)
{
    (void)state;
    double values[] = {1, 2, 3, 4, 5, 6};
    const struct shape shapes[] = {shape_1d(6), shape_3d(3, 1, 2)};
    const char *texts[] = {"6,", "2, 1, 3"};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct array array = {shapes[i], 6, ELEMENT_F64, .f64 = values};
        assert_int_equal(
            array_save(&array, "a.npy", &(struct array_saving){.type = ELEMENT_U8}, NULL), 0);
        const char *text =
            textf("{'descr': '|u1', 'fortran_order': False, 'shape': (%s), }", texts[i]);
        size_t size;
        unsigned char *bytes = read_bytes("a.npy", &size);
        assert_int_equal(size, 134);
        assert_memory_equal(bytes, "\x93NUMPY\1\0\x76\0", 10);
        assert_memory_equal(bytes + 10, textf("%-117s\n\1\2\3\4\5\6", text), 124);
        free(bytes);
    }
}

static void other_formats_are_named_with_their_conversion(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"PK\3\4", ".npz"},
        {"MATLAB 5.0 MAT-file", "MATLAB"},
        {"MATLAB 7.3 MAT-file", "MATLAB"},
        {"\x89HDF\r\n\x1a\n", "HDF5"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_text("other", cases[i][0]);
        assert_refused("other", cases[i][1]);
        assert_refused("other", "as FITS, .npy or text");
    }
    float value = 1;
    stderr_capture();
    int saved = array_save(&(struct array){shape_1d(1), 1, ELEMENT_F32, .f32 = &value}, "a.mat",
                           NULL, NULL);
    const char *log = stderr_captured();
    assert_int_equal(saved, 0);
    assert_contains(log, "a.mat is written as FITS");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_real_type_is_read_in_both_byte_orders),
        scratch_test(fortran_order_gives_the_same_array),
        scratch_test(headers_of_other_versions_and_writers_are_read),
        scratch_test(what_cannot_be_used_is_refused_by_name),
        scratch_test(a_saved_file_is_laid_out_as_numpy_does),
        scratch_test(other_formats_are_named_with_their_conversion),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
