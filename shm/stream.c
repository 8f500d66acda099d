#include "shm/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "shm/mapping.h"

/* A look at the header of a large matrix should not fault in all of it. */
#define READONLY_POPULATE_BYTES ((size_t)16 << 20)

/* Refuses a stream that is larger than this machine's memory. */
static int check_fits(const struct stream_file *file, struct error *err)
{
    double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double bytes = (double)file->offset[SECTION_END];
    if (bytes > memory)
        return fail_input(err, "its %.1f GB are more than this machine's memory of %.1f GB",
                          bytes / 1e9, memory / 1e9);
    return 0;
}

static int map_file(struct stream *stream, struct error *err)
{
    size_t length = stream->file.offset[SECTION_END];
    bool populate = stream->writable || length <= READONLY_POPULATE_BYTES;
    if (check_fits(&stream->file, err) < 0)
        return -1;
    struct stat status;
    if (fstat(stream->descriptor, &status) < 0)
        return fail_errno(err, ERROR_RUNTIME, "%s", stream->info.path);
    stream->info.inode = status.st_ino;
    /* milk leaves its files sparse, and on a full tmpfs the first touch of a hole would fault. */
    if (stream->writable && (size_t)status.st_blocks * 512 < length &&
        fallocate(stream->descriptor, FALLOC_FL_KEEP_SIZE, 0, (off_t)length) < 0 && errno == ENOSPC)
        return fail_errno(err, ERROR_RUNTIME, "cannot reserve %zu bytes for %s", length,
                          stream->info.path);
    void *start = mmap(NULL, length, PROT_READ | (stream->writable ? PROT_WRITE : 0),
                       MAP_SHARED | (populate ? MAP_POPULATE : 0), stream->descriptor, 0);
    if (start == MAP_FAILED)
        return fail_errno(err, ERROR_RUNTIME, "cannot map %s", stream->info.path);
    stream->header = start;
    stream->sigbus = sigbus_add(start, length);
    if (!stream->sigbus)
        return fail_runtime(err, "this process has %d streams open already", SIGBUS_MAX_MAPPINGS);
    return 0;
}

/* Takes over `descriptor`, on failure too. */
static struct stream *stream_map(int descriptor, bool writable, const struct stream_file *file,
                                 const char *name, const char *path, struct error *err)
{
    struct stream *stream = malloc(sizeof *stream);
    if (!stream) {
        close(descriptor);
        fail_memory(err);
        return NULL;
    }
    *stream = (struct stream){
        .descriptor = descriptor,
        .writable = writable,
        .file = *file,
        .info = {file->format, file->pixel_bytes, file->semaphores},
    };
    snprintf(stream->info.version, sizeof stream->info.version, "%s", file->version);
    snprintf(stream->info.name, sizeof stream->info.name, "%s", name);
    snprintf(stream->info.path, sizeof stream->info.path, "%s", path);
    if (map_file(stream, err) == 0)
        return stream;
    stream_close(stream);
    return NULL;
}

static int read_header(int descriptor, struct stream_file *file, struct error *err)
{
    struct stat status;
    struct milk_header header;
    ssize_t size = pread(descriptor, &header, sizeof header, 0);
    if (size < 0 || fstat(descriptor, &status) < 0)
        return fail_errno(err, ERROR_RUNTIME, "cannot read its header");
    return stream_file_parse(&header, (size_t)size, (uint64_t)status.st_size, file, err);
}

static int open_file(const char *path, bool writable, struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail_input(err, "%s is not a regular file", path);
    int descriptor = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (descriptor >= 0)
        return descriptor;
    if (errno == ENOENT)
        return fail_input(err, "%s %s", path,
                          lstat(path, &status) == 0 ? "is a link that leads nowhere"
                                                    : "does not exist");
    int cause = errno;
    if (cause == EACCES && stat(path, &status) < 0 && stream_link_is_protected(path))
        return fail_runtime(
            err,
            "cannot follow the link %s: in a folder of mode 1777, fs.protected_symlinks lets only "
            "its owner do so; give the folder to the loop's group, with mode 2770",
            path);
    errno = cause;
    if (errno == EACCES && writable)
        return fail_runtime(err,
                            "no permission to read and write %s; readers need both, so join "
                            "its group or widen its mode",
                            path);
    return fail_errno(err, ERROR_RUNTIME, "cannot open %s", path);
}

static struct stream *open_stream(const char *directory, const char *name, bool writable,
                                  struct error *err)
{
    char path[PATH_MAX];
    if (stream_path(path, directory, name, err) < 0)
        return NULL;
    struct stream *stream = NULL;
    struct stream_file file;
    int descriptor = open_file(path, writable, err);
    if (descriptor >= 0 && read_header(descriptor, &file, err) == 0)
        stream = stream_map(descriptor, writable, &file, name, path, err);
    else if (descriptor >= 0)
        close(descriptor);
    if (!stream)
        fail_prefix(err, "stream '%s'", name);
    return stream;
}

struct stream *stream_open(const char *directory, const char *name, struct error *err)
{
    return open_stream(directory, name, true, err);
}

struct stream *stream_open_readonly(const char *directory, const char *name, struct error *err)
{
    return open_stream(directory, name, false, err);
}

void stream_close(struct stream *stream)
{
    if (!stream)
        return;
    if (stream->sigbus)
        sigbus_remove(stream->sigbus);
    if (stream->header)
        munmap(stream->header, stream->file.offset[SECTION_END]);
    close(stream->descriptor);
    free(stream);
}

/* Making streams. A new file is built under a hidden name and renamed, so that it appears whole. */

static const struct stream_options defaults;

int stream_group_find(const char *name, gid_t *group, struct error *err)
{
    /* The buffer is large because getgrnam_r() also stores the names of all the group's members. */
    size_t size = (size_t)1 << 20;
    char *buffer = malloc(size);
    if (!buffer)
        return fail_memory(err);
    struct group entry, *found = NULL;
    getgrnam_r(name, &entry, buffer, size, &found);
    free(buffer);
    char *end;
    unsigned long number = strtoul(name, &end, 10);
    if (!found && (*end || number >= (gid_t)-1))
        return fail_input(err, "there is no group '%s'", name);
    *group = found ? entry.gr_gid : (gid_t)number;
    return 0;
}

static int prepare_file(int descriptor, const struct stream_options *options, size_t length,
                        struct error *err)
{
    if (options->group && *options->group) {
        gid_t group;
        if (stream_group_find(options->group, &group, err) < 0)
            return -1;
        if (fchown(descriptor, (uid_t)-1, group) < 0)
            return fail_errno(err, ERROR_INPUT,
                              "cannot give it to group '%s', of which this user "
                              "must be a member",
                              options->group);
    }
    if (fchmod(descriptor, options->permissions ? options->permissions & 0777 : 0660) < 0)
        return fail_errno(err, ERROR_RUNTIME, "cannot set its permissions");
    /* A sparse file would turn a full tmpfs into a SIGBUS at some later write. */
    do
        errno = posix_fallocate(descriptor, 0, (off_t)length);
    while (errno == EINTR);
    if (errno)
        return fail_errno(err, ERROR_RUNTIME, "cannot reserve %zu bytes in %s", length,
                          stream_directory(options->directory));
    return 0;
}

static void initialise(struct stream *stream, const struct milk_header *planned)
{
    const struct stream_file *file = &stream->file;
    struct milk_header *header = memcpy(stream->header, planned, sizeof *planned);
    snprintf(header->name, sizeof header->name, "%s", stream->info.name);
    header->creationtime = header->lastaccesstime = milk_now();
    header->creator_pid = getpid();
    header->inode = stream->info.inode;
    if (file->format.ring)
        header->cnt1 = file->format.shape.size[2] - 1;
    struct milk_keyword *keywords = stream_section(stream, SECTION_KEYWORDS);
    for (size_t i = 0; i < file->format.keywords; i++)
        keywords[i].type = 'N';
    sem_t *semaphores = stream_section(stream, SECTION_SEMAPHORES);
    int32_t *readers = stream_section(stream, SECTION_READER_PIDS);
    int32_t *writers = stream_section(stream, SECTION_WRITER_PIDS);
    for (size_t i = 0; i < file->semaphores; i++) {
        sem_init(&semaphores[i], 1, 0);
        readers[i] = writers[i] = -1;
    }
    struct milk_trace *trace = stream_section(stream, SECTION_TRACE);
    for (size_t i = 0; i < file->traces; i++)
        trace[i].trigger_semaphore = -1;
}

/*
 * Gives the finished file its name. If a symbolic link has that name, neither rename() nor link()
 * writes through it.
 */
static int publish(const char *temporary, const char *path, bool replace, struct error *err)
{
    if ((replace ? rename(temporary, path) : link(temporary, path)) < 0)
        return fail_errno(err, ERROR_RUNTIME, "cannot create %s", path);
    if (!replace)
        unlink(temporary);
    return 0;
}

static struct stream *build(const struct stream_options *options, const char *name,
                            const char *path, const struct stream_format *format, bool replace,
                            struct error *err)
{
    struct milk_header header;
    struct stream_file file;
    const char *version = options->version && *options->version ? options->version : "2.00";
    if (stream_file_plan(format, version, &header, &file, err) < 0 || check_fits(&file, err) < 0)
        return NULL;
    const char *directory = stream_directory(options->directory);
    char temporary[PATH_MAX];
    snprintf(temporary, sizeof temporary, "%s/.aortc-XXXXXX", directory);
    int descriptor = mkostemp(temporary, O_CLOEXEC);
    if (descriptor < 0) {
        fail_errno(err, errno == ENOENT ? ERROR_INPUT : ERROR_RUNTIME, "cannot create a file in %s",
                   directory);
        return NULL;
    }
    struct stream *stream = NULL;
    if (prepare_file(descriptor, options, file.offset[SECTION_END], err) == 0)
        stream = stream_map(descriptor, true, &file, name, path, err);
    else
        close(descriptor);
    if (stream) {
        initialise(stream, &header);
        if (publish(temporary, path, replace, err) == 0)
            return stream;
    }
    stream_close(stream);
    unlink(temporary);
    return NULL;
}

static struct stream *create(const struct stream_options *options, const char *name,
                             const struct stream_format *format, bool replace, struct error *err)
{
    char path[PATH_MAX];
    if (stream_path(path, options->directory, name, err) < 0)
        return NULL;
    struct stream *stream = build(options, name, path, format, replace, err);
    if (!stream)
        fail_prefix(err, "stream '%s'", name);
    return stream;
}

struct stream *stream_create(const struct stream_options *options, const char *name,
                             const struct stream_format *format, struct error *err)
{
    return create(options ? options : &defaults, name, format, true, err);
}

static bool name_is_taken(const char *directory, const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    return stream_path(path, directory, name, NULL) == 0 && lstat(path, &status) == 0;
}

struct stream *stream_attach(const struct stream_options *options, const char *name,
                             const struct stream_format *format, struct error *err)
{
    options = options ? options : &defaults;
    if (!name_is_taken(options->directory, name)) {
        struct stream *created = create(options, name, format, false, err);
        /* If another process created the stream meanwhile, open that one. */
        if (created || !name_is_taken(options->directory, name))
            return created;
    }
    struct stream *stream = stream_open(options->directory, name, err);
    if (!stream)
        return NULL;
    const struct stream_format *found = &stream->info.format;
    if (found->type == format->type && shape_count(found->shape) == shape_count(format->shape) &&
        (found->ring ? found->shape.size[2] : 1) == (format->ring ? format->shape.size[2] : 1))
        return stream;
    fail_input(err,
               "stream '%s' exists as %s %s%s, but %s %s%s is needed; remove it or choose "
               "another name",
               name, element_name(found->type), shape_text(found->shape).text,
               found->ring ? " (a ring)" : "", element_name(format->type),
               shape_text(format->shape).text, format->ring ? " (a ring)" : "");
    stream_close(stream);
    return NULL;
}

/* Using an open stream. */

const struct stream_info *stream_info(const struct stream *stream)
{
    return &stream->info;
}

const void *stream_pixels(const struct stream *stream)
{
    return stream_section(stream, SECTION_PIXELS);
}

uint64_t stream_count(const struct stream *stream)
{
    return load_acquire(&stream->header->cnt0);
}

struct timespec stream_created(const struct stream *stream)
{
    return time_from_milk(&stream->header->creationtime);
}

bool stream_broken(const struct stream *stream)
{
    return load_relaxed(&stream->sigbus->faulted);
}

bool stream_read_begin(const struct stream *stream, struct stream_mark *mark)
{
    const struct milk_header *header = stream->header;
    const volatile struct milk_trace *trace = stream_section(stream, SECTION_TRACE);
    mark->count = load_acquire(&header->cnt0);
    mark->access_ns = access_stamp(header);
    shared_fence(memory_order_acquire);
    bool writing = load_acquire(&header->write);
    mark->atime = time_from_milk(&header->atime);
    mark->written = time_from_milk(&header->writetime);
    mark->origin_count = stream->file.traces ? trace->trigger_count : 0;
    return !writing && !stream_broken(stream);
}

bool stream_read_end(const struct stream *stream, const struct stream_mark *mark)
{
    return stream_unchanged(stream, mark->count, mark->access_ns);
}

int stream_copy(const struct stream *stream, void *to, enum element_type type, int64_t timeout_ns,
                struct stream_mark *mark, struct error *err)
{
    const struct stream_info *info = &stream->info;
    if (type != info->format.type && !(element_is_real(type) && element_is_real(info->format.type)))
        return fail_input(err, "stream '%s': cannot convert %s to %s", info->name,
                          element_name(info->format.type), element_name(type));
    struct stream_mark unused;
    mark = mark ? mark : &unused;
    int64_t deadline = clock_now_ns() + timeout_ns;
    for (unsigned tries = 1;; tries++) {
        if (stream_read_begin(stream, mark)) {
            elements_convert(to, type, stream_pixels(stream), info->format.type,
                             shape_count(info->format.shape));
            if (stream_read_end(stream, mark))
                return 0;
        }
        if (stream_broken(stream))
            return fail_runtime(err, "stream '%s' was truncated", info->name);
        if (clock_now_ns() >= deadline)
            return fail_runtime(err,
                                "stream '%s' is half written: its writer is still at work, "
                                "or died in mid-write",
                                info->name);
        if (tries % 16 == 0)
            clock_sleep(50 * NS_PER_US);
    }
}

static bool same_sections(const struct stream_file *a, const struct stream_file *b)
{
    return a->format.type == b->format.type && shape_equal(a->format.shape, b->format.shape) &&
           memcmp(a->offset, b->offset, sizeof a->offset) == 0;
}

enum stream_health stream_check(const struct stream *stream)
{
    struct stat named, held;
    if (stat(stream->info.path, &named) < 0)
        return STREAM_REMOVED;
    if (fstat(stream->descriptor, &held) < 0 || named.st_ino != held.st_ino ||
        named.st_dev != held.st_dev)
        return STREAM_REPLACED;
    struct stream_file now;
    if (stream_broken(stream) || read_header(stream->descriptor, &now, NULL) < 0 ||
        !same_sections(&now, &stream->file))
        return STREAM_DAMAGED;
    return STREAM_CURRENT;
}

const char *stream_health_text(enum stream_health health)
{
    static const char *const texts[] = {
        [STREAM_CURRENT] = "is unchanged",
        [STREAM_REPLACED] = "was re-created",
        [STREAM_REMOVED] = "was removed",
        [STREAM_DAMAGED] = "was truncated or overwritten",
    };
    return texts[health];
}

int stream_require_current(const struct stream *stream, struct error *err)
{
    enum stream_health health = stream_check(stream);
    if (health == STREAM_CURRENT)
        return 0;
    return fail_runtime(err, "stream %s %s", stream->info.name, stream_health_text(health));
}

/* Each lock is one byte of the file. */
static struct flock lock_range(enum stream_lock lock, short type)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = lock, .l_len = 1};
}

int stream_lock(struct stream *stream, enum stream_lock lock, struct error *err)
{
    struct flock range = lock_range(lock, F_WRLCK);
    if (fcntl(stream->descriptor, F_OFD_SETLK, &range) == 0)
        return 0;
    if (errno != EAGAIN && errno != EACCES)
        return fail_errno(err, ERROR_RUNTIME, "stream '%s': cannot lock it", stream->info.name);
    return fail_input(err, "stream '%s' is %s", stream->info.name,
                      lock == STREAM_LOCK_OWNER
                          ? "already an output of a running daemon"
                          : "being written by a closed loop or a measurement");
}

void stream_unlock(struct stream *stream, enum stream_lock lock)
{
    struct flock range = lock_range(lock, F_UNLCK);
    fcntl(stream->descriptor, F_OFD_SETLK, &range);
}

bool stream_locked(const struct stream *stream, enum stream_lock lock)
{
    struct flock range = lock_range(lock, F_RDLCK);
    return fcntl(stream->descriptor, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}
