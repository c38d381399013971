#include "ckptd/store/image_sink.h"

#include "ckptd/store/fingerprint.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct cutter {
    struct image_sink *sink;
    struct pack_writer *pack;
    FILE *recipe;
    /* Windows are aligned to this. A file's pages then make the same chunks wherever a rank has mapped them.
     */
    uint64_t origin;
    uint64_t window, page_mask;
    uint32_t bytes;
    struct compressor compressor;
    _Alignas(CACHE_LINE) unsigned char pages[CHUNK_BYTES_MAX];
};

static int snapshot_lost(struct image_sink *sink)
{
    return fail(&sink->why, -EPIPE, "the snapshot of rank %u was killed before it was stored", sink->rank);
}

int image_sink_begin(struct image_sink *sink)
{
    struct prologue *prologue = &sink->prologue;
    int error = prologue_read(sink->pipe, prologue, &sink->why);
    struct prologue_entry entry;
    for (uint64_t cursor = 0, at = 0; error == 0 && prologue_next(prologue, &cursor, &entry); at = cursor) {
        if (entry.record.type == IMAGE_FILE && entry.record.flags == 0) {
            entry.file.fingerprint =
                fingerprint_of_input(entry.path, entry.record.length, entry.file.modified_ns);
            memcpy(prologue->records + at + sizeof(entry.record), &entry.file, sizeof(entry.file));
        }
    }
    return error == -EBADMSG ? snapshot_lost(sink) : error;
}

static int take(struct cutter *cutter, void *bytes, uint64_t length)
{
    return read_fully(cutter->sink->pipe, bytes, length) == (ssize_t)length ? 0 : snapshot_lost(cutter->sink);
}

static int end_chunk(struct cutter *cutter)
{
    if (cutter->bytes == 0)
        return 0;
    struct chunk chunk;
    struct image_record record = {IMAGE_CHUNK, 0, cutter->window, cutter->page_mask, sizeof(chunk)};
    int error = pack_writer_put(cutter->pack, &cutter->compressor, cutter->pages, cutter->bytes, &chunk,
                                &cutter->sink->why);
    fwrite(&record, sizeof(record), 1, cutter->recipe);
    fwrite(&chunk, sizeof(chunk), 1, cutter->recipe);
    *cutter->sink->bytes_stored += cutter->bytes;
    cutter->page_mask = cutter->bytes = 0;
    return error;
}

static int cut_data(struct cutter *cutter, const struct image_record *record)
{
    int error = (record->address | record->length) % PAGE_BYTES == 0 ? 0 : snapshot_lost(cutter->sink);
    for (uint64_t at = record->address, end = at + record->length, step; error == 0 && at < end; at += step) {
        uint64_t offset = (at - cutter->origin) % CHUNK_BYTES_MAX, page = offset / PAGE_BYTES;
        if ((at - offset != cutter->window || cutter->page_mask >> page != 0) &&
            (error = end_chunk(cutter)) < 0)
            break;
        step = min_u64(end - at, CHUNK_BYTES_MAX - offset);
        cutter->window = at - offset;
        cutter->page_mask |= UINT64_MAX >> (CHUNK_PAGES - step / PAGE_BYTES) << page;
        error = take(cutter, cutter->pages + cutter->bytes, step);
        cutter->bytes += (uint32_t)step;
    }
    return error;
}

static int copy_region(struct cutter *cutter, const struct image_record *record)
{
    uint64_t payload = round_up(record->payload_bytes, 8);
    int error = payload > sizeof(cutter->pages) ? snapshot_lost(cutter->sink) : end_chunk(cutter);
    if (error < 0 || (error = take(cutter, cutter->pages, payload)) < 0)
        return error;
    fwrite(record, sizeof(*record), 1, cutter->recipe);
    fwrite(cutter->pages, 1, payload, cutter->recipe);
    cutter->origin = record->flags & REGION_OF_FILE ? record->address : 0;
    return 0;
}

static int put_tracked(struct cutter *cutter, const struct image_record *record)
{
    int error = end_chunk(cutter);
    return error < 0 ? error : cutter->sink->put_tracked(record, cutter->recipe, &cutter->sink->why);
}

/* Only END shows that the snapshot did not die on the way. */
static int cut_image(struct cutter *cutter)
{
    const struct prologue *prologue = &cutter->sink->prologue;
    fwrite(&prologue->header, sizeof(prologue->header), 1, cutter->recipe);
    fwrite(prologue->records, 1, prologue->header.prologue_bytes, cutter->recipe);
    struct image_record record;
    int error = 0;
    while (cutter->pack && error == 0 && (error = take(cutter, &record, sizeof(record))) == 0 &&
           record.type != IMAGE_END)
        error = record.type == IMAGE_DATA      ? cut_data(cutter, &record)
                : record.type == IMAGE_REGION  ? copy_region(cutter, &record)
                : record.type == IMAGE_TRACKED ? put_tracked(cutter, &record)
                                               : snapshot_lost(cutter->sink);
    return error < 0 ? error : end_chunk(cutter);
}

int image_sink_store(struct image_sink *sink, struct pack_writer *pack)
{
    struct cutter *cutter = aligned_alloc(CACHE_LINE, sizeof(*cutter));
    if (!cutter)
        return fail(&sink->why, -ENOMEM, "out of memory");
    memset(cutter, 0, offsetof(struct cutter, compressor));
    cutter->sink = sink;
    cutter->pack = pack;
    cutter->recipe = open_memstream(&sink->recipe, &sink->recipe_bytes);
    cutter->compressor.context = ZSTD_createCCtx();
    int error = cutter->recipe && cutter->compressor.context ? cut_image(cutter) : -ENOMEM;
    if (cutter->recipe && (ferror(cutter->recipe) | fclose(cutter->recipe)) != 0)
        error = -ENOMEM;
    ZSTD_freeCCtx(cutter->compressor.context);
    free(cutter);
    return error == -ENOMEM ? fail(&sink->why, error, "out of memory") : error;
}

int image_sink_sync_files(struct image_sink *sink)
{
    struct prologue_entry entry;
    int error = 0;
    for (uint64_t cursor = 0; error == 0 && prologue_next(&sink->prologue, &cursor, &entry);) {
        if (entry.record.type != IMAGE_FILE || !(entry.record.flags & FILE_WRITTEN))
            continue;
        /* The job runs on, and may have removed it. */
        int fd = open(entry.path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (fd >= 0 && fsync(fd) < 0 && errno != EINVAL)
            error = fail_errno(&sink->why, "cannot sync %s, which rank %u writes", entry.path, sink->rank);
        close_fd(&fd);
    }
    return error;
}

void image_sink_free(struct image_sink *sink)
{
    prologue_free(&sink->prologue);
    free(sink->recipe);
}
