/* The tree that carries a job's channels. Each host has a numbered **line**. `belay run` and each **relay**
 * have a router, whose **branches** lead to the hosts that they have started. A branch covers a range of
 * lines. If that is more than one, the host of the first becomes the relay for the rest.
 *
 * A router passes frames on unchanged and in order. It saves bytes in three ways: a frame for every line
 * crosses a branch once, and so do CHANNEL_SHARED and a page of PMI's keys. It decides nothing, and does no
 * I/O (carrier.h). */
#pragma once

#include "ckptd/relay/bytes.h"
#include "ckptd/relay/key_cache.h"

#define FAN_OUT_DEFAULT 64
#define FAN_OUT_MIN 2

struct branch {
    struct router *router;
    uint32_t first, end;
    bool has_answered; /* with its banner */
    bool is_member;    /* see CHANNEL_MEMBER */
    bool has_finished, is_closed;
    _Atomic bool is_relay, is_open; /* it is open from its first frame on */
    uint32_t shared_serial;
    struct bytes input;
    struct carrier *carrier; /* or NULL */
};

struct router {
    void (*pass_up)(struct router *router, const struct channel_frame *frame);
    bool is_relay;           /* then its first branch leads to its own host's ckptd */
    uint16_t port;           /* for hosts that call back, or 0 */
    struct branch *branches; /* in the order of their lines */
    _Atomic size_t count;
    struct bytes shared;
    uint32_t shared_serial;
    struct key_cache keys;
};

/* The end of the branch that begins at `first`, where at most `fan_out` branches are to cover the lines up to
 * `end`, and `used` of them are taken. The tree is as shallow as can be, with as few relays as that allows.
 * The first lines are the nearest. */
uint32_t router_branch_end(uint32_t first, uint32_t end, uint32_t fan_out, uint32_t used);

/* With room for that many branches, and none yet. */
void router_init(struct router *router, size_t capacity,
                 void (*pass_up)(struct router *, const struct channel_frame *));
struct branch *router_add(struct router *router, uint32_t first, uint32_t end);
void router_add_range(struct router *router, uint32_t first, uint32_t end, uint32_t fan_out);
/* Makes a whole one, on CHANNEL_RELAY. */
void router_init_relay(struct router *router, const struct channel_relay *order,
                       void (*pass_up)(struct router *, const struct channel_frame *));
/* Its branches have been reaped. */
void router_free(struct router *router);

/* NULL if the line is not below it. */
struct branch *router_find(const struct router *router, uint32_t line);
/* Closes it, and waits for its process, which is killed at the deadline. Nothing is passed up. */
void router_reap(struct branch *branch, int64_t deadline);
/* Makes a single line that has closed ready for another CHANNEL_CALL. */
void router_reuse(struct branch *branch);

/* Any thread may pass CHANNEL_LEASE down. */
void router_pass_down(struct router *router, const struct channel_frame *frame);

/* For carriers. The first takes what they have added to `input`. The second is called once, from the loop. */
void router_on_input(struct branch *branch);
void router_on_closed(struct branch *branch, struct channel_closed closed);
/* How long a branch's process may live on after its stream has ended. */
int64_t router_patience(const struct branch *branch);
