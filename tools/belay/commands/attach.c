/* `belay attach`, `belay wait` and `belay cancel`. They need only the job's directory. */
#include "ckptd/store/lock.h"
#include "proto/base/clock.h"
#include "proto/base/environment.h"
#include "tools/belay/cli.h"
#include "tools/belay/query/detached.h"
#include "tools/belay/query/job_directory.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOOK_EVERY (100 * MILLISECOND)
#define LOOKS_FOR_THE_LOCK 10

struct follower {
    const char *job, *directory;
    bool shows_output;
    int64_t shown[2];
};

static const char *const streams[] = {DETACHED_STDOUT, DETACHED_STDERR};

static int read_status(const struct follower *follower, struct detached_status *status)
{
    int error = detached_read_status(follower->directory, status);
    if (error == -ENOENT || error == -ENOTDIR)
        return complain(EXIT_NOT_STARTED,
                        "\"%s\" is not a job that was started with --detach, nor the directory of one",
                        follower->job);
    return error < 0 ? complain(EXIT_NOT_STARTED, "cannot read the status in %s: %s", follower->directory,
                                errno_text(error))
                     : 0;
}

static int show_output(struct follower *follower)
{
    int error = 0;
    for (int i = 0; i < 2 && follower->shows_output && error == 0; i++)
        error =
            detached_copy(follower->directory, streams[i], STDOUT_FILENO + i, &follower->shown[i], INT64_MAX);
    return error < 0 ? complain(EXIT_NOT_STARTED, "cannot write the output: %s", errno_text(error)) : 0;
}

/* Returns 0 once the job has ended. */
static int follow(struct follower *follower, struct detached_status *status)
{
    int64_t last_held = clock_now();
    for (unsigned looks = 0;; looks++, clock_nap(LOOK_EVERY)) {
        /* First, since a supervisor writes its status before it lets the lock go. */
        bool is_unheld = looks % LOOKS_FOR_THE_LOCK == 0 && !lock_is_held(follower->directory);
        int failure = read_status(follower, status);
        if (failure != 0 || (failure = show_output(follower)) != 0 || status->has_ended)
            return failure;
        if (looks % LOOKS_FOR_THE_LOCK == 0 && !is_unheld)
            last_held = clock_now();
        if (is_unheld && clock_now() - last_held >= status->patience_s * SECOND)
            return complain(
                EXIT_NOT_STARTED,
                "the job's supervisor has died, and the job with it; `belay list %s` shows its checkpoints",
                job_directory_name(follower->directory));
    }
}

static struct follower find(int argc, char **argv, bool *skips_old)
{
    const struct option options[] = {
        HELP_OPTION, {skips_old ? "new" : NULL, no_argument, NULL, skips_old ? 'n' : 0}, {0}};
    while (next_option(argc, argv, "", options) != -1 && skips_old)
        *skips_old = true;
    const char *job = only_operand(argc, argv, "job", false);
    return (struct follower){job, job_directory_find(job), .shows_output = skips_old};
}

static int await_status(struct follower *follower)
{
    struct detached_status status = {0};
    int failure = follow(follower, &status);
    return failure != 0 ? failure : status.status;
}

static int attach(int argc, char **argv)
{
    bool skips_old = false;
    struct follower follower = find(argc, argv, &skips_old);
    for (int i = 0; i < 2 && skips_old; i++) {
        char path[PATH_MAX];
        struct stat file;
        follower.shown[i] =
            stat(detached_path(follower.directory, streams[i], path), &file) == 0 ? file.st_size : 0;
    }
    return await_status(&follower);
}

static int wait_for_end(int argc, char **argv)
{
    struct follower follower = find(argc, argv, NULL);
    return await_status(&follower);
}

static int cancel(int argc, char **argv)
{
    struct follower follower = find(argc, argv, NULL);
    struct detached_status status = {0};
    struct reason why;
    int failure = read_status(&follower, &status);
    if (failure != 0 || status.has_ended)
        return failure;
    return detached_write(follower.directory, DETACHED_CANCEL, "", 0, &why) < 0
               ? complain(EXIT_NOT_STARTED, "%s", why.text)
               : follow(&follower, &status);
}

#define JOB_HELP "JOB is a name or a checkpoint directory.\n\n"
#define STATUS_HELP                                                                                         \
    "Exit status: the job's; 125 if there is no such job, or it has died with its supervisor; 2 for a bad " \
    "command line.\n\n"

const struct command attach_command = {
    "attach",
    "show a detached job's output, and wait for its end",
    "Usage: belay attach [--new] JOB\n"
    "\n"
    "Prints what a job that was started with --detach has printed, and goes on until it ends.\n"
    "Ctrl-C leaves the job running. " JOB_HELP "  --new          print only what comes from now on\n"
    "\n" STATUS_HELP "Example: belay attach melt\n",
    attach,
};

const struct command wait_command = {
    "wait",
    "wait for a detached job's end",
    "Usage: belay wait JOB\n"
    "\n"
    "Waits until a job that was started with --detach has ended. " JOB_HELP STATUS_HELP
    "Example: belay wait melt && ./analyse\n",
    wait_for_end,
};

const struct command cancel_command = {
    "cancel",
    "end a detached job",
    "Usage: belay cancel JOB\n"
    "\n"
    "Ends a job that was started with --detach, as Ctrl-C ends another, and waits for that.\n"
    "It takes no checkpoint: `belay checkpoint --stop` does. " JOB_HELP
    "Exit status: 0; 125 if there is no such job, or it has died with its supervisor; 2 for a bad command "
    "line.\n"
    "\n"
    "Example: belay cancel melt\n",
    cancel,
};
