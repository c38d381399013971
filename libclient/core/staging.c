#include "libclient/core/staging.h"

#include "libclient/core/heap.h"
#include "proto/base/linux.h"

#include <sys/mman.h>

#define UNIT (64 * KIB)
#define UNITS 512
#define LARGE_JOB 64 /* ranks. Beyond that its rings may all be in use, and so it has less. */
#define UNITS_OF_LARGE_JOB 128
#define ALIGNMENT FRAME_GRANULE /* the daemon splits a piece that spans two */

struct loan {
    struct list link;
    struct peer *peer;
    uint64_t sequence; /* of its frame */
};

static unsigned char *area;
static uint16_t run_length[UNITS]; /* at the first unit of each piece that is taken */
static uint64_t huge_bytes;
static struct loan loans[UNITS];
static struct list lent = {&lent, &lent};

static size_t unit_of(const unsigned char *memory)
{
    return (size_t)(memory - area) / UNIT;
}

static void end_loan(struct loan *loan)
{
    loan->peer->staged_bytes -= run_length[loan - loans] * UNIT;
    run_length[loan - loans] = 0;
    list_remove(&loan->link);
}

void staging_end_repaid_loans(void)
{
    LIST_FOR_EACH (node, &lent) {
        struct loan *loan = (struct loan *)node;
        ring_read_credit(&loan->peer->out);
        if (loan->peer->out.sequence_limit - RING_SLOTS > loan->sequence || loan->peer->error == -EHOSTDOWN)
            end_loan(loan);
    }
}

/* A socket takes a huge page much faster than 512 small ones. Where the kernel has none to give, those serve.
 */
static void make_huge_up_to(uint64_t end)
{
    for (; huge_bytes < end; huge_bytes += FRAME_GRANULE) {
        (void)*(volatile unsigned char *)(area + huge_bytes); /* it leaves an empty range alone */
        madvise(area + huge_bytes, FRAME_GRANULE, MADVISE_COLLAPSE);
    }
}

/* The lowest that fits, which is the likeliest to be in cache and registered. */
static unsigned char *find_room(uint64_t length)
{
    struct reason ignored;
    if (!area && heap_alloc(UNITS * UNIT + ALIGNMENT, (void **)&area, &ignored) < 0)
        return NULL;
    area = (unsigned char *)round_up((uintptr_t)area, ALIGNMENT);
    size_t wanted = round_up(length, UNIT) / UNIT;
    for (size_t start = 0, at = 0; at < (core.size > LARGE_JOB ? UNITS_OF_LARGE_JOB : UNITS);) {
        if (run_length[at] > 0) {
            start = at += run_length[at];
        } else if (++at - start == wanted) {
            run_length[start] = (uint16_t)wanted;
            make_huge_up_to(at * UNIT);
            return area + start * UNIT;
        }
    }
    return NULL;
}

unsigned char *staging_take(uint64_t length)
{
    staging_end_repaid_loans();
    return find_room(length);
}

void staging_give_back(const unsigned char *memory)
{
    run_length[unit_of(memory)] = 0;
}

void staging_lend_taken(struct peer *peer, const unsigned char *memory)
{
    struct loan *loan = &loans[unit_of(memory)];
    *loan = (struct loan){.peer = peer, .sequence = peer->out.sequence};
    list_append(&lent, &loan->link);
    peer->staged_bytes += run_length[unit_of(memory)] * UNIT;
}

int staging_lend(struct peer *peer, uint64_t length, unsigned char **memory)
{
    staging_end_repaid_loans();
    if (peer->staged_bytes >= FRAME_STAGED_MAX)
        return -EAGAIN;
    if (!(*memory = find_room(length)))
        return -ENOSPC;
    staging_lend_taken(peer, *memory);
    return 0;
}

void staging_end_loans(void)
{
    huge_bytes = 0;
    LIST_FOR_EACH (node, &lent)
        end_loan((struct loan *)node);
}
