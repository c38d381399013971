/* The plan's files: giving each its name back, and its bytes. */
#include "ckptd/files/plan/sightings.h"

#include <stdlib.h>

static bool needs_its_name(const struct slot *slot)
{
    return slot->first && (slot->is_removed || slot->disk.state.mode == 0 || S_ISDIR(slot->disk.state.mode));
}

enum old_bytes {
    OLD_BYTES_KEPT,
    /* A node takes an empty file for new if it has made one by that name, which another may have replaced. */
    OLD_BYTES_NONE,
    OLD_BYTES_LOST,
};

static enum old_bytes old_bytes_of(const struct sighting *sighting)
{
    enum old_bytes found = OLD_BYTES_KEPT;
    for (size_t i = 0; i < sighting->track_count && found != OLD_BYTES_LOST; i++) {
        const struct undo_record *file = &sighting->tracks[i]->file->record;
        if (file->flags & UNDO_UNKEPT)
            found = file->flags & UNDO_SCRATCH || file->state.size > 0 ? OLD_BYTES_LOST : OLD_BYTES_NONE;
    }
    return found;
}

/* The file that is to be there, if the logs can bring it back. */
static const struct sighting *source_of(struct plan *plan, const struct slot *slot, bool objects)
{
    if (!slot->then || !slot->original || plan_find_scratch(plan, slot->then))
        return NULL;
    const struct sighting *sighting = slot->original->sighting;
    bool is_kept = sighting && old_bytes_of(sighting) != OLD_BYTES_LOST;
    /* It may be in the checkpoint of ranks that are not this node's. */
    objects &= !slot->is_scratch || (slot->first && slot->first->second);
    objects &= plan_judges(plan, slot->is_scratch);
    if (!is_kept && objects && slot->first && slot->first->second)
        plan_object(plan, "%s, where the old %s was kept, is gone", slot->first->second, slot->then);
    else if (!is_kept && objects)
        plan_object(plan, "%s, which the job has changed since, is gone", slot->then);
    return is_kept ? sighting : NULL;
}

static void put_name_back(struct plan *plan, const struct slot *slot)
{
    const struct sighting *sighting = source_of(plan, slot, true);
    if (!slot->then || !needs_its_name(slot) || plan_find_scratch(plan, slot->then))
        return;
    const struct undo_entry *first = slot->first;
    mode_t mode = first->record.state.mode;
    if (!sighting && !S_ISLNK(mode) && !S_ISFIFO(mode))
        return;
    struct step *step = plan_add(plan, sighting ? STEP_LINK : STEP_MAKE, slot->then, slot->is_scratch);
    step->source = first->second;
    step->state = sighting ? sighting->facts.state : first->record.state;
    step->old_name = sighting ? sighting->name_now : NULL;
    step->flags |= first->record.flags & UNDO_COPIED ? STEP_COPIES : 0;
}

static void check_kept_blocks(struct plan *plan, const char *path, const struct undo_entry *blocks)
{
    if (blocks->second && plan_look(plan, blocks->second).state.size <
                              blocks->record.extent.check + blocks->record.extent.length)
        plan->obstacle = arena_print(&plan->arena, "%s, which has old bytes of %s, is gone or cut short",
                                     blocks->second, path);
}

/* The oldest record of a byte wins. Returns those that are covered. */
static struct ranges choose_extents(struct plan *plan, const struct sighting *sighting, struct step *step)
{
    const struct undo_entry **blocks = NULL;
    size_t count = 0;
    for (size_t i = 0; i < sighting->track_count; i++)
        for (size_t j = 0; j < sighting->tracks[i]->block_count; j++)
            ARRAY_ADD(blocks, count) = sighting->tracks[i]->blocks[j];
    if (count > 0)
        qsort(blocks, count, sizeof(void *), undo_compare_orders);
    struct ranges covered = {0};
    struct extent *extents = NULL;
    for (size_t i = 0; i < count; i++) {
        const struct undo_record *record = &blocks[i]->record;
        struct range range = {record->extent.offset,
                              min_u64(record->extent.offset + record->extent.length, step->state.size)};
        for (struct range gap; !range_is_empty(gap = ranges_first_gap(&covered, range));) {
            ARRAY_ADD(extents, step->extent_count) = (struct extent){gap, blocks[i], NULL};
            ranges_add(&covered, gap);
            check_kept_blocks(plan, step->path, blocks[i]);
        }
    }
    size_t bytes = step->extent_count * sizeof(*extents);
    step->extents = extents ? memcpy(arena_allocate(&plan->arena, bytes), extents, bytes) : NULL;
    free(extents);
    free(blocks);
    return covered;
}

/* Returns false if there is nothing to do. A copy has lost its mode, and a name that comes back may be a
 * copy. */
static bool decide_contents(struct plan *plan, const struct sighting *sighting, bool is_copy, bool comes_back,
                            struct step *step)
{
    if (!plan_judges(plan, step->flags & STEP_IS_SCRATCH))
        return false;
    step->state = sighting_oldest(sighting)->record.state;
    step->size_now = sighting->facts.state.size;
    struct ranges covered = choose_extents(plan, sighting, step);
    bool is_short =
        !range_is_empty(ranges_first_gap(&covered, (struct range){step->size_now, step->state.size}));
    ranges_free(&covered);
    if (is_short || !file_is_the_jobs(plan, &sighting->facts, step->flags & STEP_IS_SCRATCH)) {
        plan_object(plan, "someone else has %s %s, which the job has changed since",
                    is_short ? "shortened" : "written to", step->path);
        step->flags |= STEP_IS_FORCED;
    }
    bool is_same = step->extent_count == 0 && step->size_now == step->state.size &&
                   (is_copy || sighting->facts.state.mode == step->state.mode);
    step->flags |= is_same ? STEP_IS_QUIET : 0;
    return !is_same || comes_back || sighting->facts.state.modified_ns != step->state.modified_ns;
}

static void put_contents_back(struct plan *plan, const struct slot *slot)
{
    const struct sighting *sighting = source_of(plan, slot, false);
    struct step step = {STEP_CONTENTS, slot->is_scratch ? STEP_IS_SCRATCH : 0, .path = slot->then};
    if (sighting && decide_contents(plan, sighting, slot->first && slot->first->record.flags & UNDO_COPIED,
                                    needs_its_name(slot), &step))
        *plan_add(plan, STEP_CONTENTS, NULL, false) = step;
}

/* A change to a kept file would go unlogged, so one that has no other name left is lent one. */
static void mend_returned(struct plan *plan, const struct object *object)
{
    const struct slot *slot = object->slot;
    struct step step = {STEP_CONTENTS, .path = object->loss ? plan_choose_parking(plan, slot) : slot->now};
    if (!decide_contents(plan, object->sighting, false, false, &step))
        return;
    if (object->loss) {
        step.flags |= step.flags & STEP_IS_FORCED ? 0 : STEP_IS_QUIET;
        *plan_add(plan, STEP_LINK, NULL, false) =
            (struct step){STEP_LINK, STEP_IS_QUIET, step.path, object->loss->second,
                          .state = object->sighting->facts.state};
    }
    *plan_add(plan, STEP_CONTENTS, NULL, false) = step;
    if (object->loss)
        plan_add(plan, STEP_REMOVE, step.path, false)->flags |= STEP_IS_QUIET;
}

void plan_returned_files(struct plan *plan)
{
    const struct undo_entries *entries = plan->request.source.entries;
    struct map returned = {0}; /* identities */
    for (size_t i = 0; i < entries->count; i++)
        if (entries->list[i]->record.type == UNDO_RETURN)
            map_enter(&returned, KEY_OF(entries->list[i]->record.state.identity), 0);
    for (size_t i = 0; i < plan->history.object_count && returned.count > 0; i++) {
        const struct object *object = plan->history.objects[i];
        const struct sighting *sighting = object->sighting;
        if (!sighting || !object->slot || sighting->name_then || sighting->track_count == 0 ||
            old_bytes_of(sighting) != OLD_BYTES_KEPT ||
            (object->loss && object->loss->record.flags & UNDO_COPIED) ||
            !map_find(&returned, KEY_OF(sighting->tracks[0]->file->record.state.identity)))
            continue;
        map_remove(&returned, KEY_OF(sighting->tracks[0]->file->record.state.identity));
        mend_returned(plan, object);
    }
    map_clear(&returned);
}

void plan_files(struct plan *plan)
{
    const struct history *history = &plan->history;
    for (size_t i = 0; i < history->slot_count; i++)
        put_name_back(plan, history->slots[i]);
    for (size_t i = 0; i < history->slot_count; i++)
        put_contents_back(plan, history->slots[i]);
}
