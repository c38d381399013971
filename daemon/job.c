#include "daemon/job.h"

#include "daemon/checkpoints.h"
#include "daemon/ledger.h"
#include "daemon/log.h"
#include "daemon/network.h"
#include "daemon/node.h"
#include "proto/base/io.h"
#include "proto/network/wire.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct list jobs = {&jobs, &jobs};

bool job_is_visible_to(const struct job *job, const struct client *client)
{
    return (client->credentials.uid == job->description.uid || client->is_admin) && !job_is_standby(job);
}

bool job_is_above_limits(const struct job *job)
{
    return job->is_returning && node_is_young();
}

struct job *job_find_by_id(const struct client *owner, uint64_t id)
{
    LIST_FOR_EACH (node, &jobs) {
        struct job *job = CONTAINER_OF(node, struct job, link);
        if (job->description.id == id && job->description.uid == owner->credentials.uid &&
            !job_is_standby(job))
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
        if (message->job.id != 0 && job->description.id == message->job.id &&
            job->description.uid == message->job.uid)
            return job;
        /* A name comes before a directory that is spelt like it, and an administrator's own jobs before those
         * of others.
         */
        int score = message->job.id != 0 ? 0
                    : strcmp(job->description.name, message->job.name) == 0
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

/* Whether it is the standby of a job that its host has here, and so takes nothing more from the node. */
static bool is_successor(const struct client *host, const struct control_job *wanted)
{
    const struct job *job = job_find_by_id(host, wanted->id);
    return wanted->flags & JOB_STANDBY && job && job->host->credentials.pid == host->credentials.pid &&
           !(job->description.flags & JOB_ELSEWHERE);
}

static int check_description(const struct client *host, const struct control_job *wanted, struct reason *why)
{
    int error = job_name_validate(wanted->name, why);
    if (error < 0)
        return error;
    if (wanted->size == 0 || wanted->size > JOB_RANKS_MAX)
        return fail(why, -EINVAL, "a job has 1 to %d ranks", JOB_RANKS_MAX);
    if (wanted->flags & JOB_LOGGED && wanted->size > JOB_LOGGED_RANKS_MAX)
        return fail(why, -EINVAL, "a job with --recovery replay has up to %d ranks; use --recovery restart",
                    JOB_LOGGED_RANKS_MAX);
    LIST_FOR_EACH (node, &jobs) {
        const struct job *job = CONTAINER_OF(node, struct job, link);
        const struct control_job *other = &job->description;
        if (other->id == wanted->id && !job_is_standby(job) &&
            (is_successor(host, wanted) || (wanted->flags & JOB_STANDBY && other->flags & JOB_ELSEWHERE)))
            continue;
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
    user_refund(job->host->user, LIMIT_JOBS, job->is_charged);
    user_refund(job->host->user, LIMIT_ENDPOINTS, job->endpoints_charged);
    ev_timer_stop(EV_DEFAULT, &job->roll_call);
    endings_close(job);
    close_fd(&job->ledger);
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
    if (length < 0 || (uint64_t)length > layout_bytes(JOB_NODES_MAX))
        return fail(why, -EINVAL, "the job's layout is not in a sealed memfd of a possible size");
    if (!(job->layout = calloc(1, (size_t)length + 1)))
        return fail(why, -ENOMEM, "belayd is out of memory");
    if (message->fd_count > 0)
        return pread(message->fds[0], job->layout, (size_t)length, 0) == length
                   ? layout_validate(job->layout, (size_t)length, job->description.size, why)
                   : fail_errno(why, "cannot read the job's layout");
    job->layout->node_count = 1;
    job->layout->timeout_ms = NODE_TIMEOUT_DEFAULT_MS;
    job->layout->nodes[0].rank_count = job->description.size;
    return 0;
}

/* Its ranks are counted now, so that a job too large is refused before any has started. */
static int admit(struct job *job, struct reason *why)
{
    struct user *user = job->host->user;
    uint32_t ranks =
        job->description.flags & JOB_ELSEWHERE ? 0 : job->layout->nodes[job->layout->self].rank_count;
    const struct job *old =
        is_successor(job->host, &job->description) ? job_find_by_id(job->host, job->description.id) : NULL;
    bool is_admitted = old && ranks <= old->endpoints_charged;
    bool is_new = !job->is_returning && ranks > 0 && !is_admitted;
    is_admitted |= job_is_above_limits(job);
    int error = is_new ? node_admit_job(why) : 0;
    if (error == 0 && is_new && user->uid != 0)
        error = user_check(user, LIMIT_CONNECTIONS, 2 * (uint64_t)ranks, why);
    if (error == 0)
        job->is_charged = (error = user_charge(user, LIMIT_JOBS, 1, is_admitted, why)) == 0;
    if (error == 0 && (error = user_charge(user, LIMIT_ENDPOINTS, ranks, is_admitted, why)) == 0)
        job->endpoints_charged = ranks;
    return error;
}

static int equip(struct job *job, struct control_message *message, struct reason *why)
{
    bool has_ledger = message->fd_count > 0 && message->type != CONTROL_JOB_SHARE;
    int error = has_ledger ? ledger_open(job, message->fds[--message->fd_count], why) : 0;
    if (error < 0 || (error = make_layout(job, message, why)) < 0 || !job->layout ||
        (error = admit(job, why)) < 0)
        return error;
    job->directory = strdup(message->text);
    size_t entries = 1 + JOB_GUESTS_MAX + job->layout->nodes[job->layout->self].rank_count;
    job->ranks = calloc(entries, sizeof(*job->ranks));
    if (!job->directory || !job->ranks || checkpoints_open(job) < 0 || endings_open(job) < 0)
        return fail(why, -ENOMEM, "belayd is out of memory");
    for (struct rank *rank = job->ranks; rank < job->ranks + entries; rank++) {
        *rank = (struct rank){.inbox = -1, .kick = -1, .outbox = -1, .journal = -1};
        list_init(&rank->arenas);
    }
    list_init(&job->joiners);
    if (job->description.flags & JOB_RESTORED)
        job->ranks_to_restore = job->layout->nodes[job->layout->self].rank_count;
    job->description.flags &= ~(uint32_t)(JOB_SPREAD | JOB_RECYCLES);
    if (job->layout->node_count == 1)
        return 0;
    job->description.flags |= JOB_SPREAD;
    if (!(job->description.flags & JOB_LOGGED) && layout_speaks(job->layout, WIRE_WITH_RECYCLING))
        job->description.flags |= JOB_RECYCLES;
    struct engine_job_terms terms = {job->layout, job->description.flags, job->description.uid,
                                     job_is_above_limits(job), job};
    return engine_job_open(&terms, &job->engine, why);
}

int job_open(struct client *host, struct control_message *message, struct reason *why)
{
    int error = check_description(host, &message->job, why);
    if (error < 0)
        return error;
    struct job *job = calloc(1, sizeof(*job));
    if (!job)
        return fail(why, -ENOMEM, "belayd is out of memory");
    job->host = host;
    job->ledger = -1;
    list_init(&job->next_hosts);
    job->description = message->job;
    job->description.uid = host->credentials.uid;
    if ((error = equip(job, message, why)) < 0) {
        job_free(job);
        return error;
    }
    host->job = job;
    host->role = ROLE_HOST;
    list_append(&jobs, &job->link);
    log_line(LOG_INFO, "job \"%s\" of user %u has %s", job->description.name, job->description.uid,
             job->is_returning     ? "come back"
             : job_is_standby(job) ? "begun to move"
                                   : "started");
    if (job->ledger >= 0)
        ledger_take_up(job);
    ledger_write_head(job);
    if (job->is_returning)
        network_announce_return(job);
    return 0;
}

int job_share(struct client *host, struct control_message *message, struct reason *why)
{
    struct job *job = job_find_by_id(host, message->job.id);
    message->job.flags |= JOB_FOREIGN;
    host->lingers =
        true; /* other nodes have yet to hear that their last frames have come, and that its rank has ended */
    if (!job || !(job->description.flags & JOB_FOREIGN))
        return job_open(host, message, why);
    host->job = job;
    host->role = ROLE_HOST;
    list_append(&job->next_hosts, &host->request);
    return 0;
}

void job_lose_host(struct client *host)
{
    struct job *job = host->job;
    struct list *next = job->host == host ? list_pop(&job->next_hosts) : NULL;
    if (next) {
        list_init(next);
        job->host = CONTAINER_OF(next, struct client, request);
    } else if (job->host == host) {
        job_close(job);
    }
}

bool rank_is_here(const struct job *job, uint32_t rank)
{
    if (rank >= job->description.size)
        return rank < job_member_count(job) && job_rank(job, rank)->node == job->layout->self;
    return rank >= job->coordinator.first_rank && rank < job->coordinator.end_rank &&
           !(job->description.flags & JOB_ELSEWHERE);
}

void job_tell_ranks(const struct job *job, const struct control_message *message)
{
    JOB_FOR_EACH_HERE (rank, job)
        client_send(job_rank(job, rank)->events, message);
}

static struct counters own_counters(const struct rank *rank)
{
    struct counters counters;
    return pread(rank->inbox, &counters, sizeof(counters), offsetof(struct segment, counters)) ==
                   sizeof(counters)
               ? counters
               : rank->last_counters;
}

struct counters rank_counters(const struct job *job, uint32_t index)
{
    struct counters counters = own_counters(job_rank(job, index));
    if (job->engine)
        engine_rank_count(job->engine, index, &counters);
    return counters;
}

void rank_remove_arena(struct job *job, struct rank *rank, struct arena *arena)
{
    user_refund(job->host->user, LIMIT_SHARED_MEMORY, arena->shown.length);
    job->host->user->arenas--;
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

static void forget_process(struct job *job, struct rank *rank)
{
    LIST_FOR_EACH (node, &rank->arenas)
        rank_remove_arena(job, rank, CONTAINER_OF(node, struct arena, link));
    disown(&rank->events);
    disown(&rank->calls);
    disown(&rank->admitted);
}

static void rank_clear(struct job *job, struct rank *rank, const char *farewell)
{
    client_dismiss(rank->events, farewell);
    user_refund(job->host->user, LIMIT_ENDPOINTS, rank->is_charged);
    rank->is_charged = rank->is_away = false;
    rank->last_counters = own_counters(rank);
    close_fd(&rank->inbox);
    close_fd(&rank->kick);
    close_fd(&rank->outbox);
    close_fd(&rank->journal);
    forget_process(job, rank);
}

void rank_lose(struct job *job, uint32_t index)
{
    struct rank *rank = job_rank(job, index);
    if (rank->journal < 0 || job->ranks_to_restore > 0 || rank->is_away ||
        rank_phase(job, index) >= RANK_FINISHING) {
        rank_leave(job, index, NULL);
        return;
    }
    forget_process(job, rank);
    rank->is_down = true;
    if (job->engine)
        engine_rank_await_successor(job->engine, index);
    checkpoints_lose_rank(job, index);
}

void rank_leave(struct job *job, uint32_t index, const char *offence)
{
    if (job_has_left(job))
        forget_process(job, job_rank(job, index));
    if (rank_phase(job, index) == RANK_GONE || job_has_left(job))
        return;
    struct reason farewell;
    fail(&farewell, 0, "belayd has dropped rank %u: %s", index,
         offence ? offence : "it has ended, or closed its connection");
    rank_clear(job, job_rank(job, index), farewell.text);
    rank_mark_gone(job, index);
    network_announce_gone(job, index);
}

void rank_announce_arrival(struct job *job, uint32_t index)
{
    struct control_message news;
    control_init(&news, CONTROL_PEER_ARRIVED);
    news.rank = index;
    if (job_rank(job, index)->asked_for)
        job_tell_ranks(job, &news);
}

void rank_mark_gone(struct job *job, uint32_t index)
{
    ledger_write_member(job, index, RANK_GONE);
    checkpoints_set_rank_phase(job, index, RANK_GONE);
    endings_tell_ranks(job, index);
}

void job_send_ranks_on(struct job *job)
{
    JOB_FOR_EACH_HERE (i, job) {
        client_send_on(job_rank(job, i)->events);
        disown(&job_rank(job, i)->events);
    }
}

void job_close(struct job *job)
{
    JOB_FOR_EACH_HERE (i, job)
        rank_clear(job, job_rank(job, i), "the job has ended");
    LIST_FOR_EACH (node, &job->joiners)
        disown(&(struct client *){CONTAINER_OF(node, struct client, request)});
    LIST_FOR_EACH (node, &job->next_hosts)
        disown(&(struct client *){CONTAINER_OF(node, struct client, request)});
    checkpoints_close(job);
    job->host->job = NULL;
    job->host->role = ROLE_TOOL;
    log_line(LOG_INFO, "job \"%s\" of user %u has ended", job->description.name, job->description.uid);
    list_remove(&job->link);
    job_free(job);
}
