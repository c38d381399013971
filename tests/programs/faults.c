/* Preloaded into `belay` and ckptd: counts their writes, syncs, renames and removals within $FAULT_DIRECTORY
 * while the file "armed" exists. The one whose number is in that file fails, with $FAULT_ERRNO or by SIGKILL
 * if that is 0, and makes the file "struck". If it is -1, the call only waits until that is gone. With
 * $FAULT_SYNC_MS, each fdatasync() takes that much longer. */
#undef _FORTIFY_SOURCE

#include "tests/programs/armed.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define PACK_WRITES_COUNTED 2 /* of hundreds that are alike */

static bool strikes(const char *path)
{
    const char *directory = getenv("FAULT_DIRECTORY"), *number = getenv("FAULT_ERRNO");
    bool is_ours = strncmp(program_invocation_short_name, "belay", 5) == 0;
    bool is_due = is_ours && directory && number && strstr(path, directory) == path && armed_event_is_due();
    if (is_due && (close(creat("struck", 0600)), (errno = (int)strtol(number, NULL, 10)) == 0))
        kill(getpid(), SIGKILL);
    bool holds = is_due && errno < 0;
    while (holds && access("struck", F_OK) == 0)
        usleep(2000);
    return is_due && !holds;
}

static bool strikes_fd(int fd)
{
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof(path) - 1) > 0 && strikes(path);
}

WRAPPER ssize_t write(int fd, const void *bytes, size_t length)
{
    return strikes_fd(fd) ? -1 : syscall(SYS_write, fd, bytes, length);
}

WRAPPER ssize_t pwrite(int fd, const void *bytes, size_t length, off_t offset)
{
    static _Atomic int count;
    count = offset <= 16 ? 0 : count + 1;
    return count < PACK_WRITES_COUNTED && strikes_fd(fd) ? -1
                                                         : syscall(SYS_pwrite64, fd, bytes, length, offset);
}

WRAPPER int fsync(int fd)
{
    return strikes_fd(fd) ? -1 : (int)syscall(SYS_fsync, fd);
}

WRAPPER int fdatasync(int fd)
{
    const char *delay = getenv("FAULT_SYNC_MS");
    if (delay)
        usleep((useconds_t)strtol(delay, NULL, 10) * 1000);
    return strikes_fd(fd) ? -1 : (int)syscall(SYS_fdatasync, fd);
}

WRAPPER ssize_t pwritev(int fd, const struct iovec *pieces, int count, off_t offset)
{
    return strikes_fd(fd) ? -1 : syscall(SYS_pwritev, fd, pieces, count, offset, 0);
}

WRAPPER int ftruncate(int fd, off_t length)
{
    return strikes_fd(fd) ? -1 : (int)syscall(SYS_ftruncate, fd, length);
}

WRAPPER int renameat2(int from_at, const char *from, int to_at, const char *to, unsigned flags)
{
    return strikes(from) ? -1 : (int)syscall(SYS_renameat2, from_at, from, to_at, to, flags);
}

WRAPPER int rename(const char *from, const char *to)
{
    return strikes(from) ? -1 : (int)syscall(SYS_rename, from, to);
}

WRAPPER int unlink(const char *path)
{
    return strikes(path) ? -1 : (int)syscall(SYS_unlink, path);
}

WRAPPER int unlinkat(int directory, const char *name, int flags)
{
    return strikes_fd(directory) ? -1 : (int)syscall(SYS_unlinkat, directory, name, flags);
}
