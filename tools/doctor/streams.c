/* Where the streams live. */
#include "tools/doctor/checks.h"

#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <mntent.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/memory.h"
#include "shm/directory.h"

enum { FREE_MB_MIN = 16 };

static bool is_within(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
}

/* Of several mounts on one point, the last is on top. */
static struct line file_system_of(const struct checks *checks, const char *path)
{
    struct line type = {""};
    FILE *mounts = checks_open(checks, "/proc/self/mounts");
    struct mntent mount;
    char text[2 * PATH_MAX];
    size_t longest = 0;
    while (mounts && getmntent_r(mounts, &mount, text, sizeof text)) {
        if (strlen(mount.mnt_dir) < longest || !is_within(path, mount.mnt_dir))
            continue;
        longest = strlen(mount.mnt_dir);
        snprintf(type.text, sizeof type.text, "%s", mount.mnt_type);
    }
    if (mounts)
        fclose(mounts);
    return type;
}

/* `real` is a path that begins with the host's root, and has its links resolved. */
static const char *without_root(const struct checks *checks, const char *real)
{
    return real + (is_within(real, checks->host->root) ? strlen(checks->host->root) : 0);
}

static void check_memory(struct checks *checks, const char *directory, const char *real)
{
    const char *check = "stream_memory";
    struct line type = file_system_of(checks, without_root(checks, real));
    struct statvfs space;
    if (!*type.text) {
        checks_note(checks, check, FINDING_UNKNOWN, "the mounts cannot be read");
    } else if (strcmp(type.text, "tmpfs") != 0 && strcmp(type.text, "ramfs") != 0) {
        checks_note(checks, check, FINDING_WARNING,
                    "%s is on %s, so writing a frame can wait for the disk", directory, type.text);
        checks_cure(
            checks,
            "mount a tmpfs on /milk/shm, for the group of the loop's users and with mode 2770");
    } else if (statvfs(real, &space) == 0 && space.f_blocks > 0 &&
               (double)space.f_bavail * (double)space.f_frsize < FREE_MB_MIN * 1e6) {
        checks_note(checks, check, FINDING_WARNING, "%s is nearly full", directory);
        checks_cure(checks, "remove streams that are not used, or mount it with a larger size=");
    } else {
        checks_note(checks, check, FINDING_OK, "%s is on %s", directory, type.text);
    }
}

/* The first stream in `folder` that only its link's owner can open, or an empty name. */
static struct stream_name find_protected_link(const char *folder)
{
    struct stream_name *names = NULL, found = {""};
    size_t count = 0;
    char path[PATH_MAX];
    stream_list(folder, &names, &count, NULL);
    for (size_t i = 0; i < count && !*found.text; i++)
        if (stream_path(path, folder, names[i].text, NULL) == 0 && stream_link_is_protected(path))
            found = names[i];
    free(names);
    return found;
}

/* cacao names a loop's streams by links, and the service runs as another user than cacao. */
static void check_links(struct checks *checks, const char *directory, const char *real, mode_t mode)
{
    const char *check = "stream_links";
    struct line protection = checks_read(checks, "/proc/sys/fs/protected_symlinks");
    if (!(mode & S_ISVTX && mode & S_IWOTH) || *protection.text == '0') {
        checks_note(checks, check, FINDING_OK, "other users' links can be followed");
        return;
    }
    /*
     * On older kernels only root may read fs.protected_symlinks. Distributions switch it on, so it
     * is taken to be on if it cannot be read.
     */
    struct stream_name link = find_protected_link(real);
    checks_note(checks, check, FINDING_WARNING,
                "%s has mode 1777, where fs.protected_symlinks%s lets only its owner follow a "
                "linked stream%s%s",
                directory, *protection.text ? "" : ", if it is on,", *link.text ? ", such as " : "",
                link.text);
    checks_cure(checks, "keep the streams in a folder of the loop's group, with mode 2770");
}

static void read_remove_ipc(const char *path, bool *removes)
{
    static const char *const off[] = {"no", "n", "false", "f", "off", "0"};
    FILE *file = fopen(path, "re");
    char line[256], value[16];
    while (file && fgets(line, sizeof line, file)) {
        if (sscanf(line, " RemoveIPC = %15s", value) != 1)
            continue;
        *removes = true;
        for (size_t i = 0; i < COUNT_OF(off); i++)
            *removes = *removes && strcasecmp(value, off[i]) != 0;
    }
    if (file)
        fclose(file);
}

/* Whether logind runs with RemoveIPC, which is its default. The last file to set it decides. */
static bool logind_removes_ipc(const struct checks *checks)
{
    static const char *const patterns[] = {"/etc/systemd/logind.conf",
                                           "/usr/lib/systemd/logind.conf.d/*.conf",
                                           "/etc/systemd/logind.conf.d/*.conf"};
    if (access(checks_path(checks, "/run/systemd/system").text, F_OK) < 0)
        return false;
    bool removes = true;
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        glob_t found = {0};
        glob(checks_path(checks, patterns[i]).text, 0, NULL, &found);
        for (size_t k = 0; k < found.gl_pathc; k++)
            read_remove_ipc(found.gl_pathv[k], &removes);
        globfree(&found);
    }
    return removes;
}

static void check_logout(struct checks *checks, const char *directory, const char *real)
{
    const char *check = "stream_logout";
    if (is_within(without_root(checks, real), "/dev/shm") && logind_removes_ipc(checks)) {
        checks_note(checks, check, FINDING_WARNING,
                    "%s is in /dev/shm, where logind deletes a user's streams at logout",
                    directory);
        checks_cure(
            checks,
            "mount a tmpfs on /milk/shm for them, or set RemoveIPC=no in /etc/systemd/logind.conf");
    } else {
        checks_note(checks, check, FINDING_OK, "streams outlast a logout");
    }
}

void examine_streams(struct checks *checks)
{
    const char *check = "stream_directory";
    const struct settings *settings = checks->host->settings;
    const char *directory = stream_directory(settings ? settings->streams.directory : NULL);
    char path[PATH_MAX], real[PATH_MAX];
    snprintf(path, sizeof path, "%s%s/", checks->host->root, directory);
    struct stat status;
    if (!realpath(path, real) || stat(real, &status) < 0 || access(real, W_OK | X_OK) < 0) {
        checks_note(checks, check, FINDING_ERROR, "%s: %s", directory, strerror(errno));
        checks_cure(checks, "make it, and let the loop's user and the camera's write in it");
        return;
    }
    if (status.st_mode & S_IWOTH && !(status.st_mode & S_ISVTX)) {
        checks_note(checks, check, FINDING_WARNING,
                    "any user can replace the mirror's stream in %s", directory);
        checks_cure(checks, "give it to the group of the loop's users, with mode 2770");
    } else {
        checks_note(checks, check, FINDING_OK, "%s", directory);
    }
    check_memory(checks, directory, real);
    check_links(checks, directory, real, status.st_mode);
    check_logout(checks, directory, real);
}
