#include "ckptd/files/record/places.h"

#include "ckptd/files/log/format.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"
#include "proto/base/maps.h"
#include "proto/files/file_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

#define LINKS_MAX 40 /* as in Linux */
#define ZFS_SUPER_MAGIC 0x2fc12fc1
#define LUSTRE_MAGIC 0x0bd00bd0
#define GPFS_MAGIC 0x47504653
#define CEPH_MAGIC 0x00c36400
#define MQUEUE_MAGIC 0x19800202

struct job_places job_places;

static char temporary[4][PATH_MAX];
static struct {
    uint64_t device;
    bool is_on_network;
    bool is_hosts_own; /* it stands in for a bucket, so a restart may find no file here */
} store;
static _Atomic uint32_t moves;

enum storage {
    STORAGE_NONE,
    STORAGE_MEMORY,
    STORAGE_DISK,
    STORAGE_NETWORK, /* or unknown */
};

static enum storage storage_of(long file_system)
{
    switch (file_system) {
    case PROC_SUPER_MAGIC:
    case SYSFS_MAGIC:
    case CGROUP_SUPER_MAGIC:
    case CGROUP2_SUPER_MAGIC:
    case DEVPTS_SUPER_MAGIC:
    case DEBUGFS_MAGIC:
    case TRACEFS_MAGIC:
    case SELINUX_MAGIC:
    case HUGETLBFS_MAGIC:
    case MQUEUE_MAGIC:
        return STORAGE_NONE;
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
        return STORAGE_MEMORY;
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
    case F2FS_SUPER_MAGIC:
    case ZFS_SUPER_MAGIC:
    case OVERLAYFS_SUPER_MAGIC:
        return STORAGE_DISK;
    default:
        return STORAGE_NETWORK;
    }
}

bool place_is_coherent(const char *directory)
{
    struct statfs system;
    return statfs(directory, &system) == 0 &&
           (storage_of(system.f_type) != STORAGE_NETWORK || system.f_type == LUSTRE_MAGIC ||
            system.f_type == GPFS_MAGIC || system.f_type == CEPH_MAGIC);
}

void places_init(const struct job_places *places)
{
    job_places = *places;
    const char *const given[] = {getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"};
    for (size_t i = 0; i < ARRAY_LENGTH(temporary); i++)
        if (!given[i] || !realpath(given[i], temporary[i]))
            copy_text(temporary[i], PATH_MAX, given[i] && given[i][0] == '/' ? given[i] : "/tmp");
    char path[PATH_MAX];
    struct file_facts facts;
    struct statfs system = {0};
    copy_text(path, sizeof(path), places->directory);
    while (statfs(path, &system) < 0 && strrchr(path, '/') > path)
        *strrchr(path, '/') = '\0';
    file_look(path, 0, &facts);
    store.device = facts.device;
    store.is_on_network = storage_of(system.f_type) == STORAGE_NETWORK;
    store.is_hosts_own = store_bucket_of(places->directory) && !store.is_on_network;
}

bool place_outlasts_log(const struct place *place)
{
    return store.is_hosts_own && place->kind == PLACE_SHARED && place->is_on_network;
}

static bool is_belays_own(const char *path)
{
    const char *rest = path_within(path, job_places.directory), *kept = strstr(path, "/" KEPT_ELSEWHERE);
    return (rest && (path_within(rest, "/" UNDO_DIRECTORY) || path_within(rest, "/" DISPLACED_DIRECTORY))) ||
           (kept && strspn(kept + strlen("/" KEPT_ELSEWHERE), "0123456789abcdef") == 16);
}

/* A job that lives in a temporary directory, with its checkpoints, does not outlast that anyway. */
static bool is_temporary(const char *path)
{
    const char *root = job_places.homes->root;
    for (size_t i = 0; i < ARRAY_LENGTH(temporary); i++) {
        const char *below = path_within(root, temporary[i]);
        const char *own = !below ? NULL : *below != '\0' ? root : job_places.home;
        if (path_within(path, temporary[i]) && !(own && path_within(path, own)))
            return true;
    }
    return false;
}

static enum place_kind kind_of(const struct place *place, enum storage storage)
{
    char room[PATH_MAX];
    if (storage == STORAGE_NONE || is_belays_own(place->path))
        return PLACE_IGNORED;
    if (homes_translate(job_places.homes, place->path, room) == room)
        return PLACE_FORMER;
    if (storage == STORAGE_NETWORK)
        return PLACE_SHARED;
    /* With its checkpoints on a node's own disk, a job's home is as sure to be there as they are. */
    bool is_beside_store =
        place->parent.device == store.device ||
        (storage == STORAGE_DISK && !store.is_on_network && path_within(place->path, job_places.home));
    return is_beside_store && !store.is_hosts_own && !is_temporary(place->path) ? PLACE_SHARED
                                                                                : PLACE_SCRATCH;
}

static bool find_directory(struct finder *finder, const char *given, struct file_facts *facts)
{
    uint32_t moves_now = moves;
    if (file_look(given, 0, facts) < 0 || !S_ISDIR(facts->state.mode))
        return false;
    if (finder->moves == moves_now && is_same_file(facts, &finder->facts) &&
        strcmp(given, finder->given) == 0)
        return true;
    char link[DESCRIPTOR_PATH_MAX];
    struct statfs system;
    int fd = open(given, O_PATH | O_DIRECTORY | O_CLOEXEC);
    descriptor_path(fd, link);
    ssize_t length = fd < 0 || fstatfs(fd, &system) < 0 ? -1 : readlink(link, finder->found, PATH_MAX - 1);
    close_fd(&fd);
    finder->given[0] = '\0';
    if (length <= 0)
        return false;
    finder->found[length > 1 ? length : 0] = '\0';
    copy_text(finder->given, PATH_MAX, given);
    finder->facts = *facts;
    finder->moves = moves_now;
    finder->file_system = system.f_type;
    return true;
}

/* It changes `path`. The place is PLACE_IGNORED so far. */
static void find_name(struct finder *finder, char path[PATH_MAX], struct place *place)
{
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    if ((ends_with(path, "/.") || ends_with(path, "/..")) && realpath(path, place->path))
        copy_text(path, PATH_MAX, place->path);
    char *slash = strrchr(path, '/');
    if (!slash || slash[1] == '\0')
        return;
    *slash = '\0';
    if (!find_directory(finder, slash == path ? "/" : path, &place->parent) ||
        snprintf(place->path, PATH_MAX, "%s/%s", finder->found, slash + 1) >= PATH_MAX ||
        file_look(place->path, AT_SYMLINK_NOFOLLOW, &place->file) < 0)
        return;
    place->name = strrchr(place->path, '/') + 1;
    place->is_on_network = storage_of(finder->file_system) == STORAGE_NETWORK;
    place->kind = kind_of(place, storage_of(finder->file_system));
    copy_text(place->handle, PATH_MAX, place->path);
}

static int find_descriptor(struct finder *finder, const char *link, struct place *place)
{
    struct file_facts file;
    char path[PATH_MAX];
    int error = file_look(link, 0, &file);
    ssize_t length =
        S_ISREG(file.state.mode) || S_ISDIR(file.state.mode) ? readlink(link, path, PATH_MAX - 1) : 0;
    if (error < 0 || length <= 0)
        return length < 0 ? -errno : error;
    path[length] = '\0';
    find_name(finder, path, place);
    if (!is_same_file(&file, &place->file) && (length = readlink(link, path, PATH_MAX - 1)) > 0) {
        path[length] = '\0';
        path[ends_with(path, " (deleted)") ? length - (ssize_t)strlen(" (deleted)") : length] = '\0';
        /* Its directory may have gone as well. */
        place->kind = PLACE_SHARED;
        place->name = strrchr(strcpy(place->path, path), '/') + 1; // NOLINT(*.strcpy): they are of one size
        find_name(finder, path, place);
    }
    place->is_detached = !is_same_file(&file, &place->file) || is_removed_on_nfs(place->path);
    place->file = file;
    copy_text(place->handle, PATH_MAX, link);
    return 0;
}

/* Returns whether it is a descriptor's link. */
static bool name_thread(char path[PATH_MAX], pid_t thread)
{
    static const char *const aliases[][2] = {
        {"/proc/self", ""}, {"/proc/thread-self", ""}, {"/dev/fd", "/fd"}};
    char rest[PATH_MAX];
    for (size_t i = 0; i < ARRAY_LENGTH(aliases); i++) {
        if (!path_within(path, aliases[i][0]))
            continue;
        copy_text(rest, sizeof(rest), path + strlen(aliases[i][0]));
        snprintf(path, PATH_MAX, "/proc/%d%s%s", thread, aliases[i][1], rest);
    }
    const char *fd = starts_with(path, "/proc/") ? strstr(path, "/fd/") : NULL;
    return fd && !strchr(fd + strlen("/fd/"), '/');
}

int place_find(struct finder *finder, pid_t thread, const char *given, bool follows, struct place *place)
{
    char path[PATH_MAX], target[PATH_MAX];
    copy_text(path, sizeof(path), given);
    for (int links = 0; links < LINKS_MAX; links++) {
        memset(place, 0, offsetof(struct place, path) + 1);
        bool is_descriptor = name_thread(path, thread);
        place->has_followed = links > 0 || is_descriptor;
        if (is_descriptor)
            return find_descriptor(finder, path, place);
        find_name(finder, path, place);
        ssize_t length =
            follows && S_ISLNK(place->file.state.mode) ? readlink(place->path, target, PATH_MAX - 1) : -1;
        if (length < 0)
            return 0;
        snprintf(path, sizeof(path), "%.*s%.*s", target[0] == '/' ? 0 : (int)(place->name - place->path),
                 place->path, (int)length, target);
    }
    place->kind = PLACE_IGNORED;
    return 0;
}

void place_parent(const struct place *place, char parent[PATH_MAX])
{
    snprintf(parent, PATH_MAX, "%.*s", (int)max_u64((uint64_t)(place->name - place->path) - 1, 1),
             place->path);
}

void places_note_move(void)
{
    moves++;
}

bool place_find_other_name(struct finder *finder, const struct place *place, struct place *named)
{
    char path[PATH_MAX];
    struct stat status;
    copy_text(path, sizeof(path), place->path);
    return stat(place->handle, &status) == 0 && find_other_name(path, &status) &&
           place_find(finder, 0, path, false, named) == 0 && is_same_file(&place->file, &named->file);
}

bool thread_is_dying(pid_t thread)
{
    char path[32], text[512];
    snprintf(path, sizeof(path), "/proc/%d/statm", thread);
    return read_text_file(path, text, sizeof(text)) <= 0 ||
           starts_with(text, "0 "); /* it has no memory left */
}
