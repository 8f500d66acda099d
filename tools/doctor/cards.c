/* The driver, and whether each card is fit for a loop. */
#include "tools/doctor/checks.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "lib/stages/reconstruct.h"

#define PCI_FOLDER "/sys/bus/pci/devices"

enum { LEAST_CAPABILITY = 75 };

/* NVIDIA's display and 3D controllers, whatever driver they have. */
static size_t count_on_bus(const struct checks *checks)
{
    DIR *folder = checks_open_folder(checks, PCI_FOLDER);
    size_t count = 0;
    for (const struct dirent *item; folder && (item = readdir(folder));)
        count +=
            strcmp(checks_read(checks, PCI_FOLDER "/%s/vendor", item->d_name).text, "0x10de") ==
                0 &&
            strncmp(checks_read(checks, PCI_FOLDER "/%s/class", item->d_name).text, "0x03", 4) == 0;
    if (folder)
        closedir(folder);
    return count;
}

/* How many times the settings name a card from `first` to `last`. */
static size_t count_named(const struct settings *settings, int first, int last)
{
    size_t count = 0;
    for (struct setting setting = {0}; settings && settings_next(settings, &setting);) {
        if (setting.option->type != OPTION_DEVICES)
            continue;
        const struct device_list *devices = setting.field;
        for (size_t i = 0; i < devices->count; i++)
            count += !devices->items[i].host[0] && devices->items[i].kind == DEVICE_CUDA &&
                     devices->items[i].index >= first && devices->items[i].index <= last;
    }
    return count;
}

/*
 * Code from a newer toolkit runs if the driver has the same major version. But such a driver cannot
 * compile the toolkit's PTX, which a card newer than the build depends on.
 */
static void check_versions(struct checks *checks, const char *version, const struct card *card)
{
    int cuda = card->driver_version, toolkit = card->toolkit_version;
    char driver[sizeof(struct line) + 64];
    snprintf(driver, sizeof driver, "NVIDIA %s%sfor CUDA up to %d.%d", version,
             *version ? ", " : "", cuda / 1000, cuda % 1000 / 10);
    if (toolkit <= cuda) {
        checks_note(checks, "driver", FINDING_OK, "%s", driver);
        return;
    }
    checks_note(checks, "driver", FINDING_WARNING,
                "%s, but aortc was built with %d.%d, so some kernels may not load", driver,
                toolkit / 1000, toolkit % 1000 / 10);
    checks_cure(checks, "update the driver, or build aortc with a toolkit that is no newer");
}

/*
 * CUDA makes the device files through a setuid helper, which a service may not be allowed to run.
 */
static bool has_device_files(const struct checks *checks)
{
    struct stat status;
    return stat(checks_path(checks, "/dev/nvidiactl").text, &status) == 0 &&
           stat(checks_path(checks, "/dev/nvidia-uvm").text, &status) == 0;
}

static void check_driver(struct checks *checks)
{
    const struct host *host = checks->host;
    struct line version = checks_read(checks, "/sys/module/nvidia/version");
    bool needed = count_named(host->settings, (int)host->card_count, INT_MAX) > 0;
    enum finding_level level = needed ? FINDING_ERROR : FINDING_WARNING;
    if (host->card_count > 0 && needed) {
        checks_note(checks, "driver", level, "the settings name a card beyond cuda:%zu, the last",
                    host->card_count - 1);
        checks_cure(checks, "see 'aortc devices' and CUDA_VISIBLE_DEVICES");
    } else if (host->card_count > 0) {
        check_versions(checks, version.text, &host->cards[0]);
    } else if (*version.text && !has_device_files(checks)) {
        checks_note(checks, "driver", level,
                    "NVIDIA %s is loaded, but its files in /dev are missing, and %s", version.text,
                    host->no_cards);
        checks_cure(checks, "install nvidia-modprobe, which makes them when the service starts");
    } else if (*version.text) {
        checks_note(checks, "driver", level, "NVIDIA %s is loaded, but %s", version.text,
                    host->no_cards);
        checks_cure(checks, "build aortc with a CUDA toolkit that is no newer than the driver");
    } else if (count_on_bus(checks) > 0) {
        checks_note(checks, "driver", level,
                    "there is an NVIDIA card, but its driver is not loaded");
        checks_cure(checks, "install NVIDIA's driver in place of nouveau, and reboot");
    } else if (needed) {
        checks_note(checks, "driver", level, "the settings name a card, and there is none");
        checks_cure(checks, "set devices = [\"cpu\"], or leave it out");
    } else {
        checks_note(checks, "driver", FINDING_OK, "there is no NVIDIA card; loops run on the CPU");
    }
}

/* The name of one card's check, such as "cuda:0.numa". */
static struct line card_check(size_t index, const char *subject)
{
    struct line name;
    snprintf(name.text, sizeof name.text, "cuda:%zu.%s", index, subject);
    return name;
}

static void check_model(struct checks *checks, const char *check, const struct card *card)
{
    if (card->major * 10 + card->minor < LEAST_CAPABILITY) {
        checks_note(checks, check, FINDING_WARNING, "%s has compute capability %d.%d", card->model,
                    card->major, card->minor);
        checks_cure(checks, "use a card of capability 7.5 or later");
    } else if (card->limits_kernel_time) {
        checks_note(checks, check, FINDING_WARNING,
                    "%s limits a kernel's time, which rules out the resident engine", card->model);
        checks_cure(checks, "drive the display from another card");
    } else {
        checks_note(checks, check, FINDING_OK, "%s", card->model);
    }
}

static void check_users(struct checks *checks, const char *check, const struct card *card)
{
    if (card->other_processes < 0) {
        checks_note(checks, check, FINDING_UNKNOWN, "the driver does not say who uses it");
    } else if (card->other_processes == 0) {
        checks_note(checks, check, FINDING_OK, "nothing else computes on it");
    } else {
        checks_note(checks, check, FINDING_WARNING, "other processes compute on it: %d",
                    card->other_processes);
        checks_cure(checks,
                    "unless that is the loop itself, move them (nvidia-smi lists them); loops that "
                    "share a card belong in one daemon: aortcd A.cfg B.cfg");
    }
}

static void check_node(struct checks *checks, const char *check, const char *address)
{
    struct line node = checks_read(checks, PCI_FOLDER "/%s/numa_node", address);
    cpu_set_t local;
    if (!*node.text || !checks_read_cpus(checks, &local, PCI_FOLDER "/%s/local_cpulist", address)) {
        checks_note(checks, check, FINDING_UNKNOWN, "its place on the bus cannot be read");
        return;
    }
    cpu_set_t far = cpus_without(&checks->cpus, &local);
    /* With cards on several nodes, each needs only one of the loop's threads beside it. */
    bool near = checks->pinned ? !CPU_EQUAL(&far, &checks->cpus) : CPU_COUNT(&far) == 0;
    if (*node.text == '-') {
        checks_note(checks, check, FINDING_OK, "it belongs to no one node");
    } else if (near) {
        checks_note(checks, check, FINDING_OK, "node %s, beside CPU %s", node.text,
                    cpus_text(&local).text);
    } else {
        checks_note(checks, check, FINDING_WARNING, "it is on node %s, and CPU %s on another",
                    node.text, cpus_text(&far).text);
        checks_cure(checks, "choose its thread's entry in realtime.cpus from %s",
                    cpus_text(&local).text);
    }
}

static void check_link(struct checks *checks, const char *check, const char *address)
{
    long lanes =
        strtol(checks_read(checks, PCI_FOLDER "/%s/current_link_width", address).text, NULL, 10);
    long most =
        strtol(checks_read(checks, PCI_FOLDER "/%s/max_link_width", address).text, NULL, 10);
    if (lanes <= 0 || most <= 0) {
        checks_note(checks, check, FINDING_UNKNOWN, "its PCIe link cannot be read");
    } else if (lanes >= most) {
        checks_note(checks, check, FINDING_OK, "%ld PCIe lanes", lanes);
    } else {
        checks_note(checks, check, FINDING_WARNING, "it has %ld of its %ld PCIe lanes", lanes,
                    most);
        checks_cure(checks, "move it to a slot with all the lanes");
    }
}

void examine_cards(struct checks *checks)
{
    const struct host *host = checks->host;
    check_driver(checks);
    bool chosen =
        host->settings && PART_SETTINGS(host->settings, reconstruct)->multiply.devices.count;
    for (size_t index = 0; index < host->card_count; index++) {
        if (chosen && count_named(host->settings, (int)index, (int)index) == 0)
            continue;
        const struct card *card = &host->cards[index];
        check_model(checks, card_check(index, "model").text, card);
        check_users(checks, card_check(index, "users").text, card);
        check_node(checks, card_check(index, "numa").text, card->pci_address);
        check_link(checks, card_check(index, "link").text, card->pci_address);
    }
}
