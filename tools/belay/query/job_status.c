#include "tools/belay/query/job_status.h"

#include "proto/base/io.h"
#include "tools/belay/cli.h"
#include "tools/belay/query/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool is_unknown_here(int error)
{
    return error == -ECONNREFUSED || error == -ECONNRESET || error == -ESRCH;
}

int no_such_job(const char *job)
{
    return complain(1, "no running job has the name or directory \"%s\"; `belay status` lists them", job);
}

const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

json_int_t number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

uint64_t bytes_moved(const json_t *rank)
{
    static const enum counter paths[] = {COUNTER_EAGER_BYTES,  COUNTER_STREAM_BYTES, COUNTER_ATTACH_BYTES,
                                         COUNTER_DIRECT_BYTES, COUNTER_HEAP_BYTES,   COUNTER_STAGED_BYTES};
    uint64_t bytes = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++)
        bytes += (uint64_t)number_of(json_object_get(rank, "counters"), counter_name(paths[i]));
    return bytes;
}

static json_t *number_or_null(bool is_known, int64_t number)
{
    return is_known ? json_integer(number) : json_null();
}

static json_t *describe_job(const struct control_message *info)
{
    const struct control_job *job = &info->job;
    const struct checkpoint_history *history = &info->history;
    json_t *last = history->committed == 0
                       ? json_null()
                       : json_pack("{sI sf}", "committed", (json_int_t)history->committed_at, "seconds",
                                   history->took_ms / 1e3);
    return json_pack("{so so sI sI sI so so sI sI ss sn sn s[]}", "name", json_text(job->name), "directory",
                     json_text(info->text), "uid", (json_int_t)job->uid, "size", (json_int_t)job->size,
                     "restarts", (json_int_t)job->epoch - 1, "generation",
                     number_or_null(job->generation != 0, job->generation), "last_checkpoint", last,
                     "checkpoints_committed", (json_int_t)history->committed, "checkpoints_abandoned",
                     (json_int_t)history->abandoned, "checkpoint_phase",
                     checkpoint_phase_name(job->checkpoint_phase), "next_checkpoint", "obstacle", "ranks");
}

static json_t *describe_rank(const struct control_message *info)
{
    char here[HOST_NAME_MAX + 1] = "";
    gethostname(here, sizeof(here) - 1);
    json_t *counters = json_object();
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
        json_object_set_new(counters, counter_name(counter),
                            json_integer((json_int_t)info->process.counters.value[counter]));
    return json_pack("{si so si ss so}", "rank", info->rank, "node",
                     json_text(info->text[0] ? info->text : here), "pid", info->process.pid, "state",
                     rank_phase_name(info->process.phase), "counters", counters);
}

static json_t *describe_node(const struct control_message *info)
{
    const struct node_info *node = &info->node;
    char id[17], release[sizeof(node->release)];
    snprintf(id, sizeof(id), "%016lx", node->id);
    copy_text(release, sizeof(release), node->release);
    return json_pack("{so ss so si sI sb sb sb so sI s[] s[]}", "name", json_text(info->text), "id", id,
                     "release", json_text(release), "pid", node->pid, "started", (json_int_t)node->started_at,
                     "private", node->is_private, "draining", node->is_draining, "has_key", node->has_key,
                     "memlock", number_or_null(node->memlock != UINT64_MAX, (int64_t)node->memlock),
                     "memlock_needed", (json_int_t)node->memlock_needed, "devices", "links");
}

static json_t *describe_device(const struct control_message *info)
{
    const struct device_info *device = &info->device;
    return json_pack("{so si ss ss sf so}", "name", json_text(info->text), "port", device->port, "state",
                     device->is_up ? "up" : "down", "kind", device->is_infiniband ? "InfiniBand" : "RoCE",
                     "gbit", device->megabits / 1e3, "numa_node",
                     number_or_null(device->numa_node >= 0, device->numa_node));
}

static json_t *describe_link(const struct control_message *info)
{
    const struct link_info *link = &info->link;
    return json_pack("{so ss ss si si sI sI sI sI}", "peer", json_text(info->text), "driver",
                     driver_kind_name(link->driver), "state", link->is_up ? "up" : "down", "connections",
                     link->connections, "lanes", link->lanes, "resets", (json_int_t)link->resets,
                     "sent_bytes", (json_int_t)link->bytes_sent, "received_bytes",
                     (json_int_t)link->bytes_received, "accessed_bytes", (json_int_t)link->bytes_accessed);
}

/* `*node` is the one that is being described, or NULL if it has been before. */
static void add_node_finding(json_t *nodes, json_t **node, const struct control_message *message)
{
    if (message->type == CONTROL_NODE_INFO) {
        json_t *described = describe_node(message);
        for (size_t i = 0; described && i < json_array_size(nodes); i++) {
            json_t *known = json_array_get(nodes, i);
            if (json_equal(json_object_get(known, "id"), json_object_get(described, "id"))) {
                json_decref(described);
                described = NULL;
            }
        }
        json_array_append_new(nodes, *node = described);
    } else if (message->type == CONTROL_DEVICE_INFO) {
        json_array_append_new(json_object_get(*node, "devices"), describe_device(message));
    } else if (message->type == CONTROL_LINK_INFO) {
        json_array_append_new(json_object_get(*node, "links"), describe_link(message));
    }
}

int status_add_node(int daemon, json_t *nodes, struct reason *why)
{
    struct control_message message;
    json_t *node = NULL;
    control_init(&message, CONTROL_NODE_STATUS);
    int error = control_call(daemon, &message, why);
    for (; error == 0 && message.type != CONTROL_REPLY;
         error = control_receive_within(daemon, &message, CONTROL_PATIENCE_MS, why))
        add_node_finding(nodes, &node, &message);
    return error;
}

static void add_job_finding(struct job_status *job, const struct control_message *message)
{
    if (message->type == CONTROL_JOB_INFO && !job->described) {
        job->described = describe_job(message);
        for (uint32_t rank = 0; rank < min_u64(message->job.size, JOB_RANKS_MAX); rank++)
            json_array_append_new(json_object_get(job->described, "ranks"), json_null());
    } else if (message->type == CONTROL_OUTLOOK) {
        if (message->due_at != 0)
            json_object_set_new(job->described, "next_checkpoint", json_integer(message->due_at));
        if (message->text[0] != '\0')
            json_object_set_new(job->described, "obstacle", json_text(message->text));
    } else if (message->type == CONTROL_RANK_INFO) {
        json_array_set_new(json_object_get(job->described, "ranks"), message->rank, describe_rank(message));
    }
}

static void fill_in_unknown_ranks(struct job_status *job)
{
    json_t *ranks = json_object_get(job->described, "ranks");
    for (size_t rank = 0; rank < json_array_size(ranks); rank++)
        if (json_is_null(json_array_get(ranks, rank)))
            json_array_set_new(ranks, rank,
                               json_pack("{sI sn sn ss s{}}", "rank", (json_int_t)rank, "node", "pid",
                                         "state", "unknown", "counters"));
}

/* Returns -ESRCH if it has not started on every node, or has ended. */
static int ask_all_nodes(struct status *status, struct job_status *job, struct reason *why)
{
    int error;
    json_decref(job->described); /* a daemon with none of its ranks knows nothing of its checkpoints */
    job->described = NULL;
    FILE *findings = request_ask(&job->request, INQUIRY_STATUS, false, &error, why);
    if (!findings)
        return error;
    json_t *node = NULL;
    for (struct control_message message; finding_read(findings, &message);) {
        add_job_finding(job, &message);
        add_node_finding(status->nodes, &node, &message);
        error = message.error < 0 && message.error != -EHOSTDOWN ? -ESRCH : error;
    }
    fclose(findings);
    return job->described ? error : -ESRCH;
}

static struct job_status *add_job(struct status *status, const char *name)
{
    status->jobs = or_exit(reallocarray(status->jobs, status->count + 1, sizeof(*status->jobs)));
    struct job_status *job = &status->jobs[status->count++];
    *job = (struct job_status){0};
    init_request(&job->request, CONTROL_STATUS, name);
    return job;
}

static int ask_daemon(int daemon, struct status *status, const char *name, struct reason *why)
{
    struct control_message message;
    init_request(&message, CONTROL_STATUS, name);
    message.job.flags = JOB_WITH_OUTLOOK;
    int error = control_call(daemon, &message, why);
    for (struct job_status *job = NULL; error == 0 && message.type != CONTROL_REPLY;
         error = control_receive_within(daemon, &message, CONTROL_PATIENCE_MS, why)) {
        if (message.type == CONTROL_JOB_INFO) {
            job = add_job(status, NULL);
            job->request.job = message.job;
            job->is_all_here =
                !(message.job.flags & (JOB_SPREAD | JOB_ELSEWHERE)) || message.job.flags & JOB_FOREIGN;
            job->has_ranks_here = !(message.job.flags & JOB_ELSEWHERE);
        }
        if (job)
            add_job_finding(job, &message);
    }
    return error < 0 ? error : status_add_node(daemon, status->nodes, why);
}

struct status status_take(const char *name, enum status_reach reach)
{
    struct reason why;
    struct status status = {.has_daemon = true, .nodes = json_array()};
    int daemon = connect_to_daemon(&why),
        error = daemon < 0 ? daemon : ask_daemon(daemon, &status, name, &why);
    close_fd(&daemon);
    if (error < 0 && !is_unknown_here(error))
        exit(complain(1, "%s", why.text));
    if (error < 0) {
        status_free(&status);
        status = (struct status){.nodes = json_array()};
        if (name)
            add_job(&status, name);
    }
    size_t kept = 0;
    for (struct job_status *job = status.jobs; job < status.jobs + status.count; job++) {
        error = job->is_all_here || reach == STATUS_OF_THIS_NODE ? 0 : ask_all_nodes(&status, job, &why);
        if (error < 0 && !is_unknown_here(error))
            exit(complain(1, "%s", why.text));
        if (reach != STATUS_OF_THIS_NODE)
            fill_in_unknown_ranks(job);
        if (error == 0 && job->described)
            memmove(&status.jobs[kept++], job, sizeof(*job));
        else
            json_decref(job->described);
    }
    status.count = kept;
    if (name && kept == 0)
        exit(no_such_job(name));
    return status;
}

void status_free(struct status *status)
{
    for (size_t i = 0; i < status->count; i++)
        json_decref(status->jobs[i].described);
    json_decref(status->nodes);
    free(status->jobs);
}
