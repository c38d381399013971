/* The simulated cluster. Its relays have the real router and its daemons the real coordinator. They speak in
 * the real frames and notes. The rest of ckptd, and the ranks, are a model that follows
 * proto/launch/channel.h. */
#pragma once

#include "ckptd/relay/router.h"
#include "daemon/coordinator.h"
#include "proto/launch/lease.h"
#include "tests/simulation/events.h"

#define RANKS_EACH (JOB_RANKS_MAX / JOB_NODES_MAX)
#define NODE_TIMEOUT (NODE_TIMEOUT_DEFAULT_MS * MILLISECOND)

/* A CHANNEL_SHARED, unpacked once for all. That of CHANNEL_START also stands for one start of the job. */
struct shared {
    struct shared *older;
    struct bytes packed;
    void *plain;

    uint32_t number; /* of the start; or 0 */
    struct layout *layout;
    struct ckptd **nodes;
    uint32_t acting; /* nodes that may write the job's files */
    uint32_t running;
    struct tally {
        uint32_t attempt, count;
    } stored, saved;
};

struct daemon {
    struct coordinator coordinator;
    uint32_t life;
    int64_t timer_at;                                          /* or 0 */
    int64_t to_ranks, to_host, to_neighbour[1 + TREE_FAN_OUT]; /* see events_add_in_order() */
    bool has_lost_parent;                                      /* the link between them */
    bool refuses;                                              /* a rank will, at its next step */
};

struct ckptd {
    struct machine *machine;
    struct carrier *channel;
    struct shared *shared, *job; /* the second is NULL until CHANNEL_START */
    uint32_t node;
    struct lease lease;
    int64_t lease_end;
    struct bytes parts;
    uint32_t parts_generation;
    bool has_survey, has_stages, is_loaded;
    uint32_t keys_found;
    struct channel_pages pages;
    bool is_acting, has_gone_on, has_ranks, is_finishing, is_ending, is_done, is_closed, is_gone;
    bool store_fails; /* at its next step */
    struct {
        uint32_t number; /* or 0 */
        uint32_t generation;
        bool is_ended, is_storing, is_committed;
    } attempt;
    uint32_t next_attempt;
    struct daemon daemon;
};

extern struct cluster {
    struct machine login, *machines; /* the second by the numbers in their names */
    uint32_t machine_count;
    struct shared *job; /* the last start that any node has heard of */
    /* When the first host is called, a checkpoint is asked for, and all nodes run or have saved. */
    void (*on_call)(void);
    void (*on_request)(void);
    void (*on_running)(void);
    void (*on_saved)(void);
} cluster;

/* carriers.c: the channels, and the relays. */
void channel_tell(struct carrier *channel, const struct channel_frame *frame);
void channel_close(struct carrier *channel);
void channel_become_relay(struct carrier *channel, const struct channel_relay *order);
void relay_kill(struct relay *relay);

/* ckptd.c. `frame` is NULL at the channel's end. */
struct ckptd *ckptd_start(struct machine *machine, struct carrier *channel);
void ckptd_on_frame(struct ckptd *ckptd, const struct channel_frame *frame);
void ckptd_tell(struct ckptd *ckptd, enum channel_type type, int value, const void *body, size_t length);
void ckptd_review(struct ckptd *ckptd);
void ckptd_lose_rank(struct ckptd *ckptd);
void ckptd_lose_node(struct ckptd *ckptd, uint32_t node);
void ckptd_let_ranks_finish(struct ckptd *ckptd);
void ckptd_kill(struct ckptd *ckptd);

/* saving.c: ckptd's part in checkpoints. */
void saving_on_frame(struct ckptd *ckptd, const struct channel_frame *frame);
void saving_on_daemon(struct ckptd *ckptd, enum control_type type, uint32_t attempt);
void saving_give_up(struct ckptd *ckptd);

/* belayd.c: the daemon, and the ranks' part in checkpoints. */
void belayd_open(struct ckptd *ckptd);
void belayd_close(struct ckptd *ckptd);
void belayd_set_ranks(struct ckptd *ckptd, enum rank_phase phase);
void belayd_request(struct ckptd *ckptd);
void belayd_answer(struct ckptd *ckptd, enum control_type type, int error);
void belayd_replace(struct ckptd *ckptd);
/* Has it and its neighbours see whether they have missed each other's heartbeats, when that is due. */
void belayd_watch(struct ckptd *ckptd);
