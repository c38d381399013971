#include "libclient/ofi/operation.h"

#include <errno.h>
#include <stdlib.h>

#define BLOCK_OPERATIONS 128

struct operation *free_operations;

static struct block {
    struct block *next;
    struct operation operations[BLOCK_OPERATIONS];
} * blocks;

bool operations_grow(void)
{
    struct block *block = calloc(1, sizeof(*block));
    if (!block)
        return false;
    block->next = blocks;
    blocks = block;
    for (size_t i = BLOCK_OPERATIONS; i-- > 0;)
        operation_free(&block->operations[i]);
    return true;
}

struct operation *operation_find_receive(const struct endpoint *endpoint, const void *context)
{
    for (struct block *block = blocks; block; block = block->next)
        for (struct operation *operation = block->operations;
             operation < block->operations + BLOCK_OPERATIONS; operation++)
            if (operation->endpoint == endpoint && operation->context == context &&
                operation->flags & FI_RECV)
                return operation;
    return NULL;
}

int operation_error(const struct belay_status *status)
{
    struct reason why;
    fail(&why, 0, "rank %u has ended", belay_addr_rank(status->peer));
    if (status->error == -EHOSTDOWN)
        ofi_report(status->error, why.text);
    return status->error == -EMSGSIZE ? FI_ETRUNC : -status->error;
}
