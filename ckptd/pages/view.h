/* What a process has in its tracked ranges (proto/process/tracking.h), and which of that the store has. */
#pragma once

#include "ckptd/files/base/ranges.h"
#include "ckptd/store/pack_writer.h"
#include "proto/process/tracking.h"

#include <sys/types.h>

/* What one range has in one window. Masks have a bit for each page. */
struct piece {
    uint64_t window;
    uint64_t present; /* never 0 */
    uint64_t stamp;   /* its range's */
    uint32_t range;
    bool is_exposed; /* so it may change unseen */
    uint64_t sent;   /* in a move: those that the new node has as they are */
    /* The rest is of its pages as they were at some moment since they were protected. */
    bool is_known;
    uint64_t stored; /* those that were not zero */
    uint64_t hash[2];
};

struct view_range {
    struct tracked_range shown;
    size_t first, end; /* its pieces */
};

/* Starts as zeros. */
struct view {
    pid_t pid;
    struct view_range *ranges;
    size_t range_count;
    struct piece *pieces; /* by address */
    size_t count;
    uint64_t bytes, unknown_bytes; /* the first without code; in a move, the second is what is unsent */
};

/* Takes the lowest run of pages out of a mask, and gives its addresses. */
static inline struct range piece_take_run(const struct piece *piece, uint64_t *mask)
{
    uint64_t carried = *mask + (*mask & -*mask);
    unsigned first = (unsigned)__builtin_ctzl(*mask),
             end = carried == 0 ? CHUNK_PAGES : (unsigned)__builtin_ctzl(carried);
    *mask &= carried;
    return (struct range){piece->window + first * PAGE_BYTES, piece->window + end * PAGE_BYTES};
}

/* The pages of a piece's window that lie in a range. */
uint64_t piece_mask_of(const struct piece *piece, struct range range);

static inline uint32_t piece_bytes(const struct piece *piece)
{
    return (uint32_t)__builtin_popcountl(piece->present) * PAGE_BYTES;
}

/* Fills in the pieces, for the pid and the ranges that `view` has. A piece is known if it was in `last`, has
 * not been written since, and the pack has it. A move has no pack. */
int view_scan(struct view *view, const struct view *last, struct pack_writer *pack, struct reason *why);
/* While the node stands still: has writes to the pieces that are not known seen from now on; or to those of
 * them whose index is a multiple of `stride`. */
void view_protect(const struct view *view, size_t stride, int of_private, int of_heap);
void view_free(struct view *view);

/* One thread's way into a process. */
struct reader {
    const struct view *view;
    int pagemap;
    int file; /* of the range below, or -1 */
    uint32_t range;
};

struct reader reader_open(const struct view *view);
void reader_close(struct reader *reader);
/* Whether a piece is as it was when it was protected, as far as can be seen. */
bool reader_finds_unwritten(const struct reader *reader, const struct piece *piece);
/* Gives its present pages, one after another. Returns 0 or a negative errno. */
int reader_get(struct reader *reader, const struct piece *piece, unsigned char *pages);
