#include "libclient/image/thread_ids.h"

#include "libclient/core/next.h"
#include "proto/base/macros.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#define CANCEL_SIGNAL 32

static STATIC_THREAD_LOCAL pid_t new_tid;

pid_t *thread_ids_slot(uint64_t thread_pointer)
{
    return (pid_t *)(thread_pointer + ((uintptr_t)&new_tid - (uintptr_t)__builtin_thread_pointer()));
}

/* On x86-64, a pthread_t is the thread pointer. */
static pid_t new_tid_of(pthread_t thread)
{
    return *thread_ids_slot(thread);
}

static void forget_in_child(void)
{
    new_tid = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static int error_of(int result)
{
    return result < 0 ? errno : 0;
}

EXPORT int pthread_kill(pthread_t thread, int signal)
{
    if (new_tid_of(thread) == 0 || (signal >= CANCEL_SIGNAL && signal < SIGRTMIN))
        return NEXT(pthread_kill)(thread, signal);
    int error = error_of(tgkill(getpid(), new_tid_of(thread), signal));
    return error == ESRCH ? 0 : error; /* as glibc does, for a thread that has ended and is not joined */
}

EXPORT int pthread_cancel(pthread_t thread)
{
    int error = NEXT(pthread_cancel)(thread);
    /* It has marked the thread. If that one is blocked in a call, glibc's own signal went to the old id. */
    if (error != ESRCH || new_tid_of(thread) == 0)
        return error;
    tgkill(getpid(), new_tid_of(thread), CANCEL_SIGNAL);
    return 0;
}

EXPORT int pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t *cpus)
{
    pid_t tid = new_tid_of(thread);
    return tid ? error_of(sched_setaffinity(tid, size, cpus))
               : NEXT(pthread_setaffinity_np)(thread, size, cpus);
}

EXPORT int pthread_getaffinity_np(pthread_t thread, size_t size, cpu_set_t *cpus)
{
    pid_t tid = new_tid_of(thread);
    return tid ? error_of(sched_getaffinity(tid, size, cpus))
               : NEXT(pthread_getaffinity_np)(thread, size, cpus);
}

/* Language runtimes ask this for their own stack's bounds, and it asks the kernel for the affinity. A thread
 * can safely lend itself the new id for that long. */
EXPORT int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes)
{
    pid_t *recorded;
    if (new_tid == 0 || !pthread_equal(thread, pthread_self()) || prctl(PR_GET_TID_ADDRESS, &recorded) < 0)
        return NEXT(pthread_getattr_np)(thread, attributes);
    pid_t old = *recorded;
    *recorded = new_tid;
    int error = NEXT(pthread_getattr_np)(thread, attributes);
    *recorded = old;
    return error;
}
