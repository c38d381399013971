#include "libclient/core/attach.h"

#include "libclient/core/layer.h"
#include "proto/address.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define EAGER_MAX_DEFAULT (16 * KIB)
#define ATTACH_MIN_DEFAULT (32 * KIB)

struct attachment attachment = {.events = -1, .calls = -1, .kick = -1, .inbox = -1};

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

static int make_inbox(struct reason *why)
{
    attachment.inbox =
        sealed_memfd_create("belay-inbox", segment_ring_offset(ring_capacity(), SEGMENT_RINGS));
    if (attachment.inbox < 0)
        return fail(why, attachment.inbox, "cannot make shared memory: %s", errno_text(attachment.inbox));
    /* A thread that was asleep at the checkpoint wakes up to the old address, and must find a changed word
     * there. So this comes before anything that could map other memory in its place. */
    struct segment *inbox = map_at(core.inbox, attachment.inbox, 0, sizeof(*inbox));
    if (!inbox)
        return fail_errno(why, "cannot map shared memory");
    inbox->magic = SEGMENT_MAGIC;
    inbox->version = SEGMENT_VERSION;
    inbox->ring_capacity = ring_capacity();
    inbox->probe_address = (uintptr_t)&inbox->magic;
    inbox->sleep = saved.sleep + SLEEP_TICK;
    inbox->counters = saved.counters;
    core.inbox = inbox;
    attachment.inbox = transient_fd(attachment.inbox);
    return attachment.inbox < 0 ? fail(why, -ENOMEM, "out of memory") : 0;
}

static int introduce(int *socket, const char *address, struct control_message *message, struct reason *why)
{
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
    control_add_fd(&message, attachment.inbox);
    control_add_fd(&message, attachment.kick);
    error = introduce(&attachment.events, address, &message, why);
    if (error < 0)
        return error;
    core.crowded = message.welcome.job_flags & JOB_CROWDED;
    /* Under Yama, this lets ckptd's other children attach. Without Yama it fails and is not needed. */
    prctl(PR_SET_PTRACER, message.welcome.host_pid, 0, 0, 0);

    control_init(&message, CONTROL_CALLS_OPEN);
    return introduce(&attachment.calls, address, &message, why);
}

static int read_setting(const char *name, uint64_t max, uint64_t *value, struct reason *why)
{
    const char *text = getenv(name);
    if (text && !parse_unsigned(text, 10, max, value))
        return fail(why, -EINVAL, "%s is \"%s\"; it must be a number of bytes up to %lu", name, text, max);
    return 0;
}

static int read_environment(struct reason *why)
{
    uint64_t rank, size;
    if (!parse_unsigned(getenv(ENV_JOB), 16, UINT64_MAX, &core.job) ||
        !parse_unsigned(getenv(ENV_SIZE), 10, JOB_RANKS_MAX, &size) ||
        !parse_unsigned(getenv(ENV_RANK), 10, JOB_RANKS_MAX, &rank) || rank >= size)
        return fail(why, -ENOTCONN, "this process is not a rank of a Belay job; start it with `belay run`");
    core.rank = (uint32_t)rank;
    core.size = (uint32_t)size;
    uint64_t eager_max = EAGER_MAX_DEFAULT;
    core.attach_min = ATTACH_MIN_DEFAULT;
    int error = read_setting("BELAY_EAGER_MAX", ring_payload_max(RING_PAYLOAD_MIN), &eager_max, why);
    core.eager_max = (uint32_t)eager_max;
    return error < 0 ? error : read_setting("BELAY_ATTACH_MIN", UINT64_MAX, &core.attach_min, why);
}

static void close_ties(void)
{
    /* Plain closes: in a forked child the table may be half changed. */
    int *fds[] = {&attachment.events, &attachment.calls, &attachment.kick, &attachment.inbox};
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

int attach_first(enum rank_phase phase, struct reason *why)
{
    char address[SOCKET_ADDRESS_MAX];
    attachment.phase = phase;
    int error = read_environment(why);
    if (error == 0)
        error = daemon_address(address, why);
    if (error == 0)
        error = attach(address, why);
    if (error == 0)
        return -pthread_atfork(NULL, NULL, after_fork_in_child);
    close_ties();
    map_clear(&transients);
    if (core.inbox)
        munmap(core.inbox, sizeof(*core.inbox));
    core.inbox = NULL;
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
    return attach(daemon_address, why);
}
