/* The application's calls on any request. */
#include "libclient/core/adapter.h"
#include "libclient/core/receive.h"
#include "libclient/core/send.h"

#include <errno.h>

_Static_assert(offsetof(struct belay_request, internal) + offsetof(struct op, state) ==
                       ADAPTER_STATE_OFFSET &&
                   OP_DONE == 0,
               "");

int belay_is_done(const struct belay_request *request)
{
    return atomic_load_explicit(&((const struct op *)request->internal)->state, memory_order_acquire) ==
           OP_DONE;
}

int plain_start(struct belay_request *request)
{
    int error = gate_enter();
    if (error < 0)
        return error;
    struct op *op = op_of(request);
    if (op_state(op) != OP_DONE)
        return gate_leave(fail(last_error(), -EBUSY, "the request is still under way"));
    if (op->kind == OP_RECEIVE)
        return gate_leave(receive_start(op));
    if (op->kind == OP_SEND)
        return gate_leave(send_start(op));
    return gate_leave(fail(last_error(), -EINVAL, "only a send or a receive can be started again"));
}

int belay_cancel(struct belay_request *request)
{
    int error = gate_enter();
    if (error < 0)
        return error;
    struct op *op = op_of(request);
    if (op_state(op) == OP_POSTED) {
        receive_withdraw(op, -ECANCELED);
    } else if (op_state(op) == OP_QUEUED && !send_has_begun(op)) {
        list_remove(op_link(op));
        op_finish(op, -ECANCELED);
    } else {
        error = fail(last_error(), -EALREADY, "it is too late to cancel the request");
    }
    return gate_leave(error);
}
