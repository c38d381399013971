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
    COUNTER_COUNT,
};

struct counters {
    uint64_t value[16];
};

static inline const char *counter_name(enum counter counter)
{
    static const char *const names[COUNTER_COUNT] = {
        "messages", "eager_bytes", "stream_bytes", "attach_bytes", "direct_bytes", "one_sided",
    };
    return names[counter];
}
