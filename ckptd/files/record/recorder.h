/* The recorder is told of each change before it is made, and keeps what that would destroy in the undo log.
 * A process has one, and any thread may call it. */
#pragma once

#include "ckptd/files/log/format.h"
#include "ckptd/files/record/places.h"
#include "proto/files/file_watch.h"

struct recorder_setup {
    struct job_places places;
    struct undo_origin origin;     /* but for its epochs and what describes this host */
    struct watch_board *board;     /* NULL if no grants are given */
    uint64_t (*take_ticket)(void); /* see struct log. NULL for a job on one node */
    bool notes_uses;
};

void recorder_init(const struct recorder_setup *setup);

/* Begins an epoch, and ends the last. No change may be under way. Before the first, the recorder only notes
 * where the job writes. */
void recorder_begin(uint32_t epoch);
/* Ends the epoch. */
void recorder_stop(void);
/* The same, for logs that are of no use and may be removed. */
void recorder_abandon(void);

/* A file that a restart has put beside the checkpoints already. It holds the bytes that are to go. */
struct displaced {
    const char *path; /* from DIR on; or NULL if they need not be kept */
    uint64_t shift;   /* where it begins in the file */
    bool is_copy;
};

struct request {
    struct change change;
    const char *paths[2];
    uint32_t rank;
    pid_t thread;
    bool takes_grants; /* it comes from a desk */
    const struct displaced *displaced;
    struct finder *finder;
    bool has_made_it; /* the name is logged as new, though it exists by now */
};

/* The change may be made once recorder_sync() has followed. After a failure it may be asked for again. */
int recorder_note(const struct request *request, struct watch_grant *grant, struct reason *why);
int recorder_sync(struct reason *why);

/* For a change that cannot be undone. `what` is a clause. */
int recorder_note_gap(const char *what, struct reason *why);

/* For a rename of a directory, whose node died before it could log this. */
int recorder_note_outcome(uint64_t id, bool is_scratch, bool has_happened, struct reason *why);

/* A few times a second, from one thread. */
void recorder_tick(void);

/* Makes the logs durable, and lets other nodes read all of them. */
int recorder_flush(struct reason *why);
/* Makes what the job has written durable; or with `for_other_nodes`, only seen from elsewhere. */
int recorder_sync_files(bool for_other_nodes, struct reason *why);

/* Ranks go on before ckptd has read what they have open and mapped, which it knows by path. So while it is
 * frozen no file loses its name, and no scratch file changes: such calls wait. */
void recorder_freeze(bool freezes);

/* At a checkpoint, of each file that a rank can write through a mapping; and then that there are no more. */
int recorder_note_mapped(struct finder *finder, const char *path, struct reason *why);
void recorder_forget_unmapped(void);
