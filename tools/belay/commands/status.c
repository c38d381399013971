/* `belay status`. */
#include "tools/belay/cli.h"
#include "tools/belay/query/job_status.h"

#include <string.h>
#include <time.h>

static void print_node(const json_t *node)
{
    printf("node ");
    print_column(text_of(node, "name"), 0);
    printf(": %sbelayd ", json_is_true(json_object_get(node, "private")) ? "a private " : "");
    print_column(text_of(node, "release"), 0);
    printf(", pid %lld%s\n", number_of(node, "pid"),
           json_is_true(json_object_get(node, "draining")) ? ", drained" : "");
    const json_t *devices = json_object_get(node, "devices"), *links = json_object_get(node, "links");
    if (json_array_size(devices) > 0)
        printf("  %-18s%-6s%-7s%-12s%s\n", "DEVICE", "PORT", "STATE", "KIND", "GBIT/S");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        printf("  ");
        print_column(text_of(device, "name"), 17);
        printf(" %-6lld%-7s%-12s%g\n", number_of(device, "port"), text_of(device, "state"),
               text_of(device, "kind"), json_real_value(json_object_get(device, "gbit")));
    }
    if (json_array_size(links) > 0)
        printf("  %-18s%-11s%-7s%-7s%-8s%-12s%-12s%s\n", "LINK TO", "DRIVER", "STATE", "LANES", "RESETS",
               "SENT", "RECEIVED", "PUT OR GOT");
    for (size_t i = 0; i < json_array_size(links); i++) {
        const json_t *link = json_array_get(links, i);
        char sizes[3][16];
        printf("  ");
        print_column(text_of(link, "peer"), 17);
        printf(" %-11s%-7s%-7lld%-8lld%-12s%-12s%s\n", text_of(link, "driver"), text_of(link, "state"),
               number_of(link, "lanes"), number_of(link, "resets"),
               format_bytes((uint64_t)number_of(link, "sent_bytes"), sizes[0]),
               format_bytes((uint64_t)number_of(link, "received_bytes"), sizes[1]),
               format_bytes((uint64_t)number_of(link, "accessed_bytes"), sizes[2]));
    }
}

static void print_headline(const json_t *job)
{
    const json_t *last = json_object_get(job, "last_checkpoint");
    printf("job ");
    print_column(text_of(job, "name"), 0);
    printf(": %lld ranks, ", number_of(job, "size"));
    if (number_of(job, "generation") == 0)
        printf("no checkpoint yet in ");
    else
        printf("checkpoint %lld in ", number_of(job, "generation"));
    print_column(text_of(job, "directory"), 0);
    char span[16];
    json_int_t due = number_of(job, "next_checkpoint");
    if (json_is_object(last))
        printf(", %s ago", format_seconds(time(NULL) - number_of(last, "committed"), span));
    if (strcmp(text_of(job, "checkpoint_phase"), "idle") != 0)
        printf(", a checkpoint is %s", text_of(job, "checkpoint_phase"));
    else if (due > 0)
        printf(", the next is due in %s", format_seconds(due > time(NULL) ? due - time(NULL) : 0, span));
    printf(", user ");
    print_column(user_name((uid_t)number_of(job, "uid")), 0);
    if (text_of(job, "obstacle")) {
        printf("\n  NOT BEING SAVED: ");
        print_column(text_of(job, "obstacle"), 0);
    }
    putchar('\n');
}

static void print_job(const json_t *job)
{
    print_headline(job);
    printf("  %-6s%-18s%-10s%-11s%-14s%s\n", "RANK", "NODE", "PID", "STATE", "MESSAGES", "MOVED");
    const json_t *ranks = json_object_get(job, "ranks");
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        const json_t *rank = json_array_get(ranks, i);
        char size[16];
        printf("  %-6zu", i);
        if (!text_of(rank, "node")) {
            puts("its node does not answer");
            continue;
        }
        print_column(text_of(rank, "node"), 17);
        printf(" %-10lld%-11s%-14lld%s\n", number_of(rank, "pid"), text_of(rank, "state"),
               number_of(json_object_get(rank, "counters"), "messages"),
               format_bytes(bytes_moved(rank), size));
    }
}

static int show_status(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'}, HELP_OPTION, {0}};
    bool as_json = false;
    while (next_option(argc, argv, "", options) != -1)
        as_json = true;
    struct status status = status_take(only_operand(argc, argv, "job", true), STATUS_OF_ALL_NODES);
    if (as_json) {
        json_t *all = json_pack("{s[] sO}", "jobs", "nodes", status.nodes);
        for (size_t i = 0; i < status.count; i++)
            json_array_append(json_object_get(all, "jobs"), status.jobs[i].described);
        print_json(all);
    }
    for (size_t i = 0; !as_json && i < status.count; i++)
        print_job(status.jobs[i].described);
    if (!as_json && status.count == 0)
        puts("no job is running");
    for (size_t i = 0; !as_json && i < json_array_size(status.nodes); i++)
        print_node(json_array_get(status.nodes, i));
    status_free(&status);
    return 0;
}

const struct command status_command = {
    "status",
    "show running jobs, their ranks and their nodes",
    "Usage: belay status [JOB] [--json]\n"
    "\n"
    "Shows your running jobs, or one of them: ranks, pids, traffic and the last checkpoint. Then it shows "
    "this\n"
    "node and theirs, with devices and links. Root and the daemon's admin_group see every user's jobs.\n"
    "\n"
    "  --json    print JSON in place of tables\n"
    "\n"
    "Exit status: 0; 1 if there is no such job or the daemon does not answer; 2 for a bad command line.\n"
    "\n"
    "Example: belay status melt --json\n",
    show_status,
};
