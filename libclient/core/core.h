/* The state of the library in one process. Whoever holds the gate may use it; exceptions are marked. */
#pragma once

#include "libclient/core/error.h"
#include "libclient/core/gate.h"
#include "libclient/core/map.h"
#include "libclient/core/match.h"
#include "libclient/core/pool.h"
#include "proto/base/environment.h"
#include "proto/control/control.h"
#include "proto/shm/segment.h"

#include <belay/belay.h>
#include <errno.h>

struct link;
struct peer;
struct layer_endpoint;
struct sequencer;

enum endpoint_state {
    ENDPOINT_UNOPENED, /* made by a message that came early */
    ENDPOINT_OPEN,
    ENDPOINT_CLOSING,
    ENDPOINT_CLOSED,
};

struct handler {
    belay_handler_fn run;
    void *context;
};

/* Tags that an endpoint turns away. */
struct refusal {
    struct refusal *next;
    uint64_t tag, ignore;
};

/* Never freed, so that a late frame always has somewhere to go. */
struct belay_endpoint {
    struct peer **peers; /* by rank; each leads a chain of that rank's endpoints */
    /* The job's size while the endpoint is open and no peer has ended or been removed; else 0. A receive from
     * a rank below it needs no other check. */
    uint32_t untroubled_ranks;
    enum endpoint_state state;
    unsigned index;
    struct layer_endpoint *layer; /* NULL for the application's */
    struct matcher matcher;
    struct refusal *refusals;
    struct shelved *shelf; /* by rank, or NULL */
    struct list claimed;   /* messages that a probe has taken */
    struct list unhandled; /* active messages whose tag has no handler */
    struct handler handlers[BELAY_HANDLERS];
};

/* Work for the application's next progress, beyond polling. */
enum chore {
    CHORE_HELD_FRAMES = 1,
    CHORE_PEERS_GONE = 2,
    CHORE_ACTIVE_MESSAGES = 4,
    CHORE_CHECKPOINT_EVENT = 8,
    CHORE_MANY_PEERS = 16,
};

struct core {
    struct segment *inbox;             /* at the same address for the life of the job */
    const struct sequencer *sequencer; /* or NULL */
    bool is_interposed, tells_done;
    _Atomic bool has_lanes;
    bool is_one_sided; /* see sequencer.h */
    uint32_t chores;
    uint32_t watched_count;
    struct peer **watched;       /* peers whose rings each pass looks at */
    struct list busy;            /* peers with something to send or copy */
    struct list finished;        /* operations whose callbacks are due */
    struct list layers_finished; /* the same for layers, whose callbacks run under the gate */

    uint32_t rank;
    uint32_t size;
    uint32_t ranks_known; /* the same, or up to the last spawned process that it has heard of */
    bool is_spawned;
    uint32_t node;
    uint32_t eager_max, parts_max; /* in one frame; and in several */
    uint64_t attach_min;           /* the smallest message for cross-memory attach */
    uint64_t job;

    bool any_rank_gone;
    bool node_is_full;        /* the engine needs a CPU that some rank has */
    bool owes_yield;          /* to an engine on this CPU, which has a staged piece to send */
    uint32_t yield_mask;      /* an idle pass yields when these bits of their count are clear */
    uint32_t lane_yield_mask; /* and these */
    uint32_t lanes_max;
    uint32_t rings_wanted,
        rings_max; /* to other nodes, and as many from them. The second is 0 if they cannot be recycled. */
    struct rank_range node_ranks; /* none if the daemon has not said */
    struct segment *outbox;       /* NULL in a job on one node */

    /* Read without the gate. */
    _Atomic(struct list *) posted; /* layers' operations that other threads have ended, the newest first */
    _Atomic bool attached;
    _Atomic bool crowded;
    _Atomic uint64_t idle_passes, busy_passes; /* of the application's progress */
    _Atomic bool is_yielding;

    struct list peers;
    struct link **links; /* by rank */
    uint64_t *gone;      /* a bit for each rank */
    struct belay_endpoint *endpoints[BELAY_ENDPOINTS_MAX];
};

extern struct core core __attribute__((visibility("hidden")));

/* What the process shows its daemon. Each descriptor keeps its number when the daemon is replaced. */
struct attachment {
    int events; /* the service thread reads it; anyone may send */
    int calls;  /* requests and replies, under the gate */
    int kick;   /* an eventfd, by which peers wake the service thread */
    int inbox;
    int outbox;
    int bell; /* a socket, by which the rank and the engine wake each other */
    enum rank_phase phase;
    bool may_spawn;
    bool is_logged;
    bool is_successor; /* of a process that died */
    bool is_replaying; /* and has yet to get as far as that had */
};

extern struct attachment attachment;

/* Who must hear of it when work comes for a process that sleeps. */
struct watchers {
    int fd; /* the pollable one, or -1 */
    _Atomic bool is_fd_armed;
    _Atomic uint32_t layer_work;      /* for the service thread to carry on; changed under the gate */
    _Atomic bool is_service_watching; /* cleared under the gate */
};

extern struct watchers watchers __attribute__((visibility("hidden")));

/* Tables by rank have room for guests, who are numbered on from the ranks. */
static inline uint32_t core_members_max(void)
{
    return core.size + JOB_GUESTS_MAX;
}

static inline bool core_is_gone(uint32_t rank)
{
    return core.gone[rank / 64] >> rank % 64 & 1;
}

/* Whether it is known to be on another node. */
static inline bool core_is_elsewhere(uint32_t rank)
{
    return rank < core.size && core.node_ranks.count > 0 &&
           rank - core.node_ranks.first >= core.node_ranks.count;
}

/* Ends the library's use in this process, for a failure with no caller to tell, and wakes every waiter. */
void core_break(int error, const char *text);

/* Pool memory for work that cannot be turned down. NULL means that the library is now broken. */
void *core_alloc(size_t size);

static ALWAYS_INLINE void core_count(enum counter counter, uint64_t amount)
{
    core.inbox->counters.value[counter] += amount;
}

/* These need no gate. The second makes the pollable descriptor readable, if it is armed, and has the service
 * thread look at the layers' work. It is for whoever has cleared SLEEP_FD in this process, or may have lost a
 * kick. */
void core_wake_sleepers(void);
void core_rouse_watchers(void);
void core_signal_fd(void);
/* The same for the daemon's engine, which sleeps on the outbox. */
void core_wake_engine(void);

/* Call after any change that a sleeping thread may be waiting for. */
static ALWAYS_INLINE void core_stir(void)
{
    if (unlikely(atomic_load_explicit(&core.inbox->sleep, memory_order_relaxed) & (SLEEP_FUTEX | SLEEP_FD)))
        core_wake_sleepers();
}

static inline void core_add_chore(enum chore chore)
{
    core.chores |= chore;
    core_stir();
}

/* Finds or makes the endpoint. NULL means that the library is now broken. */
struct belay_endpoint *endpoint_at(unsigned index);

static inline int endpoint_check_open(const struct belay_endpoint *endpoint)
{
    return likely(endpoint->state == ENDPOINT_OPEN) ? 0
                                                    : fail(last_error(), -EBADF, "the endpoint is closed");
}
