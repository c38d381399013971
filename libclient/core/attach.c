#include "libclient/core/attach.h"

#include "libclient/core/arena.h"
#include "libclient/core/lanes.h"
#include "libclient/core/layer.h"
#include "libclient/core/peer.h"
#include "libclient/core/queues.h"
#include "libclient/core/session.h"
#include "libclient/core/transient.h"
#include "proto/base/futex.h"
#include "proto/control/address.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define EAGER_MAX_DEFAULT (16 * KIB)
#define PARTS_MAX (64 * KIB) /* up to here, a round trip costs more than the copies through the rings */
#define RINGS_DEFAULT 64
#define ATTACH_MIN_DEFAULT (32 * KIB)

static int read_setting(const char *name, uint64_t max, uint64_t *value, struct reason *why)
{
    const char *text = getenv(name);
    if (text && !parse_unsigned(text, 10, max, value))
        return fail(why, -EINVAL, "%s is \"%s\"; it must be a number up to %lu", name, text, max);
    return 0;
}

static int attach_as_guest(const char *address, uint64_t job, struct reason *why)
{
    core.job = job;
    int connection = session_join(address, why);
    int error = connection < 0 ? connection : queues_make_inbox(why);
    if (error < 0 && connection >= 0)
        close(connection);
    return error < 0 ? error : session_open_admitted(connection, why);
}

static bool is_rank_assumed;

void belay_layer_assume_rank(uint64_t job, uint32_t rank, uint32_t size)
{
    core.job = job;
    core.rank = rank;
    core.size = size;
    is_rank_assumed = true;
}

static int learn_rank(struct reason *why)
{
    uint64_t rank, size;
    if (!parse_unsigned(getenv(ENV_JOB), 16, UINT64_MAX, &core.job) ||
        !parse_unsigned(getenv(ENV_SIZE), 10, JOB_RANKS_MAX, &size) ||
        !parse_unsigned(getenv(ENV_RANK), 10, JOB_RANKS_MAX, &rank) || rank >= size)
        return fail(why, -ENOTCONN, "this process is not a rank of a Belay job; start it with `belay run`");
    uint64_t world;
    core.is_spawned = parse_unsigned(getenv(ENV_WORLD), 10, JOB_RANKS_MAX, &world) &&
                      parse_unsigned(getenv(ENV_WORLD_RANK), 10, JOB_RANKS_MAX, &rank);
    core.rank = (uint32_t)(core.is_spawned ? world + rank : rank);
    core.size = (uint32_t)size;
    return 0;
}

static int attach_as_rank(const char *address, struct reason *why)
{
    uint64_t launched;
    int error = is_rank_assumed ? 0 : learn_rank(why);
    if (error < 0)
        return error;
    /* The variables may be left over from a job that has ended, which no daemon will know again. */
    bool job_lives =
        parse_unsigned(getenv(ENV_RANK_PID), 10, INT_MAX, &launched) && kill((pid_t)launched, 0) == 0;
    error = queues_make_inbox(why);
    return error < 0 ? error : session_open(address, job_lives, why);
}

static int read_settings(struct reason *why)
{
    uint64_t eager_max = EAGER_MAX_DEFAULT, lanes_max = LANES_MAX, rings = RINGS_DEFAULT;
    core.attach_min = ATTACH_MIN_DEFAULT;
    int error = read_setting("BELAY_EAGER_MAX", ring_payload_max(RING_PAYLOAD_MIN), &eager_max, why);
    core.eager_max = (uint32_t)eager_max;
    core.parts_max = eager_max == EAGER_MAX_DEFAULT ? PARTS_MAX : 0;
    error = error < 0 ? error : read_setting(ENV_LANES, LANES_MAX, &lanes_max, why);
    core.lanes_max = (uint32_t)lanes_max;
    error = error < 0 ? error : read_setting("BELAY_RINGS", SEGMENT_RINGS / 4, &rings, why);
    core.rings_wanted = (uint32_t)max_u64(rings, 1);
    return error < 0 ? error : read_setting("BELAY_ATTACH_MIN", UINT64_MAX, &core.attach_min, why);
}

static void close_ties(void)
{
    /* Plain closes: in a forked child the table may be half changed. */
    int *fds[] = {&attachment.events, &attachment.calls,  &attachment.kick,
                  &attachment.inbox,  &attachment.outbox, &attachment.bell};
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++) {
        if (*fds[i] >= 0)
            close(*fds[i]);
        *fds[i] = -1;
    }
}

/* A child that kept the sockets would hide its parent's death from the daemon. */
static void after_fork_in_child(void)
{
    gate_break(-ECHILD, "a process forked from a rank cannot use Belay");
    close_ties();
    lanes_leave_parent();
}

/* The last daemon may have died with any doorbell answered and not acted on, and any wake-up half made. */
static void rouse_everyone(void)
{
    LIST_FOR_EACH (node, &core.peers) {
        const struct peer *peer = CONTAINER_OF(node, struct peer, all);
        peer->link->absent = false;
        if (peer->link->path->is_remote && peer->out.ring)
            segment_ring_doorbell(core.outbox, peer->out_index);
    }
    if (core.outbox)
        core_wake_engine();
    atomic_fetch_add(&core.inbox->sleep, SLEEP_TICK);
    futex_wake(&core.inbox->sleep, INT_MAX);
    core_signal_fd();
    eventfd_write(attachment.kick, 1); /* which also has the service thread poll the new sockets */
}

int attach_first(const uint64_t *job, enum rank_phase phase, void (*on_daemon_lost)(void), struct reason *why)
{
    session_handlers = (struct session_handlers){on_daemon_lost, arenas_show_again, rouse_everyone};
    char address[SOCKET_ADDRESS_MAX];
    attachment.phase = phase;
    int error = read_settings(why);
    if (error == 0)
        error = daemon_address(address, why);
    if (error == 0)
        error = job ? attach_as_guest(address, *job, why) : attach_as_rank(address, why);
    if (error == 0) {
        session_announce_phase();
        return on_exit(session_settle, NULL) == 0 ? -pthread_atfork(NULL, NULL, after_fork_in_child)
                                                  : -ENOMEM;
    }
    close_ties();
    transients_forget();
    if (core.inbox)
        munmap(core.inbox, sizeof(*core.inbox));
    if (core.outbox)
        munmap(core.outbox, sizeof(*core.outbox));
    core.inbox = core.outbox = NULL;
    return error;
}

int attach_again(const char *daemon_address, struct reason *why)
{
    transients_forget();
    attachment = (struct attachment){-1, -1, -1, -1, -1, -1, .phase = attachment.phase};
    core.outbox = NULL;
    int error = queues_make_inbox(why);
    return error < 0 ? error : session_open(daemon_address, true, why);
}
