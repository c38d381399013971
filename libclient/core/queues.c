#include "libclient/core/queues.h"

#include "libclient/core/transient.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

static struct {
    struct counters counters;
    uint32_t sleep;
} saved;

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
    if (!(*segment = transient_map_at(*segment, *fd, 0, sizeof(**segment))))
        return fail_errno(why, "cannot map shared memory");
    (*segment)->magic = SEGMENT_MAGIC;
    (*segment)->version = SEGMENT_VERSION;
    (*segment)->ring_capacity = ring_capacity();
    *fd = transient_fd(*fd);
    return *fd < 0 ? fail(why, -ENOMEM, "out of memory") : 0;
}

static void take_inbox_up(void)
{
    core.inbox->probe_address = (uintptr_t)&core.inbox->magic;
    core.inbox->sleep = saved.sleep + SLEEP_TICK;
    memcpy(core.inbox->counters.value, saved.counters.value, COUNTER_RELAYED_BYTES * sizeof(uint64_t));
}

int queues_make_inbox(struct reason *why)
{
    /* A thread that was asleep at the checkpoint wakes up to the old address, and must find a changed word
     * there. So this comes before anything that could map other memory in its place. */
    int error = make_segment("belay-inbox", &attachment.inbox, &core.inbox, why);
    if (error < 0)
        return error;
    take_inbox_up();
    attachment.kick = transient_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    return attachment.kick < 0 ? fail_errno(why, "cannot make an eventfd") : gate_register(why);
}

int queues_make_outbox(struct reason *why)
{
    return make_segment("belay-outbox", &attachment.outbox, &core.outbox, why);
}

static void replace_fd(int old, int fd)
{
    dup3(fd, old, O_CLOEXEC);
    close(fd);
}

static int replace_segment(struct segment *segment, int old, int fd, struct reason *why)
{
    replace_fd(old, fd);
    if (mmap(segment, sizeof(*segment), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, old, 0) == MAP_FAILED)
        return fail_errno(why, "cannot map shared memory");
    madvise(segment, sizeof(*segment), MADV_DONTFORK);
    return 0;
}

int queues_inherit_inbox(int inbox, int kick, struct reason *why)
{
    replace_fd(attachment.kick, kick);
    int error = replace_segment(core.inbox, attachment.inbox, inbox, why);
    if (error < 0)
        return error;
    take_inbox_up();
    core.inbox->successions++;
    core.inbox->service_kicked = 0;
    attachment.is_successor = attachment.is_replaying = true;
    return 0;
}

int queues_inherit_outbox(int outbox, struct reason *why)
{
    return replace_segment(core.outbox, attachment.outbox, outbox, why);
}

void queues_save(void)
{
    saved.counters = core.inbox->counters;
    saved.sleep = atomic_load(&core.inbox->sleep);
}
