#include "libclient/ofi/multi_receive.h"

#include <errno.h>

#define ALIGNMENT 8

static struct operation *first_of(const struct endpoint *endpoint)
{
    return list_is_empty(&endpoint->multi_buffers)
               ? NULL
               : CONTAINER_OF(endpoint->multi_buffers.next, struct operation, link);
}

static void report(struct operation *buffer, const struct belay_status *status)
{
    struct endpoint *endpoint = buffer->endpoint;
    int error = status->error == 0 ? 0 : operation_error(status);
    size_t used = min_u64(round_up(status->length, ALIGNMENT), buffer->room);
    bool is_spent = (error != 0 && error != FI_ETRUNC) || buffer->room - used < endpoint->multi_min;
    if (!endpoint->is_closed) {
        uint64_t flags = FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA | (is_spent ? FI_MULTI_RECV : 0);
        *queue_add(endpoint->receive.queue) =
            (struct completion){{buffer->context, flags, status->length, buffer->bytes, status->data, 0},
                                status->sent_length - status->length,
                                error};
        counter_add(endpoint->receive.counter, error);
    }
    buffer->bytes += used;
    buffer->room -= used;
    if (is_spent) {
        list_remove(&buffer->link);
        operation_free(buffer);
    }
}

void multi_start(struct endpoint *endpoint)
{
    for (struct operation *buffer; endpoint->untagged && (buffer = first_of(endpoint));
         report(buffer, &buffer->request.status)) {
        struct belay_buffer rest = belay_bytes(buffer->bytes, buffer->room);
        if (belay_recv(endpoint->untagged, &(struct belay_selector){.source = BELAY_ANY_SOURCE}, &rest,
                       &buffer->request) == 0)
            return;
    }
}

static void on_received(struct belay_request *request)
{
    struct endpoint *endpoint = ((struct operation *)request)->endpoint;
    report((struct operation *)request, &request->status);
    multi_start(endpoint);
}

ssize_t multi_add(struct endpoint *endpoint, void *bytes, size_t length, void *context)
{
    struct operation *buffer = operation_new(endpoint, context, FI_RECV | FI_MULTI_RECV, on_received);
    if (!buffer)
        return -FI_ENOMEM;
    buffer->bytes = bytes;
    buffer->room = length;
    list_append(&endpoint->multi_buffers, &buffer->link);
    if (first_of(endpoint) == buffer)
        multi_start(endpoint);
    return 0;
}

static bool is_posted(const struct operation *buffer)
{
    return buffer->endpoint->untagged && first_of(buffer->endpoint) == buffer;
}

void multi_cancel(struct operation *buffer)
{
    if (is_posted(buffer))
        belay_cancel(&buffer->request);
    else
        report(buffer, &(struct belay_status){.error = -ECANCELED});
}

void multi_drop_waiting(struct endpoint *endpoint)
{
    LIST_FOR_EACH (node, &endpoint->multi_buffers)
        if (!is_posted(CONTAINER_OF(node, struct operation, link)))
            multi_cancel(CONTAINER_OF(node, struct operation, link));
}
