/* A stream that is followed by name, while others remove, re-create, damage and link it. */
#include <unistd.h>

#include "base/clock.h"
#include "shm/claim.h"
#include "shm/named_stream.h"
#include "tests/support/daemon.h"
#include "tests/support/streams.h"
#include "tests/support/testing.h"

static const struct stream_format small = {ELEMENT_U16, .shape = {2, {5, 3, 1}}};

/* Makes a new file under the name, whose first pixel is `mark`. */
static void create(const char *name, uint16_t mark)
{
    struct named_stream named = named_stream(NULL, name, NAMED_WRITER);
    assert_int_equal(named_stream_take(&named, must_create_stream(name, small), NULL), 0);
    writer_write(named.writer, (uint16_t[15]){mark}, NULL);
    named_stream_close(&named);
}

static uint16_t mark_of(const struct named_stream *named)
{
    return *(const uint16_t *)stream_pixels(named->stream);
}

static struct named_stream must_open(const char *name, enum named_access access)
{
    struct error err;
    struct named_stream named = named_stream(NULL, name, access);
    assert_ok(named_stream_open(&named, &err) == 0, err);
    return named;
}

static void point_link(const char *name, const char *target)
{
    stream_remove(NULL, name, NULL);
    assert_int_equal(symlink(textf("%s.im.shm", target), textf("%s.im.shm", name)), 0);
}

static void following_says_unchanged_replaced_or_gone(void **state)
{
    (void)state;
    struct error err;
    struct named_stream named = named_stream(NULL, "s", NAMED_READONLY);
    assert_int_equal(named_stream_check(&named), STREAM_REMOVED);
    assert_int_equal(named_stream_follow(&named, &err), NAMED_GONE);
    assert_contains(err.text, "does not exist");
    for (uint16_t mark = 1; mark <= 3; mark++) {
        create("s", mark);
        assert_int_equal(named_stream_check(&named), STREAM_REPLACED);
        assert_int_equal(named_stream_follow(&named, NULL), NAMED_REPLACED);
        assert_int_equal(named_stream_follow(&named, NULL), NAMED_UNCHANGED);
        assert_int_equal(mark_of(&named), mark);
    }
    assert_null(named.writer);
    assert_int_equal(truncate("s.im.shm", 10), 0);
    assert_int_equal(named_stream_check(&named), STREAM_DAMAGED);
    assert_int_equal(named_stream_follow(&named, NULL), NAMED_GONE);
    assert_null(named.stream);
    create("s", 4);
    assert_int_equal(named_stream_follow(&named, NULL), NAMED_REPLACED);
    assert_int_equal(stream_remove(NULL, "s", NULL), 0);
    assert_int_equal(named_stream_check(&named), STREAM_REMOVED);
    assert_int_equal(mark_of(&named), 4);
    assert_int_equal(named_stream_follow(&named, NULL), NAMED_GONE);
}

static void a_name_that_is_too_long_is_not_cut_to_another(void **state)
{
    (void)state;
    const char *name = textf("%0*d", 2 * STREAM_NAME_MAX, 0);
    create(textf("%.*s", STREAM_NAME_MAX, name), 1);
    struct error err;
    struct named_stream named = named_stream(NULL, name, NAMED_READONLY);
    assert_int_equal(named_stream_open(&named, &err), -1);
    assert_contains(err.text, "longer than");
}

static void the_old_file_stays_until_its_successor_is_accepted(void **state)
{
    (void)state;
    create("s", 1);
    struct stream *old = must_open_stream("s");
    struct named_stream named = must_open("s", NAMED_WRITER);
    named.reader = reader_open(named.stream, NULL, NULL);
    size_t semaphore = (size_t)reader_semaphore(named.reader);
    create("s", 2);
    struct named_stream next = named_stream_successor(&named);
    assert_int_equal(named_stream_open(&next, NULL), 0);
    assert_true(mark_of(&named) == 1 && mark_of(&next) == 2);
    assert_int_equal(claim_holder(old, semaphore), getpid());
    named_stream_replace(&named, &next);
    assert_int_equal(claim_holder(old, semaphore), 0);
    assert_int_equal(named_stream_check(&named), STREAM_CURRENT);
    writer_write(named.writer, (uint16_t[15]){3}, NULL);
    assert_true(mark_of(&named) == 3 && stream_count(old) == 1);
    named_stream_close(&named);
    stream_close(old);
}

static void an_owner_excludes_others_but_not_its_successor(void **state)
{
    (void)state;
    create("s", 1);
    point_link("alias", "s");
    struct named_stream owner = must_open("s", NAMED_OWNER);
    struct named_stream other = named_stream(NULL, "alias", NAMED_OWNER);
    struct error err;
    assert_int_equal(named_stream_follow(&other, &err), NAMED_GONE);
    assert_contains(err.text, "already an output");
    assert_int_equal(stream_lock(owner.stream, STREAM_LOCK_DRIVER, NULL), 0);
    patch_file("s.im.shm", 136, &(uint8_t){ELEMENT_I16}, 1);
    assert_int_equal(named_stream_check(&owner), STREAM_DAMAGED);
    struct named_stream next = named_stream_successor(&owner);
    assert_int_equal(named_stream_open(&next, NULL), 0);
    assert_int_equal(stream_lock(next.stream, STREAM_LOCK_DRIVER, NULL), 0);
    named_stream_replace(&owner, &next);
    assert_int_equal(named_stream_open(&other, NULL), -1);
    named_stream_close(&owner);
    assert_int_equal(named_stream_open(&other, NULL), 0);
    named_stream_close(&other);
}

static void a_link_to_the_mirror_is_told_at_every_attachment(void **state)
{
    (void)state;
    create("dm", 1);
    create("flat", 2);
    point_link("channel", "flat");
    struct named_stream mirror = must_open("dm", NAMED_OWNER);
    struct named_stream channel = must_open("channel", NAMED_READONLY);
    assert_false(named_stream_leads_to(&mirror, channel.stream));
    point_link("channel", "dm");
    assert_int_equal(named_stream_follow(&channel, NULL), NAMED_REPLACED);
    assert_true(stream_same_file(mirror.stream, channel.stream));
    /* The mirror's handle has not followed yet, so both its old file and its new one count. */
    create("dm", 3);
    assert_true(named_stream_leads_to(&mirror, channel.stream));
    assert_int_equal(named_stream_follow(&channel, NULL), NAMED_REPLACED);
    assert_false(stream_same_file(mirror.stream, channel.stream));
    assert_true(named_stream_leads_to(&mirror, channel.stream));
    named_stream_close(&mirror);
    named_stream_close(&channel);
}

/* Also checks that the whole quarter of a second passes first. */
static void await_overdue(struct named_stream *named)
{
    int64_t started_ns = clock_now_ns();
    await(named_stream_overdue(named));
    assert_true(clock_now_ns() - started_ns >= 250 * NS_PER_MS);
}

static void each_fault_is_given_the_time_that_a_creation_takes(void **state)
{
    (void)state;
    write_text("s.im.shm", "not yet a stream");
    struct named_stream named = named_stream(NULL, "s", NAMED_READER);
    await_overdue(&named);
    assert_int_equal(named_stream_follow(&named, NULL), NAMED_GONE);
    assert_true(named_stream_overdue(&named));
    assert_int_equal(stream_remove(NULL, "s", NULL), 0);
    assert_int_equal(named_stream_check(&named), STREAM_REMOVED);
    await_overdue(&named);
    create("s", 1);
    assert_int_equal(named_stream_open(&named, NULL), 0);
    assert_int_equal(named_stream_check(&named), STREAM_CURRENT);
    await_overdue(&named);
    named_stream_close(&named);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(following_says_unchanged_replaced_or_gone),
        scratch_test(a_name_that_is_too_long_is_not_cut_to_another),
        scratch_test(the_old_file_stays_until_its_successor_is_accepted),
        scratch_test(an_owner_excludes_others_but_not_its_successor),
        scratch_test(a_link_to_the_mirror_is_told_at_every_attachment),
        scratch_test(each_fault_is_given_the_time_that_a_creation_takes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
