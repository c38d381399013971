#include "libclient/image/snapshot.h"

#include "libclient/image/ids/ids.h"
#include "libclient/image/mappings/mappings.h"
#include "libclient/image/x86_64/marked_call.h"
#include "proto/base/io.h"
#include "proto/base/page_scan.h"
#include "proto/base/proc.h"
#include "proto/process/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define WINDOW_PAGES 512
#define WINDOW_BYTES (WINDOW_PAGES * PAGE_BYTES)
#define RELEASE_MIN (4 * MIB) /* smaller regions may hold what the child itself needs */
#define PAGE_PRESENT (1ULL << 63)
#define PAGE_SWAPPED (1ULL << 62)
#define PAGE_GUARD (1ULL << 58)

/* All that the child uses is here or in the draft's scratch memory, and it calls nothing in libc, because it
 * gives up the rest of its memory as it goes. */
struct writer {
    struct image_header header;
    struct draft draft;
    pid_t parent; /* that it dies with, or 0 */
    uint64_t thread_pointer;
    int pipe;
    int pagemap;
    uint64_t fd_table_size;
    bool is_child; /* or else the rank itself, which keeps its memory */
    bool has_failed;
    uint64_t pages[WINDOW_PAGES];
    unsigned char zeros[PAGE_BYTES];
    _Alignas(16) unsigned char stack[64 * KIB], middle_stack[8 * KIB];
};

static _Atomic pid_t child;

static long write_marked(long fd, uint64_t address, uint64_t length)
{
    return marked_call(SYS_write, (uint64_t[6]){fd, address, length}, parkings);
}

static int open_marked(const char *path, int flags)
{
    return (int)marked_call(SYS_open, (uint64_t[6]){(uintptr_t)path, flags}, parkings);
}

static void put(struct writer *writer, const void *bytes, uint64_t length)
{
    for (uint64_t at = (uintptr_t)bytes, end = at + length; at < end && !writer->has_failed;) {
        long written = write_marked(writer->pipe, at, end - at);
        if (written == -EFAULT) /* a page beyond the end of its file */
            written = write_marked(writer->pipe, (uintptr_t)writer->zeros,
                                   min_u64(end - at, PAGE_BYTES - at % PAGE_BYTES));
        writer->has_failed = written < 0 && written != -EINTR && written != CALL_AGAIN;
        at += written > 0 ? (uint64_t)written : 0;
    }
}

static void put_data_from(struct writer *writer, uint64_t source, uint64_t start, uint64_t end)
{
    struct image_record record = {
        .type = IMAGE_DATA, .address = start, .length = end - start, .payload_bytes = end - start};
    if (start < end) {
        put(writer, &record, sizeof(record));
        put(writer, (const void *)source, end - start);
    }
}

static void put_data(struct writer *writer, uint64_t start, uint64_t end)
{
    put_data_from(writer, start, start, end);
}

/* Gives an address up to which nothing has been touched. It costs no time for a reservation of terabytes. */
static uint64_t skip_untouched(const struct writer *writer, uint64_t start, uint64_t end)
{
    struct page_run found = {0};
    long count = page_scan(writer->pagemap, start, end, SCAN_PRESENT | SCAN_SWAPPED, 1, &found);
    return count < 0 ? start : count == 0 ? end : found.start;
}

/* Leaves out pages that were never touched or are all zero. Returns whether any was touched. */
static bool put_anonymous_window(struct writer *writer, uint64_t start, uint64_t end)
{
    long wanted = (long)((end - start) / PAGE_BYTES * sizeof(uint64_t));
    bool mapped = raw_syscall6(SYS_pread64, writer->pagemap, (long)writer->pages, wanted,
                               (long)(start / PAGE_BYTES * sizeof(uint64_t)), 0, 0) == wanted;
    uint64_t run = start;
    bool is_any_touched = false;
    for (uint64_t page = start; page < end; page += PAGE_BYTES) {
        uint64_t state = mapped ? writer->pages[(page - start) / PAGE_BYTES] : PAGE_PRESENT;
        bool untouched = !(state & (PAGE_PRESENT | PAGE_SWAPPED)) || state & PAGE_GUARD;
        is_any_touched |= !untouched;
        /* Before Linux 6.15 a guard passes for swapped. Only the kernel can read that without a fault. */
        if (untouched || (state & PAGE_PRESENT && page_is_zero((const void *)page))) {
            put_data(writer, run, page);
            run = page + PAGE_BYTES;
        }
    }
    put_data(writer, run, end);
    return is_any_touched;
}

static void put_region_record(struct writer *writer, const struct region *region)
{
    uint64_t path_bytes = 0;
    for (const volatile char *path = region->path; path && path[path_bytes++] != '\0';)
        continue;
    struct image_record record = {.type = IMAGE_REGION,
                                  .flags = region->flags,
                                  .address = region->start,
                                  .length = region->end - region->start,
                                  .payload_bytes = region->path ? sizeof(region->backing) + path_bytes : 0};
    put(writer, &record, sizeof(record));
    if (region->path) {
        put(writer, &region->backing, sizeof(region->backing));
        put(writer, region->path, path_bytes);
        put(writer, writer->zeros, round_up(path_bytes, 8) - path_bytes);
    }
}

static void put_region(struct writer *writer, const struct region *region)
{
    struct image_record tracked = {IMAGE_TRACKED, writer->draft.tracking_id, region->start, region->range - 1,
                                   0};
    if (region->source == 0)
        put_region_record(writer, region);
    if (region->range != 0)
        put(writer, &tracked, sizeof(tracked));
    else if (region->source != 0)
        put_data_from(writer, region->source, region->start, region->end);
    if (region->range != 0 || region->source != 0 || !region->has_data)
        return;
    uint64_t length = region->end - region->start;
    if (!(region->flags & REGION_READ) &&
        raw_syscall(SYS_mprotect, (long)region->start, (long)length, PROT_READ) < 0)
        writer->has_failed = true;
    for (uint64_t start = region->start, end; start < region->end && !writer->has_failed; start = end) {
        end = min_u64(round_up(start + 1, WINDOW_BYTES), region->end);
        if (!region->anonymous) {
            put_data(writer, start, end);
        } else if (!put_anonymous_window(writer, start, end)) {
            end = end < region->end ? skip_untouched(writer, end, region->end) : end;
            continue;
        }
        /* From here on the rank writes these pages without copying them. The stack guard's value has to stay.
         */
        bool holds_thread = start < writer->thread_pointer + PAGE_BYTES && writer->thread_pointer < end;
        if (writer->is_child && region->anonymous && (region->flags & REGION_WRITE) &&
            length >= RELEASE_MIN && !holds_thread)
            raw_syscall(SYS_madvise, (long)start, (long)(end - start), MADV_DONTNEED);
    }
    if (!(region->flags & REGION_READ))
        raw_syscall(SYS_mprotect, (long)region->start, (long)length,
                    region->flags & (REGION_WRITE | REGION_EXECUTE));
}

/* An image that fails lacks its END, which is how ckptd knows. */
static void put_image(struct writer *writer)
{
    writer->pagemap = open_marked("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    put(writer, &writer->header, sizeof(writer->header));
    put(writer, writer->draft.prologue, writer->draft.prologue_bytes);
    for (const struct region *region = writer->draft.regions; region; region = region->next)
        put_region(writer, region);
    put(writer, &(struct image_record){.type = IMAGE_END}, sizeof(struct image_record));
    raw_syscall(SYS_close, writer->pagemap, 0, 0);
}

static int run_child(void *argument)
{
    struct writer *writer = argument;
    if (writer->parent != 0 && (raw_syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL, 0) < 0 ||
                                raw_syscall(SYS_getppid, 0, 0, 0) != writer->parent))
        return 1;
    raw_syscall(SYS_prctl, PR_SET_NAME, (long)SNAPSHOT_NAME, 0);
    writer->pipe = (int)marked_call(SYS_dup2, (uint64_t[6]){writer->pipe, 0}, parkings);
    if (raw_syscall(SYS_close_range, 1, ~0U, 0) < 0) /* before Linux 5.9 */
        for (uint64_t fd = 1; fd < writer->fd_table_size; fd++)
            raw_syscall(SYS_close, (long)fd, 0, 0);
    /* If memory runs out, lose the checkpoint and not the job. */
    write_marked(open_marked("/proc/self/oom_score_adj", O_WRONLY), (uintptr_t) "1000", 4);
    writer->is_child = true;
    put_image(writer);
    return 0;
}

/* No exit signal, so the program's wait() never sees it; and not fork(), which would wait for malloc's locks.
 */
static pid_t start_child(struct writer *writer)
{
    return clone(run_child, writer->stack + sizeof(writer->stack), 0, writer);
}

static int run_middle(void *writer)
{
    raw_syscall(SYS_prctl, PR_SET_NAME, (long)SNAPSHOT_NAME, 0);
    return start_child(writer) < 0;
}

/* A helper may end before its image is stored, so its snapshot is left to ckptd. Returns 0, or -1. */
static pid_t start_orphan(struct writer *writer)
{
    int status = 1;
    pid_t middle = clone(run_middle, writer->middle_stack + sizeof(writer->middle_stack),
                         CLONE_VM | CLONE_VFORK, writer);
    if (middle > 0)
        raw_syscall6(SYS_wait4, middle, (long)&status, __WCLONE, 0, 0, 0);
    return status == 0 ? 0 : -1;
}

int snapshot_take(struct draft *draft, const struct image_header *header, const struct capture *capture)
{
    struct writer *writer = draft_scratch(draft, sizeof(*writer));
    if (!writer)
        return -E2BIG;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(draft->why, "cannot make a pipe for its image");
    writer->header = *header;
    writer->header.prologue_bytes = draft->prologue_bytes;
    writer->draft = *draft;
    char status[4 * KIB];
    read_text_file("/proc/self/status", status, sizeof(status));
    writer->fd_table_size = proc_field(status, "\nFDSize:", 10);
    writer->parent = draft->is_attached && !draft->is_spawned ? real_pid() : 0;
    writer->thread_pointer = (uintptr_t)__builtin_thread_pointer();
    writer->pipe = ends[1];

    mappings_open_to_fork(draft, true);
    pid_t pid = draft->is_attached ? start_child(writer) : start_orphan(writer);
    mappings_open_to_fork(draft, false);
    child = pid > 0 ? id_seen(ID_OF_PROCESS, pid) : 0;
    capture->hand_over(capture, ends[0]);
    if (pid < 0)
        put_image(writer);
    close(ends[1]);
    return 0;
}

void snapshot_finish(void)
{
    pid_t pid = atomic_exchange(&child, 0);
    /* It may have been reaped by a program that waits for every kind of child, and its pid used again. */
    if (pid > 0 && waitpid(pid, NULL, WNOHANG | __WCLONE) == 0) {
        kill(pid, SIGKILL);
        waitpid(pid, NULL, __WCLONE);
    }
}

/* The child dies with the rank, so a rank that is done lets it finish first. */
__attribute__((destructor)) static void wait_for_snapshot(void)
{
    siginfo_t info;
    if (child > 0)
        TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)child, &info, WEXITED | WNOWAIT | __WCLONE));
}
