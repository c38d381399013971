/* A job's ties to its other nodes: notes over the tree, and what the engine reports. */
#pragma once

#include "daemon/job.h"

extern const struct engine_events network_events;

/* Every node knows the job by now, so the links of the tree can be made. */
void network_watch_neighbours(struct job *job);

void network_tell_node(struct job *job, uint32_t node, const struct note *note);
/* Returns their number. */
unsigned network_tell_neighbours(struct job *job, const struct note *note);
void network_tell_children(struct job *job, const struct note *note);

/* Tells the whole job that a rank of this node has gone, once what it had sent has arrived. */
void network_announce_gone(struct job *job, uint32_t rank);
/* The same for one that the last daemon knew to have gone, on any node. */
void network_recall_gone(struct job *job, uint32_t rank);

/* For a job that has come back to a new daemon: makes up for the notes that were lost with the last. */
void network_announce_return(struct job *job);
