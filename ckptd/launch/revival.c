#include "ckptd/launch/revival.h"

#include "ckptd/launch/arrival.h"
#include "ckptd/launch/job.h"
#include "ckptd/launch/launch_state.h"
#include "ckptd/launch/ranks.h"
#include "ckptd/restore/feed.h"
#include "ckptd/restore/preflight.h"
#include "ckptd/restore/put_back.h"
#include "ckptd/store/local.h"
#include "ckptd/store/store.h"

#include <errno.h>
#include <poll.h>

#define PROGRESS_EVERY_MS 250

/* What one node cannot copy, another may; `belay run` judges the result. */
static int gather(const struct manifest *manifest)
{
    struct mirror mirror = {job.directory, manifest->job.generation, job.layout->start, &job.bytes_stored};
    struct reason why;
    if (local_gather(&mirror, manifest, &why) < 0)
        notify(why.text);
    return arrival_await_gathering();
}

static int load_images(const struct recipes *recipes, struct reason *why)
{
    int result = feed_init(recipes, why);
    if (result < 0)
        return result;
    ranks_start();
    if (ranks_are_ending())
        return -ECANCELED;
    if ((result = feed_start(why)) < 0)
        return result;
    for (struct feed_progress progress; (result = feed_wait(PROGRESS_EVERY_MS, &progress, why)) > 0;) {
        /* All that `belay run` can have to say now is that it has given up. */
        if (poll(&(struct pollfd){.fd = CHANNEL_FD, .events = POLLIN}, 1, 0) == 1)
            return -ECANCELED;
        tell_run(CHANNEL_LOADING, 0, &(struct channel_loading){progress.done, progress.total},
                 sizeof(struct channel_loading));
    }
    if (result < 0 && result != -ENOMEM && result != -EPERM)
        tell_run(CHANNEL_DAMAGED, 0, NULL, 0);
    return result;
}

int revival_run(struct reason *why)
{
    /* After a failure, threads may use these until the process ends. */
    static struct manifest manifest;
    static struct recipes recipes;
    recipes = (struct recipes){job.directory, &manifest, job.first_rank, .end_rank = job.end_rank};
    int result = store_read_manifest(job.directory, job.description.generation, &manifest, why);
    if (result == 0 && job.gathers)
        result = gather(&manifest);
    if (result == 0 && (result = launch_state_load(&manifest, why)) == 0 &&
        (result = recipes_load(&recipes, why)) == 0 && (result = restore_check(&recipes, why)) == 0 &&
        (result = load_images(&recipes, why)) == 0 && (result = arrival_await_order()) == CHANNEL_PUT_BACK &&
        (result = restore_put_back(&recipes, NULL, notify, why)) == 0)
        result = arrival_await_order();
    if (result < 0)
        return fail(why, result, "cannot restart from checkpoint %u: %s", job.description.generation,
                    why->text);
    feed_release();
    recipes_free(&recipes);
    manifest_free(&manifest);
    return 0;
}
