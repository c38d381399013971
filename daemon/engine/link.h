/* A link is one of a fabric's ways to another daemon. Connections come and go under it, each on some rail:
 *
 *     DOWN -- handshake --> CONNECTED -- the first message --> UP
 *       ^-------------- an error, or silence -------------------'
 *
 * Whatever was posted on a connection is lost with it. Routes say it again on the next.
 */
#pragma once

#include "daemon/engine/fabric.h"
#include "proto/network/wire.h"

enum link_state {
    LINK_DOWN,
    LINK_CONNECTED,
    LINK_UP,
};

/* A beat asks for an answer, which comes in the peer's next. A link **rests** once all that was sent on it is
 * known to have arrived, unless it is watched. Its silence then means nothing, and it beats only once a
 * minute. */
struct beats {
    uint32_t asked, answered; /* the numbers of ours */
    uint32_t heard;           /* of the peer's last */
    bool owes_answer, is_resting;
    ev_tstamp asked_at;
};

struct link {
    struct list in_fabric;
    struct fabric *fabric;
    struct layout_node peer;
    unsigned slot;
    struct list routes; /* it lasts as long as it has one */

    enum link_state state;
    struct driver_link *connection; /* set from the handshake's middle on */
    struct handshake *handshake;
    struct rail *rail; /* of that connection, or of the last */
    uint8_t version;   /* of the wire, on it */
    bool was_answered; /* the last call was */

    /* See failover.h. */
    unsigned failures;
    double detour_seconds;

    double pause; /* before the next call */
    ev_timer redial;
    struct reason trouble; /* why it was last down */
    bool was_up, is_logged_down;
    struct link_info info;
    uint64_t last_listing;
    bool is_broken; /* and the next flush takes it down */

    ev_timer beat;
    struct beats beats;
    bool has_news;        /* more than beats has been sent since the last */
    uint64_t bytes_heard; /* since the last beat */
    double silence;       /* seconds, counted in beats so that a stopped daemon blames nobody */
    ev_tstamp connected_at;

    struct list unflushed;
    unsigned char *message; /* that is being filled */
    size_t message_length;
    struct list backlog;
    size_t backlog_count;
    size_t put_off_count;

    /* tsearch trees. */
    void *inbound;     /* by flow, which counts for this connection alone */
    void *remote_keys; /* of the peer's memory */
    void *grants;      /* of ours */
};

/* What a link asks of the parts above it. */
extern const struct link_handlers {
    bool (*on_record)(struct link *link, const struct wire_record *record); /* false if it is malformed */
    void (*on_up)(struct link *link);
    void (*on_down)(struct link *link); /* also while it is connecting */
    void (*dial)(struct link *link);
    double (*check_silence)(struct link *link); /* returns the seconds of it that it may take */
    bool (*is_watched)(struct link *link);
} * link_handlers;

/* Finds or makes it, and starts to connect. */
struct link *link_get(struct fabric *fabric, const struct layout_node *peer, unsigned slot);
void link_close_if_unused(struct link *link);

/* For the handshake. */
void link_connected(struct link *link, bool sends_first);
void link_go_down(struct link *link, const char *cause);

/* For a peer that breaks the protocol. It is safe anywhere. */
void link_break(struct link *link, const char *cause);

/* Returns room for a record's body, or NULL if there is none for now. `length` is a multiple of 8. */
void *link_append(struct link *link, enum wire_type type, uint64_t flow, size_t length);
/* Sends a record now or later, unless the link is not up. */
void link_post(struct link *link, enum wire_type type, uint64_t flow, const void *body, size_t length);
/* A put or a get. Returns 0 or -EAGAIN. */
int link_access(struct link *link, bool puts, struct driver_access *access);

/* Returns 0 if there was nothing to do. */
int links_flush(struct rail *rail);
int links_take_put_off(struct rail *rail);

/* The driver's events. */
void link_on_message(void *context, const void *bytes, size_t length);
void link_on_broken(void *context, const char *cause);
