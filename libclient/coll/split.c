#include "libclient/coll/group.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

/* The context of a split's group is above every id: this bit, its first member's rank, and that rank's count
 * of splits. */
#define SPLIT_CONTEXT ((uint64_t)1 << 39)
#define SPLIT_COUNT_BITS 25

struct wish {
    int32_t color, key;
    uint32_t index, splits;
};

static int compare_wishes(const void *a, const void *b)
{
    const struct wish *left = a, *right = b;
    if (left->key != right->key)
        return left->key < right->key ? -1 : 1;
    return left->index < right->index ? -1 : 1;
}

static int form(const struct belay_group *parent, struct wish *wishes, uint32_t *ranks,
                struct belay_group **group)
{
    struct team all = {.ranks = ranks};
    int color = wishes[parent->all.me].color;
    for (uint32_t i = 0; i < parent->all.size; i++)
        if (wishes[i].color == color)
            wishes[all.size++] = wishes[i];
    qsort(wishes, all.size, sizeof(*wishes), compare_wishes);
    for (uint32_t i = 0; i < all.size; i++) {
        ranks[i] = parent->ranks[wishes[i].index];
        all.me = wishes[i].index == parent->all.me ? i : all.me;
    }
    uint64_t first_rank = parent->ranks[wishes[0].index];
    int error = belay_layer_enter();
    if (error < 0)
        return error;
    error = group_create(SPLIT_CONTEXT | first_rank << SPLIT_COUNT_BITS | wishes[0].splits, &all,
                         &(struct team){0}, group);
    belay_layer_leave();
    return error;
}

int belay_group_split(struct belay_group *parent, int color, int key, struct belay_group **group)
{
    static _Atomic uint32_t splits;
    if (color < BELAY_NO_COLOR)
        return fail(belay_layer_reason(), -EINVAL, "a color is BELAY_NO_COLOR or at least 0, and not %d",
                    color);
    uint32_t size = parent->all.size;
    struct wish *wishes = calloc(size, sizeof(*wishes) + sizeof(uint32_t));
    if (!wishes)
        return fail(belay_layer_reason(), -ENOMEM, "out of memory");
    struct wish mine = {color, key, parent->all.me, splits++ % (1U << SPLIT_COUNT_BITS)};
    int error =
        belay_collective_run(parent, &(struct belay_collective){BELAY_ALLGATHER, .send = &mine,
                                                                .receive = wishes, .count = sizeof(mine)});
    *group = NULL;
    if (error == 0 && color != BELAY_NO_COLOR)
        error = form(parent, wishes, (uint32_t *)(wishes + size), group);
    free(wishes);
    return error;
}
