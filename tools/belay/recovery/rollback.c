#include "tools/belay/recovery/rollback.h"

#include "ckptd/bucket/bucket.h"
#include "ckptd/files/site.h"
#include "ckptd/store/mirror.h"
#include "ckptd/store/store.h"
#include "ckptd/store/verify.h"
#include "proto/base/clock.h"
#include "proto/base/environment.h"
#include "tools/belay/cli.h"
#include "tools/belay/query/job_directory.h"
#include "tools/belay/recovery/leases.h"
#include "tools/belay/recovery/replay.h"
#include "tools/belay/scheduler/preemption.h"
#include "tools/belay/supervisor/commit.h"
#include "tools/belay/supervisor/inquiries.h"
#include "tools/belay/supervisor/job_files.h"
#include "tools/belay/supervisor/migration.h"
#include "tools/belay/supervisor/pmi.h"
#include "tools/belay/supervisor/startup.h"
#include "tools/belay/supervisor/stdin.h"
#include "tools/belay/supervisor/supervisor.h"
#include "tools/belay/supervisor/terminal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const struct node *accuser, *accused;
static const struct node *silent; /* to us too, when it was accused. It may come back, and accuse in turn. */
static int pause_ended_by;

static int load_generation(uint32_t generation, void *context, struct reason *why)
{
    struct launch *launch = context;
    struct manifest *manifest = &launch->manifest;
    manifest_free(manifest);
    int error = store_read_manifest(launch->directory, generation, manifest, why);
    if (error == 0) {
        launch->gathers = manifest->copies_root[0] != '\0' && !mirror_is_whole(launch->directory, manifest);
        error = launch->gathers ? 0
                                : (store_bucket_of(launch->directory) ? bucket_check : verify_files)(
                                      launch->directory, manifest, why);
        site_find(launch->directory, manifest, &launch->site);
        char room[PATH_MAX];
        if (homes_translate(&launch->site.files.homes, manifest->settings.trace, room) == room)
            copy_text(manifest->settings.trace, PATH_MAX, room);
    }
    manifest->job.flags = JOB_RESTORED;
    manifest->job.epoch++;
    return error;
}

int rollback_find_generation(const char *directory, uint32_t wanted, uint32_t limit,
                             int (*try)(uint32_t generation, void *context, struct reason *why),
                             void *context, uint32_t *older, struct reason *why)
{
    uint32_t *generations;
    ssize_t count = store_list(directory, &generations, why);
    int error = count < 0 ? (int)count
                : wanted  ? fail(why, -ENOENT, "%s has no checkpoint %u; `belay list` shows what it has",
                                 directory, wanted)
                          : fail(why, -ENOENT, "%s holds no checkpoint before %u", directory, limit);
    for (ssize_t i = count - 1; i >= 0 && error < 0; i--) {
        if (wanted != 0 ? generations[i] != wanted : generations[i] >= limit)
            continue;
        *older = wanted == 0 && i > 0 ? generations[i - 1] : 0;
        if ((error = try(generations[i], context, why)) < 0)
            fail(why, error, "checkpoint %u cannot be used: %s", generations[i], why->text);
        /* One that is a newer release's or another user's is not damaged, nor is one in a bucket that does
         * not answer, and going back would lose its work.
         */
        if (error == -EPROTO || error == -EPERM || error == -EREMOTEIO)
            break;
        if (error < 0 && *older != 0)
            complain(0, "%s. Trying checkpoint %u.", why->text, *older);
    }
    free(generations);
    return error;
}

int rollback_choose_generation(struct launch *launch, uint32_t wanted, uint32_t limit, struct reason *why)
{
    int error = rollback_find_generation(launch->directory, wanted, limit, load_generation, launch,
                                         &launch->older, why);
    if (error == 0)
        store_sweep(launch->directory);
    return error;
}

/* The job keeps the settings that it has now. */
static int go_back(struct launch *launch, uint32_t limit, struct reason *why)
{
    struct manifest now = launch->manifest;
    store_trust_only_own_files();
    int error = rollback_choose_generation(launch, 0, limit, why);
    launch->manifest.settings = now.settings;
    launch->manifest.longest_commit_ms = now.longest_commit_ms;
    launch->manifest.job.epoch = now.job.epoch + 1;
    return error;
}

static void on_suspect(struct node *node, const struct channel_frame *frame)
{
    uint32_t index = (uint32_t)frame->value;
    if (index == node->index) {
        host_of(node)->is_lost = true;
    } else if (index < nodes.count) {
        host_of(accuser = node)->suspicions++;
        host_of(accused = nodes.placed[index])->suspicions++;
        silent = accused->silence > LEASE_RENEWALS / 2 ? accused : silent;
    }
}

/* Two nodes that cannot reach each other report each other. If no host is lost for certain, Belay drops the
 * silent one, or the one that has lost more links, or else the later. */
static void choose_host_to_drop(void)
{
    for (size_t i = 0; i < nodes.called_count; i++)
        if (host_of(&nodes.called[i])->is_lost)
            return;
    if (!accuser)
        return;
    struct host *one = host_of(accuser), *other = host_of(accused);
    bool is_worse = one->suspicions == other->suspicions ? one > other : one->suspicions > other->suspicions;
    (silent ? host_of(silent) : is_worse ? one : other)->is_lost = true;
}

/* Their leases may have lapsed through no fault of theirs. If not, the next start finds them down. */
static void keep_hosts_below_stalled_relays(void)
{
    for (const struct node *node = nodes.called; node < nodes_visitor(); node++)
        host_of(node)->is_lost &= !line_is_below_stall(node->line);
}

/* A spare takes a lost host's place and slots. With none left, the host is dropped, unless all are lost: then
 * the cause may be ours, and they are tried again. */
static void replace_lost_hosts(struct launch *launch)
{
    struct hosts *hosts = &launch->hosts, *spares = &launch->spares;
    size_t kept = 0, found = 0;
    for (size_t i = 0; i < hosts->count; i++)
        found += !hosts->list[i].is_lost;
    for (size_t i = 0; i < hosts->count; i++) {
        struct host host = hosts->list[i];
        if (host.is_lost && spares->count > 0) {
            complain(0, "%s takes the place of %s", spares->list[0].name, host.name);
            host = spares->list[0].has_slots
                       ? spares->list[0]
                       : (struct host){.slots = host.slots, .has_slots = host.has_slots};
            copy_text(host.name, sizeof(host.name), spares->list[0].name);
            spares->list++, spares->count--, found++;
        } else if (host.is_lost && found > 0) {
            complain(0, "going on without %s", host.name);
            continue;
        }
        host.is_lost = false;
        hosts->list[kept++] = host;
    }
    hosts->count = kept;
}

static int report(const struct launch *launch, const struct outcome *outcome, const char *more)
{
    const struct control_job *job = &launch->manifest.job;
    if (outcome->why.text[0] == '\0')
        return outcome->status;
    if (outcome->status == EXIT_NOT_STARTED)
        return complain(outcome->status, "%s%s", outcome->why.text, more);
    if (job->generation == 0)
        return complain(outcome->status, "job \"%s\": %s%s", job->name, outcome->why.text, more);
    return complain(
        outcome->status, "job \"%s\": %s%s. Checkpoint %u is in %s; `belay restart` goes on from there.",
        job->name, outcome->why.text, more, job->generation, job_directory_name(launch->directory));
}

static void on_signal_in_pause(int signal, enum signal_meaning meaning)
{
    pause_ended_by = meaning != SIGNAL_IS_PASSED ? signal : pause_ended_by;
}

static void on_pause_over(int events, void *is_over)
{
    (void)events;
    *(bool *)is_over = true;
}

/* Returns 0 at the deadline, or a signal that ends or pre-empts the job. */
static int pause_until(int64_t deadline)
{
    static bool is_over;
    is_over = false;
    terminal.on_signal = on_signal_in_pause;
    ev_now_update(main_loop);
    ev_once(main_loop, -1, 0, deadline > clock_now() ? (double)(deadline - clock_now()) / SECOND : 0,
            on_pause_over, &is_over);
    while (!is_over && pause_ended_by == 0)
        ev_run(main_loop, EVRUN_ONCE);
    return pause_ended_by;
}

/* Returns 0 with the launch ready for another start, or else the exit status. */
static int roll_back(struct launch *launch, struct outcome *outcome, int64_t safe_at)
{
    struct manifest *manifest = &launch->manifest;
    struct reason text;
    fail(&text, 0, "; the job has been rolled back %u times, and --max-restarts allows no more",
         launch->recoveries);
    if (launch->recoveries >= manifest->settings.restarts_max)
        return report(launch, outcome, text.text);
    if (stdin_has_overflowed())
        return report(launch, outcome,
                      "; too much has come on stdin since the checkpoint to roll the job back");
    launch->recoveries++;
    complain(0, "job \"%s\": %s; rolling the whole job back to %s (%u of at most %u times)",
             manifest->job.name, outcome->why.text, generation_name(manifest->job.generation, &text),
             launch->recoveries, manifest->settings.restarts_max);
    int signal = pause_until(safe_at);
    if (signal != 0)
        return (signal == SIGTERM || signal == SIGUSR1) && manifest->job.generation != 0 ? EXIT_STOPPED
                                                                                         : 128 + signal;
    replace_lost_hosts(launch);
    launch->puts_back = true;
    /* What was overruled once stays so, but the user has not seen what may have happened since. */
    launch->is_forced &= manifest->job.generation == launch->forced_generation;
    if (manifest->job.generation == 0)
        manifest->job.epoch++;
    else if (go_back(launch, manifest->job.generation + 1, &text) < 0)
        return complain(EXIT_NOT_STARTED, "%s", text.text);
    return 0;
}

/* Returns when none of that start's ranks can be alive, by clock_now(). */
static int64_t start_once(struct launch *launch)
{
    supervisor_begin(launch);
    startup_begin();
    commit_begin();
    job_files_begin();
    inquiries_begin();
    pmi_begin();
    migration_begin();
    stdin_begin();
    replay_begin();
    preemption_begin();
    leases_begin();
    accuser = accused = silent = NULL;
    nodes.on_frame[CHANNEL_SUSPECT] = on_suspect;

    supervisor_run();

    int64_t safe_at = leases_end();
    migration_end();
    preemption_end();
    replay_end();
    inquiries_end();
    commit_end();
    choose_host_to_drop();
    keep_hosts_below_stalled_relays();
    return safe_at;
}

/* At some sites the nodes cannot log in to each other. */
static void do_without_relays(struct launch *launch, const struct outcome *outcome)
{
    complain(0, "%s. Trying again, with every host started from this one.", outcome->why.text);
    launch->fan_out = JOB_NODES_MAX;
    for (size_t i = 0; i < launch->hosts.count; i++)
        launch->hosts.list[i].is_lost = false;
}

int rollback_run(struct launch *launch, bool *has_ended_itself)
{
    for (;;) {
        launch->forced_generation = launch->manifest.job.generation;
        int64_t safe_at = start_once(launch);
        struct outcome outcome = start.outcome;
        *has_ended_itself = !outcome.is_accident && outcome.status < EXIT_NOT_STARTED;
        if (outcome.status == EXIT_NOT_STARTED && outcome.found_damage && launch->older != 0) {
            complain(0, "%s", outcome.why.text);
            complain(0, "Trying checkpoint %u.", launch->older);
            if (go_back(launch, launch->older + 1, &outcome.why) < 0)
                return report(launch, &outcome, "");
        } else if (outcome.blames_relay) {
            do_without_relays(launch, &outcome);
        } else if (!outcome.is_accident || launch->manifest.settings.recovery == RECOVERY_NONE) {
            return report(launch, &outcome, "");
        } else if ((outcome.status = roll_back(launch, &outcome, safe_at)) != 0) {
            return outcome.status;
        }
    }
}
