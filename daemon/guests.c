#include "daemon/guests.h"

#include "daemon/checkpoints.h"
#include "daemon/ledger.h"
#include "daemon/network.h"
#include "proto/network/wire.h"

#include <errno.h>

static void update_obstacle(struct job *job)
{
    struct reason *obstacle = &job->coordinator.obstacle;
    obstacle->text[0] = '\0';
    for (uint32_t rank = job->description.size; job->layout->self == 0 && rank < job_member_count(job);
         rank++) {
        const char *name = job->layout->nodes[job_rank(job, rank)->node].name;
        if (job_rank(job, rank)->is_visiting)
            fail(obstacle, 0,
                 "pid %d%s%s has joined the job from a business card, and cannot be saved with it",
                 job->coordinator.ranks[rank].pid, name[0] ? " on node " : "", name);
    }
}

void guests_on_gone(struct job *job, uint32_t rank)
{
    job_rank(job, rank)->is_visiting = false;
    if (rank < job->description.size)
        return;
    update_obstacle(job);
    checkpoints_dismiss(job, rank);
}

void guests_skip(struct job *job, uint32_t count)
{
    while (job->guest_count < min_u64(count, JOB_GUESTS_MAX))
        job->coordinator.ranks[job->description.size + job->guest_count++].phase = RANK_GONE;
}

static void answer_joiner(struct job *job, const struct note *note)
{
    struct control_message reply;
    control_init(&reply, CONTROL_REPLY);
    control_set_error(&reply, note->error, note->text);
    reply.rank = note->rank;
    reply.job = job->description;
    LIST_FOR_EACH (entry, &job->joiners) {
        struct client *client = CONTAINER_OF(entry, struct client, request);
        if (client->credentials.pid != note->pid)
            continue;
        list_detach(entry);
        client->rank = note->rank;
        client->role = note->error < 0 ? ROLE_TOOL : ROLE_ADMITTED;
        client->job = note->error < 0 ? NULL : job;
        if (note->error == 0)
            job_rank(job, note->rank)->admitted = client;
        client_send(client, &reply);
        return;
    }
    if (note->error == 0)
        rank_leave(job, note->rank, NULL);
}

void guests_turn_joiners_back(struct job *job)
{
    LIST_FOR_EACH (entry, &job->joiners) {
        struct client *client = CONTAINER_OF(entry, struct client, request);
        list_detach(entry);
        client->job = NULL;
        client_reply(client, -EAGAIN, "a daemon of the job was restarted");
    }
}

void guests_place(struct job *job, uint32_t rank, uint32_t node, bool is_spawned)
{
    job_rank(job, rank)->node = node;
    job_rank(job, rank)->is_visiting = !is_spawned;
    if (is_spawned)
        coordinator_add_spawned(&job->coordinator, rank, node == job->layout->self);
    if (job->engine)
        engine_place_guest(job->engine, rank, node);
    endings_review(job);
    update_obstacle(job);
}

void guests_retell(struct job *job, uint32_t child)
{
    struct note note;
    note_init(&note, NOTE_GUEST);
    for (note.rank = job->description.size; note.rank < job_member_count(job); note.rank++) {
        note.node = job_rank(job, note.rank)->node;
        note.pid = job->coordinator.ranks[note.rank].pid;
        note.spawn_count = job->coordinator.ranks[note.rank].is_spawned;
        if (note.pid != 0)
            network_tell_node(job, child, &note);
    }
}

static void on_guest(struct job *job, const struct note *note)
{
    uint32_t end = note->error < 0 ? 0 : note->rank + (uint32_t)max_u64(note->spawn_count, 1);
    if (note->error == 0)
        guests_skip(job, note->rank - job->description.size);
    for (uint32_t rank = note->rank; rank < end; rank++) {
        job->guest_count++;
        job->coordinator.ranks[rank].pid = note->pid;
        guests_place(job, rank, note->node, note->spawn_count > 0);
        ledger_write_member(job, rank, RANK_ABSENT);
    }
    ledger_write_head(job);
    network_tell_children(job, note);
    if (note->node == job->layout->self && note->spawn_count == 0)
        answer_joiner(job, note);
    for (uint32_t rank = note->rank; rank < end && note->node != job->layout->self; rank++)
        rank_announce_arrival(job, rank);
}

/* A checkpoint's notes have room for so many. */
static bool has_room_to_spawn(const struct job *job, uint32_t first, uint32_t count)
{
    return range_fits(first, count, min_u64(job->description.size + JOB_GUESTS_MAX, JOB_RANKS_MAX));
}

static void on_request(struct job *job, const struct note *request)
{
    if (job->layout->self != 0) {
        network_tell_node(job, tree_parent(job->layout->self), request);
        return;
    }
    struct note note;
    note_init(&note, NOTE_GUEST);
    note.node = request->node;
    note.pid = request->pid;
    note.rank = job_member_count(job);
    note.spawn_count = request->spawn_count;
    bool is_busy = job->ranks_to_restore > 0 || job->coordinator.phase != CHECKPOINT_IDLE;
    if (request->spawn_count > 0 && (is_busy || request->rank != note.rank))
        return; /* it asks again */
    if (is_busy)
        note_set_error(&note, -EAGAIN, "the job is being saved or restored");
    else if (job->guest_count == JOB_GUESTS_MAX)
        note_set_error(&note, -ENOSPC, "as many processes have joined the job as can in its life");
    note.rank = note.error < 0 ? 0 : note.rank;
    on_guest(job, &note);
}

void guests_on_note(struct job *job, uint32_t node, const struct note *note)
{
    bool from_parent = node == tree_parent(job->layout->self);
    bool is_new = note->rank >= job_member_count(job) && note->rank < job->description.size + JOB_GUESTS_MAX;
    if (note->node >= job->layout->node_count ||
        (note->spawn_count > 0 && !has_room_to_spawn(job, note->rank, note->spawn_count)))
        return;
    if (note->type == NOTE_JOIN && !from_parent)
        on_request(job, note);
    else if (note->type == NOTE_GUEST && from_parent && (note->error < 0 ? note->rank == 0 : is_new))
        on_guest(job, note);
}

void on_join(struct client *client, struct control_message *message)
{
    struct job *job = job_find_by_id(client, message->attach.job);
    if (!job || job->description.flags & JOB_ELSEWHERE) {
        client_reply(client, -EHOSTUNREACH,
                     "the business card's job is not one of this user's with ranks on this node");
        return;
    }
    client->job = job;
    list_append(&job->joiners, &client->request);
    struct note request;
    note_init(&request, NOTE_JOIN);
    request.node = job->layout->self;
    request.pid = client->credentials.pid;
    on_request(job, &request);
}

bool guests_may_be_spawned(const struct job *job)
{
    return !(job->description.flags & JOB_FOREIGN) &&
           (!job->engine || layout_speaks(job->layout, WIRE_WITH_SPAWN));
}

static bool is_reserved_by(const struct client *client, uint32_t rank)
{
    const struct coordinator_rank *guest = &client->job->coordinator.ranks[rank];
    return guest->takes_part && guest->phase == RANK_ABSENT && guest->pid == client->credentials.pid;
}

/* The caller names the numbers, so that asking twice, or of two daemons, takes them once. */
void on_spawn(struct client *client, struct control_message *message)
{
    struct job *job = client->job;
    struct note request;
    note_init(&request, NOTE_JOIN);
    request.node = job->layout->self;
    request.pid = client->credentials.pid;
    request.rank = message->rank;
    request.spawn_count = message->spawn_count;
    bool fits = request.spawn_count > 0 && guests_may_be_spawned(job) &&
                has_room_to_spawn(job, request.rank, request.spawn_count);
    if (fits && request.rank == job_member_count(job))
        on_request(job, &request);
    struct control_message reply;
    control_init(&reply, CONTROL_REPLY);
    bool is_granted = fits && is_reserved_by(client, request.rank);
    reply.rank = is_granted ? request.rank : (uint32_t)min_u64(job_member_count(job), JOB_RANKS_MAX);
    reply.error = !fits                                                                          ? -ENOSPC
                  : is_granted && is_reserved_by(client, request.rank + request.spawn_count - 1) ? 0
                                                                                                 : -EAGAIN;
    client_send(client, &reply);
}

void on_farewell(struct client *client, struct control_message *message)
{
    (void)message;
    struct coordinator_rank *guest = &client->job->coordinator.ranks[client->rank];
    guest->has_said_farewell = guest->is_spawned;
    ledger_write_member(client->job, client->rank, RANK_STARTING);
}
