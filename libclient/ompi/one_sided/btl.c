/* mca_btl_belay: put, get and atomics for Open MPI's osc/rdma. It carries no messages, and counts on the PML
 * to have started libbelay and to drive its progress. */
#include <ompi_config.h>

#include <mpi.h>
#include <ompi/runtime/mpiruntime.h>
#include <opal/mca/btl/base/base.h>
#include <opal/mca/btl/btl.h>
#include <opal/util/proc.h>

#include "proto/base/clock.h"
#include "proto/base/list.h"

#include <belay/belay.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Its own, so that a put never waits behind messages. */
#define BTL_ENDPOINT (BELAY_ENDPOINTS_MAX - 2)
#define UNDER_WAY_MAX 256 /* osc/rdma then makes progress and tries again */
#define WAIT_FOR_THE_END (2 * SECOND)

/* Open MPI passes this to other ranks as bytes. */
struct mca_btl_base_registration_handle_t {
    belay_key_t key;
    uint64_t base;
};

/* How osc/rdma wants to hear that an operation is over. */
struct callback {
    mca_btl_base_rdma_completion_fn_t run;
    struct mca_btl_base_endpoint_t *peer;
    void *local;
    mca_btl_base_registration_handle_t *local_handle;
    void *context, *data;
};

struct operation {
    struct list link;
    struct belay_counter counter;
    struct callback callback;
    uint64_t old;
    size_t old_width; /* 0 if it is not wanted */
};

static mca_btl_base_module_t module;
static struct belay_endpoint *endpoint;
static opal_mutex_t lock = OPAL_MUTEX_STATIC_INIT;
static struct list under_way = {&under_way, &under_way};
static volatile int32_t under_way_count;

/* A BTL's endpoint is only ever passed back to it, so it is the rank, plus one. */
static struct belay_target target_of(const struct mca_btl_base_endpoint_t *peer, uint64_t address,
                                     const mca_btl_base_registration_handle_t *handle)
{
    return (struct belay_target){belay_addr((uint32_t)((uintptr_t)peer - 1), BTL_ENDPOINT), handle->key,
                                 address - handle->base};
}

/* osc/rdma would go on as if the operation had worked. If a rank has died, ckptd is about to say so. */
static void give_up(const struct operation *operation, int error)
{
    if (error == -EHOSTDOWN || error == -ECONNRESET)
        clock_nap(WAIT_FOR_THE_END);
    fprintf(stderr, "belay: rank %u: an access to a window of rank %lu failed: %s\n",
            belay_addr_rank(belay_self(endpoint)), (uintptr_t)operation->callback.peer - 1, strerror(-error));
    ompi_mpi_abort(NULL, MPI_ERR_OTHER);
}

static void finish(struct operation *operation)
{
    const struct callback *callback = &operation->callback;
    if (operation->counter.error < 0)
        give_up(operation, operation->counter.error);
    if (operation->old_width > 0)
        memcpy(callback->local, &operation->old, operation->old_width);
    if (callback->run)
        callback->run(&module, callback->peer, callback->local, callback->local_handle, callback->context,
                      callback->data, OPAL_SUCCESS);
    free(operation);
}

static struct operation *operation_new(struct callback callback)
{
    struct operation *operation = under_way_count < UNDER_WAY_MAX ? malloc(sizeof(*operation)) : NULL;
    if (operation)
        *operation = (struct operation){.callback = callback};
    return operation;
}

static int operation_started(struct operation *operation, int error)
{
    if (error < 0)
        give_up(operation, error);
    if (belay_counter_pending(&operation->counter) == 0) {
        finish(operation);
        return OPAL_SUCCESS;
    }
    OPAL_THREAD_LOCK(&lock);
    list_append(&under_way, &operation->link);
    under_way_count++;
    OPAL_THREAD_UNLOCK(&lock);
    return OPAL_SUCCESS;
}

static int progress(void)
{
    if (under_way_count == 0)
        return 0;
    struct list over = {&over, &over};
    int count = 0;
    OPAL_THREAD_LOCK(&lock);
    LIST_FOR_EACH (node, &under_way) {
        if (belay_counter_pending(&((struct operation *)node)->counter) == 0) {
            list_remove(node);
            list_append(&over, node);
            count++;
        }
    }
    under_way_count -= count;
    OPAL_THREAD_UNLOCK(&lock);
    LIST_FOR_EACH (node, &over)
        finish((struct operation *)node);
    return count;
}

/* Open MPI's signatures, from here on. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

static int put(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *peer, void *local,
               uint64_t address, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *handle, size_t length, int flags, int order,
               mca_btl_base_rdma_completion_fn_t run, void *context, void *data)
{
    struct operation *operation =
        operation_new((struct callback){run, peer, local, local_handle, context, data});
    struct belay_target target = target_of(peer, address, handle);
    return operation ? operation_started(operation,
                                         belay_put(endpoint, &target, local, length, &operation->counter))
                     : OPAL_ERR_OUT_OF_RESOURCE;
}

static int get(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *peer, void *local,
               uint64_t address, mca_btl_base_registration_handle_t *local_handle,
               mca_btl_base_registration_handle_t *handle, size_t length, int flags, int order,
               mca_btl_base_rdma_completion_fn_t run, void *context, void *data)
{
    struct operation *operation =
        operation_new((struct callback){run, peer, local, local_handle, context, data});
    struct belay_target target = target_of(peer, address, handle);
    return operation ? operation_started(operation,
                                         belay_get(endpoint, &target, local, length, &operation->counter))
                     : OPAL_ERR_OUT_OF_RESOURCE;
}

static int start_atomic(struct callback callback, struct belay_target target, struct belay_atomic atomic,
                        int flags)
{
    if (atomic.op > BELAY_ATOMIC_COMPARE_SWAP || flags & MCA_BTL_ATOMIC_FLAG_FLOAT)
        return OPAL_ERR_NOT_SUPPORTED;
    struct operation *operation = operation_new(callback);
    if (!operation)
        return OPAL_ERR_OUT_OF_RESOURCE;
    atomic.width = flags & MCA_BTL_ATOMIC_FLAG_32BIT ? 4 : 8;
    operation->old_width = callback.local ? atomic.width : 0;
    return operation_started(operation,
                             belay_atomic(endpoint, &target, &atomic, &operation->old, &operation->counter));
}

static uint32_t translate(mca_btl_base_atomic_op_t op)
{
    switch (op) {
    case MCA_BTL_ATOMIC_ADD:
        return BELAY_ATOMIC_ADD;
    case MCA_BTL_ATOMIC_AND:
        return BELAY_ATOMIC_AND;
    case MCA_BTL_ATOMIC_OR:
        return BELAY_ATOMIC_OR;
    case MCA_BTL_ATOMIC_XOR:
        return BELAY_ATOMIC_XOR;
    case MCA_BTL_ATOMIC_SWAP:
        return BELAY_ATOMIC_SWAP;
    default:
        return UINT32_MAX;
    }
}

static int fetch_and_op(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *peer, void *local,
                        uint64_t address, mca_btl_base_registration_handle_t *local_handle,
                        mca_btl_base_registration_handle_t *handle, mca_btl_base_atomic_op_t op,
                        uint64_t operand, int flags, int order, mca_btl_base_rdma_completion_fn_t run,
                        void *context, void *data)
{
    return start_atomic((struct callback){run, peer, local, local_handle, context, data},
                        target_of(peer, address, handle),
                        (struct belay_atomic){.op = translate(op), .operand = operand}, flags);
}

static int apply_op(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *peer, uint64_t address,
                    mca_btl_base_registration_handle_t *handle, mca_btl_base_atomic_op_t op, uint64_t operand,
                    int flags, int order, mca_btl_base_rdma_completion_fn_t run, void *context, void *data)
{
    return fetch_and_op(btl, peer, NULL, address, NULL, handle, op, operand, flags, order, run, context,
                        data);
}

static int compare_and_swap(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *peer, void *local,
                            uint64_t address, mca_btl_base_registration_handle_t *local_handle,
                            mca_btl_base_registration_handle_t *handle, uint64_t compare, uint64_t value,
                            int flags, int order, mca_btl_base_rdma_completion_fn_t run, void *context,
                            void *data)
{
    return start_atomic(
        (struct callback){run, peer, local, local_handle, context, data}, target_of(peer, address, handle),
        (struct belay_atomic){.op = BELAY_ATOMIC_COMPARE_SWAP, .operand = value, .compare = compare}, flags);
}

static mca_btl_base_registration_handle_t *register_memory(mca_btl_base_module_t *btl,
                                                           struct mca_btl_base_endpoint_t *peer, void *base,
                                                           size_t length, uint32_t flags)
{
    mca_btl_base_registration_handle_t *handle = malloc(sizeof(*handle));
    if (!handle || belay_register(endpoint, base, length, BELAY_READ | BELAY_WRITE, &handle->key) < 0) {
        free(handle);
        return NULL;
    }
    handle->base = (uintptr_t)base;
    return handle;
}

static int deregister_memory(mca_btl_base_module_t *btl, mca_btl_base_registration_handle_t *handle)
{
    belay_deregister(endpoint, handle->key);
    free(handle);
    return OPAL_SUCCESS;
}

static int add_procs(mca_btl_base_module_t *btl, size_t count, struct opal_proc_t **procs,
                     struct mca_btl_base_endpoint_t **peers, struct opal_bitmap_t *reachable)
{
    if (!endpoint && belay_open(BTL_ENDPOINT, 0, &endpoint) < 0) {
        fprintf(stderr, "belay: %s\n", belay_error());
        return OPAL_ERROR;
    }
    for (size_t i = 0; i < count; i++) {
        peers[i] = (struct mca_btl_base_endpoint_t *)((uintptr_t)procs[i]->proc_name.vpid + 1);
        if (reachable)
            opal_bitmap_set_bit(reachable, (int)i);
    }
    return OPAL_SUCCESS;
}

static int del_procs(mca_btl_base_module_t *btl, size_t count, struct opal_proc_t **procs,
                     struct mca_btl_base_endpoint_t **peers)
{
    return OPAL_SUCCESS;
}

static int finalize(mca_btl_base_module_t *btl)
{
    return OPAL_SUCCESS;
}

static mca_btl_base_module_t **init(int *count, bool progress_threads, bool mpi_threads)
{
    mca_btl_base_module_t **modules = malloc(sizeof(void *));
    *count = modules != NULL;
    if (modules)
        modules[0] = &module;
    return modules;
}

/* NOLINTEND(misc-unused-parameters) */

EXPORT mca_btl_base_component_t mca_btl_belay_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("belay")},
    .btl_init = init,
    .btl_progress = progress,
};

static mca_btl_base_module_t module = {
    .btl_component = &mca_btl_belay_component,
    .btl_latency = 1,
    .btl_bandwidth = 1,
    .btl_flags = MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS,
    .btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND |
                        MCA_BTL_ATOMIC_SUPPORTS_OR | MCA_BTL_ATOMIC_SUPPORTS_XOR |
                        MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_CSWAP |
                        MCA_BTL_ATOMIC_SUPPORTS_32BIT | MCA_BTL_ATOMIC_SUPPORTS_GLOB,
    .btl_registration_handle_size = sizeof(mca_btl_base_registration_handle_t),
    .btl_get_limit = SIZE_MAX,
    .btl_put_limit = SIZE_MAX,
    .btl_get_local_registration_threshold = SIZE_MAX,
    .btl_put_local_registration_threshold = SIZE_MAX,
    .btl_add_procs = add_procs,
    .btl_del_procs = del_procs,
    .btl_finalize = finalize,
    .btl_put = put,
    .btl_get = get,
    .btl_atomic_op = apply_op,
    .btl_atomic_fop = fetch_and_op,
    .btl_atomic_cswap = compare_and_swap,
    .btl_register_mem = register_memory,
    .btl_deregister_mem = deregister_memory,
};
