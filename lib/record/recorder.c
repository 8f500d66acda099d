#include "lib/record/recorder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "lib/record/folder.h"
#include "lib/record/writer_thread.h"
#include "lib/util/log.h"

enum {
    RING_RECORDS = 8192, /* four seconds at 2 kHz */
    RING_RECORDS_MIN = 8,
    RING_BYTES_MIN = 16 << 20,
    RING_BYTES_MAX = 256 << 20,
    FAULT_ROOM = 1024, /* bytes kept free for the entry that reports a fault */
};

/* How often an entry carries the state. A fault's files, and the first file after a full disk, can
 * begin only at such an entry. */
#define STATE_PERIOD_S 0.25
/*
 * A change normally begins a file, so that the file's header describes all its rows. Changes that
 * come more often than this, after a burst, are kept within the file.
 */
#define CHANGE_FILE_PERIOD_NS (10 * NS_PER_S)
#define CHANGE_FILE_BURST 8
/* Arrays that wait for the disk stay in memory, so a hung disk must not gather them for ever. */
#define WAITING_ARRAY_BYTES_MAX (UINT64_C(4) << 30)

struct recorder {
    /* For the control thread, which also reads `term`, but only while no adoption is due. */
    struct writer_thread *_Atomic writer_thread;
    struct term *prepared;

    /* The lead's. */
    struct term *term;
    uint64_t array_bytes; /* summed over the terms so far */
    int64_t epoch_ns;     /* of the monotonic clock, since 1970 */
    uint64_t sequence;
    long in_file;
    int64_t state_due_ns, change_file_due_ns;
    struct entry next; /* the head of the next entry */
    bool adopted;      /* a generation has been adopted since the last entry */
    bool closed, overflowed;
    _Atomic uint64_t dropped;
};

struct recorder *recorder_create(struct error *err)
{
    struct recorder *recorder = buffer_alloc(1, sizeof *recorder);
    struct term *first = calloc(1, sizeof *first);
    if (!recorder || !first) {
        free(recorder);
        free(first);
        (void)fail_memory(err);
        return NULL;
    }
    recorder->term = first;
    recorder->epoch_ns = clock_wall_ns() - clock_now_ns();
    return recorder;
}

void recorder_finish(struct recorder *recorder)
{
    if (recorder && recorder->writer_thread)
        writer_thread_stop(recorder->writer_thread);
}

void recorder_free(struct recorder *recorder)
{
    if (!recorder)
        return;
    term_free(recorder->prepared);
    if (recorder->writer_thread)
        writer_thread_free(recorder->writer_thread);
    else
        term_free(recorder->term);
    free(recorder);
}

static size_t ring_bytes(struct snapshot *snapshot)
{
    struct entry entry = {.snapshot = snapshot};
    memset(entry.input_types, ELEMENT_F32, sizeof entry.input_types);
    size_t usual = entry_bytes(&entry);
    memset(entry.input_types, ELEMENT_F64, sizeof entry.input_types);
    entry.has_state = true;
    size_t largest = entry_bytes(&entry);
    size_t bytes = min_size(max_size(usual * RING_RECORDS, RING_BYTES_MIN), RING_BYTES_MAX);
    return round_up(max_size(bytes, largest * RING_RECORDS_MIN), CACHE_LINE);
}

static int furnish(struct term *term, const struct term *before,
                   const struct generation *generation, uint64_t number, struct error *err)
{
    const struct record_settings *record = &generation->settings->record;
    /* Only a new directory is checked, because a change of gain must not wait for a hung disk. */
    if ((!before->snapshot ||
         strcmp(before->snapshot->settings->record.directory, record->directory) != 0) &&
        folder_check_directory(record->directory, err) < 0)
        return -1;
    term->snapshot = snapshot_create(generation, number, err);
    if (!term->snapshot)
        return -1;
    for (size_t i = 0; i < generation->arrays->count; i++) {
        const struct held_array *held = generation->arrays->items[i].held;
        if (held && (!before->snapshot || held != before->snapshot->arrays->items[i].held))
            term->array_bytes += held->array.count * sizeof(float);
    }
    size_t bytes = ring_bytes(term->snapshot);
    term->ring = before->ring && ring_capacity(before->ring) == bytes ? ring_share(before->ring)
                                                                      : ring_create(bytes);
    term->state = buffer_alloc(term->snapshot->state_size, sizeof(float));
    bool allocated = term->ring && term->state;
    for (size_t i = 0; allocated && i < term->snapshot->columns.inputs; i++) {
        term->pixels[i] = buffer_alloc(shape_count(generation->sensors[i].frame), sizeof(double));
        allocated = term->pixels[i];
    }
    if (!allocated)
        return fail_runtime(err, "record: no memory for a ring of %zu MB", bytes >> 20);
    return 0;
}

int recorder_prepare(struct recorder *recorder, const struct generation *generation,
                     uint64_t number, struct error *err)
{
    term_free(recorder->prepared);
    recorder->prepared = NULL;
    const struct record_settings *record = &generation->settings->record;
    bool wanted = record->present && (record->enabled || record->fault_seconds > 0);
    if (!wanted && !recorder->writer_thread)
        return 0;
    if (!recorder->writer_thread)
        recorder->writer_thread = writer_thread_start(recorder->term, err);
    if (!recorder->writer_thread)
        return -1;
    struct term *term = calloc(1, sizeof *term);
    if (!term)
        return fail_memory(err);
    if (wanted && recorder->array_bytes - writer_thread_array_bytes(recorder->writer_thread) >
                      WAITING_ARRAY_BYTES_MAX) {
        log_warning("the disk is too far behind: nothing is recorded until the next change");
        term->drops_all = record->enabled;
    } else if (wanted && furnish(term, recorder->term, generation, number, err) < 0) {
        term_free(term);
        return -1;
    }
    recorder->prepared = term;
    return 0;
}

void recorder_report(struct recorder *recorder, struct record_report *report)
{
    *report = (struct record_report){0};
    if (recorder->writer_thread)
        writer_thread_report(recorder->writer_thread, report);
    report->dropped += atomic_load_explicit(&recorder->dropped, memory_order_relaxed);
}

static void save_state(struct recorder *recorder, const struct pipeline *pipeline)
{
    pipeline_save(pipeline, recorder->term->state);
    recorder->next.has_state = true;
}

static void begin_file(struct recorder *recorder, const struct pipeline *pipeline)
{
    save_state(recorder, pipeline);
    recorder->next.breaks = true;
    recorder->in_file = 0;
}

static void watch_for_fault(struct recorder *recorder, const struct pipeline *pipeline)
{
    const struct term *term = recorder->term;
    enum open_reason reason = pipeline_open_reason(pipeline);
    bool fault = recorder->closed && open_reason_is_fault(reason);
    recorder->closed = reason == OPEN_NOT;
    struct entry *word = fault ? ring_reserve(term->ring, sizeof *word, 0) : NULL;
    if (word) {
        *word = (struct entry){term->snapshot, .fault = reason};
        ring_commit(term->ring);
    }
}

void recorder_mark(struct recorder *recorder, const struct pipeline *pipeline, bool zeroed)
{
    if (!recorder->term->snapshot)
        return;
    recorder->next.zeroed |= zeroed;
    recorder->next.jumps = true;
    save_state(recorder, pipeline);
    watch_for_fault(recorder, pipeline);
}

void recorder_adopt(struct recorder *recorder, const struct pipeline *pipeline)
{
    struct term *term = recorder->prepared;
    if (!term)
        return;
    recorder->prepared = NULL;
    recorder->array_bytes += term->array_bytes;
    if (term->snapshot)
        device_pool_storages(pipeline_pool(pipeline), term->snapshot->storages);
    recorder->next.snapshot = term->snapshot;
    recorder->closed = pipeline_open_reason(pipeline) == OPEN_NOT;
    atomic_store(&recorder->term->next, term);
    recorder->term = term;
    /* A replay never sees a generation that had no frame, so the state after two adoptions in a row
     * has to be recorded. */
    recorder->next.jumps |= recorder->adopted;
    recorder->adopted = true;
    if (term->snapshot)
        save_state(recorder, pipeline);
}

static bool is_due(const struct recorder *recorder)
{
    const struct record_settings *record = &recorder->term->snapshot->settings->record;
    return record->enabled && recorder->sequence % (uint64_t)record->every == 0;
}

static bool is_wanted(const struct recorder *recorder)
{
    const struct snapshot *snapshot = recorder->term->snapshot;
    return snapshot && (snapshot->settings->record.fault_seconds > 0 || is_due(recorder));
}

void *recorder_expect(struct recorder *recorder, const struct pipeline *pipeline, size_t sensor,
                      enum element_type type)
{
    if (!is_wanted(recorder))
        return NULL;
    if (type != recorder->next.input_types[sensor]) {
        recorder->next.input_types[sensor] = (uint8_t)type;
        begin_file(recorder, pipeline);
    }
    return recorder->term->pixels[sensor];
}

static void count_drop(struct recorder *recorder, const struct frame_facts *facts)
{
    if (verdict_gives_outputs(facts->verdict))
        atomic_fetch_add_explicit(&recorder->dropped, 1, memory_order_relaxed);
}

static void fill(struct recorder *recorder, struct entry *entry, struct pipeline *pipeline,
                 const struct frame_facts *facts)
{
    const struct term *term = recorder->term;
    *entry = recorder->next;
    entry->fields[FIELD_FRAME] = (int64_t)facts->frame;
    entry->fields[FIELD_SEQUENCE] = (int64_t)recorder->sequence;
    entry->fields[FIELD_MISSED] = (int64_t)facts->missed;
    entry->fields[FIELD_ACQUIRED] =
        (int64_t)((uint64_t)facts->atime.tv_sec * NS_PER_S + (uint64_t)facts->atime.tv_nsec);
    entry->fields[FIELD_SEEN] = recorder->epoch_ns + facts->seen_ns;
    entry->fields[FIELD_PUBLISHED] = recorder->epoch_ns + facts->published_ns;
    entry->fields[FIELD_CLOSED] = recorder->closed;
    entry->fields[FIELD_VERDICT] = facts->verdict;
    entry_fill(entry, pipeline, (const void *const *)term->pixels);
    if (entry->has_state)
        memcpy(entry_state(entry), term->state, term->snapshot->state_size * sizeof(float));
}

/* After an overflow, records are dropped until the ring is half empty. A slow disk then gets a few
 * long runs of frames instead of many short ones. */
static bool push(struct recorder *recorder, struct pipeline *pipeline,
                 const struct frame_facts *facts)
{
    struct ring *ring = recorder->term->ring;
    size_t spare = recorder->overflowed ? ring_capacity(ring) / 2 : FAULT_ROOM;
    struct entry *entry = ring_reserve(ring, entry_bytes(&recorder->next), spare);
    recorder->overflowed = !entry;
    if (!entry)
        return false;
    fill(recorder, entry, pipeline, facts);
    ring_commit(ring);
    struct entry *next = &recorder->next;
    next->has_state = next->breaks = next->jumps = next->zeroed = recorder->adopted = false;
    return true;
}

static void break_at_change(struct recorder *recorder, int64_t now_ns)
{
    int64_t *due_ns = &recorder->change_file_due_ns;
    if (recorder->next.breaks || !(recorder->adopted || recorder->next.jumps) ||
        *due_ns - now_ns > (CHANGE_FILE_BURST - 1) * CHANGE_FILE_PERIOD_NS)
        return;
    *due_ns = (*due_ns > now_ns ? *due_ns : now_ns) + CHANGE_FILE_PERIOD_NS;
    recorder->next.breaks = true;
    recorder->in_file = 0;
}

static void record_frame(struct recorder *recorder, struct pipeline *pipeline,
                         const struct frame_facts *facts)
{
    const struct record_settings *record = &recorder->term->snapshot->settings->record;
    break_at_change(recorder, facts->seen_ns);
    bool kept = recorder->next.kept = is_due(recorder), pushed = push(recorder, pipeline, facts);
    if (kept && !pushed)
        count_drop(recorder, facts);
    recorder->in_file += kept;
    if (!pushed || recorder->in_file >= record->frames_per_file) {
        begin_file(recorder, pipeline);
    } else if (facts->seen_ns >= recorder->state_due_ns ||
               atomic_load_explicit(&recorder->term->state_wanted, memory_order_relaxed)) {
        atomic_store_explicit(&recorder->term->state_wanted, false, memory_order_relaxed);
        double period = record->fault_seconds > 0 ? fmin(record->fault_seconds / 4, STATE_PERIOD_S)
                                                  : STATE_PERIOD_S;
        recorder->state_due_ns = facts->seen_ns + (int64_t)(period * NS_PER_S);
        save_state(recorder, pipeline);
    }
}

void recorder_frame(struct recorder *recorder, struct pipeline *pipeline,
                    const struct frame_facts *facts)
{
    if (is_wanted(recorder))
        record_frame(recorder, pipeline, facts);
    else if (recorder->term->drops_all)
        count_drop(recorder, facts);
    recorder->sequence++;
}
