#include "libclient/core/session.h"

#include "libclient/core/lanes.h"
#include "libclient/core/layer.h"
#include "libclient/core/queues.h"
#include "libclient/core/ring_pages.h"
#include "libclient/core/transient.h"
#include "proto/base/futex.h"
#include "proto/control/address.h"
#include "proto/control/hello.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define IDLE_PASSES_PER_YIELD 1024
#define PAUSE_FIRST_MS 2
#define PAUSE_LONGEST_MS 40
/* Beyond the job's own patience, so that its host is the one to give up and say why. */
#define PATIENCE_SLACK_MS 5000

struct session_handlers session_handlers;

static char address[SOCKET_ADDRESS_MAX];
static uint32_t patience_ms = NODE_TIMEOUT_DEFAULT_MS;
static uint32_t last_dead_attempt;

static pid_t host_pid;

static _Atomic uint32_t is_settling;
static bool has_said_farewell;

/* Waiting for a daemon */

struct wait {
    void (*on_kick)(void); /* or NULL */
    uint64_t left_ms;      /* counted in pauses, so that time spent frozen is not held against the daemon */
    int pause_ms;
};

static bool means_away(int error)
{
    return !(atomic_load(&gate.flags) & GATE_BROKEN) &&
           (error == -ECONNREFUSED || error == -ECONNRESET || error == -ENOENT);
}

/* Returns true as soon as `fd`, which may be negative, is readable. */
static bool pause_once(struct wait *wait, int fd)
{
    wait->pause_ms =
        wait->pause_ms == 0 ? PAUSE_FIRST_MS : (int)min_u64((uint64_t)wait->pause_ms + 1, PAUSE_LONGEST_MS);
    struct pollfd fds[] = {{.fd = fd, .events = POLLIN},
                           {.fd = wait->on_kick ? attachment.kick : -1, .events = POLLIN}};
    for (int64_t end = clock_now() + wait->pause_ms * MILLISECOND, left; (left = end - clock_now()) > 0;) {
        poll(fds, ARRAY_LENGTH(fds), (int)(left / MILLISECOND) + 1);
        if (fds[0].revents)
            return true;
        if (fds[1].revents && wait->on_kick)
            wait->on_kick();
    }
    wait->left_ms -= min_u64(wait->left_ms, (uint64_t)wait->pause_ms);
    return false;
}

/* Returns a connection to a daemon that knows the job. */
static int await_daemon(struct wait *wait, struct reason *why)
{
    for (;; pause_once(wait, -1)) {
        int fd = daemon_connect(address, why), error = fd;
        if (fd >= 0) {
            error = hello_send(fd, core.job, why);
            while (error == 0 && wait->left_ms > 0 && !pause_once(wait, fd))
                continue;
            if (error == 0 && (error = hello_receive(fd, NULL, why)) == 0)
                return fd;
            close(fd);
        }
        /* Connections are at their most while ranks come back. */
        if (!(means_away(error) || (error == -EDQUOT && core.attached)) || wait->left_ms == 0)
            return error;
    }
}

/* Showing it the process */

/* Takes `fd`. */
static int tie(int *descriptor, int fd, struct reason *why)
{
    if (*descriptor < 0)
        return (*descriptor = transient_fd(fd)) < 0 ? fail(why, -ENOMEM, "out of memory") : 0;
    dup3(fd, *descriptor, O_CLOEXEC);
    close(fd);
    return 0;
}

static uint32_t guests_met(void)
{
    uint32_t count = core.links ? JOB_GUESTS_MAX : 0;
    while (count > 0 && !core.links[core.size + count - 1])
        count--;
    return count;
}

static void introduce(struct control_message *message, enum control_type type)
{
    control_init(message, type);
    message->rank = core.rank;
    message->attach.job = core.job;
}

/* Returns the job's flags. */
static int show_inbox(int events, struct reason *why)
{
    struct control_message message;
    introduce(&message, CONTROL_ATTACH);
    message.attach.phase = attachment.phase;
    message.attach.cpu = (uint32_t)sched_getcpu();
    message.attach.abilities = ATTACH_ABILITIES;
    message.attach.guests_met = guests_met();
    control_add_fd(&message, attachment.inbox);
    control_add_fd(&message, attachment.kick);
    int error = control_call_within(events, &message, patience_ms, why);
    if (error < 0 ||
        (message.fd_count == 2 && (error = queues_inherit_inbox(message.fds[0], message.fds[1], why)) < 0))
        return error;
    uint32_t flags = message.welcome.job_flags;
    attachment.is_logged = flags & JOB_LOGGED && core.rank < core.size;
    attachment.may_spawn = flags & JOB_MAY_SPAWN;
    host_pid = message.welcome.host_pid;
    patience_ms = message.welcome.patience_ms + PATIENCE_SLACK_MS;
    last_dead_attempt = message.attempt;
    core.node = message.welcome.node;
    core.node_ranks = message.welcome.ranks;
    core.inbox->relayed_max = core.rings_max = flags & JOB_RECYCLES ? core.rings_wanted : 0;
    ring_pages_set_limit(flags & JOB_LOGGED, flags & JOB_SPREAD);
    core.crowded = flags & JOB_CROWDED || core.is_spawned; /* nobody has counted those */
    core.node_is_full = flags & JOB_FULL;
    /* Under Yama, this lets ckptd's other children attach. Without Yama it fails and is not needed. */
    prctl(PR_SET_PTRACER, message.welcome.host_pid, 0, 0, 0);
    return (int)(flags & INT_MAX);
}

int daemon_call_once(struct control_message *message, struct reason *why)
{
    return control_call_within(attachment.calls, message, patience_ms, why);
}

static int open_calls(struct reason *why)
{
    struct control_message message;
    introduce(&message, CONTROL_CALLS_OPEN);
    int fd = daemon_connect(address, why);
    int error = fd < 0 ? fd : tie(&attachment.calls, fd, why);
    if (error == 0)
        error = daemon_call_once(&message, why);
    /* The process has just attached, so a daemon that denies it is the next one. */
    return error == -EPERM ? fail(why, -ECONNRESET, "belayd ended while this process was attaching") : error;
}

/* Other nodes reach the rank from here on. */
static int show_outbox(struct reason *why)
{
    int ends[2];
    int error = core.outbox ? 0 : queues_make_outbox(why);
    if (error < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error < 0 ? error : fail_errno(why, "cannot make a socket");
    struct control_message message;
    control_init(&message, CONTROL_OUTBOX);
    message.lane.max = core.lanes_max;
    control_add_fd(&message, attachment.outbox);
    control_add_fd(&message, ends[1]);
    if ((error = tie(&attachment.bell, ends[0], why)) == 0)
        error = daemon_call_once(&message, why);
    close(ends[1]);
    return error == 0 && message.fd_count == 1 ? queues_inherit_outbox(message.fds[0], why) : error;
}

/* Takes `events`. The service thread may be reading the last one, and must not get this one's reply. */
static int present(int events, struct reason *why)
{
    int flags = show_inbox(events, why);
    int error = flags < 0 ? flags : open_calls(why);
    if (error == 0)
        error = session_handlers.show_heap(why);
    if (error == 0 && flags & JOB_SPREAD)
        error = show_outbox(why);

    if (error == 0)
        return tie(&attachment.events, events, why);
    close(events);
    return error;
}

/* `events` is a connection to begin with, or -ECONNREFUSED. */
static int present_to_next_daemon(int events, uint64_t wait_ms, struct reason *why)
{
    struct wait wait = {.left_ms = wait_ms};
    for (;; events = -ECONNREFUSED) {
        if (events < 0 && (events = await_daemon(&wait, why)) < 0)
            return events;
        int error = present(events, why);
        if (!means_away(error) || wait.left_ms == 0)
            return error;
        pause_once(&wait, -1);
    }
}

static int begin(int events, uint64_t wait_ms, struct reason *why)
{
    int error = present_to_next_daemon(events, wait_ms, why);
    core.yield_mask = core.crowded ? 0 : IDLE_PASSES_PER_YIELD - 1;
    return error;
}

int session_open(const char *given, bool may_wait, struct reason *why)
{
    copy_text(address, sizeof(address), given);
    return begin(-ECONNREFUSED, may_wait ? patience_ms : 0, why);
}

int session_join(const char *given, struct reason *why)
{
    copy_text(address, sizeof(address), given);
    int events = daemon_open(address, why), error = events;
    struct control_message message;
    for (; events >= 0; clock_nap(PAUSE_LONGEST_MS * MILLISECOND)) {
        introduce(&message, CONTROL_JOIN);
        if ((error = control_call_within(events, &message, CONTROL_FOREVER, why)) != -EAGAIN)
            break;
    }
    if (error < 0 && events >= 0)
        close(events);
    if (error < 0)
        return error == -ECONNREFUSED ? fail(why, -EHOSTUNREACH, "no job runs on this node: %s", why->text)
                                      : error;
    core.rank = message.rank;
    core.size = message.job.size;
    return events;
}

int session_open_admitted(int connection, struct reason *why)
{
    return begin(connection, patience_ms, why);
}

void session_tell(const struct control_message *message)
{
    struct reason why;
    int error = control_tell(attachment.events, message, &why);
    if (error < 0)
        core_break(error, why.text);
}

void session_describe(char daemon_address[SOCKET_ADDRESS_MAX], int32_t *ckptd)
{
    copy_text(daemon_address, SOCKET_ADDRESS_MAX, address);
    *ckptd = host_pid;
}

enum rank_phase session_phase(void)
{
    return core.is_spawned && attachment.phase == RANK_FINISHING ? RANK_RUNNING : attachment.phase;
}

static void tell(enum control_type type)
{
    struct control_message message;
    control_init(&message, type);
    message.phase =
        attachment.is_replaying ? RANK_STARTING : session_phase(); /* a checkpoint waits for that */
    session_tell(&message); /* the next daemon is told again, if this one has gone */
}

void session_ask_for_checkpoint(void)
{
    tell(CONTROL_LOG_FILLING);
}

void session_announce_phase(void)
{
    tell(CONTROL_PHASE);
    if (has_said_farewell)
        tell(CONTROL_FAREWELL);
    if (is_settling)
        tell(CONTROL_SETTLE);
}

/* Going on with another */

static int give_up(int error, struct reason *why)
{
    if (means_away(error) || error == -ETIMEDOUT)
        fail(why, 0, "belayd has not come back within %u s: %s", patience_ms / 1000, why->text);
    core_break(-ECONNRESET, why->text);
    return -ECONNRESET;
}

static int go_on_with(int events, struct reason *why)
{
    lanes_abandon();
    session_handlers.on_lost();
    int error = present_to_next_daemon(events, patience_ms, why);
    if (error < 0)
        return give_up(error, why);
    session_handlers.on_back(); /* first, so that settling finds every ring */
    session_announce_phase();
    return 0;
}

int daemon_call(struct control_message *message, struct reason *why)
{
    const struct control_message request = *message;
    for (struct wait wait = {0};; *message = request) {
        int error = daemon_call_once(message, why);
        if (error == -ETIMEDOUT) /* a late reply would be taken for the next */
            core_break(error, why->text);
        if (error == -EINPROGRESS)
            pause_once(&wait, -1);
        else if (error != -ECONNRESET || (error = go_on_with(-ECONNREFUSED, why)) < 0)
            return error;
    }
}

int session_mend(void (*on_kick)(void), struct reason *why)
{
    int events = await_daemon(&(struct wait){.on_kick = on_kick, .left_ms = patience_ms}, why);
    if (events < 0)
        return give_up(events, why);
    gate_take(INT64_MAX);
    int error = atomic_load(&gate.flags) & GATE_BROKEN ? -ECONNRESET : 0;
    if (error == 0 && poll(&(struct pollfd){.fd = attachment.events}, 1, 0) == 1)
        error = go_on_with(events, why);
    else
        close(events);
    gate_give_back();
    return error;
}

bool session_has_outlived(uint32_t attempt)
{
    return attempt <= last_dead_attempt;
}

void session_settle(int status, void *unused)
{
    (void)unused;
    if (status == 0 && core.is_spawned && attachment.events >= 0) {
        has_said_farewell = true;
        tell(CONTROL_FAREWELL);
    }
    /* A failure ends the job, and must not wait to do so. */
    if (status != 0 || (attachment.outbox < 0 && !has_said_farewell))
        return;
    is_settling = true;
    tell(CONTROL_SETTLE);
    /* A signal handler may have called exit() inside the gate, so that no lane can be closed. The daemon then
     * takes the rings back when the process has gone. */
    for (unsigned stuck = 0; is_settling && !(atomic_load(&gate.flags) & GATE_BROKEN) && stuck < 2;) {
        futex_wait(&is_settling, true, SECOND);
        stuck = core.has_lanes && gate_is_wanted() ? stuck + 1 : 0;
    }
}

void belay_layer_settle(int status)
{
    session_settle(status, NULL);
}

void session_on_settled(void)
{
    futex_store_and_wake(&is_settling, false);
}
