#include "ckptd/restore/restart.h"

#include "ckptd/bucket/cache.h"
#include "ckptd/files/put_back.h"
#include "ckptd/files/record/recorder.h"
#include "ckptd/files/summary.h"
#include "ckptd/files/survey.h"
#include "ckptd/files/watch/job_files.h"
#include "ckptd/handshake.h"
#include "ckptd/job.h"
#include "ckptd/ranks/exit_status.h"
#include "ckptd/ranks/reaper.h"
#include "ckptd/ranks/spawn.h"
#include "ckptd/relay/bytes.h"
#include "ckptd/restore/feed.h"
#include "ckptd/restore/gather.h"
#include "ckptd/restore/preflight.h"
#include "ckptd/save/launch_state.h"
#include "ckptd/store/store.h"
#include "ckptd/streams/pmi_server.h"
#include "proto/base/thread.h"

#include <errno.h>
#include <ev.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROGRESS_SECONDS 0.25

static struct bytes survey; /* on all nodes but the first: what concerns this one */
static struct bytes doubts; /* on the first: those of the others */

static bool on_restorer_ended(uint32_t rank, pid_t pid, int wait_status)
{
    (void)pid;
    struct reason why;
    fail(&why, 0, "%s: rank %u", job_restore_failure(&why), rank);
    if (WIFSIGNALED(wait_status)) {
        fail(&why, 0, "%s was killed by signal %d (%s) while it was being loaded", why.text,
             WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
        ranks_end_by_accident(SIGKILL, EXIT_NOT_STARTED, SCOPE_NODE, why.text);
    } else {
        fail(&why, 0, "%s could not be loaded", why.text);
        tell_run(CHANNEL_DAMAGED, 0, NULL, 0);
        ranks_end(SIGKILL, EXIT_NOT_STARTED, SCOPE_NODE, why.text);
    }
    return true;
}

static void tell_of_progress(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)timer, (void)events;
    struct feed_progress progress;
    feed_result(&progress, &(struct reason){""});
    tell_run(CHANNEL_LOADING, 0, &(struct channel_loading){progress.done, progress.total},
             sizeof(struct channel_loading));
}

int restart_make_processes(const struct recipes *recipes, struct reason *why)
{
    int error = feed_init(recipes, &job.site->files.homes, why);
    if (error < 0)
        return error;
    reaper_start(on_restorer_ended);
    spawn_all();
    return ranks_are_ending() ? -ECANCELED : 0;
}

static int load_images(struct reason *why)
{
    static ev_timer progress;
    int result = feed_start(why);
    if (result < 0)
        return result;
    ev_timer_init(&progress, tell_of_progress, PROGRESS_SECONDS, PROGRESS_SECONDS);
    ev_timer_start(EV_DEFAULT, &progress);
    /* The reaper says how a restorer has died. */
    while (((result = feed_result(&(struct feed_progress){0}, why)) > 0 || result == -ECHILD) &&
           (result = handshake_wait()) == 0)
        continue;
    ev_timer_stop(EV_DEFAULT, &progress);
    struct feed_progress end;
    struct reason warning;
    if (feed_result(&end, &warning) == 0 && end.mended > 0) {
        fail(&warning, 0,
             "warning: %s is damaged, and its parity has made up for that; `belay verify --repair` mends it",
             job.directory);
        notify(warning.text);
    }
    return result;
}

static void tell_of_force(const struct plan *plan, const struct applying *applying)
{
    struct arena arena = {0};
    for (size_t i = 0; i < plan->objection_count; i++)
        tell_run(CHANNEL_FORCED, 0, plan->objections[i], strlen(plan->objections[i]));
    for (const struct step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        const char *text = summary_describe(step, &arena);
        if (text && step->flags & STEP_IS_FORCED && applying_takes(applying, step))
            tell_run(CHANNEL_FORCED, true, text, strlen(text));
    }
    arena_free(&arena);
}

void restart_on_run(const struct channel_frame *frame)
{
    if (frame->type == CHANNEL_DOUBTS)
        bytes_append(&doubts, frame->body, frame->length);
    else if (job.layout->self != 0)
        bytes_append(&survey, frame->body, frame->length);
}

static struct put_back files_of(const struct manifest *manifest, const struct recipes *recipes)
{
    return (struct put_back){job.arrives ? FOR_MOVE : FOR_RESTART,
                             job.site,
                             manifest,
                             recipes,
                             job.first_rank,
                             job.end_rank,
                             .is_forced = job.files_flags & FILES_FORCED,
                             .survey = (const struct undo_survey *)survey.data,
                             .surveyed = survey.data ? undo_survey_count(survey.end) : 0,
                             .doubts = {.leaves_shared_files = survey.data != NULL,
                                        .received = doubts.data,
                                        .received_bytes = doubts.end}};
}

static int plan_and_tell_doubts(struct put_back *files, struct reason *why)
{
    char *raised;
    size_t length;
    files->doubts.raised = checked(open_memstream(&raised, &length));
    files->doubts.node = job.layout->nodes[job.layout->self].name;
    int error = put_back_plan(files, why);
    checked(fclose(files->doubts.raised) == 0 ? raised : NULL);
    if (error == 0 && length > 0)
        tell_run(CHANNEL_DOUBTS, 0, raised, length);
    free(raised);
    return error;
}

/* With a bucket, each host has only its own logs, and there is no survey. */
static int check_files(const struct manifest *manifest, const struct recipes *recipes, struct reason *why)
{
    bool are_shared = !store_bucket_of(job.directory);
    int error = 0;
    while (error == 0 && are_shared && job.layout->self != 0 && !survey.data)
        error = handshake_wait();
    if (error < 0)
        return error;
    struct put_back files = files_of(manifest, recipes);
    files.checks_data = true;
    error = files.survey ? plan_and_tell_doubts(&files, why) : put_back_plan(&files, why);
    if (error == 0 && are_shared && job.layout->self == 0) {
        size_t length;
        struct undo_survey *made = survey_make(&files.plan, &length);
        tell_run(CHANNEL_SURVEY, 0, made, length);
        free(made);
    }
    put_back_free(&files);
    return error;
}

/* Of what the nodes before this one have just put back. */
static void add_new_logs_to_survey(void)
{
    for (size_t i = job.put_back_before_count; survey.data && i-- > 0;) {
        struct surveyed_log log = {.name = {{job.site->files.start, RESTART_EPOCH}, job.put_back_before[i]}};
        char name[UNDO_NAME_MAX], path[PATH_MAX + UNDO_NAME_MAX];
        snprintf(path, sizeof(path), "%s/%s", job.directory, undo_name(name, log.name, "log"));
        if (access(path, F_OK) == 0)
            bytes_append(&survey, &log, sizeof(log));
    }
}

/* The first node does the files that all share, once it has settled the others' doubts. Each plans anew,
 * which also renews what it has cached of them. */
static int put_files_back(const struct manifest *manifest, const struct recipes *recipes, struct reason *why)
{
    add_new_logs_to_survey();
    struct put_back files = files_of(manifest, recipes);
    struct channel_changes changes = {0};
    struct applying applying = {job.directory, job.first_rank, job.layout->self == 0, &changes,
                                files.is_forced};
    files.is_forced |= !applying.takes_shared; /* what the others have changed is no objection */
    int error = put_back_plan(&files, why);
    if (error == 0) {
        if (applying.is_forced)
            tell_of_force(&files.plan, &applying);
        recorder_begin(RESTART_EPOCH);
        error = put_back_apply(&files, &applying, notify, why);
        recorder_stop();
        error = error < 0 ? error : recorder_flush(why);
    }
    put_back_free(&files);
    bytes_free(&doubts);
    tell_run(CHANNEL_CHANGES, 0, &changes, sizeof(changes));
    return error;
}

/* Returns CHANNEL_GO, or an error. */
static int await_turn(const struct manifest *manifest, const struct recipes *recipes, struct reason *why)
{
    int result = handshake_report(CHANNEL_READY);
    if (result == CHANNEL_PUT_BACK && (result = put_files_back(manifest, recipes, why)) == 0)
        result = handshake_report(CHANNEL_READY);
    return result;
}

/* Whether the generation before might fare better. One that is a newer release's or another user's is not at
 * fault, and going back would lose its work; nor is it if this machine lacks memory, room or a GPU, or cannot
 * reach the bucket. */
static bool is_generations_fault(int error)
{
    return error != -ECANCELED && error != -EPERM && error != -EPROTO && error != -ENOMEM &&
           error != -ENOSPC && error != -EDQUOT && error != -EREMOTEIO && error != -ENODEV &&
           !(store_bucket_of(job.directory) && (error == -EACCES || error == -EINVAL));
}

/* The first node loads it for all. */
static int load_launch_state(struct reason *why)
{
    int error = job.layout->self == 0 ? launch_state_load(&job.base, why) : 0;
    if (error == 0 && job.layout->self == 0)
        pmi_server_tell_state();
    while (error == 0 && job.layout->self != 0 && !pmi_server_has_stages())
        error = handshake_wait();
    return error;
}

int restart_from_images(struct reason *why)
{
    static struct images images;
    const struct manifest *manifest = &images.manifest;
    images.manifest = job.base;
    int result = store_bucket_of(job.directory)
                     ? cache_download(job.directory, manifest, job.first_rank, job.end_rank, why)
                 : job.gathers || job.local_root[0] != '\0' ? gather(why)
                                                            : 0;
    if (result >= 0 &&
        (result = images_load(&images, job.directory, job.first_rank, job.end_rank, why)) == 0 &&
        (result = load_launch_state(why)) == 0 &&
        (result = check_files(manifest, &images.recipes, why)) == 0 &&
        (result = restart_make_processes(&images.recipes, why)) == 0 && (result = load_images(why)) == 0)
        result = await_turn(manifest, &images.recipes, why);
    if (result < 0) {
        if (is_generations_fault(result))
            tell_run(CHANNEL_DAMAGED, 0, NULL, 0);
        return fail(why, result, "cannot restart from checkpoint %u: %s", job.description.generation,
                    why->text);
    }
    job_files_start();
    feed_release(0);
    recipes_free(&images.recipes);
    return 0;
}

/* The log's tickets come through the loop, so this is done beside it. */
static struct {
    struct put_back files;
    ev_async has_ended;
    _Atomic bool is_over;
    int error;
    struct reason why;
} placing;

static void *place_files(void *unused)
{
    struct channel_changes changes = {0};
    struct applying applying = {job.directory, job.first_rank, false, .changes = &changes};
    placing.error = put_back_apply(&placing.files, &applying, notify, &placing.why);
    placing.is_over = true;
    ev_async_send(EV_DEFAULT_UC, &placing.has_ended);
    return unused;
}

static void on_placed(struct ev_loop *loop, ev_async *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
}

int restart_after_move(struct images *images, uint32_t attempt, struct reason *why)
{
    int error = images_load(images, job.directory, job.first_rank, job.end_rank, why);
    if (error < 0 || (error = launch_state_load(&images->manifest, why)) < 0)
        return error;
    feed_go_on_with(&images->recipes);
    placing.files = files_of(&images->manifest, &images->recipes);
    if ((error = load_images(why)) < 0 || (error = put_back_plan(&placing.files, why)) < 0)
        return error;
    job_files_arrive(attempt);
    ev_async_init(&placing.has_ended, on_placed);
    ev_async_start(EV_DEFAULT, &placing.has_ended);
    if ((error = thread_start_detached(place_files, NULL)) < 0)
        return fail(why, error, "cannot start a thread: %s", errno_text(error));
    while (error == 0 && !placing.is_over)
        error = handshake_wait();
    if (error < 0 || placing.error < 0)
        return error < 0 ? error : fail(why, placing.error, "%s", placing.why.text);
    put_back_free(&placing.files);
    feed_release(END_OF_MOVE);
    return 0;
}

int restart_from_beginning(struct reason *why)
{
    int result = job.files_flags & FILES_PUT_BACK ? check_files(NULL, NULL, why) : 0;
    if (result < 0 || (result = await_turn(NULL, NULL, why)) < 0)
        return fail(why, result, "cannot go back to the job's beginning: %s", why->text);
    job_files_start();
    return 0;
}
