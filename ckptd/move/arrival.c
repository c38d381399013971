#include "ckptd/move/arrival.h"

#include "ckptd/files/base/map.h"
#include "ckptd/handshake.h"
#include "ckptd/job.h"
#include "ckptd/move/move.h"
#include "ckptd/move/transfer.h"
#include "ckptd/ranks/journals.h"
#include "ckptd/ranks/table.h"
#include "ckptd/restore/feed.h"
#include "ckptd/restore/restart.h"
#include "ckptd/store/mirror.h"
#include "ckptd/store/sealed.h"
#include "ckptd/tree/offers.h"
#include "proto/base/futex.h"
#include "proto/base/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static struct recipes outline; /* which has only the trees */
static struct transfer_summary summary;
static ev_async news;

static _Atomic uint32_t has_trees, has_restorers, streams_ended, has_all;
static _Atomic bool has_met, has_switched;
static _Atomic int trouble; /* stored after `cause` */
static struct reason cause;

static void note_trouble(int error, const char *text)
{
    static atomic_flag is_noted = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&is_noted))
        trouble = fail(&cause, error, "%s", text);
    ev_async_send(EV_DEFAULT_UC, &news);
}

/* The streams, each on a thread of its own */

static bool take_trees(struct sealed *stream)
{
    outline = (struct recipes){.first_rank = job.first_rank, .end_rank = job.end_rank};
    outline.trees = must_allocate(job.end_rank - job.first_rank, sizeof(*outline.trees));
    for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++) {
        struct stored_tree *tree = &outline.trees[rank - job.first_rank];
        if (!sealed_read(stream, &tree->header, sizeof(tree->header)) ||
            tree->header.count - 1 >= TRANSFER_MEMBERS_MAX)
            return false;
        struct tree_member *members = must_allocate(tree->header.count, sizeof(*members));
        *tree = (struct stored_tree){tree->header, members, outline.count};
        if (!sealed_read(stream, members, tree->header.count * sizeof(*members)))
            return false;
        for (uint32_t i = 0; i < tree->header.count; i++)
            if (members[i].kind != MEMBER_ZOMBIE)
                ARRAY_ADD(outline.list, outline.count) = (struct recipe){.rank = rank};
    }
    has_trees = true;
    ev_async_send(EV_DEFAULT_UC, &news);
    return true;
}

static int read_block(void *stream, void *block, size_t length)
{
    return sealed_read(stream, block, length) ? 0 : -ECONNRESET;
}

static void take_files(struct sealed *stream)
{
    const struct node_files *files = &summary.files;
    bool is_wanted[ARRAY_LENGTH(files->parts)] = {false};
    if (!sealed_read(stream, &summary, sizeof(summary)) || files->count > ARRAY_LENGTH(files->parts))
        return;
    for (uint32_t i = 0; i < files->count; i++)
        is_wanted[i] = !mirror_has(job.directory, files->generation, &files->parts[i]);
    sealed_write(stream, is_wanted, files->count);
    sealed_flush(stream);
    struct mirror mirror = {job.directory, files->generation, job.layout->start, &job.bytes_stored};
    struct reason why;
    for (uint32_t i = 0; i < files->count; i++) {
        int error = is_wanted[i] ? mirror_take(&mirror, &files->parts[i], read_block, stream, &why) : 0;
        if (error < 0) {
            note_trouble(error, why.text);
            return;
        }
    }
    for (uint32_t ended; (ended = streams_ended) < outline.count;)
        futex_wait(&streams_ended, ended, FUTEX_FOREVER);
    has_all = true;
    ev_async_send(EV_DEFAULT_UC, &news);
    sealed_write(stream, "", 1);
    sealed_flush(stream);
}

/* If the restorer has gone, the reaper says how. */
static bool relay_record(struct sealed *stream, uint32_t index, struct image_record record)
{
    _Alignas(8) unsigned char backing[sizeof(struct image_backing) + PATH_MAX + 8];
    uint64_t payload = round_up(record.payload_bytes, 8);
    if (record.type == IMAGE_REGION) {
        if (payload > sizeof(backing) || !sealed_read(stream, backing, payload))
            return false;
        feed_put_region(index, &(struct recipe_entry){record, .payload = backing});
        return true;
    }
    feed_put(index, &record, sizeof(record));
    for (size_t step; (step = payload) > 0; payload -= step) {
        const void *bytes = sealed_borrow(stream, &step);
        if (!bytes)
            return false;
        feed_put(index, bytes, step);
    }
    return true;
}

static void relay_memory(struct sealed *stream, uint32_t index)
{
    while (!has_restorers)
        futex_wait(&has_restorers, false, FUTEX_FOREVER);
    struct image_record record = {0};
    while (index < outline.count && sealed_read(stream, &record, sizeof(record)) && record.type != IMAGE_END)
        if (!relay_record(stream, index, record))
            return;
    streams_ended += record.type == IMAGE_END;
    futex_wake(&streams_ended, 1);
}

static void serve(struct sealed *stream)
{
    uint32_t number;
    sealed_set_patience(stream, 0); /* `belay run` ends a move that has stalled */
    /* The old node knows if one breaks off, and why. */
    if (!sealed_read(stream, &number, sizeof(number)))
        return;
    if (number != TRANSFER_CONTROL)
        relay_memory(stream, number);
    else if (!has_trees && take_trees(stream))
        take_files(stream);
}

/* The main thread */

static void *show_life(void *unused)
{
    for (; !has_switched; clock_nap(job.layout->timeout_ms * MILLISECOND / LEASE_RENEWALS))
        tell_run_of_life();
    return unused;
}

static void on_news(struct ev_loop *loop, ev_async *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
}

static void on_daemon(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    struct control_message message;
    struct reason why;
    if (control_receive(job.daemon, &message, &why) < 0) {
        ev_io_stop(loop, watcher);
        note_trouble(-ECONNRESET, "its belayd has ended");
    } else if (message.error < 0) {
        note_trouble(message.error, message.text);
    } else if (message.type == CONTROL_REPLY && !atomic_exchange(&has_met, true)) {
        move_tell_step(0, MOVE_PLANNED);
    }
}

static int wait_once(struct reason *why)
{
    int error = trouble < 0 ? 0 : handshake_wait();
    return error == 0 && trouble < 0 ? fail(why, trouble, "%s", cause.text) : error;
}

static int take_memory(struct reason *why)
{
    int error = 0;
    while (error == 0 && !has_trees)
        error = wait_once(why);
    if (error < 0 || (error = restart_make_processes(&outline, why)) < 0)
        return error;
    futex_store_and_wake(&has_restorers, true);
    while (error == 0 && !has_all)
        error = wait_once(why);
    return error;
}

static int restore(struct reason *why)
{
    static struct images images;
    uint32_t attempt = summary.ledger.head.attempt;
    images.manifest = (struct manifest){job.description, .part_count = summary.files.count,
                                        summary.files.parts, .files = job.site->files};
    images.manifest.job.generation = summary.files.generation;
    job.description.generation = summary.ledger.head.generation;
    offers_hold(true);
    int error = daemon_link_take_up(&summary.ledger, why);
    if (error < 0 || (error = journals_renew(attempt, why)) < 0)
        return error;
    journals_show_daemon();
    for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++)
        ranks_tell_daemon(rank);
    error = restart_after_move(&images, attempt, why);
    while (error == 0 && !offers_are_complete())
        error = wait_once(why);
    return error;
}

int arrival_take_ranks(struct reason *why)
{
    static ev_io daemon;
    struct control_message meet;
    ev_async_init(&news, on_news);
    ev_async_start(EV_DEFAULT, &news);
    int error = sealed_listen(SERVICE_MOVE, serve, why);
    if (error < 0 || (error = thread_start_detached(show_life, NULL)) < 0)
        return error;
    tell_run(CHANNEL_READY, 0, &job.own_ports, sizeof(job.own_ports));
    control_init(&meet, CONTROL_MEET);
    tell_daemon(&meet);
    ev_io_init(&daemon, on_daemon, job.daemon, EV_READ);
    ev_io_start(EV_DEFAULT, &daemon);
    if ((error = take_memory(why)) < 0 || (error = restore(why)) < 0)
        return error;
    move_tell_step(0, MOVE_ARRIVED);
    while (error == 0 && !handshake_has_order())
        error = wait_once(why);
    ev_io_stop(EV_DEFAULT, &daemon);
    if (error < 0 || (error = handshake_take_order()) < 0 || (error = daemon_link_take_over(why)) < 0)
        return error;
    has_switched = true;
    offers_hold(false);
    move_tell_step(0, MOVE_SWITCHED);
    return 0;
}
