#include "libclient/image/termination.h"

#include "libclient/core/next.h"
#include "libclient/image/interrupted.h"
#include "libclient/image/threads.h"
#include "proto/base/clock.h"
#include "proto/base/macros.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

/* glibc's functions for masks leave this signal out. */
static const uint64_t park_mask = 1ULL << (PARK_SIGNAL - 1);

static bool is_guarded;
static struct sigaction wanted; /* by the program */

static void stand_down(void)
{
    if (is_guarded)
        NEXT(sigaction)(SIGTERM, &wanted, NULL);
    is_guarded = false;
}

static void on_termination(int number, siginfo_t *info, void *context)
{
    struct sigaction action = wanted;
    if (info->si_code <= 0 && info->si_pid != getpid() && info->si_pid != getppid()) {
        int saved_errno = errno;
        kill(getppid(), SIGTERM);
        interrupted_note(context, clock_now());
        errno = saved_errno;
    } else if (action.sa_handler == SIG_DFL) {
        stand_down();
        raise(number);
    } else if (action.sa_handler != SIG_IGN) {
        wanted.sa_handler = (unsigned)action.sa_flags & SA_RESETHAND ? SIG_DFL : wanted.sa_handler;
        syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &park_mask, NULL, sizeof(park_mask));
        action.sa_flags &SA_SIGINFO ? action.sa_sigaction(number, info, context) : action.sa_handler(number);
    }
}

static int install_guard(void)
{
    struct sigaction guard = {.sa_sigaction = on_termination,
                              wanted.sa_mask,
                              SA_SIGINFO | SA_RESTART | (wanted.sa_flags & (SA_ONSTACK | SA_NODEFER))};
    /* A thread that was saved on its way into the guard would ask the restarted job to stop. */
    guard.sa_mask.__val[0] |= park_mask;
    return NEXT(sigaction)(SIGTERM, &guard, NULL);
}

void termination_guard(void)
{
    NEXT(sigaction)(SIGTERM, NULL, &wanted);
    is_guarded = install_guard() == 0 && pthread_atfork(NULL, NULL, stand_down) == 0;
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *before)
{
    if (number != SIGTERM || !is_guarded)
        return NEXT(sigaction)(number, action, before);
    struct sigaction was = wanted;
    if (action)
        wanted = *action;
    if (before)
        *before = was;
    return action ? install_guard() : 0;
}

static sighandler_t set_handler(sighandler_t handler, unsigned flags)
{
    struct sigaction before;
    return sigaction(SIGTERM, &(struct sigaction){.sa_handler = handler, .sa_flags = (int)flags}, &before) < 0
               ? SIG_ERR
               : before.sa_handler;
}

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
    return number == SIGTERM ? set_handler(handler, SA_RESTART) : NEXT(signal)(number, handler);
}

/* What signal() is in a program that is compiled as strict ISO C. */
EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler) // NOLINT(bugprone-reserved-identifier)
{
    return number == SIGTERM ? set_handler(handler, SA_RESETHAND | SA_NODEFER)
                             : NEXT(__sysv_signal)(number, handler);
}
