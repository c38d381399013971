/* The plan's names: what goes, and getting the directories back to their places. */
#include "ckptd/files/plan/sightings.h"
#include "proto/files/file_calls.h"

#include <stdlib.h>

const char *plan_path_of(struct plan *plan, const struct slot *slot, bool is_then)
{
    char path[PATH_MAX], *start = path + sizeof(path) - 1;
    *start = '\0';
    while (slot && strlen(slot->name) < (size_t)(start - path)) {
        start -= strlen(slot->name) + 1;
        *start = '/';
        memcpy(start + 1, slot->name, strlen(slot->name)); // NOLINT(bugprone-not-null-terminated-result)
        if (slot->parent == &plan->history.root)
            return arena_print(&plan->arena, "%s", start);
        slot = !is_then ? slot->parent->now : slot->parent->is_new ? NULL : slot->parent->origin;
    }
    return NULL;
}

/* A directory comes before what it holds. */
static int compare_paths(const char *a, const char *b)
{
    return strcmp(a ? a : "", b ? b : "");
}

static int compare_now(const void *left, const void *right)
{
    return compare_paths((*(struct slot *const *)left)->now, (*(struct slot *const *)right)->now);
}

static int compare_then(const void *left, const void *right)
{
    return compare_paths((*(struct slot *const *)left)->then, (*(struct slot *const *)right)->then);
}

static void sort_slots(struct history *history, int (*compare)(const void *, const void *))
{
    if (history->slot_count > 0)
        qsort(history->slots, history->slot_count, sizeof(void *), compare);
}

static void locate(struct plan *plan, struct slot *slot)
{
    slot->now = plan_path_of(plan, slot, false);
    slot->then = plan_path_of(plan, slot, true);
}

static bool is_listed(const struct undo_entry *burst, const char *name)
{
    uint64_t hash = undo_hash(name, strlen(name));
    return bsearch(&hash, burst->data, burst->record.data_bytes / sizeof(hash), sizeof(hash),
                   undo_compare_hashes);
}

/* Adds what no record names: all that is in a new directory, and what a lost record may have told of. */
static void add_strays(struct plan *plan, struct slot *slot)
{
    struct folder *folder = slot->first || slot->parent->is_new || slot->is_stray
                                ? history_folder_at(&plan->history, slot)
                                : slot->folder;
    if (folder && slot->is_stray)
        folder->is_new = true;
    if (!folder || (!folder->is_new && !folder->burst))
        return;
    const struct slot *touched = history_last_touched(slot);
    if (!plan_judges(plan, slot->is_scratch || (touched && touched->is_scratch) ||
                               (folder->burst && folder->burst->record.flags & UNDO_SCRATCH)))
        return; /* a shared directory may have a file of every rank's */
    const char **names;
    size_t count = plan->request.disk->list(slot->now, &plan->arena, &names);
    for (size_t i = 0; i < count; i++) {
        struct slot **known = map_find(&folder->slots, text_key(names[i]));
        bool is_unlisted = folder->burst && !is_listed(folder->burst, names[i]);
        if (!is_unlisted && (known || !folder->is_new))
            continue;
        const char *path = arena_print(&plan->arena, "%s/%s", slot->now, names[i]);
        struct file_facts facts = plan_look(plan, path);
        bool may_be_lost =
            is_unlisted && may_have_lost_records(plan, &facts, folder->burst->record.flags & UNDO_SCRATCH);
        if (may_be_lost && !(known && ((*known)->folder ||
                                       (*known)->last_start > folder->burst->log->origin.position.start)))
            ARRAY_ADD(plan->unlogged, plan->unlogged_count) =
                (struct unlogged){path, folder->burst->record.flags & UNDO_SCRATCH, facts};
        if (known || (!folder->is_new && !may_be_lost))
            continue;
        struct slot *stray = history_add_slot(&plan->history, folder, names[i]);
        stray->is_stray = true;
        stray->is_scratch = slot->is_scratch || (folder->burst && folder->burst->record.flags & UNDO_SCRATCH);
        stray->is_touched_here = slot->is_touched_here || (folder->burst && folder->burst->log->is_from_here);
        stray->now = plan_path_of(plan, stray, false);
    }
    free(names);
}

void plan_look_at_files(struct plan *plan)
{
    struct history *history = &plan->history;
    for (size_t i = 0; i < history->slot_count; i++)
        locate(plan, history->slots[i]);
    sort_slots(history, compare_now);
    /* Nothing is looked for through a link that has taken a directory's place. */
    for (size_t i = 0; i < history->slot_count; i++) {
        struct slot *slot = history->slots[i];
        const struct slot *above = slot->parent->now;
        if (!slot->now || (above && !S_ISDIR(above->disk.state.mode)))
            continue;
        if (plan_judges(plan, slot->is_scratch))
            slot->disk = plan_look(plan, slot->now);
        else
            plan->request.disk->look(slot->now, &slot->disk);
        if (S_ISDIR(slot->disk.state.mode))
            add_strays(plan, slot);
    }
    sort_slots(history, compare_now);
    sightings_make(plan);
    size_t count = 0;
    for (size_t i = 0; i < plan->unlogged_count; i++)
        if (!sighting_of(plan, &plan->unlogged[i].facts))
            plan->unlogged[count++] = plan->unlogged[i];
    plan->unlogged_count = count;
    for (size_t i = 0; i < history->slot_count; i++) {
        const struct slot *slot = history->slots[i];
        if (slot->then && slot->original && slot->original->sighting)
            slot->original->sighting->name_then = slot->then;
    }
}

/* For what is no directory. */
static bool holds_what_it_did(const struct plan *plan, const struct slot *slot)
{
    mode_t now = slot->disk.state.mode, then = slot->first ? slot->first->record.state.mode : now;
    if (!slot->then || (now & S_IFMT) != (then & S_IFMT))
        return false;
    if (!slot->first || !S_ISREG(now))
        return !slot->first || !S_ISLNK(now) ||
               plan->request.disk->has_target(slot->now, slot->first->second);
    if (plan_find_scratch(plan, slot->then))
        return true; /* which is overwritten where it is */
    const struct sighting *kept = slot->original ? slot->original->sighting : NULL;
    return kept && (is_same_file(&kept->facts, &slot->disk) ||
                    (slot->first->record.flags & UNDO_COPIED && kept->track_count == 0 &&
                     !sighting_of(plan, &slot->disk) && now == then &&
                     file_is_unchanged(&slot->first->record.state, &slot->disk.state)));
}

static bool must_go(const struct plan *plan, const struct slot *slot)
{
    if (slot->disk.state.mode == 0 || (S_ISSOCK(slot->disk.state.mode) && !slot->parent->is_new))
        return false;
    if (S_ISDIR(slot->disk.state.mode))
        return slot->folder && slot->folder->is_new;
    return !holds_what_it_did(plan, slot);
}

static bool is_anothers(const struct plan *plan, const struct slot *slot)
{
    /* It may have come out of a scratch tree, within its directory. */
    if (slot->is_stray && !slot->is_scratch)
        return !may_have_lost_records(plan, &slot->disk, false) && !is_removed_on_nfs(slot->now) &&
               !S_ISSOCK(slot->disk.state.mode);
    return !holds_only_the_jobs(plan, &slot->disk, slot->is_scratch);
}

static void remove_file(struct plan *plan, const struct slot *slot, bool is_forced)
{
    struct sighting *sighting = sighting_of(plan, &slot->disk);
    struct step *step = plan_add(plan, STEP_REMOVE, slot->now, slot->is_scratch);
    step->state = slot->disk.state;
    step->flags |= is_forced ? STEP_IS_FORCED : 0;
    if (sighting && sighting->name_then) {
        sighting->name_now = slot->now;
        step->flags |= STEP_IS_QUIET;
    }
}

static bool has_moved(const struct folder *folder)
{
    return folder && !folder->is_new && folder->now != folder->origin;
}

const char *plan_choose_parking(struct plan *plan, const struct slot *slot)
{
    const struct slot *stable = NULL;
    /* By their first places: a way that mixed those with later ones could go round for ever. */
    for (const struct folder *above = slot->parent; above != &plan->history.root;
         above = above->origin->parent) {
        bool stays =
            above->now && !above->is_new && !has_moved(above) && S_ISDIR(above->now->disk.state.mode);
        stable = !stays ? NULL : stable ? stable : above->now;
    }
    for (size_t number = plan->step_count;; number++) {
        const char *path =
            arena_print(&plan->arena, "%s/.belay-moving-%zu", stable ? stable->now : "", number);
        if (plan_look(plan, path).state.mode == 0)
            return path;
    }
}

static void decide_removal(struct plan *plan, struct slot *slot)
{
    const struct sighting *sighting = sighting_of(plan, &slot->disk);
    bool is_foreign = plan_judges(plan, slot->is_scratch) && is_anothers(plan, slot);
    /* On another host than the job's, it is some other file by the same name. */
    if (is_foreign && slot->is_scratch && !slot->is_touched_here && !(slot->then && slot->original))
        return;
    if (is_foreign && !(sighting && sighting->name_then) &&
        !(slot->is_stray && !slot->is_scratch && slot->parent->now->is_stray))
        plan_object(plan,
                    slot->is_stray ? "someone else has put %s into a directory that the job has made since"
                                   : "someone else has written to %s, which the job has made since",
                    slot->now);
    slot->is_removed = true;
    if (!S_ISDIR(slot->disk.state.mode))
        remove_file(plan, slot, is_foreign);
}

void plan_unlocking(struct plan *plan)
{
    struct history *history = &plan->history;
    for (size_t i = 0; i < history->slot_count; i++) {
        const struct slot *slot = history->slots[i];
        if (S_ISDIR(slot->disk.state.mode) && (slot->disk.state.mode & S_IRWXU) != S_IRWXU && slot->folder &&
            (slot->folder->attributes || slot->folder->is_new)) {
            struct step *step = plan_add(plan, STEP_MODE, slot->now, slot->is_scratch);
            step->state.mode = slot->disk.state.mode | S_IRWXU;
            step->flags |= STEP_IS_QUIET;
        }
    }
}

void plan_removals(struct plan *plan)
{
    struct history *history = &plan->history;
    for (size_t i = 0; i < history->slot_count; i++)
        if (must_go(plan, history->slots[i]))
            decide_removal(plan, history->slots[i]);
    for (size_t i = history->slot_count; i-- > 0;) {
        const struct slot *slot = history->slots[i];
        if (!S_ISDIR(slot->disk.state.mode))
            continue;
        if (slot->is_removed) {
            plan_add(plan, STEP_REMOVE_DIRECTORY, slot->now, slot->is_scratch);
        } else if (has_moved(slot->folder)) {
            slot->folder->parking = plan_choose_parking(plan, slot);
            struct step *step = plan_add(plan, STEP_RENAME, slot->folder->parking, slot->is_scratch);
            step->source = slot->now;
            step->flags |= STEP_IS_QUIET;
        }
    }
}

static bool is_on_disk(const struct folder *folder)
{
    return folder->now && S_ISDIR(folder->now->disk.state.mode);
}

void plan_directories(struct plan *plan)
{
    struct history *history = &plan->history;
    sort_slots(history, compare_then);
    for (size_t i = 0; i < history->slot_count; i++) {
        const struct slot *slot = history->slots[i];
        const struct folder *folder = slot->then ? slot->original_folder : NULL;
        if (folder && folder->parking) {
            struct step *step = plan_add(plan, STEP_RENAME, slot->then, slot->is_scratch);
            step->source = folder->parking;
            step->old_name = folder->now->now;
        } else if (folder && !is_on_disk(folder) && folder->attributes) {
            plan_add(plan, STEP_MAKE, slot->then, slot->is_scratch)->state.mode =
                folder->attributes->record.state.mode | S_IRWXU;
        }
    }
}

/* Last, and from the inside out, since a mode may shut us out. */
void plan_directory_modes(struct plan *plan)
{
    for (size_t i = plan->history.slot_count; i-- > 0;) {
        const struct slot *slot = plan->history.slots[i];
        const struct folder *folder = slot->then ? slot->original_folder : NULL;
        if (!folder || !folder->attributes)
            continue;
        mode_t then = folder->attributes->record.state.mode;
        mode_t now = is_on_disk(folder) ? folder->now->disk.state.mode : then;
        if (then != (now | S_IRWXU)) {
            struct step *step = plan_add(plan, STEP_MODE, slot->then, slot->is_scratch);
            step->state.mode = then;
            step->flags |= then == now ? STEP_IS_QUIET : 0;
        }
    }
}
