#include "ckptd/pages/tracked.h"

#include "ckptd/job.h"
#include "ckptd/store/packs.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/base/proc.h"

#include <errno.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#define BUFFER_SHARE 12 /* with all else that a checkpoint takes, a tenth */
#define BUFFER_MIN (64 * MIB)
#define SAMPLE_STRIDE 32
#define TRIAL_NANOSECONDS_PER_KIB 200
#define TRIAL_MAX SECOND

/* The process waits until this has been read, and may then be stopped at once. But that too is this thread's
 * doing. */
static void on_heap_event(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop, (void)events;
    struct tracked *process = CONTAINER_OF(watcher, struct tracked, heap_events);
    for (struct uffd_msg event; read(watcher->fd, &event, sizeof(event)) == sizeof(event);) {
        process->removed_start = min_u64(process->removed_start, event.arg.remove.start);
        process->removed_end = max_u64(process->removed_end, event.arg.remove.end);
    }
}

struct tracked *tracked_new(pid_t pid, const int userfaults[2])
{
    struct tracked *process = must_allocate(1, sizeof(*process));
    *process = (struct tracked){
        .pid = pid, .view.pid = pid, .userfaults = userfaults[0], .removed_start = UINT64_MAX};
    ev_io_init(&process->heap_events, on_heap_event, userfaults[1], EV_READ);
    ev_io_start(EV_DEFAULT, &process->heap_events);
    return process;
}

void tracked_free(struct tracked *process)
{
    ev_io_stop(EV_DEFAULT, &process->heap_events);
    close(process->heap_events.fd);
    close(process->userfaults);
    munmap(process->buffer, process->buffer_capacity);
    view_free(&process->view);
    free(process);
}

static void forget_removed(struct tracked *process)
{
    struct view *view = &process->view;
    uint64_t start = atomic_exchange(&process->removed_start, UINT64_MAX),
             end = atomic_exchange(&process->removed_end, 0);
    for (struct piece *piece = view->pieces; piece < view->pieces + view->count; piece++) {
        if (view->ranges[piece->range].shown.kind == TRACKED_HEAP && piece->window < end &&
            piece->window + CHUNK_BYTES_MAX > start) {
            piece->is_known = false;
            piece->sent = 0;
        }
    }
}

static struct pack_writer *pack_of(const struct storing *storing)
{
    return storing->send ? NULL : &storing->deposit->pack;
}

uint64_t tracked_buffer_max(const struct tracked *process)
{
    return job.buffer_bytes > 0 ? job.buffer_bytes : max_u64(process->view.bytes / BUFFER_SHARE, BUFFER_MIN);
}

static uint64_t status_bytes(pid_t pid, const char *label, const char *other)
{
    char path[32], status[8 * KIB] = "";
    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    read_text_file(path, status, sizeof(status));
    return (proc_field(status, label, 10) + (other ? proc_field(status, other, 10) : 0)) * KIB;
}

static uint64_t untracked_bytes(const struct view *view)
{
    uint64_t resident = status_bytes(view->pid, "\nRssAnon:", "\nRssShmem:");
    return resident - min_u64(resident, view->bytes);
}

/* Returns how much of that it has room for. */
static uint64_t make_buffer(struct tracked *process, uint64_t bytes)
{
    if (bytes > process->buffer_capacity) {
        munmap(process->buffer, process->buffer_capacity);
        process->buffer_capacity = round_up(bytes, BUFFER_MIN);
        process->buffer = mmap(NULL, process->buffer_capacity, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        process->buffer_capacity *= process->buffer != MAP_FAILED;
        /* Not at its start, or the smallest process would cost a huge page. */
        madvise(process->buffer + HUGE_PAGE_BYTES, process->buffer_capacity - HUGE_PAGE_BYTES, MADV_HUGEPAGE);
        madvise(process->buffer, process->buffer_capacity, MADV_DONTFORK);
    }
    return min_u64(bytes, process->buffer_capacity);
}

uint64_t tracked_estimate(struct tracked *process, struct storing *storing)
{
    const struct view *last = &process->view;
    struct view now = {last->pid, must_allocate(last->range_count + 1, sizeof(*last->ranges)),
                       .range_count = last->range_count};
    for (size_t i = 0; i < last->range_count; i++)
        now.ranges[i].shown = last->ranges[i].shown;
    uint64_t bytes = UINT64_MAX;
    if (last->range_count > 0 && view_scan(&now, last, pack_of(storing), &(struct reason){""}) == 0) {
        uint64_t untracked = untracked_bytes(&now); /* it may have new ranges */
        bytes = now.unknown_bytes + untracked - min_u64(untracked, process->untracked_bytes);
    }
    view_free(&now);
    uint64_t room = make_buffer(process, bytes <= tracked_buffer_max(process) && !storing->send ? bytes : 0);
    for (uint64_t at = 0; at < room; at += PAGE_BYTES)
        process->buffer[at] = 0;
    return bytes;
}

int tracked_look(struct tracked *process, uint64_t ranges, size_t count, struct storing *storing,
                 struct reason *why)
{
    struct view now = {process->view.pid, must_allocate(count + 1, sizeof(*now.ranges)),
                       .range_count = count};
    size_t bytes = count * sizeof(struct tracked_range);
    struct tracked_range *shown = must_allocate(count + 1, sizeof(*shown));
    int error = deposit_open(storing->deposit, why);
    if (error == 0 && process_vm_readv(now.pid, &(struct iovec){shown, bytes}, 1,
                                       &(struct iovec){(void *)ranges, bytes}, 1, 0) != (ssize_t)bytes)
        error = fail_errno(why, "cannot read the memory of pid %d", now.pid);
    for (size_t i = 0; i < count; i++)
        now.ranges[i].shown = shown[i];
    free(shown);
    forget_removed(process);
    if (error < 0 || (error = view_scan(&now, &process->view, pack_of(storing), why)) < 0)
        view_free(&now);
    view_free(&process->view);
    process->view = now;
    process->untracked_bytes = untracked_bytes(&now);
    return error;
}

void tracked_protect(struct tracked *process, bool only_samples)
{
    /* A device may write to pinned pages at any time. They count as written for as long as they are left
     * alone. */
    if (status_bytes(process->view.pid, "\nVmPin:", NULL) == 0)
        view_protect(&process->view, only_samples ? SAMPLE_STRIDE : 1, process->userfaults,
                     process->heap_events.fd);
}

/* Storing */

struct tools {
    struct reader reader;
    struct storing *storing;
    struct compressor compressor;
    _Alignas(16) unsigned char pages[CHUNK_BYTES_MAX];
};

static struct tools *take_tools(struct tracked *process, struct storing *storing)
{
    struct tools *tools = must_allocate(1, sizeof(*tools));
    tools->compressor.context = ZSTD_createCCtx();
    tools->reader = reader_open(&process->view);
    tools->storing = storing;
    return tools;
}

static void give_tools_back(struct tools *tools)
{
    reader_close(&tools->reader);
    ZSTD_freeCCtx(tools->compressor.context);
    free(tools);
}

/* Closes the pages up over those that are zero, and returns the mask of the rest. */
static uint64_t drop_zeros(uint64_t present, unsigned char *pages)
{
    uint64_t kept = 0;
    unsigned char *to = pages;
    for (; present; present &= present - 1, pages += PAGE_BYTES) {
        if (page_is_zero(pages))
            continue;
        kept |= present & -present;
        if (to != pages)
            memcpy(to, pages, PAGE_BYTES);
        to += PAGE_BYTES;
    }
    return kept;
}

static int store(struct tools *tools, struct piece *piece, unsigned char *pages, struct reason *why)
{
    if (tools->storing->is_cancelled)
        return fail(why, -ECANCELED, "the checkpoint has been abandoned");
    if (!tools->compressor.context)
        return fail(why, -ENOMEM, "out of memory");
    piece->stored = drop_zeros(piece->present, pages);
    int error =
        piece->stored == 0
            ? 0
            : pack_writer_add(&tools->storing->deposit->pack, &tools->compressor, pages,
                              (uint32_t)__builtin_popcountl(piece->stored) * PAGE_BYTES, piece->hash, why);
    piece->is_known = error == 0;
    job.bytes_stored += piece_bytes(piece);
    return error;
}

int tracked_store_ahead(struct tracked *process, struct storing *storing, struct reason *why)
{
    struct view *view = &process->view;
    struct tools *tools = take_tools(process, storing);
    int error = 0;
    /* Memory that has gone meanwhile is no failure. */
    for (struct piece *piece = view->pieces; piece < view->pieces + view->count && error == 0; piece++)
        if (!piece->is_known && reader_finds_unwritten(&tools->reader, piece) &&
            reader_get(&tools->reader, piece, tools->pages) == 0)
            error = store(tools, piece, tools->pages, why);
    give_tools_back(tools);
    return error;
}

bool tracked_outruns_store(struct tracked *process, const struct storing *storing)
{
    const struct view *view = &process->view;
    int64_t end =
        clock_now() + (int64_t)min_u64(view->unknown_bytes / KIB * TRIAL_NANOSECONDS_PER_KIB, TRIAL_MAX);
    while (!storing->is_cancelled && clock_now() < end)
        clock_nap(5 * MILLISECOND);
    struct reader reader = reader_open(view);
    size_t samples = 0, written = 0;
    for (size_t i = 0; i < view->count; i += SAMPLE_STRIDE) {
        samples += !view->pieces[i].is_known;
        written += !view->pieces[i].is_known && !reader_finds_unwritten(&reader, &view->pieces[i]);
    }
    reader_close(&reader);
    return 3 * written > 2 * samples;
}

static int get(struct tools *tools, const struct piece *piece, unsigned char *pages, struct reason *why)
{
    int error = reader_get(&tools->reader, piece, pages);
    return error < 0 ? fail(why, error, "has memory at %#lx that cannot be read: %s", piece->window,
                            errno_text(error))
                     : 0;
}

static int check_known(struct tools *tools, const struct piece *piece, struct reason *why)
{
    uint64_t hash[2];
    int error = get(tools, piece, tools->pages, why);
    uint64_t stored = error < 0 ? 0 : drop_zeros(piece->present, tools->pages);
    chunk_hash(tools->pages, (size_t)__builtin_popcountl(stored) * PAGE_BYTES, hash);
    job.bytes_stored += piece_bytes(piece);
    return error < 0 ||
                   (stored == piece->stored && (stored == 0 || memcmp(hash, piece->hash, sizeof(hash)) == 0))
               ? error
               : fail(why, -EBADMSG, "has changed its memory at %#lx, and write tracking has missed that",
                      piece->window);
}

int tracked_capture(struct tracked *process, struct storing *storing, struct reason *why)
{
    struct view *view = &process->view;
    uint64_t left = view->unknown_bytes;
    /* Memory that changes this fast would only take a fault for each page. */
    if (left <= max_u64(tracked_buffer_max(process), view->bytes / 2))
        tracked_protect(process, false);
    uint64_t room = make_buffer(process, storing->is_paused ? 0 : min_u64(left, tracked_buffer_max(process)));
    struct tools *tools = take_tools(process, storing);
    int error = 0;
    for (struct piece *piece = view->pieces; piece < view->pieces + view->count && error == 0; piece++) {
        if (piece->is_known) {
            error = job.tracking == TRACKING_CHECKED ? check_known(tools, piece, why) : 0;
        } else if (left <= room) {
            error = get(tools, piece, process->buffer + process->buffered_bytes, why);
            process->buffered_bytes += piece_bytes(piece);
        } else if ((error = get(tools, piece, tools->pages, why)) == 0) {
            left -= piece_bytes(piece);
            error = store(tools, piece, tools->pages, why);
        }
    }
    give_tools_back(tools);
    return error;
}

/* The kernel takes the pages if it needs them. Otherwise the next pause is spared their faults. */
void tracked_drop_buffer(struct tracked *process)
{
    if (process->buffer_capacity > 0)
        madvise(process->buffer, process->buffer_capacity, MADV_FREE);
    process->buffered_bytes = 0;
}

static int store_buffer(struct tracked *process, struct storing *storing, struct reason *why)
{
    struct tools *tools = take_tools(process, storing);
    int error = 0;
    unsigned char *pages = process->buffer;
    for (struct piece *piece = process->view.pieces;
         piece < process->view.pieces + process->view.count && error == 0; piece++) {
        if (piece->is_known)
            continue;
        error = store(tools, piece, pages, why);
        pages += piece_bytes(piece);
    }
    give_tools_back(tools);
    tracked_drop_buffer(process);
    return error;
}

int tracked_put(struct tracked *process, const struct image_record *record, FILE *recipe,
                struct storing *storing, struct reason *why)
{
    if (!process->is_captured)
        return fail(why, -EBADMSG, "an image names memory that was not captured");
    int error = process->buffered_bytes > 0 ? store_buffer(process, storing, why) : 0;
    if (error < 0 || record->length >= process->view.range_count)
        return error < 0 ? error : fail(why, -EBADMSG, "an image names memory that was not captured");
    const struct view_range *range = &process->view.ranges[record->length];
    for (const struct piece *piece = process->view.pieces + range->first;
         piece < process->view.pieces + range->end; piece++) {
        if (!piece->is_known)
            return fail(why, -EBADMSG, "an image names memory that was not captured");
        if (piece->stored == 0)
            continue;
        struct chunk chunk = pack_writer_use(&storing->deposit->pack, piece->hash);
        struct image_record own = {IMAGE_CHUNK, 0, record->address + piece->window - range->shown.start,
                                   piece->stored, sizeof(chunk)};
        fwrite(&own, sizeof(own), 1, recipe);
        fwrite(&chunk, sizeof(chunk), 1, recipe);
    }
    return 0;
}
