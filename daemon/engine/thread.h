/* The engine's thread, and the two ways between it and the control thread. */
#pragma once

#include "daemon/engine/engine.h"

#include "proto/base/list.h"

#include <ev.h>
#include <pthread.h>

/* All of the engine's state belongs to its thread, or to whoever has borrowed it. */
extern struct engine {
    const struct engine_settings *settings;
    const struct engine_events *events;
    struct ev_loop *loop;
    struct node_card card; /* without ports */
    uint64_t life;
    pthread_t thread;
    struct list ports;    /* that are open */
    int64_t now;          /* when this pass began */
    bool has_served_rank; /* in this pass: a rank now has something to do */
} engine;

/* For the control thread. */
int engine_start(struct reason *why);
void engine_borrow(void);
void engine_give_back(void);

enum event_kind {
    EVENT_NOTE,
    EVENT_RANK_FLUSHED,
    EVENT_RANK_SETTLED,
    EVENT_RANK_MISBEHAVED,
    EVENT_FAILED,
};

/* Queues an event for the control thread, with a copy of the bytes. `subject` is a node or a rank. */
void engine_report(enum event_kind kind, void *job_context, uint32_t subject, const void *bytes,
                   size_t length);
void engine_forget_events(const void *job_context);

/* A hash that nobody can steer. */
uint64_t engine_digest(const void *bytes, size_t length);

/* For records of a few words. Without them the engine cannot keep its promises, so it ends the daemon. */
void *engine_allocate(size_t size);
/* Adds to a tsearch tree, on the same terms. The key is not there yet. */
void engine_index(void *item, void **tree, int (*compare)(const void *, const void *));
/* Returns the item, or NULL. */
void *engine_find(const void *key, void *const *tree, int (*compare)(const void *, const void *));
/* Orders items by the uint64_t that they begin with. */
int compare_numbers(const void *left, const void *right);
