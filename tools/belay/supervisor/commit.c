#include "tools/belay/supervisor/commit.h"

#include "ckptd/bucket/bucket.h"
#include "ckptd/files/log/format.h"
#include "ckptd/store/lock.h"
#include "ckptd/store/mirror.h"
#include "ckptd/store/store.h"
#include "proto/base/clock.h"
#include "tools/belay/cli.h"
#include "tools/belay/supervisor/detach.h"
#include "tools/belay/supervisor/directory.h"
#include "tools/belay/supervisor/interval.h"
#include "tools/belay/supervisor/job_files.h"
#include "tools/belay/supervisor/parts.h"
#include "tools/belay/supervisor/schedule.h"
#include "tools/belay/supervisor/stdin.h"
#include "tools/belay/supervisor/supervisor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* A node asks for an attempt only once it has cleared the last away. */
static struct {
    uint32_t number;
    struct barrier asked, stored;
    uint32_t generation;
    bool is_over, is_committed, lacks_parity;
    int64_t began;
    struct channel_cost cost;
    struct rank_ties ties;
    struct manifest_part *parts;
    size_t part_count;
} attempt;

static uint32_t busy_nodes;
static bool is_held, is_waiting;
static uint32_t in_doubt; /* a generation that has failed, and that a bucket may have all the same; or 0 */

bool commit_is_busy(void)
{
    return busy_nodes > 0;
}

const char *generation_name(uint32_t generation, struct reason *room)
{
    fail(room, 0, "checkpoint %u", generation);
    return generation == 0 ? "the beginning" : room->text;
}

static void sweep(void)
{
    if (start.launch->lock >= 0)
        store_sweep(start.launch->directory);
}

static void prepare_generation(void)
{
    struct launch *launch = start.launch;
    struct channel_answer answer = {0};
    if ((is_waiting = is_held))
        return;
    if (launch->lock < 0)
        answer.result = directory_claim(launch, &answer.why);
    if (answer.result == 0 && in_doubt != 0)
        answer.result = bucket_withdraw(launch->directory, in_doubt, &answer.why);
    if (answer.result == 0) {
        in_doubt = 0;
        sweep();
        answer.result = store_begin(launch->directory, &answer.why);
    }
    attempt.generation = answer.result > 0 ? (uint32_t)answer.result : 0;
    answer.lock_token = lock_token();
    nodes_send(CHANNEL_PREPARED, (int)attempt.number, &answer, sizeof(answer));
}

void commit_hold(bool holds)
{
    is_held = holds;
    if (is_waiting && !attempt.is_over)
        prepare_generation();
}

static int compare_parts(const void *left, const void *right)
{
    return strverscmp(((const struct manifest_part *)left)->name,
                      ((const struct manifest_part *)right)->name);
}

/* After a move, or a restart on other hosts, several nodes may need one pack. Returns how many are left. */
static size_t merge_parts(struct manifest_part *parts, size_t count)
{
    size_t kept = 0;
    qsort(parts, count, sizeof(*parts), compare_parts);
    for (size_t i = 0; i < count; i++) {
        if (kept == 0 || compare_parts(&parts[i], &parts[kept - 1]) != 0) {
            parts[kept++] = parts[i];
            continue;
        }
        struct manifest_part *merged = &parts[kept - 1];
        merged->used_bytes += parts[i].used_bytes;
        merged->first_rank = (uint32_t)min_u64(merged->first_rank, parts[i].first_rank);
        merged->end_rank = (uint32_t)max_u64(merged->end_rank, parts[i].end_rank);
    }
    return kept;
}

static int commit(const char *directory, const struct manifest *manifest, struct reason *why)
{
    int error = detach_sync_output(start.launch, why);
    if (error == 0 && store_bucket_of(directory))
        error = bucket_commit(directory, manifest, why);
    error = error < 0 ? error : store_commit(directory, manifest, why);
    in_doubt = error < 0 && store_bucket_of(directory) ? manifest->job.generation : 0;
    return error;
}

static void send_manifest(const struct manifest *manifest)
{
    struct bytes body = {0};
    struct undo_position oldest = job_files_oldest(start.launch);
    char *text = or_exit(manifest_format(manifest));
    bytes_append(&body, &oldest, sizeof(oldest));
    bytes_append(&body, text, strlen(text));
    nodes_send(CHANNEL_MANIFEST, 0, body.data, body.end);
    free(text);
    free(body.data);
}

static void commit_generation(void)
{
    struct launch *launch = start.launch;
    int64_t *longest = &launch->manifest.longest_commit_ms,
            took = (clock_now() - attempt.began) / MILLISECOND + 1;
    *longest = took > *longest ? took : *longest;
    interval_note_checkpoint(&attempt.cost);
    struct manifest manifest = launch->manifest;
    manifest.job.generation = attempt.generation;
    manifest.created = time(NULL);
    copy_text(manifest.copies_root, sizeof(manifest.copies_root), launch->local_root);
    manifest.start = nodes.start;
    manifest.files = launch->site.files;
    manifest.files.epoch = epoch_of_attempt(attempt.number);
    manifest.ties = attempt.ties;
    manifest.part_count = merge_parts(manifest.parts = attempt.parts, attempt.part_count);
    terminal_settle(); /* a restart would not print again what came before the checkpoint */
    struct channel_answer answer = {0};
    answer.result = lock_is_lost() ? fail(&answer.why, -EBUSY, "another job has taken %s", launch->directory)
                                   : commit(launch->directory, &manifest, &answer.why);
    if ((attempt.is_committed = answer.result == 0)) {
        manifest_free(&launch->manifest);
        launch->manifest = manifest;
        attempt.parts = NULL;
        attempt.part_count = 0;
        parts_send(launch, NULL);
        store_prune(launch->directory, launch->manifest.settings.keep);
        job_files_prune(launch);
        stdin_on_commit();
        if (store_bucket_of(launch->directory))
            send_manifest(&manifest);
    }
    if (attempt.is_committed && store_bucket_of(launch->directory))
        bucket_prune(launch->directory, launch->manifest.settings.keep);
    nodes_send(CHANNEL_COMMITTED, (int)attempt.number, &answer, sizeof(answer));
}

static void on_prepare(struct node *node, const struct channel_frame *frame)
{
    (void)node;
    start.has_started_up = true;
    busy_nodes++;
    schedule_hold();
    if ((uint32_t)frame->value > attempt.number) {
        attempt.number = (uint32_t)frame->value;
        free(attempt.parts);
        attempt.parts = NULL;
        attempt.part_count = 0;
        attempt.cost = (struct channel_cost){0};
        attempt.ties = (struct rank_ties){0};
        attempt.is_over = attempt.is_committed = attempt.lacks_parity = is_waiting = false;
        attempt.began = clock_now();
    }
    if (barrier_arrive(&attempt.asked, (uint32_t)frame->value))
        prepare_generation();
}

static void on_ties(struct node *node, const struct channel_frame *frame)
{
    (void)node;
    uint32_t size = start.launch->manifest.job.size;
    size_t count = (uint32_t)frame->value == attempt.number ? frame->length / sizeof(struct channel_tie) : 0;
    for (const struct channel_tie *tie = (const void *)frame->body; count > 0; count--, tie++) {
        if (tie->process < size)
            ties_add(&attempt.ties, tie->rank, tie->process + 1);
        else if (tie->process - size < JOB_GUESTS_MAX)
            attempt.ties.spawned_in[tie->process - size] = tie->rank + 1;
    }
}

static void on_cost(struct node *node, const struct channel_frame *frame)
{
    (void)node;
    const struct channel_cost *cost = (const void *)frame->body;
    if ((uint32_t)frame->value != attempt.number || frame->length != sizeof(*cost))
        return;
    attempt.lacks_parity |= cost->lacks_parity;
    if (cost->lost_ms > attempt.cost.lost_ms)
        attempt.cost = *cost;
}

static void on_stored(struct node *node, const struct channel_frame *frame)
{
    if ((uint32_t)frame->value != attempt.number)
        return;
    const struct layout_node *place = &nodes.layout->nodes[node->index];
    for (size_t i = 0; i < frame->length / sizeof(*attempt.parts); i++) {
        struct manifest_part *part = &ARRAY_ADD(attempt.parts, attempt.part_count);
        *part = ((const struct manifest_part *)frame->body)[i];
        part->first_rank = place->first_rank;
        part->end_rank = place->first_rank + place->rank_count;
    }
    if (!barrier_arrive(&attempt.stored, attempt.number) || attempt.is_over || start.is_closed)
        return;
    if (attempt.lacks_parity)
        nodes_send(CHANNEL_FLUSH_FIRST, (int)attempt.number, NULL, 0);
    else
        commit_generation();
    attempt.lacks_parity = false;
}

static void on_ended(struct node *node, const struct channel_frame *frame)
{
    (void)node;
    /* That node's ranks have gone on, perhaps before the others were captured. */
    attempt.is_over |= (uint32_t)frame->value == attempt.number;
    if (--busy_nodes > 0)
        return;
    sweep();
    job_files_end_attempt();
    schedule_next(attempt.is_committed);
}

enum copies_verdict commit_judge_copies(void)
{
    const struct launch *launch = start.launch;
    if (launch->local_root[0] == '\0')
        return COPIES_UNKNOWN;
    return launch->manifest.start != nodes.start || mirror_is_whole(launch->directory, &launch->manifest)
               ? COPIES_SPARE
               : COPIES_NEEDED;
}

void commit_begin(void)
{
    attempt.number = busy_nodes = 0;
    attempt.asked = attempt.stored = (struct barrier){0};
    is_held = is_waiting = false;
    schedule_begin();
    nodes.on_frame[CHANNEL_PREPARE] = on_prepare;
    nodes.on_frame[CHANNEL_TIES] = on_ties;
    nodes.on_frame[CHANNEL_COST] = on_cost;
    nodes.on_frame[CHANNEL_STORED] = on_stored;
    nodes.on_frame[CHANNEL_ENDED] = on_ended;
}

void commit_end(void)
{
    schedule_end();
    sweep();
}
