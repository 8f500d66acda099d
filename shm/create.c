/* Making streams. A new file is built under a hidden name and renamed, so it appears whole. */
#include "shm/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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
    if (stream_file_plan(format, version, &header, &file, err) < 0 ||
        stream_check_fits(&file, err) < 0)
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
