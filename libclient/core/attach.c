#include "libclient/core/attach.h"

#include "libclient/core/arena.h"
#include "libclient/core/layer.h"
#include "proto/address.h"
#include "proto/base/clock.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define EAGER_MAX_DEFAULT (16 * KIB)
#define ATTACH_MIN_DEFAULT (32 * KIB)
#define IDLE_PASSES_PER_YIELD 1024
#define JOIN_PAUSE (20 * MILLISECOND)

struct attachment attachment = {.events = -1, .calls = -1, .kick = -1, .inbox = -1, .outbox = -1, .bell = -1};

/* Keys are addresses, and descriptors plus one, which no address is as low as. */
static struct map transients;

static struct {
    struct counters counters;
    uint32_t sleep;
} saved;

bool belay_layer_is_transient_fd(int fd)
{
    return map_find(&transients, (uint64_t)fd + 1);
}

bool belay_layer_is_transient_mapping(uint64_t start)
{
    return map_find(&transients, start);
}

static void *map_at(void *address, int fd, uint64_t offset, size_t length)
{
    int flags = MAP_SHARED | (address ? MAP_FIXED_NOREPLACE : 0);
    void *memory = mmap(address, length, PROT_READ | PROT_WRITE, flags, fd, (off_t)offset);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, length, MADV_DONTFORK);
    if (map_add(&transients, (uintptr_t)memory, memory) == 0)
        return memory;
    munmap(memory, length);
    errno = ENOMEM;
    return NULL;
}

void *transient_map(int fd, uint64_t offset, size_t length)
{
    return map_at(NULL, fd, offset, length);
}

void transient_unmap(void *address, size_t length)
{
    map_remove(&transients, (uintptr_t)address);
    munmap(address, length);
}

int transient_fd(int fd)
{
    if (fd < 0 || map_add(&transients, (uint64_t)fd + 1, &transients) == 0)
        return fd;
    close(fd);
    return -ENOMEM;
}

void transient_close(int *fd)
{
    if (*fd >= 0) {
        map_remove(&transients, (uint64_t)*fd + 1);
        close(*fd);
    }
    *fd = -1;
}

int daemon_call(struct control_message *message, struct reason *why)
{
    return control_call(attachment.calls, message, why);
}

/* Rings shrink as the job grows, so that an all-to-all on a large node stays within a few MiB a rank. */
static uint32_t ring_capacity(void)
{
    return core.size <= 16 ? RING_PAYLOAD_MAX : RING_PAYLOAD_MIN;
}

/* `*segment` is where it must be mapped, or NULL. */
static int make_segment(const char *name, int *fd, struct segment **segment, struct reason *why)
{
    *fd = sealed_memfd_create(name, segment_ring_offset(ring_capacity(), SEGMENT_RINGS));
    if (*fd < 0)
        return fail(why, *fd, "cannot make shared memory: %s", errno_text(*fd));
    if (!(*segment = map_at(*segment, *fd, 0, sizeof(**segment))))
        return fail_errno(why, "cannot map shared memory");
    (*segment)->magic = SEGMENT_MAGIC;
    (*segment)->version = SEGMENT_VERSION;
    (*segment)->ring_capacity = ring_capacity();
    *fd = transient_fd(*fd);
    return *fd < 0 ? fail(why, -ENOMEM, "out of memory") : 0;
}

static int make_inbox(struct reason *why)
{
    /* A thread that was asleep at the checkpoint wakes up to the old address, and must find a changed word
     * there. So this comes before anything that could map other memory in its place. */
    int error = make_segment("belay-inbox", &attachment.inbox, &core.inbox, why);
    if (error < 0)
        return error;
    core.inbox->probe_address = (uintptr_t)&core.inbox->magic;
    core.inbox->sleep = saved.sleep + SLEEP_TICK;
    core.inbox->counters = saved.counters;
    return 0;
}

/* Other nodes reach the rank from here on. */
static int open_outbox(struct reason *why)
{
    int ends[2];
    int error = make_segment("belay-outbox", &attachment.outbox, &core.outbox, why);
    if (error < 0)
        return error;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ||
        (attachment.bell = transient_fd(ends[0])) < 0)
        return fail_errno(why, "cannot make a socket");
    struct control_message message;
    control_init(&message, CONTROL_OUTBOX);
    control_add_fd(&message, attachment.outbox);
    control_add_fd(&message, ends[1]);
    error = daemon_call(&message, why);
    close(ends[1]);
    return error;
}

static uint32_t guests_met(void)
{
    uint32_t count = core.links ? JOB_GUESTS_MAX : 0;
    while (count > 0 && !core.links[core.size + count - 1])
        count--;
    return count;
}

static int introduce(int *socket, const char *address, struct control_message *message, struct reason *why)
{
    if (*socket < 0)
        *socket = transient_fd(daemon_connect(address, why));
    message->rank = core.rank;
    message->attach.job = core.job;
    return *socket < 0 ? *socket : control_call(*socket, message, why);
}

static int attach(const char *address, struct reason *why)
{
    int error = make_inbox(why);
    if (error == 0)
        error = gate_register(why);
    if (error < 0)
        return error;
    attachment.kick = transient_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (attachment.kick < 0)
        return fail_errno(why, "cannot make an eventfd");

    struct control_message message;
    control_init(&message, CONTROL_ATTACH);
    message.attach.phase = attachment.phase;
    message.attach.cpu = (uint32_t)sched_getcpu();
    message.attach.abilities = RANK_HAS_OUTBOX | RANK_MEETS_GUESTS;
    message.attach.guests_met = guests_met();
    control_add_fd(&message, attachment.inbox);
    control_add_fd(&message, attachment.kick);
    error = introduce(&attachment.events, address, &message, why);
    if (error < 0)
        return error;
    uint32_t flags = message.welcome.job_flags;
    core.crowded = flags & JOB_CROWDED;
    core.node_is_full = flags & JOB_FULL;
    core.yield_mask = core.crowded ? 0 : IDLE_PASSES_PER_YIELD - 1;
    /* Under Yama, this lets ckptd's other children attach. Without Yama it fails and is not needed. */
    prctl(PR_SET_PTRACER, message.welcome.host_pid, 0, 0, 0);

    control_init(&message, CONTROL_CALLS_OPEN);
    error = introduce(&attachment.calls, address, &message, why);
    if (error == 0)
        error = arenas_show_again(why);
    return error == 0 && flags & JOB_SPREAD ? open_outbox(why) : error;
}

static int read_setting(const char *name, uint64_t max, uint64_t *value, struct reason *why)
{
    const char *text = getenv(name);
    if (text && !parse_unsigned(text, 10, max, value))
        return fail(why, -EINVAL, "%s is \"%s\"; it must be a number of bytes up to %lu", name, text, max);
    return 0;
}

/* The connection that is admitted goes on to attach. */
static int join(const char *address, uint64_t job, struct reason *why)
{
    struct control_message message;
    int error;
    core.job = job;
    for (;; clock_nap(JOIN_PAUSE)) {
        control_init(&message, CONTROL_JOIN);
        if ((error = introduce(&attachment.events, address, &message, why)) != -EAGAIN)
            break;
    }
    if (error == -ECONNREFUSED)
        return fail(why, -EHOSTUNREACH, "no job runs on this node: %s", why->text);
    core.rank = error < 0 ? 0 : message.rank;
    core.size = message.job.size;
    return error;
}

static int read_rank(struct reason *why)
{
    uint64_t rank, size;
    if (!parse_unsigned(getenv(ENV_JOB), 16, UINT64_MAX, &core.job) ||
        !parse_unsigned(getenv(ENV_SIZE), 10, JOB_RANKS_MAX, &size) ||
        !parse_unsigned(getenv(ENV_RANK), 10, JOB_RANKS_MAX, &rank) || rank >= size)
        return fail(why, -ENOTCONN, "this process is not a rank of a Belay job; start it with `belay run`");
    core.rank = (uint32_t)rank;
    core.size = (uint32_t)size;
    return 0;
}

static int read_settings(struct reason *why)
{
    uint64_t eager_max = EAGER_MAX_DEFAULT;
    core.attach_min = ATTACH_MIN_DEFAULT;
    int error = read_setting("BELAY_EAGER_MAX", ring_payload_max(RING_PAYLOAD_MIN), &eager_max, why);
    core.eager_max = (uint32_t)eager_max;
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
}

int attach_first(const uint64_t *job, enum rank_phase phase, struct reason *why)
{
    char address[SOCKET_ADDRESS_MAX];
    attachment.phase = phase;
    int error = read_settings(why);
    if (error == 0)
        error = daemon_address(address, why);
    if (error == 0)
        error = job ? join(address, *job, why) : read_rank(why);
    if (error == 0)
        error = attach(address, why);
    if (error == 0)
        return -pthread_atfork(NULL, NULL, after_fork_in_child);
    close_ties();
    map_clear(&transients);
    if (core.inbox)
        munmap(core.inbox, sizeof(*core.inbox));
    if (core.outbox)
        munmap(core.outbox, sizeof(*core.outbox));
    core.inbox = core.outbox = NULL;
    return error;
}

void attach_save(void)
{
    saved.counters = core.inbox->counters;
    saved.sleep = atomic_load(&core.inbox->sleep);
}

int attach_again(const char *daemon_address, struct reason *why)
{
    map_clear(&transients);
    attachment = (struct attachment){-1, -1, -1, -1, -1, -1, attachment.phase};
    core.outbox = NULL;
    return attach(daemon_address, why);
}
