#include "tools/doctor/checks.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define PRINTF_LIST(format_at) __attribute__((format(printf, format_at, 0)))

struct host_path checks_path(const struct checks *checks, const char *path)
{
    struct host_path whole;
    snprintf(whole.text, sizeof whole.text, "%s%s", checks->host->root, path);
    return whole;
}

PRINTF_LIST(2)
static FILE *open_file(const struct checks *checks, const char *format, va_list arguments)
{
    char path[PATH_MAX];
    vsnprintf(path, sizeof path, format, arguments);
    return fopen(checks_path(checks, path).text, "re");
}

FILE *checks_open(const struct checks *checks, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    FILE *file = open_file(checks, format, arguments);
    va_end(arguments);
    return file;
}

DIR *checks_open_folder(const struct checks *checks, const char *path)
{
    return opendir(checks_path(checks, path).text);
}

/* Closes the file, which may be NULL. */
static struct line find_line(FILE *file, const char *key)
{
    struct line line = {""};
    char *text = NULL;
    size_t capacity = 0, length = strlen(key);
    while (file && getline(&text, &capacity, file) > 0) {
        if (strncmp(text, key, length) != 0)
            continue;
        const char *value = text + length + strspn(text + length, " \t");
        snprintf(line.text, sizeof line.text, "%.*s", (int)strcspn(value, "\n"), value);
        break;
    }
    free(text);
    if (file)
        fclose(file);
    return line;
}

struct line checks_read(const struct checks *checks, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    FILE *file = open_file(checks, format, arguments);
    va_end(arguments);
    return find_line(file, "");
}

struct line checks_read_key(const struct checks *checks, const char *path, const char *key)
{
    return find_line(checks_open(checks, "%s", path), key);
}

bool checks_read_cpus(const struct checks *checks, cpu_set_t *cpus, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    FILE *file = open_file(checks, format, arguments);
    va_end(arguments);
    CPU_ZERO(cpus);
    if (!file)
        return false;
    char list[5 * CPU_SETSIZE];
    for (char *at = fgets(list, sizeof list, file); at && isdigit((unsigned char)*at);) {
        unsigned long first = strtoul(at, &at, 10);
        unsigned long last = *at == '-' ? strtoul(at + 1, &at, 10) : first;
        for (unsigned long cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
            CPU_SET(cpu, cpus);
        at += *at == ',';
    }
    fclose(file);
    return true;
}

struct line cpus_text(const cpu_set_t *cpus)
{
    struct line line = {""};
    for (int first = 0; first < CPU_SETSIZE; first++) {
        if (!CPU_ISSET(first, cpus))
            continue;
        int last = first;
        while (last + 1 < CPU_SETSIZE && CPU_ISSET(last + 1, cpus))
            last++;
        size_t used = strlen(line.text);
        snprintf(line.text + used, sizeof line.text - used, "%s%d", used ? "," : "", first);
        used = strlen(line.text);
        if (last > first)
            snprintf(line.text + used, sizeof line.text - used, "-%d", last);
        first = last;
    }
    return line;
}

cpu_set_t cpus_without(const cpu_set_t *cpus, const cpu_set_t *others)
{
    cpu_set_t result;
    CPU_AND(&result, cpus, others);
    CPU_XOR(&result, &result, cpus);
    return result;
}

/* Paths and text from the host's files are printed on a terminal, so control characters must go. */
static void make_printable(char *text)
{
    for (; *text; text++)
        if (iscntrl((unsigned char)*text))
            *text = '?';
}

void checks_note(struct checks *checks, const char *check, enum finding_level level,
                 const char *format, ...)
{
    struct finding *finding = &checks->findings->items[checks->findings->count++];
    *finding = (struct finding){.level = level};
    snprintf(finding->check, sizeof finding->check, "%s", check);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding->found, sizeof finding->found, format, arguments);
    va_end(arguments);
    make_printable(finding->found);
}

void checks_cure(struct checks *checks, const char *format, ...)
{
    struct finding *finding = &checks->findings->items[checks->findings->count - 1];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding->cure, sizeof finding->cure, format, arguments);
    va_end(arguments);
    make_printable(finding->cure);
}
