/* belay-ckptd: one for each job and node, started by `belay run`. It is the ranks' parent, serves their PMI
 * and stdio, and stores their images. */
#include "ckptd/launch/binding.h"
#include "ckptd/launch/checkpoint.h"
#include "ckptd/launch/environment.h"
#include "ckptd/launch/input.h"
#include "ckptd/launch/job.h"
#include "ckptd/launch/launch_state.h"
#include "ckptd/launch/output.h"
#include "ckptd/launch/pmi_server.h"
#include "ckptd/launch/ranks.h"
#include "ckptd/launch/registration.h"
#include "ckptd/launch/spawn.h"
#include "ckptd/restore/preflight.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool run_is_gone;

/* The job's strings stay in the frame's body for good. */
static int read_start(struct reason *why)
{
    static struct channel_frame frame;
    struct channel_start start;
    if (channel_receive(CHANNEL_FD, &frame) < 0 || frame.type != CHANNEL_START ||
        frame.length <= sizeof(start)) {
        fputs("belay-ckptd is started by `belay run`, and not by hand\n", stderr);
        exit(2);
    }
    memcpy(&start, frame.body, sizeof(start));
    if (start.version != CHANNEL_VERSION)
        return fail(why, -EPROTO, "belay speaks launch protocol %u, and belay-ckptd %d", start.version,
                    CHANNEL_VERSION);
    job.description = start.job;
    job.binding = start.binding;
    job.stdin_is_file = start.stdin_is_file;
    job.directory = frame.body + sizeof(start);
    job.arguments = must_allocate(frame.length, sizeof(*job.arguments));
    size_t count = 0;
    for (size_t at = sizeof(start) + strlen(job.directory) + 1; at < frame.length;
         at += strlen(frame.body + at) + 1)
        job.arguments[count++] = frame.body + at;
    return 0;
}

static int prepare(struct reason *why)
{
    int error = read_start(why);
    if (error == 0 && install_root(job.root, sizeof(job.root), 3) < 0)
        error = fail_errno(why, "belay-ckptd cannot find its own file");
    if (error < 0 || (error = binding_plan(why)) < 0 || (error = registration_open(why)) < 0)
        return error;
    pmi_server_init();
    if (!job_is_restored())
        return environment_prepare(why);
    error = launch_state_load(why);
    if (error == 0)
        error =
            restore_preflight(job.directory, job.description.generation, job.description.size, notify, why);
    return error < 0 ? fail(why, error, "cannot restart from checkpoint %u: %s", job.description.generation,
                            why->text)
                     : 0;
}

static void terminate(int signal)
{
    struct reason why;
    fail(&why, 0, "the job was ended by signal %d (%s)", signal, strsignal(signal));
    ranks_end(ranks_are_ending() ? SIGKILL : signal, 128 + signal, why.text);
}

static void on_run(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    struct channel_frame frame;
    if (channel_receive(CHANNEL_FD, &frame) < 0) {
        run_is_gone = true;
        ev_io_stop(loop, watcher);
        ranks_end(SIGKILL, 1, "");
        return;
    }
    if (frame.type == CHANNEL_INPUT)
        input_add(frame.body, frame.length);
    else if (frame.type == CHANNEL_SIGNAL)
        ranks_signal(frame.value);
    else if (frame.type == CHANNEL_TERMINATE)
        terminate(frame.value);
    else
        checkpoint_on_run(&frame);
    free(frame.body);
}

static void on_daemon(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    struct control_message message;
    struct reason why;
    if (control_receive(job.daemon, &message, &why) == 0) {
        checkpoint_on_daemon(&message);
        control_close_fds(&message);
        return;
    }
    ev_io_stop(loop, watcher);
    close_fd(&job.daemon);
    fail(&why, 0, "the job has lost its daemon: %s", why.text);
    ranks_end(SIGKILL, 1, why.text);
    checkpoint_on_daemon_lost();
}

static void on_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    (void)loop;
    (void)events;
    if (!ranks_are_ending())
        terminate(watcher->signum);
}

static void before_waiting(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    (void)watcher;
    (void)events;
    if (ranks_are_gone() && (run_is_gone || !checkpoint_is_busy()))
        ev_break(loop, EVBREAK_ALL);
}

static void serve(void)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGTERM};
    static ev_signal signal_watchers[ARRAY_LENGTH(signals)];
    static ev_io run_watcher, daemon_watcher;
    static ev_prepare end_watcher;
    ranks_start();
    checkpoint_init();
    for (size_t i = 0; i < ARRAY_LENGTH(signals); i++) {
        ev_signal_init(&signal_watchers[i], on_signal, signals[i]);
        ev_signal_start(EV_DEFAULT, &signal_watchers[i]);
    }
    ev_io_init(&run_watcher, on_run, CHANNEL_FD, EV_READ);
    ev_io_start(EV_DEFAULT, &run_watcher);
    ev_io_init(&daemon_watcher, on_daemon, job.daemon, EV_READ);
    /* Ranks that fail for want of the daemon must not be taken for the cause. */
    ev_set_priority(&daemon_watcher, EV_MAXPRI);
    ev_io_start(EV_DEFAULT, &daemon_watcher);
    ev_prepare_init(&end_watcher, before_waiting);
    ev_prepare_start(EV_DEFAULT, &end_watcher);
    ev_run(EV_DEFAULT, 0);
}

int main(void)
{
    setsid(); /* the terminal's signals go to `belay run` alone, which passes them on */
    closefrom(CHANNEL_LOCK_FD + 1);
    fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC);
    fcntl(CHANNEL_LOCK_FD, F_SETFD, FD_CLOEXEC);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    spawn_raise_file_limit();

    struct reason why;
    if (prepare(&why) < 0)
        ranks_end(SIGKILL, EXIT_NOT_STARTED, why.text);
    else
        serve();
    ranks_sweep();
    output_flush();
    checkpoint_clean_up();

    struct counters counters = {0};
    registration_close(&counters);
    const char *text;
    int status = ranks_verdict(&text);
    tell_run(CHANNEL_COUNTERS, 0, &counters, sizeof(counters));
    channel_send_text(CHANNEL_FD, CHANNEL_FINISHED, status, text);
    return 0;
}
