/* `belay restart`. */
#include "ckptd/bucket/bucket.h"
#include "ckptd/store/store.h"
#include "proto/base/environment.h"
#include "tools/belay/commands/run.h"
#include "tools/belay/query/job_directory.h"
#include "tools/belay/recovery/restorable.h"
#include "tools/belay/recovery/rollback.h"
#include "tools/belay/recovery/take_over.h"
#include "tools/belay/supervisor/detach.h"
#include "tools/belay/supervisor/directory.h"

#include <errno.h>
#include <stdlib.h>

/* Only the lock brings its manifests. */
static int open_bucket(struct launch *launch, bool only_looks, struct reason *why)
{
    if (only_looks)
        return fail(why, -ENOTSUP,
                    "--dry-run cannot be used with a bucket: only the job's hosts know how its files stand");
    int error = bucket_pull_steps(launch->directory, why);
    job_directory_follow_steps(launch->directory);
    return error < 0 ? error : directory_lock(launch, why);
}

static int open_store(struct launch *launch, const char *directory, bool only_looks, struct reason *why)
{
    uint32_t *generations = NULL;
    ssize_t count = absolute_path(directory, launch->directory, why);
    int has_waited = 0;
    if (count == 0 && store_bucket_of(launch->directory))
        count = (has_waited = open_bucket(launch, only_looks, why)) < 0 ? has_waited : 0;
    if (count == 0)
        count = store_list(launch->directory, &generations, why);
    free(generations);
    if (count <= 0)
        return count < 0
                   ? (int)count
                   : fail(why, -ENOENT, "%s holds no checkpoint", job_directory_name(launch->directory));
    has_waited = only_looks ? 0 : directory_lock(launch, why);
    if (has_waited < 0 || !directory_is_finished(launch->directory, (char[CHECKSUM_TEXT]){""}))
        return has_waited < 0 ? has_waited : 0;
    /* Whoever gave --force did not mean results that had yet to be made. */
    if (has_waited)
        return fail(why, -EALREADY, "the job in %s has finished while this restart waited for it",
                    job_directory_name(launch->directory));
    return launch->is_forced
               ? 0
               : fail(why, -EALREADY,
                      "the job in %s has finished; --force takes its files back to the checkpoint, and "
                      "runs it on from there again",
                      job_directory_name(launch->directory));
}

static int restart(int argc, char **argv)
{
    static struct launch launch;
    run_read_options(&launch, OF_RESTART, argc, argv);
    uint32_t wanted = launch.given.generation, limit = launch.given.before ? launch.given.before : INT32_MAX;

    if (take_over_is_wanted())
        return run_as_heir(&launch);
    if (!launch.given.is_dry)
        detach_fork(&launch);
    store_trust_only_own_files();
    struct reason why;
    if (open_store(&launch, job_directory_find(launch.given.directory), launch.given.is_dry, &why) < 0 ||
        (!launch.given.is_dry && rollback_choose_generation(&launch, wanted, limit, &why) < 0))
        return complain(EXIT_NOT_STARTED, "%s", why.text);
    return launch.given.is_dry ? restart_dry_run(launch.directory, wanted, limit, launch.is_forced)
                               : run_restored(&launch);
}

const struct command restart_command = {
    "restart",
    "bring a job back from a checkpoint",
    "Usage: belay restart [OPTIONS] JOB\n"
    "\n"
    "Restores the newest checkpoint that can be, puts the job's files back as they were then,\n"
    "and behaves as `belay run` does. JOB is its directory, or its name if that directory is here.\n"
    "The job keeps its bindings, --every, --keep, --local-dir and --recovery, unless they are given again.\n"
    "It runs on this host unless others are given, wherever it ran before.\n"
    "\n"
    "\f\n" RUN_STATUS_HELP "\n"
    "Example: belay restart ck\n",
    restart,
};
