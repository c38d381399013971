#include "libclient/io/cursor.h"

#include <string.h>

/* The last child that begins at or before `wanted`: an index, or else a position. */
static const struct node *find_child(const struct node *nodes, const struct node *parent, uint64_t wanted,
                                     bool by_index)
{
    const struct node *child = &nodes[parent->first_child];
    for (uint32_t count = parent->children; count > 1; count -= count / 2) {
        const struct node *middle = child + count / 2;
        child = (by_index ? middle->before : (uint64_t)middle->offset) <= wanted ? middle : child;
    }
    return child;
}

static void descend(struct cursor *cursor, const struct node *child)
{
    const struct level *level = &cursor->levels[cursor->depth];
    const struct node *parent = level->node;
    cursor->levels[++cursor->depth] =
        (struct level){child, &cursor->nodes[parent->first_child + parent->children - 1], 0,
                       level->origin + parent->offset + (int64_t)level->repeat * parent->stride};
}

void cursor_open(struct cursor *cursor, const struct stretch *stretch)
{
    cursor->nodes = stretch->nodes;
    cursor->left = stretch->length;
    cursor->within = stretch->start;
    cursor->depth = 0;
    cursor->levels[0] = (struct level){&stretch->root, &stretch->root, 0, 0};
    while (cursor->left > 0) {
        struct level *level = &cursor->levels[cursor->depth];
        level->repeat = cursor->within / level->node->size;
        cursor->within %= level->node->size;
        if (level->node->children == 0)
            return;
        const struct node *child = find_child(cursor->nodes, level->node, cursor->within, true);
        cursor->within -= child->before;
        descend(cursor, child);
    }
}

void cursor_next_leaf(struct cursor *cursor)
{
    struct level *level = &cursor->levels[cursor->depth];
    cursor->within = 0;
    for (;;) {
        if (level->node < level->last_sibling) {
            level->node++;
            level->repeat = 0;
            break;
        }
        level = &cursor->levels[--cursor->depth];
        if (++level->repeat < level->node->count)
            break;
    }
    for (; level->node->children > 0; level++)
        descend(cursor, &cursor->nodes[level->node->first_child]);
}

int64_t stretch_position(const struct stretch *stretch, uint64_t index)
{
    struct stretch byte = stretch_part(*stretch, index, 1);
    struct cursor cursor;
    cursor_open(&cursor, &byte);
    return cursor_peek(&cursor).position;
}

uint64_t stretch_bytes_before(const struct stretch *stretch, int64_t position)
{
    const struct node *node = &stretch->root;
    if (position <= node->offset)
        return 0;
    uint64_t index = 0, distance = (uint64_t)position - (uint64_t)node->offset;
    for (;; distance -= (uint64_t)node->offset, index += node->before) {
        uint64_t repeat = node->count == 1 ? 0 : min_u64(distance / (uint64_t)node->stride, node->count - 1);
        distance -= repeat * (uint64_t)node->stride;
        index += repeat * node->size;
        if (node->children == 0)
            break;
        node = find_child(stretch->nodes, node, distance, false);
    }
    index += min_u64(distance, node->size);
    return index <= stretch->start ? 0 : min_u64(index - stretch->start, stretch->length);
}

uint32_t stretch_excerpt_size(const struct stretch *stretch)
{
    struct cursor cursor;
    cursor_open(&cursor, stretch);
    uint32_t rows = 0;
    for (; stretch->root.children > 0 && cursor.left > 0 && rows < stretch->node_count; rows++)
        cursor_take(&cursor);
    return rows;
}

struct stretch stretch_excerpt(const struct stretch *stretch, struct node *nodes, uint32_t count)
{
    struct stretch excerpt = *stretch;
    excerpt.nodes = nodes;
    excerpt.node_count = count;
    if (count == 0)
        return excerpt;
    if (count == stretch->node_count) {
        memcpy(nodes, stretch->nodes, count * sizeof(*nodes));
        return excerpt;
    }
    struct cursor cursor;
    cursor_open(&cursor, stretch);
    int64_t first = cursor_peek(&cursor).position;
    excerpt.root = (struct node){.offset = first, .count = 1, .size = stretch->length, .children = count};
    excerpt.start = 0;
    while (cursor.left > 0) {
        uint64_t before = stretch->length - cursor.left;
        struct row row = cursor_take(&cursor);
        *nodes++ = (struct node){row.position - first, row.stride, row.count, row.length, .before = before};
    }
    return excerpt;
}

static ALWAYS_INLINE void copy_pieces(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                                      uint64_t length, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        memcpy(to + (int64_t)i * to_stride, from + (int64_t)i * from_stride, length);
}

/* For the usual lengths, with no call. */
static void copy_row(char *to, int64_t to_stride, const char *from, int64_t from_stride, uint64_t length,
                     uint64_t count)
{
    if (length == 4)
        copy_pieces(to, to_stride, from, from_stride, 4, count);
    else if (length == 8)
        copy_pieces(to, to_stride, from, from_stride, 8, count);
    else if (length == 16)
        copy_pieces(to, to_stride, from, from_stride, 16, count);
    else if (length == 32)
        copy_pieces(to, to_stride, from, from_stride, 32, count);
    else if (length == 64)
        copy_pieces(to, to_stride, from, from_stride, 64, count);
    else
        copy_pieces(to, to_stride, from, from_stride, length, count);
}

/* The row's first piece, as a row of shorter ones. */
static ALWAYS_INLINE struct row cut(struct row row, uint64_t length, uint64_t wanted)
{
    return (struct row){row.position, (int64_t)length, length,
                        wanted * length <= row.length ? wanted : row.length / length};
}

void stretch_copy(const struct stretch *to, uintptr_t to_base, const struct stretch *from,
                  uintptr_t from_base)
{
    struct cursor writer, reader;
    cursor_open(&writer, to);
    cursor_open(&reader, from);
    while (writer.left > 0) {
        struct row target = cursor_peek(&writer), source = cursor_peek(&reader);
        if (target.length > source.length)
            target = cut(target, source.length, source.count);
        else if (source.length > target.length)
            source = cut(source, target.length, target.count);
        uint64_t count = min_u64(target.count, source.count);
        copy_row((char *)(to_base + (uintptr_t)target.position), target.stride,
                 (const char *)(from_base + (uintptr_t)source.position), source.stride, target.length, count);
        cursor_skip(&writer, count * target.length);
        cursor_skip(&reader, count * target.length);
    }
}
