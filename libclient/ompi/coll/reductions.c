/* The entry points of the collectives that reduce. */
#include "libclient/ompi/coll/call.h"

struct reduction {
    const void *send;
    void *receive;
    int count;
    ompi_datatype_t *type;
    ompi_op_t *op;
};

/* `counts` is for MPI_Reduce_scatter. */
static ALWAYS_INLINE int submit(uint32_t kind, struct reduction given, const int *counts, int root,
                                const struct site *site)
{
    int me = ompi_comm_rank(site->comm), size = ompi_comm_size(site->comm);
    struct call call;
    call_init(&call, kind, root, (size_t)given.count);
    size_t inputs = (size_t)given.count * (kind == BELAY_REDUCE_SCATTER ? (size_t)size : 1);
    size_t outputs = (size_t)(counts ? counts[me] : given.count);
    if (counts)
        inputs = stage_counts(&call.send, counts, size, &call.collective.receive_blocks);
    unsigned layout = call_set_reduction(&call, given.op, given.type);
    call.collective.send = stage_open(&call.send, given.send, inputs, given.type, layout | STAGE_READ);
    bool is_in_place = given.send == MPI_IN_PLACE;
    if (kind != BELAY_REDUCE || me == root)
        call.collective.receive =
            stage_open(&call.receive, given.receive, is_in_place ? inputs : outputs, given.type,
                       layout | STAGE_WRITTEN | (is_in_place ? STAGE_READ : 0));
    call.receive.written = kind == BELAY_EXSCAN && me == 0 ? 0 : outputs;
    return call_submit(&call, site);
}

static int ireduce(const void *send, void *receive, int count, ompi_datatype_t *type, ompi_op_t *op, int root,
                   ompi_communicator_t *comm, ompi_request_t **request, mca_coll_base_module_t *module)
{
    return submit(BELAY_REDUCE, (struct reduction){send, receive, count, type, op}, NULL, root,
                  &(struct site){comm, request, module});
}

static int reduce(const void *send, void *receive, int count, ompi_datatype_t *type, ompi_op_t *op, int root,
                  ompi_communicator_t *comm, mca_coll_base_module_t *module)
{
    return ireduce(send, receive, count, type, op, root, comm, NULL, module);
}

static int ireduce_scatter(const void *send, void *receive, const int *counts, ompi_datatype_t *type,
                           ompi_op_t *op, ompi_communicator_t *comm, ompi_request_t **request,
                           mca_coll_base_module_t *module)
{
    return submit(BELAY_REDUCE_SCATTER, (struct reduction){send, receive, 0, type, op}, counts, 0,
                  &(struct site){comm, request, module});
}

static int reduce_scatter(const void *send, void *receive, const int *counts, ompi_datatype_t *type,
                          ompi_op_t *op, ompi_communicator_t *comm, mca_coll_base_module_t *module)
{
    return ireduce_scatter(send, receive, counts, type, op, comm, NULL, module);
}

/* Four collectives take the same arguments. */
#define BOTH_FORMS(name, kind)                                                                              \
    static int i##name(const void *send, void *receive, int count, ompi_datatype_t *type, ompi_op_t *op,    \
                       ompi_communicator_t *comm, ompi_request_t **request, mca_coll_base_module_t *module) \
    {                                                                                                       \
        return submit(kind, (struct reduction){send, receive, count, type, op}, NULL, 0,                    \
                      &(struct site){comm, request, module});                                               \
    }                                                                                                       \
    static int name(const void *send, void *receive, int count, ompi_datatype_t *type, ompi_op_t *op,       \
                    ompi_communicator_t *comm, mca_coll_base_module_t *module)                              \
    {                                                                                                       \
        return i##name(send, receive, count, type, op, comm, NULL, module);                                 \
    }

BOTH_FORMS(allreduce, BELAY_ALLREDUCE)
BOTH_FORMS(scan, BELAY_SCAN)
BOTH_FORMS(exscan, BELAY_EXSCAN)
BOTH_FORMS(reduce_scatter_block, BELAY_REDUCE_SCATTER)

void module_serve_reductions(mca_coll_base_module_t *module)
{
    module->coll_reduce = reduce;
    module->coll_ireduce = ireduce;
    module->coll_allreduce = allreduce;
    module->coll_iallreduce = iallreduce;
    module->coll_scan = scan;
    module->coll_iscan = iscan;
    module->coll_exscan = exscan;
    module->coll_iexscan = iexscan;
    module->coll_reduce_scatter = reduce_scatter;
    module->coll_ireduce_scatter = ireduce_scatter;
    module->coll_reduce_scatter_block = reduce_scatter_block;
    module->coll_ireduce_scatter_block = ireduce_scatter_block;
}
