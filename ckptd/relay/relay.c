#include "ckptd/relay/relay.h"

#include "ckptd/relay/callers.h"
#include "ckptd/relay/carrier.h"
#include "proto/base/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define READ_BYTES (64 * KIB)
#define BACKLOG_FULL MIB

static struct router router;
static struct ev_loop *own_loop;
static struct bytes from_above, to_above;
static ev_io reader, writer;
static size_t awaited; /* calls */
static bool is_full;
static pid_t own_ckptd;

/* While the way up is full, the hosts below wait. Leases still come down. */
static void review_backlog(void)
{
    bool was_full = is_full;
    is_full = bytes_length(&to_above) > (was_full ? BACKLOG_FULL / 2 : BACKLOG_FULL);
    for (size_t i = 0; i < router.count && is_full != was_full; i++)
        carrier_listen(&router.branches[i], !is_full);
}

static bool have_all_closed(void)
{
    size_t closed = 0;
    while (closed < router.count && router.branches[closed].is_closed && !router.branches[closed].carrier)
        closed++;
    return closed == router.count;
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    ssize_t sent = write(watcher->fd, to_above.data + to_above.start, bytes_length(&to_above));
    to_above.start += sent > 0 ? (size_t)sent : 0;
    review_backlog();
    if (bytes_length(&to_above) == 0)
        ev_io_stop(loop, watcher);
    if (sent < 0 ? errno != EAGAIN && errno != EINTR : bytes_length(&to_above) == 0 && have_all_closed())
        ev_break(loop, EVBREAK_ALL);
}

/* What comes in one turn of the loop leaves in one write. */
static void pass_up(struct router *from, const struct channel_frame *frame)
{
    (void)from;
    bytes_append_frame(&to_above, frame);
    ev_io_start(own_loop, &writer);
    review_backlog();
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    ssize_t got = read(watcher->fd, bytes_make_room(&from_above, READ_BYTES), READ_BYTES);
    bool has_ended = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    from_above.end += got > 0 ? (size_t)got : 0;
    int result;
    for (struct channel_frame frame; (result = bytes_take_frame(&from_above, &frame)) > 0; free(frame.body))
        router_pass_down(&router, &frame);
    if (has_ended || result < 0)
        ev_break(loop, EVBREAK_ALL);
}

static void on_call(int socket, const struct call_back *call)
{
    struct branch *branch = router_find(&router, call->line);
    if (!branch || branch->first != call->line || branch->carrier || branch->is_closed) {
        close(socket);
        return;
    }
    carrier_adopt(branch, socket, 0);
    if (--awaited == 0)
        call_backs_stop();
}

static void on_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    (void)loop, (void)events;
    if (router.branches->carrier)
        kill(own_ckptd, watcher->signum);
}

static void pass_signals_on(void)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGTERM, SIGUSR1};
    static ev_signal watchers[ARRAY_LENGTH(signals)];
    for (size_t i = 0; i < ARRAY_LENGTH(signals); i++) {
        ev_signal_init(&watchers[i], on_signal, signals[i]);
        ev_signal_start(own_loop, &watchers[i]);
    }
    sigset_t held;
    sigprocmask(SIG_UNBLOCK, preemption_signals(&held), NULL);
}

/* If it cannot listen, its port of 0 says so. */
static _Noreturn void serve(const struct channel_relay *order, int socket)
{
    signal(SIGCHLD, SIG_DFL); /* the default loop is the child's now */
    own_loop = checked(ev_loop_new(EVFLAG_NOENV));
    carriers_init(own_loop, CHANNEL_LOCK_FD);
    router_init_relay(&router, order, pass_up);
    carrier_adopt(router.branches, socket, own_ckptd);
    awaited = router.count - 1;
    int port =
        order->calls_back ? call_backs_listen(own_loop, &order->call_back, on_call, &(struct reason){""}) : 0;
    router.port = port > 0 ? (uint16_t)port : 0;
    fcntl(CHANNEL_OUT_FD, F_SETFL, O_NONBLOCK);
    ev_io_init(&reader, on_readable, CHANNEL_FD, EV_READ);
    ev_io_init(&writer, on_writable, CHANNEL_OUT_FD, EV_WRITE);
    ev_io_start(own_loop, &reader);
    pass_signals_on();
    router_pass_down(&router, &(struct channel_frame){CHANNEL_ROLL_CALL, .line = EVERY_LINE});
    ev_run(own_loop, 0);

    /* The ckptds below see their channels end, and get the time that they need to clean up. */
    close_fds_from(CHANNEL_FD);
    while (wait(NULL) > 0 || errno == EINTR)
        continue;
    _exit(0);
}

int relay_fork(const struct channel_relay *order, struct reason *why)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 || (own_ckptd = fork()) < 0)
        return fail_errno(why, "cannot start a relay");
    if (own_ckptd > 0) {
        close(ends[1]);
        serve(order, ends[0]);
    }
    setsid();
    dup3(ends[1], CHANNEL_FD, O_CLOEXEC);
    dup3(ends[1], CHANNEL_OUT_FD, O_CLOEXEC);
    close(ends[0]);
    close(ends[1]);
    return 0;
}
