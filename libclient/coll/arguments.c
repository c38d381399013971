#include "libclient/coll/arguments.h"

#define BYTES_MAX ((size_t)1 << 47)

/* These stop at BYTES_MAX. */
static size_t product(size_t count, size_t size)
{
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? BYTES_MAX : min_u64(bytes, BYTES_MAX);
}

static size_t sum(const size_t *lengths, uint32_t count)
{
    size_t total = 0;
    for (uint32_t i = 0; i < count; i++)
        total = min_u64(total + min_u64(lengths[i], BYTES_MAX), BYTES_MAX);
    return total;
}

static const char *measure_blocks(struct belay_blocks blocks, const struct team *all, struct extent *extent)
{
    if (!blocks.lengths || !blocks.offsets)
        return "its blocks need lengths and offsets";
    extent->bytes = max_u64(extent->bytes, sum(blocks.lengths, all->size));
    return NULL;
}

static const char *measure_movement(const struct belay_collective *call, const struct team *all,
                                    struct extent *extent)
{
    bool is_root = call->root == all->me;
    const char *problem = NULL;
    switch (call->kind) {
    case BELAY_GATHERV:
    case BELAY_SCATTERV:
        *extent = (struct extent){call->count, false};
        return is_root
                   ? measure_blocks(call->kind == BELAY_GATHERV ? call->receive_blocks : call->send_blocks,
                                    all, extent)
                   : NULL;
    case BELAY_ALLTOALLV:
        extent->is_shared = false;
        problem = call->send == BELAY_IN_PLACE ? NULL : measure_blocks(call->send_blocks, all, extent);
        /* fall through */
    case BELAY_ALLGATHERV:
        return problem ? problem : measure_blocks(call->receive_blocks, all, extent);
    default:
        extent->bytes = product(call->count, call->kind == BELAY_BCAST ? 1 : all->size);
        return NULL;
    }
}

static bool own_block_fits(const struct belay_collective *call, uint32_t me)
{
    if (call->send == BELAY_IN_PLACE || call->receive == BELAY_IN_PLACE)
        return true;
    if (call->kind == BELAY_GATHERV && call->root == me)
        return call->count <= call->receive_blocks.lengths[me];
    if (call->kind == BELAY_SCATTERV && call->root == me)
        return call->send_blocks.lengths[me] <= call->count;
    return call->kind != BELAY_ALLTOALLV || call->send_blocks.lengths[me] <= call->receive_blocks.lengths[me];
}

static const char *check_root(const struct belay_collective *call, const struct team *all,
                              const struct team *remote)
{
    bool is_scatter = call->kind == BELAY_SCATTER || call->kind == BELAY_SCATTERV;
    bool has_root = call->kind <= BELAY_SCATTERV || call->kind == BELAY_REDUCE;
    if (remote->size > 0)
        return call->root < remote->size || call->root >= BELAY_ROOT_BESIDE
                   ? NULL
                   : "its root is past the end of the bridge's other side";
    if (has_root && call->root >= all->size)
        return "its root is past the end of the group";
    if (call->kind == BELAY_BCAST)
        return call->receive == BELAY_IN_PLACE ? "it has no in-place form" : NULL;
    if ((is_scatter ? call->send : call->receive) == BELAY_IN_PLACE && (!has_root || call->root == all->me))
        return is_scatter ? "BELAY_IN_PLACE stands for `receive`" : "BELAY_IN_PLACE stands for `send`";
    if (has_root && call->root != all->me && (is_scatter ? call->receive : call->send) == BELAY_IN_PLACE)
        return "only its root may give BELAY_IN_PLACE";
    return NULL;
}

const char *arguments_check(const struct belay_collective *call, const struct team *all,
                            const struct team *remote, struct reducer *reducer, struct extent *extent)
{
    *extent = (struct extent){0, true};
    if (remote->size > 0 && call->kind != BELAY_BCAST)
        return "a bridge carries only BELAY_BCAST";
    if (call->kind == BELAY_BARRIER)
        return NULL;
    const char *problem = check_root(call, all, remote);
    if (!problem && call->kind < BELAY_REDUCE) {
        problem = measure_movement(call, all, extent);
    } else if (!problem && !(problem = reducer_init(reducer, &call->reduction))) {
        const size_t *counts = call->receive_blocks.lengths;
        size_t count = call->kind != BELAY_REDUCE_SCATTER ? call->count
                       : counts                           ? sum(counts, all->size)
                                                          : product(call->count, all->size);
        extent->bytes = product(count, reducer->size);
    }
    if (!problem && !own_block_fits(call, all->me))
        return "the caller's block for itself is longer than the room for it";
    return !problem && extent->bytes >= BYTES_MAX ? "its counts come to more than an address space holds"
                                                  : problem;
}
