#include "libclient/coll/recent.h"

#define SLOT_BITS 6

static struct run *slots[1 << SLOT_BITS];

static struct run **slot_for(const struct belay_group *group, const struct belay_collective *call)
{
    uint64_t key = (uintptr_t)group + (uintptr_t)call->send + 3 * (uintptr_t)call->receive + call->count;
    return &slots[((key * 0x9e3779b97f4a7c15 >> (64 - SLOT_BITS)) + call->kind + call->root) %
                  ARRAY_LENGTH(slots)];
}

void recent_note(struct run *run, const struct belay_collective *call)
{
    if (call->receive_blocks.lengths || (call->kind >= BELAY_REDUCE && call->reduction.op == BELAY_USER_OP))
        return;
    run->call = *call;
    run->epoch = run->group->epoch;
    run->is_worth_keeping = true;
}

void recent_keep(struct run *run)
{
    struct run *unwanted = run;
    if (run->is_worth_keeping) {
        struct run **slot = slot_for(run->group, &run->call);
        unwanted = *slot;
        *slot = run;
    }
    if (unwanted)
        run_free(unwanted);
}

struct run *recent_take(const struct belay_group *group, const struct belay_collective *call)
{
    struct run **slot = slot_for(group, call), *run = *slot;
    const struct belay_collective *kept = run ? &run->call : NULL;
    if (!run || run->group != group || run->epoch != group->epoch || kept->kind != call->kind ||
        kept->root != call->root || kept->send != call->send || kept->receive != call->receive ||
        kept->count != call->count || kept->reduction.op != call->reduction.op ||
        kept->reduction.type != call->reduction.type || call->receive_blocks.lengths)
        return NULL;
    *slot = NULL;
    return run;
}

void recent_forget(const struct belay_group *group)
{
    for (size_t i = 0; i < ARRAY_LENGTH(slots); i++) {
        if (slots[i] && slots[i]->group == group) {
            run_free(slots[i]);
            slots[i] = NULL;
        }
    }
}
