/* MPI's operations and types as Belay's. What has no kernel is applied by Open MPI, as a user's function. */
#include "libclient/ompi/coll/call.h"

#include <stdlib.h>

/* The tables hold one more than the value, and 0 for none. */
#define OP(theirs, ours) [OMPI_OP_BASE_FORTRAN_##theirs] = (BELAY_##ours + 1)
#define TYPE(theirs, ours) [OMPI_OP_BASE_TYPE_##theirs] = (BELAY_##ours + 1)

static const uint8_t ops[OMPI_OP_BASE_FORTRAN_OP_MAX] = {
    OP(MAX, MAX),
    OP(MIN, MIN),
    OP(SUM, SUM),
    OP(PROD, PRODUCT),
    OP(LAND, LOGICAL_AND),
    OP(LOR, LOGICAL_OR),
    OP(LXOR, LOGICAL_XOR),
    OP(BAND, BIT_AND),
    OP(BOR, BIT_OR),
    OP(BXOR, BIT_XOR),
    OP(MAXLOC, MAX_LOCATION),
    OP(MINLOC, MIN_LOCATION),
};

_Static_assert(OMPI_SIZEOF_FORTRAN_INTEGER == 4 && OMPI_SIZEOF_FORTRAN_REAL == 4 &&
                   OMPI_SIZEOF_FORTRAN_DOUBLE_PRECISION == 8 && OMPI_SIZEOF_FORTRAN_LOGICAL == 4,
               "Fortran's default kinds");

static const uint8_t types[OMPI_OP_BASE_TYPE_MAX] = {
    TYPE(INT8_T, INT8),
    TYPE(INT16_T, INT16),
    TYPE(INT32_T, INT32),
    TYPE(INT64_T, INT64),
    TYPE(UINT8_T, UINT8),
    TYPE(UINT16_T, UINT16),
    TYPE(UINT32_T, UINT32),
    TYPE(UINT64_T, UINT64),
    TYPE(LONG, INT64),
    TYPE(UNSIGNED_LONG, UINT64),
    TYPE(BYTE, UINT8),
    TYPE(BOOL, UINT8),
    TYPE(INTEGER, INT32),
#if OMPI_FORTRAN_VALUE_TRUE == 1
    TYPE(LOGICAL, INT32),
#endif
    TYPE(FLOAT, FLOAT),
    TYPE(DOUBLE, DOUBLE),
    TYPE(LONG_DOUBLE, LONG_DOUBLE),
    TYPE(REAL, FLOAT),
    TYPE(DOUBLE_PRECISION, DOUBLE),
    TYPE(C_FLOAT_COMPLEX, FLOAT_COMPLEX),
    TYPE(C_DOUBLE_COMPLEX, DOUBLE_COMPLEX),
    TYPE(C_LONG_DOUBLE_COMPLEX, LONG_DOUBLE_COMPLEX),
    TYPE(SHORT_INT, SHORT_INT),
    TYPE(2INT, INT_INT),
    TYPE(2INTEGER, INT_INT),
    TYPE(LONG_INT, LONG_INT),
    TYPE(FLOAT_INT, FLOAT_INT),
    TYPE(DOUBLE_INT, DOUBLE_INT),
    TYPE(LONG_DOUBLE_INT, LONG_DOUBLE_INT),
    TYPE(2REAL, FLOAT_FLOAT),
    TYPE(2DOUBLE_PRECISION, DOUBLE_DOUBLE),
};

static bool find_kernel(const ompi_op_t *op, const ompi_datatype_t *type, struct belay_reduction *reduction)
{
    if (!(op->o_flags & OMPI_OP_FLAGS_INTRINSIC) || !ompi_datatype_is_predefined(type))
        return false;
    /* Open MPI takes offsets to be unsigned. */
    int theirs = type == MPI_OFFSET ? OMPI_OP_BASE_TYPE_INT64_T : ompi_op_ddt_map[type->id];
    if (theirs < 0 || types[theirs] == 0 || ops[op->o_f_to_c_index] == 0)
        return false;
    reduction->op = ops[op->o_f_to_c_index] - 1U;
    reduction->type = types[theirs] - 1U;
    return true;
}

static void apply_to_dense(void *context, const void *left, void *right, size_t count)
{
    const struct call *call = context;
    ptrdiff_t first = call->type->super.true_lb;
    ompi_op_reduce(call->op, (char *)left - first, (char *)right - first, count, call->type);
}

/* The function wants both operands laid out as the type says. */
static void apply_to_packed(void *context, const void *left, void *right, size_t count)
{
    struct call *call = context;
    ompi_datatype_t *type = call->type;
    ptrdiff_t last = (ptrdiff_t)(count - 1) * type_extent(type);
    ptrdiff_t low = (type->super.true_lb + (last < 0 ? last : 0)) & -CACHE_LINE;
    size_t span = round_up((size_t)(type->super.true_ub + (last > 0 ? last : 0) - low), CACHE_LINE);
    char *room = aligned_alloc(CACHE_LINE, 2 * span);
    call->lacks_memory |= !room;
    if (!room)
        return;
    type_unpack(room - low, count, type, left);
    type_unpack(room + span - low, count, type, right);
    ompi_op_reduce(call->op, room - low, room + span - low, count, type);
    type_pack(room + span - low, count, type, right);
    free(room);
}

unsigned call_set_reduction(struct call *call, ompi_op_t *op, ompi_datatype_t *type)
{
    if (likely(find_kernel(op, type, &call->collective.reduction)))
        return STAGE_WITH_GAPS;
    call->op = op;
    call->type = type;
    call->collective.reduction =
        (struct belay_reduction){.op = BELAY_USER_OP,
                                 .function = type_is_dense(type) ? apply_to_dense : apply_to_packed,
                                 .context = call,
                                 .element_size = max_u64(type->super.size, 1)};
    if (type->super.size == 0) {
        call->collective.count = 0;
        call->collective.receive_blocks.lengths = NULL;
    }
    return 0;
}

int coll_reduce_local(const void *left, void *right, int count, ompi_datatype_t *type, ompi_op_t *op,
                      mca_coll_base_module_t *module)
{
    (void)module;
    struct belay_reduction reduction = {0};
    if (type_is_dense(type) && find_kernel(op, type, &reduction))
        return belay_reduce_local(&reduction, left, right, (size_t)count) < 0 ? MPI_ERR_OP : MPI_SUCCESS;
    ompi_op_reduce(op, (void *)left, right, (size_t)count, type);
    return MPI_SUCCESS;
}
