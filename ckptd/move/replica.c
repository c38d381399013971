#include "ckptd/move/replica.h"

#include "ckptd/files/base/map.h"
#include "ckptd/job.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/base/maps.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void put(struct replica *replica, struct image_record record, const void *payload)
{
    sealed_write(replica->stream, &record, sizeof(record));
    sealed_write(replica->stream, payload, round_up(record.payload_bytes, 8));
}

static void put_order(struct replica *replica, enum image_record_type type, uint32_t flags,
                      struct range range)
{
    put(replica, (struct image_record){type, flags, range.start, range.end - range.start, 0}, NULL);
}

static void put_remap(struct replica *replica, struct range from, uint64_t address, uint64_t length)
{
    const uint64_t to[] = {address, length};
    put(replica, (struct image_record){IMAGE_REMAP, 0, from.start, from.end - from.start, sizeof(to)}, to);
}

/* For each part of `whole` that the set lacks. */
static void put_for_gaps(struct replica *replica, enum image_record_type type, struct range whole,
                         const struct ranges *set)
{
    for (struct range gap; !range_is_empty(gap = ranges_first_gap(set, whole)); whole.start = gap.end)
        put_order(replica, type, 0, gap);
}

static struct range extent_of(const struct tracked_range *range)
{
    return (struct range){range->start, range->end};
}

/* Mappings */

static int compare_with_extent(const void *address, const void *item)
{
    const struct tracked_range *range = item;
    return *(const uint64_t *)address < range->start ? -1 : *(const uint64_t *)address >= range->end;
}

static int compare_starts(const void *left, const void *right)
{
    return compare_with_extent(&((const struct tracked_range *)left)->start, right);
}

/* The caller frees it. */
static struct tracked_range *sorted_ranges(const struct replica *replica)
{
    struct tracked_range *sorted = must_allocate(replica->range_count + 1, sizeof(*sorted));
    for (size_t i = 0; i < replica->range_count; i++)
        sorted[i] = replica->ranges[i];
    qsort(sorted, replica->range_count, sizeof(*sorted), compare_starts);
    return sorted;
}

/* Where the part of a range that the restorer can keep ends. Linux would not join two mappings that have
 * pages, so only one serves: that in which the range begins. */
static uint64_t end_of_kept(const struct view *view, const struct view_range *range,
                            const struct tracked_range *old)
{
    const struct tracked_range *now = &range->shown;
    bool keeps = old && old->kind == now->kind && old->stamp == now->stamp &&
                 (now->kind == TRACKED_PRIVATE || (old->start == now->start && old->end == now->end));
    for (size_t i = range->first; keeps && now->kind == TRACKED_CODE && i < range->end; i++)
        keeps = view->pieces[i].sent == view->pieces[i].present;
    return keeps ? min_u64(old->end, now->end) : now->start;
}

/* Gives the part of each range that is kept, and has the restorer drop all else. The caller frees that. */
static struct range *drop_stale(struct replica *replica, struct view *view)
{
    struct tracked_range *old = sorted_ranges(replica);
    struct range *kept = must_allocate(view->range_count + 1, sizeof(*kept));
    struct ranges all_kept = {0}, present = {0};
    for (size_t i = 0; i < view->range_count; i++) {
        const struct view_range *range = &view->ranges[i];
        kept[i] = (struct range){range->shown.start,
                                 end_of_kept(view, range,
                                             bsearch(&range->shown.start, old, replica->range_count,
                                                     sizeof(*old), compare_with_extent))};
        ranges_add(&all_kept, kept[i]);
    }
    for (struct piece *piece = view->pieces; piece < view->pieces + view->count; piece++) {
        piece->sent &= piece_mask_of(piece, kept[piece->range]);
        for (uint64_t mask = piece->present; mask;)
            ranges_add(&present, piece_take_run(piece, &mask));
    }
    for (size_t i = 0; i < replica->range_count; i++)
        put_for_gaps(replica, IMAGE_UNMAP, extent_of(&old[i]), &all_kept);
    for (size_t i = 0; i < replica->pages.count; i++)
        put_for_gaps(replica, IMAGE_CLEAR, replica->pages.list[i], &present);
    ranges_free(&replica->pages);
    replica->pages = present;
    ranges_free(&all_kept);
    free(old);
    return kept;
}

/* A process's list of mappings, which is read once, and in order. */
struct listing {
    pid_t pid;
    FILE *maps;
    char *text;
    size_t room;
    struct maps_line line;
};

static bool find_mapping(struct listing *listing, uint64_t start)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/maps", listing->pid);
    listing->maps = listing->maps ? listing->maps : fopen(path, "re");
    while (listing->maps && listing->line.end <= start &&
           getline(&listing->text, &listing->room, listing->maps) > 0) {
        listing->text[strcspn(listing->text, "\n")] = '\0';
        if (!maps_parse(listing->text, &listing->line))
            return false;
    }
    return listing->line.name && listing->line.start == start;
}

/* The restorer compares the file with the bytes that follow, so a wrong one costs only memory. */
static void map_code(struct replica *replica, struct range extent, struct listing *listing)
{
    struct {
        struct image_backing backing;
        char path[PATH_MAX + 8];
    } file = {0};
    struct image_record record = {IMAGE_REGION, REGION_READ, extent.start, extent.end - extent.start, 0};
    struct stat status, program;
    snprintf(file.path, PATH_MAX, "/proc/%d/exe", listing->pid);
    if (find_mapping(listing, extent.start) && stat(listing->line.name, &status) == 0) {
        if (stat(file.path, &program) == 0 && program.st_dev == status.st_dev &&
            program.st_ino == status.st_ino)
            record.flags |= REGION_OF_PROGRAM;
        file.backing = (struct image_backing){listing->line.offset, (uint64_t)status.st_size,
                                              timespec_to_ns(status.st_mtim)};
        copy_text(file.path, PATH_MAX, listing->line.name);
        record.payload_bytes = sizeof(file.backing) + strlen(file.path) + 1;
    }
    put(replica, record, &file);
}

/* Makes it the region that DATA goes to. */
static void open_range(struct replica *replica, const struct tracked_range *range, struct range kept,
                       struct listing *listing)
{
    uint32_t flags =
        REGION_READ | REGION_WRITE | REGION_NO_RESERVE |
        (range->kind == TRACKED_PRIVATE && range->stamp == STAMP_OF_STACK ? REGION_GROWS_DOWN : 0);
    if (!range_is_empty(kept) && kept.end < range->end)
        put_remap(replica, kept, range->start, range->end - range->start);
    if (range->kind != TRACKED_CODE)
        put_order(replica, IMAGE_REGION, flags | (range_is_empty(kept) ? 0 : REGION_IS_THERE),
                  extent_of(range));
    else if (range_is_empty(kept))
        map_code(replica, extent_of(range), listing);
}

/* Pages */

/* `pages` has those of the mask, one after another. */
static void put_pages(struct replica *replica, enum image_record_type type, const struct piece *piece,
                      uint64_t mask, const unsigned char *pages, bool skips_zeros)
{
    while (mask) {
        struct range run = piece_take_run(piece, &mask);
        for (uint64_t length; run.start < run.end; run.start += length, pages += length) {
            bool is_zero = skips_zeros && page_is_zero(pages);
            for (length = PAGE_BYTES;
                 run.start + length < run.end && (skips_zeros && page_is_zero(pages + length)) == is_zero;)
                length += PAGE_BYTES;
            put(replica,
                (struct image_record){is_zero ? IMAGE_CLEAR : type, 0, run.start, length,
                                      is_zero ? 0 : length},
                pages);
            replica->bytes_sent += is_zero || type == IMAGE_CHECK ? 0 : length;
        }
    }
}

static int send_pages(struct replica *replica, enum image_record_type type, struct reader *reader,
                      struct piece *piece, unsigned char *pages)
{
    struct piece part = *piece;
    part.present = type == IMAGE_CHECK ? piece->sent : piece->present & ~piece->sent;
    int error = part.present == 0 ? 0 : reader_get(reader, &part, pages);
    if (error < 0)
        return error;
    put_pages(replica, type, piece, part.present, pages,
              type == IMAGE_DATA && reader->view->ranges[piece->range].shown.kind != TRACKED_CODE);
    piece->sent |= part.present;
    job.bytes_stored += piece_bytes(&part);
    return 0;
}

int replica_update(struct replica *replica, struct view *view, bool is_last, struct reason *why)
{
    struct range *kept = drop_stale(replica, view);
    struct reader reader = reader_open(view);
    struct listing listing = {.pid = view->pid};
    unsigned char *pages = must_allocate(1, CHUNK_BYTES_MAX);
    int error = 0;
    replica->range_count = 0;
    for (size_t i = 0; i < view->range_count && error == 0; i++) {
        const struct view_range *range = &view->ranges[i];
        ARRAY_ADD(replica->ranges, replica->range_count) = range->shown;
        open_range(replica, &range->shown, kept[i], &listing);
        for (struct piece *piece = view->pieces + range->first;
             piece < view->pieces + range->end && error == 0 && sealed_write(replica->stream, NULL, 0);
             piece++) {
            int result = is_last && job.tracking == TRACKING_CHECKED
                             ? send_pages(replica, IMAGE_CHECK, &reader, piece, pages)
                             : 0;
            if ((result < 0 || (result = send_pages(replica, IMAGE_DATA, &reader, piece, pages)) < 0) &&
                is_last)
                error = fail(why, result, "has memory at %#lx that cannot be read: %s", piece->window,
                             errno_text(result));
        }
    }
    if (listing.maps)
        fclose(listing.maps);
    free(listing.text);
    free(pages);
    reader_close(&reader);
    free(kept);
    return error;
}

void replica_empty(struct replica *replica)
{
    free(drop_stale(replica, &(struct view){0}));
    replica->range_count = 0;
}

/* The rest of the image */

static bool pass_payload(struct replica *replica, int image, uint64_t length, bool drops,
                         unsigned char *buffer)
{
    for (uint64_t step; length > 0; length -= step) {
        step = min_u64(length, CHUNK_BYTES_MAX);
        if (read_fully(image, buffer, step) != (ssize_t)step ||
            !sealed_write(replica->stream, buffer, drops ? 0 : step))
            return false;
        job.bytes_stored += step;
    }
    return true;
}

bool replica_complete(struct replica *replica, int image)
{
    struct tracked_range *sorted = sorted_ranges(replica);
    unsigned char *buffer = must_allocate(1, CHUNK_BYTES_MAX);
    struct image_record record = {0};
    for (bool goes_on = true; goes_on && record.type != IMAGE_END;) {
        if (read_fully(image, &record, sizeof(record)) != sizeof(record) ||
            (record.type == IMAGE_TRACKED && record.length >= replica->range_count)) {
            record.type = 0;
            break;
        }
        uint64_t payload = round_up(record.payload_bytes, 8);
        bool is_there = record.type == IMAGE_REGION && bsearch(&record.address, sorted, replica->range_count,
                                                               sizeof(*sorted), compare_with_extent);
        const struct tracked_range *range =
            record.type == IMAGE_TRACKED ? &replica->ranges[record.length] : NULL;
        if (is_there)
            put_order(replica, IMAGE_REGION, record.flags | REGION_IS_THERE,
                      (struct range){record.address, record.address + record.length});
        else if (!range)
            sealed_write(replica->stream, &record, sizeof(record));
        else if (range->kind == TRACKED_HEAP) /* the image layer wants its contents elsewhere */
            put_remap(replica, extent_of(range), record.address, range->end - range->start);
        replica->bytes_sent += record.type == IMAGE_DATA ? payload : 0;
        goes_on = pass_payload(replica, image, payload, is_there, buffer);
    }
    free(buffer);
    free(sorted);
    return record.type == IMAGE_END;
}

void replica_free(struct replica *replica)
{
    sealed_close(replica->stream);
    free(replica->ranges);
    ranges_free(&replica->pages);
}
