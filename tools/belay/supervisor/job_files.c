#include "tools/belay/supervisor/job_files.h"

#include "ckptd/files/log/directory.h"
#include "ckptd/files/put_back.h"
#include "ckptd/files/summary.h"
#include "ckptd/store/store.h"
#include "tools/belay/cli.h"

#include <stdlib.h>
#include <time.h>

#define FORCED_LINES_MAX 40

static struct {
    uint64_t last_ticket;
    struct barrier scratch_saved;
    struct channel_changes changes;
    struct map told; /* since every node sees the same objections */
} files;

/* The position of the oldest or newest generation. It is zero if that cannot be read, or has no logs. */
static struct undo_position position_at(const char *directory, bool is_newest)
{
    static struct manifest manifest;
    struct undo_position position = {0, 0};
    struct reason ignored;
    uint32_t *generations;
    ssize_t count = store_list(directory, &generations, &ignored);
    if (count > 0 &&
        store_read_manifest(directory, generations[is_newest ? count - 1 : 0], &manifest, &ignored) == 0) {
        position = (struct undo_position){manifest.files.start, manifest.files.epoch};
        manifest_free(&manifest);
    }
    free(generations);
    return position;
}

static void tell_of_force(const struct channel_frame *frame)
{
    size_t before = files.told.count;
    map_enter(&files.told, text_key(frame->body), 0);
    if (files.told.count > before && before < FORCED_LINES_MAX)
        complain(0, "--force: %s %s", frame->value ? "going on to" : "overruled:", frame->body);
    else if (files.told.count > before && before == FORCED_LINES_MAX)
        complain(0, "--force: and more");
}

static void tell_of_changes(const struct channel_changes *changes)
{
    struct reason text;
    if (summary_format(changes, start.launch->directory, &text))
        complain(0, "%s", text.text);
}

static void on_frame(struct node *node, const struct channel_frame *frame)
{
    if (frame->type == CHANNEL_TICKET) {
        files.last_ticket++;
        node_send(node, CHANNEL_TICKET, 0, &files.last_ticket, sizeof(files.last_ticket));
    } else if (frame->type == CHANNEL_SCRATCH_SAVED) {
        if (barrier_arrive(&files.scratch_saved, (uint32_t)frame->value))
            nodes_send(CHANNEL_SCRATCH_SAVED, frame->value, NULL, 0);
    } else if (frame->type == CHANNEL_FORCED) {
        tell_of_force(frame);
    } else if (frame->type == CHANNEL_CHANGES && frame->length == sizeof(files.changes) && frame->value) {
        tell_of_changes((const void *)frame->body);
    } else if (frame->type == CHANNEL_CHANGES && frame->length == sizeof(files.changes)) {
        summary_add(&files.changes, (const void *)frame->body);
    }
}

void job_files_begin(void)
{
    struct launch *launch = start.launch;
    nodes.on_frame[CHANNEL_TICKET] = nodes.on_frame[CHANNEL_SCRATCH_SAVED] = on_frame;
    nodes.on_frame[CHANNEL_CHANGES] = nodes.on_frame[CHANNEL_FORCED] = on_frame;
    map_clear(&files.told);
    files = (__typeof__(files)){0};
    struct log_name *logs = NULL;
    size_t count = launch->lock < 0 ? 0 : undo_list(launch->directory, &logs);
    /* Were a generation's logs removed, no others may pass for them. */
    uint32_t last = launch->lock < 0 ? 0 : position_at(launch->directory, true).start;
    launch->site.files.start = (uint32_t)max_u64(last, count > 0 ? logs[count - 1].position.start : 0) + 1;
    free(logs);
    /* With a bucket, other hosts may have logs that this one knows nothing of. */
    static uint32_t previous;
    if (store_bucket_of(launch->directory))
        previous = launch->site.files.start =
            (uint32_t)max_u64(max_u64(launch->site.files.start, previous + 1), (uint64_t)time(NULL));
    if (launch->first_start == 0 && !launch_puts_back(launch))
        launch->first_start = launch->site.files.start;
}

struct undo_position job_files_oldest(const struct launch *launch)
{
    return position_at(launch->directory, false);
}

void job_files_announce(void)
{
    const struct manifest *manifest = &start.launch->manifest;
    const struct job_site *site = &start.launch->site;
    char age[16];
    if (manifest->job.flags & JOB_RESTORED)
        complain(0, "job \"%s\" resumes from checkpoint %u, which is %s old%s%s", manifest->job.name,
                 manifest->job.generation, format_seconds(time(NULL) - manifest->created, age),
                 site->has_moved ? ", and now runs in " : "", site->has_moved ? site->files.home : "");
    if (generation_is_old(manifest))
        complain(
            0,
            "checkpoint %u is from Belay 0.2, which kept less: files that were appended to are cut back, and "
            "most other changes to files since are not undone",
            manifest->job.generation);
    tell_of_changes(&files.changes);
}

void job_files_prune(const struct launch *launch)
{
    if (!is_rehearsal())
        undo_prune(launch->directory, job_files_oldest(launch));
}

void job_files_end_attempt(void)
{
    if (!launch_records_from_start(start.launch) && start.launch->manifest.job.generation == 0)
        nodes_send(CHANNEL_FORGET_FILES, 0, NULL, 0);
}
