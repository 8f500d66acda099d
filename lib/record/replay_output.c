#include "lib/record/replay_output.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/record/series.h"
#include "lib/util/file.h"
#include "lib/util/tree.h"

struct replay_output {
    struct pending_file name;
    struct folder folder;
    struct series series;
    struct entry *entry;
};

static int make_folder(struct replay_output *output, const char *path, struct error *err)
{
    char plain[PATH_MAX];
    snprintf(plain, sizeof plain, "%s", path);
    for (size_t length = strlen(plain); length > 1 && plain[length - 1] == '/'; length--)
        plain[length - 1] = '\0';
    struct stat status;
    if (lstat(plain, &status) == 0)
        return fail_input(err, "%s exists; name a new folder", plain);
    if (pending_file_name(&output->name, plain, err) < 0)
        return -1;
    if (mkdir(output->name.temporary, 0777) < 0)
        return fail_errno(err, ERROR_RUNTIME, "cannot make %s", plain);
    memcpy(output->folder.path, output->name.temporary, PATH_MAX);
    return 0;
}

struct replay_output *replay_output_open(const char *path, struct error *err)
{
    struct replay_output *output = calloc(1, sizeof *output);
    if (!output) {
        (void)fail_memory(err);
        return NULL;
    }
    output->series.folder = &output->folder;
    if (make_folder(output, path, err) == 0)
        return output;
    free(output);
    return NULL;
}

int replay_output_commit(struct replay_output *output, struct error *err)
{
    if (series_end_file(&output->series, err) < 0)
        return -1;
    if (rename(output->folder.path, output->name.path) < 0)
        return fail_errno(err, ERROR_RUNTIME, "cannot make %s", output->name.path);
    return 0;
}

static void free_entry(struct replay_output *output)
{
    if (output->entry)
        snapshot_release(output->entry->snapshot);
    free(output->entry);
    output->entry = NULL;
}

void replay_output_close(struct replay_output *output)
{
    if (!output)
        return;
    series_end_file(&output->series, NULL);
    tree_remove(output->folder.path);
    free_entry(output);
    free(output);
}

int replay_output_begin(struct replay_output *output, const struct pipeline *pipeline,
                        const struct telemetry_record *first, struct error *err)
{
    if (first->row == 0 && series_end_file(&output->series, err) < 0)
        return -1;
    const struct generation *generation = pipeline_generation(pipeline);
    uint64_t number = (uint64_t)first->fields[FIELD_GENERATION];
    /* A record on which a device failed is not written, so a change that came with that record is
     * carried over to this one. */
    struct entry before = output->entry ? *output->entry : (struct entry){0};
    struct entry head = {
        .snapshot = before.snapshot && before.snapshot->number == number
                        ? snapshot_share(before.snapshot)
                        : snapshot_create(generation, number, err),
        .has_state = true,
        .jumps = first->state || before.has_state,
        .zeroed = first->zeroed || before.zeroed,
    };
    free_entry(output);
    if (!head.snapshot)
        return -1;
    for (size_t i = 0; i < generation->sensor_count; i++)
        head.input_types[i] = (uint8_t)first->file->columns.input_types[i];
    device_pool_storages(pipeline_pool(pipeline), head.snapshot->storages);
    output->entry = malloc(entry_bytes(&head));
    if (!output->entry) {
        snapshot_release(head.snapshot);
        return fail_memory(err);
    }
    *output->entry = head;
    pipeline_save(pipeline, entry_state(output->entry));
    output->series.every = first->file->every;
    return 0;
}

int replay_output_add(struct replay_output *output, struct pipeline *pipeline,
                      const int64_t fields[FIELDS], const void *const *pixels, struct error *err)
{
    memcpy(output->entry->fields, fields, sizeof output->entry->fields);
    entry_fill(output->entry, pipeline, pixels);
    int result = series_add(&output->series, output->entry, err);
    output->entry->has_state = output->entry->jumps = output->entry->zeroed = false;
    return result;
}
