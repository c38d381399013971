/* For wrappers of libc's functions. */
#pragma once

#include <dlfcn.h>

/* libc's own `name`, looked up on first use. */
#define NEXT(name)                                                               \
    ({                                                                           \
        static void *next_;                                                      \
        if (!__atomic_load_n(&next_, __ATOMIC_RELAXED))                          \
            __atomic_store_n(&next_, dlsym(RTLD_NEXT, #name), __ATOMIC_RELAXED); \
        (__typeof__(&(name)))__atomic_load_n(&next_, __ATOMIC_RELAXED);          \
    })

/* No call and no allocation on first use, so a signal handler may use it. */
#define STATIC_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) _Thread_local
