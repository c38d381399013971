/* Waits for a signal with the call that is named. The handler holds Belay's signal back until it returns, so
 * that a checkpoint stops the thread just as the call fails with an EINTR that is the program's own. */
#include "tests/programs/native.h"

#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/time.h>

#define BELAYS_SIGNAL (1ULL << 32) /* number 33, which sigaddset() refuses */

static void await_checkpoint(int number)
{
    (void)number;
    CHECK(write(STDOUT_FILENO, "ready\n", 6) == 6);
    for (sigset_t pending; sigpending(&pending) == 0 && !(pending.__val[0] & BELAYS_SIGNAL);)
        poll(NULL, 0, 1);
}

static int wait_with(const char *call, const sigset_t *mask)
{
    if (strcmp(call, "sigsuspend") == 0)
        return sigsuspend(mask);
    if (strcmp(call, "ppoll") == 0)
        return ppoll(NULL, 0, NULL, mask);
    if (strcmp(call, "pselect") == 0)
        return pselect(0, NULL, NULL, NULL, NULL, mask);
    if (strcmp(call, "epoll_pwait") == 0)
        return epoll_pwait(epoll_create1(0), &(struct epoll_event){0}, 1, -1, mask);
    sigprocmask(SIG_SETMASK, mask, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 500000}, NULL);
    return pause();
}

int main(int argc, char **argv)
{
    const char *call = argv[argc - 1];
    join_job(0);
    struct sigaction action = {.sa_handler = await_checkpoint};
    action.sa_mask.__val[0] = BELAYS_SIGNAL;
    sigset_t alarms, before, after;
    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    CHECK(sigaction(SIGALRM, &action, NULL) == 0 && sigprocmask(SIG_BLOCK, &alarms, &before) == 0);
    if (strcmp(call, "pause") != 0)
        raise(SIGALRM);
    CHECK(wait_with(call, &before) == -1 && errno == EINTR);
    sigprocmask(SIG_UNBLOCK, &alarms, NULL);
    sigprocmask(SIG_BLOCK, NULL, &after);
    CHECK_EQUAL(after.__val[0], before.__val[0]);
    wait_for_file("stop");
    say("passed");
    return 0;
}
