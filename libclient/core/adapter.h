/* What the adapters to an MPI share: a lock, and sleeping in the MPI's own wait loops.
 *
 * The lock is for adapters whose MPI does not keep all its threads apart. It covers their state, and
 * callbacks run under it. Most programs call from one thread. So the first to come passes with plain stores,
 * as through the core's gate, until a second one ends that for good. */
#pragma once

#include "proto/base/macros.h"

#include <stdatomic.h>
#include <sys/types.h>

EXPORT extern struct adapter_lock {
    _Atomic(void *) favourite;
    _Atomic(void *) inside; /* the favourite, while it holds the lock without the mutex */
} belay_layer_lock;

EXPORT void belay_layer_lock_slowly(void);
EXPORT void belay_layer_unlock_slowly(void);

static ALWAYS_INLINE bool adapter_is_favourite(void)
{
    return likely(atomic_load_explicit(&belay_layer_lock.favourite, memory_order_relaxed) ==
                  __builtin_thread_pointer());
}

static ALWAYS_INLINE void adapter_enter(void)
{
    if (adapter_is_favourite()) {
        atomic_store_explicit(&belay_layer_lock.inside, __builtin_thread_pointer(), memory_order_relaxed);
        atomic_signal_fence(memory_order_seq_cst); /* belay_layer_lock_slowly() makes it a full one */
        if (adapter_is_favourite())
            return;
        atomic_store_explicit(&belay_layer_lock.inside, NULL, memory_order_release);
    }
    belay_layer_lock_slowly();
}

/* Returns `result`, for `return adapter_leave(work())`. */
static ALWAYS_INLINE ssize_t adapter_leave(ssize_t result)
{
    /* Release: pairs with the load in belay_layer_lock_slowly(). */
    if (likely(atomic_load_explicit(&belay_layer_lock.inside, memory_order_relaxed) ==
               __builtin_thread_pointer()))
        atomic_store_explicit(&belay_layer_lock.inside, NULL, memory_order_release);
    else
        belay_layer_unlock_slowly();
    return result;
}

#define ADAPTER_STATE_OFFSET 0x98 /* in a request. request.c checks it. */

/* belay_is_done(), with no call. An adapter always comes with the libbelay of its own release. */
static ALWAYS_INLINE bool adapter_is_done(const void *request)
{
    return __atomic_load_n((const uint8_t *)request + ADAPTER_STATE_OFFSET, __ATOMIC_ACQUIRE) == 0;
}

/* An MPI waits by polling, so the adapter wraps its blocking calls to say that the thread is in one. */
EXPORT extern __attribute__((tls_model("initial-exec"))) _Thread_local struct adapter_waiter {
    unsigned depth; /* of blocking calls */
    unsigned idle_polls;
    int64_t idle_since;
} belay_layer_waiter;

#define IDLE_POLLS_PER_CLOCK 64

/* Other parts of the MPI make progress in that loop too, and cannot wake us. So a sleep is a fraction of the
 * time that has been idle, which bounds what it can cost them. */
EXPORT void belay_layer_sleep_if_long_idle(void);

static ALWAYS_INLINE void adapter_begin_wait(void)
{
    belay_layer_waiter.depth++;
    belay_layer_waiter.idle_polls = 0;
}

static ALWAYS_INLINE int adapter_end_wait(int result)
{
    belay_layer_waiter.depth--;
    return result;
}

/* After each belay_progress(), with its result. A thread may sleep unless it holds a lock that others need.
 */
static ALWAYS_INLINE void adapter_note_poll(int events, bool may_sleep)
{
    if (events != 0)
        belay_layer_waiter.idle_polls = 0;
    else if (belay_layer_waiter.depth > 0 &&
             unlikely(++belay_layer_waiter.idle_polls % IDLE_POLLS_PER_CLOCK == 0) && may_sleep)
        belay_layer_sleep_if_long_idle();
}
