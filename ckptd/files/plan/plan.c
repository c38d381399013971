#include "ckptd/files/plan/sightings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct step *plan_add(struct plan *plan, enum step_kind kind, const char *path, bool is_scratch)
{
    struct step *step = &ARRAY_ADD(plan->steps, plan->step_count);
    *step = (struct step){kind, is_scratch ? STEP_IS_SCRATCH : 0, .path = path};
    return step;
}

void plan_object(struct plan *plan, const char *format, ...)
{
    char text[3 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    ARRAY_ADD(plan->objections, plan->objection_count) = arena_print(&plan->arena, "%s", text);
}

struct file_facts plan_look(struct plan *plan, const char *path)
{
    struct file_facts facts;
    int error = plan->request.disk->look(path, &facts);
    if (error < 0 && !plan->obstacle)
        plan->obstacle = arena_print(&plan->arena, "cannot look at %s: %s", path, errno_text(error));
    return facts;
}

const char *plan_translate(struct plan *plan, const char *path)
{
    char room[PATH_MAX];
    return homes_translate(plan->request.homes, path, room) == room ? arena_print(&plan->arena, "%s", room)
                                                                    : path;
}

const struct scratch_file *plan_find_scratch(const struct plan *plan, const char *path)
{
    const struct scratch_file **file = path ? map_find(&plan->scratch, text_key(path)) : NULL;
    return file ? *file : NULL;
}

struct whereabouts plan_find(struct plan *plan, const char *path)
{
    const char *rest;
    struct slot *slot = history_find(&plan->history, path, &rest), *place = slot;
    if (slot && slot->original_folder)
        place = slot->original_folder->now;
    if (slot && *rest == '\0') {
        bool is_touched = slot->first || slot->original;
        return (struct whereabouts){is_touched ? slot : NULL, place ? place->now : NULL,
                                    place && !place->is_removed ? place->disk
                                                                : (struct file_facts){.device = 0}};
    }
    if (slot && (!place || place->is_removed || !S_ISDIR(place->disk.state.mode)))
        return (struct whereabouts){0};
    const char *now = slot ? arena_print(&plan->arena, "%s%s", place->now, rest) : path;
    return (struct whereabouts){NULL, now, plan_look(plan, now)};
}

/* Nothing has been done since, so the disk shows it. The answer is logged for when that is no longer so. */
static bool has_happened(const struct undo_entry *move, void *context)
{
    struct plan *plan = context;
    struct file_facts from = plan_look(plan, move->path);
    bool result = move->record.flags & UNDO_EXCHANGES ? from.state.identity != move->record.state.identity
                                                      : !S_ISDIR(from.state.mode);
    struct step *step = plan_add(plan, STEP_OUTCOME, move->path, move->record.flags & UNDO_SCRATCH);
    step->flags |= STEP_IS_QUIET | (result ? STEP_HAS_HAPPENED : 0);
    step->id = move->record.id;
    return result;
}

static bool is_in_checkpoint(const char *scratch_path, void *plan)
{
    return plan_find_scratch(plan, scratch_path);
}

static bool enters_tree(const char *scratch_path, const struct read_log *log, void *plan)
{
    struct scratch_tree *tree = plan_find_tree(plan, scratch_path);
    if (tree) {
        tree->is_touched = true;
        tree->is_touched_here |= log->is_from_here;
        if (log->is_from_here && log->modified_ns < tree->unknown_until)
            tree->unknown_until = log->modified_ns;
    }
    return tree;
}

static void spare_the_original(struct plan *plan)
{
    const struct plan_request *request = &plan->request;
    for (const struct step *step = plan->steps; request->original && step < plan->steps + plan->step_count;
         step++)
        if (!(step->flags & STEP_IS_QUIET) && plan_judges(plan, step->flags & STEP_IS_SCRATCH) &&
            !(request->own_root && path_within(step->path, request->own_root)) &&
            (request->is_original_busy || !(step->flags & STEP_IS_SCRATCH)))
            plan_object(plan, "%s belongs to the job in %s, which this one is a copy of", step->path,
                        request->original);
}

void plan_make(const struct plan_request *request, struct plan *plan)
{
    *plan = (struct plan){.request = *request};
    plan->request.source.has_happened = has_happened;
    plan->request.source.is_in_checkpoint = is_in_checkpoint;
    plan->request.source.context = plan;
    plan->request.source.enters_tree = enters_tree;
    plan_index_scratch(plan);
    history_fold(&plan->request.source, &plan->history);
    if (plan->history.gap)
        plan_object(plan, "the job has since %s, and that cannot be undone", plan->history.gap);
    if (plan_judges(plan, false))
        plan_follow_stale_paths(plan);
    plan_look_at_files(plan);
    plan_unlocking(plan);
    plan_returned_files(plan);
    plan_removals(plan);
    plan_directories(plan);
    plan_files(plan);
    plan_scratch(plan);
    plan_check_open_files(plan);
    plan_settle_doubts(plan);
    plan_directory_modes(plan);
    spare_the_original(plan);
}

void plan_free(struct plan *plan)
{
    sightings_free(plan);
    history_free(&plan->history);
    map_clear(&plan->scratch);
    map_clear(&plan->trees);
    free(plan->steps);
    free(plan->unlogged);
    free(plan->objections);
    arena_free(&plan->arena);
}
