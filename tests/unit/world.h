/* A deterministic simulation: a tree of real coordinators, whose notes, ranks and hosts take their turns in
 * any order. It checks that no rank drains before all have stopped, is captured before all have drained, or
 * resumes before all are captured, that none is captured while a frame is on its way to it, and that every
 * note fits the wire. */
#pragma once

#include "tests/unit/unit.h"

#include "daemon/coordinator.h"
#include "proto/base/list.h"

#define PEERS_EACH 3

struct node {
    struct coordinator coordinator;
    struct list up, down; /* to its parent, and from it */
    struct list host;
    uint32_t images, stored_in, committed_in;
    bool awaits_outcome;
};

struct rank {
    struct list orders;
    bool stopped;
    uint32_t stopped_in, drained_in, captured_in; /* attempts */
    uint32_t peers[PEERS_EACH];
    uint64_t sent[PEERS_EACH], sent_to_it, received;
};

extern struct world {
    struct layout *layout; /* shared, so its `self` is set before each call */
    struct node *nodes;
    struct rank *ranks;
    uint32_t ranks_each, rank_count;
    uint64_t dice, failure_odds;
    uint64_t delay_odds; /* that frames are still on their way when a rank drains by sums */
    uint32_t old_node;   /* whose ranks know only bookmarks, or NO_NODE */
    int64_t now;
    bool is_losing_daemons; /* so the root may not know yet that its attempt is over */
    unsigned notes, commits, failures;
    char last_failure[REASON_MAX];
} world;

void world_open(uint32_t nodes, uint32_t ranks_each, uint32_t old_node);
void world_close(void);

/* The node's coordinator, ready to be called. */
struct coordinator *coordinator_of(uint32_t node);

/* A node's parts are its ranks, its host, and the two directions of the edge to its parent. */
uint32_t world_parts(void);
/* Returns whether there was anything to do. */
bool step(uint32_t node, uint32_t part);
/* Runs all but one node, which may be NO_NODE, in a random order until nothing is left to do. */
void settle(uint32_t frozen_node);
void request(uint32_t node, bool stop);
/* As its ranks, its host and its neighbours see it. Notes to it that had not been taken are lost. */
void replace_daemon(uint32_t node);
void assert_all_in(enum checkpoint_phase phase);
