#include "daemon/requests.h"

#include "daemon/checkpoints.h"
#include "daemon/guests.h"
#include "daemon/network.h"
#include "daemon/node.h"
#include "daemon/rank_requests.h"
#include "daemon/standby.h"
#include "proto/base/io.h"
#include "proto/control/inquiry.h"

#include <errno.h>

static void on_job_open(struct client *client, struct control_message *message)
{
    struct reason why;
    int error = (message->type == CONTROL_JOB_SHARE ? job_share : job_open)(client, message, &why);
    struct control_message reply;
    control_init(&reply, CONTROL_REPLY);
    control_set_error(&reply, error, why.text);
    reply.ports.first = (uint16_t)settings.engine.first_port;
    reply.ports.last = (uint16_t)settings.engine.last_port;
    client_send(client, &reply);
}

static void on_job_close(struct client *client, struct control_message *message)
{
    (void)message;
    struct control_message reply;
    control_init(&reply, CONTROL_REPLY);
    for (uint32_t i = 0; i < job_member_count(client->job); i++) {
        struct counters counters =
            rank_is_here(client->job, i) ? rank_counters(client->job, i) : (struct counters){0};
        counters_add(&reply.process.counters, &counters);
    }
    job_close(client->job);
    client_send(client, &reply);
}

static void on_rank_news(struct client *client, struct control_message *message)
{
    struct job *job = client->job;
    if (message->rank >= job->description.size || !rank_is_here(job, message->rank)) {
        client_drop(client, "it named a rank that its job does not have here");
        return;
    }
    if (message->rank == job->coordinator.first_rank)
        network_watch_neighbours(job);
    struct rank *rank = job_rank(job, message->rank);
    if (message->type == CONTROL_RANK_EXITED) {
        rank_leave(job, message->rank, NULL);
    } else if (message->type == CONTROL_JOURNAL) {
        close_fd(&rank->journal);
        rank->journal = message->fds[--message->fd_count];
    } else if (rank_phase(job, message->rank) == RANK_ABSENT || rank->is_down) {
        /* Behind a wrapper, the one that attaches is another. */
        job->coordinator.ranks[message->rank].pid = message->process.pid;
    }
}

static void on_outlook(struct client *client, struct control_message *message)
{
    client->job->due_at = message->due_at;
    copy_text(client->job->obstacle.text, sizeof(client->job->obstacle.text), message->text);
}

static void describe_job(struct client *client, const struct job *job, uint32_t flags)
{
    struct control_message info;
    control_init(&info, CONTROL_JOB_INFO);
    info.job = job->description;
    info.history = job->history;
    info.job.checkpoint_phase = job->coordinator.phase;
    copy_text(info.text, sizeof(info.text), job->directory);
    client_send(client, &info);
    control_init(&info, CONTROL_OUTLOOK);
    info.due_at = job->due_at;
    copy_text(info.text, sizeof(info.text), job->obstacle.text);
    if (flags & JOB_WITH_OUTLOOK)
        client_send(client, &info);
    control_init(&info, CONTROL_RANK_INFO);
    copy_text(info.text, sizeof(info.text), job->layout->nodes[job->layout->self].name);
    for (info.rank = job->coordinator.first_rank;
         info.rank < job->description.size && rank_is_here(job, info.rank); info.rank++) {
        info.process.pid = job->coordinator.ranks[info.rank].pid;
        info.process.phase = rank_phase(job, info.rank);
        info.process.counters = rank_counters(job, info.rank);
        client_send(client, &info);
    }
}

/* Ranks get their pids in order. Until then a job is not shown, so that nobody is handed a pid of 0 to kill.
 */
static bool has_started(const struct job *job)
{
    const struct coordinator_rank *last = &job->coordinator.ranks[job->coordinator.end_rank - 1];
    return last->pid != 0 || last->phase == RANK_GONE || job->description.flags & JOB_ELSEWHERE;
}

static void on_status(struct client *client, struct control_message *message)
{
    if (message->job.id != 0 || message->job.name[0] != '\0' || message->text[0] != '\0') {
        const struct job *job = job_find(client, message);
        if (job && has_started(job))
            describe_job(client, job, message->job.flags);
        if (job)
            client_reply(client, has_started(job) ? 0 : -ESRCH, "the job has not started yet");
        return;
    }
    LIST_FOR_EACH (node, &jobs) {
        const struct job *job = CONTAINER_OF(node, struct job, link);
        if (job_is_visible_to(job, client) && has_started(job))
            describe_job(client, job, message->job.flags);
    }
    client_reply(client, 0, "");
}

static void on_checkpoint(struct client *client, struct control_message *message)
{
    struct job *job = client->role == ROLE_TOOL ? job_find(client, message) : client->job;
    if (job && job->description.flags & JOB_ELSEWHERE)
        client_reply(client, -EREMOTE, "the job runs on other nodes");
    else if (job && job->description.flags & JOB_FOREIGN)
        client_reply(client, -ENOTSUP,
                     "the job cannot be saved: its own launcher started it, and its ranks are tied to that. "
                     "Belay is only its transport; start it with `belay run`");
    else if (job)
        checkpoints_request(job, client, message->job.flags & JOB_STOP);
}

static void on_log_filling(struct client *client, struct control_message *message)
{
    (void)message;
    if (client->job->description.flags & JOB_LOGGED)
        checkpoints_request_if_idle(client->job);
}

static void on_inquiry(struct client *client, struct control_message *message)
{
    const struct job *job = job_find(client, message);
    if (job && job->description.flags & JOB_FOREIGN) {
        client_reply(client, -ENOTSUP, "the job has no `belay run` to ask its other nodes");
    } else if (job && message->rank == INQUIRY_MOVE && client->credentials.uid != job->description.uid &&
               client->credentials.uid != 0) {
        client_reply(client, -EPERM,
                     "only the job's user and root may say where it goes; use `belay drain --move`");
    } else if (job) {
        client_send(job->host, message);
        client_reply(client, 0, "");
    }
}

static void on_dump(struct client *client, struct control_message *message)
{
    const struct job *job = job_find(client, message);
    if (!job)
        return;
    if (message->rank >= job->description.size || !job_rank(job, message->rank)->events) {
        client_reply(client, -ENOTCONN, "it is not attached");
    } else {
        client_send(job_rank(job, message->rank)->events, message);
        client_reply(client, 0, "");
    }
}

static const struct {
    unsigned roles;
    void (*handle)(struct client *client, struct control_message *message);
} requests[CONTROL_TYPE_END] = {
    [CONTROL_JOB_OPEN] = {ROLE_TOOL, on_job_open},
    [CONTROL_JOB_CLOSE] = {ROLE_HOST, on_job_close},
    [CONTROL_RANK_STARTED] = {ROLE_HOST, on_rank_news},
    [CONTROL_RANK_EXITED] = {ROLE_HOST, on_rank_news},
    [CONTROL_PREPARED] = {ROLE_HOST, checkpoints_on_answer},
    [CONTROL_FLUSHED] = {ROLE_HOST, checkpoints_on_answer},
    [CONTROL_STAND_STILL] = {ROLE_HOST, checkpoints_on_answer},
    [CONTROL_WAITING] = {ROLE_HOST, checkpoints_on_answer},
    [CONTROL_STORING] = {ROLE_HOST, checkpoints_on_answer},
    [CONTROL_COMMITTED] = {ROLE_HOST, checkpoints_on_answer},
    [CONTROL_ATTACH] = {ROLE_TOOL | ROLE_ADMITTED, on_attach},
    [CONTROL_PHASE] = {ROLE_RANK, on_phase},
    [CONTROL_BOOKMARKS] = {ROLE_RANK, checkpoints_on_answer},
    [CONTROL_STOPPED] = {ROLE_RANK, checkpoints_on_answer},
    [CONTROL_DRAINED] = {ROLE_RANK, checkpoints_on_answer},
    [CONTROL_CAPTURED] = {ROLE_RANK, checkpoints_on_answer},
    [CONTROL_CALLS_OPEN] = {ROLE_TOOL, on_calls_open},
    [CONTROL_PEER_INBOX] = {ROLE_CALLS, on_peer_inbox},
    [CONTROL_ARENA_ADD] = {ROLE_CALLS, on_arena_add},
    [CONTROL_ARENA_REMOVE] = {ROLE_CALLS, on_arena_remove},
    [CONTROL_PEER_ARENA] = {ROLE_CALLS, on_peer_arena},
    [CONTROL_STATUS] = {ROLE_TOOL, on_status},
    [CONTROL_CHECKPOINT] = {ROLE_TOOL | ROLE_HOST | ROLE_RANK, on_checkpoint},
    [CONTROL_DUMP] = {ROLE_TOOL, on_dump},
    [CONTROL_NODE] = {ROLE_TOOL, on_node},
    [CONTROL_JOB_HOST] = {ROLE_TOOL, on_job_open},
    [CONTROL_OUTBOX] = {ROLE_CALLS, on_outbox},
    [CONTROL_INQUIRY] = {ROLE_TOOL, on_inquiry},
    [CONTROL_JOIN] = {ROLE_TOOL, on_join},
    [CONTROL_HELLO] = {ROLE_TOOL, on_hello},
    [CONTROL_SETTLE] = {ROLE_RANK, on_settle},
    [CONTROL_NODE_STATUS] = {ROLE_TOOL, on_node_status},
    [CONTROL_ADMISSION] = {ROLE_TOOL, on_admission},
    [CONTROL_JOB_SHARE] = {ROLE_TOOL, on_job_open},
    [CONTROL_JOURNAL] = {ROLE_HOST, on_rank_news},
    [CONTROL_JOURNAL_FETCH] = {ROLE_CALLS, on_journal_fetch},
    [CONTROL_LOG_FILLING] = {ROLE_RANK, on_log_filling},
    [CONTROL_OUTLOOK] = {ROLE_HOST, on_outlook},
    [CONTROL_SPAWN] = {ROLE_CALLS, on_spawn},
    [CONTROL_FAREWELL] = {ROLE_RANK, on_farewell},
    [CONTROL_LANE_UP] = {ROLE_RANK, on_lane},
    [CONTROL_LANE_NUDGE] = {ROLE_RANK, on_lane},
    [CONTROL_LANE_CLOSED] = {ROLE_RANK, on_lane},
    [CONTROL_MOVE] = {ROLE_HOST, checkpoints_on_move},
    [CONTROL_MEET] = {ROLE_HOST, on_meet},
    [CONTROL_TAKE_UP] = {ROLE_HOST, on_take_up},
    [CONTROL_TAKE_OVER] = {ROLE_HOST, on_take_over},
    [CONTROL_LEAVE] = {ROLE_HOST, on_leave},
};

static void on_message(struct client *client, struct control_message *message)
{
    bool is_waiting = client->role == ROLE_TOOL && client->job;
    /* Replies to calls carry descriptors, of which the kernel lets the daemon have only so many on their way.
     */
    if (client->role == ROLE_CALLS && !client_has_caught_up(client))
        client_drop(client, "it made a call without reading the last reply");
    else if ((requests[message->type].roles & client->role) && !is_waiting)
        requests[message->type].handle(client, message);
    else
        client_drop(client, "it sent a message that is not its to send");
}

static void on_close(struct client *client)
{
    list_detach(&client->request);
    if (client->job && client->role == ROLE_HOST) {
        struct reason why;
        fail(&why, 0, "belayd has dropped the job: %s", client->offence);
        client_dismiss(client, why.text);
        job_lose_host(client);
    } else if (client->job && client->role != ROLE_TOOL) {
        if (client->offence[0] != '\0')
            rank_leave(client->job, client->rank, client->offence);
        else
            rank_lose(client->job, client->rank);
    }
}

const struct client_handlers request_handlers = {on_message, on_close};
