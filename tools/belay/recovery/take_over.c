#include "tools/belay/recovery/take_over.h"

#include "ckptd/store/lock.h"
#include "ckptd/store/store.h"
#include "proto/base/clock.h"
#include "proto/base/environment.h"
#include "tools/belay/cli.h"
#include "tools/belay/options/options.h"
#include "tools/belay/query/detached.h"
#include "tools/belay/recovery/rollback.h"
#include "tools/belay/supervisor/commit.h"
#include "tools/belay/supervisor/detach.h"
#include "tools/belay/supervisor/directory.h"
#include "tools/belay/supervisor/heirs.h"

#include <string.h>
#include <unistd.h>

#define LOOK_EVERY SECOND

static uint32_t term;
static struct will *will;

bool take_over_is_wanted(void)
{
    return getenv(ENV_HEIR);
}

static void exit_unless_needed(const char *directory)
{
    struct detached_status status;
    uint64_t job = will ? will->job.id : 0;
    free(will);
    will = will_read(directory);
    if (!will || will->settled_term > term || (job != 0 && will->job.id != job) ||
        detached_read_status(directory, &status) < 0 || status.has_ended)
        exit(0);
}

static void await_silence(const char *directory)
{
    uint64_t pulse = lock_pulse(directory);
    for (int64_t silence = 0; exit_unless_needed(directory), silence < heirs_fence(will->lease_ms);) {
        clock_nap(LOOK_EVERY);
        uint64_t last = pulse;
        pulse = lock_pulse(directory);
        silence = pulse == last ? silence + LOOK_EVERY : 0;
    }
}

void take_over_await(struct launch *launch)
{
    char *directory;
    struct reason why;
    term = (uint32_t)strtoul(or_exit(getenv(ENV_HEIR)), &directory, 10);
    copy_text(launch->directory, sizeof(launch->directory), directory + (*directory == ':'));
    unsetenv(ENV_HEIR);
    do
        await_silence(launch->directory);
    while (directory_lock(launch, &why) < 0);
    if (lock_fence(heirs_fence(will->lease_ms), &why) < 0)
        exit(EXIT_NOT_STARTED);
    for (int64_t end = clock_now() + heirs_wait(will->lease_ms); clock_now() < end;)
        clock_nap(end - clock_now());
    term = UINT32_MAX; /* the last supervisor may have begun another start before its end */
    exit_unless_needed(launch->directory);
    struct host *hosts = (struct host *)(will + 1);
    launch->hosts = (struct hosts){hosts, will->host_count};
    launch->spares = (struct hosts){hosts + will->host_count, will->spare_count};
    launch->manifest.job = will->job;
    launch->site = will->site;
    copy_text(launch->manifest.settings.trace, PATH_MAX, will->trace);
    launch->recoveries = will->recoveries;
    launch->is_heir = launch->puts_back = true;
}

/* A user who has restarted from an older generation does not want the newer ones back. */
static int choose_generation(struct launch *launch, struct reason *why)
{
    int64_t newest = store_newest(launch->directory, why);
    if (newest < 0)
        return (int)newest;
    bool is_as_it_began = newest == will->newest_generation;
    launch->is_forced = will->is_forced && is_as_it_began;
    newest = is_as_it_began ? will->job.generation : newest;
    store_trust_only_own_files();
    int error = newest > 0 ? rollback_choose_generation(launch, 0, (uint32_t)newest + 1, why) : 0;
    launch->manifest.job.epoch = will->job.epoch + 1;
    return error;
}

int take_over_prepare(struct launch *launch)
{
    struct reason why, room;
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    const struct manifest *manifest = &launch->manifest;
    detach_redirect(launch, &why);
    if (detach_is_cancelled(launch))
        return complain(128 + SIGINT, "the job was cancelled");
    if (choose_generation(launch, &why) < 0)
        return complain(EXIT_NOT_STARTED, "%s", why.text);
    options_override(launch);
    if (launch->recoveries >= manifest->settings.restarts_max)
        return complain(1,
                        "job \"%s\": its supervisor is lost; the job has been rolled back %u times, and "
                        "--max-restarts allows no more",
                        manifest->job.name, launch->recoveries);
    launch->recoveries++;
    return complain(0,
                    "job \"%s\": its supervisor is lost, and pid %d on %s takes over; rolling the whole job "
                    "back to %s (%u of at most %u times)",
                    manifest->job.name, getpid(), host, generation_name(manifest->job.generation, &room),
                    launch->recoveries, manifest->settings.restarts_max);
}
