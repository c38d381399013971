#include "tools/belay/supervisor/interval.h"

#include "proto/base/clock.h"
#include "tools/belay/cli.h"
#include "tools/belay/format.h"
#include "tools/belay/supervisor/supervisor.h"

#include <math.h>

/* What is assumed, and then weighs as much as one failure that has been seen. */
#define NODE_MTBF_MS (365 * 86400e3)
#define JOB_MTBF_MAX_MS 86400e3 /* programs, file systems and schedulers fail too */
#define FIRST_MAX_MS 60e3       /* since that tells the cost */
#define COST_ASSUMED_MS 1e3
#define INTERVAL_MIN_MS 1e3
#define NEWS_FACTOR 1.5

static int64_t counted_until;
static double said_ms;

void interval_note_failure(void)
{
    start.launch->manifest.history.failures++;
}

void interval_begin(void)
{
    struct manifest *manifest = &start.launch->manifest;
    counted_until = clock_now();
    if (start.launch->recoveries > 0 ||
        (manifest->job.flags & JOB_RESTORED && !manifest->history.has_stopped))
        interval_note_failure();
}

void interval_note_checkpoint(const struct channel_cost *cost)
{
    struct job_history *history = &start.launch->manifest.history;
    int64_t now = clock_now();
    history->run_ms += (now - counted_until) / MILLISECOND;
    counted_until = now;
    history->has_stopped = cost->stops;
    if (!cost->stops)
        history->cost_ms = history->cost_ms == 0 ? cost->lost_ms : (history->cost_ms + cost->lost_ms) / 2;
}

/* Daly's refinement of Young's sqrt(2 cost mtbf): Future Generation Computer Systems 22 (2006), page 303. */
static double best_interval(double cost, double mtbf)
{
    double share = cost / (2 * mtbf);
    return share >= 1 ? mtbf : sqrt(2 * cost * mtbf) * (1 + sqrt(share) / 3 + share / 9) - cost;
}

void interval_choose(void)
{
    struct job_settings *settings = &start.launch->manifest.settings;
    const struct job_history *history = &start.launch->manifest.history;
    if (!settings->chooses_interval)
        return;
    double assumed = fmin(NODE_MTBF_MS / (double)nodes.count, JOB_MTBF_MAX_MS);
    double mtbf = settings->mtbf_ms > 0
                      ? (double)settings->mtbf_ms
                      : (assumed + (double)history->run_ms) / (double)(1 + history->failures);
    double chosen = fmax(history->cost_ms > 0 ? best_interval((double)history->cost_ms, mtbf)
                                              : fmin(best_interval(COST_ASSUMED_MS, mtbf), FIRST_MAX_MS),
                         INTERVAL_MIN_MS);
    settings->every_ms = (int64_t)fmin(chosen, MANIFEST_EVERY_MS_MAX);
    if (history->cost_ms == 0 || (chosen < said_ms * NEWS_FACTOR && chosen > said_ms / NEWS_FACTOR))
        return;
    said_ms = chosen;
    char every[16], between[16], basis[64] = "as given";
    if (settings->mtbf_ms == 0)
        snprintf(basis, sizeof(basis), history->failures == 0 ? "as assumed" : "after %ld so far",
                 history->failures);
    complain(0, "--every auto chooses %s: a checkpoint costs %ld ms, and failures come every %s, %s",
             format_seconds(lround(chosen / 1e3), every), history->cost_ms,
             format_seconds(lround(mtbf / 1e3), between), basis);
}
