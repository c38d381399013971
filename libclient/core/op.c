#include "libclient/core/op.h"

#include "libclient/core/receive.h"
#include "libclient/core/rma.h"
#include "libclient/core/send.h"
#include "libclient/core/staging.h"

void op_finish(struct op *op, int error)
{
    if (op->cookie != 0) {
        map_remove(&op->peer->awaited, op->cookie);
        error = op->copy_error < 0 ? op->copy_error : error;
        if (op->window)
            staging_give_back(op->window);
    }
    op->cookie = 0;
    if (op->kind == OP_DESCRIPTOR)
        descriptor_release(op);
    else if (op->kind >= OP_PUT)
        rma_release(op, error);
    else
        op_finish_simply(op, error);
    core_stir();
}

bool op_await(struct op *op)
{
    struct peer *peer = op->peer;
    do
        peer->last_cookie++;
    while (peer->last_cookie == 0 || op_awaiting(peer, peer->last_cookie));
    if (map_add(&peer->awaited, peer->last_cookie, op) < 0) {
        core_break(-ENOMEM, "out of memory");
        return false;
    }
    op->cookie = peer->last_cookie;
    op->copy_error = 0;
    op->window = NULL;
    op_set_state(op, OP_AWAITING);
    return true;
}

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
    } else if (op_state(op) == OP_QUEUED) {
        list_remove(op_link(op));
        op_finish(op, -ECANCELED);
    } else {
        error = fail(last_error(), -EALREADY, "it is too late to cancel the request");
    }
    return gate_leave(error);
}
