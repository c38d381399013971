/* What the parts of libclient/lane share. Its records are the daemons' (proto/network/wire.h), with a flow
 * named by its two endpoints. Both ranks are of one job and one user, so each trusts the other with its
 * memory. */
#pragma once

#include "driver/driver.h"
#include "libclient/core/lanes.h"
#include "proto/network/flow.h"

/* An open driver. */
struct carrier {
    struct driver *driver; /* or NULL */
    struct control_lane terms;
    char device[64];
    struct driver_memory *everything; /* for TCP; else granules are registered as they are used */
    struct map granules;
    struct driver_counters counted;
    unsigned lanes;
};

#define CARRIERS_MAX (LANES_POLLED_MAX - 1)

/*  MEETING --- the peer's card ---> CONNECTED --- its first message ---> UP */
enum lane_state {
    LANE_MEETING,
    LANE_CONNECTED,
    LANE_UP,
};

#define LANE_VERSION 1

/* What each rank says on the socket before its driver takes that. The lower rank says it first. */
struct lane_card {
    uint64_t version;
    uint64_t key; /* of all its memory, under TCP */
    struct driver_card driver;
};

struct lane {
    struct list link; /* among all */
    struct list due;  /* empty unless the end of a pass must look at it */
    uint64_t id;
    struct link *peer;
    struct carrier *carrier;
    struct driver_link *connection;
    enum lane_state state;
    bool is_broken; /* and the end of a pass closes it */
    int error;      /* a cause of this rank's own, or 0 */

    int socket; /* the driver's once it has met, and -1 if that has no use for it */
    struct lane_card own_card, peers_card;
    size_t card_bytes; /* of the peer's, so far */

    unsigned char *message; /* that is being filled */
    size_t message_length;
    bool is_unflushed, owes_beat;
    uint64_t sent_in;  /* the pass after which a frame last left at once */
    unsigned deferred; /* frames that wait for the next */
    bool was_bursting;
    unsigned idle_ticks; /* slow ones */
    unsigned accesses;   /* under way */
    struct list flows;
    struct map keys; /* of the peer's granules */

    int64_t nudge_at, nudge_pause; /* 0 unless it waits for the peer's library */
};

/* A peer's two rings, as far as they are lent. */
struct lane_flow {
    struct list link;
    struct lane *lane;
    struct peer *peer;
    uint32_t name, peers_name; /* in the records that go out, and in those that come in */

    struct ring_end cursor; /* the next frame to send */
    bool must_open;
    uint32_t peers_index;
    uint64_t copied; /* of the frame at the cursor, if that is a copy */
    unsigned gets_pending;
    bool awaits_key;

    struct ring_end producer;
    uint64_t returned;  /* the credit that the peer has */
    uint32_t last_copy; /* counts frames */
    bool owes_key;
    struct wire_granule wanted;
};

extern struct lanes {
    struct list all, due;
    unsigned count, max;
    struct carrier carriers[CARRIERS_MAX];
    bool is_in_pass;
    uint64_t passes;
    bool has_request; /* has landed one, or has credit for answers */
    struct reason trouble;
} lanes __attribute__((visibility("hidden")));

static inline void lane_make_due(struct lane *lane)
{
    if (list_is_empty(&lane->due))
        list_append(&lanes.due, &lane->due);
}

static inline const struct driver_ops *lane_ops(const struct lane *lane)
{
    return lane->carrier->driver->ops;
}

/* life.c */

/* Safe anywhere. */
void lane_break(struct lane *lane, int error, const char *cause);
void lane_close(struct lane *lane);
void lane_tell(const struct lane *lane, enum control_type type);
/* Returns false while the peer's card has yet to come. */
bool lane_meet(struct lane *lane);
void lane_go_up(struct lane *lane);
/* Finds or makes it. NULL means that the library is now broken. */
struct lane_flow *lane_flow_of(struct lane *lane, struct peer *peer);

/* carrier.c */

/* Finds or opens it, on the service thread and without the gate, since that may load a library. */
int carrier_get(const struct control_message *grant, struct carrier **carrier, struct reason *why);
void carriers_close_unused(void);
void carrier_count_work(struct carrier *carrier);
/* A child must not keep these open. */
void descriptor_note(int fd);
void descriptor_forget(int fd);

/* send.c */

/* Returns room for a record's body, or NULL if there is none for now. */
void *lane_append(struct lane *lane, enum wire_type type, uint32_t flow, size_t length);
void lane_end_message(struct lane *lane);
/* Sends what it can, and counts that into `*work`. Returns whether something is left that this rank must see
 * to. */
bool lane_send(struct lane *lane, int *work);
/* Whether it waits for the peer's library, which may be away. */
bool lane_awaits_peer(const struct lane *lane);

/* receive.c */

void lane_on_message(void *context, const void *bytes, size_t length);
/* Adds credit to the message that is being filled, or to one of its own if that is due. Returns false if it
 * must wait. */
bool lane_return_credit(struct lane_flow *flow);

/* copy.c */

/* For the frame at the cursor. Returns whether it may follow its bytes now, with `data` set as the engine
 * would. */
bool lane_copy(struct lane_flow *flow, struct frame *frame, int *work);
void lane_on_access(struct driver_access *access, int error);
bool lane_answer_for_key(struct lane_flow *flow);
void lane_on_key(struct lane_flow *flow, const struct wire_key *terms);
void lane_forget_keys(struct lane *lane);
void carrier_forget_memory(struct carrier *carrier);

/* pass.c */

void lanes_nudge_at_once(void);

/* watch.c: the service thread stands in for an application that is away. */

/* Something is left to do. Unless the application sees to it within a tick or two, the service thread will.
 */
void watch_attend(void);
/* At the end of each pass. */
void watch_note_pass(bool has_business);
void watch_ring_bell(void);
bool watch_is_listening(void);
int watch_open(struct reason *why);
void watch_close(void);
