/* What all parts of the engine share. */
#pragma once

#include "daemon/engine/engine.h"
#include "proto/base/list.h"

#include <ev.h>
#include <pthread.h>

/* All of the engine's state belongs to its thread, or to whoever has borrowed it; but see crew.h. */
extern struct engine {
    const struct engine_settings *settings;
    const struct engine_events *events;
    struct ev_loop *loop;
    struct node_card card; /* without ports */
    uint64_t life;
    struct engine_limits limits; /* as of the last review */
    bool is_draining;
    pthread_t thread;
    struct list ports, rails; /* that are open */
    int64_t now;              /* when this pass began */
    bool is_shared;           /* other threads are serving other rails */
} engine;

/* In this pass: a rank now has something to do. */
extern _Thread_local bool engine_has_served_rank;

/* A hash that nobody can steer. */
uint64_t engine_digest(const void *bytes, size_t length);

/* For records of a few words. Without them the engine cannot keep its promises, so it ends the daemon. */
void *engine_allocate(size_t size);
void *engine_allocate_aligned(size_t size, size_t alignment); /* not cleared */
/* Adds to a tsearch tree, on the same terms. The key is not there yet. */
void engine_index(void *item, void **tree, int (*compare)(const void *, const void *));
/* Returns the item, or NULL. */
void *engine_find(const void *key, void *const *tree, int (*compare)(const void *, const void *));
/* Orders items by the uint64_t that they begin with. */
int compare_numbers(const void *left, const void *right);
