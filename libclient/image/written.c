/* The fortified forms are inline definitions of the functions below. */
#undef _FORTIFY_SOURCE

#include "libclient/image/written.h"

#include "libclient/core/layer.h"
#include "libclient/core/next.h"
#include "proto/base/maps.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Each costs a checkpoint a stat() while the job is paused. */
#define FILES_MAX 256

/* No lock, since open() may be called in a signal handler. A race can only lose an entry. */
static struct entry {
    _Atomic ino_t inode; /* 0 while `path` is being written */
    dev_t device;
    uint64_t last_use;
    uint64_t first_size;
    int flags; /* of all its openings */
} entries[FILES_MAX];
static char paths[FILES_MAX][PATH_MAX];
static _Atomic uint64_t uses;
static bool is_restoring;

static void note(int fd, int flags)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink == 0)
        return;
    struct entry *entry = entries;
    for (struct entry *other = entries; other < entries + FILES_MAX; other++) {
        bool is_same = other->inode == status.st_ino && other->device == status.st_dev;
        entry = is_same || other->last_use < entry->last_use ? other : entry;
        if (is_same)
            break;
    }
    if (entry->inode != status.st_ino || entry->device != status.st_dev) {
        entry->first_size = (uint64_t)status.st_size;
        entry->flags = 0;
    }
    entry->flags |= flags;
    entry->last_use = ++uses;
    entry->inode = 0;
    char link[32];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, paths[entry - entries], PATH_MAX - 1);
    paths[entry - entries][length > 0 ? length : 0] = '\0';
    entry->device = status.st_dev;
    entry->inode = status.st_ino;
    belay_layer_note_file(
        &(struct layer_file){paths[entry - entries], status.st_ino, (uint64_t)status.st_size, flags});
}

void written_note_all(void)
{
    for (const struct entry *entry = entries; entry < entries + FILES_MAX; entry++)
        if (entry->inode != 0)
            belay_layer_note_file(
                &(struct layer_file){paths[entry - entries], entry->inode, entry->first_size, entry->flags});
}

void written_set_restoring(bool value)
{
    is_restoring = value;
}

static int noted(int fd, int flags)
{
    int saved_errno = errno;
    if (fd >= 0 && (flags & O_ACCMODE) != O_RDONLY && !is_restoring)
        note(fd, flags);
    errno = saved_errno;
    return fd;
}

static FILE *noted_stream(FILE *stream, const char *mode)
{
    if (stream && strpbrk(mode, "wa+"))
        noted(fileno(stream), O_WRONLY | (mode[0] == 'a' ? O_APPEND : mode[0] == 'w' ? O_TRUNC : 0));
    return stream;
}

int written_save(struct draft *draft)
{
    int error = 0;
    for (size_t i = 0; i < FILES_MAX && error == 0; i++) {
        struct stat status;
        if (entries[i].inode != 0 && !starts_with(paths[i], "/proc/") && !starts_with(paths[i], "/sys/") &&
            stat(paths[i], &status) == 0 && S_ISREG(status.st_mode))
            error = draft_add_file(draft, paths[i], &status, FILE_WRITTEN | FILE_CLOSED, NULL);
    }
    return error;
}

#define MODE_AFTER(flags)                                                                             \
    ({                                                                                                \
        va_list list;                                                                                 \
        va_start(list, flags);                                                                        \
        mode_t mode = (flags)&O_CREAT || ((flags)&O_TMPFILE) == O_TMPFILE ? va_arg(list, mode_t) : 0; \
        va_end(list);                                                                                 \
        mode;                                                                                         \
    })

EXPORT int open(const char *path, int flags, ...)
{
    return noted(NEXT(open)(path, flags, MODE_AFTER(flags)), flags);
}

EXPORT int openat(int directory, const char *path, int flags, ...)
{
    return noted(NEXT(openat)(directory, path, flags, MODE_AFTER(flags)), flags);
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
    return noted_stream(NEXT(fopen)(path, mode), mode);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): what fortified programs call with flags that are no constant */
int __open_2(const char *path, int flags);
int __openat_2(int directory, const char *path, int flags);

EXPORT int __open_2(const char *path, int flags)
{
    return noted(NEXT(__open_2)(path, flags), flags);
}

EXPORT int __openat_2(int directory, const char *path, int flags)
{
    return noted(NEXT(__openat_2)(directory, path, flags), flags);
}

EXPORT __typeof__(__open_2) __open64_2 __attribute__((alias("__open_2")));
EXPORT __typeof__(__openat_2) __openat64_2 __attribute__((alias("__openat_2")));
/* NOLINTEND(bugprone-reserved-identifier) */

EXPORT __typeof__(open) open64 __attribute__((alias("open")));
EXPORT __typeof__(openat) openat64 __attribute__((alias("openat")));
EXPORT __typeof__(fopen) fopen64 __attribute__((alias("fopen")));

/* Looked up now, since the service thread must not enter the dynamic linker. */
__attribute__((constructor)) static void start(void)
{
    int saved_errno = errno;
    open("", O_RDONLY);
    __open_2("", O_RDONLY);
    errno = saved_errno;
}
