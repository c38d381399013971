/* Checking that the files which ranks have open will be as they left them. */
#include "ckptd/files/plan/sightings.h"
#include "proto/base/maps.h"

#include <errno.h>
#include <unistd.h>

/* A verdict is this, 0 or a negative errno. */
#define CHANGED 1

struct need {
    const struct prologue_entry *entry;
    const char *path;
    const char *who; /* the rank, for a message */
    bool is_mapped;  /* by any of these ranks, so that its time means nothing */
};

struct doubt {
    struct image_record record;
    struct image_file file; /* its `path_bytes` are those that follow, with their padding */
    int32_t verdict;        /* of the rank's node, which stands unless the job has changed the file */
    uint32_t is_mapped;
    char who[128];
    char path[];
};

static bool can_stand_in(const struct need *need, int verdict)
{
    mode_t mode = need->entry->file.mode;
    return verdict == -ENOENT && (S_ISREG(mode) || S_ISDIR(mode)) && !starts_with(need->path, "/proc/") &&
           !starts_with(need->path, "/sys/");
}

static void object(struct plan *plan, const struct need *need, int verdict)
{
    if (verdict == CHANGED)
        plan_object(plan, "someone else has changed %s, which %s has open", need->path, need->who);
    if (verdict >= 0)
        return;
    const char *text =
        arena_print(&plan->arena, "%s needs %s: %s", need->who, need->path, errno_text(verdict));
    if (can_stand_in(need, verdict))
        plan_object(plan, "%s", text);
    else
        plan->obstacle = text;
}

static void stand_in(struct plan *plan, const struct need *need, int verdict)
{
    if (!can_stand_in(need, verdict))
        return;
    struct step *step = plan_add(plan, STEP_MAKE, need->path, false);
    step->state.mode = need->entry->file.mode;
    step->flags |= STEP_IS_FORCED | STEP_STANDS_IN;
}

static bool is_as_it_was(const struct plan *plan, const struct need *need, const struct whereabouts *found,
                         const struct sighting *sighting)
{
    const struct prologue_entry *entry = need->entry;
    const struct file_state *state = sighting ? &sighting_oldest(sighting)->record.state : &found->disk.state;
    struct file_state then = {.size = entry->record.length, .modified_ns = entry->file.modified_ns};
    if (entry->record.flags & FILE_APPENDED) /* the job's next bytes go after anyone else's */
        return state->size >= then.size;
    if (file_is_unchanged(&then, state) || state->size != then.size)
        return state->size == then.size;
    /* Only its owner can give a file its old time back. */
    bool is_written = entry->record.flags & FILE_WRITTEN;
    if (need->is_mapped || sighting_is_mapped(sighting) ||
        (is_written && found->disk.owner != plan->request.disk->user))
        return true;
    const char *path = found->slot && found->slot->first ? found->slot->first->second : found->now;
    return entry->file.fingerprint != 0 && path &&
           entry->file.fingerprint == plan->request.disk->fingerprint(path, state->size, state->modified_ns);
}

static int judge(struct plan *plan, const struct need *need, const struct whereabouts *found,
                 const struct sighting *sighting)
{
    const struct plan_request *request = &plan->request;
    uint32_t flags = need->entry->record.flags;
    int error = sighting && found->slot ? 0
                : found->disk.state.mode == 0
                    ? -ENOENT
                    : request->disk->access(found->now, flags & FILE_WRITTEN    ? W_OK
                                                        : flags & FILE_ANY_SIZE ? F_OK
                                                                                : R_OK);
    if (error == -EACCES && found->disk.owner == request->disk->user && !request->is_old)
        error = 0; /* the rank lifts its own mode for a moment */
    if (error == -ENOENT && request->is_old && flags & FILE_WRITTEN &&
        (flags & FILE_CONTENTS || plan_find_renamed(plan, need->entry)))
        return 0;
    if (error < 0 || flags & FILE_ANY_SIZE || request->is_old || request->is_replay)
        return error;
    return is_as_it_was(plan, need, found, sighting) ? 0 : CHANGED;
}

static int judge_by_logs(struct plan *plan, const struct need *need)
{
    struct whereabouts found = plan_find(plan, need->path);
    const struct slot *slot = found.slot;
    if (slot && slot->original_folder)
        return 0;
    return judge(plan, need, &found,
                 slot && slot->original ? slot->original->sighting : sighting_of(plan, &found.disk));
}

static void raise_doubt(struct plan *plan, const struct need *need, int verdict)
{
    const struct doubts *doubts = &plan->request.doubts;
    size_t length = strlen(need->path);
    struct doubt doubt = {need->entry->record, need->entry->file, verdict, .is_mapped = need->is_mapped};
    doubt.file.path_bytes = (uint32_t)round_up(length + 1, 8);
    copy_text(doubt.who, sizeof(doubt.who),
              arena_print(&plan->arena, "%s on node %s", need->who, doubts->node));
    fwrite(&doubt, sizeof(doubt), 1, doubts->raised);
    fwrite(need->path, length, 1, doubts->raised);
    fwrite((char[8]){0}, doubt.file.path_bytes - length, 1, doubts->raised);
}

static int judge_by_disk(struct plan *plan, const struct need *need)
{
    const struct prologue_entry *entry = need->entry;
    struct whereabouts found = {.now = need->path};
    struct file_state then = {.size = entry->record.length, .modified_ns = entry->file.modified_ns};
    int verdict = plan->request.disk->look(need->path, &found.disk);
    verdict = verdict < 0 ? verdict : judge(plan, need, &found, NULL);
    bool is_plain =
        verdict == 0 && (entry->record.flags & FILE_ANY_SIZE || file_is_unchanged(&then, &found.disk.state));
    if (!is_plain && plan->request.doubts.raised)
        raise_doubt(plan, need, verdict);
    return verdict;
}

static const struct slot *last_touched_on(const struct plan *plan, const char *path)
{
    return history_last_touched(history_find(&plan->history, path, &(const char *){NULL}));
}

static void check(struct plan *plan, const struct need *need)
{
    const struct plan_request *request = &plan->request;
    if (request->original && need->entry->record.flags & FILE_WRITTEN &&
        !(request->own_root && path_within(need->path, request->own_root)))
        plan_object(plan, "%s writes %s, which belongs to the job in %s that this one is a copy of",
                    need->who, need->path, request->original);
    const struct slot *touched = last_touched_on(plan, need->path);
    bool judges = plan_judges(plan, touched && touched->is_scratch);
    int verdict = (judges ? judge_by_logs : judge_by_disk)(plan, need);
    if (judges)
        object(plan, need, verdict);
    stand_in(plan, need, verdict);
}

/* The path may be a local one on the rank's host, unless the logs show it to be shared. */
static void settle(struct plan *plan, const struct doubt *doubt)
{
    struct prologue_entry entry = {doubt->record, doubt->file, .path = doubt->path};
    struct need need = {&entry, doubt->path, doubt->who, doubt->is_mapped};
    const struct slot *touched = last_touched_on(plan, need.path);
    struct file_facts facts = {0};
    if (!touched)
        plan->request.disk->look(need.path, &facts);
    bool is_known = touched ? !touched->is_scratch : sighting_of(plan, &facts) != NULL;
    object(plan, &need, is_known ? judge_by_logs(plan, &need) : doubt->verdict);
}

void plan_settle_doubts(struct plan *plan)
{
    const struct doubts *doubts = &plan->request.doubts;
    struct map settled = {0}; /* every node may have the same */
    const struct doubt *doubt;
    for (size_t at = 0; at < doubts->received_bytes; at += sizeof(*doubt) + doubt->file.path_bytes) {
        doubt = (const struct doubt *)(doubts->received + at);
        uint64_t key[] = {undo_hash(doubt->path, strlen(doubt->path)), doubt->record.flags,
                          doubt->record.length, (uint64_t)doubt->file.modified_ns,
                          (uint64_t)doubt->verdict * 2 + doubt->is_mapped};
        if (!map_find(&settled, KEY_OF(key)))
            settle(plan, doubt);
        map_enter(&settled, KEY_OF(key), 0);
    }
    map_clear(&settled);
}

static bool is_needed(const struct prologue_entry *entry)
{
    return entry->record.type == IMAGE_FILE && !(entry->record.flags & (FILE_UNNAMED | FILE_CLOSED));
}

void plan_check_open_files(struct plan *plan)
{
    const struct recipes *recipes = plan->request.recipes;
    struct map uses = {0}; /* by path, so that each is checked once */
    struct prologue_entry entry;
    for (int pass = 0; recipes && pass < 2; pass++) {
        RECIPES_FOR_EACH (recipe, recipes) {
            const char *who = arena_print(&plan->arena, "rank %u", recipe->rank);
            bool is_movable = false;
            for (uint64_t cursor = 0; prologue_next(&recipe->prologue, &cursor, &entry);) {
                if (!is_needed(&entry))
                    continue;
                struct use {
                    bool is_mapped, is_checked[2];
                } *use = map_enter(&uses, text_key(entry.path), sizeof(*use));
                bool *is_checked = &use->is_checked[!!(entry.record.flags & FILE_APPENDED)];
                const char *path = pass == 0 || *is_checked ? NULL : plan_translate(plan, entry.path);
                use->is_mapped |= entry.record.flags & FILE_MAPPED;
                is_movable |= entry.record.flags & FILE_MOVABLE;
                *is_checked = pass == 1;
                if (path && !plan_find_scratch(plan, path))
                    check(plan, &(struct need){&entry, path, who, use->is_mapped});
            }
            if (!is_movable && plan->request.homes->former[0] != '\0')
                plan->obstacle =
                    "its directory has been copied or moved, and a job that was started by Belay 0.2 "
                    "restarts only where it ran";
        }
    }
    map_clear(&uses);
}
