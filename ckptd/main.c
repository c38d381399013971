/* belay-ckptd: one for each job and node, started by `belay run`. It is the ranks' parent, serves their PMI
 * and stdio, and stores their images. */
#include "ckptd/bucket/cache.h"
#include "ckptd/bucket/request.h"
#include "ckptd/daemon_link.h"
#include "ckptd/files/log/directory.h"
#include "ckptd/files/watch/board.h"
#include "ckptd/files/watch/desks.h"
#include "ckptd/files/watch/job_files.h"
#include "ckptd/handshake.h"
#include "ckptd/job.h"
#include "ckptd/move/arrival.h"
#include "ckptd/move/move.h"
#include "ckptd/queries.h"
#include "ckptd/ranks/environment.h"
#include "ckptd/ranks/exit_status.h"
#include "ckptd/ranks/journals.h"
#include "ckptd/ranks/kill_switch.h"
#include "ckptd/ranks/reaper.h"
#include "ckptd/ranks/spawn.h"
#include "ckptd/ranks/spawned.h"
#include "ckptd/ranks/table.h"
#include "ckptd/replay/replay.h"
#include "ckptd/restore/restart.h"
#include "ckptd/save/checkpoint.h"
#include "ckptd/save/memory_check.h"
#include "ckptd/save/outlook.h"
#include "ckptd/save/requests.h"
#include "ckptd/save/unsavable_warning.h"
#include "ckptd/store/local_copies.h"
#include "ckptd/store/store.h"
#include "ckptd/streams/output_files.h"
#include "ckptd/streams/pmi_server.h"
#include "ckptd/streams/stdin.h"
#include "ckptd/streams/stdout.h"
#include "ckptd/tree/callers.h"
#include "ckptd/tree/exposure.h"
#include "proto/base/io.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_done; /* as `belay run` has been told */

static int open_cache(struct reason *why)
{
    if (s3_prepare(why) < 0) /* before the ranks' settings can replace the credentials */
        return fail(why, -EINVAL, "cannot use the bucket: %s", why->text);
    undo_prune(job.directory, (struct undo_position){job.first_start, 0});
    return cache_claim(job.directory, job.start, true, why);
}

static int prepare(struct reason *why)
{
    if (install_root(job.root, sizeof(job.root), 3) < 0)
        return fail_errno(why, "belay-ckptd cannot find its own file");
    int error = handshake_learn_job(why);
    if (error < 0)
        return error;
    if (kill_switch_open() < 0)
        return fail_errno(why, "belay-ckptd cannot make a pipe");
    pmi_server_init();
    if ((error = daemon_link_open(why)) < 0)
        return error;
    if (store_bucket_of(job.directory) && (error = open_cache(why)) < 0)
        return error;
    environment_take_settings();
    if ((error = checkpoint_init(why)) < 0 || (error = journals_open(memory_left_on_node(), why)) < 0 ||
        (error = job_files_open(why)) < 0 || (error = desks_open(why)) < 0 ||
        (error = callers_listen(why)) < 0)
        return error;
    if (job.arrives)
        error = arrival_take_ranks(why);
    else if (job_is_restored())
        error = restart_from_images(why);
    else if ((error = environment_check(why)) == 0 && (error = output_files_make(why)) == 0)
        error = restart_from_beginning(why);
    if (error < 0)
        return error;
    reaper_start(replay_on_exit);
    if (!job_is_restored())
        spawn_all();
    stdin_start();
    return 0;
}

static void terminate(int signal, enum channel_scope scope)
{
    struct reason why;
    fail(&why, 0, "the job was ended by signal %d (%s)", signal, strsignal(signal));
    ranks_end(ranks_are_ending() ? SIGKILL : signal, 128 + signal, scope, why.text);
}

static void close_now(void)
{
    job.is_closed = true;
    checkpoint_give_up();
}

static void take_frame(struct channel_frame *frame)
{
    switch (frame->type) {
    case CHANNEL_RELAY:
    case CHANNEL_SETUP:
    case CHANNEL_START:
    case CHANNEL_GATHERED:
    case CHANNEL_PUT_BACK:
    case CHANNEL_GO:
        handshake_on_run(frame);
        break;
    case CHANNEL_SURVEY:
    case CHANNEL_DOUBTS:
        restart_on_run(frame);
        break;
    case CHANNEL_HOLD_OUTPUT:
        stdout_hold(frame->value);
        break;
    case CHANNEL_INPUT:
        stdin_add(frame->body, frame->length);
        break;
    case CHANNEL_INPUT_REWIND:
        stdin_on_rewound();
        break;
    case CHANNEL_REPLAY:
        replay_on_run(frame);
        break;
    case CHANNEL_TICKET:
    case CHANNEL_SCRATCH_SAVED:
    case CHANNEL_FORGET_FILES:
    case CHANNEL_FLUSH_FILES:
        job_files_on_run(frame);
        break;
    case CHANNEL_SIGNAL:
        ranks_signal(frame->value);
        break;
    case CHANNEL_TERMINATE:
        terminate(frame->value, SCOPE_JOB);
        break;
    case CHANNEL_FOLLOW:
        ranks_follow(SIGTERM);
        break;
    case CHANNEL_CLOSE:
        job.copies = (enum copies_verdict)frame->value;
        if (move_has_left())
            job.is_closed = true; /* its last checkpoint may still be on the way to the directory */
        else
            close_now();
        break;
    case CHANNEL_BARRIER:
    case CHANNEL_KEYS:
    case CHANNEL_PAGES:
    case CHANNEL_STAGES:
    case CHANNEL_NEVER_JOINED:
        pmi_server_on_run(frame);
        break;
    case CHANNEL_MOVE_PLAN:
    case CHANNEL_MOVE_BEGIN:
    case CHANNEL_MOVE_LEAVE:
    case CHANNEL_MOVE_SWITCH:
    case CHANNEL_MOVE_OFF:
        move_on_run(frame);
        break;
    case CHANNEL_INQUIRY:
    case CHANNEL_FINDINGS:
        queries_on_run(frame);
        break;
    default:
        checkpoint_on_run(frame);
    }
}

static void on_run(struct channel_frame *frame)
{
    if (frame) {
        take_frame(frame);
        return;
    }
    ranks_follow(SIGKILL);
    job_files_give_up();
    close_now();
}

static void end_for_loss(uint32_t node, enum channel_scope scope, const char *text)
{
    if (node != NO_NODE)
        tell_run(CHANNEL_SUSPECT, (int)node, NULL, 0);
    tell_run(CHANNEL_ENDING, true, NULL, 0);
    ranks_end_by_accident(SIGKILL, 1, scope, text);
    close_now();
}

static ev_io daemon_watcher;

static void stop_listening(void)
{
    ev_io_stop(EV_DEFAULT, &daemon_watcher);
}

static void on_daemon_back(void)
{
    ev_io_set(&daemon_watcher, job.daemon, EV_READ);
    ev_io_start(EV_DEFAULT, &daemon_watcher);
    journals_show_daemon();
    for (uint32_t rank = job.first_rank; rank < job.end_rank; rank++)
        ranks_tell_daemon(rank);
    outlook_tell_daemon();
    requests_ask_again();
}

static void on_daemon_lost(const char *text)
{
    end_for_loss(job.layout->self, SCOPE_NODE, text);
}

static void on_move_lost(const char *text)
{
    end_for_loss(NO_NODE, SCOPE_NODE, text);
}

static void on_daemon(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    struct control_message message;
    struct reason why;
    if (control_receive(job.daemon, &message, &why) < 0) {
        ev_io_stop(loop, watcher);
        move_forget_daemon();
        checkpoint_forget_daemon();
        if (job.is_closed || move_has_left())
            close_fd(&job.daemon);
        else
            daemon_link_renew(on_daemon_back, on_daemon_lost);
        return;
    }
    if (message.type == CONTROL_REPLY)
        move_on_reply(&message);
    else if (message.type == CONTROL_JOB_FAILED && !move_has_left())
        end_for_loss(message.error == -EHOSTUNREACH ? message.rank : NO_NODE, SCOPE_JOB, message.text);
    else if (message.type == CONTROL_INQUIRY)
        queries_on_daemon(&message);
    else
        checkpoint_on_daemon(&message);
    control_close_fds(&message);
}

static void on_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    (void)loop;
    (void)events;
    if (is_preemption_signal(watcher->signum)) {
        exposure_note_signal(watcher->signum);
        tell_run(CHANNEL_PREEMPTED, watcher->signum, NULL, 0);
    } else if (!ranks_are_ending()) {
        terminate(watcher->signum, SCOPE_NODE);
    }
}

static void before_waiting(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    (void)watcher;
    (void)events;
    if (ranks_group() != 0 || replay_is_unsettled() || checkpoint_is_busy() || spawned_are_at_work())
        return;
    if (!is_done) {
        struct reason why;
        if (exposure_check(&why) < 0)
            exit_status_note(128 + SIGTERM, why.text);
        ranks_sweep();
        job_files_close();
        stdout_flush();
        tell_run(CHANNEL_DONE, 0, NULL, 0);
    }
    is_done = true;
    if (job.is_closed)
        ev_break(loop, EVBREAK_ALL);
}

static void hold_preemption(int how)
{
    sigset_t signals;
    sigprocmask(how, preemption_signals(&signals), NULL);
}

static void serve(void)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGTERM, SIGUSR1};
    static ev_signal signal_watchers[ARRAY_LENGTH(signals)];
    static ev_prepare end_watcher;
    unsavable_warning_start();
    for (size_t i = 0; i < ARRAY_LENGTH(signals); i++) {
        ev_signal_init(&signal_watchers[i], on_signal, signals[i]);
        ev_signal_start(EV_DEFAULT, &signal_watchers[i]);
    }
    hold_preemption(SIG_UNBLOCK);
    ev_io_init(&daemon_watcher, on_daemon, job.daemon, EV_READ);
    /* Ranks that fail for want of the daemon must not be taken for the cause. */
    ev_set_priority(&daemon_watcher, EV_MAXPRI);
    ev_io_start(EV_DEFAULT, &daemon_watcher);
    ev_prepare_init(&end_watcher, before_waiting);
    ev_prepare_start(EV_DEFAULT, &end_watcher);
    ev_run(EV_DEFAULT, 0);
}

int main(int argc, char **argv)
{
    setsid();                   /* the terminal's signals go to `belay run` alone, which passes them on */
    hold_preemption(SIG_BLOCK); /* until the job runs */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    handshake_take_channel(argc, argv);
    board_reserve();
    spawn_raise_file_limit();
    store_trust_only_own_files();
    job_listen(on_run);
    move_init(stop_listening, on_daemon_back, on_move_lost);

    struct reason why = {""};
    int error = prepare(&why);
    if (error >= 0)
        serve();
    else if (error != -ECANCELED)
        ranks_end(SIGKILL, EXIT_NOT_STARTED, SCOPE_NODE, why.text);
    if (error < 0) {
        ranks_sweep();
        stdout_flush();
    }

    local_copies_report();
    if (!move_has_kept_machine() && !(job.arrives && error < 0))
        local_copies_close();
    if (job.directory && store_bucket_of(job.directory) && !move_has_left() && !(job.arrives && error < 0))
        cache_leave(job.directory);
    struct counters counters = {0};
    daemon_link_close(&counters);
    queries_finish();
    tell_run(CHANNEL_FINISHED, 0, &counters, sizeof(counters));
    return 0;
}
