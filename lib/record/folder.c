#include "lib/record/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"

#define STAMP_FORMAT "%Y%m%dT%H%M%SZ"

enum { ARRAY_HEADER_BLOCKS = 2, SAME_SECOND_MAX = 1000 };

int folder_check_directory(const char *directory, struct error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/", directory);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(path, F_OK) < 0 && mkdir(path, 0777) < 0 && errno != EEXIST)
            return fail_errno(err, ERROR_INPUT, "record.directory: cannot make %s", path);
        *slash = '/';
    }
    if (faccessat(AT_FDCWD, path, W_OK | X_OK, AT_EACCESS) < 0)
        return fail_errno(err, ERROR_INPUT, "record.directory: cannot write in %s", directory);
    return 0;
}

int folder_create(struct folder *folder, const char *directory, const char *loop, struct error *err)
{
    if (folder_check_directory(directory, err) < 0)
        return -1;
    char stamp[32], path[PATH_MAX];
    struct tm parts;
    strftime(stamp, sizeof stamp, STAMP_FORMAT, gmtime_r(&(time_t){time(NULL)}, &parts));
    snprintf(path, sizeof path, "%s/%s-%s", directory, loop, stamp);
    for (int attempt = 2; mkdir(path, 0777) < 0; attempt++) {
        if (errno != EEXIST || attempt > SAME_SECOND_MAX)
            return fail_errno(err, ERROR_RUNTIME, "cannot make %s", path);
        snprintf(path, sizeof path, "%s/%s-%s-%d", directory, loop, stamp, attempt);
    }
    memcpy(folder->path, path, sizeof path);
    return 0;
}

bool folder_exists(const struct folder *folder)
{
    return access(folder->path, F_OK) == 0;
}

static bool is_recording_of(const char *name, const char *loop)
{
    size_t length = strlen(loop);
    struct tm parts;
    return strncmp(name, loop, length) == 0 && strptime(name + length, "-" STAMP_FORMAT, &parts);
}

uint64_t folder_measure(const char *directory, const char *loop)
{
    FTS *walk = fts_open((char *[]){(char *)directory, NULL},
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!walk)
        return 0;
    uint64_t bytes = 0;
    for (FTSENT *item; (item = fts_read(walk));) {
        if (item->fts_level == 1 && !is_recording_of(item->fts_name, loop))
            fts_set(walk, item, FTS_SKIP);
        else if (item->fts_info == FTS_F)
            bytes += (uint64_t)item->fts_statp->st_size;
    }
    fts_close(walk);
    return bytes;
}

/* A file system that tells no size sets no limit. */
static uint64_t find_room(const struct folder *folder)
{
    struct statvfs disk;
    if (folder->min_free_share == 0 || statvfs(folder->path, &disk) < 0 || disk.f_blocks == 0)
        return UINT64_MAX;
    uint64_t kept = (uint64_t)ceil(folder->min_free_share * (double)disk.f_blocks);
    return disk.f_bavail > kept ? (disk.f_bavail - kept) * disk.f_frsize : 0;
}

void folder_forget_room(struct folder *folder)
{
    folder->knows_room = false;
}

int folder_charge(struct folder *folder, uint64_t bytes, struct error *err)
{
    if (folder->budget > 0 && folder->used + bytes > folder->budget) {
        folder->over_budget = true;
        return fail_runtime(err,
                            "record.max_bytes is %" PRIu64 " and %" PRIu64
                            " are used; raise it, or move recordings away and reload",
                            folder->budget, folder->used);
    }
    if (!folder->knows_room)
        folder->room = find_room(folder);
    folder->knows_room = true;
    if (bytes > folder->room)
        return fail_runtime(err,
                            "less than record.min_free_share, %g, of the disk with %s would stay "
                            "free; make room there, or lower the share",
                            folder->min_free_share, folder->path);
    folder->room -= bytes;
    folder->used += bytes;
    return 0;
}

static int save_array(struct folder *folder, const struct held_array *held, const char *path,
                      struct error *err)
{
    uint64_t most = round_up(held->array.count * sizeof(float), FITS_BLOCK) +
                    (ARRAY_HEADER_BLOCKS + strlen(held->location) / 500) * FITS_BLOCK;
    if (folder_charge(folder, most, err) < 0)
        return -1;
    struct fits_keyword source = {"SOURCE", FITS_TEXT, .text = held->location};
    int result = array_save(&held->array, path,
                            &(struct array_saving){.keywords = &source, .keyword_count = 1}, err);
    struct stat status;
    folder->used -= most;
    folder->used += stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
    return result;
}

static void name_array(const struct named_array *item, char name[NAME_MAX])
{
    const size_t *size = item->held->array.shape.size;
    snprintf(name, NAME_MAX, "%s-%016" PRIx64 "-%zux%zux%zu.fits", item->key, item->held->checksum,
             size[0], size[1], size[2]);
}

static int save_arrays(struct folder *folder, const struct arrays *arrays, struct error *err)
{
    for (const struct named_array *item = arrays->items; item < arrays->items + arrays->count;
         item++) {
        if (!item->held)
            continue;
        char name[NAME_MAX], path[PATH_MAX];
        name_array(item, name);
        snprintf(path, sizeof path, "%s/%s", folder->path, name);
        if (access(path, F_OK) < 0 && save_array(folder, item->held, path, err) < 0)
            return -1;
    }
    return 0;
}

struct naming {
    const struct arrays *arrays;
    const struct array_set *elsewhere;
    struct error *err;
};

static int name_copy(const char *key, char **location, void *context)
{
    const struct naming *naming = context;
    const struct named_array *item = arrays_find(naming->arrays, key);
    if (item->absent)
        return settings_set_text(location, OPTIONAL_PREFIX, naming->err);
    if (!item->held || (naming->elsewhere && naming->elsewhere->has[item - naming->arrays->items]))
        return 0;
    char name[NAME_MAX];
    name_array(item, name);
    return settings_set_text(location, name, naming->err);
}

char *folder_settings_text(const struct snapshot *snapshot, const struct array_set *elsewhere,
                           struct error *err)
{
    struct settings *settings = settings_copy(snapshot->settings, err);
    struct naming naming = {snapshot->arrays, elsewhere, err};
    char *text = NULL;
    if (settings && settings_each_array(settings, name_copy, &naming) == 0)
        text = settings_get(settings, NULL, err);
    settings_free(settings);
    return text;
}

static int save_text(struct folder *folder, const char *path, const char *text, struct error *err)
{
    if (folder_charge(folder, strlen(text), err) < 0)
        return -1;
    if (file_write(path, text, strlen(text), err) == 0)
        return 0;
    folder->used -= strlen(text);
    return -1;
}

int folder_save_generation(struct folder *folder, const struct snapshot *snapshot,
                           char name[NAME_MAX], struct error *err)
{
    char path[PATH_MAX];
    snprintf(name, NAME_MAX, "generation-%06" PRIu64 ".cfg", snapshot->number);
    snprintf(path, sizeof path, "%s/%s", folder->path, name);
    if (save_arrays(folder, snapshot->arrays, err) < 0)
        return -1;
    if (access(path, F_OK) == 0)
        return 0;
    char *text = folder_settings_text(snapshot, NULL, err);
    int result = text ? save_text(folder, path, text, err) : -1;
    free(text);
    return result;
}
