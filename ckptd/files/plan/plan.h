/* Deciding what a restart must do to the job's files, and whether it may. It changes nothing, and sees the
 * disk only through `struct disk`. `--dry-run`, `verify`, `list`, restarts, rollbacks and replays all ask it.
 */
#pragma once

#include "ckptd/files/plan/history.h"
#include "ckptd/store/recipes.h"
#include "ckptd/store/scratch.h"

#include <stdio.h>

/* A link at the end of a path is not followed. */
struct disk {
    int (*look)(const char *path, struct file_facts *facts);
    /* Gives names that last as long as the arena. The caller frees the array. */
    size_t (*list)(const char *path, struct arena *arena, const char ***names);
    bool (*has_target)(const char *path, const char *target);
    /* Returns 0 or a negative errno. */
    int (*access)(const char *path, int mode);
    bool (*has_contents)(const struct scratch_file *file, const char *path);
    uint64_t (*fingerprint)(const char *path, uint64_t size, int64_t modified_ns);
    uint64_t (*fingerprint_ends)(const char *path, uint64_t length);
    uint64_t host;
    uid_t user;
};

enum step_kind {
    STEP_OUTCOME, /* logs what became of a rename that was cut off */
    STEP_MODE,
    STEP_REMOVE,
    STEP_REMOVE_DIRECTORY,
    STEP_RENAME, /* from `source` */
    STEP_MAKE,   /* a directory, a link to `source`, a named pipe, or an empty file */
    STEP_LINK,   /* to `source`; or a copy, if it is one or on another file system */
    STEP_CONTENTS,
    STEP_SCRATCH, /* makes or overwrites it */
};

enum step_flag {
    STEP_IS_SCRATCH = 1,
    STEP_IS_FORCED = 2, /* it holds bytes that are not the job's */
    STEP_IS_QUIET = 4,  /* it is a part of what another step tells of */
    STEP_COPIES = 8,
    STEP_HAS_HAPPENED = 16,
    STEP_STANDS_IN = 32, /* for a file that one of these ranks has open, and that someone has removed */
};

/* Old bytes: in a log's BLOCKS, or in memory. */
struct extent {
    struct range range;
    const struct undo_entry *blocks;
    const void *bytes;
};

struct step {
    enum step_kind kind;
    unsigned flags;
    const char *path, *source;
    const char *old_name;    /* for the user: where it comes back from, or NULL */
    struct file_state state; /* that it is to have */
    uint64_t size_now;
    const struct extent *extents; /* in no order, and none overlaps another */
    size_t extent_count;
    const struct scratch_file *scratch;
    uint64_t id;
};

/* A node that goes by a survey judges only scratch files. Of a shared file that one of its ranks has open,
 * and that is not plainly as it was, it writes a **doubt** for the first node to settle. */
struct doubts {
    bool leaves_shared_files; /* to the first node */
    FILE *raised;             /* or NULL, once they have been settled */
    const char *node;
    const char *received; /* what the others have raised, end to end */
    size_t received_bytes;
};

struct plan_request {
    const struct disk *disk;
    struct history_source source;       /* but for the last three functions and their context */
    const struct homes *homes;          /* for the paths in the checkpoint */
    const struct recipes *recipes;      /* of the ranks whose open files are checked, or NULL */
    const struct scratch_sets *scratch; /* or NULL */
    struct undo_position position;
    bool is_old;    /* the generation has no undo logs of its own */
    bool is_replay; /* other ranks live, and go on changing their files */
    bool is_for_one_host;
    /* Of a copy whose original still exists: where that is, and the directory that has been copied with the
     * checkpoints, or NULL. */
    const char *original, *own_root;
    bool is_original_busy;
    struct doubts doubts;
};

struct plan {
    struct plan_request request;
    struct step *steps;
    size_t step_count;
    /* Why it must not be carried out unless it is forced, as clauses. */
    const char **objections;
    size_t objection_count;
    const char *obstacle; /* that force does not overcome, or NULL */
    /* What the job has made, and whose records may have been lost with its node. */
    struct unlogged {
        const char *path;
        bool is_scratch;
        struct file_facts facts;
    } * unlogged;
    size_t unlogged_count;
    struct history history;
    struct map sightings; /* see sightings.h */
    struct {
        struct map seen, unsure;
        struct map changed; /* the identities of all files that the job has changed */
        struct map
            unplaced; /* identities that one node of several has changed, at names that they have left */
        int64_t any_unsure_until;
    } traces;           /* the same */
    struct map trees;   /* see planning.h */
    struct map scratch; /* from paths to the checkpoint's scratch files that concern these ranks' hosts */
    struct arena arena;
};

/* What the request refers to must outlast the plan. */
void plan_make(const struct plan_request *request, struct plan *plan);
/* For an old generation, once the first plan has been carried out: the little that its images tell of. Its
 * objections are only warnings. */
void plan_make_from_images(const struct plan_request *request, struct plan *plan);
void plan_free(struct plan *plan);
