#include "ckptd/pages/view.h"

#include "ckptd/files/base/map.h"
#include "ckptd/job.h"
#include "proto/base/io.h"
#include "proto/base/page_scan.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define RUNS_PER_QUERY 512
#define HAS_PAGE (SCAN_PRESENT | SCAN_SWAPPED)

static int open_of(pid_t pid, const char *name, int number)
{
    char path[64];
    snprintf(path, sizeof(path), number < 0 ? "/proc/%d/%s" : "/proc/%d/%s/%d", pid, name, number);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static uint64_t first_page(const struct piece *piece)
{
    return piece->window + (uint64_t)__builtin_ctzl(piece->present) * PAGE_BYTES;
}

static uint64_t end_of(const struct piece *piece)
{
    return piece->window + (uint64_t)(CHUNK_PAGES - __builtin_clzl(piece->present)) * PAGE_BYTES;
}

static uint64_t mask_of(uint64_t window, uint64_t start, uint64_t end)
{
    start = max_u64(start, window);
    end = min_u64(end, window + CHUNK_BYTES_MAX);
    return start >= end
               ? 0
               : UINT64_MAX >> (CHUNK_PAGES - (end - start) / PAGE_BYTES) << (start - window) / PAGE_BYTES;
}

uint64_t piece_mask_of(const struct piece *piece, struct range range)
{
    return mask_of(piece->window, range.start, range.end);
}

/* Scanning. Until a piece is judged, its `stored` is the pages that are seen to be unwritten. */

struct scan {
    struct view *view;
    uint32_t range;
    int pagemap;
    /* Of an arena: its file, and the last run of data that was found in that. */
    int file;
    uint64_t data_start, data_end;
};

static void add_pages(struct scan *scan, uint64_t start, uint64_t end, bool is_unwritten)
{
    struct view *view = scan->view;
    const struct view_range *range = &view->ranges[scan->range];
    /* A file's pages make the same chunks wherever they are mapped. */
    uint64_t origin = range->shown.kind == TRACKED_PRIVATE ? 0 : range->shown.start;
    for (uint64_t window = start - (start - origin) % CHUNK_BYTES_MAX; window < end;
         window += CHUNK_BYTES_MAX) {
        if (view->count == range->first || view->pieces[view->count - 1].window != window)
            ARRAY_ADD(view->pieces, view->count) =
                (struct piece){window, .stamp = range->shown.stamp, scan->range};
        view->pieces[view->count - 1].present |= mask_of(window, start, end);
        view->pieces[view->count - 1].stored |= is_unwritten ? mask_of(window, start, end) : 0;
    }
}

/* What is not mapped may be in an arena's file all the same. */
static void add_unmapped_pages(struct scan *scan, uint64_t start, uint64_t end, bool is_unwritten)
{
    uint64_t base = scan->view->ranges[scan->range].shown.start;
    for (; scan->file >= 0 && start < end; start = scan->data_end) {
        if (scan->data_end <= start) {
            off_t data = lseek(scan->file, (off_t)(start - base), SEEK_DATA);
            scan->data_start = data < 0 ? UINT64_MAX : base + (uint64_t)data;
            scan->data_end = data < 0
                                 ? UINT64_MAX
                                 : base + round_up((uint64_t)lseek(scan->file, data, SEEK_HOLE), PAGE_BYTES);
        }
        if (scan->data_start < end)
            add_pages(scan, max_u64(start, scan->data_start), min_u64(end, scan->data_end), is_unwritten);
    }
}

static int walk(struct scan *scan)
{
    const struct tracked_range *range = &scan->view->ranges[scan->range].shown;
    struct page_run runs[RUNS_PER_QUERY] = {0};
    struct page_query query = {.walk_end = range->start,
                               .end = range->end,
                               .runs = (uintptr_t)runs,
                               .capacity = RUNS_PER_QUERY,
                               .any_of = HAS_PAGE,
                               .returned = SCAN_WATCHED | SCAN_WRITTEN | SCAN_PRESENT};
    uint64_t done = range->start;
    while (query.walk_end < range->end) {
        query.start = query.walk_end;
        long count = page_query(scan->pagemap, &query);
        if (count < 0)
            return (int)count;
        for (const struct page_run *run = runs; run < runs + count; done = max_u64(done, run++->end)) {
            if (run->end <= done) /* some kernels leave `walk_end` short of the last run */
                continue;
            add_unmapped_pages(scan, done, run->start, false);
            (scan->file < 0 || run->kinds & SCAN_PRESENT ? add_pages : add_unmapped_pages)(
                scan, max_u64(run->start, done), run->end,
                (run->kinds & ~(uint64_t)SCAN_PRESENT) == SCAN_WATCHED);
        }
    }
    add_unmapped_pages(scan, done, range->end, false);
    return 0;
}

static void mark_exposed(struct scan *scan)
{
    const struct view_range *range = &scan->view->ranges[scan->range];
    size_t bytes = round_up((range->shown.end - range->shown.start) / EXPOSED_BYTES + 1, 64) / 8;
    uint64_t *bits = must_allocate(1, bytes);
    if (range->shown.exposed != 0 &&
        process_vm_readv(scan->view->pid, &(struct iovec){bits, bytes}, 1,
                         &(struct iovec){(void *)range->shown.exposed, bytes}, 1, 0) != (ssize_t)bytes)
        memset(bits, 0xff, bytes);
    _Static_assert(EXPOSED_BYTES == CHUNK_BYTES_MAX, "a bit is a window");
    for (size_t i = range->first; i < scan->view->count; i++) {
        uint64_t bit = (scan->view->pieces[i].window - range->shown.start) / EXPOSED_BYTES;
        scan->view->pieces[i].is_exposed = bits[bit / 64] >> bit % 64 & 1;
    }
    free(bits);
}

static int scan_heap(struct scan *scan)
{
    if ((scan->file = open_of(scan->view->pid, "fd", scan->view->ranges[scan->range].shown.fd)) < 0)
        return -errno;
    scan->data_end = 0;
    int error = walk(scan);
    close_fd(&scan->file);
    mark_exposed(scan);
    return error;
}

static int scan_code(struct scan *scan)
{
    const struct tracked_range *range = &scan->view->ranges[scan->range].shown;
    struct page_query own_pages = {.start = range->start,
                                   .end = range->end,
                                   .runs = (uintptr_t) & (struct page_run){0},
                                   .capacity = 1,
                                   .pages_max = 1,
                                   .inverted = SCAN_OF_FILE,
                                   .all_of = SCAN_OF_FILE,
                                   .any_of = HAS_PAGE,
                                   .returned = SCAN_OF_FILE};
    size_t first = scan->view->count;
    long found = page_query(scan->pagemap, &own_pages);
    add_pages(scan, range->start, range->end, found == 0);
    for (size_t i = first; i < scan->view->count && found != 0; i++)
        scan->view->pieces[i].stamp = 1; /* so that nothing takes these for the file's */
    return found < 0 ? (int)found : 0;
}

static void judge(struct view *view, const struct view *last, struct pack_writer *pack)
{
    const struct piece *old = last->pieces, *end = old + last->count;
    for (struct piece *piece = view->pieces; piece < view->pieces + view->count; piece++) {
        while (old < end && first_page(old) < first_page(piece))
            old++;
        bool is_same =
            old < end && !piece->is_exposed && old->window == piece->window && old->stamp == piece->stamp;
        piece->sent = is_same ? old->sent & piece->stored : 0;
        piece->is_known = is_same && old->is_known && old->present == piece->present &&
                          (piece->present & ~piece->stored) == 0 &&
                          (old->stored == 0 || !pack || pack_writer_has(pack, old->hash));
        piece->stored = piece->is_known ? old->stored : 0;
        if (piece->is_known)
            memcpy(piece->hash, old->hash, sizeof(piece->hash));
        view->bytes += view->ranges[piece->range].shown.kind == TRACKED_CODE ? 0 : piece_bytes(piece);
        view->unknown_bytes += !pack
                                   ? (uint64_t)__builtin_popcountl(piece->present & ~piece->sent) * PAGE_BYTES
                               : piece->is_known ? 0
                                                 : piece_bytes(piece);
    }
}

static int compare_starts(const void *left, const void *right, void *ranges)
{
    uint64_t a = ((struct view_range *)ranges)[*(const uint32_t *)left].shown.start;
    uint64_t b = ((struct view_range *)ranges)[*(const uint32_t *)right].shown.start;
    return (a > b) - (a < b);
}

int view_scan(struct view *view, const struct view *last, struct pack_writer *pack, struct reason *why)
{
    struct scan scan = {view, .pagemap = open_of(view->pid, "pagemap", -1), .file = -1};
    int error = scan.pagemap < 0 ? -errno : 0;
    uint32_t *order = must_allocate(view->range_count + 1, sizeof(*order));
    for (uint32_t i = 0; i < view->range_count; i++)
        order[i] = i;
    qsort_r(order, view->range_count, sizeof(*order), compare_starts, view->ranges);
    for (size_t i = 0; i < view->range_count && error == 0; i++) {
        struct view_range *range = &view->ranges[scan.range = order[i]];
        range->first = view->count;
        error = (range->shown.start | range->shown.end) % PAGE_BYTES != 0 ? -EINVAL
                : range->shown.kind == TRACKED_HEAP                       ? scan_heap(&scan)
                : range->shown.kind == TRACKED_CODE                       ? scan_code(&scan)
                                                                          : walk(&scan);
        range->end = view->count;
    }
    free(order);
    close_fd(&scan.pagemap);
    if (error < 0)
        return fail(why, error, "cannot list the pages of pid %d: %s", view->pid, errno_text(error));
    judge(view, last, pack);
    return 0;
}

/* What cannot be protected is never seen to be unwritten, so failures cost only time. */
void view_protect(const struct view *view, size_t stride, int of_private, int of_heap)
{
    int pagemap = open_of(view->pid, "pagemap", -1);
    for (const struct view_range *range = view->ranges; range < view->ranges + view->range_count; range++) {
        const struct tracked_range *shown = &range->shown;
        int userfaults = shown->kind == TRACKED_HEAP ? of_heap : of_private;
        /* All of it, since the program may count on its staying one mapping. */
        struct uffdio_register whole = {{shown->start, shown->end - shown->start},
                                        .mode = UFFDIO_REGISTER_MODE_WP};
        if (shown->kind == TRACKED_CODE || ioctl(userfaults, UFFDIO_REGISTER, &whole) < 0)
            continue;
        for (size_t i = range->first, end; i < range->end; i = end + 1) {
            for (end = i; end < range->end && end % stride == 0 && !view->pieces[end].is_known &&
                          !view->pieces[end].is_exposed;)
                end++;
            if (end == i)
                continue;
            uint64_t start = first_page(&view->pieces[i]), stop = end_of(&view->pieces[end - 1]);
            /* An arena may have pages that are not mapped yet. In private memory, holes are to stay holes. */
            if (shown->kind == TRACKED_HEAP)
                ioctl(userfaults, UFFDIO_WRITEPROTECT,
                      &(struct uffdio_writeprotect){{start, stop - start}, UFFDIO_WRITEPROTECT_MODE_WP});
            else
                page_query(pagemap,
                           &(struct page_query){
                               .flags = SCAN_PROTECTS, .start = start, .end = stop, .any_of = HAS_PAGE});
        }
    }
    close_fd(&pagemap);
}

void view_free(struct view *view)
{
    free(view->ranges);
    free(view->pieces);
    *view = (struct view){.pid = view->pid};
}

/* Reading */

struct reader reader_open(const struct view *view)
{
    return (struct reader){view, open_of(view->pid, "pagemap", -1), .file = -1};
}

void reader_close(struct reader *reader)
{
    close_fd(&reader->pagemap);
    close_fd(&reader->file);
}

bool reader_finds_unwritten(const struct reader *reader, const struct piece *piece)
{
    struct page_query query = {.start = first_page(piece),
                               .end = end_of(piece),
                               .runs = (uintptr_t) & (struct page_run){0},
                               .capacity = 1,
                               .pages_max = 1,
                               .all_of = SCAN_WRITTEN,
                               .any_of = HAS_PAGE,
                               .returned = SCAN_WRITTEN};
    return piece->is_exposed || reader->view->ranges[piece->range].shown.kind == TRACKED_CODE ||
           page_query(reader->pagemap, &query) == 0;
}

/* An arena is read from its file, which needs no page to be mapped or pinned. */
static int get_from_file(struct reader *reader, const struct piece *piece, const struct iovec *runs,
                         size_t count, unsigned char *pages)
{
    const struct tracked_range *range = &reader->view->ranges[piece->range].shown;
    if (reader->file < 0 || reader->range != piece->range) {
        close_fd(&reader->file);
        reader->file = open_of(reader->view->pid, "fd", range->fd);
        reader->range = piece->range;
    }
    for (size_t i = 0; i < count; pages += runs[i++].iov_len)
        if (pread(reader->file, pages, runs[i].iov_len,
                  (off_t)((uintptr_t)runs[i].iov_base - range->start)) != (ssize_t)runs[i].iov_len)
            return -EIO;
    return 0;
}

int reader_get(struct reader *reader, const struct piece *piece, unsigned char *pages)
{
    struct iovec runs[CHUNK_PAGES / 2];
    size_t count = 0, bytes = piece_bytes(piece);
    for (uint64_t mask = piece->present; mask;) {
        struct range run = piece_take_run(piece, &mask);
        runs[count++] = (struct iovec){(void *)run.start, run.end - run.start};
    }
    uint32_t kind = reader->view->ranges[piece->range].shown.kind;
    if (kind == TRACKED_HEAP)
        return get_from_file(reader, piece, runs, count, pages);
    ssize_t got = process_vm_readv(reader->view->pid, &(struct iovec){pages, bytes}, 1, runs, count, 0);
    if (got == (ssize_t)bytes)
        return 0;
    return got < 0 ? -errno : -EFAULT;
}
