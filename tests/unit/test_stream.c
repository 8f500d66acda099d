/* Stream files: names, creation, bad headers, replacement, truncation and locks. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "shm/file_format.h"
#include "shm/keyword.h"
#include "shm/writer.h"
#include "tests/support/streams.h"
#include "tests/support/testing.h"

static const struct stream_format small = {ELEMENT_U16, {2, {5, 3, 1}}, .keywords = 1};

static void assert_refused(const char *name, const char *why)
{
    struct error err;
    assert_null(stream_open(NULL, name, &err));
    assert_int_equal(err.kind, ERROR_INPUT);
    assert_contains(err.text, why);
}

static void the_directory_is_chosen_as_in_milk(void **state)
{
    (void)state;
    assert_string_equal(stream_directory("given"), "given");
    assert_string_equal(stream_directory(NULL), scratch_directory());
    setenv("MILK_SHM_DIR", "absent", 1);
    assert_int_equal(stream_directory_check("", NULL), -1);
    setenv("MILK_SHM_DIR", "", 1);
    assert_string_equal(stream_directory(""), access("/milk/shm", F_OK) ? "/tmp" : "/milk/shm");
}

static void names_stay_in_the_directory(void **state)
{
    (void)state;
    mkdir("inner", 0700);
    const struct stream_options inner = {.directory = "inner"};
    stream_close(must_create_stream("outer", small));
    const char *bad[] = {"", "../outer", "a/b", ".hidden", "..", "new\nline", textf("%080d", 0)};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_null(stream_create(&inner, bad[i], &small, NULL));
        assert_null(stream_open("inner", bad[i], NULL));
        assert_int_equal(stream_remove("inner", bad[i], NULL), -1);
    }
    stream_close(must_create_stream("caméra 1", small));
    stream_close(must_create_stream(textf("%079d", 0), small));
    struct stream_name *names;
    size_t count;
    assert_int_equal(stream_list(NULL, &names, &count, NULL), 0);
    assert_int_equal(count, 3);
    assert_string_equal(names[1].text, "caméra 1");
    free(names);
}

static void creation_follows_its_options_and_not_the_umask(void **state)
{
    (void)state;
    mode_t mask = umask(077);
    struct stream_options options = {NULL, "2.01", 0666, textf("%d", (int)getegid())};
    stream_close(stream_create(&options, "wide", &small, NULL));
    stream_close(must_create_stream("usual", small));
    assert_int_equal(umask(mask), 077);
    struct stat status;
    assert_true(stat("usual.im.shm", &status) == 0 && (status.st_mode & 0777) == 0660);
    assert_true(stat("wide.im.shm", &status) == 0 && (status.st_mode & 0777) == 0666);
    assert_int_equal(status.st_size, 1536 + 32 + 128);
    size_t size;
    unsigned char *bytes = read_bytes("wide.im.shm", &size);
    assert_string_equal((char *)bytes, "2.01");
    assert_memory_equal(bytes + 232, &status.st_ino, 8);
    free(bytes);
}

static void a_failed_creation_keeps_the_old_stream_and_leaves_no_file(void **state)
{
    (void)state;
    struct stream *old = must_create_stream("s", small);
    struct error err;
    assert_null(stream_create(&(struct stream_options){.group = "no such"}, "s", &small, &err));
    assert_contains(err.text, "no group 'no such'");

    /* A limit on the size of files stands in for a full tmpfs. */
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1024, usual.rlim_max});
    struct stream *made = stream_create(NULL, "s", &small, &err);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_null(made);
    assert_contains(err.text, "cannot reserve 1696 bytes");

    glob_t found;
    assert_int_equal(glob(".aortc*", 0, NULL, &found), GLOB_NOMATCH);
    assert_int_equal(stream_check(old), STREAM_CURRENT);
    stream_close(old);
}

static void links_are_read_through_but_never_created_through(void **state)
{
    (void)state;
    stream_close(must_create_stream("camera", small));
    assert_int_equal(symlink("camera.im.shm", "alias.im.shm"), 0);
    struct stream *alias = stream_attach(NULL, "alias", &small, NULL);
    assert_int_equal(stream_check(alias), STREAM_CURRENT);
    stream_close(must_create_stream("camera", small));
    assert_int_equal(stream_check(alias), STREAM_REPLACED);
    stream_close(alias);
    assert_int_equal(stream_remove(NULL, "alias", NULL), 0);
    assert_true(stream_exists(NULL, "camera"));

    write_text("notes", "keep");
    assert_true(symlink("notes", "a.im.shm") == 0 && symlink("absent", "b.im.shm") == 0);
    assert_null(stream_attach(NULL, "a", &small, NULL));
    stream_close(must_create_stream("a", small));
    assert_string_equal(read_text("notes"), "keep");
    struct error err;
    assert_null(stream_attach(NULL, "b", &small, &err));
    assert_contains(err.text, "leads nowhere");
    assert_int_equal(access("absent", F_OK), -1);
}

static void attaching_never_replaces(void **state)
{
    (void)state;
    struct stream *first = stream_attach(NULL, "s", &small, NULL);
    struct stream_format other = {ELEMENT_U16, shape_2d(15, 1), .keywords = 6000};
    struct stream *second = stream_attach(NULL, "s", &other, NULL);
    assert_int_equal(stream_info(first)->inode, stream_info(second)->inode);
    struct error err;
    other.type = ELEMENT_F32;
    assert_null(stream_attach(NULL, "s", &other, &err));
    assert_contains(err.text, "exists as uint16 [5, 3], but float32 [15, 1] is needed");
    assert_int_equal(stream_check(first), STREAM_CURRENT);
    stream_close(first);
    stream_close(second);
}

static void bad_headers_are_refused_with_their_cause(void **state)
{
    (void)state;
    const struct {
        size_t offset, size;
        uint64_t value;
        const char *why;
    } faults[] = {
        {0, 1, 0, "no version yet"},
        {0, 1, '3', "version 3.00"},
        {0, 1, 'x', "not a milk stream"},
        {32, 1, 0, "name is empty"},
        {112, 1, 4, "4 axes"},
        {116, 4, 0, "empty axis"},
        {116, 8, UINT64_MAX, "limit"},
        {116, 4, 500, "truncated"},
        {116, 4, 1, "too long"},
        {128, 8, 16, "nelement"},
        {136, 1, 20, "element type 20"},
        {144, 8, 1, "ring needs three axes"},
        {240, 1, 1, "memory of GPU 1"},
        {258, 2, 60000, "60000 semaphores"},
        {292, 4, UINT32_MAX, "truncated"},
        {312, 8, 32, "imdatamemsize"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        stream_close(must_create_stream("s", small));
        patch_file("s.im.shm", faults[i].offset, &faults[i].value, faults[i].size);
        assert_refused("s", faults[i].why);
    }
    write_text("empty.im.shm", "");
    assert_refused("empty", "only 0 bytes");
    mkfifo("pipe.im.shm", 0600);
    assert_refused("pipe", "not a regular file");
    assert_refused("absent", "does not exist");
}

static void a_30_gb_matrix_is_within_the_limits(void **state)
{
    (void)state;
    struct stream_format format = {ELEMENT_F32, .shape = shape_3d(500, 500, 30000)};
    struct milk_header header;
    struct stream_file file;
    assert_int_equal(stream_file_plan(&format, "2.00", &header, &file, NULL), 0);
    header.name[0] = 'm';
    assert_int_equal(stream_file_parse(&header, sizeof header, 30000001536, &file, NULL), 0);
    format.history = 100;
    assert_int_equal(stream_file_plan(&format, "2.00", &header, &file, NULL), -1);
}

static void removal_and_overwriting_are_noticed(void **state)
{
    (void)state;
    struct stream *stream = must_create_stream("s", small);
    patch_file("s.im.shm", 136, &(uint8_t){ELEMENT_I16}, 1);
    assert_int_equal(stream_check(stream), STREAM_DAMAGED);
    assert_int_equal(stream_info(stream)->format.type, ELEMENT_U16);
    assert_int_equal(stream_remove(NULL, "s", NULL), 0);
    assert_int_equal(stream_check(stream), STREAM_REMOVED);
    stream_close(stream);
}

static void truncation_breaks_the_stream_and_not_the_process(void **state)
{
    (void)state;
    const struct stream_format format = {ELEMENT_F32, .shape = shape_2d(256, 256)};
    float *pixels = must_alloc(256 * 256, sizeof *pixels);
    for (off_t length = 0; length <= 100000; length += 100000) {
        struct stream *out = must_create_stream("s", format), *in = must_open_stream("s");
        struct writer *writer = writer_open(out, NULL);
        struct reader *reader = reader_open(in, NULL, NULL);
        struct frame frame;
        writer_write(writer, pixels, NULL);
        assert_int_equal(reader_wait(reader, 0, NULL, &frame), READER_FRAME);

        assert_int_equal(truncate("s.im.shm", length), 0);
        assert_int_equal(stream_check(in), STREAM_DAMAGED);
        memcpy(pixels, frame.pixels, stream_info(in)->bytes);
        assert_false(reader_intact(reader, &frame));
        assert_int_equal(reader_wait(reader, INT64_MAX, NULL, &frame), READER_BROKEN);
        writer_write(writer, pixels, NULL);
        assert_true(stream_broken(out));
        assert_int_equal(stream_copy(out, pixels, ELEMENT_F32, 0, NULL, NULL), -1);

        reader_close(reader);
        writer_close(writer);
        stream_close(in);
        stream_close(out);
    }
    free(pixels);
}

static void leave_with_42(int number)
{
    (void)number;
    _exit(42);
}

static void other_bus_errors_reach_the_earlier_handler(void **state)
{
    (void)state;
    pid_t child = fork();
    if (child == 0) {
        signal(SIGBUS, leave_with_42);
        stream_create(NULL, "s", &small, NULL);
        int empty = open("empty", O_RDWR | O_CREAT, 0600);
        _exit(*(volatile char *)mmap(NULL, 4096, PROT_READ, MAP_SHARED, empty, 0));
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == 42);
}

static void a_lock_has_one_holder_and_dies_with_it(void **state)
{
    (void)state;
    struct stream *stream = must_create_stream("s", small);
    struct stream *onlooker = stream_open_readonly(NULL, "s", NULL);
    pid_t child = fork();
    if (child == 0) {
        stream_lock(stream_open(NULL, "s", NULL), STREAM_LOCK_OWNER, NULL);
        raise(SIGSTOP);
        _exit(0);
    }
    waitpid(child, NULL, WUNTRACED);
    struct error err;
    bool seen = stream_locked(onlooker, STREAM_LOCK_OWNER);
    int second = stream_lock(stream, STREAM_LOCK_OWNER, &err);
    int other_kind = stream_lock(stream, STREAM_LOCK_DRIVER, NULL);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    assert_true(seen && second == -1 && other_kind == 0);
    assert_contains(err.text, "already an output");

    assert_false(stream_locked(onlooker, STREAM_LOCK_OWNER));
    assert_int_equal(stream_lock(stream, STREAM_LOCK_OWNER, NULL), 0);
    assert_true(stream_locked(onlooker, STREAM_LOCK_DRIVER));
    stream_unlock(stream, STREAM_LOCK_DRIVER);
    assert_false(stream_locked(onlooker, STREAM_LOCK_DRIVER));
    assert_true(stream_locked(onlooker, STREAM_LOCK_OWNER));
    stream_close(stream);
    stream_close(onlooker);
}

static void keywords_that_fill_their_fields_stay_apart(void **state)
{
    (void)state;
    struct stream *stream = must_create_stream("s", small);
    struct keyword full = {"SIXTEEN_LETTERS_", KEYWORD_TEXT, .text = "0123456789abcdef"}, found;
    memset(full.comment, 'c', 80);
    assert_int_equal(keyword_set(stream, &full, NULL), 0);
    assert_true(keyword_find(stream, "SIXTEEN_LETTERS_", &found));
    assert_string_equal(found.text, full.text);
    assert_string_equal(found.comment, full.comment);
    full.name[0] = 'X';
    assert_int_equal(keyword_set(stream, &full, NULL), -1);
    stream_close(stream);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(the_directory_is_chosen_as_in_milk),
        scratch_test(names_stay_in_the_directory),
        scratch_test(creation_follows_its_options_and_not_the_umask),
        scratch_test(a_failed_creation_keeps_the_old_stream_and_leaves_no_file),
        scratch_test(links_are_read_through_but_never_created_through),
        scratch_test(attaching_never_replaces),
        scratch_test(bad_headers_are_refused_with_their_cause),
        scratch_test(a_30_gb_matrix_is_within_the_limits),
        scratch_test(removal_and_overwriting_are_noticed),
        scratch_test(truncation_breaks_the_stream_and_not_the_process),
        scratch_test(other_bus_errors_reach_the_earlier_handler),
        scratch_test(a_lock_has_one_holder_and_dies_with_it),
        scratch_test(keywords_that_fill_their_fields_stay_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
