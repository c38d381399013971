/* The engine's side of a job: a port for each rank here. */
#pragma once

#include "daemon/engine/account.h"
#include "daemon/engine/link.h"
#include "proto/control/control.h"
#include "proto/shm/segment.h"

/* An inbox or an outbox, as far as it is on the user's account. */
struct port_memory {
    int fd;
    uint64_t bytes;
};

/* The rank can write its segments at any time: copy, check, then use. */
struct port {
    struct list link; /* among the ports whose outboxes are looked at */
    struct engine_job *job;
    uint32_t rank;
    int pid;
    bool is_closed;
    bool awaits_receipts;
    uint32_t capacity;
    struct segment *inbox, *outbox; /* whole, with their rings; NULL unless it is open */
    struct port_memory in, out;
    ev_io bell;
    struct outbound **outbound;           /* by ring */
    uint32_t receipts_owed;               /* by those */
    uint64_t charged[SEGMENT_RINGS / 64]; /* a bit for each ring of the outbox */
    struct counters counters;             /* of flows that have been closed */
    void *relayed;                        /* a tsearch tree, without those that are vacant */
    struct list rings_in;                 /* all of those */
    struct list waiting;                  /* flows, for one of them */
    struct list starved;                  /* among the ports that have such flows */
    uint32_t relayed_count;
    struct list areas;
    void *lanes; /* a tsearch tree, by the peer's rank */
    uint32_t lane_count, lanes_max;
};

struct engine_job {
    struct list in_fabric;
    struct fabric *fabric;
    const struct layout *layout;
    uint64_t start;
    void *context;
    struct account *account;
    int64_t is_unlimited_until; /* for a job that returns from a daemon with higher limits */
    unsigned listening;         /* a bit for each address in its card */
    uint32_t size;
    uint32_t flags;
    struct port **ports;   /* by rank, guests included */
    struct route **routes; /* by node, and then by slot */
    uint32_t guest_nodes[JOB_GUESTS_MAX];
    struct counters at_start; /* the fabric's */
    _Atomic bool has_failed;
};

static inline size_t job_route_count(const struct engine_job *job)
{
    return (size_t)job->layout->node_count * FABRIC_SLOTS_MAX;
}

static inline struct ring *port_ring(const struct port *port, struct segment *segment, uint32_t index)
{
    return (struct ring *)((char *)segment + segment_ring_offset(port->capacity, index));
}

static inline struct wire_job job_on_wire(const struct engine_job *job)
{
    return (struct wire_job){.start = job->start, .node = job->layout->self};
}

int job_charge(struct engine_job *job, uint64_t bytes, struct reason *why);
/* NO_NODE if the job has no such rank. */
uint32_t job_node_of(const struct engine_job *job, uint32_t rank);
/* Finds or makes it, for a rank that job_node_of() knows to be here. */
struct port *job_port(struct engine_job *job, uint32_t rank);
void job_fail(struct engine_job *job, const char *text);
void job_lose_node(struct engine_job *job, uint32_t node, const char *text);

/* The caller has fenced after the change that the rank waits for. */
void port_wake(struct port *port);
void port_kick(struct port *port);
/* Before the engine touches more of it. Above the limit it blames the rank, and returns false. */
bool port_charge(struct port *port, struct port_memory *memory, uint64_t bytes);
void port_blame(struct port *port, const char *text);
