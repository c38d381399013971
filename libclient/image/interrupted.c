/* The fortified forms are inline definitions of the functions below. */
#undef _FORTIFY_SOURCE

#include "libclient/image/interrupted.h"

#include "libclient/core/next.h"
#include "libclient/image/clocks.h"
#include "libclient/image/glibc.h"
#include "libclient/image/park_signal.h"
#include "libclient/image/termination.h"
#include "proto/base/clock.h"
#include "proto/base/raw_syscall.h"

#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define NO_TIMEOUT ((int64_t)-1)
#define SECONDS_MAX (INT64_MAX / SECOND - 1)
#define OWN_SIGNALS (1ULL << (TREE_SIGNAL - 1) | 1ULL << (SIGTERM - 1)) /* whose handlers take a note */

/* When parking cut this thread's system call short, or 0. */
static STATIC_THREAD_LOCAL volatile int64_t cut_short_at;

void interrupted_note(const void *signal_context, int64_t arrived)
{
    const ucontext_t *context = signal_context;
    /* A signal of the program's that came meanwhile is owed its EINTR. */
    uint64_t pending = 0;
    syscall(SYS_rt_sigpending, &pending, sizeof(pending));
    pending &= ~context->uc_sigmask.__val[0] & ~(1ULL << (TREE_SIGNAL - 1));
    for (int signal = 1; pending != 0 && signal <= 64; signal++) {
        struct sigaction action;
        if (pending >> (signal - 1) & 1 && sigaction(signal, NULL, &action) == 0 &&
            action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN)
            return;
    }
    /* A thread that was stopped in a timed wait goes on by restart_syscall. Once any handler has returned,
     * that fails with EINTR too. */
    greg_t rax = context->uc_mcontext.gregs[REG_RAX];
    if ((rax == -EINTR || rax == SYS_restart_syscall) && cut_short_at == 0)
        cut_short_at = arrived;
}

struct attempt {
    int64_t left; /* of the timeout */
    int64_t began;
    struct timespec storage;
};

static struct attempt attempt_for(int64_t timeout)
{
    cut_short_at = 0;
    return (struct attempt){.left = timeout, .began = timeout > 0 ? clock_now() : 0};
}

static struct attempt attempt_for_ms(int timeout)
{
    return attempt_for(timeout < 0 ? NO_TIMEOUT : timeout * MILLISECOND);
}

/* A timeout of centuries, or an invalid one, is passed on as it is. */
static struct attempt attempt_for_timespec(const struct timespec *timeout)
{
    bool counted = timeout && timeout->tv_sec >= 0 && timeout->tv_sec < SECONDS_MAX &&
                   timeout->tv_nsec >= 0 && timeout->tv_nsec < SECOND;
    return attempt_for(counted ? timespec_to_ns(*timeout) : NO_TIMEOUT);
}

static int ms_left(const struct attempt *attempt)
{
    return attempt->left < 0 ? -1 : (int)((attempt->left + MILLISECOND - 1) / MILLISECOND);
}

static const struct timespec *timespec_left(struct attempt *attempt, const struct timespec *given)
{
    attempt->storage = ns_to_timespec(attempt->left);
    return attempt->left < 0 ? given : &attempt->storage;
}

static bool should_retry(struct attempt *attempt, bool interrupted)
{
    if (!interrupted || cut_short_at == 0)
        return false;
    int64_t left = attempt->left;
    if (left > 0)
        left -= (int64_t)min_u64((uint64_t)(cut_short_at - attempt->began), (uint64_t)left);
    *attempt = attempt_for(left);
    return true;
}

/* For a call that returns -1 and sets errno. It may use `attempt`. */
#define RETRY(first_attempt, call)                                     \
    ({                                                                 \
        struct attempt attempt = first_attempt;                        \
        int result_;                                                   \
        do                                                             \
            result_ = (call);                                          \
        while (should_retry(&attempt, result_ < 0 && errno == EINTR)); \
        result_;                                                       \
    })

/* Returns the mask as it was. */
static uint64_t hold_own_signals(void)
{
    uint64_t before = 0;
    raw_syscall6(SYS_rt_sigprocmask, SIG_BLOCK, (long)&(uint64_t){OWN_SIGNALS}, (long)&before, sizeof(before),
                 0, 0);
    return before;
}

static void release_own_signals(uint64_t before)
{
    raw_syscall6(SYS_rt_sigprocmask, SIG_UNBLOCK, (long)&(uint64_t){OWN_SIGNALS & ~before}, 0, sizeof(before),
                 0, 0);
}

/* For a call that waits under a mask of its own, or NULL, so as not to miss a signal. One of ours that came
 * just as the program's handler returned would look as if it had caused the EINTR. So only the call's mask
 * lets them in. */
#define RETRY_MASKED(mask, first_attempt, call)             \
    ({                                                      \
        uint64_t before_ = (mask) ? hold_own_signals() : 0; \
        int outcome_ = RETRY(first_attempt, call);          \
        if (mask)                                           \
            release_own_signals(before_);                   \
        outcome_;                                           \
    })

EXPORT int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time,
                           struct timespec *remaining)
{
    struct attempt attempt = attempt_for_timespec(flags & TIMER_ABSTIME ? NULL : time);
    int error;
    do
        error = NEXT(clock_nanosleep)(
            clock, flags,
            flags & TIMER_ABSTIME ? clocks_translate(clock, time) : timespec_left(&attempt, time), remaining);
    while (should_retry(&attempt, error == EINTR));
    return error;
}

EXPORT int nanosleep(const struct timespec *time, struct timespec *remaining)
{
    return RETRY(attempt_for_timespec(time), NEXT(nanosleep)(timespec_left(&attempt, time), remaining));
}

EXPORT int usleep(useconds_t microseconds)
{
    struct timespec time = ns_to_timespec(microseconds * MICROSECOND);
    return nanosleep(&time, NULL);
}

EXPORT unsigned sleep(unsigned seconds)
{
    struct timespec time = {.tv_sec = seconds};
    return nanosleep(&time, &time) < 0 ? (unsigned)time.tv_sec : 0;
}

EXPORT int pause(void)
{
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    return sigsuspend(&mask);
}

EXPORT int poll(struct pollfd *fds, nfds_t count, int timeout)
{
    return RETRY(attempt_for_ms(timeout), NEXT(poll)(fds, count, ms_left(&attempt)));
}

EXPORT int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
    return RETRY_MASKED(mask, attempt_for_timespec(timeout),
                        NEXT(ppoll)(fds, count, timespec_left(&attempt, timeout), mask));
}

/* NOLINTBEGIN(bugprone-reserved-identifier): what fortified programs call in place of the two above */
int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room);
int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask,
                size_t room);

EXPORT int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room)
{
    return RETRY(attempt_for_ms(timeout), NEXT(__poll_chk)(fds, count, ms_left(&attempt), room));
}

EXPORT int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask,
                       size_t room)
{
    return RETRY_MASKED(mask, attempt_for_timespec(timeout),
                        NEXT(__ppoll_chk)(fds, count, timespec_left(&attempt, timeout), mask, room));
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Linux counts this timeout down itself, and leaves the sets alone when it is interrupted. */
EXPORT int select(int count, fd_set *readable, fd_set *writable, fd_set *failed, struct timeval *timeout)
{
    return RETRY(attempt_for(NO_TIMEOUT), NEXT(select)(count, readable, writable, failed, timeout));
}

EXPORT int pselect(int count, fd_set *readable, fd_set *writable, fd_set *failed,
                   const struct timespec *timeout, const sigset_t *mask)
{
    return RETRY_MASKED(
        mask, attempt_for_timespec(timeout),
        NEXT(pselect)(count, readable, writable, failed, timespec_left(&attempt, timeout), mask));
}

EXPORT int epoll_wait(int set, struct epoll_event *events, int capacity, int timeout)
{
    return RETRY(attempt_for_ms(timeout), NEXT(epoll_wait)(set, events, capacity, ms_left(&attempt)));
}

EXPORT int epoll_pwait(int set, struct epoll_event *events, int capacity, int timeout, const sigset_t *mask)
{
    return RETRY_MASKED(mask, attempt_for_ms(timeout),
                        NEXT(epoll_pwait)(set, events, capacity, ms_left(&attempt), mask));
}

EXPORT int sigsuspend(const sigset_t *mask)
{
    uint64_t before = hold_own_signals(); /* as in RETRY_MASKED */
    int result = RETRY(attempt_for(NO_TIMEOUT), NEXT(sigsuspend)(mask));
    release_own_signals(before);
    return result;
}

EXPORT int sigtimedwait(const sigset_t *signals, siginfo_t *info, const struct timespec *timeout)
{
    return RETRY(attempt_for_timespec(timeout),
                 NEXT(sigtimedwait)(termination_note_wait(signals), info, timespec_left(&attempt, timeout)));
}

EXPORT int sigwaitinfo(const sigset_t *signals, siginfo_t *info)
{
    return sigtimedwait(signals, info, NULL);
}

/* glibc's own would try again after a restart, unseen. */
EXPORT int sigwait(const sigset_t *signals, int *number)
{
    int taken = (int)TEMP_FAILURE_RETRY(sigtimedwait(signals, NULL, NULL));
    if (taken >= 0)
        *number = taken;
    return taken < 0 ? errno : 0;
}

EXPORT int sem_timedwait(sem_t *semaphore, const struct timespec *deadline)
{
    return RETRY(attempt_for(NO_TIMEOUT), NEXT(sem_timedwait)(semaphore, deadline));
}

EXPORT int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *deadline)
{
    return RETRY(attempt_for(NO_TIMEOUT),
                 NEXT(sem_clockwait)(semaphore, clock, clocks_translate(clock, deadline)));
}
