#include "libclient/core/link.h"

#include "libclient/core/attach.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

struct link *link_to(uint32_t rank)
{
    if (!core.links[rank] && (core.links[rank] = core_alloc(sizeof(struct link))))
        *core.links[rank] = (struct link){.rank = rank, .kick = -1};
    return core.links[rank];
}

static void break_over(const struct link *link, int error, struct reason *why)
{
    fail(why, error, "cannot reach rank %u: %s", link->rank, why->text);
    core_break(error, why->text);
}

static void stand_outbox_in(struct link *link)
{
    link->is_remote = true;
    link->inbox = core.outbox;
    link->ring_capacity = core.outbox->ring_capacity;
    link->attach = ATTACH_DENIED;
    if (core.node_is_full)
        core.yield_mask = 0;
}

/* On success the reply holds the inbox and the eventfd, unless the rank is on another node. */
static bool fetch_inbox(struct link *link, struct control_message *reply)
{
    if (link->gone || link->absent)
        return false;
    struct reason why;
    control_init(reply, CONTROL_PEER_INBOX);
    reply->rank = link->rank;
    int error = link->is_remote ? -EREMOTE : daemon_call(reply, &why);
    if (error == -EREMOTE && core.outbox) {
        stand_outbox_in(link);
        return true;
    }
    if (error == -EAGAIN || error == -EHOSTDOWN) {
        link->absent = true; /* the daemon's word of either reaches the service thread */
        return false;
    }
    if (error == 0 && !link->inbox) {
        error = segment_validate(reply->fds[0], &why);
        if (error > 0) {
            link->ring_capacity = (uint32_t)error;
            link->pid = reply->process.pid;
            link->inbox = transient_map(reply->fds[0], 0, sizeof(struct segment));
            error = link->inbox ? 0 : fail_errno(&why, "mmap");
        }
    }
    if (error < 0) {
        control_close_fds(reply);
        break_over(link, error, &why);
    }
    return error == 0;
}

bool link_connect(struct link *link)
{
    struct control_message reply;
    if (!link->inbox && fetch_inbox(link, &reply))
        control_close_fds(&reply);
    return link->inbox && !link->gone;
}

static struct ring *map_ring(struct link *link, uint32_t *index, bool claims)
{
    struct control_message reply;
    if (!fetch_inbox(link, &reply))
        return NULL;
    struct reason why;
    struct ring *ring = NULL;
    if (claims)
        *index = atomic_fetch_add(&link->inbox->rings_claimed, 1);
    if (*index >= SEGMENT_RINGS)
        break_over(link,
                   fail(&why, -ENOSPC,
                        link->is_remote ? "this process sends to more than %d endpoints on other nodes"
                                        : "more than %d endpoints send to it",
                        SEGMENT_RINGS),
                   &why);
    else if (!(ring = transient_map(link->is_remote ? attachment.outbox : reply.fds[0],
                                    segment_ring_offset(link->ring_capacity, *index),
                                    ring_bytes(link->ring_capacity))))
        break_over(link, fail_errno(&why, "mmap"), &why);
    else if (link->is_remote) /* the engine reads a slot ahead, and must not be the first to touch it */
        sealed_memfd_back(attachment.outbox, segment_ring_offset(link->ring_capacity, *index), sizeof(*ring));
    control_close_fds(&reply);
    return ring;
}

struct ring *link_claim_ring(struct link *link, uint32_t *index)
{
    return map_ring(link, index, true);
}

struct ring *link_reclaim_ring(struct link *link, uint32_t index)
{
    return map_ring(link, &index, false);
}

void engine_wake(void)
{
    if (segment_wake(core.outbox) & SLEEP_FD)
        send(attachment.bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void link_wake(struct link *link)
{
    if (!link_connect(link))
        return;
    if (link->is_remote)
        engine_wake();
    else if (segment_wake(link->inbox) & SLEEP_FD)
        link_kick(link);
}

void link_kick(struct link *link)
{
    struct control_message reply;
    if (link->kick < 0 && !link->is_remote && fetch_inbox(link, &reply) && !link->is_remote) {
        link->kick = transient_fd(reply.fds[--reply.fd_count]);
        control_close_fds(&reply);
    }
    /* The exchange is also the fence between our frames and the service thread's own exchange. */
    if (link->kick >= 0 && !atomic_exchange(&link->inbox->service_kicked, 1))
        eventfd_write(link->kick, 1);
}

static struct link_arena *map_arena(struct link *link, uint32_t id)
{
    if (!link->arenas && !(link->arenas = pool_alloc_zeroed(LINK_ARENAS * sizeof(*link->arenas))))
        return NULL;
    struct control_message message;
    struct reason why;
    control_init(&message, CONTROL_PEER_ARENA);
    message.rank = link->rank;
    message.arena.id = id;
    if (daemon_call(&message, &why) < 0)
        return NULL;
    unsigned char *mapping = transient_map(message.fds[0], 0, message.arena.length);
    control_close_fds(&message);
    if (!mapping)
        return NULL;
    struct link_arena *arena = &link->arenas[link->arenas_mapped++ % LINK_ARENAS];
    if (arena->mapping)
        transient_unmap(arena->mapping, arena->length);
    *arena = (struct link_arena){id, message.arena.address, message.arena.length, mapping};
    return arena;
}

unsigned char *link_reach(struct link *link, const struct frame_place *place, uint64_t length)
{
    if (link->rank == core.rank)
        return (unsigned char *)place->address;
    if (place->arena == 0 || !link_connect(link) || link->is_remote)
        return NULL;
    struct link_arena *arena = NULL;
    if (unlikely(link->successions != link->inbox->successions)) { /* the same ids now name other memory */
        link->successions = link->inbox->successions;
        for (unsigned i = 0; i < min_u64(link->arenas_mapped, LINK_ARENAS); i++)
            link->arenas[i].id = 0;
    }
    for (unsigned i = 0; i < min_u64(link->arenas_mapped, LINK_ARENAS) && !arena; i++)
        if (link->arenas[i].id == place->arena)
            arena = &link->arenas[i];
    if (!arena && !(arena = map_arena(link, place->arena)))
        return NULL;
    uint64_t offset = place->address - arena->address;
    return range_fits(offset, length, arena->length) ? arena->mapping + offset : NULL;
}

bool link_read(struct link *link, uint64_t address, const struct iovec *pieces, size_t count, size_t length)
{
    struct iovec remote = {(void *)address, length};
    return process_vm_readv(link->pid, pieces, count, &remote, 1, 0) == (ssize_t)length;
}

bool link_write(struct link *link, uint64_t address, const void *bytes, size_t length)
{
    struct iovec local = {(void *)bytes, length};
    struct iovec remote = {(void *)address, length};
    return process_vm_writev(link->pid, &local, 1, &remote, 1, 0) == (ssize_t)length;
}

bool link_can_attach(struct link *link)
{
    if (!link_connect(link))
        return false;
    if (link->attach == ATTACH_UNTRIED) {
        /* Reading a known word also shows that the pid means the same process here as it does to the daemon.
         */
        uint64_t magic = 0;
        bool read = link_read(link, link->inbox->probe_address, &(struct iovec){&magic, sizeof(magic)}, 1,
                              sizeof(magic));
        link->attach = read && magic == SEGMENT_MAGIC ? ATTACH_WORKS : ATTACH_DENIED;
    }
    return link->attach == ATTACH_WORKS;
}

void links_forget(void)
{
    for (uint32_t rank = 0; rank < core_members_max(); rank++) {
        struct link *link = core.links[rank];
        if (link) {
            pool_free(link->arenas, LINK_ARENAS * sizeof(*link->arenas));
            *link = (struct link){.rank = rank, .gone = link->gone, .kick = -1};
        }
    }
}
