/* What two daemons say to each other. All fields are little-endian.
 *
 * A link begins with four handshake messages over TCP. Each proof covers its message and the other end's
 * nonce.
 *
 *     caller <-- GREETING --  listener      a nonce, and nothing else
 *     caller --  PROOF    --> listener
 *     caller <-- WELCOME  --  listener      its proof, and its end of the driver's link
 *     caller --  CARD     --> listener      the other end
 *
 * From then on the driver carries messages, each a run of records. The listener sends first.
 *
 * A lane's socket is made the same way, with LANE for PROOF and no CARD. Each daemon then hands its end to a
 * rank.
 */
#pragma once

#include "proto/control/control.h"
#include "proto/shm/frame.h"

#define WIRE_MAGIC 0x77796c62 /* "blyw" */
#define WIRE_OLDEST 1
#define WIRE_NEWEST 3
#define WIRE_WITH_SPAWN 2
#define WIRE_WITH_RECYCLING 3
#define WIRE_WITH_RANGES 3
#define WIRE_WITH_REST 3

enum wire_step {
    WIRE_GREETING = 1,
    WIRE_PROOF,
    WIRE_WELCOME,
    WIRE_CARD,
    WIRE_LANE,
};

/* In a PROOF's card. Daemons without rails leave zeros. */
struct wire_proposal {
    uint8_t slot;   /* which of the two daemons' links it is for */
    uint8_t port;   /* the listener's, counted from its best */
    uint8_t is_tcp; /* in place of the fabric's own driver */
};

struct wire_handshake {
    uint32_t magic;
    /* These two stay here in every version, as does the greeting's length. The greeting gives the range that
     * the listener speaks, and later messages have the newest that both do in each. */
    uint8_t oldest, newest;
    uint8_t step;
    uint8_t driver;    /* the fabric's; but a WELCOME has DRIVER_TCP if the listener falls back to that */
    uint64_t from, to; /* daemons' ids */
    uint64_t key;      /* its fingerprint */
    unsigned char nonce[32];
    unsigned char card[64];
    unsigned char proof[32]; /* HMAC-SHA-512-256 */
};

/* A flow carries one ring's frames into a ring of the same shape on another node, and that ring's credit
 * back. So a frame stays in its sender's ring until it has been consumed, and no daemon buffers any. */
enum wire_type {
    WIRE_BEAT = 1, /* its `flow` has its number, and above that the number of the last that has come */

    /* wire_meeting. A job's two nodes meet on each connection before they say anything else of it. A daemon
     * that has just started may not know the job yet, and says nothing until it does; the other asks again.
     */
    WIRE_MEET,
    WIRE_MET,

    /* `flow` is the number that the sending daemon gave it. */
    WIRE_OPEN,   /* wire_open: where are you? Asked on each new link, and to learn that all has arrived. */
    WIRE_OPENED, /* wire_opened */
    WIRE_FRAME,  /* a frame, cut after an inline payload, or else followed by its payload */
    WIRE_CREDIT, /* the ring's credit word */

    /* wire_key. A put or a get needs the key of the granule that it reaches. */
    WIRE_KEY_WANTED,
    WIRE_KEY_GRANT,
    WIRE_KEY_RECALL,
    WIRE_KEY_RETURN,

    WIRE_NOTE,       /* wire_note, and its bytes: from one daemon's part of a job to another's */
    WIRE_NOTE_TAKEN, /* wire_note */

    /* wire_lane */
    WIRE_LANE_WANTED, /* to the daemon of the lower rank, which is the one to call */
    WIRE_LANE_NUDGE,
    WIRE_LANE_CLOSED,
    /* Of a flow. */
    WIRE_LEND,    /* a lane's id: stop writing to this ring, which that lane will fill */
    WIRE_LENT,    /* wire_lent */
    WIRE_VACATE,  /* its sender wants its ring back */
    WIRE_VACATED, /* a credit word, for all that has arrived. The rest is dropped, until the next OPEN. */
};

struct wire_record {
    uint32_t type;
    uint32_t length; /* of the body that follows: a multiple of 8 */
    uint64_t flow;
};

struct wire_job {
    uint64_t start; /* the layout's, bound to its user */
    uint32_t node;  /* the sender's */
    uint32_t reserved;
};

struct wire_meeting {
    struct wire_job job;
    uint64_t life; /* drawn when the daemon starts */
};

struct wire_open {
    struct wire_job job;
    uint32_t source_rank, target_rank;
    uint16_t source_endpoint, target_endpoint;
    uint32_t capacity;
    uint64_t credit; /* where a new ring begins */
};

struct wire_opened {
    uint64_t next; /* as a credit word: the first frame that has not arrived */
    uint64_t credit;
    uint64_t is_gone; /* the rank has ended, and takes no more */
};

struct wire_lane {
    struct wire_job job;
    uint64_t id;
    uint32_t source_rank, target_rank; /* the sender's, and the receiver's */
    uint32_t slot;                     /* in a LANE's card: of the link whose rail it takes */
    uint32_t reserved;
};

struct wire_lent {
    uint64_t next, credit; /* as in wire_opened */
    uint32_t index;        /* in the target's inbox */
    uint32_t is_refused;
};

struct wire_granule {
    uint64_t start;
    uint32_t rank;
    uint32_t arena;
    uint64_t number; /* an address in the rank, over FRAME_GRANULE */
};

struct wire_key {
    struct wire_granule granule;
    uint32_t node; /* of whoever asks */
    /* The rest is for WIRE_KEY_GRANT. A length of 0 refuses. */
    uint32_t length;
    uint64_t address; /* in the rank */
    uint64_t key;
    uint64_t base; /* the address for the driver */
};

#define WIRE_NOTE_MAX (34 * KIB)

struct wire_note {
    struct wire_job job;
    uint32_t number; /* counts from 1 for each job, direction and pair of lives */
    uint32_t length;
};
