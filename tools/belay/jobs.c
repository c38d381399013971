/* The commands that ask about running jobs: checkpoint, status and dump. */
#include "tools/belay/cli.h"
#include "tools/belay/findings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* An idle private daemon may leave just as we come. */
static bool is_unknown_here(int error)
{
    return error == -ECONNREFUSED || error == -ECONNRESET || error == -ESRCH;
}

static int no_such_job(const char *job)
{
    return complain(1, "no running job has the name or directory \"%s\"; `belay status` lists them", job);
}

/* Replaces the request with the outcome. */
static int checkpoint_elsewhere(int daemon, struct control_message *message, struct reason *why)
{
    int error;
    FILE *findings = inquire(daemon, message,
                             message->job.flags & JOB_STOP ? INQUIRY_STOP : INQUIRY_CHECKPOINT, &error, why);
    if (!findings)
        return error;
    if (!finding_read(findings, message))
        control_set_error(message, -ESHUTDOWN, "the job ended before its checkpoint was committed");
    fclose(findings);
    return fail(why, message->error, "%s", message->text);
}

static int checkpoint(int argc, char **argv)
{
    static const struct option options[] = {{"stop", no_argument, NULL, 's'}, HELP_OPTION, {0}};
    bool stop = false;
    while (next_option(argc, argv, "", options) != -1)
        stop = true;
    const char *job = only_operand(argc, argv, "job", false);
    struct control_message request;
    init_request(&request, CONTROL_CHECKPOINT, job);
    request.job.flags = stop ? JOB_STOP : 0;
    struct control_message message = request;
    struct reason why;
    int daemon = connect_to_daemon(&why);
    int error = daemon < 0 ? daemon : control_call_within(daemon, &message, CONTROL_FOREVER, &why);
    if (error == -ECONNREFUSED || ((error == -ESRCH || error == -EREMOTE) && message.type == CONTROL_REPLY)) {
        message = request;
        error = checkpoint_elsewhere(error == -EREMOTE ? daemon : -1, &message, &why);
    }
    if (error == -ESRCH && message.type != CONTROL_OUTCOME)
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

struct found_job {
    struct control_message request; /* names it */
    bool is_all_here;
    json_t *described;
};

static void add_finding(struct found_job *job, const struct control_message *message)
{
    if (message->type == CONTROL_JOB_INFO && !job->described) {
        job->described = describe_job(message);
        for (uint32_t rank = 0; rank < min_u64(message->job.size, JOB_RANKS_MAX); rank++)
            json_array_append_new(json_object_get(job->described, "ranks"), json_null());
    } else if (message->type == CONTROL_RANK_INFO) {
        json_array_set_new(json_object_get(job->described, "ranks"), message->rank, describe_rank(message));
    }
}

/* Returns -ESRCH if it has not started on every node, or has ended. */
static int ask_all_nodes(int daemon, struct found_job *job, struct reason *why)
{
    int error;
    json_decref(job->described);
    job->described = NULL;
    FILE *findings = inquire(daemon, &job->request, INQUIRY_STATUS, &error, why);
    if (!findings)
        return error;
    for (struct control_message message; finding_read(findings, &message);) {
        add_finding(job, &message);
        error = message.error < 0 ? -ESRCH : error;
    }
    fclose(findings);
    json_t *ranks = json_object_get(job->described, "ranks");
    for (size_t rank = 0; rank < json_array_size(ranks); rank++)
        if (json_is_null(json_array_get(ranks, rank)))
            json_array_set_new(ranks, rank,
                               json_pack("{sI sn sn ss s{}}", "rank", (json_int_t)rank, "node", "pid",
                                         "state", "unknown", "counters"));
    return job->described ? error : -ESRCH;
}

struct found_jobs {
    int daemon; /* negative if it knows none of them */
    size_t count;
    struct found_job *list;
};

static struct found_job *add_job(struct found_jobs *jobs, const char *directory)
{
    jobs->list = or_exit(reallocarray(jobs->list, jobs->count + 1, sizeof(*jobs->list)));
    struct found_job *job = &jobs->list[jobs->count++];
    *job = (struct found_job){0};
    init_request(&job->request, CONTROL_STATUS, directory);
    return job;
}

static int ask_daemon(struct found_jobs *jobs, const char *name, struct reason *why)
{
    struct control_message message;
    init_request(&message, CONTROL_STATUS, name);
    int error = control_call(jobs->daemon, &message, why);
    for (struct found_job *job = NULL; error == 0 && message.type != CONTROL_REPLY;
         error = control_receive(jobs->daemon, &message, why)) {
        if (message.type == CONTROL_JOB_INFO) {
            /* Root may see several of one name, but not in one directory. */
            job = add_job(jobs, name ? name : message.text);
            job->is_all_here = !(message.job.flags & (JOB_SPREAD | JOB_ELSEWHERE));
        }
        if (job)
            add_finding(job, &message);
    }
    return error;
}

/* The one that is named, or all. It exits if the question fails. */
static struct found_jobs find_jobs(const char *name)
{
    struct reason why;
    struct found_jobs jobs = {.daemon = connect_to_daemon(&why)};
    int error = jobs.daemon < 0 ? jobs.daemon : ask_daemon(&jobs, name, &why);
    if (error < 0 && !is_unknown_here(error))
        exit(complain(1, "%s", why.text));
    if (error < 0) {
        jobs.daemon = -1;
        jobs.count = 0;
        if (name)
            add_job(&jobs, name);
    }
    size_t kept = 0;
    for (size_t i = 0; i < jobs.count; i++) {
        error = jobs.list[i].is_all_here ? 0 : ask_all_nodes(jobs.daemon, &jobs.list[i], &why);
        if (error < 0 && !is_unknown_here(error))
            exit(complain(1, "%s", why.text));
        if (error == 0)
            memmove(&jobs.list[kept++], &jobs.list[i], sizeof(*jobs.list));
    }
    jobs.count = kept;
    if (name && kept == 0)
        exit(no_such_job(name));
    return jobs;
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
        bytes += (uint64_t)number_of(counters, counter_name(COUNTER_HEAP_BYTES));
        bytes += (uint64_t)number_of(counters, counter_name(COUNTER_STAGED_BYTES));
        char size[16];
        printf("  %-6zu", i);
        if (!text_of(rank, "node")) {
            puts("its node does not answer");
            continue;
        }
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
    struct found_jobs jobs = find_jobs(only_operand(argc, argv, "job", true));
    json_t *all = json_pack("{s[]}", "jobs");
    for (size_t i = 0; i < jobs.count; i++) {
        if (!as_json)
            print_job(jobs.list[i].described);
        json_array_append_new(json_object_get(all, "jobs"), jobs.list[i].described);
    }
    if (as_json)
        print_json(json_incref(all));
    else if (jobs.count == 0)
        puts("no job is running");
    json_decref(all);
    free(jobs.list);
    return 0;
}

/* A node's ranks are together in the findings, but nodes come in any order. Returns the exit status. */
static int print_dumps(FILE *findings, const json_t *ranks)
{
    size_t size = json_array_size(ranks);
    long *starts = or_exit(calloc(size + 1, sizeof(*starts))); /* plus one */
    struct control_message message;
    for (long at = 0; finding_read(findings, &message); at = ftell(findings))
        if (message.type == CONTROL_DUMP && message.rank < size && starts[message.rank] == 0)
            starts[message.rank] = at + 1;
    int result = 0;
    for (uint32_t rank = 0; rank < size; rank++) {
        if (starts[rank] == 0 || fseek(findings, starts[rank] - 1, SEEK_SET) < 0) {
            result = complain(1, "cannot dump rank %u: its node does not answer", rank);
            continue;
        }
        while (finding_read(findings, &message) && message.type == CONTROL_DUMP && message.rank == rank) {
            if (message.error == -ENOTCONN)
                printf("rank %u of %zu, %s: %s\n", rank, size, text_of(json_array_get(ranks, rank), "state"),
                       message.text);
            else if (message.error < 0)
                result = complain(1, "cannot dump rank %u: %s", rank, message.text);
            else
                fputs(message.text, stdout);
        }
    }
    free(starts);
    return result;
}

static int dump(int argc, char **argv)
{
    static const struct option options[] = {HELP_OPTION, {0}};
    next_option(argc, argv, "", options);
    struct found_jobs jobs = find_jobs(only_operand(argc, argv, "job", false));
    struct found_job *job = jobs.list;
    const json_t *ranks = json_object_get(job->described, "ranks");
    struct reason why;
    int error;
    FILE *findings = job->is_all_here ? or_exit(fdopen(memfd_create("belay-findings", MFD_CLOEXEC), "w+"))
                                      : inquire(jobs.daemon, &job->request, INQUIRY_DUMP, &error, &why);
    if (!findings)
        exit(complain(1, "%s", error == -ESRCH ? "the job has ended" : why.text));
    for (uint32_t rank = 0; job->is_all_here && rank < json_array_size(ranks); rank++)
        inquiry_dump_rank(jobs.daemon, &job->request, rank, findings);
    fseek(findings, 0, SEEK_SET);
    int result = print_dumps(findings, ranks);
    fclose(findings);
    json_decref(job->described);
    free(jobs.list);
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
