/* Building shapes, which are kept in their simplest form: what can be one piece or one repeat is. */
#include "libclient/io/shape.h"

#include "libclient/core/layer_messages.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define NODES_MAX ((size_t)1 << 31)

static const char too_large[] = "it reaches beyond 2^62 bytes";

struct draft {
    struct node node;
    struct outline outline;
};

struct builder {
    struct belay_shape *shape; /* has the children of runs that are closed */
    struct draft *drafts;      /* the children of those that are open */
    size_t draft_count;
};

static bool fits(__int128 value)
{
    return value >= -SHAPE_LIMIT && value < SHAPE_LIMIT;
}

static uint64_t total_size(const struct node *node)
{
    return node->count * node->size;
}

static struct draft piece_at(int64_t offset, uint64_t length)
{
    return (struct draft){{.offset = offset, .count = 1, .size = length}, {0, (int64_t)length, 1, true}};
}

static bool outline_repeat(struct outline *outline, uint64_t size, uint64_t count, int64_t stride)
{
    __int128 reach = (__int128)(count - 1) * stride;
    if (!fits(count) || !fits((__int128)size * count) || !fits(outline->low + reach) ||
        !fits(outline->high + reach))
        return false;
    outline->is_ordered &= count == 1 || stride >= outline->high;
    *(stride < 0 ? &outline->low : &outline->high) += (int64_t)reach;
    outline->pieces *= count;
    return true;
}

/* Returns false if the repeats need a node of their own, with this one as its child. */
static bool repeat_in_place(struct draft *draft, uint64_t count, int64_t stride)
{
    struct node *node = &draft->node;
    if (count == 1)
        return true;
    if (node->count > 1 && (__int128)node->count * node->stride != stride)
        return false;
    node->stride = node->count > 1 ? node->stride : stride;
    node->count *= count;
    if (node->children == 0 && node->stride == (int64_t)node->size)
        *draft = piece_at(node->offset, total_size(node));
    return true;
}

/* Makes the drafts from `first` on the children of one, which takes their place. */
static bool adopt(struct builder *builder, size_t first)
{
    struct belay_shape *shape = builder->shape;
    struct draft parent = {{.offset = builder->drafts[first].node.offset,
                            .count = 1,
                            .first_child = shape->node_count,
                            .children = (uint32_t)(builder->draft_count - first)},
                           {.is_ordered = true}};
    struct outline *outline = &parent.outline;
    for (size_t i = first; i < builder->draft_count; i++) {
        struct draft child = builder->drafts[i];
        __int128 offset = (__int128)child.node.offset - parent.node.offset;
        __int128 low = offset + child.outline.low, high = offset + child.outline.high;
        if (!fits(low) || !fits(high) || !fits(parent.node.size + total_size(&child.node)))
            return false;
        outline->is_ordered &= child.outline.is_ordered && offset >= outline->high;
        outline->low = low < outline->low ? (int64_t)low : outline->low;
        outline->high = high > outline->high ? (int64_t)high : outline->high;
        outline->pieces += child.outline.pieces;
        child.node.offset = (int64_t)offset;
        child.node.before = parent.node.size;
        parent.node.size += total_size(&child.node);
        shape->nodes[shape->node_count++] = child.node;
    }
    builder->drafts[first] = parent;
    builder->draft_count = first + 1;
    return true;
}

/* Folds the last draft into the one before, if it is a piece that joins it or keeps its step. */
static void join_elder(struct builder *builder, size_t first_sibling)
{
    if (builder->draft_count < first_sibling + 2)
        return;
    struct draft *elder = &builder->drafts[builder->draft_count - 2];
    const struct node *old = &elder->node, *young = &elder[1].node;
    __int128 distance = (__int128)young->offset - old->offset;
    if (old->children > 0 || young->children > 0 || young->count > 1 || !fits(distance) ||
        !fits(old->size + young->size))
        return;
    if (old->count == 1 && distance == old->size) {
        *elder = piece_at(old->offset, old->size + young->size);
        builder->draft_count--;
        return;
    }
    struct draft longer = piece_at(old->offset, old->size);
    int64_t stride = old->count == 1 ? (int64_t)distance : old->stride;
    if (young->size == old->size && distance == (__int128)old->count * stride &&
        outline_repeat(&longer.outline, old->size, old->count + 1, stride)) {
        repeat_in_place(&longer, old->count + 1, stride);
        *elder = longer;
        builder->draft_count--;
    }
}

/* The drafts from `first` on are one repeat of the run. Leaves one in their place, or none if it is empty. */
static bool close_run(struct builder *builder, size_t first, const struct belay_run *run)
{
    if (builder->draft_count == first)
        return true;
    if (builder->draft_count > first + 1 && !adopt(builder, first))
        return false;
    struct draft *draft = &builder->drafts[first];
    struct outline outline = draft->outline;
    if (!outline_repeat(&outline, total_size(&draft->node), run->count, run->stride) ||
        !fits((__int128)draft->node.offset + run->offset))
        return false;
    draft->node.offset += run->offset;
    struct draft repeated = {draft->node, outline};
    if (!repeat_in_place(&repeated, run->count, run->stride)) {
        adopt(builder, first);
        repeated.node = draft->node;
        repeat_in_place(&repeated, run->count, run->stride);
    }
    *draft = repeated;
    return true;
}

static const char *build(struct builder *builder, const struct belay_run *runs, size_t count)
{
    static const struct belay_run whole = {.count = 1};
    struct {
        const struct belay_run *run;
        size_t end, first_draft;
    } open[BELAY_SHAPE_DEPTH_MAX + 1] = {{&whole, count, 0}};
    for (size_t at = 0, depth = 0;;) {
        const struct belay_run *run = &runs[at];
        size_t first = builder->draft_count;
        if (at == open[depth].end) {
            if (!close_run(builder, open[depth].first_draft, open[depth].run))
                return too_large;
            if (depth == 0)
                return NULL;
            join_elder(builder, open[--depth].first_draft);
        } else if (run->nested >= open[depth].end - at) {
            return "a run nests more runs than follow it";
        } else if (run->count == 0 || (run->nested == 0 && run->length == 0)) {
            at += 1 + run->nested;
        } else if (depth == BELAY_SHAPE_DEPTH_MAX) {
            return "its runs are nested more than 32 deep";
        } else if (run->nested == 0 && !fits(run->length)) {
            return too_large;
        } else {
            open[++depth].run = run;
            open[depth].end = ++at + run->nested;
            open[depth].first_draft = first;
            if (run->nested == 0)
                builder->drafts[builder->draft_count++] = piece_at(0, run->length);
        }
    }
}

static int refuse(int error, const char *problem)
{
    return fail(belay_layer_reason(), error, "cannot make the shape: %s", problem);
}

int belay_shape_runs(const struct belay_run *runs, size_t count, int64_t extent, struct belay_shape **result)
{
    if (count >= NODES_MAX)
        return refuse(-EINVAL, "it has 2^31 runs or more");
    struct belay_shape *shape = calloc(1, sizeof(*shape) + (count + 1) * sizeof(struct node));
    struct builder builder = {shape, calloc(count + 1, sizeof(struct draft)), 0};
    if (!shape || !builder.drafts) {
        free(builder.drafts);
        free(shape);
        return refuse(-ENOMEM, "out of memory");
    }
    shape->extent = extent;
    shape->node_count = 1;
    const char *problem = build(&builder, runs, count);
    struct draft top = builder.drafts[0];
    free(builder.drafts);
    if (problem) {
        free(shape);
        return refuse(-EINVAL, problem);
    }
    shape->first = top.node.offset;
    shape->size = total_size(&top.node);
    shape->outline = top.outline;
    shape->nodes[0] = top.node;
    shape->nodes[0].offset = 0;
    *result = realloc(shape, sizeof(*shape) + shape->node_count * sizeof(struct node));
    *result = *result ? *result : shape;
    return 0;
}

int belay_shape_strided(uint64_t length, int64_t stride, struct belay_shape **shape)
{
    return belay_shape_runs(&(struct belay_run){.count = 1, .length = length}, 1, stride, shape);
}

int belay_shape_subarray(const struct belay_dimension *dimensions, unsigned count, uint64_t element_size,
                         struct belay_shape **shape)
{
    struct belay_run runs[BELAY_SHAPE_DEPTH_MAX];
    if (count == 0 || count > BELAY_SHAPE_DEPTH_MAX)
        return refuse(-EINVAL, "an array has from 1 to 32 dimensions");
    uint64_t stride = element_size;
    for (unsigned i = count; i-- > 0; stride *= dimensions[i].size) {
        if (!range_fits(dimensions[i].start, dimensions[i].count, dimensions[i].size))
            return fail(belay_layer_reason(), -EINVAL,
                        "cannot make the shape: in dimension %u, %lu elements from %lu on do not fit in %lu",
                        i, dimensions[i].count, dimensions[i].start, dimensions[i].size);
        if (!fits(stride) || !fits((__int128)stride * dimensions[i].size))
            return refuse(-EINVAL, too_large);
        runs[i] = (struct belay_run){(int64_t)(dimensions[i].start * stride), (int64_t)stride,
                                     dimensions[i].count, element_size, count - 1 - i};
    }
    return belay_shape_runs(runs, count, (int64_t)stride, shape);
}

int belay_shape_list(const struct belay_piece *pieces, size_t count, int64_t extent,
                     struct belay_shape **shape)
{
    struct belay_run *runs = calloc(max_u64(count, 1), sizeof(*runs));
    if (!runs)
        return refuse(-ENOMEM, "out of memory");
    for (size_t i = 0; i < count; i++)
        runs[i] = (struct belay_run){.offset = pieces[i].offset, .count = 1, .length = pieces[i].length};
    int error = belay_shape_runs(runs, count, extent, shape);
    free(runs);
    return error;
}

void belay_shape_free(struct belay_shape *shape)
{
    free(shape);
}

const char *shape_lay_down(const struct belay_shape *shape, int64_t origin, uint64_t start, uint64_t length,
                           struct stretch *stretch, struct outline *outline)
{
    if (!fits(start) || !fits(length))
        return too_large;
    if (shape && shape->size == 0)
        return "its shape has no bytes";
    struct draft root = piece_at(0, length);
    __int128 position = (__int128)origin + start;
    *stretch = (struct stretch){.length = length};
    if (shape) {
        position = (__int128)origin + shape->first + (__int128)(start / shape->size) * shape->extent;
        *stretch = (struct stretch){.start = start % shape->size, length, shape->nodes, shape->node_count};
        uint64_t repeats = (stretch->start + length - 1) / shape->size + 1;
        root = (struct draft){shape->nodes[0], shape->outline};
        if (!outline_repeat(&root.outline, shape->size, repeats, shape->extent))
            return too_large;
        if (!repeat_in_place(&root, repeats, shape->extent))
            root.node =
                (struct node){.stride = shape->extent, .count = repeats, .size = shape->size, .children = 1};
    }
    if (!fits(position + root.outline.low) || !fits(position + root.outline.high))
        return too_large;
    stretch->root = root.node;
    stretch->root.offset = (int64_t)position;
    *outline = root.outline;
    return NULL;
}
