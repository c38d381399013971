/* A rank's inbox: one sealed, sparse memfd with a header and the rings that lead to the rank.
 *
 * The rank makes it and presents it to the daemon, which places it and lends it to ranks of the same job.
 * A sender claims a ring by counting `rings_claimed` up, so neither the daemon nor the owner takes part.
 *
 * A rank of a job on several nodes also has an outbox. It has the same layout, and holds the rings from the
 * rank to those on other nodes. The daemon's engine consumes them, and is the one who sleeps on it, as
 * SLEEP_FD.
 */
#pragma once

#include "proto/base/text.h"
#include "proto/shm/counters.h"
#include "proto/shm/ring.h"

#define SEGMENT_MAGIC 0x786f626e69796c62ULL /* "blyinbox" */
#define SEGMENT_VERSION 1
#define SEGMENT_RINGS 4096
#define SEGMENT_REGIONS 65536

/* The sleep word: who must be woken, under a count that changes with each wake-up. */
enum {
    SLEEP_FUTEX = 1, /* threads wait on the word itself */
    SLEEP_FD = 2,    /* the pollable descriptor is armed: kick the service thread, which signals it */
    SLEEP_TICK = 4,
};

/* Registered memory, as an origin needs it to reach the shared heap without the target. */
struct segment_region {
    _Atomic uint64_t key; /* 0 while free; the low bits are the index */
    uint64_t address;
    uint64_t length;
    uint32_t arena;
    uint32_t access;
};

struct segment {
    uint64_t magic;
    uint32_t version;
    uint32_t ring_capacity;
    uint64_t probe_address; /* of `magic` in the owner, for testing cross-memory attach */
    _Atomic uint32_t rings_claimed;
    _Atomic uint32_t successions; /* processes that have taken it over from one that died */
    _Atomic uint32_t
        relayed_max; /* rings from other nodes, apart from those of lanes; 0 if it recycles none */
    _Atomic uint32_t has_vacated; /* so only the rank knows where a sender's next ring begins */

    RING_APART _Atomic uint64_t doorbell_summary; /* a bit for each word of `doorbell` */
    _Atomic uint32_t sleep;
    RING_APART _Atomic uint64_t doorbell[SEGMENT_RINGS / 64];
    RING_APART _Atomic uint32_t service_kicked; /* the service thread has a wake-up coming */
    RING_APART struct counters counters;
    /* A page is charged to the cgroup of whoever touches it first. So the engine sets the bit of a ring that
     * it has claimed, rings the doorbell, and waits for the rank to allocate the ring and clear it. */
    RING_APART _Atomic uint64_t unbacked[SEGMENT_RINGS / 64];
    _Alignas(PAGE_BYTES) struct segment_region regions[SEGMENT_REGIONS];
};

static inline uint64_t segment_ring_offset(uint32_t ring_capacity, uint32_t index)
{
    return sizeof(struct segment) + (uint64_t)index * ring_bytes(ring_capacity);
}

/* Sequentially consistent, so that a load of the sleep word afterwards cannot pass the frame before it. */
static inline void segment_ring_doorbell(struct segment *segment, uint32_t index)
{
    atomic_fetch_or(&segment->doorbell[index / 64], 1ULL << index % 64);
    if (!(atomic_load(&segment->doorbell_summary) >> index / 64 & 1))
        atomic_fetch_or(&segment->doorbell_summary, 1ULL << index / 64);
}

static inline bool segment_is_unbacked(const struct segment *segment, uint32_t index)
{
    return atomic_load(&segment->unbacked[index / 64]) >> index % 64 & 1;
}

/* Clears the sleep word, wakes threads on it, and returns the flags that were set. */
uint32_t segment_wake(struct segment *segment);

/* Returns a memfd that can neither grow nor shrink, or a negative errno. */
int sealed_memfd_create(const char *name, uint64_t bytes);
/* Returns the size of such a memfd. Anything else could vanish under a mapping, and is refused. */
int64_t sealed_memfd_size(int fd, struct reason *why);

/* Allocates its pages, on this process's account. If that fails they are still allocated when touched. */
void sealed_memfd_back(int fd, uint64_t offset, uint64_t length);

/* Checks an inbox that another process made. Returns the capacity of its rings, or a negative errno. */
int segment_validate(int fd, struct reason *why);
