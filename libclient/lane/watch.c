/* No engine reads a lane, so the service thread does while the application is away. It must not be woken for
 * what a polling application takes itself, and so has three ways to wait:
 *
 *     RESTING     looks once a second
 *     TICKING     while something is left to do: looks once a millisecond, and takes over if no pass has been
 * made LISTENING   for whatever the drivers bring: after that, after a nudge, and while the application
 * sleeps
 *
 * The application ends the listening when it polls again. The way changes only under the gate.
 */
#include "libclient/core/progress.h"
#include "libclient/lane/lane.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"

#include <sys/eventfd.h>

#define TICK MILLISECOND
#define SLOW_TICK SECOND
#define QUIET_TICKS 16      /* before it rests, since a tick is cheaper than the bell */
#define PASSES_OF_RETURN 16 /* fewer may be a program that only tests now and then */
#define IDLE_SLOW_TICKS 4   /* after which a lane makes way, if the rank has all that it may */

static int bell = -1;
static _Atomic bool is_ticking, is_listening, has_business;
static _Atomic uint32_t attentions;
static unsigned passes_while_listening;

/* The service thread's own. */
static int64_t next_tick, next_slow_tick;
static uint64_t passes_seen;
static uint32_t attentions_seen, quiet_ticks;

int watch_open(struct reason *why)
{
    if (bell >= 0)
        return 0;
    if ((bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return fail_errno(why, "cannot make an eventfd");
    descriptor_note(bell);
    next_tick = next_slow_tick = 0; /* the clock may be another host's */
    return 0;
}

void watch_close(void)
{
    if (bell >= 0)
        descriptor_forget(bell);
    close_fd(&bell);
    is_ticking = is_listening = has_business = false;
}

void watch_ring_bell(void)
{
    eventfd_write(bell, 1);
}

bool watch_is_listening(void)
{
    return atomic_load_explicit(&is_listening, memory_order_relaxed);
}

void watch_attend(void)
{
    atomic_store_explicit(&has_business, true, memory_order_relaxed);
    atomic_store_explicit(&attentions, atomic_load_explicit(&attentions, memory_order_relaxed) + 1,
                          memory_order_relaxed);
    if (unlikely(!atomic_load_explicit(&is_ticking, memory_order_relaxed)) && !watch_is_listening()) {
        is_ticking = true;
        watch_ring_bell();
    }
}

void watch_note_pass(bool has_more)
{
    if (unlikely(watch_is_listening()) && ++passes_while_listening > PASSES_OF_RETURN &&
        !(atomic_load(&core.inbox->sleep) & (SLEEP_FUTEX | SLEEP_FD))) {
        is_listening = false;
        watch_ring_bell();
    }
    if (unlikely(has_more))
        watch_attend();
    else
        atomic_store_explicit(&has_business, false, memory_order_relaxed);
}

void lanes_listen(void)
{
    if (!core.has_lanes)
        return;
    lanes_nudge_at_once();
    passes_while_listening = 0;
    if (!atomic_exchange(&is_listening, true) || !list_is_empty(&lanes.due))
        watch_ring_bell();
}

static bool is_any_meeting(void)
{
    LIST_FOR_EACH (node, &lanes.due)
        if (CONTAINER_OF(node, struct lane, due)->state == LANE_MEETING)
            return true;
    return false;
}

/* It only fills the rings, unless a peer waits for an answer. So a sender that nobody reads runs out of
 * credit. */
static void stand_in(void)
{
    for (struct carrier *carrier = lanes.carriers; carrier < lanes.carriers + CARRIERS_MAX; carrier++)
        if (carrier->lanes > 0)
            carrier->driver->ops->arm(carrier->driver);
    is_listening = true;
    passes_while_listening = 0;
    int work = lanes_begin_pass();
    work += lanes_end_pass();
    if (lanes.has_request)
        work += lanes.has_request = progress_for_peers();
    lanes_nudge_at_once();
    is_ticking = is_any_meeting(); /* its socket is in no driver yet */
    if (work > 0)
        watch_ring_bell();
}

static void make_way(void)
{
    LIST_FOR_EACH (node, &lanes.all)
        if (++((struct lane *)node)->idle_ticks > IDLE_SLOW_TICKS)
            lane_close((struct lane *)node);
}

size_t lanes_prepare_poll(struct pollfd fds[LANES_POLLED_MAX], int *timeout)
{
    if (bell < 0)
        return 0;
    size_t count = 0;
    fds[count++] = (struct pollfd){.fd = bell, .events = POLLIN};
    for (struct carrier *carrier = lanes.carriers; carrier < lanes.carriers + CARRIERS_MAX && is_listening;
         carrier++)
        if (carrier->driver)
            fds[count++] = (struct pollfd){.fd = carrier->driver->fd, .events = POLLIN};
    int own = (int)((is_ticking ? TICK : SLOW_TICK) / MILLISECOND);
    *timeout = *timeout < 0 || own < *timeout ? own : *timeout;
    return count;
}

static bool application_is_away(void)
{
    uint64_t before = passes_seen;
    passes_seen = atomic_load_explicit(&core.idle_passes, memory_order_relaxed) +
                  atomic_load_explicit(&core.busy_passes, memory_order_relaxed);
    return passes_seen == before && !core.is_yielding;
}

static bool has_been_quiet(void)
{
    uint32_t before = attentions_seen;
    attentions_seen = atomic_load_explicit(&attentions, memory_order_relaxed);
    quiet_ticks = attentions_seen == before ? quiet_ticks + 1 : 0;
    return quiet_ticks >= QUIET_TICKS;
}

void lanes_look(const struct pollfd *fds, size_t count)
{
    if (count == 0 || bell < 0)
        return;
    bool was_woken = false;
    for (size_t i = 0; i < count; i++)
        was_woken |= fds[i].revents != 0;
    if (fds[0].revents)
        eventfd_read(bell, &(eventfd_t){0});
    int64_t now = clock_now();
    bool is_slow_tick = now >= next_slow_tick, is_tick = is_slow_tick || (is_ticking && now >= next_tick);
    next_slow_tick = is_slow_tick ? now + SLOW_TICK : next_slow_tick;
    next_tick = is_tick ? now + TICK / 2 : next_tick;
    bool stands_in =
        (was_woken && is_listening) || (is_tick && application_is_away() && (has_business || is_slow_tick));
    bool rests = is_tick && is_ticking && has_been_quiet();
    bool tidies = is_slow_tick && (!core.has_lanes || lanes.count >= lanes.max);
    if (!stands_in && !rests && !tidies)
        return;
    gate_take(INT64_MAX);
    if (rests)
        is_ticking = has_business;
    if (stands_in && core.has_lanes && !(gate.flags & GATE_BROKEN))
        stand_in();
    if (tidies)
        make_way();
    if (gate.flags & GATE_BROKEN)
        lanes_give_back();
    /* A driver with no lane is not polled, and what it has to say would wake this thread for ever. */
    carriers_close_unused();
    if (!core.has_lanes)
        watch_close();
    gate_give_back();
}
