/* A schedule: one member's part in a collective, as a list of steps.
 *
 * Steps are begun in order. A copy or a reduction is over before the next step begins, while messages go on
 * until the round ends, at STEP_WAIT or at the last step. Between two members, the n-th message that one
 * sends is the n-th that the other receives.
 */
#pragma once

#include "libclient/coll/reducer.h"

#define STEPS_INLINE 12

enum step_kind {
    STEP_WAIT,
    STEP_SEND,          /* `from` */
    STEP_RECEIVE,       /* `to` */
    STEP_RECEIVE_LEFT,  /* to = message op from, with no copy of the message; for kernels only */
    STEP_RECEIVE_RIGHT, /* to = from op message */
    STEP_COPY,          /* `to` may overlap `from` from below */
    STEP_REDUCE,        /* to = from op right */
};

enum step_flag {
    /* The message is sent from shared scratch, and its receiver reads it there. Both ends must say so. */
    STEP_STAGED = 1,
    STEP_STREAMS = 2,      /* `to` is written past the cache */
    STEP_FILLS_STAGE = 4,  /* a copy that `peer` will read */
    STEP_IN_ONE_PIECE = 8, /* the message is not cut up to fit the ring. Both ends must say so */
};

struct step {
    uint8_t kind, flags;
    uint32_t peer; /* a rank of the job */
    size_t length; /* in bytes */
    const char *from, *right;
    char *to;
};

struct schedule {
    struct step *steps;
    size_t count, capacity;
    struct scratch *scratch;
    char *landing; /* for messages that the user's function combines */
    size_t landing_length;
    bool lacks_memory; /* then it must not be run */
    bool keeps_empty_messages;
    uint8_t flags; /* for the steps that are added next */
    struct reducer reducer;
    struct step first_steps[STEPS_INLINE];
};

/* Leaves `reducer` alone. */
void schedule_init(struct schedule *schedule);
void schedule_release(struct schedule *schedule);

/* Memory that lasts as long as the schedule. */
char *schedule_scratch(struct schedule *schedule, size_t length);
/* The same in the shared heap, if it can be had. */
char *schedule_shared_scratch(struct schedule *schedule, size_t length);

/* A step that would do nothing is left out. */
void schedule_wait(struct schedule *schedule);
void schedule_send(struct schedule *schedule, uint32_t peer, const char *from, size_t length);
void schedule_receive(struct schedule *schedule, uint32_t peer, char *to, size_t length);
void schedule_copy(struct schedule *schedule, const char *from, char *to, size_t length);
/* Returns where to send `from` from: `stage`, to which it is copied, unless it is in the shared heap. */
const char *schedule_stage(struct schedule *schedule, uint32_t reader, const char *from, char *stage,
                           size_t length);
/* If `to` is `left`, then `right` must be scratch, and may be overwritten. */
void schedule_reduce(struct schedule *schedule, const char *left, const char *right, char *to, size_t length);

/* Combines the peer's message with `mine` into `to`, and ends the round. `to` may be `mine`, but not what the
 * round sends. */
void schedule_combine(struct schedule *schedule, uint32_t peer, bool peer_is_left, const char *mine, char *to,
                      size_t length);

/* The length of a pipeline's segments: whole elements, about `wanted` bytes, and more if there would be
 * thousands. */
size_t schedule_segment(size_t length, size_t wanted, size_t element);
