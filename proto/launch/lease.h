/* When a node's lease ends (ckptd/lease.h), as the node and `belay run` each work it out. Times are in
 * nanoseconds of CLOCK_BOOTTIME. */
#pragma once

#include <stdint.h>

#define LEASE_DRIFT_DIVISOR 2000 /* two clocks drift apart by less than this part of the time that passes */
#define LEASE_MARGIN_DIVISOR 8   /* for a renewal's quickest way there, and for the kill */

struct lease {
    int64_t length;
    int64_t offset; /* the node's clock less that of `belay run`, as the quickest renewal has shown it */
    int64_t measured_at;
};

/* For a node that gets its first frame `now`. */
static inline struct lease lease_begin(int64_t length, int64_t sent_at, int64_t now)
{
    return (struct lease){length, now - sent_at, now};
}

/* Returns the new end. */
static inline int64_t lease_renew(struct lease *lease, int64_t sent_at, int64_t now)
{
    lease->offset += (now - lease->measured_at) / LEASE_DRIFT_DIVISOR;
    lease->offset = now - sent_at < lease->offset ? now - sent_at : lease->offset;
    lease->measured_at = now;
    return sent_at + lease->offset + lease->length;
}

/* For `belay run`: how long after the last renewal no rank can be alive. */
static inline int64_t lease_wait(int64_t length)
{
    return length + length / LEASE_MARGIN_DIVISOR;
}
