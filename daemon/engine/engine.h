/* The engine: the thread that moves frames and bytes between nodes. It starts with the first job that needs
 * it.
 *
 * These calls are for the control thread. Each borrows the engine between two of its passes, so it has taken
 * effect when it returns. Events come back through the control thread's loop.
 */
#pragma once

#include "driver/driver.h"
#include "proto/control/control.h"
#include "proto/shm/frame.h"

#include <sched.h>

#define ENGINE_MEMORY_NEEDED (2 * FRAME_GRANULE) /* to register: one to send from, and one to grant */

#define ENGINE_THREADS_MAX 4

struct engine_limits {
    uint64_t shared_memory; /* for each user */
    int rank_lanes;
    uint64_t user_lanes, node_lanes;
};

struct engine_settings {
    const char *interface;     /* a list, or NULL for all */
    int first_port, last_port; /* 0 for any */
    bool has_key;
    unsigned char key[NODE_KEY_BYTES];
    struct driver_settings driver;
    int threads; /* or 0 to choose */
    /* Only these may change, before engine_review(). */
    cpu_set_t cpus; /* for its threads, or none to choose */
    struct engine_limits limits;
};

struct engine_events {
    /* In order, and once, whatever becomes of links. The bytes are not to be trusted. */
    void (*note)(void *job, uint32_t node, const void *bytes, size_t length);
    /* All that a closed rank had sent has arrived. */
    void (*rank_flushed)(void *job, uint32_t rank);
    /* The same for one that has asked, and is still open. */
    void (*rank_settled)(void *job, uint32_t rank);
    /* It has scribbled on its rings, and nothing more is taken from them. */
    void (*rank_misbehaved)(void *job, uint32_t rank, const char *text);
    /* Of a lane. The descriptors stay the engine's. */
    void (*tell_rank)(void *job, uint32_t rank, const struct control_message *message);
    /* That node is lost; or with NO_NODE, memory cannot be registered, say. */
    void (*failed)(void *job, uint32_t node, const char *text);
};

struct engine_job;

/* Both last for good. `socket` is the daemon's address, from which the node's id comes. */
int engine_configure(const struct engine_settings *settings, const struct engine_events *events,
                     const char *socket, struct reason *why);
uint64_t engine_node_id(void);
/* Drawn when the daemon starts. */
uint64_t engine_life(void);
/* Places the thread anew, if there is one. It returns only if that thread is alive. */
void engine_review(void);
/* A node that is being drained takes its lanes back. */
void engine_set_draining(bool is_draining);

/* Starts to listen, if it does not yet. On success `why` says why it has only TCP, or is empty. */
int engine_describe_node(struct node_card *card, struct reason *why);

struct engine_job_terms {
    const struct layout *layout; /* is valid, and outlasts the job */
    uint32_t flags;              /* job_flags */
    uint32_t uid;
    bool is_returning; /* from an earlier daemon, whose settings may have been others */
    void *context;
};

int engine_job_open(const struct engine_job_terms *terms, struct engine_job **job, struct reason *why);
/* No event of its comes afterwards. */
void engine_job_close(struct engine_job *job);

/* Keeps a link to the node from now on, so that its loss is noticed. Any traffic does so too. */
void engine_watch_node(struct engine_job *job, uint32_t node);
void engine_send_note(struct engine_job *job, uint32_t node, const void *bytes, size_t length);
void engine_place_guest(struct engine_job *job, uint32_t rank, uint32_t node);

/* Shows the links to each of the job's nodes as one, if they have not been shown under this number, which is
 * not 0. */
void engine_list_links(struct engine_job *job, uint64_t listing,
                       void (*show)(void *context, const char *peer, const struct link_info *info),
                       void *context);

struct engine_rank {
    int inbox, outbox; /* stay the caller's */
    int bell;          /* the engine takes it on success */
    int pid;
    uint32_t lanes_max;
};

int engine_rank_open(struct engine_job *job, uint32_t rank, const struct engine_rank *given,
                     struct reason *why);
/* Its process has died. Its rings are served as before, and its heap is gone. */
void engine_rank_await_successor(struct engine_job *job, uint32_t rank);
/* Takes the bell, and ignores the boxes. */
void engine_rank_succeed(struct engine_job *job, uint32_t rank, const struct engine_rank *given);
/* CONTROL_LANE_UP, NUDGE or CLOSED. */
void engine_rank_on_lane(struct engine_job *job, uint32_t rank, const struct control_message *message);
void engine_rank_settle(struct engine_job *job, uint32_t rank);
/* Also for one that was never opened. */
void engine_rank_close(struct engine_job *job, uint32_t rank);
/* Adds the engine's counters for the rank. */
void engine_rank_count(struct engine_job *job, uint32_t rank, struct counters *counters);

struct engine_arena {
    uint64_t address, length;
    uint32_t id;
    int fd; /* stays the caller's */
};

/* Before the rank is opened or after. */
int engine_arena_add(struct engine_job *job, uint32_t rank, const struct engine_arena *arena,
                     struct reason *why);
void engine_arena_remove(struct engine_job *job, uint32_t rank, uint32_t id);
