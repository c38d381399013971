/* The job's ckptds, and the channels to them. Nothing here blocks, so one node that hangs holds up no other.
 */
#pragma once

#include "tools/belay/supervisor/lines.h"
#include "tools/belay/supervisor/terminal.h"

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
    uint32_t index; /* in the layout; NO_NODE until there is one, and for a node that it has no use for */
    uint32_t line;  /* NO_LINE for a visitor that there is not */
    bool calls_back;
    bool holds_lease;
    uint32_t silence; /* in renewals of that */

    struct channel_place place;
    struct {
        struct node *before, *after;
    } turn; /* at putting files back */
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
    void (*on_closed)(struct node *node, const struct channel_closed *closed);
    void (*on_cut_off)(struct node *node, const struct line *relay);
    void (*on_frame[CHANNEL_TYPE_END])(struct node *node, const struct channel_frame *frame);
    /* The same for the visitor. The second returns whether the frame is for `on_frame` too. */
    void (*on_visitor_closed)(const struct channel_closed *closed);
    bool (*on_visitor_frame)(const struct channel_frame *frame);
} nodes;

/* A node that is no part of the job: the new one of a move, and later the old. */
static inline struct node *nodes_visitor(void)
{
    return &nodes.called[nodes.called_count];
}

static inline bool node_is_closed(const struct node *node)
{
    return node->line == NO_LINE || lines.list[node->line].is_closed;
}

void nodes_call_visitor(const struct launch *launch, const struct host *host);
/* Each takes the other's place. */
void nodes_swap_visitor(struct node *node);

/* Forgets those of the last start, and all handlers. */
void nodes_reset(void);
/* Starts a ckptd on each host that has no relay above it, but for those that are to call back. */
void nodes_call(const struct launch *launch);
/* The same for those below a node that has answered, if there are any. `call_back` is for those that do. */
void nodes_call_below(struct node *node, const struct launch *launch,
                      const struct call_back_terms *call_back);

/* Whether all hosts have, or all nodes of the layout. Over a start, these cost a step for each node. */
bool hosts_have_reached(enum node_stage stage);
bool nodes_have_reached(enum node_stage stage);

void node_send(struct node *node, enum channel_type type, int value, const void *body, size_t length);
/* To every node of the layout. */
void nodes_send(enum channel_type type, int value, const void *body, size_t length);

/* Starts as zeros. */
struct barrier {
    uint32_t round, arrived;
};

/* Returns true for the last node of a round. A later round leaves an earlier one unfinished. */
bool barrier_arrive(struct barrier *barrier, uint32_t round);

/* Gives the text, with the node's name before it where that helps. */
const char *node_says(const struct node *node, enum channel_scope scope, const char *text,
                      struct reason *room);

/* For one whose process could not be started. */
void node_explain_call(const struct node *node, const struct launch *launch, int error, struct reason *why);
