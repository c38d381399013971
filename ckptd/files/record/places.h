/* What a path leads to, and how Belay treats the files there. */
#pragma once

#include "ckptd/files/base/file_state.h"
#include "proto/base/text.h"
#include "proto/files/homes.h"

/* These last as long as the recorder does. */
struct job_places {
    const char *directory; /* of its checkpoints. It need not exist yet */
    const char *home;      /* where it was started */
    const struct homes *homes;
    uint64_t job;
};

enum place_kind {
    PLACE_IGNORED, /* the kernel's files, and Belay's own */
    PLACE_SHARED,  /* a restart finds it, wherever that is */
    PLACE_SCRATCH, /* it may be on this node alone, or be emptied: checkpoints hold its files whole */
    PLACE_FORMER,  /* in the directory that the job's is a copy of */
};

struct place {
    enum place_kind kind;
    bool is_detached; /* it was reached by a descriptor, and its path leads elsewhere or nowhere */
    bool is_on_network;
    bool has_followed; /* a link at the end of the path that was given */
    struct file_facts file, parent;
    const char *name;      /* the path's last part */
    char path[PATH_MAX];   /* with no symbolic link, "." or ".." */
    char handle[PATH_MAX]; /* that opens the file */
};

/* A thread's own. It remembers the last directory. */
struct finder {
    char given[PATH_MAX], found[PATH_MAX];
    struct file_facts facts;
    uint32_t moves;
    long file_system;
};

/* Whether a change there could not be undone, because the log would be lost with this host. */
bool place_outlasts_log(const struct place *place);

/* Whether a change in this directory shows on every node at once. NFS, for one, answers from its cache. */
bool place_is_coherent(const char *directory);

void places_init(const struct job_places *places);
extern struct job_places job_places;

/* `thread` is the one that /proc/self means. A path whose directory cannot be entered is PLACE_IGNORED, since
 * the job can do nothing there. */
int place_find(struct finder *finder, pid_t thread, const char *path, bool follows, struct place *place);
/* For a file that has lost the name which it was opened by: looks for another in that directory. */
bool place_find_other_name(struct finder *finder, const struct place *place, struct place *named);
void place_parent(const struct place *place, char parent[PATH_MAX]);

/* /proc hides the files of such a thread, whose call will never be made. */
bool thread_is_dying(pid_t thread);

/* Has every finder look again. */
void places_note_move(void);
