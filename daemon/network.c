#include "daemon/network.h"

#include "daemon/checkpoints.h"
#include "daemon/guests.h"
#include "daemon/standby.h"
#include "proto/network/wire.h"

#include <errno.h>

_Static_assert(sizeof(struct note) <= WIRE_NOTE_MAX, "a note is one record");

/* Returns their number. */
static unsigned list_neighbours(const struct layout *layout, uint32_t nodes[1 + TREE_FAN_OUT])
{
    unsigned count = 0;
    if ((nodes[count] = tree_parent(layout->self)) != NO_NODE)
        count++;
    for (unsigned which = 0; which < TREE_FAN_OUT; which++)
        if ((nodes[count] = tree_child(layout->self, which, layout->node_count)) != NO_NODE)
            count++;
    return count;
}

void network_watch_neighbours(struct job *job)
{
    uint32_t nodes[1 + TREE_FAN_OUT];
    for (unsigned i = list_neighbours(job->layout, nodes); i-- > 0;)
        engine_watch_node(job->engine, nodes[i]);
}

void network_tell_node(struct job *job, uint32_t node, const struct note *note)
{
    engine_send_note(job->engine, node, note, NOTE_HEADER_BYTES + note->length);
}

/* Returns how many it has, with that one. */
static unsigned tell_neighbours_but(struct job *job, uint32_t source, const struct note *note)
{
    uint32_t nodes[1 + TREE_FAN_OUT];
    unsigned count = list_neighbours(job->layout, nodes);
    for (unsigned i = count; i-- > 0;)
        if (nodes[i] != source)
            network_tell_node(job, nodes[i], note);
    return count;
}

unsigned network_tell_neighbours(struct job *job, const struct note *note)
{
    return tell_neighbours_but(job, NO_NODE, note);
}

void network_tell_children(struct job *job, const struct note *note)
{
    tell_neighbours_but(job, tree_parent(job->layout->self), note);
}

static void on_rank_flushed(void *job, uint32_t rank)
{
    endings_spread(job, NO_NODE, rank);
}

void network_announce_gone(struct job *job, uint32_t rank)
{
    if (job->engine)
        engine_rank_close(job->engine, rank);
    else
        on_rank_flushed(job, rank);
}

void network_recall_gone(struct job *job, uint32_t rank)
{
    if (rank_is_here(job, rank)) {
        network_announce_gone(job, rank);
    } else {
        endings_recall(job, rank);
    }
}

static void retell(struct job *job, uint32_t node)
{
    if (node != tree_parent(job->layout->self))
        guests_retell(job, node);
    endings_retell(job, node);
}

void network_announce_return(struct job *job)
{
    struct note note;
    note_init(&note, NOTE_RETURNED);
    uint32_t nodes[1 + TREE_FAN_OUT];
    for (unsigned i = list_neighbours(job->layout, nodes); i-- > 0;) {
        network_tell_node(job, nodes[i], &note);
        retell(job, nodes[i]);
    }
    checkpoints_reset(job);
}

static void on_rank_settled(void *job, uint32_t rank)
{
    struct control_message message;
    control_init(&message, CONTROL_SETTLE);
    client_send(job_rank(job, rank)->events, &message);
}

static void on_note(void *context, uint32_t node, const void *bytes, size_t length)
{
    struct job *job = context;
    struct note note;
    if (!note_read(&note, bytes, length))
        return;
    if (note.type == NOTE_ABORT)
        guests_turn_joiners_back(job);
    if (note.type == NOTE_RETURNED) {
        retell(job, node);
    } else if (note.type == NOTE_PING || note.type == NOTE_PONG) {
        standby_on_note(job, node, &note);
    } else if (note.type == NOTE_JOIN || note.type == NOTE_GUEST) {
        guests_on_note(job, node, &note);
    } else if (note.type == NOTE_GONE) {
        endings_on_note(job, node, &note);
    } else {
        checkpoints_on_note(job, node, &note);
    }
}

static void on_rank_misbehaved(void *context, uint32_t rank, const char *text)
{
    const struct job *job = context;
    if (job_rank(job, rank)->events)
        client_drop(job_rank(job, rank)->events, text);
}

static void tell_rank(void *job, uint32_t rank, const struct control_message *message)
{
    client_send(job_rank(job, rank)->events, message);
}

static void on_failed(void *context, uint32_t node, const char *text)
{
    struct control_message message;
    control_init(&message, CONTROL_JOB_FAILED);
    control_set_error(&message, node == NO_NODE ? -EIO : -EHOSTUNREACH, text);
    message.rank = node == NO_NODE ? 0 : node;
    const struct job *job = context;
    if (job->description.flags & JOB_FOREIGN)
        job_tell_ranks(job, &message);
    else
        client_send(job->host, &message);
}

const struct engine_events network_events = {on_note,   on_rank_flushed, on_rank_settled, on_rank_misbehaved,
                                             tell_rank, on_failed};
