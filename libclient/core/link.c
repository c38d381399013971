#include "libclient/core/link.h"

#include "libclient/core/session.h"
#include "libclient/core/transient.h"

#include <unistd.h>

struct link *link_to(uint32_t rank)
{
    if (!core.links[rank] && (core.links[rank] = core_alloc(sizeof(struct link))))
        *core.links[rank] =
            (struct link){.rank = rank, .gone = core_is_gone(rank), .path = &shared_memory_path, .kick = -1};
    return core.links[rank];
}

void link_put(struct link *link)
{
    if (--link->users == 0 && !link->arenas && link->kick < 0) {
        core.links[link->rank] = NULL;
        pool_free(link, sizeof(*link));
    }
}

static void break_over(const struct link *link, int error, struct reason *why)
{
    fail(why, error, "cannot reach rank %u: %s", link->rank, why->text);
    core_break(error, why->text);
}

static void stand_outbox_in(struct link *link)
{
    link->path = &engine_path;
    link->inbox = core.outbox;
    link->ring_capacity = core.outbox->ring_capacity;
    if (core.node_is_full)
        core.yield_mask = 0;
}

/* On success the reply holds the inbox and the eventfd, unless the rank is on another node. */
bool link_fetch_inbox(struct link *link, struct control_message *reply)
{
    if (link->gone || link->absent)
        return false;
    struct reason why;
    control_init(reply, CONTROL_PEER_INBOX);
    reply->rank = link->rank;
    int error = daemon_call(reply, &why);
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
    if (!link->inbox && core.outbox && core_is_elsewhere(link->rank))
        stand_outbox_in(link);
    if (!link->inbox && link_fetch_inbox(link, &reply))
        control_close_fds(&reply);
    return link->inbox && !link->gone;
}

static struct ring *map_ring(struct link *link, uint32_t *index, bool claims)
{
    int fd = link_connect(link) ? link->path->open_rings(link) : -1;
    if (fd < 0)
        return NULL;
    struct reason why;
    struct ring *ring = NULL;
    if (claims)
        *index = atomic_fetch_add(&link->inbox->rings_claimed, 1);
    uint64_t offset = segment_ring_offset(link->ring_capacity, *index);
    if (*index >= SEGMENT_RINGS)
        break_over(link,
                   fail(&why, -ENOSPC,
                        link->path->is_remote ? "this process sends to more than %d endpoints on other nodes"
                                              : "more than %d endpoints send to it",
                        SEGMENT_RINGS),
                   &why);
    else if (!(ring = transient_map(fd, offset, ring_bytes(link->ring_capacity))))
        break_over(link, fail_errno(&why, "mmap"), &why);
    else if (link->path->is_remote) /* the engine reads a slot ahead, and must not be the first to touch it */
        sealed_memfd_back(fd, offset, sizeof(*ring));
    close(fd);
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

void link_wake(struct link *link)
{
    if (link_connect(link))
        link->path->wake(link);
}

void link_kick(struct link *link)
{
    link->path->kick(link);
}

unsigned char *link_reach(struct link *link, const struct frame_place *place, uint64_t length)
{
    if (link->rank == core.rank)
        return (unsigned char *)place->address;
    return place->arena != 0 && link_connect(link) ? link->path->reach(link, place, length) : NULL;
}

bool link_can_attach(struct link *link)
{
    return link_connect(link) && link->path->can_attach(link);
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

void links_forget(void)
{
    for (uint32_t rank = 0; rank < core_members_max(); rank++) {
        struct link *link = core.links[rank];
        if (link) {
            pool_free(link->arenas, LINK_ARENAS * sizeof(*link->arenas));
            *link = (struct link){.rank = rank,
                                  .gone = link->gone,
                                  .users = link->users,
                                  .path = &shared_memory_path,
                                  .kick = -1};
        }
    }
}
