/* What a member and an aggregator say to each other, for each window in which the member has bytes:
 *
 *     member                               aggregator
 *       |-- ASK: the window's bounds ----------->|  waits for every member's next, and opens the lowest
 * window
 *       |<------------ GRANT: the buffer's place |  for a read, once it has been read
 *       |   copies, if the buffer is in reach    |
 *       |-- REPLY: which bytes, and if it did -->|
 *       |<============== DATA ==================>|  if it did not
 *
 * Each pair numbers its asks, and the other messages carry that number. A member asks for its windows in
 * order, a few ahead, and ends with an empty ask. Reach is decided at each copy, so a restart may move
 * either.
 */
#pragma once

#include "libclient/io/operation.h"

enum message_kind {
    MESSAGE_ASK,
    MESSAGE_GRANT,
    MESSAGE_REPLY,
    MESSAGE_DATA,
};

struct ask {
    int64_t low, high; /* in one window; equal in the last ask */
    uint64_t node_count;
};

struct grant {
    struct layer_memory memory; /* holds the bytes from `low` to `high` */
    int64_t low, high;          /* a read may have ended early */
    uint64_t is_void;           /* the aggregator has failed, and wants no reply */
};

struct reply {
    uint64_t is_copied;
    struct stretch stretch; /* on the nodes that follow, which a read that is copied leaves out */
    struct node nodes[];
};

static inline size_t reply_bytes(uint64_t node_count)
{
    return sizeof(struct reply) + node_count * sizeof(struct node);
}

/* A message under way, or a pause. It counts as pending for its operation until `then` has returned, which
 * is in a later pass, and may free it. */
struct step {
    struct belay_request request;
    struct operation *operation;
    uint32_t peer; /* a member */
    void (*then)(struct step *step, bool has_succeeded);
};

struct label {
    uint32_t peer, number;
    enum message_kind kind;
};

void step_send(struct step *step, struct operation *operation, struct label label,
               struct belay_buffer buffer);
void step_receive(struct step *step, struct operation *operation, struct label label,
                  struct belay_buffer buffer);
void step_pause(struct step *step, struct operation *operation);

/* Sends a copy of a short message. */
void exchange_tell(struct operation *operation, struct label label, const void *bytes, size_t length);

/* Scattered bytes as a message's buffer. It must last as long as the message. */
struct scattered {
    struct stretch stretch;
    uintptr_t base;
};

struct belay_buffer exchange_buffer(struct scattered *scattered, bool is_sent);
