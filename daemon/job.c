#include "daemon/job.h"

#include "daemon/checkpoints.h"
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
            return fail(why, -EEXIST, "a job named \"%s\" is running already, with its checkpoints in %s",
                        other->name, job->directory);
    }
    return 0;
}

static void job_free(struct job *job)
{
    coordinator_destroy(&job->coordinator);
    free(job->ranks);
    free(job->directory);
    free(job);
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
    job->directory = strdup(message->text);
    job->ranks = calloc(message->job.size, sizeof(*job->ranks));
    if (!job->directory || !job->ranks || checkpoints_open(job) < 0) {
        job_free(job);
        return fail(why, -ENOMEM, "belayd is out of memory");
    }
    for (uint32_t i = 0; i < message->job.size; i++) {
        job->ranks[i] = (struct rank){.inbox = -1, .kick = -1};
        list_init(&job->ranks[i].arenas);
    }
    job->ranks_to_restore = message->job.flags & JOB_RESTORED ? message->job.size : 0;
    job->host = host;
    host->job = job;
    host->role = ROLE_HOST;
    list_append(&jobs, &job->link);
    return 0;
}

void job_tell_ranks(const struct job *job, const struct control_message *message)
{
    for (uint32_t i = 0; i < job->description.size; i++)
        client_send(job->ranks[i].events, message);
}

struct counters rank_counters(const struct rank *rank)
{
    return rank->header ? rank->header->counters : rank->last_counters;
}

void rank_remove_arena(struct rank *rank, struct arena *arena)
{
    list_remove(&arena->link);
    rank->arena_count--;
    close(arena->fd);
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
    rank->last_counters = rank_counters(rank);
    if (rank->header)
        munmap((void *)rank->header, sizeof(*rank->header));
    rank->header = NULL;
    close_fd(&rank->inbox);
    close_fd(&rank->kick);
    LIST_FOR_EACH (node, &rank->arenas)
        rank_remove_arena(rank, CONTAINER_OF(node, struct arena, link));
    disown(&rank->events);
    disown(&rank->calls);
}

void rank_leave(struct job *job, uint32_t index)
{
    if (rank_phase(job, index) == RANK_GONE)
        return;
    rank_clear(&job->ranks[index]);
    checkpoints_set_rank_phase(job, index, RANK_GONE);
    struct control_message news;
    control_init(&news, CONTROL_PEER_GONE);
    news.rank = index;
    job_tell_ranks(job, &news);
}

void job_close(struct job *job)
{
    for (uint32_t i = 0; i < job->description.size; i++)
        rank_clear(&job->ranks[i]);
    checkpoints_close(job);
    job->host->job = NULL;
    job->host->role = ROLE_TOOL;
    list_remove(&job->link);
    job_free(job);
}
