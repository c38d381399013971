#include "libclient/replay/sent_log.h"

#include "libclient/core/transient.h"

#include <sys/mman.h>

#define CHUNK_BYTES (2 * MIB) /* a huge page */
#define NO_CUT UINT32_MAX

struct sent_chunk {
    struct sent_chunk *next;
    uint64_t start, end; /* positions; the end is set when the next is begun */
    unsigned char bytes[];
};

struct mark {
    uint32_t cut;
    struct sent_cursor at;
};

struct sent_log sent_log;

static struct {
    struct sent_chunk *oldest, *newest;
    struct sent_chunk *spare; /* used again first, so that memory is touched only as far as it is needed */
    unsigned char *untouched;
    uint64_t chunks, capacity;
    struct mark committed, latest;
} kept;

uint64_t sent_log_end(void)
{
    return kept.newest->start + (uint64_t)(sent_log.next - kept.newest->bytes);
}

uint64_t sent_log_bytes(void)
{
    return sent_log_end() - kept.oldest->start;
}

static void begin_chunk(uint64_t position)
{
    struct sent_chunk *chunk = kept.spare ? kept.spare : (struct sent_chunk *)kept.untouched;
    if (kept.spare)
        kept.spare = chunk->next;
    else
        kept.untouched += CHUNK_BYTES;
    *chunk = (struct sent_chunk){.start = position};
    if (kept.newest) {
        kept.newest->end = position;
        kept.newest->next = chunk;
    }
    kept.newest = chunk;
    kept.chunks++;
    sent_log = (struct sent_log){chunk->bytes, (unsigned char *)chunk + CHUNK_BYTES - SENT_ENTRY_MAX};
}

static struct mark mark_here(uint32_t cut)
{
    return (struct mark){cut, {sent_log_end(), kept.newest}};
}

int sent_log_open(uint64_t capacity, uint32_t cut, struct reason *why)
{
    unsigned char *memory = transient_reserve(capacity + CHUNK_BYTES);
    if (!memory)
        return fail_errno(why, "cannot reserve %lu MiB for the message log", capacity / MIB);
    madvise(memory, capacity + CHUNK_BYTES, MADV_HUGEPAGE);
    kept = (__typeof__(kept)){.untouched = (unsigned char *)round_up((uintptr_t)memory, CHUNK_BYTES),
                              .capacity = capacity / CHUNK_BYTES};
    begin_chunk(0);
    kept.oldest = kept.newest;
    kept.committed = kept.latest = mark_here(cut);
    return 0;
}

static void forget_before(const struct sent_chunk *first)
{
    for (struct sent_chunk *chunk; (chunk = kept.oldest) != first; kept.chunks--) {
        kept.oldest = chunk->next;
        chunk->next = kept.spare;
        kept.spare = chunk;
    }
}

bool sent_log_make_room(void)
{
    if (kept.chunks == kept.capacity) {
        kept.committed.cut = NO_CUT;
        if (kept.latest.cut == NO_CUT || kept.latest.at.chunk == kept.oldest)
            kept.latest = mark_here(NO_CUT);
        forget_before(kept.latest.at.chunk);
    }
    begin_chunk(sent_log_end());
    /* Again now and then, in case that one is abandoned, or was under way already. */
    return kept.chunks >= kept.capacity / 2 &&
           (kept.chunks - kept.capacity / 2) % (kept.capacity / 8 + 1) == 0;
}

void sent_log_cut(uint32_t cut)
{
    kept.latest = mark_here(cut);
}

void sent_log_commit(uint32_t cut)
{
    if (kept.latest.cut == cut) {
        kept.committed = kept.latest;
        forget_before(kept.committed.at.chunk);
    }
}

bool sent_log_find(uint32_t cut, struct sent_cursor *cursor)
{
    const struct mark *mark = kept.committed.cut == cut ? &kept.committed : &kept.latest;
    *cursor = mark->at;
    return mark->cut == cut;
}

bool sent_log_has(const struct sent_cursor *cursor)
{
    return cursor->position > kept.oldest->start ||
           (cursor->position == kept.oldest->start && cursor->chunk == kept.oldest);
}

const struct frame *sent_log_peek(struct sent_cursor *cursor)
{
    if (cursor->chunk != kept.newest && cursor->position == cursor->chunk->end)
        cursor->chunk = cursor->chunk->next;
    if (cursor->position == sent_log_end())
        return NULL;
    return (const struct frame *)(cursor->chunk->bytes + (cursor->position - cursor->chunk->start));
}
