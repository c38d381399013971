#include "libclient/core/interpose.h"

#include "libclient/core/layer_messages.h"

#include <string.h>

#define CALLS_BYTES offsetof(struct belay_interposer, enable)

struct belay_interposer interposed;

/* From the innermost on. The first is kept for the library's own. */
static struct {
    struct belay_interposer own, *next;
} stack[1 + BELAY_INTERPOSERS_MAX];
static unsigned depth = 1;

#define TELL_ALL(notice, ...)                                  \
    for (unsigned i = 0; core.is_interposed && i < depth; i++) \
        if (stack[i].own.notice)                               \
    stack[i].own.notice(__VA_ARGS__)

static void link_up(void)
{
    struct belay_interposer calls = {plain_send,         plain_inject,   plain_recv,
                                     plain_recv_claimed, plain_probe,    plain_start,
                                     plain_progress,     plain_peer_add, .peer_remove = plain_peer_remove};
    for (unsigned i = 0; i < depth; i++) {
        const struct belay_interposer *own = &stack[i].own;
        if (stack[i].next)
            memcpy(stack[i].next, &calls, CALLS_BYTES);
        calls.send = own->send ? own->send : calls.send;
        calls.inject = own->inject ? own->inject : calls.inject;
        calls.recv = own->recv ? own->recv : calls.recv;
        calls.recv_claimed = own->recv_claimed ? own->recv_claimed : calls.recv_claimed;
        calls.probe = own->probe ? own->probe : calls.probe;
        calls.start = own->start ? own->start : calls.start;
        calls.progress = own->progress ? own->progress : calls.progress;
        calls.peer_add = own->peer_add ? own->peer_add : calls.peer_add;
        calls.peer_remove = own->peer_remove ? own->peer_remove : calls.peer_remove;
    }
    interposed = calls;
    core.is_interposed = depth > 1 || stack[0].next;
    core.tells_done = false;
    for (unsigned i = 0; i < depth; i++)
        core.tells_done |= stack[i].own.done != NULL;
}

int belay_interpose(const struct belay_interposer *own, struct belay_interposer *next, size_t size)
{
    if (size < CALLS_BYTES || size > sizeof(*own))
        return fail(last_error(), -EINVAL, "the interposer is for another release than %s", RELEASE_VERSION);
    if (core.attached)
        return fail(last_error(), -EBUSY, "an interposer must be added before the first belay_open()");
    if (depth == ARRAY_LENGTH(stack))
        return fail(last_error(), -ENOSPC, "a process can have %d interposers", BELAY_INTERPOSERS_MAX);
    memcpy(&stack[depth].own, own, size);
    stack[depth++].next = next;
    link_up();
    return 0;
}

void interpose_innermost(const struct belay_interposer *own, struct belay_interposer *next)
{
    stack[0].own = own ? *own : (struct belay_interposer){0};
    stack[0].next = next;
    link_up();
}

void interposers_enable(void)
{
    TELL_ALL(enable, core.rank);
}

void interposers_dump(int fd)
{
    TELL_ALL(dump, fd);
}

void interposers_tell_done(const struct belay_request *request)
{
    TELL_ALL(done, request);
}

void belay_layer_tell_group(uint64_t id, const uint32_t *ranks, uint32_t count)
{
    TELL_ALL(group_add, id, ranks, count);
}

void belay_layer_tell_group_freed(uint64_t id)
{
    TELL_ALL(group_remove, id);
}

void belay_layer_tell_collective(const char *name, uint64_t group, const struct belay_request *request)
{
    TELL_ALL(collective, name, group, request);
}

#define CALL(name, ...) \
    (unlikely(core.is_interposed) ? interposed.name(__VA_ARGS__) : plain_##name(__VA_ARGS__))

int belay_send(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
               const struct belay_buffer *buffer, struct belay_request *request)
{
    return CALL(send, endpoint, envelope, buffer, request);
}

int belay_inject(struct belay_endpoint *endpoint, const struct belay_envelope *envelope, const void *bytes,
                 size_t length)
{
    return CALL(inject, endpoint, envelope, bytes, length);
}

int belay_recv(struct belay_endpoint *endpoint, const struct belay_selector *selector,
               const struct belay_buffer *buffer, struct belay_request *request)
{
    return CALL(recv, endpoint, selector, buffer, request);
}

int belay_recv_claimed(struct belay_message *message, const struct belay_buffer *buffer,
                       struct belay_request *request)
{
    return CALL(recv_claimed, message, buffer, request);
}

int belay_probe(struct belay_endpoint *endpoint, const struct belay_selector *selector,
                struct belay_status *status, struct belay_message **claim)
{
    return CALL(probe, endpoint, selector, status, claim);
}

int belay_start(struct belay_request *request)
{
    return CALL(start, request);
}

int belay_progress(struct belay_endpoint *endpoint)
{
    return CALL(progress, endpoint);
}

int belay_peer_add(struct belay_endpoint *endpoint, const struct belay_card *card, belay_addr_t *peer)
{
    return CALL(peer_add, endpoint, card, peer);
}

int belay_peer_remove(struct belay_endpoint *endpoint, belay_addr_t peer)
{
    return CALL(peer_remove, endpoint, peer);
}
