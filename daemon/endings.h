/* Telling a job that ranks have ended.
 *
 * The first end is told at once. Those that follow are gathered for a moment, and go as ranges; the more
 * ranges there were, the longer the next wait. So a job's end costs each node a few messages, and not one for
 * each rank. Subtrees whose ranks have all ended are not told.
 *
 * A guest's end is never held back, since every rank must know of it before a checkpoint drains.
 */
#pragma once

#include "proto/network/note.h"

#include <ev.h>

struct job;
struct client;

/* Ranks that somebody has yet to be told of. */
struct untold {
    uint64_t *bits;
    uint32_t first, end; /* there are none outside these */
};

struct endings {
    struct untold for_ranks, for_neighbours[1 + TREE_FAN_OUT]; /* the parent, and then the children */
    uint64_t *known;                                           /* a bit for each that has been spread */
    uint32_t alive_below[TREE_FAN_OUT];
    ev_timer pause;
};

int endings_open(struct job *job);
void endings_close(struct job *job);

void endings_tell_ranks(struct job *job, uint32_t rank);
/* Of all that have ended. */
void endings_tell_newcomer(const struct job *job, struct client *newcomer);

/* Once all that it sent has arrived. `source` is the neighbour that has said so, or NO_NODE. */
void endings_spread(struct job *job, uint32_t source, uint32_t rank);
/* For one that the last daemon had spread. */
void endings_recall(struct job *job, uint32_t rank);
/* Of all that have been spread, for a neighbour that may have lost them. */
void endings_retell(struct job *job, uint32_t node);
/* A guest may be on a node that had no use for them. */
void endings_review(struct job *job);
void endings_on_note(struct job *job, uint32_t node, const struct note *note);
