/* The commands that ask the daemon about running jobs: checkpoint, status and dump. */
#include "proto/address.h"
#include "proto/base/io.h"
#include "proto/control.h"
#include "tools/belay/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DUMP_PATIENCE_MS 3000

/* Returns -ECONNREFUSED if no daemon runs, in which case no job does. */
static int connect_to_daemon(struct reason *why)
{
    char address[SOCKET_ADDRESS_MAX];
    int error = daemon_address(address, why);
    return error < 0 ? error : daemon_connect(address, why);
}

/* `job` is a name or a directory; the daemon tries both. */
static void init_request(struct control_message *message, enum control_type type, const char *job)
{
    struct reason ignored;
    control_init(message, type);
    if (job && job_name_validate(job, &ignored) == 0)
        copy_text(message->job.name, sizeof(message->job.name), job);
    if (job && absolute_path(job, message->text, &ignored) < 0)
        copy_text(message->text, sizeof(message->text), job);
}

/* An idle private daemon may leave just as we come. */
static bool means_no_daemon(int error)
{
    return error == -ECONNREFUSED || error == -ECONNRESET;
}

static int no_such_job(const char *job)
{
    return complain(1, "no running job has the name or directory \"%s\"; `belay status` lists them", job);
}

static int checkpoint(int argc, char **argv)
{
    static const struct option options[] = {{"stop", no_argument, NULL, 's'}, HELP_OPTION, {0}};
    bool stop = false;
    while (next_option(argc, argv, "", options) != -1)
        stop = true;
    const char *job = only_operand(argc, argv, "job", false);
    struct reason why;
    int daemon = connect_to_daemon(&why);
    if (daemon < 0)
        return daemon == -ECONNREFUSED ? no_such_job(job) : complain(1, "%s", why.text);
    struct control_message message;
    init_request(&message, CONTROL_CHECKPOINT, job);
    message.job.flags = stop ? JOB_STOP : 0;
    int error = control_call(daemon, &message, &why);
    if (error == -ESRCH && message.type == CONTROL_REPLY)
        return no_such_job(job);
    if (error < 0)
        return complain(1, "%s", message.error < 0 ? message.text : why.text);
    printf("checkpoint %u of job \"%s\" committed%s\n", message.job.generation, message.job.name,
           message.job.flags & JOB_STOP ? "; the job has stopped" : "");
    return 0;
}

static json_t *describe_job(const struct control_message *info)
{
    const struct control_job *job = &info->job;
    return json_pack("{so so sI sI sI so ss s[]}", "name", json_text(job->name), "directory",
                     json_text(info->text), "uid", (json_int_t)job->uid, "size", (json_int_t)job->size,
                     "restarts", (json_int_t)job->epoch - 1, "generation",
                     job->generation ? json_integer(job->generation) : json_null(), "checkpoint_phase",
                     checkpoint_phase_name(job->checkpoint_phase), "ranks");
}

static json_t *describe_rank(const struct control_message *info)
{
    char node[HOST_NAME_MAX + 1] = "";
    gethostname(node, sizeof(node) - 1);
    json_t *counters = json_object();
    for (enum counter counter = 0; counter < COUNTER_COUNT; counter++)
        json_object_set_new(counters, counter_name(counter),
                            json_integer((json_int_t)info->process.counters.value[counter]));
    return json_pack("{si so si ss so}", "rank", info->rank, "node", json_text(node), "pid",
                     info->process.pid, "state", rank_phase_name(info->process.phase), "counters", counters);
}

/* Appends the job that is named, or all, to `jobs`. */
static int ask_for_jobs(int daemon, const char *job, json_t *jobs, struct reason *why)
{
    struct control_message message;
    init_request(&message, CONTROL_STATUS, job);
    int error = control_call(daemon, &message, why);
    for (json_t *ranks = NULL; error == 0 && message.type != CONTROL_REPLY;
         error = control_receive(daemon, &message, why)) {
        if (message.type == CONTROL_JOB_INFO) {
            json_t *described = describe_job(&message);
            ranks = json_object_get(described, "ranks");
            json_array_append_new(jobs, described);
        } else {
            json_array_append_new(ranks, describe_rank(&message));
        }
    }
    return error;
}

/* Returns a connection for further questions, or -1 if there is no daemon. It exits if the question fails. */
static int find_jobs(const char *job, json_t *jobs)
{
    struct reason why;
    int daemon = connect_to_daemon(&why);
    int error = daemon < 0 ? daemon : ask_for_jobs(daemon, job, jobs, &why);
    if (job && (means_no_daemon(error) || error == -ESRCH))
        exit(no_such_job(job));
    if (error < 0 && !means_no_daemon(error))
        exit(complain(1, "%s", why.text));
    return error < 0 ? -1 : daemon;
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static json_int_t number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void print_job(const json_t *job)
{
    printf("job ");
    print_column(text_of(job, "name"), 0);
    printf(": %lld ranks, ", number_of(job, "size"));
    if (number_of(job, "generation") == 0)
        printf("no checkpoint yet in ");
    else
        printf("checkpoint %lld in ", number_of(job, "generation"));
    print_column(text_of(job, "directory"), 0);
    if (strcmp(text_of(job, "checkpoint_phase"), "idle") != 0)
        printf(", a checkpoint is %s", text_of(job, "checkpoint_phase"));
    printf("\n  %-6s%-18s%-10s%-11s%-14s%s\n", "RANK", "NODE", "PID", "STATE", "MESSAGES", "MOVED");
    const json_t *ranks = json_object_get(job, "ranks");
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        const json_t *rank = json_array_get(ranks, i);
        const json_t *counters = json_object_get(rank, "counters");
        uint64_t bytes = 0;
        for (enum counter counter = COUNTER_EAGER_BYTES; counter <= COUNTER_DIRECT_BYTES; counter++)
            bytes += (uint64_t)number_of(counters, counter_name(counter));
        char size[16];
        printf("  %-6zu", i);
        print_column(text_of(rank, "node"), 17);
        printf(" %-10lld%-11s%-14lld%s\n", number_of(rank, "pid"), text_of(rank, "state"),
               number_of(counters, "messages"), format_bytes(bytes, size));
    }
}

static int status(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'}, HELP_OPTION, {0}};
    bool as_json = false;
    while (next_option(argc, argv, "", options) != -1)
        as_json = true;
    json_t *jobs = json_array();
    find_jobs(only_operand(argc, argv, "job", true), jobs);
    if (as_json) {
        print_json(json_pack("{so}", "jobs", jobs));
        return 0;
    }
    if (json_array_size(jobs) == 0)
        puts("no job is running");
    for (size_t i = 0; i < json_array_size(jobs); i++)
        print_job(json_array_get(jobs, i));
    json_decref(jobs);
    return 0;
}

/* The rank writes to a memfd, so that a slow reader here never holds it up. */
static int dump_rank(int daemon, const char *job, uint32_t rank, struct reason *why)
{
    int done[2];
    int text = memfd_create("belay-dump", MFD_CLOEXEC);
    if (text < 0 || pipe2(done, O_CLOEXEC) < 0)
        return fail_errno(why, "cannot make room for the answer");
    struct control_message message;
    init_request(&message, CONTROL_DUMP, job);
    message.rank = rank;
    control_add_fd(&message, text);
    control_add_fd(&message, done[1]);
    int error = control_call(daemon, &message, why);
    close(done[1]);
    if (error == 0 && poll(&(struct pollfd){.fd = done[0]}, 1, DUMP_PATIENCE_MS) != 1)
        error = fail(why, -ETIMEDOUT, "it does not answer; is it stopped?");
    char bytes[4096];
    for (ssize_t at = 0, got; error == 0 && (got = pread(text, bytes, sizeof(bytes), at)) > 0; at += got)
        fwrite(bytes, 1, (size_t)got, stdout);
    close(done[0]);
    close(text);
    return error;
}

static int dump(int argc, char **argv)
{
    static const struct option options[] = {HELP_OPTION, {0}};
    next_option(argc, argv, "", options);
    const char *job = only_operand(argc, argv, "job", false);
    json_t *jobs = json_array();
    int daemon = find_jobs(job, jobs);
    const json_t *ranks = json_object_get(json_array_get(jobs, 0), "ranks");
    int result = 0;
    for (uint32_t rank = 0; rank < json_array_size(ranks); rank++) {
        struct reason why;
        int error = dump_rank(daemon, job, rank, &why);
        if (error == -ENOTCONN)
            printf("rank %u of %zu, %s: %s\n", rank, json_array_size(ranks),
                   text_of(json_array_get(ranks, rank), "state"), why.text);
        else if (error < 0)
            result = complain(1, "cannot dump rank %u: %s", rank, why.text);
    }
    json_decref(jobs);
    return result;
}

const struct command checkpoint_command = {
    "checkpoint",
    "save a running job",
    "Usage: belay checkpoint JOB [--stop]\n"
    "\n"
    "Saves a job, and returns when the checkpoint is committed. JOB is a name or a checkpoint directory.\n"
    "A checkpoint that fails leaves the job running, and the last one intact.\n"
    "\n"
    "  --stop    end the job at the checkpoint; its `belay run` exits with status 75\n"
    "\n"
    "Example: belay checkpoint melt\n",
    checkpoint,
};

const struct command status_command = {
    "status",
    "show running jobs and their ranks",
    "Usage: belay status [JOB] [--json]\n"
    "\n"
    "Shows your running jobs, or one of them: ranks, pids, traffic and the last checkpoint.\n"
    "\n"
    "Example: belay status melt --json\n",
    status,
};

const struct command dump_command = {
    "dump",
    "show what each rank of a job waits for",
    "Usage: belay dump JOB\n"
    "\n"
    "Shows each rank's posted receives, unmatched messages, unfinished sends and counters.\n"
    "Under Open MPI a tag reads COMMUNICATOR:TAG, and negative tags belong to collectives.\n"
    "\n"
    "Example: belay dump melt\n",
    dump,
};
