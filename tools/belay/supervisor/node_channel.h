/* The job's ckptds, and the channels to them. Nothing here blocks, so one node that hangs holds up no other.
 */
#pragma once

#include "tools/belay/supervisor/launch.h"
#include "tools/belay/supervisor/terminal.h"

#include <sys/types.h>

struct bytes {
    char *data;
    size_t start, end, room;
};

void bytes_append(struct bytes *bytes, const void *data, size_t length);

/* It only ever moves forward. */
enum node_stage {
    NODE_CALLED, /* its banner has not come */
    NODE_SET_UP,
    NODE_KNOWN, /* it has said hello */
    NODE_STARTING,
    NODE_READY,
    NODE_PUTTING_BACK,
    NODE_PUT_BACK,
    NODE_RUNNING,
    NODE_DONE,
    NODE_FINISHED,
};

struct node {
    struct host host;
    enum node_stage stage;
    uint32_t index;  /* in the layout; NO_NODE until there is one, and for a node that it has no use for */
    pid_t pid;       /* of its launcher, or of its ckptd if it has none */
    bool calls_back; /* then it has no process of its own here, and no socket until it has called */
    int socket;      /* -1 once it has closed */
    ev_io reader, writer;
    _Atomic bool holds_lease;
    uint32_t silence; /* in renewals of that */
    struct bytes input, output;

    struct channel_hello hello;
    struct reason no_verbs;
    struct channel_loading loading;
    struct channel_ports ports;
};

extern struct nodes {
    struct node *called; /* one for each host, and then the visitor */
    size_t called_count;
    struct node **placed; /* in the layout's order; none until every host has said hello */
    uint32_t count;
    struct layout *layout;
    uint64_t start; /* that of its first layout */

    void (*on_banner)(struct node *node);
    void (*on_closed)(struct node *node);
    void (*on_frame[CHANNEL_TYPE_END])(struct node *node, const struct channel_frame *frame);
    /* The same two for the visitor. The second returns whether the frame is for `on_frame` too. */
    void (*on_visitor_closed)(void);
    bool (*on_visitor_frame)(const struct channel_frame *frame);
} nodes;

/* A node that is no part of the job: the new one of a move, and later the old. It has no socket otherwise. */
static inline struct node *nodes_visitor(void)
{
    return &nodes.called[nodes.called_count];
}

int nodes_call_visitor(const struct launch *launch, const struct host *host, struct reason *why);
/* Each takes the other's place. */
void nodes_swap_visitor(struct node *node);
/* For one whose channel has ended, or is to be taken for that. */
void node_on_closed(struct node *node);

/* Forgets those of the last start, and all handlers. */
void nodes_reset(void);
/* Starts a ckptd on each host, but for those that are to call back. */
int nodes_call(const struct launch *launch, struct reason *why);
/* Starts a ckptd, or a launcher with the channel as its stdin and stdout. `lock` may be -1. */
int nodes_spawn(pid_t *pid, const char *program, char *const *words, bool is_launched, int channel, int lock);
/* As node_reap() does. */
int nodes_reap_child(pid_t *pid, int64_t deadline);
void node_connect(struct node *node, int socket);
bool nodes_have_reached(enum node_stage stage);
/* To every node of the layout. */
void nodes_send(enum channel_type type, int value, const void *body, size_t length);

/* Starts as zeros. */
struct barrier {
    uint32_t round, arrived;
};

/* Returns true for the last node of a round. A later round leaves an earlier one unfinished. */
bool barrier_arrive(struct barrier *barrier, uint32_t round);

/* Any thread may call these two. */
void node_send(struct node *node, enum channel_type type, int value, const void *body, size_t length);
void nodes_send_to_lease_holders(enum channel_type type, const void *body, size_t length);

/* Gives the text, with the node's name before it where that helps. */
const char *node_says(const struct node *node, enum channel_scope scope, const char *text,
                      struct reason *room);

/* Closes the channel and waits for the process, which is killed if it is not gone by the deadline. Returns
 * its wait status. */
int node_reap(struct node *node, int64_t deadline);
