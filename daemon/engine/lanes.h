/* A lane is a connection between two ranks on two nodes, on which they carry their rings to each other
 * themselves.
 *
 *     CALLING --- a proved socket ---> GRANTED --- the rank has heard its peer ---> UP
 *                                         '------------> REVOKED <------------------'
 *
 * Once it is UP, each flow between the two stops, learns that all it has sent has arrived, and is lent. From
 * then on neither engine touches that ring until its own rank has said that the lane is closed, or has died.
 * So a ring never has two writers, and the rings themselves say how far the lane had got.
 * tests/models/lane.pml checks this.
 */
#pragma once

#include "daemon/engine/route.h"

enum lane_state {
    LANE_CALLING,
    LANE_GRANTED,
    LANE_UP,
    LANE_REVOKED,
};

struct lane {
    uint64_t peer; /* its rank */
    uint64_t id;
    struct port *port;
    struct route *route; /* whose rail it takes, and whose link it does not outlast */
    struct list in_route;
    enum lane_state state;
    struct handshake *handshake;
    ev_timer patience;
    ev_tstamp up_at; /* or 0 */
};

/* A pair of ranks has one at most. */
struct lane *lane_find(struct port *port, uint32_t peer);
/* Sees to one, if the limits allow. */
void lanes_want(struct route *route, struct port *port, uint32_t peer);
void lane_lend(const struct lane *lane, const struct lent_ring *ring);

/* For the handshake. The second returns NULL to refuse, and the third takes the socket. */
struct wire_lane lane_on_wire(const struct lane *lane);
struct lane *lane_accept(struct fabric *fabric, uint64_t daemon, const struct wire_lane *terms);
void lane_on_socket(struct lane *lane, int socket);
void lane_on_call_failed(struct lane *lane, bool was_answered);

bool lanes_on_record(struct link *link, const struct wire_record *record);
void lanes_on_message(struct port *port, const struct control_message *message);

/* Each asks the rank to close them. */
void lane_revoke(struct lane *lane);
void lanes_revoke_on(struct route *route);
void lanes_revoke_of(struct port *port);
/* Those that the limits, or a drain, no longer allow. */
void lanes_review(void);
/* For a rank that has died. */
void lanes_end_of(struct port *port);
/* For a job that is closing. */
void lanes_forget_on(struct route *route);
