/* The engine: the thread that moves frames and bytes between nodes. It starts with the first job that needs
 * it.
 *
 * These calls are for the control thread. Each borrows the engine between two of its passes, so it has taken
 * effect when it returns. Events come back through the control thread's loop.
 */
#pragma once

#include "driver/driver.h"
#include "proto/counters.h"
#include "proto/node.h"

struct engine_settings {
    const char *interface;     /* or NULL for all */
    int first_port, last_port; /* 0 for any */
    bool has_key;
    unsigned char key[NODE_KEY_BYTES];
    struct driver_settings driver;
};

struct engine_events {
    /* In order, and once, whatever becomes of links. The bytes are not to be trusted. */
    void (*note)(void *job, uint32_t node, const void *bytes, size_t length);
    /* All that a closed rank had sent has arrived. */
    void (*rank_flushed)(void *job, uint32_t rank);
    /* It has scribbled on its rings, and nothing more is taken from them. */
    void (*rank_misbehaved)(void *job, uint32_t rank, const char *text);
    /* A node is lost, or memory cannot be registered. */
    void (*failed)(void *job, const char *text);
};

struct engine_job;

/* Both last for good. */
void engine_configure(const struct engine_settings *settings, const struct engine_events *events);

/* Starts to listen, if it does not yet. On success `why` says why there is no verbs, or is empty. */
int engine_describe_node(struct node_card *card, struct reason *why);

/* The layout is valid, and outlasts the job. `flags` are job_flags. */
int engine_job_open(const struct layout *layout, uint32_t flags, void *context, struct engine_job **job,
                    struct reason *why);
/* No event of its comes afterwards. */
void engine_job_close(struct engine_job *job);

/* Keeps a link to the node from now on, so that its loss is noticed. Any traffic does so too. */
void engine_watch_node(struct engine_job *job, uint32_t node);
void engine_send_note(struct engine_job *job, uint32_t node, const void *bytes, size_t length);
void engine_place_guest(struct engine_job *job, uint32_t rank, uint32_t node);

struct engine_rank {
    int inbox, outbox; /* stay the caller's */
    int bell;          /* the engine takes it on success */
    int pid;
};

int engine_rank_open(struct engine_job *job, uint32_t rank, const struct engine_rank *given,
                     struct reason *why);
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
