#include "daemon/job.h"

#include "daemon/checkpoints.h"
#include "daemon/network.h"
#include "proto/base/io.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct list jobs = {&jobs, &jobs};

bool job_is_visible_to(const struct job *job, const struct client *client)
{
    return client->credentials.uid == job->description.uid || client->credentials.uid == 0;
}

struct job *job_find_by_id(const struct client *owner, uint64_t id)
{
    LIST_FOR_EACH (node, &jobs) {
        struct job *job = CONTAINER_OF(node, struct job, link);
        if (job->description.id == id && job->description.uid == owner->credentials.uid)
            return job;
    }
    return NULL;
}

struct job *job_find(struct client *asker, const struct control_message *message)
{
    struct job *found = NULL;
    int best = 0, equals = 0;
    LIST_FOR_EACH (node, &jobs) {
        struct job *job = CONTAINER_OF(node, struct job, link);
        if (!job_is_visible_to(job, asker))
            continue;
        /* A name comes before a directory that is spelt like it, and root's own jobs before those of others.
         */
        int score = strcmp(job->description.name, message->job.name) == 0
                        ? 2 + (job->description.uid == asker->credentials.uid)
                        : strcmp(job->directory, message->text) == 0;
        equals = score > best ? 1 : equals + (score == best);
        if (score > best) {
            best = score;
            found = job;
        }
    }
    if (found && equals == 1)
        return found;
    if (found)
        client_reply(asker, -EINVAL, "several jobs fit that; give a name or a directory that only one has");
    else
        client_reply(asker, -ESRCH, "no running job has that name or directory");
    return NULL;
}

static int check_description(const struct client *host, const struct control_job *wanted, struct reason *why)
{
    int error = job_name_validate(wanted->name, why);
    if (error < 0)
        return error;
    if (wanted->size == 0 || wanted->size > JOB_RANKS_MAX)
        return fail(why, -EINVAL, "a job has 1 to %d ranks", JOB_RANKS_MAX);
    LIST_FOR_EACH (node, &jobs) {
        const struct job *job = CONTAINER_OF(node, struct job, link);
        const struct control_job *other = &job->description;
        if (other->uid == host->credentials.uid &&
            (other->id == wanted->id || strcmp(other->name, wanted->name) == 0))
            return fail(why, other->id == wanted->id ? -EALREADY : -EEXIST,
                        "a job named \"%s\" is running already, with its checkpoints in %s", other->name,
                        job->directory);
    }
    return 0;
}

static void job_free(struct job *job)
{
    if (job->engine)
        engine_job_close(job->engine);
    coordinator_destroy(&job->coordinator);
    free(job->layout);
    free(job->ranks);
    free(job->directory);
    free(job);
}

static int make_layout(struct job *job, const struct control_message *message, struct reason *why)
{
    int64_t length =
        message->fd_count == 0 ? (int64_t)layout_bytes(1) : sealed_memfd_size(message->fds[0], why);
    if (length < 0 || (uint64_t)length > layout_bytes(JOB_RANKS_MAX))
        return fail(why, -EINVAL, "the job's layout is not in a sealed memfd of a possible size");
    if (!(job->layout = calloc(1, (size_t)length + 1)))
        return fail(why, -ENOMEM, "belayd is out of memory");
    if (message->fd_count > 0)
        return pread(message->fds[0], job->layout, (size_t)length, 0) == length
                   ? layout_validate(job->layout, (size_t)length, job->description.size, why)
                   : fail_errno(why, "cannot read the job's layout");
    job->layout->node_count = 1;
    job->layout->nodes[0].rank_count = job->description.size;
    return 0;
}

static int equip(struct job *job, const struct control_message *message, struct reason *why)
{
    int error = make_layout(job, message, why);
    if (error < 0)
        return error;
    job->directory = strdup(message->text);
    job->ranks = calloc(message->job.size + JOB_GUESTS_MAX, sizeof(*job->ranks));
    if (!job->directory || !job->ranks || checkpoints_open(job) < 0)
        return fail(why, -ENOMEM, "belayd is out of memory");
    for (uint32_t i = 0; i < message->job.size + JOB_GUESTS_MAX; i++) {
        job->ranks[i] = (struct rank){.inbox = -1, .kick = -1};
        list_init(&job->ranks[i].arenas);
    }
    list_init(&job->joiners);
    if (job->description.flags & JOB_RESTORED)
        job->ranks_to_restore = job->layout->nodes[job->layout->self].rank_count;
    job->description.flags &= ~(uint32_t)JOB_SPREAD;
    if (job->layout->node_count == 1)
        return 0;
    job->description.flags |= JOB_SPREAD;
    return engine_job_open(job->layout, job->description.flags, job, &job->engine, why);
}

int job_open(struct client *host, const struct control_message *message, struct reason *why)
{
    int error = check_description(host, &message->job, why);
    if (error < 0)
        return error;
    struct job *job = calloc(1, sizeof(*job));
    if (!job)
        return fail(why, -ENOMEM, "belayd is out of memory");
    job->description = message->job;
    job->description.uid = host->credentials.uid;
    if ((error = equip(job, message, why)) < 0) {
        job_free(job);
        return error;
    }
    job->host = host;
    host->job = job;
    host->role = ROLE_HOST;
    list_append(&jobs, &job->link);
    return 0;
}

bool rank_is_here(const struct job *job, uint32_t rank)
{
    if (rank >= job->description.size)
        return rank < job_member_count(job) && job->ranks[rank].node == job->layout->self;
    return rank >= job->coordinator.first_rank && rank < job->coordinator.end_rank &&
           !(job->description.flags & JOB_ELSEWHERE);
}

void job_tell_ranks(const struct job *job, const struct control_message *message)
{
    for (uint32_t i = 0; i < job_member_count(job); i++)
        client_send(job->ranks[i].events, message);
}

static struct counters own_counters(const struct rank *rank)
{
    return rank->header ? rank->header->counters : rank->last_counters;
}

struct counters rank_counters(const struct job *job, uint32_t index)
{
    struct counters counters = own_counters(&job->ranks[index]);
    if (job->engine)
        engine_rank_count(job->engine, index, &counters);
    return counters;
}

void rank_remove_arena(struct rank *rank, struct arena *arena)
{
    list_remove(&arena->link);
    rank->arena_count--;
    close(arena->shown.fd);
    free(arena);
}

static void disown(struct client **client)
{
    if (*client) {
        list_detach(&(*client)->request);
        (*client)->job = NULL;
        client_drop(*client, NULL);
    }
    *client = NULL;
}

static void rank_clear(struct rank *rank)
{
    rank->last_counters = own_counters(rank);
    if (rank->header)
        munmap((void *)rank->header, sizeof(*rank->header));
    rank->header = NULL;
    close_fd(&rank->inbox);
    close_fd(&rank->kick);
    LIST_FOR_EACH (node, &rank->arenas)
        rank_remove_arena(rank, CONTAINER_OF(node, struct arena, link));
    disown(&rank->events);
    disown(&rank->calls);
    disown(&rank->admitted);
}

void rank_leave(struct job *job, uint32_t index)
{
    if (rank_phase(job, index) == RANK_GONE)
        return;
    rank_clear(&job->ranks[index]);
    rank_mark_gone(job, index);
    network_announce_gone(job, index);
}

void rank_announce_arrival(struct job *job, uint32_t index)
{
    struct control_message news;
    control_init(&news, CONTROL_PEER_ARRIVED);
    news.rank = index;
    if (job->ranks[index].asked_for)
        job_tell_ranks(job, &news);
}

void rank_mark_gone(struct job *job, uint32_t index)
{
    checkpoints_set_rank_phase(job, index, RANK_GONE);
    struct control_message news;
    control_init(&news, CONTROL_PEER_GONE);
    news.rank = index;
    job_tell_ranks(job, &news);
}

void job_close(struct job *job)
{
    for (uint32_t i = 0; i < job_member_count(job); i++)
        rank_clear(&job->ranks[i]);
    LIST_FOR_EACH (node, &job->joiners)
        disown(&(struct client *){CONTAINER_OF(node, struct client, request)});
    checkpoints_close(job);
    job->host->job = NULL;
    job->host->role = ROLE_TOOL;
    list_remove(&job->link);
    job_free(job);
}
