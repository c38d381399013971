#include "ckptd/store/read_ahead.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SLOT_BYTES (CHUNK_BYTES_MAX + PAGE_BYTES)

void read_ahead_begin(struct read_ahead *ahead, int direct_fd, const struct chunk *chunk)
{
    size_t bytes = round_up(READS_AHEAD * SLOT_BYTES, HUGE_PAGE_BYTES), index = ahead->begun % READS_AHEAD;
    if (!ahead->memory && (ahead->memory = aligned_alloc(HUGE_PAGE_BYTES, bytes))) {
        madvise(ahead->memory, bytes, MADV_HUGEPAGE);
        syscall(SYS_io_setup, READS_AHEAD, &ahead->context);
    }
    uint64_t start = chunk->offset - chunk->offset % PAGE_BYTES;
    struct iocb request = {.aio_data = index,
                           .aio_lio_opcode = IOCB_CMD_PREAD,
                           .aio_fildes = (uint32_t)direct_fd,
                           .aio_buf = (uintptr_t)ahead->memory + index * SLOT_BYTES,
                           .aio_offset = (int64_t)start,
                           .aio_nbytes = round_up(chunk->offset + chunk->stored_bytes, PAGE_BYTES) - start};
    if (ahead->begun - ahead->taken < READS_AHEAD &&
        syscall(SYS_io_submit, ahead->context, 1, &(struct iocb *){&request}) == 1)
        ahead->reads[ahead->begun++ % READS_AHEAD] = (struct queued_read){*chunk, .is_under_way = true};
}

const void *read_ahead_take(struct read_ahead *ahead, const struct chunk *chunk)
{
    size_t index = ahead->taken % READS_AHEAD, skipped = chunk->offset % PAGE_BYTES;
    const struct queued_read *read = &ahead->reads[index];
    if (ahead->taken == ahead->begun || memcmp(&read->chunk, chunk, sizeof(*chunk)) != 0)
        return NULL;
    while (read->is_under_way) {
        struct io_event events[READS_AHEAD];
        long count = syscall(SYS_io_getevents, ahead->context, 1, READS_AHEAD, events, NULL);
        if (count < 0 && errno != EINTR)
            return NULL;
        for (long i = 0; i < count; i++) {
            ahead->reads[events[i].data].is_under_way = false;
            ahead->reads[events[i].data].result = events[i].res;
        }
    }
    ahead->taken++;
    return read->result >= (int64_t)(skipped + chunk->stored_bytes)
               ? ahead->memory + index * SLOT_BYTES + skipped
               : NULL;
}

void read_ahead_end(struct read_ahead *ahead)
{
    if (ahead->context)
        syscall(SYS_io_destroy, ahead->context);
    free(ahead->memory);
}
