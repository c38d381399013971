#include "tools/belay/supervisor/inquiries.h"

#include "proto/base/io.h"
#include "proto/control/daemon_start.h"
#include "proto/control/inquiry.h"
#include "tools/belay/cli.h"
#include "tools/belay/query/mailbox.h"
#include "tools/belay/supervisor/detach.h"
#include "tools/belay/supervisor/migration.h"
#include "tools/belay/supervisor/supervisor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOOK_SECONDS 1.0

static ev_io daemon_watcher;
static ev_timer look;
static struct greeting greeting;
static bool has_lost_daemon;

static void ask_nodes(struct inquiry_name name)
{
    if (inquiry_is_move(name.kind))
        migration_request(&name);
    else if (inquiry_is_for_all(name.kind))
        nodes_send(CHANNEL_INQUIRY, 0, &name, sizeof(name));
    else
        node_send(nodes.placed[0], CHANNEL_INQUIRY, 0, &name, sizeof(name));
}

static void on_inquiry_frame(struct node *node, const struct channel_frame *frame)
{
    (void)node;
    struct inquiry_name name = {0};
    memcpy(&name, frame->body, min_u64(frame->length, sizeof(name)));
    if (frame->type == CHANNEL_INQUIRY)
        ask_nodes(name);
    else if (name.origin < nodes.count)
        node_send(nodes.placed[name.origin], CHANNEL_FINDINGS, 0, frame->body, frame->length);
    else
        inquiry_deliver(frame->body, frame->length);
}

static void hang_up(void)
{
    if (ev_is_active(&daemon_watcher)) {
        ev_io_stop(main_loop, &daemon_watcher);
        close(daemon_watcher.fd);
    }
}

static void on_daemon(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop, (void)events;
    struct control_message message;
    has_lost_daemon = control_receive(watcher->fd, &message, &(struct reason){""}) < 0;
    if (has_lost_daemon)
        hang_up();
    else if (message.type == CONTROL_INQUIRY)
        ask_nodes(inquiry_open(NO_NODE, message.rank, message.fds[0], message.fds[1], nodes.count));
    else
        control_close_fds(&message);
}

int inquiries_register(struct reason *why)
{
    char address[SOCKET_ADDRESS_MAX], root[PATH_MAX];
    int result = daemon_address(address, why);
    if (result < 0 || install_root(root, sizeof(root), 2) < 0)
        return result < 0 ? result : fail_errno(why, "cannot find the installed tree");
    struct control_message message;
    control_init(&message, CONTROL_JOB_OPEN);
    message.job = start.launch->manifest.job;
    message.job.flags = JOB_ELSEWHERE;
    copy_text(message.text, sizeof(message.text), start.launch->directory);
    result = daemon_ask_or_start(address, root, &message, &greeting, why);
    if (result >= 0) {
        ev_io_init(&daemon_watcher, on_daemon, result, EV_READ);
        ev_io_start(main_loop, &daemon_watcher);
    }
    return result < 0 && result != -EALREADY ? result : 0; /* this host may be one of its nodes */
}

/* The job runs on whether or not this works. */
static void register_again(void)
{
    char address[SOCKET_ADDRESS_MAX];
    struct reason ignored;
    if (!has_lost_daemon || daemon_address(address, &ignored) < 0)
        return;
    int probe = daemon_connect(address, &ignored);
    if (probe >= 0 || greeting.is_private) /* an administrator's must find its socket free */
        has_lost_daemon = inquiries_register(&ignored) < 0;
    close_fd(&probe);
}

void inquiries_register_if_missing(void)
{
    if (!ev_is_active(&daemon_watcher))
        has_lost_daemon = inquiries_register(&(struct reason){""}) < 0;
}

static void on_letter(uint32_t kind, int file)
{
    ask_nodes(inquiry_open(NO_NODE, kind, file, -1, nodes.count));
}

static void on_look(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop, (void)timer, (void)events;
    if (!start.is_ending && detach_is_cancelled(start.launch))
        supervisor_end_by_signal(SIGINT);
    if (!start.is_running || start.is_closed)
        return;
    if (start.launch->lock >= 0)
        mailbox_read(start.launch->directory, on_letter);
    register_again();
}

void inquiries_begin(void)
{
    has_lost_daemon = false;
    nodes.on_frame[CHANNEL_INQUIRY] = nodes.on_frame[CHANNEL_FINDINGS] = on_inquiry_frame;
    ev_timer_init(&look, on_look, LOOK_SECONDS, LOOK_SECONDS);
    ev_timer_start(main_loop, &look);
}

void inquiries_end(void)
{
    ev_timer_stop(main_loop, &look);
    hang_up();
}
