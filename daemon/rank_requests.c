#include "daemon/rank_requests.h"

#include "daemon/checkpoints.h"
#include "daemon/placement.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#define ARENAS_MAX 1024

static struct job *job_named_by(const struct client *client, const struct control_message *message,
                                struct reason *why)
{
    struct job *job = job_find_by_id(client, message->attach.job);
    if (job && message->rank < job->description.size)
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
    const struct segment *header = mmap(NULL, sizeof(*header), PROT_READ, MAP_SHARED, message->fds[0], 0);
    if (header == MAP_FAILED)
        return fail_errno(why, "belayd cannot map the inbox");
    rank->header = header;
    rank->inbox = message->fds[0];
    rank->kick = message->fds[1];
    message->fd_count = 0;
    rank->numa_node = placement_node_of_cpu(message->attach.cpu);
    placement_prefer(rank->inbox, segment_ring_offset((uint32_t)capacity, SEGMENT_RINGS), rank->numa_node);
    return 0;
}

static void exchange_news(struct job *job, struct client *newcomer)
{
    struct control_message news;
    control_init(&news, CONTROL_PEER_GONE);
    for (news.rank = 0; news.rank < job->description.size; news.rank++)
        if (rank_phase(job, news.rank) == RANK_GONE)
            client_send(newcomer, &news);
    control_init(&news, CONTROL_PEER_ARRIVED);
    news.rank = newcomer->rank;
    if (job->ranks[newcomer->rank].asked_for)
        job_tell_ranks(job, &news);
}

void on_attach(struct client *client, struct control_message *message)
{
    struct reason why;
    struct job *job = job_named_by(client, message, &why);
    uint32_t index = message->rank;
    int error = -ENOENT;
    if (job && rank_phase(job, index) != RANK_ABSENT)
        error =
            fail(&why, -EBUSY, "rank %u of job \"%s\" has attached before, as pid %d; a rank is one process",
                 index, job->description.name, job->coordinator.ranks[index].pid);
    else if (job)
        error = take_inbox(&job->ranks[index], message, &why);
    if (error < 0) {
        client_reply(client, error, why.text);
        return;
    }
    join(client, job, index, ROLE_RANK);
    job->ranks[index].events = client;
    job->coordinator.ranks[index].pid = client->credentials.pid;

    struct control_message reply;
    control_init(&reply, CONTROL_REPLY);
    reply.welcome.job_flags = job->description.flags;
    reply.welcome.host_pid = job->host->credentials.pid;
    client_send(client, &reply);
    exchange_news(job, client);
    bool running = message->attach.phase == RANK_RUNNING && job->ranks_to_restore == 0;
    checkpoints_set_rank_phase(job, index, running ? RANK_RUNNING : RANK_STARTING);
}

void on_calls_open(struct client *client, struct control_message *message)
{
    struct reason why;
    struct job *job = job_named_by(client, message, &why);
    struct rank *rank = job ? &job->ranks[message->rank] : NULL;
    if (!rank || !rank->events || rank->calls || rank->events->credentials.pid != client->credentials.pid) {
        client_reply(client, -EPERM, "this process has not attached as that rank");
        return;
    }
    join(client, job, message->rank, ROLE_CALLS);
    rank->calls = client;
    client_reply(client, 0, "");
}

void on_phase(struct client *client, struct control_message *message)
{
    struct job *job = client->job;
    if (message->phase < RANK_STARTING || message->phase > RANK_FINISHING) {
        client_drop(client, "it named a phase that does not exist");
        return;
    }
    bool is_back = rank_phase(job, client->rank) == RANK_STARTING && message->phase == RANK_RUNNING;
    if (is_back && job->ranks_to_restore > 0 && --job->ranks_to_restore == 0) {
        struct control_message resume;
        control_init(&resume, CONTROL_RESUME);
        job_tell_ranks(job, &resume);
    }
    checkpoints_set_rank_phase(job, client->rank, message->phase);
}

/* Replies itself, and returns NULL, unless the rank is attached. */
static struct rank *attached_peer(struct client *client, uint32_t index)
{
    struct job *job = client->job;
    if (index >= job->description.size) {
        client_reply(client, -EINVAL, "the job has no such rank");
    } else if (rank_phase(job, index) == RANK_GONE) {
        client_reply(client, -EHOSTDOWN, "the rank has ended");
    } else if (rank_phase(job, index) == RANK_ABSENT) {
        job->ranks[index].asked_for = true;
        client_reply(client, -EAGAIN, "the rank has not attached yet");
    } else {
        return &job->ranks[index];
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
    reply.process.pid = peer->events->credentials.pid;
    control_add_fd(&reply, peer->inbox);
    control_add_fd(&reply, peer->kick);
    client_send(client, &reply);
}

static struct arena *find_arena(struct rank *rank, uint32_t id)
{
    LIST_FOR_EACH (node, &rank->arenas)
        if (CONTAINER_OF(node, struct arena, link)->id == id)
            return CONTAINER_OF(node, struct arena, link);
    return NULL;
}

static int add_arena(struct rank *rank, struct control_message *message, struct reason *why)
{
    int64_t size = sealed_memfd_size(message->fds[0], why);
    if (size < 0)
        return (int)size;
    if ((uint64_t)size != message->arena.length || find_arena(rank, message->arena.id))
        return fail(why, -EINVAL, "the arena is not what its description says");
    if (rank->arena_count == ARENAS_MAX)
        return fail(why, -ENOSPC, "a rank's shared heap can have %d arenas", ARENAS_MAX);
    struct arena *arena = malloc(sizeof(*arena));
    if (!arena)
        return fail(why, -ENOMEM, "belayd is out of memory");
    *arena = (struct arena){.address = message->arena.address,
                            .length = message->arena.length,
                            .id = message->arena.id,
                            .fd = message->fds[--message->fd_count]};
    placement_prefer(arena->fd, arena->length, rank->numa_node);
    list_append(&rank->arenas, &arena->link);
    rank->arena_count++;
    return 0;
}

void on_arena_add(struct client *client, struct control_message *message)
{
    struct reason why;
    int error = add_arena(&client->job->ranks[client->rank], message, &why);
    client_reply(client, error, why.text);
}

void on_arena_remove(struct client *client, struct control_message *message)
{
    struct rank *rank = &client->job->ranks[client->rank];
    struct arena *arena = find_arena(rank, message->arena.id);
    int error = arena ? 0 : -ENOENT;
    if (arena)
        rank_remove_arena(rank, arena);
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
    reply.arena.address = arena->address;
    reply.arena.length = arena->length;
    control_add_fd(&reply, arena->fd);
    client_send(client, &reply);
}
