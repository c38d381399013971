#include "ckptd/store/image_sink.h"

#include "ckptd/store/part.h"
#include "ckptd/store/store.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BUFFER_BYTES (256 * KIB)

/* Follows the records, since only END shows that the snapshot did not die on the way. */
struct record_walk {
    struct image_record record;
    size_t record_filled;
    uint64_t payload_left;
    bool ended;
};

static void walk_records(struct record_walk *walk, const unsigned char *bytes, size_t length)
{
    while (length > 0) {
        size_t step;
        if (walk->payload_left > 0) {
            step = min_u64(walk->payload_left, length);
            walk->payload_left -= step;
        } else {
            step = min_u64(sizeof(walk->record) - walk->record_filled, length);
            memcpy((char *)&walk->record + walk->record_filled, bytes, step);
            walk->record_filled = (walk->record_filled + step) % sizeof(walk->record);
            walk->ended = walk->record_filled == 0 && walk->record.type == IMAGE_END;
            if (walk->record_filled == 0)
                walk->payload_left = round_up(walk->record.payload_bytes, 8);
        }
        bytes += step;
        length -= step;
    }
}

static int snapshot_lost(struct image_sink *sink)
{
    return fail(&sink->why, -EPIPE, "the snapshot of rank %u was killed before it was stored", sink->rank);
}

static int copy_memory(struct image_sink *sink, struct part_writer *writer)
{
    unsigned char *buffer = malloc(BUFFER_BYTES);
    if (!buffer)
        return fail(&sink->why, -ENOMEM, "out of memory");
    struct record_walk walk = {0};
    int error = 0;
    for (ssize_t length; error == 0 && (length = read_fully(sink->pipe, buffer, BUFFER_BYTES)) > 0;) {
        walk_records(&walk, buffer, (size_t)length);
        error = part_append(writer, buffer, (size_t)length, &sink->why);
        *sink->bytes_stored += (uint64_t)length;
    }
    free(buffer);
    return error == 0 && !walk.ended ? snapshot_lost(sink) : error;
}

static int sync_written_files(struct image_sink *sink)
{
    struct prologue_entry entry;
    int error = 0;
    for (uint64_t cursor = 0; error == 0 && prologue_next(&sink->prologue, &cursor, &entry);) {
        if (entry.record.type != IMAGE_FILE || !(entry.record.flags & FILE_WRITTEN))
            continue;
        /* The job runs on, and may have removed it. A restart would name it then. */
        int fd = open(entry.path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (fd >= 0 && fsync(fd) < 0 && errno != EINVAL)
            error = fail_errno(&sink->why, "cannot sync %s, which rank %u writes", entry.path, sink->rank);
        close_fd(&fd);
    }
    return error;
}

int image_sink_run(struct image_sink *sink)
{
    char name[32];
    store_image_name(name, sink->rank);
    struct prologue *prologue = &sink->prologue;
    struct part_writer writer;
    int error = part_create(&writer, sink->directory, sink->generation, name, &sink->why);
    if (error == 0 && (error = prologue_read(sink->pipe, prologue, &sink->why)) == -EBADMSG)
        error = snapshot_lost(sink);
    if (error == 0)
        error = part_append(&writer, &prologue->header, sizeof(prologue->header), &sink->why);
    if (error == 0)
        error = part_append(&writer, prologue->records, prologue->header.prologue_bytes, &sink->why);
    if (error == 0)
        error = copy_memory(sink, &writer);
    close_fd(&sink->pipe);
    error = part_close(&writer, error, &sink->part, &sink->why);
    return error < 0 ? error : sync_written_files(sink);
}
