#include "libclient/image/files/desk.h"

#include "libclient/image/ids/proc_paths.h"
#include "libclient/image/x86_64/marked_call.h"
#include "proto/base/clock.h"
#include "proto/base/environment.h"
#include "proto/base/io.h"
#include "proto/base/maps.h"
#include "proto/base/proc.h"
#include "proto/base/raw_syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define LOOK_EVERY (100 * MILLISECOND) /* at whether the other side lives */
#define SEARCHES_MAX 8

struct watch_board *board;
struct watch_desk *desk;
pid_t attached_pid;
static uint32_t rank;
static bool is_filtered; /* as far as it can be */

static bool read_memory(const struct caller *caller, void *target, uint64_t address, size_t length)
{
    (void)caller;
    return address != 0 && memcpy(target, (const void *)address, length);
}

static bool read_path(const struct caller *caller, char path[PATH_MAX], uint64_t address)
{
    (void)caller;
    return memccpy(path, (const void *)address, '\0', PATH_MAX);
}

static bool find_directory(const struct caller *caller, int at, char path[PATH_MAX])
{
    (void)caller;
    if (at == AT_FDCWD) {
        if (raw_syscall(SYS_getcwd, (long)path, PATH_MAX, 0) < 0) /* it has been removed */
            copy_text(path, PATH_MAX, "/proc/self/cwd");
        return true;
    }
    char link[DESCRIPTOR_PATH_MAX];
    descriptor_path(at, link);
    long length = raw_syscall(SYS_readlink, (long)link, (long)path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
    if (path[0] != '/') /* the call will fail */
        copy_text(path, PATH_MAX, link);
    return true;
}

const struct caller this_process = {read_memory, read_path, find_directory};

/* ckptd adopts orphans, so it is an ancestor of all that the job starts. */
static int search_ancestors(void)
{
    char path[64], text[512];
    for (pid_t pid = (pid_t)raw_syscall(SYS_getppid, 0, 0, 0); pid > 0;
         pid = (pid_t)proc_stat_field(text, 4)) {
        snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, WATCH_FD);
        long length = raw_syscall(SYS_readlink, (long)path, (long)text, sizeof(text) - 1);
        text[length > 0 ? length : 0] = '\0';
        if (starts_with(text, "/memfd:" WATCH_NAME " "))
            return (int)raw_syscall(SYS_open, (long)path, O_RDWR | O_CLOEXEC, 0);
        snprintf(path, sizeof(path), REAL_PROC "%d/stat", pid);
        if (read_text_file(path, text, sizeof(text)) <= 0)
            break;
    }
    return -ESRCH;
}

/* An ancestor that ends meanwhile breaks the search off, and then its children have another parent. That
 * cannot be told from the top of the tree, since the kernel may give 0 as its parent. */
static int open_board(void)
{
    int fd = -ESRCH;
    for (int i = 0; i < SEARCHES_MAX && fd == -ESRCH; i++)
        fd = search_ancestors();
    return fd;
}

static void *map(void *address, size_t length, int fd, size_t offset)
{
    long result = raw_syscall6(SYS_mmap, (long)address, (long)length, PROT_READ | PROT_WRITE,
                               MAP_SHARED | (address ? MAP_FIXED : 0), fd, (long)offset);
    return result < 0 ? NULL : (void *)result;
}

/* Two mappings, so that neither's size depends on the node's number of ranks. */
static bool attach(int fd)
{
    struct watch_board *found = fd < 0 ? NULL : map(board, sizeof(*board), fd, 0);
    desk = found && found->version == WATCH_VERSION && rank >= found->first_rank && rank < found->end_rank
               ? map(desk, sizeof(*desk), fd, sizeof(*board) + (rank - found->first_rank) * sizeof(*desk))
               : NULL;
    board = desk ? found : NULL;
    raw_syscall(SYS_close, fd, 0, 0);
    return board;
}

/* By a call that the filter holds, ckptd learns of this process's group, which is to die with it. */
static void show_group(void)
{
    while (raw_syscall(SYS_dup, -1, 0, 0) == -EINTR)
        continue;
}

bool desk_find(void)
{
    uint64_t number;
    if (!parse_unsigned(getenv(ENV_RANK), 10, UINT32_MAX, &number))
        return false;
    rank = (uint32_t)number;
    show_group();
    return attach(open_board());
}

int desk_find_again(struct reason *why)
{
    struct watch_board *place = board;
    struct watch_desk *own = desk;
    board = NULL; /* or the search would look at them */
    desk = NULL;
    int fd = open_board();
    board = place;
    desk = own;
    parkings++; /* the last ckptd's grants are void */
    show_group();
    return attach(fd) ? 0 : fail(why, -ESRCH, "cannot open belay-ckptd's board in /proc");
}

uint32_t desk_rank(void)
{
    return rank;
}

bool desk_owns_mapping(uint64_t start)
{
    return start == (uintptr_t)board || start == (uintptr_t)desk;
}

void desk_install_filter(void)
{
    if (is_filtered)
        return;
    watch_install_filter(board, desk, rank);
    show_group();
    is_filtered = true;
}

/* Returns false if the word has kept its value, and that process has ended. */
static bool wait_for(_Atomic uint32_t *word, uint32_t value, pid_t pid)
{
    struct timespec timeout = ns_to_timespec(LOOK_EVERY);
    if (raw_syscall6(SYS_futex, (long)word, FUTEX_WAIT, value, (long)&timeout, 0, 0) != -ETIMEDOUT)
        return true;
    /* One that has not been reaped has no working directory. */
    char path[32], target;
    snprintf(path, sizeof(path), "/proc/%d/cwd", pid);
    return raw_syscall(SYS_readlink, (long)path, (long)&target, 1) != -ENOENT;
}

static void take_desk(void)
{
    uint32_t self = (uint32_t)raw_syscall(SYS_gettid, 0, 0, 0), owner = 0;
    while (!atomic_compare_exchange_strong(&desk->owner, &owner, self)) {
        self |= DESK_CONTENDED;
        bool is_held = !atomic_compare_exchange_strong(&desk->owner, &owner, owner | DESK_CONTENDED) ||
                       wait_for(&desk->owner, owner | DESK_CONTENDED, (pid_t)(owner & ~DESK_CONTENDED));
        owner = is_held ? 0 : owner | DESK_CONTENDED;
    }
}

/* Without ckptd the job is over. An error would be a result that no unbroken run has, and so would this
 * process's death: its parent is given time to die of ckptd's kill switch. */
static void await_answer(void)
{
    while (desk->state == DESK_ASKED) {
        if (wait_for(&desk->state, DESK_ASKED, board->ckptd))
            continue;
        raw_syscall(SYS_nanosleep, (long)&(struct timespec){.tv_sec = 1}, 0, 0);
        raw_syscall(SYS_kill, raw_syscall(SYS_getpid, 0, 0, 0), SIGKILL, 0);
    }
}

struct watch_grant desk_ask(const struct change *change)
{
    /* Not to be parked at a desk that a restart takes away, nor to meet a handler of its own there. */
    uint64_t all = UINT64_MAX, before;
    raw_syscall6(SYS_rt_sigprocmask, SIG_SETMASK, (long)&all, (long)&before, sizeof(all), 0, 0);
    take_desk();
    await_answer(); /* to one that was killed here */
    desk->change = *change;
    desk->is_lost = !change_locate(change, &this_process, desk->paths);
    desk->state = DESK_ASKED;
    raw_syscall(SYS_futex, (long)&desk->state, FUTEX_WAKE, INT_MAX);
    await_answer();
    struct watch_grant grant = desk->grant;
    if (atomic_exchange(&desk->owner, 0) & DESK_CONTENDED)
        raw_syscall(SYS_futex, (long)&desk->owner, FUTEX_WAKE, 1);
    raw_syscall6(SYS_rt_sigprocmask, SIG_SETMASK, (long)&before, 0, sizeof(all), 0, 0);
    return grant;
}
