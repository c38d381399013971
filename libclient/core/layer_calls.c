/* The calls of layer_messages.h that no other part is the place for. */
#include "libclient/core/arena.h"
#include "libclient/core/heap.h"
#include "libclient/core/inbox.h"
#include "libclient/core/layer_messages.h"
#include "libclient/core/receive.h"
#include "libclient/core/send.h"
#include "libclient/core/transmit.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

int belay_layer_open(struct layer_endpoint *layer, unsigned index)
{
    struct belay_endpoint *endpoint;
    int error = belay_open((int)index, 0, &endpoint);
    if (error < 0 || (error = gate_enter()) < 0)
        return error;
    if (!core.sequencer)
        inbox_deliver_held(false); /* or later frames, which are never held, would pass them */
    endpoint->layer = layer;
    layer->endpoint = endpoint;
    layer->is_watched = core.is_interposed;
    return gate_leave(0);
}

struct reason *belay_layer_reason(void)
{
    return last_error();
}

int belay_layer_enter(void)
{
    return gate_enter();
}

void belay_layer_leave(void)
{
    gate_leave(0);
}

bool belay_layer_inject(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
                        const void *bytes, size_t length)
{
    struct peer *peer = endpoint->peers[belay_addr_rank(envelope->peer)];
    return peer && peer->address == envelope->peer && peer->clear && length <= core.eager_max &&
           send_eagerly(peer, envelope, bytes, length);
}

static int refuse(struct op *op, const struct peer *peer)
{
    op_refuse(op, peer ? peer->error : -ENOMEM);
    return BELAY_DONE;
}

int belay_layer_send(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
                     const struct belay_buffer *buffer, struct belay_request *request)
{
    struct op *op = op_init(request, OP_SEND, endpoint, envelope->peer, envelope->tag, buffer);
    op->is_layers = true;
    op->data = envelope->data;
    op->send_flags = (uint8_t)envelope->flags;
    op->peer = peer_get(endpoint, envelope->peer);
    if (!op->peer || op->peer->error < 0)
        return refuse(op, op->peer);
    request->status.peer = envelope->peer;
    send_queue(op);
    return op_started(op);
}

int belay_layer_recv(struct belay_endpoint *endpoint, belay_addr_t source, uint64_t tag,
                     const struct belay_buffer *buffer, struct belay_request *request)
{
    struct op *op = op_init(request, OP_RECEIVE, endpoint, source, tag, buffer);
    op->is_layers = true;
    op->match.ignore = 0;
    if (likely(endpoint->untroubled_ranks > 0 && match_can_post_quickly(&endpoint->matcher))) {
        op_set_state(op, OP_POSTED);
        match_post_quickly(&endpoint->matcher, &op->match, source, tag);
        return 0;
    }
    struct peer *peer = peer_get(endpoint, source);
    if (!peer || (peer->error < 0 &&
                  !match_find_message(&endpoint->matcher, &(struct belay_selector){source, tag, 0})))
        return refuse(op, peer);
    return receive_start(op);
}

void belay_layer_refuse(struct belay_endpoint *endpoint, uint64_t tag, uint64_t ignore)
{
    receive_refuse_tags(endpoint, tag, ignore);
}

void belay_layer_begin(struct belay_request *request)
{
    struct op *op = op_of(request);
    op->kind = OP_ONCE;
    op->is_layers = false;
    op_set_state(op, OP_AWAITING);
}

void belay_layer_finish(struct belay_request *request, int error)
{
    op_finish_simply(op_of(request), error);
}

void belay_layer_finish_at_once(struct belay_request *request, int error)
{
    request->status.error = error;
    if (core.tells_done)
        interposers_tell_done(request);
    op_of(request)->kind = OP_ONCE;
    op_set_state(op_of(request), OP_DONE);
}

void belay_layer_postpone(struct belay_request *request, int error)
{
    op_of(request)->is_layers = true;
    op_finish_simply(op_of(request), error);
}

void belay_layer_post(struct belay_request *request)
{
    struct list *link = op_link(op_of(request));
    link->next = core.posted;
    while (!atomic_compare_exchange_weak(&core.posted, &link->next, link))
        continue;
    /* Pairs with ask_for_wake_up(), after which a sleeper looks at `posted` once more. */
    if (!(atomic_load(&core.inbox->sleep) & (SLEEP_FUTEX | SLEEP_FD)))
        return;
    /* Not to be parked with a descriptor in hand that a restart would replace. glibc cannot block that
     * signal. */
    uint64_t all = UINT64_MAX, before;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof(all));
    core_wake_sleepers();
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof(all));
}

void *belay_layer_alloc(size_t size)
{
    return pool_alloc(size);
}

void *belay_layer_alloc_or_break(size_t size)
{
    return core_alloc(size);
}

void belay_layer_free(void *memory, size_t size)
{
    pool_free(memory, size);
}

void *belay_layer_alloc_shared(size_t size)
{
    void *memory;
    struct reason ignored;
    return heap_alloc(size, &memory, &ignored) < 0 ? NULL : memory;
}

void belay_layer_free_shared(void *memory)
{
    heap_free(memory);
}

bool belay_layer_is_shared(const void *memory, size_t size)
{
    struct belay_buffer buffer = belay_bytes(memory, size);
    return arena_place_of(&buffer).arena != 0;
}

struct layer_memory belay_layer_name(const void *memory, size_t size)
{
    struct belay_buffer buffer = belay_bytes(memory, size);
    struct frame_place place = core.sequencer ? (struct frame_place){0} : arena_place_of(&buffer);
    return (struct layer_memory){.address = place.address, .arena = place.arena};
}

void *belay_layer_reach(uint32_t rank, struct layer_memory memory, size_t size)
{
    struct link *link = core.sequencer ? NULL : link_to(rank);
    return link ? link_reach(link, &(struct frame_place){.address = memory.address, .arena = memory.arena},
                             size)
                : NULL;
}

void belay_layer_copy(void *target, const void *source, size_t length)
{
    copy_bytes(target, source, length);
}

void belay_layer_copy_streaming(void *target, const void *source, size_t length)
{
    copy_streaming(target, source, length);
}

void belay_layer_copy_for(uint32_t rank, void *target, const void *source, size_t length)
{
    if (core.links[rank] && length >= HANDOVER_MIN)
        copy_handing_over(&core.links[rank]->handover, target, source, length);
    else
        copy_bytes(target, source, length);
}

bool belay_layer_is_near(uint32_t rank)
{
    const struct link *link = core.links[rank];
    return link && link->inbox && !link->path->is_remote && !core.sequencer;
}

struct layer_place belay_layer_place(void)
{
    return (struct layer_place){core.node, core.crowded, copy_kernel_is_slow()};
}
