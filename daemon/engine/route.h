/* A route is a job's share of one link to another node: their meeting, its flows and lanes, and in the first
 * slot its notes. */
#pragma once

#include "daemon/engine/job.h"

struct route {
    struct list in_link;
    struct engine_job *job;
    uint32_t node;
    struct link *link;
    struct list outbound, inbound, lanes;

    unsigned calls, lane_calls; /* at the addresses in its card, less those that were answered */
    bool is_met;                /* on this connection */
    ev_timer meeting;
    double unmet_for; /* seconds in which the link was up */
    uint64_t peer_life;

    struct list notes; /* sent, and not known to have arrived */
    uint32_t notes_sent, notes_received;
};

/* Finds or makes it. */
struct route *route_get(struct engine_job *job, uint32_t node, unsigned slot);
/* The same for the traffic between two ranks, one of which is on that node. */
struct route *route_between(struct engine_job *job, uint32_t node, uint32_t rank, uint32_t other_rank);
/* The same for what a peer names. NULL if there is no such job here, or the peer is not that node of it. */
struct route *route_named_by(struct link *link, uint64_t start, uint32_t node);
/* Once it has no flows or lanes. */
void route_close(struct route *route);
void route_send_note(struct route *route, const void *bytes, size_t length);
bool route_on_note(struct link *link, const struct wire_record *record);
/* Gives the route if this is the first meeting on its connection. */
bool route_on_meeting(struct link *link, const struct wire_record *record, struct route **met);
void route_on_link_up(struct route *route);
void route_on_link_down(struct route *route);
/* For what only a rank that scribbles, at either end, can cause. The link may carry other jobs, and stays. */
void route_fail_as_corrupt(struct route *route);
/* Whether the job needs its link's heartbeat even while nothing is sent. */
bool route_is_watched(const struct route *route);
/* Fails the job if its link has been silent for too long. Returns how long that is, in seconds. */
double route_check_silence(struct route *route);

/* The link to the daemon with this id, or NULL if no job on the fabric has it. */
struct link *jobs_link_to(struct fabric *fabric, uint64_t id, unsigned slot);
