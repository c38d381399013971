#include "libclient/core/progress.h"

#include "libclient/core/events.h"
#include "libclient/core/inbox.h"
#include "libclient/core/lanes.h"
#include "libclient/core/layer_messages.h"
#include "libclient/core/membership.h"
#include "libclient/core/outbox.h"
#include "libclient/core/receive.h"
#include "libclient/core/shelf.h"
#include "libclient/core/transfer.h"
#include "libclient/core/transmit.h"
#include "proto/base/futex.h"
#include "proto/base/raw_syscall.h"

#include <sys/eventfd.h>
#include <x86intrin.h>

#define IDLE_PASSES_PER_REVIEW (1 << 20)
#define LONE_YIELD_TICKS 1500 /* less than two context switches take */
#define LONE_YIELDS 8
#define LONE_PASSES_PER_YIELD 32
#define PASSES_PER_CLOCK 64
/* Long enough that the cost of waking up is lost in the wait. */
#define SLEEP_AFTER (2 * MILLISECOND)

static unsigned idle_streak;
static _Atomic unsigned lone_yields; /* in a row */

/* The service thread runs none of the application's copy callbacks. */
enum scope {
    SCOPE_ONE_SIDED,
    SCOPE_LAYERS, /* and the one before */
    SCOPE_ALL,
};

static NOINLINE int serve_busy_peers(enum scope scope)
{
    int events = 0;
    outbox_note_walk(true);
    LIST_FOR_EACH (node, &core.busy) {
        struct peer *peer = CONTAINER_OF(node, struct peer, busy);
        if (peer->log && scope != SCOPE_ALL && !core.is_one_sided)
            continue;
        bool wholly = scope == SCOPE_ALL || (scope == SCOPE_LAYERS && peer->endpoint->layer);
        if (wholly)
            events += transfer_advance(peer);
        events += transmit_flush(peer, wholly);
        if (!peer_has_work(peer))
            list_detach(node);
    }
    outbox_note_walk(false);
    if (events > 0)
        core_stir();
    return events;
}

static NOINLINE int catch_up(void)
{
    int events = inbox_deliver_held(false);
    if (core.chores & CHORE_PEERS_GONE) {
        events += 1 + inbox_take(INTAKE_ALL);
        core.chores &= ~(uint32_t)CHORE_PEERS_GONE;
        peers_bury_gone();
    }
    return events;
}

static ALWAYS_INLINE bool layers_are_due(void)
{
    return !list_is_empty(&core.layers_finished) || atomic_load(&core.posted);
}

static void take_posted(void)
{
    struct list *oldest = NULL;
    for (struct list *node = atomic_exchange(&core.posted, NULL), *older; node; node = older) {
        older = node->next;
        node->next = oldest;
        oldest = node;
    }
    for (struct list *node = oldest, *newer; node; node = newer) {
        newer = node->next;
        belay_layer_postpone(request_of(op_from_link(node)), 0);
    }
}

/* Those that are due now: a layer with much to do postpones the rest, so that peers get their turn. */
static NOINLINE int run_layers(void)
{
    int events = 0;
    if (unlikely(atomic_load_explicit(&core.posted, memory_order_relaxed)))
        take_posted();
    for (struct list *last = core.layers_finished.previous, *node = NULL; node != last; events++) {
        node = list_pop(&core.layers_finished);
        struct belay_request *request = request_of(op_from_link(node));
        request->on_done(request);
    }
    return events;
}

static ALWAYS_INLINE int take_in(bool in_sequence)
{
    int events = in_sequence ? core.sequencer->begin_pass() : -1;
    if (events >= 0)
        return events;
    events = unlikely(core.chores) ? catch_up() : 0;
    return events + (in_sequence ? inbox_poll_in_sequence() : inbox_poll());
}

static ALWAYS_INLINE bool has_lanes(void)
{
    return unlikely(atomic_load_explicit(&core.has_lanes, memory_order_relaxed));
}

static ALWAYS_INLINE int advance_rings(void)
{
    int events = unlikely(core.sequencer) ? take_in(true) : take_in(false);
    if (unlikely(!list_is_empty(&core.busy)))
        events += serve_busy_peers(SCOPE_ALL);
    if (layers_are_due())
        events += run_layers();
    return events;
}

static NOINLINE int advance_with_lanes(void)
{
    int moved = lanes_begin_pass();
    int events = advance_rings();
    moved += lanes_end_pass();
    return core.sequencer ? events : events + moved; /* what lanes move is not in the sequence */
}

/* Everything but the application's callbacks. */
static ALWAYS_INLINE int advance(void)
{
    return has_lanes() ? advance_with_lanes() : advance_rings();
}

static int take_in_service(void)
{
    int events = has_lanes() ? lanes_begin_pass() : 0;
    events += inbox_deliver_held(true);
    return events + inbox_take(INTAKE_SERVICE);
}

bool progress_for_peers(void)
{
    unsigned before = inbox_one_sided_frames();
    take_in_service();
    bool has_served = serve_busy_peers(SCOPE_ONE_SIDED) > 0 || inbox_one_sided_frames() != before;
    if (has_lanes())
        lanes_end_pass();
    lanes_listen();
    return has_served;
}

int progress_for_layers(void)
{
    core.owes_yield = false;
    int events = take_in_service();
    events += serve_busy_peers(SCOPE_LAYERS);
    events += layers_are_due() ? run_layers() : 0;
    return has_lanes() ? events + lanes_end_pass() : events;
}

static void yield(void)
{
    atomic_store_explicit(&core.is_yielding, true, memory_order_relaxed);
    raw_syscall(SYS_sched_yield, 0, 0, 0); /* libbelay-mpi.so may skip libc's */
    atomic_store_explicit(&core.is_yielding, false, memory_order_relaxed);
}

static ALWAYS_INLINE uint64_t count_pass(_Atomic uint64_t *passes)
{
    uint64_t count = atomic_load_explicit(passes, memory_order_relaxed) + 1;
    atomic_store_explicit(passes, count, memory_order_relaxed);
    return count;
}

static NOINLINE int leave_and_yield(int events)
{
    core.owes_yield = false;
    gate_leave(0);
    yield();
    return events;
}

/* Ranks that outnumber the CPUs may mostly be asleep. Yields then come straight back, and only delay a
 * message. */
static NOINLINE void yield_in_crowd(void)
{
    uint64_t began = __rdtsc();
    yield();
    unsigned count = __rdtsc() - began < LONE_YIELD_TICKS
                         ? atomic_load_explicit(&lone_yields, memory_order_relaxed) + 1
                         : 0;
    atomic_store_explicit(&lone_yields, (unsigned)min_u64(count, LONE_YIELDS), memory_order_relaxed);
}

static int leave_idle(void)
{
    if (unlikely(count_pass(&core.idle_passes) % IDLE_PASSES_PER_REVIEW == 0))
        inbox_review();
    bool seems_alone =
        core.crowded && atomic_load_explicit(&lone_yields, memory_order_relaxed) == LONE_YIELDS;
    bool yields = (++idle_streak &
                   (seems_alone ? LONE_PASSES_PER_YIELD - 1 : core.yield_mask | core.lane_yield_mask)) == 0;
    gate_leave(0);
    if (unlikely(yields) && !attachment.is_replaying)
        core.crowded ? yield_in_crowd() : yield();
    return 0;
}

int plain_progress(struct belay_endpoint *endpoint)
{
    (void)endpoint;
    int error = gate_enter();
    if (unlikely(error < 0))
        return error;
    int events = advance();
    /* One at a time, since a callback may wait for the next. */
    for (struct list *node; (node = list_pop(&core.finished)); events++) {
        struct belay_request *request = request_of(op_from_link(node));
        void (*on_done)(struct belay_request *) = request->on_done;
        op_set_state(op_from_link(node), OP_DONE);
        core_stir();
        gate_leave(0);
        if (likely(on_done)) /* its owner may have taken it off since */
            on_done(request);
        if (unlikely((error = gate_enter()) < 0))
            return error;
    }
    if (unlikely(core.chores)) {
        shelf_take_idle_peers();
        if ((error = receive_run_handlers()) < 0 || (error = events_run_if_due()) < 0)
            return error;
        events++;
    }
    if (unlikely(core.owes_yield))
        return leave_and_yield(events);
    if (events == 0)
        return leave_idle();
    idle_streak = 0;
    count_pass(&core.busy_passes);
    return gate_leave(events);
}

/* Returns the sleep word to wait on, once the caller has looked for work one more time. */
static uint32_t ask_for_wake_up(uint32_t sleeper)
{
    uint32_t word = atomic_fetch_or(&core.inbox->sleep, sleeper) | sleeper;
    core.owes_yield = false;
    lanes_listen();
    bool needs_fence = inbox_stop_polling();
    LIST_FOR_EACH (node, &core.busy) {
        struct ring *ring = CONTAINER_OF(node, struct peer, busy)->out.ring;
        if (ring && !(atomic_fetch_or(&ring->wants_credit, RING_WANTS_WAKING) & RING_WANTS_WAKING))
            needs_fence = true;
    }
    if (needs_fence)
        fence_all_ranks();
    /* The next look loads the doorbell relaxed, and must not pass the word. Pairs with
     * segment_ring_doorbell(). */
    atomic_thread_fence(memory_order_seq_cst);
    return word;
}

bool progress_arm_for_layers(void)
{
    uint32_t word = ask_for_wake_up(SLEEP_FD);
    return progress_for_layers() == 0 && atomic_load(&core.inbox->sleep) == word;
}

/* When a process sleeps depends on the clock, so this leaves the sequence as it is. */
static bool sequence_is_idle(void)
{
    return !progress_for_peers() && !layers_are_due() && !core.sequencer->has_work();
}

/* Returns whether there is still nothing to do. */
static bool arm(uint32_t sleeper, uint32_t *word)
{
    *word = ask_for_wake_up(sleeper);
    return (core.sequencer ? sequence_is_idle() : advance() == 0) && list_is_empty(&core.finished) &&
           core.chores == 0 && !(atomic_load(&gate.flags) & GATE_BROKEN);
}

static int sleep_unless(bool (*is_over)(void *), void *context, int64_t timeout)
{
    int error = gate_enter();
    if (error < 0)
        return error;
    uint32_t word;
    bool idle = arm(SLEEP_FUTEX, &word) && !(is_over && is_over(context));
    gate_leave(0);
    if (idle)
        futex_wait(&core.inbox->sleep, word, timeout);
    return 0;
}

int belay_sleep(struct belay_endpoint *endpoint, int timeout)
{
    (void)endpoint;
    return sleep_unless(NULL, NULL, timeout < 0 ? FUTEX_FOREVER : timeout * MILLISECOND);
}

static ALWAYS_INLINE bool check(bool (*is_over)(void *), void *context, bool needs_gate)
{
    if (!needs_gate)
        return is_over(context);
    return gate_enter() == 0 && gate_leave(is_over(context));
}

static ALWAYS_INLINE int progress_until(bool (*is_over)(void *), void *context, bool needs_gate, int timeout)
{
    int64_t deadline = timeout < 0 ? INT64_MAX : clock_now() + timeout * MILLISECOND;
    int64_t idle_since = 0;
    for (unsigned passes = 1; !check(is_over, context, needs_gate); passes++) {
        int events = belay_progress(NULL);
        if (events < 0)
            return events;
        if (events > 0)
            idle_since = 0;
        if (passes % PASSES_PER_CLOCK != 0 && timeout != 0 && !core.crowded)
            continue;
        int64_t now = clock_now();
        if (now >= deadline)
            return check(is_over, context, needs_gate) ? 0
                                                       : fail(last_error(), -ETIMEDOUT, "the time ran out");
        if (idle_since == 0 || idle_since > now)
            idle_since = now;
        else if (now - idle_since > SLEEP_AFTER)
            sleep_unless(is_over, context, timeout < 0 ? FUTEX_FOREVER : deadline - now);
    }
    return 0;
}

int progress_until_locked(bool (*is_over)(void *context), void *context, int timeout)
{
    return progress_until(is_over, context, true, timeout);
}

int progress_pause_until(bool (*is_over)(void *context), void *context)
{
    for (;; clock_nap(MILLISECOND)) {
        int error = gate_enter();
        if (error < 0 || (error = events_run_if_due()) < 0)
            return error;
        if (gate_leave(is_over(context)))
            return 0;
    }
}

static bool request_is_done(void *request)
{
    return belay_is_done(request);
}

int belay_wait(struct belay_request *request, int timeout)
{
    int error = progress_until(request_is_done, request, false, timeout);
    if (error == 0 && request->status.error < 0)
        error = peer_report(request->status.peer, request->status.error);
    return error;
}

int belay_test(struct belay_request *request)
{
    int error = belay_is_done(request) ? 0 : belay_progress(NULL);
    if (error < 0 || !belay_is_done(request))
        return error < 0 ? error : 0;
    return request->status.error < 0 ? peer_report(request->status.peer, request->status.error) : BELAY_DONE;
}

static bool counter_is_down(void *counter)
{
    return belay_counter_pending(counter) == 0;
}

int belay_counter_wait(struct belay_endpoint *endpoint, struct belay_counter *counter, int timeout)
{
    (void)endpoint;
    int error = progress_until(counter_is_down, counter, false, timeout);
    if (error == 0 && counter->error < 0)
        error =
            fail(last_error(), counter->error, "a put, get or atomic failed: %s", errno_text(counter->error));
    return error;
}

/* An ordinary eventfd, which images save, so that it keeps its number and its place in epoll sets. */
static int open_pollable_fd(void)
{
    if (watchers.fd < 0 && (watchers.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return fail_errno(last_error(), "cannot make an eventfd");
    return watchers.fd;
}

int belay_fd(struct belay_endpoint *endpoint)
{
    (void)endpoint;
    int error = gate_enter();
    return error < 0 ? error : gate_leave(open_pollable_fd());
}

int belay_arm(struct belay_endpoint *endpoint)
{
    (void)endpoint;
    int error = gate_enter();
    if (error < 0)
        return error;
    int fd = open_pollable_fd();
    if (fd < 0)
        return gate_leave(fd);
    eventfd_t stale;
    eventfd_read(fd, &stale);
    atomic_store(&watchers.is_fd_armed, true);
    uint32_t word;
    return gate_leave(arm(SLEEP_FD, &word) ? 0 : -EAGAIN);
}
