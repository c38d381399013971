/* From the caller's description to the algorithms' terms. */
#include "libclient/coll/algorithms.h"

static struct blocks blocks_of(const void *base, size_t length, struct belay_blocks varied, bool is_varied)
{
    return (struct blocks){(char *)base, length, is_varied ? varied : (struct belay_blocks){0}};
}

static void compile_movement(struct schedule *schedule, const struct company *company,
                             const struct belay_collective *call)
{
    const struct team *all = company->all;
    uint32_t kind = call->kind;
    bool is_varied = kind == BELAY_GATHERV || kind == BELAY_SCATTERV || kind == BELAY_ALLGATHERV ||
                     kind == BELAY_ALLTOALLV;
    bool is_in_place = call->send == BELAY_IN_PLACE;
    struct blocks out = blocks_of(call->send, call->count, call->send_blocks, is_varied);
    struct blocks in = blocks_of(call->receive, call->count, call->receive_blocks, is_varied);
    if (kind == BELAY_GATHER || kind == BELAY_GATHERV)
        compile_gather(schedule, all, call->root, is_in_place ? block_at(&in, all->me) : call->send,
                       call->count, &in, !is_varied);
    else if (kind == BELAY_SCATTER || kind == BELAY_SCATTERV)
        compile_scatter(schedule, all, call->root,
                        call->receive == BELAY_IN_PLACE ? block_at(&out, all->me) : call->receive,
                        call->count, &out, !is_varied);
    else if (kind == BELAY_ALLGATHER || kind == BELAY_ALLGATHERV)
        compile_allgather(schedule, company, is_in_place ? block_at(&in, all->me) : call->send, &in);
    else if (is_in_place)
        compile_alltoall_in_place(schedule, all, &in);
    else
        compile_alltoall(schedule, company, &out, &in);
}

static void compile_reduction(struct schedule *schedule, const struct company *company,
                              const struct belay_collective *call)
{
    struct operands operands = {call->send == BELAY_IN_PLACE ? call->receive : call->send, call->receive,
                                call->count * schedule->reducer.size};
    if (call->kind == BELAY_ALLREDUCE) {
        compile_allreduce(schedule, company, operands);
    } else if (call->kind == BELAY_REDUCE) {
        compile_reduce(schedule, company, call->root, operands);
    } else if (call->kind == BELAY_SCAN) {
        compile_scan(schedule, company->all, operands);
    } else if (call->kind == BELAY_EXSCAN) {
        compile_exscan(schedule, company->all, operands);
    } else {
        const size_t *counts = call->receive_blocks.lengths;
        operands.length = 0;
        for (uint32_t i = 0; i < company->all->size; i++)
            operands.length += (counts ? counts[i] : call->count) * schedule->reducer.size;
        compile_reduce_scatter(schedule, company, counts, operands);
    }
}

void compile(struct schedule *schedule, const struct company *company, const struct belay_collective *call)
{
    if (call->kind == BELAY_BARRIER)
        compile_barrier(schedule, company);
    else if (call->kind == BELAY_BCAST)
        compile_bcast(schedule, company, call->root, call->receive, call->count);
    else if (call->kind < BELAY_REDUCE)
        compile_movement(schedule, company, call);
    else
        compile_reduction(schedule, company, call);
}

/* The root sends to the first member on the other side, which passes it on. */
void compile_bridge_bcast(struct schedule *schedule, const struct team *local, const struct team *remote,
                          const struct belay_collective *call)
{
    if (call->root == BELAY_ROOT_HERE)
        schedule_send(schedule, remote->ranks[0], call->receive, call->count);
    if (call->root >= BELAY_ROOT_BESIDE)
        return;
    if (local->me == 0)
        schedule_receive(schedule, remote->ranks[call->root], call->receive, call->count);
    schedule_wait(schedule);
    struct layout apart;
    layout_assume_apart(&apart, local);
    compile_bcast(schedule, &(struct company){local, &apart}, 0, call->receive, call->count);
}
