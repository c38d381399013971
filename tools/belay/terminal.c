#include "tools/belay/terminal.h"

#include "proto/base/clock.h"
#include "proto/channel.h"
#include "tools/belay/cli.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#define BACKGROUND_PAUSE (500 * MILLISECOND)
#define ENDING_SIGNALS (1U << SIGHUP | 1U << SIGINT | 1U << SIGQUIT | 1U << SIGTERM)
#define PASSED_SIGNALS (1U << SIGUSR1 | 1U << SIGUSR2 | 1U << SIGCONT | 1U << SIGTSTP)

static int channel;
static sigset_t caught;
static _Atomic unsigned arrived;
static bool ending;
static bool wants_input;
static int64_t input_paused_until;
static bool lost_output;

static void on_signal(int signal)
{
    arrived |= 1U << signal;
}

void terminal_open(int to_ckptd)
{
    channel = to_ckptd;
    sigemptyset(&caught);
    for (int number = 1; number < 32; number++) {
        struct sigaction before;
        sigaction(number, NULL, &before);
        bool under_nohup = number == SIGHUP && before.sa_handler == SIG_IGN;
        /* No SA_RESTART: Ctrl-C must get through while a write to a stalled reader blocks. */
        if ((ENDING_SIGNALS | PASSED_SIGNALS) >> number & 1 && !under_nohup) {
            sigaction(number, &(struct sigaction){.sa_handler = on_signal}, NULL);
            sigaddset(&caught, number);
        }
    }
    sigprocmask(SIG_UNBLOCK, &caught, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGTTIN, SIG_IGN); /* in the background, reading the terminal fails instead of stopping us */
}

static void pass_signals_on(void)
{
    for (unsigned signals = atomic_exchange(&arrived, 0); signals; signals &= signals - 1) {
        int signal = __builtin_ctz(signals);
        bool ends = ENDING_SIGNALS >> signal & 1;
        ending |= ends;
        channel_send(channel, ends ? CHANNEL_TERMINATE : CHANNEL_SIGNAL, signal == SIGTSTP ? SIGSTOP : signal,
                     NULL, 0);
        if (signal == SIGTSTP)
            raise(SIGSTOP);
    }
}

void terminal_want_input(void)
{
    wants_input = true;
}

static void pass_input_on(void)
{
    char bytes[CHANNEL_INPUT_MAX];
    ssize_t got = read(STDIN_FILENO, bytes, sizeof(bytes));
    if (got < 0 && (errno == EINTR || errno == EAGAIN))
        return;
    if (got < 0 && errno == EIO) {
        input_paused_until = clock_now() + BACKGROUND_PAUSE;
        return;
    }
    wants_input = false;
    channel_send(channel, CHANNEL_INPUT, 0, bytes, got > 0 ? (size_t)got : 0);
}

/* Like poll, but returns at once if a signal has arrived, however shortly before. */
static void poll_or_signal(struct pollfd *fds, nfds_t count, int64_t timeout)
{
    sigset_t open;
    struct timespec length = ns_to_timespec(timeout);
    sigprocmask(SIG_BLOCK, &caught, &open);
    if (!arrived)
        ppoll(fds, count, &length, &open);
    sigprocmask(SIG_SETMASK, &open, NULL);
    pass_signals_on();
}

bool terminal_wait_for_channel(int64_t deadline)
{
    for (int64_t now; (now = clock_now()) < deadline;) {
        bool paused = now < input_paused_until;
        struct pollfd fds[] = {{.fd = channel, .events = POLLIN}, {.fd = STDIN_FILENO, .events = POLLIN}};
        poll_or_signal(fds, wants_input && !paused ? 2 : 1,
                       (paused && input_paused_until < deadline ? input_paused_until : deadline) - now);
        if (fds[1].revents)
            pass_input_on();
        if (fds[0].revents)
            return true;
    }
    return false;
}

static void on_write_error(int error)
{
    if (error == EPIPE && !ending) {
        ending = true;
        channel_send(channel, CHANNEL_TERMINATE, SIGPIPE, NULL, 0);
    } else if (error != EPIPE && !lost_output) {
        complain(0, "the job's output is being lost: %s", errno_text(error));
    }
    lost_output = true;
}

void terminal_write(int fd, const char *bytes, size_t length)
{
    while (length > 0) {
        struct pollfd target = {.fd = fd, .events = POLLOUT};
        /* Once the job is ending, output that nobody reads is dropped. */
        bool patient = !ending && !lost_output;
        poll_or_signal(&target, 1, patient ? INT64_MAX : 0);
        if (!target.revents && !patient)
            return;
        ssize_t written = target.revents ? write(fd, bytes, patient ? length : min_u64(length, PIPE_BUF)) : 0;
        if (written < 0 && errno != EINTR && errno != EAGAIN) {
            on_write_error(errno);
            return;
        }
        bytes += written > 0 ? written : 0;
        length -= written > 0 ? (size_t)written : 0;
    }
}

bool terminal_lost_output(void)
{
    return lost_output;
}
