/* What the parts of the planner share. */
#pragma once

#include "ckptd/files/plan/plan.h"

struct step *plan_add(struct plan *plan, enum step_kind kind, const char *path, bool is_scratch);
void plan_object(struct plan *plan, const char *format, ...) PRINTF_LIKE(2);

static inline bool plan_judges(const struct plan *plan, bool is_scratch)
{
    return is_scratch || !plan->request.doubts.leaves_shared_files;
}

struct file_facts plan_look(struct plan *plan, const char *path);
/* A path from the checkpoint, where it is now. */
const char *plan_translate(struct plan *plan, const char *path);
/* The checkpoint's, or NULL. */
const struct scratch_file *plan_find_scratch(const struct plan *plan, const char *path);

/* A scratch directory that the job had made. The checkpoint has all that was in it, so it is made equal to
 * that, however the job has rearranged it since. A replay goes by the logs instead, since live ranks may be
 * in it. */
struct scratch_tree {
    bool is_touched, is_touched_here;
    /* If it was saved on another host, this one may have files in it from another generation, of which no log
     * tells. They are no newer than this. */
    int64_t unknown_until;
};

/* The outermost that is this path or holds it; or NULL. */
struct scratch_tree *plan_find_tree(const struct plan *plan, const char *path);

/* What a path of the checkpoint's time leads to. */
struct whereabouts {
    struct slot *slot; /* its own, if the job has touched it; or NULL */
    const char *now;   /* NULL if there is no such place */
    struct file_facts disk;
};

struct whereabouts plan_find(struct plan *plan, const char *path);

/* A slot's path now, or at the checkpoint; NULL if it has none. */
const char *plan_path_of(struct plan *plan, const struct slot *slot, bool is_then);
/* A free name in the nearest directory above the slot that stays where it is. */
const char *plan_choose_parking(struct plan *plan, const struct slot *slot);

/* The parts, in their order. */
void plan_index_scratch(struct plan *plan);
void plan_follow_stale_paths(struct plan *plan);
void plan_look_at_files(struct plan *plan);
void plan_unlocking(struct plan *plan);
/* A file that an earlier restart has given a name back may have other names, of which no log knows. So its
 * bytes are put back even if it is to lose every name that the logs do know. */
void plan_returned_files(struct plan *plan);
void plan_removals(struct plan *plan);
void plan_directories(struct plan *plan);
void plan_files(struct plan *plan);
void plan_scratch(struct plan *plan);
void plan_check_open_files(struct plan *plan);
void plan_settle_doubts(struct plan *plan);
void plan_directory_modes(struct plan *plan);

/* Looks for a file that an old generation had open for writing, under another name in its directory. */
const char *plan_find_renamed(struct plan *plan, const struct prologue_entry *entry);
