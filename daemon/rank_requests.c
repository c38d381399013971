#include "daemon/rank_requests.h"

#include "daemon/checkpoints.h"
#include "daemon/guests.h"
#include "daemon/ledger.h"
#include "daemon/network.h"
#include "daemon/placement.h"
#include "proto/control/hello.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#define ARENAS_MAX 1024
#define USER_ARENAS_MAX 16384 /* each is a mapping, of which Linux gives the daemon 65,530 */

static struct job *job_named_by(const struct client *client, const struct control_message *message,
                                struct reason *why)
{
    struct job *job = job_find_by_id(client, message->attach.job);
    if (job && rank_is_here(job, message->rank))
        return job;
    fail(why, 0, "belayd knows no job %016lx with a rank %u", message->attach.job, message->rank);
    return NULL;
}

static void join(struct client *client, struct job *job, uint32_t rank, enum role role)
{
    client->job = job;
    client->rank = rank;
    client->role = role;
}

static int take_inbox(struct rank *rank, struct control_message *message, struct reason *why)
{
    int capacity = segment_validate(message->fds[0], why);
    if (capacity < 0)
        return fail(why, capacity, "belayd refuses rank %u: %s", message->rank, why->text);
    rank->inbox = message->fds[0];
    rank->kick = message->fds[1];
    message->fd_count = 0;
    rank->numa_node = placement_node_of_cpu(message->attach.cpu);
    placement_prefer(rank->inbox, segment_ring_offset((uint32_t)capacity, SEGMENT_RINGS), rank->numa_node);
    return 0;
}

static int check_attach(const struct client *client, const struct job *job,
                        const struct control_message *message, struct reason *why)
{
    uint32_t index = message->rank;
    const struct rank *rank = job_rank(job, index);
    if (rank->is_away && !rank->events && job->coordinator.ranks[index].pid == client->credentials.pid)
        return 0;
    if (rank_phase(job, index) != RANK_ABSENT && !rank->is_down)
        return fail(why, -EBUSY,
                    "rank %u of job \"%s\" has attached before, as pid %d; a rank is one process", index,
                    job->description.name, job->coordinator.ranks[index].pid);
    if (rank->admitted != (client->role == ROLE_ADMITTED ? client : NULL))
        return fail(why, -EPERM, "this process has not joined the job as rank %u", index);
    return 0;
}

void on_attach(struct client *client, struct control_message *message)
{
    struct reason why;
    struct job *job = job_named_by(client, message, &why);
    uint32_t index = message->rank;
    struct rank *rank = job ? job_rank(job, index) : NULL;
    /* A successor may be here before the end of its predecessor's connection has been read. */
    if (job && rank->events && rank->journal >= 0 && kill(rank->events->credentials.pid, 0) < 0 &&
        errno == ESRCH)
        rank_lose(job, index);
    int error = job ? check_attach(client, job, message, &why) : -ENOENT;
    if (error == 0 && index >= job->description.size && !rank->is_charged) {
        error =
            user_charge(client->user, LIMIT_ENDPOINTS, 1, rank->is_away && job_is_above_limits(job), &why);
        rank->is_charged = error == 0;
    }
    if (error == 0 && !rank->is_down)
        error = take_inbox(rank, message, &why);
    if (error < 0) {
        client_reply(client, error, why.text);
        return;
    }
    join(client, job, index, ROLE_RANK);
    rank->events = client;
    rank->admitted = NULL;
    if (job->ranks_to_restore > 0)
        guests_skip(job, message->attach.guests_met);
    job->coordinator.ranks[index].pid = client->credentials.pid;
    job->coordinator.ranks[index].knows_sums = client->protocol >= PROTOCOL_WITH_SUMS;
    ledger_write_head(job);
    ledger_write_member(job, index, RANK_STARTING);

    struct control_message reply;
    control_init(&reply, CONTROL_REPLY);
    reply.attempt = job->last_dead_attempt;
    reply.welcome.patience_ms = job->layout->timeout_ms;
    reply.welcome.node = job->layout->self;
    reply.welcome.ranks = (struct rank_range){job->coordinator.first_rank,
                                              job->coordinator.end_rank - job->coordinator.first_rank};
    reply.welcome.job_flags = job->description.flags | (guests_may_be_spawned(job) ? JOB_MAY_SPAWN : 0);
    reply.welcome.host_pid = job->host->credentials.pid;
    if (rank->is_down) {
        control_add_fd(&reply, rank->inbox);
        control_add_fd(&reply, rank->kick);
    }
    rank->is_down = false;
    client_send(client, &reply);
    endings_tell_newcomer(job, client);
    rank_announce_arrival(job, index);
    checkpoints_set_rank_phase(job, index, RANK_STARTING);
}

void on_calls_open(struct client *client, struct control_message *message)
{
    struct reason why;
    struct job *job = job_named_by(client, message, &why);
    struct rank *rank = job ? job_rank(job, message->rank) : NULL;
    if (!rank || !rank->events || rank->calls || rank->events->credentials.pid != client->credentials.pid) {
        client_reply(client, -EPERM, "this process has not attached as that rank");
        return;
    }
    join(client, job, message->rank, ROLE_CALLS);
    rank->calls = client;
    client_reply(client, 0, "");
}

static void reply_with_fd(struct client *client, int fd)
{
    struct control_message reply;
    control_init(&reply, CONTROL_REPLY);
    control_add_fd(&reply, fd);
    client_send(client, &reply);
}

void on_journal_fetch(struct client *client, struct control_message *message)
{
    (void)message;
    int journal = job_rank(client->job, client->rank)->journal;
    if (journal < 0)
        client_reply(client, -EINPROGRESS, "the host has yet to show it");
    else
        reply_with_fd(client, journal);
}

void on_outbox(struct client *client, struct control_message *message)
{
    struct job *job = client->job;
    struct rank *rank = job_rank(job, client->rank);
    struct engine_rank given = {rank->inbox, message->fds[0], message->fds[1], client->credentials.pid,
                                message->lane.max};
    if (rank->outbox >= 0) {
        engine_rank_succeed(job->engine, client->rank, &given);
        message->fd_count--;
        reply_with_fd(client, rank->outbox);
        return;
    }
    struct reason why;
    int capacity =
        job->engine ? segment_validate(message->fds[0], &why) : fail(&why, -EINVAL, "the job has one node");
    if (capacity > 0)
        placement_prefer(message->fds[0], segment_ring_offset((uint32_t)capacity, SEGMENT_RINGS),
                         rank->numa_node);
    int error = capacity < 0 ? capacity : engine_rank_open(job->engine, client->rank, &given, &why);
    message->fd_count -= error == 0;
    if (error == 0 && job->description.flags & JOB_LOGGED)
        rank->outbox = message->fds[--message->fd_count];
    client_reply(client, error, why.text);
}

void on_phase(struct client *client, struct control_message *message)
{
    struct job *job = client->job;
    if (message->phase < RANK_STARTING || message->phase > RANK_FINISHING) {
        client_drop(client, "it named a phase that does not exist");
        return;
    }
    bool is_back =
        (client->rank < job->description.size || job->coordinator.ranks[client->rank].is_spawned) &&
        rank_phase(job, client->rank) == RANK_STARTING && message->phase == RANK_RUNNING;
    struct control_message resume;
    control_init(&resume, CONTROL_RESUME);
    if (is_back && job->ranks_to_restore > 0 && --job->ranks_to_restore == 0) {
        ledger_write_head(job);
        job_tell_ranks(job, &resume);
    } else if (job_rank(job, client->rank)->is_away && job->ranks_to_restore == 0) {
        client_send(client, &resume); /* the last daemon may have been about to */
    }
    job_rank(job, client->rank)->is_away = false;
    checkpoints_set_rank_phase(job, client->rank, message->phase);
}

void on_lane(struct client *client, struct control_message *message)
{
    if (client->job->engine)
        engine_rank_on_lane(client->job->engine, client->rank, message);
}

void on_settle(struct client *client, struct control_message *message)
{
    if (client->job->engine)
        engine_rank_settle(client->job->engine, client->rank);
    else
        client_send(client, message);
}

/* Replies itself, and returns NULL, unless the rank is attached. */
static struct rank *attached_peer(struct client *client, uint32_t index)
{
    struct job *job = client->job;
    if (index >= job->description.size + JOB_GUESTS_MAX) {
        client_reply(client, -EINVAL, "the job has no such rank");
    } else if (rank_phase(job, index) == RANK_GONE) {
        client_reply(client, -EHOSTDOWN, "the rank has ended");
    } else if (index < job_member_count(job) && !rank_is_here(job, index)) {
        client_reply(client, -EREMOTE, "the rank is on another node");
    } else if (job_rank(job, index)->is_away) {
        client_reply(client, -EINPROGRESS, "the rank has yet to come back");
    } else if (rank_phase(job, index) == RANK_ABSENT) {
        job_rank(job, index)->asked_for = true;
        client_reply(client, -EAGAIN, "the rank has not attached yet");
    } else {
        return job_rank(job, index);
    }
    return NULL;
}

void on_peer_inbox(struct client *client, struct control_message *message)
{
    const struct rank *peer = attached_peer(client, message->rank);
    if (!peer)
        return;
    struct control_message reply;
    control_init(&reply, CONTROL_REPLY);
    reply.process.pid = client->job->coordinator.ranks[message->rank].pid;
    control_add_fd(&reply, peer->inbox);
    control_add_fd(&reply, peer->kick);
    client_send(client, &reply);
}

static struct arena *find_arena(struct rank *rank, uint32_t id)
{
    LIST_FOR_EACH (node, &rank->arenas)
        if (CONTAINER_OF(node, struct arena, link)->shown.id == id)
            return CONTAINER_OF(node, struct arena, link);
    return NULL;
}

static int add_arena(struct job *job, uint32_t index, struct control_message *message, struct reason *why)
{
    struct rank *rank = job_rank(job, index);
    int64_t size = sealed_memfd_size(message->fds[0], why);
    if (size < 0)
        return (int)size;
    if (find_arena(rank, message->arena.id))
        return fail(why, -EEXIST, "the arena has been shown already");
    if ((uint64_t)size != message->arena.length)
        return fail(why, -EINVAL, "the arena is not what its description says");
    if (rank->arena_count == ARENAS_MAX)
        return fail(why, -ENOSPC, "a rank's shared heap can have %d arenas", ARENAS_MAX);
    struct user *user = job->host->user;
    if (user->arenas == USER_ARENAS_MAX)
        return fail(why, -ENOSPC, "a user's shared heaps can have %d arenas on a node", USER_ARENAS_MAX);
    int error = rank->is_away && job_is_above_limits(job)
                    ? 0
                    : user_check(user, LIMIT_SHARED_MEMORY, (uint64_t)size, why);
    struct arena *arena = error < 0 ? NULL : malloc(sizeof(*arena));
    if (!arena)
        return error < 0 ? error : fail(why, -ENOMEM, "belayd is out of memory");
    arena->shown = (struct engine_arena){message->arena.address, message->arena.length, message->arena.id,
                                         message->fds[0]};
    /* Before the engine can register a page, which then no longer moves. */
    placement_prefer(arena->shown.fd, arena->shown.length, rank->numa_node);
    error = job->engine ? engine_arena_add(job->engine, index, &arena->shown, why) : 0;
    if (error < 0) {
        free(arena);
        return error;
    }
    message->fd_count = 0;
    list_append(&rank->arenas, &arena->link);
    rank->arena_count++;
    user->arenas++;
    user->used[LIMIT_SHARED_MEMORY] += arena->shown.length;
    return 0;
}

void on_arena_add(struct client *client, struct control_message *message)
{
    struct reason why;
    int error = add_arena(client->job, client->rank, message, &why);
    client_reply(client, error, why.text);
}

void on_arena_remove(struct client *client, struct control_message *message)
{
    struct rank *rank = job_rank(client->job, client->rank);
    struct arena *arena = find_arena(rank, message->arena.id);
    int error = arena ? 0 : -ENOENT;
    if (arena && client->job->engine)
        engine_arena_remove(client->job->engine, client->rank, message->arena.id);
    if (arena)
        rank_remove_arena(client->job, rank, arena);
    client_reply(client, error, "there is no such arena");
}

void on_peer_arena(struct client *client, struct control_message *message)
{
    struct rank *peer = attached_peer(client, message->rank);
    if (!peer)
        return;
    const struct arena *arena = find_arena(peer, message->arena.id);
    if (!arena) {
        client_reply(client, -ENOENT, "there is no such arena");
        return;
    }
    struct control_message reply;
    control_init(&reply, CONTROL_REPLY);
    reply.arena.address = arena->shown.address;
    reply.arena.length = arena->shown.length;
    control_add_fd(&reply, arena->shown.fd);
    client_send(client, &reply);
}
