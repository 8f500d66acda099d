/* Whether the loop's processors are its own, awake and at full speed. */
#include "tools/doctor/checks.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { WAKE_UP_US_MAX = 5 };

#define BOOT_ADVICE "to the kernel's command line and reboot"

static void check_isolation(struct checks *checks)
{
    const char *check = "isolated_cores";
    cpu_set_t online, isolated;
    bool known = checks_read_cpus(checks, &online, CPU_FOLDER "/online");
    checks_read_cpus(checks, &isolated, CPU_FOLDER "/isolated");
    cpu_set_t absent = cpus_without(&checks->cpus, &online);
    cpu_set_t shared = cpus_without(&checks->cpus, &isolated);
    if (!known) {
        checks_note(checks, check, FINDING_UNKNOWN, "the processors cannot be listed");
    } else if (CPU_COUNT(&absent) > 0) {
        checks_note(checks, check, FINDING_WARNING, "CPU %s is not online",
                    cpus_text(&absent).text);
        checks_cure(checks, "choose realtime.cpus from %s", cpus_text(&online).text);
    } else if (!checks->pinned && CPU_COUNT(&isolated) > 0) {
        checks_note(checks, check, FINDING_WARNING, "the settings do not use the isolated cores");
        checks_cure(checks, "choose realtime.cpus from %s", cpus_text(&isolated).text);
    } else if (!checks->pinned) {
        checks_note(checks, check, FINDING_WARNING,
                    "none, so other programs run on the loop's cores");
        checks_cure(checks, "add isolcpus=LIST nohz_full=LIST rcu_nocbs=LIST " BOOT_ADVICE
                            "; then name them in realtime.cpus");
    } else if (CPU_COUNT(&shared) > 0) {
        checks_note(checks, check, FINDING_WARNING, "other programs may run on CPU %s",
                    cpus_text(&shared).text);
        CPU_OR(&isolated, &isolated, &shared);
        checks_cure(checks, "add isolcpus=%s " BOOT_ADVICE, cpus_text(&isolated).text);
    } else {
        checks_note(checks, check, FINDING_OK, "CPU %s", cpus_text(&checks->cpus).text);
    }
}

static void check_tick(struct checks *checks)
{
    cpu_set_t tickless;
    checks_read_cpus(checks, &tickless, CPU_FOLDER "/nohz_full");
    cpu_set_t ticking = cpus_without(&checks->cpus, &tickless);
    if (CPU_COUNT(&ticking) == 0) {
        checks_note(checks, "timer_tick", FINDING_OK, "stopped on the loop's cores");
        return;
    }
    checks_note(checks, "timer_tick", FINDING_WARNING, "it interrupts CPU %s",
                cpus_text(&ticking).text);
    CPU_OR(&tickless, &tickless, &ticking);
    struct line list = cpus_text(&tickless);
    checks_cure(checks, "add nohz_full=%s rcu_nocbs=%s " BOOT_ADVICE, list.text, list.text);
}

/*
 * Looks for hyperthreads that share a core with one of the loop's processors. With a settings file,
 * another of the loop's own processors counts too, since it competes for the core just as much.
 */
static void check_siblings(struct checks *checks)
{
    cpu_set_t busy, isolated;
    CPU_ZERO(&busy);
    checks_read_cpus(checks, &isolated, CPU_FOLDER "/isolated");
    cpu_set_t idle = checks->host->settings ? cpus_without(&isolated, &checks->cpus) : isolated;
    bool known = false;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        cpu_set_t siblings;
        if (!CPU_ISSET(cpu, &checks->cpus) ||
            !checks_read_cpus(checks, &siblings, CPU_FOLDER "/cpu%d/topology/thread_siblings_list",
                              cpu))
            continue;
        known = true;
        CPU_CLR(cpu, &siblings);
        siblings = cpus_without(&siblings, &idle);
        CPU_OR(&busy, &busy, &siblings);
    }
    if (!known) {
        checks_note(checks, "hyperthreads", FINDING_UNKNOWN, "the topology cannot be read");
    } else if (CPU_COUNT(&busy) == 0) {
        checks_note(checks, "hyperthreads", FINDING_OK,
                    "nothing else runs within the loop's cores");
    } else {
        checks_note(checks, "hyperthreads", FINDING_WARNING, "CPU %s shares a core with the loop",
                    cpus_text(&busy).text);
        checks_cure(checks, "isolate those too and leave them unused, or add nosmt " BOOT_ADVICE);
    }
}

static void check_interrupts(struct checks *checks)
{
    DIR *folder = checks_open_folder(checks, "/proc/irq");
    size_t known = 0, near = 0;
    for (const struct dirent *item; folder && (item = readdir(folder));) {
        cpu_set_t cpus;
        if (!isdigit((unsigned char)item->d_name[0]) ||
            !checks_read_cpus(checks, &cpus, "/proc/irq/%s/effective_affinity_list", item->d_name))
            continue;
        CPU_AND(&cpus, &cpus, &checks->cpus);
        known++;
        near += CPU_COUNT(&cpus) > 0;
    }
    if (folder)
        closedir(folder);
    if (known == 0) {
        checks_note(checks, "interrupts", FINDING_UNKNOWN, "/proc/irq cannot be read");
    } else if (near == 0) {
        checks_note(checks, "interrupts", FINDING_OK, "no device interrupts the loop's cores");
    } else {
        checks_note(checks, "interrupts", FINDING_WARNING, "%zu of %zu go to the loop's cores",
                    near, known);
        cpu_set_t online;
        checks_read_cpus(checks, &online, CPU_FOLDER "/online");
        cpu_set_t others = cpus_without(&online, &checks->cpus);
        checks_cure(checks, "stop irqbalance, add irqaffinity=%s " BOOT_ADVICE,
                    cpus_text(&others).text);
    }
}

static void check_governor(struct checks *checks)
{
    cpu_set_t slow;
    CPU_ZERO(&slow);
    struct line worst = {""};
    bool known = false;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &checks->cpus))
            continue;
        struct line governor =
            checks_read(checks, CPU_FOLDER "/cpu%d/cpufreq/scaling_governor", cpu);
        known |= *governor.text != '\0';
        if (*governor.text && strcmp(governor.text, "performance") != 0) {
            CPU_SET(cpu, &slow);
            worst = governor;
        }
    }
    if (!known) {
        checks_note(checks, "governor", FINDING_UNKNOWN, "this kernel does not set the frequency");
    } else if (CPU_COUNT(&slow) == 0) {
        checks_note(checks, "governor", FINDING_OK, "performance");
    } else {
        struct line list = cpus_text(&slow);
        checks_note(checks, "governor", FINDING_WARNING, "%s on CPU %s", worst.text, list.text);
        checks_cure(checks, "cpupower -c %s frequency-set -g performance", list.text);
    }
}

/* The longest that `cpu` may take to wake, in µs; -1 if it lists no idle states. */
static long wake_up_us(const struct checks *checks, int cpu)
{
    /* In this file of the kernel's, "0" allows any latency, and "n/a" allows none. */
    struct line bound =
        checks_read(checks, CPU_FOLDER "/cpu%d/power/pm_qos_resume_latency_us", cpu);
    long allowed = strtol(bound.text, NULL, 10), longest = -1;
    bool bounded = allowed > 0 || strcmp(bound.text, "n/a") == 0;
    for (int state = 0;; state++) {
        struct line latency =
            checks_read(checks, CPU_FOLDER "/cpu%d/cpuidle/state%d/latency", cpu, state);
        if (!*latency.text)
            return longest;
        struct line off =
            checks_read(checks, CPU_FOLDER "/cpu%d/cpuidle/state%d/disable", cpu, state);
        long us = strtol(latency.text, NULL, 10);
        if (*off.text == '1' || (bounded && us > allowed))
            us = 0;
        longest = us > longest ? us : longest;
    }
}

/* A loop may sleep on any sensor that it waits for, so all such sensors must be set to spin. */
static bool always_spins(const struct settings *settings)
{
    bool all = true;
    for (size_t i = 0; i < settings->sensor_count; i++) {
        const struct input_settings *input = settings_input(settings, i);
        all &= input->wait == INPUT_WAIT_SPIN || input->sync == INPUT_SYNC_LATEST;
    }
    return all;
}

static void check_idle_states(struct checks *checks)
{
    const struct settings *settings = checks->host->settings;
    cpu_set_t slow;
    CPU_ZERO(&slow);
    long longest = -1;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        long us = CPU_ISSET(cpu, &checks->cpus) ? wake_up_us(checks, cpu) : -1;
        if (us > WAKE_UP_US_MAX)
            CPU_SET(cpu, &slow);
        longest = us > longest ? us : longest;
    }
    if (settings && always_spins(settings)) {
        checks_note(checks, "idle_states", FINDING_OK, "the loop spins, so its core never sleeps");
    } else if (longest < 0) {
        checks_note(checks, "idle_states", FINDING_UNKNOWN, "this kernel lists none");
    } else if (longest <= WAKE_UP_US_MAX) {
        checks_note(checks, "idle_states", FINDING_OK, "waking takes up to %ld us", longest);
    } else {
        struct line list = cpus_text(&slow);
        checks_note(checks, "idle_states", FINDING_WARNING, "CPU %s can take %ld us to wake",
                    list.text, longest);
        checks_cure(checks, "cpupower -c %s idle-set -D %d, or set input.wait = \"spin\"%s",
                    list.text, WAKE_UP_US_MAX + 1,
                    settings && settings->sensor_count > 1 ? " for every sensor" : "");
    }
}

void examine_processors(struct checks *checks)
{
    check_isolation(checks);
    if (checks->pinned) {
        check_tick(checks);
        check_siblings(checks);
        check_interrupts(checks);
    }
    check_governor(checks);
    check_idle_states(checks);
}
