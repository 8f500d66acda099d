/* What the checks share: the host's files, sets of processors, and a way to note findings. */
#ifndef TOOLS_DOCTOR_CHECKS_H
#define TOOLS_DOCTOR_CHECKS_H

#include <dirent.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>

#include "tools/doctor/findings.h"

#define CPU_FOLDER "/sys/devices/system/cpu"

struct checks {
    const struct host *host;
    struct findings *findings;
    cpu_set_t cpus; /* the loop's: realtime.cpus, or else the isolated ones, or else all */
    bool pinned;    /* `cpus` was chosen, and is not just all the processors */
};

/*
 * A line of a file, which is empty if the file cannot be read. It is returned by value, so that it
 * can be an argument of another call.
 */
struct line {
    char text[256];
};

/* `path` below the host's root. */
struct host_path {
    char text[PATH_MAX];
};
struct host_path checks_path(const struct checks *checks, const char *path);

/* Paths are formats, and are taken below the host's root. */
FILE *checks_open(const struct checks *checks, const char *format, ...) PRINTF_LIKE(2);
DIR *checks_open_folder(const struct checks *checks, const char *path);
/* The first line. */
struct line checks_read(const struct checks *checks, const char *format, ...) PRINTF_LIKE(2);
/* What follows `key` and any blanks, on the first line that starts with it. */
struct line checks_read_key(const struct checks *checks, const char *path, const char *key);
/* A file with a list such as "0-3,8". False, and an empty set, if it cannot be read. */
bool checks_read_cpus(const struct checks *checks, cpu_set_t *cpus, const char *format, ...)
    PRINTF_LIKE(3);

struct line cpus_text(const cpu_set_t *cpus);
cpu_set_t cpus_without(const cpu_set_t *cpus, const cpu_set_t *others);

/* Follow a warning or an error with checks_cure. */
void checks_note(struct checks *checks, const char *check, enum finding_level level,
                 const char *format, ...) PRINTF_LIKE(4);
void checks_cure(struct checks *checks, const char *format, ...) PRINTF_LIKE(2);

/* Each runs one group of checks. */
void examine_system(struct checks *checks);
void examine_processors(struct checks *checks);
void examine_streams(struct checks *checks);
void examine_cards(struct checks *checks);

#endif
