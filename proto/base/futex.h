/* Futexes, for words in shared and private memory alike. Waits may return early: callers loop. */
#pragma once

#include "proto/base/clock.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FUTEX_FOREVER ((int64_t)-1)

static inline void futex_wait(_Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns)
{
    struct timespec timeout = ns_to_timespec(timeout_ns);
    syscall(SYS_futex, word, FUTEX_WAIT, expected, timeout_ns < 0 ? NULL : &timeout, NULL, 0);
}

static inline void futex_wake(_Atomic uint32_t *word, int count)
{
    syscall(SYS_futex, word, FUTEX_WAKE, count, NULL, NULL, 0);
}

static inline void futex_store_and_wake(_Atomic uint32_t *word, uint32_t value)
{
    atomic_store(word, value);
    futex_wake(word, INT_MAX);
}
