/* What a rank has sent, and by which path. The rank counts in its segment, where the daemon reads. */
#pragma once

#include <stdint.h>

/* Part of the segment layout and of control messages: add at the end only. */
enum counter {
    COUNTER_MESSAGES,     /* messages sent */
    COUNTER_EAGER_BYTES,  /* sent in one frame */
    COUNTER_STREAM_BYTES, /* pipelined through a ring */
    COUNTER_ATTACH_BYTES, /* copied by this rank with cross-memory attach */
    COUNTER_DIRECT_BYTES, /* copied by this rank with one memcpy: the shared heap, and its own memory */
    COUNTER_ONE_SIDED,    /* puts, gets and atomics started */
    COUNTER_HEAP_BYTES,   /* handed to the daemon where they lay in the shared heap, for another node */
    COUNTER_STAGED_BYTES, /* copied by this rank into or out of its staging area */

    /* These count from the job's last start. The daemon adds its own to what the rank's lanes have done. */
    COUNTER_RELAYED_BYTES, /* payloads that were copied out of the rank's rings, for another node */
    COUNTER_RDMA_BYTES,    /* moved between two heaps by the NIC alone */
    COUNTER_SOCKET_BYTES,  /* moved through a socket with no copy by Belay */
    COUNTER_WORK_REQUESTS, /* of these three, the daemon gives the whole node's to its first rank */
    COUNTER_DOORBELLS,
    COUNTER_LINK_RESETS,
    COUNTER_LANES,       /* that have come up */
    COUNTER_LANE_FRAMES, /* that they have carried */
    COUNTER_COUNT,
};

struct counters {
    uint64_t value[16];
};

static inline void counters_add(struct counters *sum, const struct counters *more)
{
    for (unsigned i = 0; i < sizeof(sum->value) / sizeof(sum->value[0]); i++)
        sum->value[i] += more->value[i];
}

static inline const char *counter_name(enum counter counter)
{
    static const char *const names[COUNTER_COUNT] = {
        "messages",   "eager_bytes",  "stream_bytes",  "attach_bytes", "direct_bytes", "one_sided",
        "heap_bytes", "staged_bytes", "relayed_bytes", "rdma_bytes",   "socket_bytes", "work_requests",
        "doorbells",  "link_resets",  "lanes",         "lane_frames",
    };
    return names[counter];
}
