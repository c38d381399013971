/* `belay run`. */
#include "tools/belay/commands/run.h"

#include "ckptd/bucket/bucket.h"
#include "ckptd/files/site.h"
#include "ckptd/relay/router.h"
#include "ckptd/store/store.h"
#include "proto/base/environment.h"
#include "tools/belay/query/job_directory.h"
#include "tools/belay/recovery/resume.h"
#include "tools/belay/recovery/rollback.h"
#include "tools/belay/recovery/steps.h"
#include "tools/belay/recovery/take_over.h"
#include "tools/belay/scheduler/allocation.h"
#include "tools/belay/supervisor/detach.h"
#include "tools/belay/supervisor/directory.h"
#include "tools/belay/supervisor/terminal.h"
#include "tools/belay/supervisor/trace.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <sys/random.h>
#include <unistd.h>

#define KEEP_DEFAULT 3
#define ENV_FAN_OUT "BELAY_FAN_OUT"

/* The ranks' environment carries these, so they last across restarts. */
static void set_environment(const struct launch *launch)
{
    char bytes[32];
    snprintf(bytes, sizeof(bytes), "%lu", launch->given.heap_min);
    if (launch->given.heap_min > 0)
        setenv(ENV_HEAP_MIN, bytes, 1);
    if (launch->given.is_portable)
        setenv(ENV_PORTABLE, "1", 1);
}

static void describe_command(struct launch *launch)
{
    const struct programs *programs = &launch->programs;
    char line[sizeof(launch->manifest.command)] = "";
    for (const struct program *program = programs->list; program < programs->list + programs->count;
         program++)
        for (size_t i = 0; i < program->arguments.count; i++)
            snprintf(line + strlen(line), sizeof(line) - strlen(line), "%s%s",
                     i > 0                      ? " "
                     : program > programs->list ? " : "
                                                : "",
                     program->arguments.list[i]);
    escape_text(launch->manifest.command, sizeof(launch->manifest.command), line);
}

static void name_job(struct launch *launch, const char *name)
{
    struct reason why;
    char *chosen = launch->manifest.job.name;
    if (name && job_name_validate(name, &why) < 0)
        usage_error("%s", why.text);
    if (name) {
        copy_text(chosen, JOB_NAME_MAX, name);
        return;
    }
    char program[64];
    escape_text(program, sizeof(program), basename(launch->programs.list->arguments.list[0]));
    snprintf(chosen, JOB_NAME_MAX, "%s-%d", program, getpid());
}

static int run_to_end(struct launch *launch)
{
    const struct manifest *manifest = &launch->manifest;
    struct reason why;
    bool has_ended_itself = false;
    if (detach_begin(launch, &why) < 0)
        return complain(EXIT_NOT_STARTED, "%s", why.text);
    int status = terminal_open(&why) < 0 ? complain(EXIT_NOT_STARTED, "%s", why.text)
                                         : rollback_run(launch, &has_ended_itself);
    int output_status = terminal_close();
    status = status == 0 ? output_status : status;
    bool may_go_on = status != 0 && manifest->job.generation != 0;
    if (directory_leave(launch, status, !has_ended_itself, &why) < 0 ||
        (manifest->settings.trace[0] != '\0' &&
         trace_gather(manifest->settings.trace, manifest->job.size, may_go_on, &why) < 0))
        status = complain(status == 0 ? 1 : status, "%s", why.text);
    return detach_end(launch, status);
}

int run_restored(struct launch *launch)
{
    options_override(launch);
    if (!launch->given.local_root)
        copy_text(launch->local_root, sizeof(launch->local_root), launch->manifest.copies_root);
    return run_to_end(launch);
}

int run_as_heir(struct launch *launch)
{
    char checksum[CHECKSUM_TEXT];
    take_over_await(launch);
    if (directory_is_finished(launch->directory, checksum))
        return detach_end(launch, 0);
    int status = take_over_prepare(launch);
    return status != 0 ? detach_end(launch, status) : run_restored(launch);
}

static int skip(const struct launch *launch)
{
    return complain(0, "the job in %s has finished; remove that to run it again",
                    job_directory_name(launch->directory));
}

static int begin(struct launch *launch)
{
    struct reason why;
    const char *trace = launch->manifest.settings.trace;
    int result = launch->resumes ? resume_decide(launch, &why) : RESUME_AFRESH;
    if (result == RESUME_FINISHED)
        return skip(launch);
    if (result == RESUME_FROM_CHECKPOINT)
        return run_restored(launch);
    options_override(launch);
    /* A directory that nobody asked for is made at the first checkpoint. Any other is tried now, and not in a
     * day. */
    if (result == 0 && (result = site_begin(launch->directory, &launch->site, &why)) == 0 &&
        (launch->given.directory || launch->is_detached || launch->manifest.settings.every_ms > 0 ||
         launch->manifest.settings.container[0] != '\0' || launch_records_from_start(launch) ||
         access(launch->directory, F_OK) == 0))
        result = directory_claim(launch, &why);
    if (result == 0 && trace[0] != '\0')
        result = trace_begin(trace, &why);
    return result < 0 ? complain(EXIT_NOT_STARTED, "%s", why.text) : run_to_end(launch);
}

void run_read_options(struct launch *launch, enum option_use use, int argc, char **argv)
{
    struct reason why;
    FILE *line = or_exit(open_memstream(&launch->command_line.data, &launch->command_line.end));
    for (int i = 0; i < argc; i++)
        fwrite(argv[i], strlen(argv[i]) + 1, 1, line);
    fclose(line);
    options_read(launch, use, argc, argv, NULL);
    if (allocation_fill_in(launch, &why) < 0)
        exit(complain(EXIT_NOT_STARTED, "%s", why.text));
    options_finish(launch);
    const char *fan_out = getenv(ENV_FAN_OUT);
    launch->fan_out =
        fan_out ? parse_number(ENV_FAN_OUT, fan_out, FAN_OUT_MIN, JOB_NODES_MAX) : FAN_OUT_DEFAULT;
}

static int run(int argc, char **argv)
{
    static struct launch launch = {
        .manifest = {.job.epoch = 1, .settings = {KEEP_DEFAULT, .restarts_max = RESTARTS_MAX_DEFAULT}}};
    run_read_options(&launch, OF_RUN, argc, argv);
    struct control_job *job = &launch.manifest.job;
    const char *name = launch.given.name, *directory = launch.given.directory, *trace = launch.given.trace;
    if (launch.is_forced && !launch.resumes)
        usage_error("--force is for `belay restart` and --resume");
    if (launch.resumes && !directory && !name)
        usage_error("--resume needs --dir or --name, to find the job by");
    set_environment(&launch);
    name_job(&launch, name);
    describe_command(&launch);
    resume_note_arguments(&launch);
    if (getrandom(&job->id, sizeof(job->id), 0) != sizeof(job->id))
        return complain(EXIT_NOT_STARTED, "cannot draw the job's id: %s", errno_text(errno));

    char default_directory[JOB_NAME_MAX + 8], default_trace[JOB_NAME_MAX + 16];
    snprintf(default_trace, sizeof(default_trace), "%s.trace.json", job->name);
    if (trace)
        parse_path("--trace", trace[0] != '\0' ? trace : default_trace, launch.manifest.settings.trace);
    if (take_over_is_wanted())
        return run_as_heir(&launch);
    detach_fork(&launch);
    snprintf(default_directory, sizeof(default_directory), "%s.belay", job->name);
    struct reason why;
    if (directory && bucket_is_url(directory))
        job_directory_of_bucket(directory, NULL, launch.directory);
    else if (absolute_path(directory ? directory : default_directory, launch.directory, &why) < 0)
        return complain(EXIT_NOT_STARTED, "%s", why.text);
    if (launch.resumes && store_bucket_of(launch.directory) && bucket_pull_steps(launch.directory, &why) < 0)
        return complain(EXIT_NOT_STARTED, "%s", why.text);
    int result = launch.resumes ? steps_choose(&launch, &why) : 0;
    int status = result < 0   ? complain(EXIT_STOPPED, "%s", why.text)
                 : result > 0 ? skip(&launch)
                              : begin(&launch);
    steps_note_end(&launch, status);
    return status;
}

const struct command run_command = {
    "run",
    "run an MPI program, as mpirun does",
    "Usage: belay run [OPTIONS] [--] PROGRAM [ARGUMENTS]\n"
    "  or:  belay run [OPTIONS] mpirun|mpiexec|srun ARGUMENTS\n"
    "\n"
    "Runs a job in the foreground, carries its stdio, and exits with its status.\n"
    "It reads a launcher's command line in that launcher's place, and takes mpirun's common options itself,\n"
    "such as -x, --mca, --wdir, --tag-output and several programs between colons.\n"
    "SIGTERM or SIGUSR1 stops it at a checkpoint. In a scheduler's allocation it takes its hosts from "
    "there.\n"
    "\n"
    "\f\n" RUN_STATUS_HELP "\n"
    "Example: belay run -n 4 --name melt --dir ck -- lmp -in in.melt\n",
    run,
};
