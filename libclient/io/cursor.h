/* Walking a stretch, a row of equal pieces at a time. */
#pragma once

#include "libclient/io/shape.h"

struct row {
    int64_t position, stride;
    uint64_t length, count;
};

struct cursor {
    const struct node *nodes;
    uint64_t left;   /* bytes of the stretch */
    uint64_t within; /* the piece */
    unsigned depth;
    struct level {
        const struct node *node, *last_sibling;
        uint64_t repeat;
        int64_t origin; /* of the parent's repeat */
    } levels[LEVELS_MAX];
};

/* The stretch must outlast the cursor. */
void cursor_open(struct cursor *cursor, const struct stretch *stretch);
void cursor_next_leaf(struct cursor *cursor);

/* What comes next, while `left` is not 0. */
static ALWAYS_INLINE struct row cursor_peek(const struct cursor *cursor)
{
    const struct level *level = &cursor->levels[cursor->depth];
    const struct node *leaf = level->node;
    int64_t position = level->origin + leaf->offset + (int64_t)level->repeat * leaf->stride;
    if (cursor->within > 0 || leaf->size > cursor->left)
        return (struct row){position + (int64_t)cursor->within, 0,
                            min_u64(leaf->size - cursor->within, cursor->left), 1};
    uint64_t count = leaf->count - level->repeat;
    return (struct row){position, leaf->stride, leaf->size,
                        count * leaf->size <= cursor->left ? count : cursor->left / leaf->size};
}

/* By no more than the row that cursor_peek() gives. */
static ALWAYS_INLINE void cursor_skip(struct cursor *cursor, uint64_t bytes)
{
    struct level *level = &cursor->levels[cursor->depth];
    const struct node *leaf = level->node;
    cursor->left -= bytes;
    cursor->within += bytes;
    if (cursor->within == (leaf->count - level->repeat) * leaf->size) {
        if (cursor->left > 0)
            cursor_next_leaf(cursor);
    } else if (cursor->within >= leaf->size) {
        /* NOLINTNEXTLINE(*DivideZero): no node is empty */
        level->repeat += cursor->within / leaf->size;
        cursor->within %= leaf->size;
    }
}

static ALWAYS_INLINE struct row cursor_take(struct cursor *cursor)
{
    struct row row = cursor_peek(cursor);
    cursor_skip(cursor, row.length * row.count);
    return row;
}

/* Copies one stretch to another of its length. A byte's address is its position plus the base. */
void stretch_copy(const struct stretch *to, uintptr_t to_base, const struct stretch *from,
                  uintptr_t from_base);
