/* Accumulations. Each is whole before it returns, which gives MPI's ordering, and holds its target's lock,
 * which gives atomicity among all operations and types. */
#include "libclient/ompi/osc/window.h"

#include <ompi/request/request.h>
#include <opal/runtime/opal_progress.h>

#include <stdlib.h>
#include <string.h>

#define LOCK offsetof(struct window_locks, accumulation)
/* Up to this, the get goes with the try for the lock, and is wasted if that fails. */
#define HOPEFUL_BYTES 1024

struct accumulation {
    struct window *window;
    int rank;
    struct layout range;
    struct layout old; /* as an array of the range's predefined type */
    struct belay_counter counter;
};

static int read_old(struct accumulation *accumulation)
{
    return osc_transfer(accumulation->window, accumulation->rank, false, accumulation->old,
                        accumulation->range, &accumulation->counter);
}

/* What one endpoint asks of another is begun in order, so the get sees all that the lock's last holder wrote.
 */
static int lock_and_read(struct accumulation *accumulation, bool reads)
{
    bool is_hopeful =
        reads && (size_t)accumulation->old.count * accumulation->old.type->super.size <= HOPEFUL_BYTES;
    struct belay_atomic take = {.op = BELAY_ATOMIC_SWAP, .operand = 1};
    for (;; opal_progress()) {
        uint64_t was_held = 1;
        int error = osc_atomic(accumulation->window, accumulation->rank, LOCK, take, &was_held,
                               &accumulation->counter);
        if (error == MPI_SUCCESS && is_hopeful)
            error = read_old(accumulation);
        if (error != MPI_SUCCESS || (error = osc_settle(&accumulation->counter)) != MPI_SUCCESS)
            return error;
        if (was_held)
            continue;
        error = reads && !is_hopeful ? read_old(accumulation) : MPI_SUCCESS;
        return error != MPI_SUCCESS ? error : osc_settle(&accumulation->counter);
    }
}

/* An atomic never passes a put from the same endpoint. */
static int write_and_unlock(struct accumulation *accumulation, const struct layout *value)
{
    struct window *window = accumulation->window;
    int error = value ? osc_transfer(window, accumulation->rank, true, *value, accumulation->range,
                                     &accumulation->counter)
                      : MPI_SUCCESS;
    if (error == MPI_SUCCESS)
        error = osc_atomic(window, accumulation->rank, LOCK, (struct belay_atomic){.op = BELAY_ATOMIC_SWAP},
                           NULL, &accumulation->counter);
    return error != MPI_SUCCESS ? error : osc_settle(&accumulation->counter);
}

static int copy(struct layout to, struct layout from)
{
    return ompi_datatype_sndrcv(from.base, from.count, from.type, (void *)to.base, to.count, to.type);
}

/* `spare` is an array like `old`. `result` has no type if it is not wanted. */
static int apply(struct accumulation *accumulation, struct layout origin, struct layout result,
                 struct ompi_op_t *op, struct layout spare)
{
    const struct layout *old = &accumulation->old;
    bool reduces = op != MPI_NO_OP && op != MPI_REPLACE;
    int error = MPI_SUCCESS;
    if (reduces && origin.type != old->type) {
        error = copy(spare, origin);
        origin = spare;
    }
    if (error != MPI_SUCCESS || (error = lock_and_read(accumulation, reduces || result.type)) != MPI_SUCCESS)
        return error;
    int local_error = result.type ? copy(result, *old) : MPI_SUCCESS;
    if (reduces && local_error == MPI_SUCCESS)
        local_error =
            PMPI_Reduce_local(origin.base, (void *)old->base,
                              (int)min_u64((uint64_t)origin.count, (uint64_t)old->count), old->type, op);
    error = write_and_unlock(accumulation, reduces ? old : op == MPI_REPLACE ? &origin : NULL);
    return error != MPI_SUCCESS ? error : local_error;
}

static int accumulate_into(struct layout origin, struct layout result, int rank, ptrdiff_t displacement,
                           int count, ompi_datatype_t *type, struct ompi_op_t *op, ompi_win_t *handle)
{
    struct accumulation accumulation = {.window = window_of(handle), .rank = rank};
    int error = osc_locate(accumulation.window, rank, displacement, count, type, &accumulation.range);
    if (error != MPI_SUCCESS || count == 0 || type->super.size == 0)
        return error;
    ompi_datatype_t *element = ompi_datatype_get_single_predefined_type_from_args(type);
    uint64_t elements = element ? (uint64_t)count * type->super.size / element->super.size : UINT64_MAX;
    if (elements > INT_MAX)
        return element ? MPI_ERR_COUNT : MPI_ERR_TYPE;
    size_t bytes = elements * (size_t)(element->super.ub - element->super.lb);
    char *arrays = malloc(2 * bytes);
    if (!arrays)
        return MPI_ERR_NO_MEM;
    accumulation.old = (struct layout){arrays, (int)elements, element};
    error = apply(&accumulation, origin, result, op, (struct layout){arrays + bytes, (int)elements, element});
    free(arrays);
    return error;
}

static int accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                      ptrdiff_t displacement, int count, ompi_datatype_t *type, struct ompi_op_t *op,
                      ompi_win_t *handle)
{
    return accumulate_into((struct layout){origin, origin_count, origin_type}, (struct layout){0}, rank,
                           displacement, count, type, op, handle);
}

static int get_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, void *result,
                          int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t displacement,
                          int count, ompi_datatype_t *type, struct ompi_op_t *op, ompi_win_t *handle)
{
    return accumulate_into((struct layout){origin, origin_count, origin_type},
                           (struct layout){result, result_count, result_type}, rank, displacement, count,
                           type, op, handle);
}

static int fetch_and_op(const void *origin, void *result, ompi_datatype_t *type, int rank,
                        ptrdiff_t displacement, struct ompi_op_t *op, ompi_win_t *handle)
{
    return get_accumulate(origin, 1, type, result, 1, type, rank, displacement, 1, type, op, handle);
}

static int compare_and_swap(const void *origin, const void *compare, void *result, ompi_datatype_t *type,
                            int rank, ptrdiff_t displacement, ompi_win_t *handle)
{
    max_align_t old;
    struct accumulation accumulation = {.window = window_of(handle), .rank = rank, .old = {&old, 1, type}};
    int error = type->super.size > sizeof(old)
                    ? MPI_ERR_TYPE
                    : osc_locate(accumulation.window, rank, displacement, 1, type, &accumulation.range);
    if (error != MPI_SUCCESS || (error = lock_and_read(&accumulation, true)) != MPI_SUCCESS)
        return error;
    bool is_equal = memcmp(&old, compare, type->super.size) == 0;
    error = write_and_unlock(&accumulation, is_equal ? &(struct layout){origin, 1, type} : NULL);
    memcpy(result, &old, type->super.size);
    return error;
}

static int raccumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, int rank,
                       ptrdiff_t displacement, int count, ompi_datatype_t *type, struct ompi_op_t *op,
                       ompi_win_t *handle, ompi_request_t **request)
{
    *request = &ompi_request_empty;
    return accumulate(origin, origin_count, origin_type, rank, displacement, count, type, op, handle);
}

static int rget_accumulate(const void *origin, int origin_count, ompi_datatype_t *origin_type, void *result,
                           int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t displacement,
                           int count, ompi_datatype_t *type, struct ompi_op_t *op, ompi_win_t *handle,
                           ompi_request_t **request)
{
    *request = &ompi_request_empty;
    return get_accumulate(origin, origin_count, origin_type, result, result_count, result_type, rank,
                          displacement, count, type, op, handle);
}

void osc_add_accumulations(ompi_osc_base_module_t *module)
{
    module->osc_accumulate = accumulate;
    module->osc_get_accumulate = get_accumulate;
    module->osc_fetch_and_op = fetch_and_op;
    module->osc_compare_and_swap = compare_and_swap;
    module->osc_raccumulate = raccumulate;
    module->osc_rget_accumulate = rget_accumulate;
}
