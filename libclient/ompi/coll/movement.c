/* The entry points of the collectives that only move data. */
#include "libclient/ompi/coll/call.h"

/* A buffer with `count` elements in each block. */
struct regular {
    const void *buffer;
    int count;
    ompi_datatype_t *type;
};

static size_t block_bytes(struct regular side)
{
    return side.buffer == MPI_IN_PLACE ? 0 : (size_t)side.count * side.type->super.size;
}

static void *open_regular(struct stage *stage, struct regular side, int blocks, unsigned use)
{
    return stage_open(stage, side.buffer, (size_t)side.count * (size_t)blocks, side.type, use);
}

static unsigned receive_use(const void *send)
{
    return send == BELAY_IN_PLACE ? STAGE_READ | STAGE_WRITTEN : STAGE_WRITTEN;
}

static int ibarrier(ompi_communicator_t *comm, ompi_request_t **request, mca_coll_base_module_t *module)
{
    struct call call;
    call_init(&call, BELAY_BARRIER, 0, 0);
    return call_submit(&call, &(struct site){comm, request, module});
}

static int barrier(ompi_communicator_t *comm, mca_coll_base_module_t *module)
{
    return ibarrier(comm, NULL, module);
}

static int ibcast(void *buffer, int count, ompi_datatype_t *type, int root, ompi_communicator_t *comm,
                  ompi_request_t **request, mca_coll_base_module_t *module)
{
    struct call call;
    call_init(&call, BELAY_BCAST, root == MPI_ROOT ? (int)BELAY_ROOT_HERE : root, 0);
    bool sends = root == (OMPI_COMM_IS_INTER(comm) ? MPI_ROOT : ompi_comm_rank(comm));
    if (root == MPI_PROC_NULL) {
        call.collective.root = BELAY_ROOT_BESIDE;
    } else {
        call.collective.count = (size_t)count * type->super.size;
        call.collective.receive =
            stage_open(&call.receive, buffer, (size_t)count, type, sends ? STAGE_READ : STAGE_WRITTEN);
    }
    return call_submit(&call, &(struct site){comm, request, module});
}

static int bcast(void *buffer, int count, ompi_datatype_t *type, int root, ompi_communicator_t *comm,
                 mca_coll_base_module_t *module)
{
    return ibcast(buffer, count, type, root, comm, NULL, module);
}

/* The library has one length for a rank's own block, where MPI has one on each side. Programs get that
 * wrong, and pass if the block fits: then Open MPI copies it, and the rest is done in place. */
static int copy_own_block(struct regular *out, struct regular *in, ptrdiff_t first_element, bool is_scatter)
{
    if (likely(out->buffer == MPI_IN_PLACE || in->buffer == MPI_IN_PLACE ||
               block_bytes(*out) == block_bytes(*in)))
        return MPI_SUCCESS;
    const char *from = (const char *)out->buffer + (is_scatter ? first_element * type_extent(out->type) : 0);
    char *to = (char *)in->buffer + (is_scatter ? 0 : first_element * type_extent(in->type));
    (is_scatter ? in : out)->buffer = MPI_IN_PLACE;
    return ompi_datatype_sndrcv(from, out->count, out->type, to, in->count, in->type);
}

static ALWAYS_INLINE int submit_regular(uint32_t kind, struct regular out, struct regular in, int root,
                                        const struct site *site)
{
    int me = ompi_comm_rank(site->comm), size = ompi_comm_size(site->comm);
    bool is_scatter = kind == BELAY_SCATTER;
    bool sends = !is_scatter || me == root, receives = kind != BELAY_GATHER || me == root;
    int error = MPI_SUCCESS;
    if (kind == BELAY_ALLTOALL && out.buffer != MPI_IN_PLACE && block_bytes(out) != block_bytes(in))
        error = MPI_ERR_TRUNCATE;
    else if (sends && receives)
        error = copy_own_block(&out, &in, (ptrdiff_t)me * (is_scatter ? out : in).count, is_scatter);
    if (error != MPI_SUCCESS)
        return error;
    struct call call;
    call_init(&call, kind, root, block_bytes(sends && out.buffer != MPI_IN_PLACE ? out : in));
    if (sends)
        call.collective.send =
            open_regular(&call.send, out, is_scatter || kind == BELAY_ALLTOALL ? size : 1, STAGE_READ);
    if (receives)
        call.collective.receive =
            open_regular(&call.receive, in, is_scatter ? 1 : size, receive_use(call.collective.send));
    return call_submit(&call, site);
}

static int submit_gatherv(uint32_t kind, struct regular out, struct mpi_blocks in, int root,
                          const struct site *site)
{
    int me = ompi_comm_rank(site->comm);
    struct call call;
    call_init(&call, kind, root, 0);
    if (kind == BELAY_ALLGATHERV || me == root) {
        int error = copy_own_block(&out, &(struct regular){in.buffer, in.counts[me], in.type},
                                   in.displacements[me], false);
        if (error != MPI_SUCCESS)
            return error;
        call.collective.receive = stage_open_blocks(
            &call.receive, in, ompi_comm_size(site->comm),
            STAGE_WRITTEN | (out.buffer == MPI_IN_PLACE ? STAGE_READ : 0), &call.collective.receive_blocks);
    }
    call.collective.count = block_bytes(out);
    call.collective.send = open_regular(&call.send, out, 1, STAGE_READ);
    return call_submit(&call, site);
}

static int igather(const void *send, int send_count, ompi_datatype_t *send_type, void *receive,
                   int receive_count, ompi_datatype_t *receive_type, int root, ompi_communicator_t *comm,
                   ompi_request_t **request, mca_coll_base_module_t *module)
{
    return submit_regular(BELAY_GATHER, (struct regular){send, send_count, send_type},
                          (struct regular){receive, receive_count, receive_type}, root,
                          &(struct site){comm, request, module});
}

static int gather(const void *send, int send_count, ompi_datatype_t *send_type, void *receive,
                  int receive_count, ompi_datatype_t *receive_type, int root, ompi_communicator_t *comm,
                  mca_coll_base_module_t *module)
{
    return igather(send, send_count, send_type, receive, receive_count, receive_type, root, comm, NULL,
                   module);
}

static int iscatter(const void *send, int send_count, ompi_datatype_t *send_type, void *receive,
                    int receive_count, ompi_datatype_t *receive_type, int root, ompi_communicator_t *comm,
                    ompi_request_t **request, mca_coll_base_module_t *module)
{
    return submit_regular(BELAY_SCATTER, (struct regular){send, send_count, send_type},
                          (struct regular){receive, receive_count, receive_type}, root,
                          &(struct site){comm, request, module});
}

static int scatter(const void *send, int send_count, ompi_datatype_t *send_type, void *receive,
                   int receive_count, ompi_datatype_t *receive_type, int root, ompi_communicator_t *comm,
                   mca_coll_base_module_t *module)
{
    return iscatter(send, send_count, send_type, receive, receive_count, receive_type, root, comm, NULL,
                    module);
}

static int iallgather(const void *send, int send_count, ompi_datatype_t *send_type, void *receive,
                      int receive_count, ompi_datatype_t *receive_type, ompi_communicator_t *comm,
                      ompi_request_t **request, mca_coll_base_module_t *module)
{
    return submit_regular(BELAY_ALLGATHER, (struct regular){send, send_count, send_type},
                          (struct regular){receive, receive_count, receive_type}, 0,
                          &(struct site){comm, request, module});
}

static int allgather(const void *send, int send_count, ompi_datatype_t *send_type, void *receive,
                     int receive_count, ompi_datatype_t *receive_type, ompi_communicator_t *comm,
                     mca_coll_base_module_t *module)
{
    return iallgather(send, send_count, send_type, receive, receive_count, receive_type, comm, NULL, module);
}

static int ialltoall(const void *send, int send_count, ompi_datatype_t *send_type, void *receive,
                     int receive_count, ompi_datatype_t *receive_type, ompi_communicator_t *comm,
                     ompi_request_t **request, mca_coll_base_module_t *module)
{
    return submit_regular(BELAY_ALLTOALL, (struct regular){send, send_count, send_type},
                          (struct regular){receive, receive_count, receive_type}, 0,
                          &(struct site){comm, request, module});
}

static int alltoall(const void *send, int send_count, ompi_datatype_t *send_type, void *receive,
                    int receive_count, ompi_datatype_t *receive_type, ompi_communicator_t *comm,
                    mca_coll_base_module_t *module)
{
    return ialltoall(send, send_count, send_type, receive, receive_count, receive_type, comm, NULL, module);
}

static int igatherv(const void *send, int send_count, ompi_datatype_t *send_type, void *receive,
                    const int *receive_counts, const int *receive_displacements,
                    ompi_datatype_t *receive_type, int root, ompi_communicator_t *comm,
                    ompi_request_t **request, mca_coll_base_module_t *module)
{
    return submit_gatherv(BELAY_GATHERV, (struct regular){send, send_count, send_type},
                          (struct mpi_blocks){receive, receive_counts, receive_displacements, receive_type},
                          root, &(struct site){comm, request, module});
}

static int gatherv(const void *send, int send_count, ompi_datatype_t *send_type, void *receive,
                   const int *receive_counts, const int *receive_displacements, ompi_datatype_t *receive_type,
                   int root, ompi_communicator_t *comm, mca_coll_base_module_t *module)
{
    return igatherv(send, send_count, send_type, receive, receive_counts, receive_displacements, receive_type,
                    root, comm, NULL, module);
}

static int iallgatherv(const void *send, int send_count, ompi_datatype_t *send_type, void *receive,
                       const int *receive_counts, const int *receive_displacements,
                       ompi_datatype_t *receive_type, ompi_communicator_t *comm, ompi_request_t **request,
                       mca_coll_base_module_t *module)
{
    return submit_gatherv(BELAY_ALLGATHERV, (struct regular){send, send_count, send_type},
                          (struct mpi_blocks){receive, receive_counts, receive_displacements, receive_type},
                          0, &(struct site){comm, request, module});
}

static int allgatherv(const void *send, int send_count, ompi_datatype_t *send_type, void *receive,
                      const int *receive_counts, const int *receive_displacements,
                      ompi_datatype_t *receive_type, ompi_communicator_t *comm,
                      mca_coll_base_module_t *module)
{
    return iallgatherv(send, send_count, send_type, receive, receive_counts, receive_displacements,
                       receive_type, comm, NULL, module);
}

static int iscatterv(const void *send, const int *send_counts, const int *send_displacements,
                     ompi_datatype_t *send_type, void *receive, int receive_count,
                     ompi_datatype_t *receive_type, int root, ompi_communicator_t *comm,
                     ompi_request_t **request, mca_coll_base_module_t *module)
{
    struct regular in = {receive, receive_count, receive_type};
    struct call call;
    call_init(&call, BELAY_SCATTERV, root, block_bytes(in));
    if (ompi_comm_rank(comm) == root)
        call.collective.send = stage_open_blocks(
            &call.send, (struct mpi_blocks){send, send_counts, send_displacements, send_type},
            ompi_comm_size(comm), STAGE_READ, &call.collective.send_blocks);
    call.collective.receive = open_regular(&call.receive, in, 1, STAGE_WRITTEN);
    return call_submit(&call, &(struct site){comm, request, module});
}

static int scatterv(const void *send, const int *send_counts, const int *send_displacements,
                    ompi_datatype_t *send_type, void *receive, int receive_count,
                    ompi_datatype_t *receive_type, int root, ompi_communicator_t *comm,
                    mca_coll_base_module_t *module)
{
    return iscatterv(send, send_counts, send_displacements, send_type, receive, receive_count, receive_type,
                     root, comm, NULL, module);
}

static int ialltoallv(const void *send, const int *send_counts, const int *send_displacements,
                      ompi_datatype_t *send_type, void *receive, const int *receive_counts,
                      const int *receive_displacements, ompi_datatype_t *receive_type,
                      ompi_communicator_t *comm, ompi_request_t **request, mca_coll_base_module_t *module)
{
    struct call call;
    call_init(&call, BELAY_ALLTOALLV, 0, 0);
    call.collective.send =
        stage_open_blocks(&call.send, (struct mpi_blocks){send, send_counts, send_displacements, send_type},
                          ompi_comm_size(comm), STAGE_READ, &call.collective.send_blocks);
    call.collective.receive = stage_open_blocks(
        &call.receive, (struct mpi_blocks){receive, receive_counts, receive_displacements, receive_type},
        ompi_comm_size(comm), receive_use(call.collective.send), &call.collective.receive_blocks);
    return call_submit(&call, &(struct site){comm, request, module});
}

static int alltoallv(const void *send, const int *send_counts, const int *send_displacements,
                     ompi_datatype_t *send_type, void *receive, const int *receive_counts,
                     const int *receive_displacements, ompi_datatype_t *receive_type,
                     ompi_communicator_t *comm, mca_coll_base_module_t *module)
{
    return ialltoallv(send, send_counts, send_displacements, send_type, receive, receive_counts,
                      receive_displacements, receive_type, comm, NULL, module);
}

void module_serve_movement(mca_coll_base_module_t *module, bool is_between_groups)
{
    module->coll_bcast = bcast;
    module->coll_ibcast = ibcast;
    if (is_between_groups)
        return;
    module->coll_barrier = barrier;
    module->coll_ibarrier = ibarrier;
    module->coll_gather = gather;
    module->coll_igather = igather;
    module->coll_gatherv = gatherv;
    module->coll_igatherv = igatherv;
    module->coll_scatter = scatter;
    module->coll_iscatter = iscatter;
    module->coll_scatterv = scatterv;
    module->coll_iscatterv = iscatterv;
    module->coll_allgather = allgather;
    module->coll_iallgather = iallgather;
    module->coll_allgatherv = allgatherv;
    module->coll_iallgatherv = iallgatherv;
    module->coll_alltoall = alltoall;
    module->coll_ialltoall = ialltoall;
    module->coll_alltoallv = alltoallv;
    module->coll_ialltoallv = ialltoallv;
}
