/* The lock of all the provider's state. Callbacks run under it.
 *
 * Domains share the one library, and a caller keeps its threads apart only within each. But most have one
 * thread. So the first to come passes with plain stores, as through the core's gate, until a second one ends
 * that for good. */
#pragma once

#include "proto/base/macros.h"

#include <stdatomic.h>
#include <sys/types.h>

extern struct ofi_lock {
    _Atomic(void *) favourite;
    _Atomic(void *) inside; /* the favourite, while it holds the lock without the mutex */
} ofi_lock __attribute__((visibility("hidden")));

void ofi_enter_slowly(void);
void ofi_leave_slowly(void);

static ALWAYS_INLINE bool ofi_is_favourite(void)
{
    return likely(atomic_load_explicit(&ofi_lock.favourite, memory_order_relaxed) ==
                  __builtin_thread_pointer());
}

static ALWAYS_INLINE void ofi_enter(void)
{
    if (ofi_is_favourite()) {
        atomic_store_explicit(&ofi_lock.inside, __builtin_thread_pointer(), memory_order_relaxed);
        atomic_signal_fence(memory_order_seq_cst); /* ofi_enter_slowly() makes it a full one */
        if (ofi_is_favourite())
            return;
        atomic_store_explicit(&ofi_lock.inside, NULL, memory_order_release);
    }
    ofi_enter_slowly();
}

/* Returns `result`, for `return ofi_leave(work())`. */
static ALWAYS_INLINE ssize_t ofi_leave(ssize_t result)
{
    /* Release: pairs with the load in ofi_enter_slowly(). */
    if (likely(atomic_load_explicit(&ofi_lock.inside, memory_order_relaxed) == __builtin_thread_pointer()))
        atomic_store_explicit(&ofi_lock.inside, NULL, memory_order_release);
    else
        ofi_leave_slowly();
    return result;
}
