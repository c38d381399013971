#include "libclient/image/descriptors/locks.h"

#include "libclient/image/sharing.h"
#include "proto/base/clock.h"
#include "proto/base/maps.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#define NAP (5 * MILLISECOND)
#define NAPS_MAX 6000

struct saved_lock {
    struct saved_lock *next;
    int command; /* F_SETLK, F_OFD_SETLK, or 0 for flock() */
    struct flock range;
};

/* A line is "lock: 1: POSIX ADVISORY WRITE pid device:inode start end". */
int locks_save(struct draft *draft, struct descriptor *descriptor, char *info)
{
    for (char *line; (line = next_line(&info));) {
        char kind[16], access[16], start[24], end[24];
        if (sscanf(line, "lock: %*s %15s %*s %15s %*s %*s %23s %23s", kind, access, start, end) != 4)
            continue;
        if (strcmp(kind, "LEASE") == 0)
            return descriptor_refuse(draft, descriptor, "a file with a lease");
        struct saved_lock *lock = draft_keep(draft, sizeof(*lock));
        if (!lock)
            return -ENOMEM;
        lock->command = strcmp(kind, "POSIX") == 0 ? F_SETLK : strcmp(kind, "OFDLCK") == 0 ? F_OFD_SETLK : 0;
        lock->range.l_type = strcmp(access, "WRITE") == 0 ? F_WRLCK : F_RDLCK;
        lock->range.l_start = strtoll(start, NULL, 10);
        lock->range.l_len = strcmp(end, "EOF") == 0 ? 0 : strtoll(end, NULL, 10) - lock->range.l_start + 1;
        lock->next = descriptor->locks;
        descriptor->locks = lock;
    }
    return 0;
}

static int take(int fd, const struct saved_lock *lock)
{
    return lock->command ? fcntl(fd, lock->command, &lock->range)
                         : flock(fd, LOCK_NB | (lock->range.l_type == F_WRLCK ? LOCK_EX : LOCK_SH));
}

int locks_restore(const struct descriptor *descriptor, struct reason *why)
{
    int naps = is_moving ? NAPS_MAX : 0; /* the old process is being killed */
    for (const struct saved_lock *lock = descriptor->locks; lock; lock = lock->next)
        for (; take(descriptor->fd, lock) < 0; clock_nap(NAP))
            if ((errno != EAGAIN && errno != EACCES) || naps-- == 0)
                return fail_errno(why, "cannot lock %s again", descriptor->name);
    return 0;
}
