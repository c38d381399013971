#include "tools/belay/recovery.h"

#include "ckptd/store/mirror.h"
#include "ckptd/store/store.h"
#include "ckptd/store/verify.h"
#include "proto/base/clock.h"
#include "proto/environment.h"
#include "tools/belay/cli.h"
#include "tools/belay/commit.h"
#include "tools/belay/spool.h"
#include "tools/belay/supervisor.h"
#include "tools/belay/terminal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int load_generation(struct launch *launch, uint32_t generation, struct reason *why)
{
    struct manifest *manifest = &launch->manifest;
    int error = store_read_manifest(launch->directory, generation, manifest, why);
    if (error == 0) {
        launch->gathers = manifest->copies_root[0] != '\0' && !mirror_is_whole(launch->directory, manifest);
        error = launch->gathers ? 0 : verify_files(launch->directory, manifest, why);
        manifest_free(manifest);
    }
    manifest->job.flags = JOB_RESTORED;
    manifest->job.epoch++;
    return error < 0 ? fail(why, error, "checkpoint %u cannot be used: %s", generation, why->text) : 0;
}

int recovery_choose_generation(struct launch *launch, uint32_t wanted, uint32_t limit, struct reason *why)
{
    uint32_t *generations;
    ssize_t count = store_list(launch->directory, &generations, why);
    int error = count < 0 ? (int)count
                : wanted  ? fail(why, -ENOENT, "%s has no checkpoint %u; `belay list` shows what it has",
                                 launch->directory, wanted)
                          : fail(why, -ENOENT, "%s holds no checkpoint before %u", launch->directory, limit);
    for (ssize_t i = count - 1; i >= 0 && error < 0; i--) {
        if (wanted != 0 ? generations[i] != wanted : generations[i] >= limit)
            continue;
        launch->older = wanted == 0 && i > 0 ? generations[i - 1] : 0;
        error = load_generation(launch, generations[i], why);
        /* One that is a newer release's or another user's is not damaged, and going back would lose its work.
         */
        if (error == -EPROTO || error == -EPERM)
            break;
        if (error < 0 && launch->older != 0)
            complain(0, "%s. Trying checkpoint %u.", why->text, launch->older);
    }
    free(generations);
    if (error == 0)
        store_sweep(launch->directory);
    return error;
}

/* The job keeps the settings that it has now. */
static int go_back(struct launch *launch, uint32_t limit, struct reason *why)
{
    struct manifest now = launch->manifest;
    store_trust_only_own_files();
    int error = recovery_choose_generation(launch, 0, limit, why);
    launch->manifest.settings = now.settings;
    launch->manifest.longest_commit_ms = now.longest_commit_ms;
    launch->manifest.job.epoch = now.job.epoch + 1;
    return error;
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
        return outcome->status == 0 && terminal_lost_output() ? 1 : outcome->status;
    if (outcome->status == EXIT_NOT_STARTED)
        return complain(outcome->status, "%s%s", outcome->why.text, more);
    if (job->generation == 0)
        return complain(outcome->status, "job \"%s\": %s%s", job->name, outcome->why.text, more);
    return complain(outcome->status,
                    "job \"%s\": %s%s. Checkpoint %u is in %s; `belay restart` goes on from there.",
                    job->name, outcome->why.text, more, job->generation, launch->directory);
}

/* Returns 0 with the launch ready for another start, or else the exit status. */
static int roll_back(struct launch *launch, struct outcome *outcome)
{
    struct manifest *manifest = &launch->manifest;
    struct reason text;
    fail(&text, 0, "; the job has been rolled back %u times, and --max-restarts allows no more",
         launch->recoveries);
    if (launch->recoveries >= manifest->settings.restarts_max)
        return report(launch, outcome, text.text);
    if (spool_has_overflowed())
        return report(launch, outcome,
                      "; too much has come on stdin since the checkpoint to roll the job back");
    launch->recoveries++;
    complain(0, "job \"%s\": %s; rolling the whole job back to %s (%u of at most %u times)",
             manifest->job.name, outcome->why.text, generation_name(manifest->job.generation, &text),
             launch->recoveries, manifest->settings.restarts_max);
    int signal = terminal_pause(outcome->safe_at);
    if (signal != 0)
        return (signal == SIGTERM || signal == SIGUSR1) && manifest->job.generation != 0 ? EXIT_STOPPED
                                                                                         : 128 + signal;
    replace_lost_hosts(launch);
    if (manifest->job.generation == 0)
        manifest->job.epoch++;
    else if (go_back(launch, manifest->job.generation + 1, &text) < 0)
        return complain(EXIT_NOT_STARTED, "%s", text.text);
    return 0;
}

int recovery_run(struct launch *launch)
{
    for (struct outcome outcome;;) {
        supervise(launch, &outcome);
        if (outcome.status == EXIT_NOT_STARTED && outcome.found_damage && launch->older != 0) {
            complain(0, "%s", outcome.why.text);
            complain(0, "Trying checkpoint %u.", launch->older);
            if (go_back(launch, launch->older + 1, &outcome.why) < 0)
                return report(launch, &outcome, "");
        } else if (!outcome.is_accident || launch->manifest.settings.recovery == RECOVERY_NONE) {
            return report(launch, &outcome, "");
        } else if ((outcome.status = roll_back(launch, &outcome)) != 0) {
            return outcome.status;
        }
    }
}
