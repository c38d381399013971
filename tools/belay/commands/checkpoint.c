#include "tools/belay/commands/checkpoint.h"

#include "proto/base/clock.h"
#include "tools/belay/cli.h"
#include "tools/belay/progress.h"
#include "tools/belay/query/each_job.h"
#include "tools/belay/query/request.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* Replaces the request with the outcome. -ESRCH with no outcome means that there is no such job. */
static int save(struct control_message *message, struct reason *why)
{
    int error;
    FILE *findings = request_ask(message, message->job.flags & JOB_STOP ? INQUIRY_STOP : INQUIRY_CHECKPOINT,
                                 false, &error, why);
    if (error == -ECONNRESET)
        fail(why, 0,
             "belayd went away before the checkpoint was known to be committed; `belay list` shows those "
             "that are");
    if (!findings)
        return error;
    if (!finding_read(findings, message))
        control_set_error(message, -ESHUTDOWN, "the job ended before its checkpoint was committed");
    fclose(findings);
    return fail(why, message->error, "%s", message->text);
}

static void *show_time(void *unused)
{
    for (;; clock_nap(100 * MILLISECOND))
        progress_show("saving", 0, 0);
    return unused;
}

static int save_with_progress(struct control_message *message, struct reason *why)
{
    pthread_t ticker;
    bool is_ticking = isatty(STDERR_FILENO) && pthread_create(&ticker, NULL, show_time, NULL) == 0;
    int error = save(message, why);
    if (is_ticking) {
        pthread_cancel(ticker);
        pthread_join(ticker, NULL);
    }
    progress_clear();
    return error;
}

/* Returns the exit status. `name` is the one that was asked for; `user` is NULL, or named with the job. */
static int save_and_report(struct control_message *message, const char *name, const char *user)
{
    struct reason why, owner = {""};
    int error = (user ? save : save_with_progress)(message, &why);
    const char *cause = message->error < 0 ? message->text : why.text;
    if (error == -ESRCH && message->type != CONTROL_OUTCOME)
        return user ? complain(1, "job \"%s\" of user %s was not saved: it has ended", name, user)
                    : no_such_job(name);
    if (error < 0)
        return user ? complain(1, "job \"%s\" of user %s was not saved: %s", name, user, cause)
                    : complain(1, "%s", cause);
    if (user)
        fail(&owner, 0, " of user %s", user);
    printf("checkpoint %u of job \"", message->job.generation);
    print_column(message->job.name, 0);
    printf("\"%s committed%s\n", owner.text, message->job.flags & JOB_STOP ? "; the job has stopped" : "");
    return 0;
}

int checkpoint_job(struct job_status *job, uint32_t flags)
{
    job->request.type = CONTROL_CHECKPOINT;
    job->request.job.flags = flags;
    return save_and_report(&job->request, text_of(job->described, "name"), user_name(job->request.job.uid));
}

static int save_all(uint32_t flags)
{
    size_t count, failed = each_job_here(checkpoint_job, flags, &count);
    if (count == 0)
        puts("no job is running");
    return failed == 0 ? 0 : complain(1, "%zu of %zu jobs were not saved", failed, count);
}

static int checkpoint(int argc, char **argv)
{
    static const struct option options[] = {
        {"stop", no_argument, NULL, 's'}, {"all", no_argument, NULL, 'a'}, HELP_OPTION, {0}};
    uint32_t flags = 0;
    bool all = false;
    for (int option; (option = next_option(argc, argv, "", options)) != -1;) {
        flags |= option == 's' ? JOB_STOP : 0;
        all |= option == 'a';
    }
    if (all) {
        no_operand(argc, argv);
        return save_all(flags);
    }
    const char *job = only_operand(argc, argv, "job", false);
    struct control_message request;
    init_request(&request, CONTROL_CHECKPOINT, job);
    request.job.flags = flags;
    return save_and_report(&request, job, NULL);
}

const struct command checkpoint_command = {
    "checkpoint",
    "save a running job, or all of them",
    "Usage: belay checkpoint JOB|--all [--stop]\n"
    "\n"
    "Saves a job, and returns when the checkpoint is committed. JOB is a name or a checkpoint directory.\n"
    "A checkpoint that fails leaves the job running, and the last one intact.\n"
    "\n"
    "  --all     save each of your jobs that has ranks or its `belay run` on this node, and report on each;\n"
    "            for root and the daemon's admin_group, every user's\n"
    "  --stop    end the job at the checkpoint; its `belay run` exits with status 75\n"
    "\n"
    "Exit status: 0; 1 if any job was not saved; 2 for a bad command line.\n"
    "\n"
    "Example: belay checkpoint melt\n",
    checkpoint,
};
