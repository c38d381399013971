#include "libclient/core/service.h"

#include "libclient/core/checkpoint.h"
#include "libclient/core/dump.h"
#include "libclient/core/link.h"
#include "libclient/core/progress.h"
#include "proto/base/clock.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>

/* How long a kick waits for the application to deal with it, which spares both threads the gate. */
#define GRACE (10 * MICROSECOND)
#define DRAIN_PAUSE_MS 1

static void on_kick(void)
{
    eventfd_t kicks;
    eventfd_read(attachment.kick, &kicks);
    if (attachment.bell >= 0)
        recv(attachment.bell, &kicks, sizeof(kicks), MSG_DONTWAIT);
    /* Pairs with the exchange in link_kick(): frames sent before a kick that we swallow are visible from
     * here. */
    atomic_exchange(&core.inbox->service_kicked, 0);
    progress_signal_fd();
    uint64_t idle_passes = atomic_load(&core.idle_passes);
    clock_nap(GRACE);
    /* The second idle pass began after the kick, and found the rings empty. */
    if (atomic_load(&core.idle_passes) - idle_passes >= 2)
        return;
    checkpoint_ensure_gate();
    if (progress_for_peers() > 0)
        eventfd_write(attachment.kick,
                      1); /* there may be more, but the application and the daemon get a turn */
    checkpoint_yield_gate();
}

static void on_peer_news(const struct control_message *message)
{
    checkpoint_ensure_gate();
    struct link *link = message->rank < core_members_max() ? link_to(message->rank) : NULL;
    if (link && message->type == CONTROL_PEER_GONE) {
        link->gone = true;
        core_add_chore(CHORE_PEERS_GONE);
    } else if (link) {
        link->absent = false;
        core_stir();
    }
    checkpoint_yield_gate();
}

static void on_message(struct control_message *message)
{
    if (message->type == CONTROL_PEER_GONE || message->type == CONTROL_PEER_ARRIVED) {
        on_peer_news(message);
    } else if (message->type == CONTROL_DUMP) {
        checkpoint_ensure_gate();
        dump_state(message->fds[0]);
        checkpoint_yield_gate();
    } else {
        checkpoint_on_message(message);
    }
    control_close_fds(message);
}

static void *serve(void *unused)
{
    prctl(PR_SET_NAME, "belay-service");
    struct reason why;
    for (;;) {
        /* Read afresh each time, since a restart replaces them. A stopped rank sends nothing, so kicks wait.
         */
        struct pollfd fds[] = {{.fd = attachment.events, .events = POLLIN},
                               {.fd = attachment.kick, .events = POLLIN},
                               {.fd = attachment.bell, .events = POLLIN}};
        poll(fds, checkpoint_is_stopped() ? 1 : ARRAY_LENGTH(fds),
             checkpoint_is_draining() ? DRAIN_PAUSE_MS : -1);
        struct control_message message;
        if (fds[0].revents) {
            if (control_receive(attachment.events, &message, &why) < 0)
                break;
            on_message(&message);
        } else if (fds[1].revents || fds[2].revents) {
            on_kick();
        } else if (checkpoint_is_draining()) {
            checkpoint_drain();
        }
    }
    core_break(-ECONNRESET, why.text);
    checkpoint_resume();
    return unused;
}

int service_start(struct reason *why)
{
    /* The program's signals are for its own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, serve, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error != 0)
        return fail(why, -error, "cannot start the service thread: %s", errno_text(error));
    pthread_detach(thread);
    return 0;
}
