/* Keeping a restorer on the new node up to date with a process's tracked memory, page by page. It has each
 * range at its own address, and as one mapping, so the last round leaves nothing to copy there. */
#pragma once

#include "ckptd/pages/view.h"
#include "ckptd/store/sealed.h"

/* Starts as zeros, but for the stream. */
struct replica {
    struct sealed *stream;
    struct tracked_range *ranges; /* that the restorer has, in the view's order */
    size_t range_count;
    struct ranges pages; /* outside which those are zero */
    uint64_t bytes_sent;
};

/* Makes it like the view, which has just been scanned. Pages that cannot be read are left for the next round,
 * unless this `is_last`. The stream shows whether it has failed. */
int replica_update(struct replica *replica, struct view *view, bool is_last, struct reason *why);
/* Passes the rest of the process's image on, from behind its prologue. Returns false if that ends early. */
bool replica_complete(struct replica *replica, int image);
/* For a process that turns out to have no view. */
void replica_empty(struct replica *replica);
void replica_free(struct replica *replica);
