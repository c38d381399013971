/* `belay metrics`: this node, in Prometheus's text format. */
#include "tools/belay/cli.h"
#include "tools/belay/query/job_status.h"

#include <string.h>

/* A family's samples are numbers under one key, in each of a list of objects that also hold their `labels`.
 */
struct family {
    const char *name, *key, *help;
};

static const struct family node_families[] = {
    {"start_time_seconds", "started", "When belayd started."},
    {"draining", "draining", "Whether the node refuses new jobs."},
    {"jobs", "jobs", "Jobs with ranks on the node."},
};
static const struct family device_families[] = {{"device_up", "up", "Whether a verbs port is up."}};
static const struct family link_families[] = {
    {"link_up", "up", "Whether all links to a peer are up."},
    {"link_connections", "connections", "The daemons' connections that are up."},
    {"link_lanes", "lanes", "Direct connections between ranks here and there."},
    {"link_resets_total", "resets", "Connections made again."},
    {"link_sent_bytes_total", "sent_bytes", "Bytes sent in messages."},
    {"link_received_bytes_total", "received_bytes", "Bytes received in messages."},
    {"link_accessed_bytes_total", "accessed_bytes", "Bytes that this node has put or got."},
};
static const struct family job_families[] = {
    {"job_ranks", "local_ranks", "A job's ranks on the node."},
    {"job_restarts", "restarts", "Restarts since the job's first start."},
    {"job_messages_total", "messages", "Messages sent by those ranks."},
    {"job_moved_bytes_total", "moved", "Bytes sent, put or fetched by those ranks."},
    {"job_checkpoints_committed_total", "checkpoints_committed",
     "Checkpoints committed since the job's last start."},
    {"job_checkpoints_abandoned_total", "checkpoints_abandoned",
     "Checkpoints abandoned since the job's last start."},
    {"job_checkpoint_generation", "generation", "The number of its last checkpoint."},
    {"job_checkpoint_time_seconds", "committed", "When that was committed."},
    {"job_checkpoint_duration_seconds", "seconds", "How long that took."},
};

static void print_labels(json_t *labels)
{
    const char *name, *separator = "{";
    json_t *value;
    json_object_foreach(labels, name, value)
    {
        printf("%s%s=\"", separator, name);
        if (json_is_integer(value))
            printf("%lld", json_integer_value(value));
        for (const char *at = json_string_value(value); at && *at != '\0'; at++)
            printf("%s%c", strchr("\\\"\n", *at) ? "\\" : "", *at == '\n' ? 'n' : *at);
        putchar('"');
        separator = ",";
    }
    fputs(json_object_size(labels) > 0 ? "}" : "", stdout);
}

static void print_families(const struct family *families, size_t count, const json_t *objects)
{
    for (const struct family *family = families; family < families + count && json_array_size(objects) > 0;
         family++) {
        printf("# HELP belay_%s %s\n# TYPE belay_%s %s\n", family->name, family->help, family->name,
               ends_with(family->name, "_total") ? "counter" : "gauge");
        for (size_t i = 0; i < json_array_size(objects); i++) {
            const json_t *value = json_object_get(json_array_get(objects, i), family->key);
            if (!json_is_number(value) && !json_is_boolean(value))
                continue;
            printf("belay_%s", family->name);
            print_labels(json_object_get(json_array_get(objects, i), "labels"));
            printf(" %.15g\n", json_is_true(value) ? 1 : json_number_value(value));
        }
    }
}

static void add_to(json_t *object, const char *key, json_int_t amount)
{
    json_object_set_new(object, key, json_integer(number_of(object, key) + amount));
}

static void label(json_t *object, const char *first, const char *first_key, const char *second,
                  const char *second_key)
{
    json_object_set_new(object, "labels",
                        json_pack("{sO sO}", first, json_object_get(object, first_key), second,
                                  json_object_get(object, second_key)));
    if (text_of(object, "state"))
        json_object_set_new(object, "up", json_boolean(strcmp(text_of(object, "state"), "up") == 0));
}

/* Jobs with keys of their own have links of their own to one peer, and a series must be there only once. */
static void merge_links(json_t *links)
{
    for (size_t i = json_array_size(links); i-- > 0;) {
        json_t *link = json_array_get(links, i), *first = NULL;
        for (size_t other = i; other-- > 0;)
            if (json_equal(json_object_get(json_array_get(links, other), "labels"),
                           json_object_get(link, "labels")))
                first = json_array_get(links, other);
        for (size_t family = 1; first && family < ARRAY_LENGTH(link_families); family++)
            add_to(first, link_families[family].key, number_of(link, link_families[family].key));
        if (first && json_is_false(json_object_get(link, "up")))
            json_object_set_new(first, "up", json_false());
        if (first)
            json_array_remove(links, i);
    }
}

static json_t *sum_jobs(const struct status *status)
{
    json_t *jobs = json_array();
    for (size_t i = 0; i < status->count; i++) {
        if (!status->jobs[i].has_ranks_here)
            continue;
        json_t *job = status->jobs[i].described, *ranks = json_object_get(job, "ranks");
        label(job, "job_name", "name", "uid", "uid"); /* Prometheus keeps "job" for itself */
        json_object_update(job, json_object_get(job, "last_checkpoint"));
        for (size_t index = 0; index < json_array_size(ranks); index++) {
            const json_t *rank = json_array_get(ranks, index);
            add_to(job, "local_ranks", json_is_object(rank));
            add_to(job, "messages", number_of(json_object_get(rank, "counters"), "messages"));
            add_to(job, "moved", (json_int_t)bytes_moved(rank));
        }
        json_array_append(jobs, job);
    }
    return jobs;
}

static int metrics(int argc, char **argv)
{
    static const struct option options[] = {HELP_OPTION, {0}};
    next_option(argc, argv, "", options);
    no_operand(argc, argv);
    struct status status = status_take(NULL, STATUS_OF_THIS_NODE);
    json_t *node = json_array_get(status.nodes, 0), *jobs = sum_jobs(&status);
    json_t *devices = json_object_get(node, "devices"), *links = json_object_get(node, "links");
    printf("# HELP belay_up Whether belayd answers.\n# TYPE belay_up gauge\nbelay_up %d\n", node != NULL);
    add_to(node, "jobs", (json_int_t)json_array_size(jobs));
    for (size_t i = 0; i < json_array_size(devices); i++)
        label(json_array_get(devices, i), "device", "name", "port", "port");
    for (size_t i = 0; i < json_array_size(links); i++)
        label(json_array_get(links, i), "peer", "peer", "driver", "driver");
    merge_links(links);
    print_families(node_families, ARRAY_LENGTH(node_families), status.nodes);
    print_families(device_families, ARRAY_LENGTH(device_families), devices);
    print_families(link_families, ARRAY_LENGTH(link_families), links);
    print_families(job_families, ARRAY_LENGTH(job_families), jobs);
    json_decref(jobs);
    status_free(&status);
    return 0;
}

const struct command metrics_command = {
    "metrics",
    "print this node's metrics for Prometheus",
    "Usage: belay metrics\n"
    "\n"
    "Prints this node's daemon, devices, links and jobs in Prometheus's text format, for node_exporter's "
    "textfile\n"
    "collector. With no daemon, belay_up is 0. Root and the daemon's admin_group get every user's jobs.\n"
    "\n"
    "Exit status: 0; 1 if the daemon does not answer; 2 for a bad command line.\n"
    "\n"
    "Example: belay metrics >belay.new && mv belay.new /var/lib/prometheus/node-exporter/belay.prom\n",
    metrics,
};
