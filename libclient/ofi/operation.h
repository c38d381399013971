/* Sends and receives under way. */
#pragma once

#include "libclient/ofi/ofi.h"

struct operation {
    struct belay_request request;
    struct endpoint *endpoint; /* NULL while it is free */
    void *context;
    uint64_t flags; /* of its completion, and FI_COMPLETION if it is to have one */
    char *bytes;    /* a receive's buffer, or what is left of it; an injected message's copy */
    size_t room;    /* the same, for FI_MULTI_RECV */
    union {
        struct operation *next_free;
        struct list link; /* for FI_MULTI_RECV */
        struct iovec pieces[PIECES_MAX];
    };
};

extern struct operation *free_operations __attribute__((visibility("hidden")));

bool operations_grow(void);
/* Of those under way, or NULL. It looks at them all. */
struct operation *operation_find_receive(const struct endpoint *endpoint, const void *context);

static ALWAYS_INLINE struct operation *operation_new(struct endpoint *endpoint, void *context, uint64_t flags,
                                                     void (*on_done)(struct belay_request *))
{
    if (unlikely(!free_operations) && !operations_grow())
        return NULL;
    struct operation *operation = free_operations;
    free_operations = operation->next_free;
    operation->request.on_done = on_done;
    operation->endpoint = endpoint;
    operation->context = context;
    operation->flags = flags;
    return operation;
}

static ALWAYS_INLINE void operation_free(struct operation *operation)
{
    operation->endpoint = NULL;
    operation->next_free = free_operations;
    free_operations = operation;
}

/* libfabric's caller may reuse its array of pieces at once, so the operation takes a copy. */
static ALWAYS_INLINE void operation_keep_pieces(struct operation *operation, struct belay_buffer *buffer)
{
    if (unlikely(buffer->iov_count > 0))
        buffer->base = memcpy(operation->pieces, buffer->base, buffer->iov_count * sizeof(struct iovec));
}

/* Takes what the call that started it has returned. */
static ALWAYS_INLINE ssize_t operation_started(struct operation *operation, int result)
{
    if (unlikely(result < 0)) {
        operation_free(operation);
        return ofi_report(result, belay_error());
    }
    if (result == BELAY_DONE)
        operation->request.on_done(&operation->request);
    return 0;
}

/* The positive error of libfabric's for one that failed. */
int operation_error(const struct belay_status *status);
