/* Inquiries: a tool's questions to all of a job's nodes at once.
 *
 * Only `belay run` is sure to reach every node, so an inquiry goes through it. Whoever got it from the tool,
 * its origin, appends each node's findings to the tool's file, and lets go of the tool's pipe after the last.
 */
#pragma once

#include "proto/base/clock.h"
#include "proto/control/control.h"

#include <stdio.h>

enum inquiry_kind {
    INQUIRY_STATUS =
        1,        /* from each node: JOB_INFO and RANK_INFOs, then NODE_INFO, DEVICE_INFOs and LINK_INFOs */
    INQUIRY_DUMP, /* from each node, for each rank: DUMPs with its text, or one with an error */
    INQUIRY_CHECKPOINT, /* from the first node: OUTCOME */
    INQUIRY_STOP,       /* the same, with JOB_STOP */
    /* From `belay run`: only its REPLY, with a report as the text. The tool has begun its file with a MOVE
     * for each of the inquiry_hosts. */
    INQUIRY_MOVE,
    INQUIRY_EVACUATE, /* the same, from the origin to a spare. An administrator may ask for this one. */
};

struct inquiry_hosts {
    char from[NODE_NAME_MAX], to[NODE_NAME_MAX]; /* the second is empty for a spare */
};

struct inquiry_name {
    uint32_t origin; /* a node, or NO_NODE for `belay run` */
    uint32_t number;
    uint32_t kind;
    struct inquiry_hosts hosts;
};

static inline bool inquiry_is_move(uint32_t kind)
{
    return kind == INQUIRY_MOVE || kind == INQUIRY_EVACUATE;
}

static inline bool inquiry_is_for_all(uint32_t kind)
{
    return kind < INQUIRY_CHECKPOINT;
}

/* Findings are control messages. A node's last is a REPLY, whose `rank` is how many nodes answer. */
void finding_write(FILE *stream, const struct control_message *message);
/* Returns false at the end, or where one is not whole yet. */
bool finding_read(FILE *stream, struct control_message *message);

/* For a tool: begins its file with them, unless they are NULL. */
void inquiry_write_hosts(int file, const struct inquiry_hosts *hosts);

/* For an origin. It takes the descriptors, of which `pipe` may be -1. */
struct inquiry_name inquiry_open(uint32_t origin, uint32_t kind, int file, int pipe, uint32_t node_count);
/* `body` is that of a CHANNEL_FINDINGS. */
void inquiry_deliver(const char *body, size_t length);

/* What one node answers for. */
struct inquiry_part {
    const struct control_message *job; /* names it */
    uint32_t kind;
    const char *node; /* its name in the job, or "" */
    uint32_t first_rank, end_rank;
};

/* The first puts the question to a daemon. The second waits for its answers, and writes them as findings. */
int inquiry_ask(int daemon, const struct control_message *job, uint32_t kind, struct reason *why);
int inquiry_answer(int daemon, const struct inquiry_part *part, FILE *findings, struct reason *why);

/* For which a tool waits for all nodes. It waits for a checkpoint as long as that takes. */
#define INQUIRY_PATIENCE (15 * SECOND)
