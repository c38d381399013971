#include "ckptd/files/watch/job_files.h"

#include "ckptd/files/base/map.h"
#include "ckptd/files/log/directory.h"
#include "ckptd/files/record/recorder.h"
#include "ckptd/files/record/scratch_paths.h"
#include "ckptd/files/watch/board.h"
#include "ckptd/files/watch/transcript.h"
#include "ckptd/job.h"
#include "ckptd/ranks/exit_status.h"
#include "proto/base/clock.h"
#include "proto/base/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define TICK_EVERY (100 * MILLISECOND)

/* What other threads wait for the main one to do. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    uint64_t tickets_asked, tickets_given, ticket;
    struct reason failure;
    bool has_ended_job;
} errand = {PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static _Atomic bool is_closed;
static _Atomic uint32_t attempt_under_way;
static uint32_t epoch;
static ev_async failed;

/* Any ticket will do that was given out after it was asked for. */
static uint64_t take_ticket(void)
{
    pthread_mutex_lock(&errand.mutex);
    uint64_t turn = ++errand.tickets_asked;
    pthread_mutex_unlock(&errand.mutex);
    tell_run(CHANNEL_TICKET, 0, NULL, 0);
    pthread_mutex_lock(&errand.mutex);
    while (errand.tickets_given < turn && !is_closed)
        pthread_cond_wait(&errand.changed, &errand.mutex);
    uint64_t ticket = errand.tickets_given < turn ? 0 : errand.ticket;
    pthread_mutex_unlock(&errand.mutex);
    return ticket;
}

static void on_ticket(const struct channel_frame *frame)
{
    pthread_mutex_lock(&errand.mutex);
    memcpy(&errand.ticket, frame->body, min_u64(frame->length, sizeof(errand.ticket)));
    errand.tickets_given++;
    pthread_cond_broadcast(&errand.changed);
    pthread_mutex_unlock(&errand.mutex);
}

void job_files_end_job(const struct reason *why)
{
    pthread_mutex_lock(&errand.mutex);
    errand.failure = errand.failure.text[0] == '\0' ? *why : errand.failure;
    ev_async_send(EV_DEFAULT, &failed);
    while (!errand.has_ended_job && !is_closed)
        pthread_cond_wait(&errand.changed, &errand.mutex);
    pthread_mutex_unlock(&errand.mutex);
}

static void on_failed(struct ev_loop *loop, ev_async *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
    ranks_end(SIGKILL, 1, SCOPE_NODE, errand.failure.text);
    pthread_mutex_lock(&errand.mutex);
    errand.has_ended_job = true;
    pthread_cond_broadcast(&errand.changed);
    pthread_mutex_unlock(&errand.mutex);
}

int job_files_open(struct reason *why)
{
    ev_async_init(&failed, on_failed);
    ev_async_start(EV_DEFAULT, &failed);
    int error = board_open(why);
    if (error < 0)
        return error;
    bool is_logged = job.description.flags & JOB_LOGGED;
    board_set(WATCH_READS, is_logged);
    recorder_init(&(struct recorder_setup){
        {job.directory, job.site->files.home, &job.site->files.homes, job.description.id},
        {.position.start = job.site->files.start,
         .first_rank = job.first_rank,
         .end_rank = job.end_rank,
         .job_size = job.description.size,
         .base = job.description.generation},
        board_get(),
        job.layout->node_count > 1 ? take_ticket : NULL,
        is_logged,
    });
    return 0;
}

static void *tick(void *unused)
{
    for (; !is_closed; clock_nap(TICK_EVERY))
        recorder_tick();
    return unused;
}

static void begin_epoch(uint32_t number)
{
    if (epoch == 0)
        thread_start_detached(tick, NULL); /* without it, files only stay active */
    recorder_begin(epoch = number);
    board_set(WATCH_CHANGES, true);
}

void job_files_start(void)
{
    if (job.files_flags & FILES_RECORDED)
        begin_epoch(FIRST_EPOCH);
    if (job_is_restored())
        transcript_begin();
}

void job_files_arrive(uint32_t attempt)
{
    begin_epoch(epoch_of_attempt(attempt) + 1);
}

void job_files_give_up(void)
{
    pthread_mutex_lock(&errand.mutex);
    is_closed = true;
    pthread_cond_broadcast(&errand.changed);
    pthread_mutex_unlock(&errand.mutex);
}

void job_files_close(void)
{
    job_files_give_up();
    recorder_freeze(false);
    recorder_stop();
    recorder_flush(&(struct reason){""}); /* or the log reads as that of a node that died */
}

bool job_files_are_closed(void)
{
    return is_closed;
}

bool job_files_are_being_saved(void)
{
    return attempt_under_way != 0;
}

int job_files_cut(uint32_t attempt, bool leaves, struct reason *why)
{
    /* Later, each file is looked at when it goes quiet, and that flushes it. */
    bool is_first = !(board_get()->interests & WATCH_CHANGES);
    attempt_under_way = attempt;
    recorder_freeze(true);
    begin_epoch(epoch_of_attempt(attempt));
    transcript_begin();
    return is_first && (leaves || job.layout->node_count > 1) ? recorder_sync_files(true, why) : 0;
}

/* Calls `visit` for the named files that ranks have open, or with FILE_UNNAMED for the others. */
static int visit_open_files(const struct deposit *deposit, uint32_t kind,
                            int (*visit)(const struct prologue_entry *entry, void *context), void *context)
{
    struct prologue_entry entry;
    int error = 0;
    for (uint32_t i = 0; i < deposit->sink_count; i++)
        for (uint64_t cursor = 0; error == 0 && prologue_next(&deposit->sinks[i].prologue, &cursor, &entry);)
            error = entry.record.type == IMAGE_FILE && (entry.record.flags & FILE_UNNAMED) == kind
                        ? visit(&entry, context)
                        : 0;
    return error;
}

struct open_files {
    char **paths;
    size_t count;
    bool has_hooks; /* the ranks' library does */
    struct finder finder;
    struct reason *why;
};

static int list_file(const struct prologue_entry *entry, void *context)
{
    struct open_files *open = context;
    open->has_hooks |= entry->record.flags & FILE_MOVABLE;
    ARRAY_ADD(open->paths, open->count) = (char *)entry->path;
    return 0;
}

static int note_if_mapped(const struct prologue_entry *entry, void *context)
{
    struct open_files *open = context;
    return entry->record.flags & FILE_MAPPED ? recorder_note_mapped(&open->finder, entry->path, open->why)
                                             : 0;
}

/* It would come back without that name, and what the rank then wrote would never get there. */
static int refuse_if_linked(const struct prologue_entry *entry, void *why)
{
    return entry->record.flags & FILE_LINKED &&
                   !undo_holds_all_links(job_places.directory, entry->file.device, entry->file.inode)
               ? fail(why, -ENOTSUP,
                      "a rank has %s open for writing, which cannot be saved: it has lost that name, and has "
                      "a hard link in another directory",
                      entry->path)
               : 0;
}

int job_files_save(struct deposit *deposit, struct reason *why)
{
    struct open_files open = {.why = why};
    struct scratch_path *paths;
    uint32_t attempt = attempt_under_way;
    int error = visit_open_files(deposit, FILE_UNNAMED, refuse_if_linked, why);
    if (error < 0)
        return error;
    visit_open_files(deposit, 0, list_file, &open);
    size_t count = scratch_list(open.paths, open.count, &paths);
    error = deposit_store_scratch(deposit, paths, count, host_identity(), why);
    if (error == 0 && (error = visit_open_files(deposit, 0, note_if_mapped, &open)) == 0) {
        recorder_forget_unmapped();
        /* Nodes share files, and may share a machine. */
        tell_run(CHANNEL_SCRATCH_SAVED, (int)attempt, NULL, 0);
    }
    if (error == 0 && !open.has_hooks && !board_desk(job.first_rank)->is_filtered)
        error = recorder_note_gap("run the library of Belay 0.2 where there is no seccomp listener", why);
    while (count > 0)
        free(paths[--count].path);
    free(paths);
    free(open.paths);
    return error;
}

int job_files_secure(struct reason *why)
{
    int error = recorder_flush(why);
    return error < 0 ? error : recorder_sync_files(false, why);
}

void job_files_thaw(void)
{
    recorder_freeze(false);
}

void job_files_end_attempt(void)
{
    attempt_under_way = 0;
}

/* The first checkpoint has failed, so there is nothing to go back to. */
static void forget(void)
{
    char path[PATH_MAX];
    board_set(WATCH_CHANGES, false);
    recorder_abandon();
    undo_prune(job.directory, (struct undo_position){job.site->files.start, epoch + 1});
    snprintf(path, sizeof(path), "%s/" UNDO_DIRECTORY, job.directory);
    rmdir(path);
}

static void *flush(void *round)
{
    struct reason why;
    if (recorder_flush(&why) < 0)
        job_files_end_job(&why);
    tell_run(CHANNEL_FLUSH_FILES, (int)(intptr_t)round, NULL, 0);
    return NULL;
}

void job_files_on_run(const struct channel_frame *frame)
{
    if (frame->type == CHANNEL_TICKET)
        on_ticket(frame);
    else if (frame->type == CHANNEL_SCRATCH_SAVED && (uint32_t)frame->value == attempt_under_way)
        recorder_freeze(false);
    else if (frame->type == CHANNEL_FORGET_FILES)
        forget();
    else if (frame->type == CHANNEL_FLUSH_FILES &&
             thread_start_detached(flush, (void *)(intptr_t)frame->value) < 0)
        ranks_end_by_accident(SIGKILL, 1, SCOPE_NODE, "belay-ckptd cannot start a thread");
}
