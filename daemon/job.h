/* Jobs and their ranks. All of it can be rebuilt from what the clients hold, the ledger included. */
#pragma once

#include "daemon/client.h"
#include "daemon/coordinator.h"
#include "daemon/endings.h"
#include "daemon/engine/engine.h"
#include "proto/shm/segment.h"

struct arena {
    struct list link;
    struct engine_arena shown;
};

/* Its phase and pid are in the coordinator. */
struct rank {
    struct client *events;
    struct client *calls;
    int inbox, kick;
    int outbox, journal; /* in a job that keeps journals */
    int numa_node;       /* or -1 */
    struct counters last_counters;
    struct list arenas;
    size_t arena_count;
    bool asked_for; /* by a peer, before it had attached */

    bool is_away; /* it had attached to the last daemon, and is not all back with this one */
    bool is_down; /* it has died, and its queues wait for a successor */

    /* For a guest. */
    uint32_t node;
    bool is_visiting;
    struct client *admitted;
    bool is_charged;
};

struct job {
    struct list link;
    struct control_job description;
    char *directory;
    struct client *host;
    struct list next_hosts; /* with JOB_FOREIGN */
    struct layout *layout;
    struct engine_job *engine; /* NULL for a job on one node */
    struct rank *ranks;        /* see job_rank() */
    uint32_t ranks_to_restore;
    uint32_t guest_count;
    struct endings endings;
    struct list joiners;
    bool is_charged;
    uint32_t endpoints_charged; /* for its ranks */

    int ledger; /* or -1 */
    bool is_returning;
    uint32_t attempt_in_ledger, last_dead_attempt;
    ev_timer roll_call;
    struct checkpoint_history history;
    int64_t due_at; /* these two are its host's word */
    struct reason obstacle;
    int64_t checkpoint_began;

    struct coordinator coordinator;
    ev_timer deadline;
    bool wants_move;
    uint32_t unmet;       /* of a standby's neighbours */
    struct list served;   /* clients that wait for the checkpoint under way */
    struct list deferred; /* and for the next */
};

extern struct list jobs;

/* Makes the client the job's host. */
int job_open(struct client *host, struct control_message *message, struct reason *why);
/* The same, or the next in line if the job is open. */
int job_share(struct client *host, struct control_message *message, struct reason *why);
/* For a host whose connection has closed. */
void job_lose_host(struct client *host);
/* Has its ranks attach anew, to the standby that takes it over. */
void job_send_ranks_on(struct job *job);
/* Drops its ranks' connections, and frees it. */
void job_close(struct job *job);

bool job_is_visible_to(const struct job *job, const struct client *client);
/* From a daemon that may have had higher limits. */
bool job_is_above_limits(const struct job *job);
/* By job.id and job.uid, or else by job.name, or else by the directory in the text. If there is none, it
 * tells the asker so. */
struct job *job_find(struct client *asker, const struct control_message *message);
/* Neither finds a standby. */
struct job *job_find_by_id(const struct client *owner, uint64_t id);

static inline bool job_is_standby(const struct job *job)
{
    return job->description.flags & JOB_STANDBY;
}

/* Its ranks go on elsewhere, so their end here is no news. */
static inline bool job_has_left(const struct job *job)
{
    return job->coordinator.phase == CHECKPOINT_HALTED && job->coordinator.goal == GOAL_MOVE;
}

/* For a rank, or any number that a guest may have. The ranks of other nodes share one entry, which stays
 * empty. */
static inline struct rank *job_rank(const struct job *job, uint32_t rank)
{
    const struct layout_node *self = &job->layout->nodes[job->layout->self];
    if (rank >= job->description.size)
        return &job->ranks[1 + self->rank_count + (rank - job->description.size)];
    return &job->ranks[rank - self->first_rank < self->rank_count ? 1 + rank - self->first_rank : 0];
}

static inline enum rank_phase rank_phase(const struct job *job, uint32_t rank)
{
    return job->coordinator.ranks[rank].phase;
}

static inline uint32_t job_member_count(const struct job *job)
{
    return job->description.size + job->guest_count;
}

/* This node's ranks, and then all guests. */
#define JOB_FOR_EACH_HERE(rank, job)                                                    \
    for (uint32_t rank = (job)->coordinator.first_rank; (rank) < job_member_count(job); \
         (rank) = (rank) + 1 == (job)->coordinator.end_rank ? (job)->description.size : (rank) + 1)

/* For any number. */
bool rank_is_here(const struct job *job, uint32_t rank);

void job_tell_ranks(const struct job *job, const struct control_message *message);
struct counters rank_counters(const struct job *job, uint32_t index);

/* Frees what the rank has shown, and tells the others. `offence` is for the rank itself, or NULL. */
void rank_leave(struct job *job, uint32_t index, const char *offence);
/* For one whose connection has closed. It leaves, unless it may get a successor. */
void rank_lose(struct job *job, uint32_t index);
/* These tell this node's ranks. */
void rank_mark_gone(struct job *job, uint32_t index);
void rank_announce_arrival(struct job *job, uint32_t index);
void rank_remove_arena(struct job *job, struct rank *rank, struct arena *arena);
