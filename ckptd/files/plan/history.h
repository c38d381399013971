/* The undo logs, folded into a tree of what the job has touched. Of each name it knows what that held at the
 * checkpoint, and of each file what was done to it and where it has gone. It does no I/O. */
#pragma once

#include "ckptd/files/log/reader.h"

/* One node's changes to a file in one epoch. */
struct track {
    const struct undo_entry *file;
    const struct undo_entry *seen; /* the last, or NULL */
    bool is_open;                  /* its node was lost while the file was active */
    bool has_had_others;           /* it grew by more than its node had added */
    bool is_mapped;
    const struct undo_entry **blocks;
    size_t block_count;
    struct object *object;
    struct track *next;
};

/* A regular file, as known under one name. Those that are the same are matched up by a look at the disk,
 * since a copy of the job's directory has other inodes than the log tells of. */
struct object {
    struct slot *slot;
    const struct undo_entry *loss; /* the NAME that took it from there, or NULL */
    struct track *tracks;          /* a list */
    struct sighting *sighting;     /* the plan's */
};

/* A name in a directory. */
struct slot {
    struct folder *parent;
    const char *name;
    const struct undo_entry *first; /* NAME, or NULL if it has kept what it held */
    uint32_t last_start;            /* that has touched it */
    bool is_scratch;
    bool is_touched_here; /* on this host, which matters for scratch */

    struct object *original; /* at the checkpoint */
    struct object *current;  /* since the last NAME */
    struct object *departed; /* by the last NAME */
    struct folder *original_folder, *folder, *moved_away;

    /* The plan's. */
    const char *now, *then; /* its path; NULL if its directory has been replaced, or did not exist yet */
    struct file_facts disk;
    bool is_stray; /* no record names it */
    bool is_removed;
};

/* A directory. It keeps its slots when it is renamed. */
struct folder {
    struct slot *origin, *now; /* both NULL for the root; `now` also once another has replaced it */
    bool is_new;
    const struct undo_entry *attributes; /* the oldest record of its mode, or NULL */
    const struct undo_entry *burst;      /* of a log whose end is lost */
    struct map slots;                    /* from names to pointers */
    const char *parking;                 /* the plan's: where it waits between two renames */
};

/* A directory has left this path. */
struct departure {
    const struct undo_entry *move;
    const char *path;
    struct folder *folder;
};

struct history {
    struct folder root;
    struct slot **slots;
    struct folder **folders;
    struct object **objects;
    struct track **tracks;
    struct departure *departures;
    size_t slot_count, folder_count, object_count, track_count, departure_count;
    const char *gap; /* something that the job has done, and that cannot be undone; or NULL */
    struct arena arena;
};

struct history_source {
    const struct undo_entries *entries;
    bool (*is_wanted)(const struct undo_entry *entry, const void *context); /* or NULL for all */
    /* For a MOVE that has no OUTCOME. */
    bool (*has_happened)(const struct undo_entry *move, void *context);
    bool (*is_in_checkpoint)(const char *scratch_path, void *context);
    /* Whether it is in a directory that the checkpoint holds whole. Records of such paths get no slots. */
    bool (*enters_tree)(const char *scratch_path, const struct read_log *log, void *context);
    const void *filter;
    void *context;
};

void history_fold(const struct history_source *source, struct history *history);
void history_free(struct history *history);

struct slot *history_add_slot(struct history *history, struct folder *parent, const char *name);
/* Makes one for a slot that has none. */
struct folder *history_folder_at(struct history *history, struct slot *slot);

/* Gives the file that is now at this path below the folder. */
struct object *history_object_at(struct history *history, struct folder *folder, const char *path);
/* For one that has turned out to be of another file. */
void history_move_track(struct track *track, struct object *object);

/* Follows a path of the checkpoint's time as far as the tree goes. Returns the last slot, or NULL, and gives
 * the rest of the path. */
struct slot *history_find(const struct history *history, const char *path, const char **rest);
/* The nearest slot at or above this one that a record names. NULL if there is none, or `slot` is NULL. */
const struct slot *history_last_touched(const struct slot *slot);
