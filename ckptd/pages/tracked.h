/* A process whose writes ckptd tracks, from one checkpoint to the next. One thread at a time works on each.
 */
#pragma once

#include "ckptd/pages/view.h"
#include "ckptd/store/deposit.h"

#include <ev.h>

struct tracked {
    struct tracked *next;
    pid_t pid; /* for any thread: the view is one thread's at a time */
    struct view view;
    _Atomic bool is_captured; /* hands the view from the capture's thread to the sink's */
    int userfaults;
    ev_io heap_events;
    _Atomic uint64_t removed_start, removed_end; /* around all that those have named since it was looked at */
    uint64_t untracked_bytes;                    /* of its resident memory, when it was last looked at */
    /* At a capture: the pieces that are still to be stored, one after another. */
    unsigned char *buffer;
    size_t buffer_capacity, buffered_bytes;
};

/* What the threads of one checkpoint share. */
struct storing {
    struct deposit *deposit;
    _Atomic bool is_cancelled;
    bool is_paused; /* the job waits for the commit anyway, so a buffer would gain nothing */
    /* In a move, it takes the place of the store. It sends what the process's view has unsent. */
    int (*send)(struct tracked *process, bool is_last, struct reason *why);
};

/* For the main thread. The first takes both descriptors. */
struct tracked *tracked_new(pid_t pid, const int userfaults[2]);
void tracked_free(struct tracked *process);

/* How much of what has changed may be stored after the process has gone on. */
uint64_t tracked_buffer_max(const struct tracked *process);
/* While it runs: about how much a capture would have to read. It gets the buffer ready for that. */
uint64_t tracked_estimate(struct tracked *process, struct storing *storing);

/* While the node stands still. The first reads the process's array of ranges, and looks at their pages. */
int tracked_look(struct tracked *process, uint64_t ranges, size_t count, struct storing *storing,
                 struct reason *why);
void tracked_protect(struct tracked *process, bool only_samples);
/* Stores or copies all that is not known, so that the process may go on. */
int tracked_capture(struct tracked *process, struct storing *storing, struct reason *why);

/* While it runs, after tracked_protect(): stores what is not known, unless it is already being written again.
 */
int tracked_store_ahead(struct tracked *process, struct storing *storing, struct reason *why);
/* The same, in its place, for samples: waits a fraction of the time that storing would take, and says whether
 * most have been written again by then. */
bool tracked_outruns_store(struct tracked *process, const struct storing *storing);
/* After tracked_capture(): as `put_tracked` in struct image_sink. */
int tracked_put(struct tracked *process, const struct image_record *record, FILE *recipe,
                struct storing *storing, struct reason *why);
void tracked_drop_buffer(struct tracked *process);
