/* The bytes of a stream file: ImageStreamIO 2.00 on 64-bit little-endian Linux with glibc. */
#ifndef SHM_FILE_FORMAT_H
#define SHM_FILE_FORMAT_H

#include <semaphore.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"
#include "shm/stream_info.h"

/* Limits in addition to those of shm/shape.h. milk usually has 10 semaphores and 10 traces. */
#define FILE_MAX_SEMAPHORES 256
#define FILE_MAX_TRACES 256
#define FILE_MAX_BYTES (UINT64_C(1) << 40)

/* A camera posts every slice to these semaphores, and only whole frames to the others. */
#define FIRST_SLICE_SEMAPHORE 2
#define LAST_SLICE_SEMAPHORE 3

#define IMAGE_PLAIN 0x2
#define IMAGE_TIME_RING 0x20001

struct milk_time {
    int64_t seconds, nanoseconds;
};

/* The fields keep milk's names. */
struct milk_header {
    char version[32];
    char name[80];
    uint8_t naxis;
    uint32_t size[3];
    uint64_t nelement;
    uint8_t datatype;
    uint64_t imagetype;
    struct milk_time creationtime, lastaccesstime, atime, writetime;
    int32_t creator_pid, owner_pid;
    uint8_t shared;
    uint64_t inode;
    int8_t location;
    uint8_t status;
    uint64_t flag;
    uint8_t logflag;
    uint16_t sem, nb_proctrace;
    _Atomic uint64_t cnt0, cnt1, cnt2;
    _Atomic uint8_t write;
    uint16_t nb_kw;
    uint32_t cb_size, cb_index;
    uint64_t cb_cycle, imdatamemsize;
    uint8_t cuda_handle[64];
};

struct milk_keyword {
    char name[16];
    char type;
    _Alignas(8) char value[16];
    uint64_t count;
    char comment[80];
};

struct milk_trace {
    int32_t trigger_mode, writer_pid;
    uint64_t trigger_inode;
    struct milk_time started, published;
    int32_t trigger_semaphore, trigger_status;
    uint64_t trigger_count;
};

struct milk_history {
    uint64_t cnt0, cnt1;
    struct milk_time atime, writetime;
};

_Static_assert(sizeof(struct milk_header) == 384 && offsetof(struct milk_header, cnt0) == 264 &&
                   sizeof(struct milk_keyword) == 128 && sizeof(struct milk_trace) == 64 &&
                   sizeof(sem_t) == 32,
               "milk streams need 64-bit Linux with glibc");

/* In the order of the file. */
enum section {
    SECTION_PIXELS,
    SECTION_KEYWORDS,
    SECTION_SEMAPHORES,
    SECTION_LOG_SEMAPHORE,
    SECTION_READER_PIDS,
    SECTION_WRITER_PIDS,
    SECTION_SEMAPHORE_CONTROL,
    SECTION_SEMAPHORE_STATUS,
    SECTION_TRACE,
    SECTION_SLICE_ATIMES,
    SECTION_SLICE_WRITETIMES,
    SECTION_SLICE_COUNTS,
    SECTION_HISTORY_RECORDS,
    SECTION_HISTORY_PIXELS,
    SECTION_END,
};

struct stream_file {
    struct stream_format format;
    size_t pixel_bytes, semaphores, traces;
    bool slice_arrays;
    char version[8];
    size_t offset[SECTION_END + 1]; /* the last is the length of the file */
};

/*
 * Parses the first `size` bytes of a file of `file_size` bytes. On success, every section lies
 * within the file and is aligned to 8. The bytes may be anything, since another program wrote them.
 */
int stream_file_parse(const void *bytes, size_t size, uint64_t file_size, struct stream_file *file,
                      struct error *err);

/* The geometry fields of the header, and the places of the sections, for a new stream. */
int stream_file_plan(const struct stream_format *format, const char *version,
                     struct milk_header *header, struct stream_file *file, struct error *err);

#endif
