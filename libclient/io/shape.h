/* A shape is a tree of repeats, so a regular one is a few nodes however many pieces it has. Its bytes in
 * order are its *stream*; an *index* counts along that, and a *position* along the file or the memory. */
#pragma once

#include "proto/base/macros.h"

#include <belay/io.h>

/* No size or position is beyond this, so that sums of two cannot overflow. */
#define SHAPE_LIMIT ((int64_t)1 << 62)
/* The caller's levels, the list of them, and its repeats. */
#define LEVELS_MAX (BELAY_SHAPE_DEPTH_MAX + 3)

/* Never empty. Nodes travel between members as they are. */
struct node {
    int64_t offset; /* of its first byte, from the first byte of its parent's repeat */
    int64_t stride;
    uint64_t count;
    uint64_t size;                  /* bytes in one repeat */
    uint64_t before;                /* bytes in its elder siblings */
    uint32_t first_child, children; /* with none, a repeat is one piece */
};

/* What is known of all of a node's repeats. */
struct outline {
    int64_t low, high; /* bounds, from its first byte */
    uint64_t pieces;
    bool is_ordered; /* each byte lies after the one before it */
};

struct belay_shape {
    int64_t first, extent; /* `first` is the position of its first byte */
    uint64_t size;         /* may be 0, and then there are no nodes */
    struct outline outline;
    uint32_t node_count;
    struct node nodes[]; /* the first is the top */
};

/* A stretch of a stream. */
struct stretch {
    struct node root; /* its offset is a position */
    uint64_t start, length;
    const struct node *nodes;
    uint32_t node_count;
};

static inline struct stretch stretch_of_bytes(int64_t position, uint64_t length)
{
    return (struct stretch){{.offset = position, .count = 1, .size = length}, .length = length};
}

/* Lays the shape down from `origin` on, and takes `length` bytes of its stream from `start` on, which must
 * not be 0. The outline is of the repeats that they touch. Returns what is wrong, or NULL. */
const char *shape_lay_down(const struct belay_shape *shape, int64_t origin, uint64_t start, uint64_t length,
                           struct stretch *stretch, struct outline *outline);

/* These two count from the start of the stretch. The second is for ordered ones. */
int64_t stretch_position(const struct stretch *stretch, uint64_t index);
uint64_t stretch_bytes_before(const struct stretch *stretch, int64_t position);

static inline struct stretch stretch_part(struct stretch whole, uint64_t index, uint64_t length)
{
    whole.start += index;
    whole.length = length;
    return whole;
}

/* Describes a stretch to another member in as few nodes as it can: the whole tree, or a list of the parts
 * that it touches. The first gives their number, and the second writes them and returns a stretch on those.
 */
uint32_t stretch_excerpt_size(const struct stretch *stretch);
struct stretch stretch_excerpt(const struct stretch *stretch, struct node *nodes, uint32_t count);
