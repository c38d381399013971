/* Notes: what a job's daemons tell their neighbours in its tree. The wire's version covers this layout. */
#pragma once

#include "proto/control/control.h"

#include <string.h>

#define NOTE_ENTRIES_MAX 4096 /* as many as a job of release 0.2 has ranks */

enum note_type {
    /* Towards the root. */
    NOTE_REQUEST = 1, /* attempt (the one that is to serve it), goal */
    /* attempt, phase: the sender's subtree is through it. For WAITING, by_sums if all of it can. By sums,
     * DRAINING has its balance. Otherwise STOPPING has the frames that it sent. */
    NOTE_ANSWER,
    NOTE_FAILED, /* attempt, error, text */
    NOTE_JOIN,   /* node, pid. To spawn: rank (the first that it wants) and spawn_count */

    NOTE_RESET, /* text: a daemon has been replaced, so notes may have been lost */

    /* Away from it. */
    NOTE_ABORT, /* attempt (the root's last), text: the answer to that */
    NOTE_ORDER, /* attempt, phase, goal, by_sums. For DRAINING, the wave; or else the frames that all sent. */
    NOTE_ENDED, /* attempt, goal; or error, text */
    NOTE_GUEST, /* node, pid, rank, spawn_count; or error, text */

    NOTE_GONE,     /* ranges, or else rank: to every neighbour but the one that it came from */
    NOTE_RETURNED, /* to each neighbour: this daemon is new, so tell it of guests and ended ranks again */
    NOTE_PING,     /* to a neighbour, which answers */
    NOTE_PONG,
};

/* An attempt's `goal`. */
enum goal {
    GOAL_GO_ON,
    GOAL_STOP,
    GOAL_MOVE,
};

struct note {
    uint16_t type;
    uint16_t phase;
    int32_t error;
    union {
        uint32_t attempt;
        uint32_t spawn_count;
    };
    uint32_t goal;
    union {
        uint32_t node;
        uint32_t by_sums;
    };
    union {
        uint32_t rank;
        uint32_t wave;
    };
    int32_t pid;
    uint32_t length; /* of what follows */
    union {
        uint64_t frames[NOTE_ENTRIES_MAX]; /* by the rank that they were sent to */
        int64_t balance;                   /* frames sent, less those received */
        struct rank_range ranges[NOTE_ENTRIES_MAX];
        char text[REASON_MAX];
    };
};

#define NOTE_HEADER_BYTES offsetof(struct note, frames)

static inline void note_init(struct note *note, enum note_type type)
{
    memset(note, 0, NOTE_HEADER_BYTES + 1);
    note->type = (uint16_t)type;
}

static inline void note_set_error(struct note *note, int error, const char *text)
{
    note->error = error;
    copy_text(note->text, sizeof(note->text), text);
    note->length = (uint32_t)strlen(note->text) + 1;
}

/* Copies one that came from another daemon. Returns false if it is malformed. */
static inline bool note_read(struct note *note, const void *bytes, size_t length)
{
    if (length < NOTE_HEADER_BYTES || length > sizeof(*note))
        return false;
    note->text[0] = '\0';
    memcpy(note, bytes, length);
    return note->length == length - NOTE_HEADER_BYTES && note->error <= 0 && note->error > -4096 &&
           (note->error == 0 || memchr(note->text, '\0', min_u64(note->length, sizeof(note->text))));
}
