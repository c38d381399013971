#include "libclient/coll/timers.h"

#include "libclient/coll/run.h"

#include <stdio.h>
#include <string.h>

bool timers_are_on;

static struct timer {
    uint64_t calls;
    int64_t total, longest;
} timers[KIND_COUNT];

void timers_end(uint32_t kind, int64_t began)
{
    int64_t length = clock_now() - began;
    length = length < 0 ? 0 : length; /* after a restart, the clock is another machine's */
    struct timer *timer = &timers[kind];
    timer->calls++;
    timer->total += length;
    timer->longest = length > timer->longest ? length : timer->longest;
}

int belay_timers_reset(void)
{
    int error = group_enter();
    if (error < 0)
        return error;
    memset(timers, 0, sizeof(timers));
    timers_are_on = true;
    belay_layer_leave();
    return 0;
}

int belay_timers_print(int fd)
{
    int error = group_enter();
    if (error < 0)
        return error;
    struct timer copy[KIND_COUNT];
    memcpy(copy, timers, sizeof(copy));
    belay_layer_leave();
    for (uint32_t kind = 0; kind < KIND_COUNT; kind++) {
        const struct timer *timer = &copy[kind];
        if (timer->calls > 0 &&
            dprintf(fd, "belay: rank %u: %-14s calls=%lu total_s=%.6f mean_us=%.2f longest_us=%.2f\n",
                    belay_addr_rank(belay_self(coll_layer.endpoint)), kind_name(kind), timer->calls,
                    (double)timer->total / SECOND, (double)timer->total / (double)timer->calls / MICROSECOND,
                    (double)timer->longest / MICROSECOND) < 0)
            return fail_errno(belay_layer_reason(), "cannot write the timers");
    }
    return 0;
}
