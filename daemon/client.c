#include "daemon/client.h"

#include "daemon/log.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define UNSENT_MAX 32768
/* For a user's clients together. Each rank is told of each one's end, and may not be reading. */
#define USER_UNSENT_BYTES_MAX (512 * MIB)
#define USER_UNSENT_FDS_MAX 8192
#define LINGER_SECONDS 1.0
#define MESSAGES_PER_TURN 32
#define FIRST_CLIENT_SECONDS 5.0
#define ACCEPT_PAUSE_SECONDS 0.1

/* A message without the unused tail of its text. */
struct unsent {
    struct list link;
    unsigned fd_count;
    int fds[CONTROL_FDS_MAX];
    size_t length;
    char bytes[];
};

static const struct client_handlers *handlers;
static bool is_private;
static struct list clients = {&clients, &clients};
static struct list dropped = {&dropped, &dropped};
static ev_io listener;
static ev_timer accept_pause, first_client;
static ev_prepare before_waiting;

void client_drop(struct client *client, const char *reason)
{
    if (client->dropped)
        return;
    if (reason) {
        log_line(LOG_WARNING, "dropped pid %d of user %u: %s", client->credentials.pid,
                 client->credentials.uid, reason);
        copy_text(client->offence, sizeof(client->offence), reason);
    }
    ev_timer_stop(EV_DEFAULT, &client->silence);
    client->dropped = true;
    ev_io_stop(EV_DEFAULT, &client->reader);
    ev_io_stop(EV_DEFAULT, &client->writer);
    list_remove(&client->link);
    list_append(&dropped, &client->link);
}

static void unsent_free(struct client *client, struct unsent *unsent)
{
    client->user->unsent_bytes -= unsent->length;
    client->user->unsent_fds -= unsent->fd_count;
    while (unsent->fd_count > 0)
        close(unsent->fds[--unsent->fd_count]);
    client->unsent_count--;
    free(unsent);
}

static void queue(struct client *client, const struct control_message *message)
{
    size_t length = offsetof(struct control_message, text) + strlen(message->text) + 1;
    struct user *user = client->user;
    bool has_room = client->unsent_count < UNSENT_MAX && user->unsent_bytes < USER_UNSENT_BYTES_MAX &&
                    (message->fd_count == 0 || user->unsent_fds < USER_UNSENT_FDS_MAX);
    struct unsent *unsent = has_room ? malloc(sizeof(*unsent) + length) : NULL;
    if (!unsent) {
        client_drop(client, "it does not read its messages");
        return;
    }
    *unsent = (struct unsent){.length = length};
    memcpy(unsent->bytes, message, length);
    list_append(&client->unsent, &unsent->link);
    client->unsent_count++;
    user->unsent_bytes += length;
    ev_io_start(EV_DEFAULT, &client->writer);
    for (; unsent->fd_count < message->fd_count; unsent->fd_count++, user->unsent_fds++) {
        unsent->fds[unsent->fd_count] = fcntl(message->fds[unsent->fd_count], F_DUPFD_CLOEXEC, 0);
        if (unsent->fds[unsent->fd_count] < 0) {
            client_drop(client, "the daemon is out of descriptors");
            return;
        }
    }
}

/* A client that has gone is dropped by its reader, once that has read what it said last. */
static bool is_delivered_or_moot(struct client *client, int error)
{
    if (error < 0 && error != -EAGAIN && error != -EPIPE && error != -ECONNRESET)
        client_drop(client, errno_text(error));
    return error != -EAGAIN;
}

void client_send(struct client *client, const struct control_message *message)
{
    if (client && !client->dropped &&
        (client->unsent_count > 0 || !is_delivered_or_moot(client, control_send(client->reader.fd, message))))
        queue(client, message);
}

void client_reply(struct client *client, int error, const char *text)
{
    struct control_message reply;
    control_init(&reply, CONTROL_REPLY);
    control_set_error(&reply, error, text);
    client_send(client, &reply);
}

static void send_last_words(int fd, enum control_type type, int error, const char *text)
{
    struct control_message message;
    control_init(&message, type);
    control_set_error(&message, error, text);
    control_send(fd, &message);
    /* A socket that is closed with messages unread gives its peer an error in place of ours. */
    shutdown(fd, SHUT_RD);
    while (recv(fd, &message, 1, 0) > 0)
        continue;
}

void client_dismiss(struct client *client, const char *text)
{
    if (client)
        send_last_words(client->reader.fd, CONTROL_JOB_FAILED, -ECONNABORTED, text);
}

void client_send_on(struct client *client)
{
    if (client)
        send_last_words(client->reader.fd, CONTROL_REJOIN, 0, "");
}

bool client_has_caught_up(const struct client *client)
{
    int unread = 0;
    ioctl(client->reader.fd, SIOCOUTQ, &unread);
    return unread <= 1 &&
           client->unsent_count == 0; /* the kernel counts 1 while it frees what has been read */
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    struct client *client = CONTAINER_OF(watcher, struct client, writer);
    LIST_FOR_EACH (node, &client->unsent) {
        struct unsent *unsent = CONTAINER_OF(node, struct unsent, link);
        struct control_message message;
        memcpy(&message, unsent->bytes, unsent->length);
        memcpy(message.fds, unsent->fds, sizeof(message.fds));
        message.fd_count = unsent->fd_count;
        if (!is_delivered_or_moot(client, control_send(watcher->fd, &message)))
            return;
        list_remove(node);
        unsent_free(client, unsent);
    }
    ev_io_stop(loop, watcher);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    struct client *client = CONTAINER_OF(watcher, struct client, reader);
    ev_timer_stop(loop, &client->silence);
    for (int turn = 0; turn < MESSAGES_PER_TURN && !client->dropped; turn++) {
        struct control_message message;
        struct reason why;
        int error = control_receive(watcher->fd, &message, &why);
        if (error == -EAGAIN)
            return;
        if (error == 0) {
            handlers->on_message(client, &message);
            control_close_fds(&message);
            continue;
        }
        if (error == -ECONNRESET && client->lingers) {
            ev_io_stop(loop, watcher);
            ev_timer_set(&client->silence, LINGER_SECONDS, 0);
            ev_timer_start(loop, &client->silence);
            return;
        }
        if (error != -ECONNRESET)
            client_reply(client, error, why.text);
        client_drop(client, error == -ECONNRESET ? NULL : why.text);
    }
}

static void on_silence(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop;
    (void)events;
    struct client *client = CONTAINER_OF(timer, struct client, silence);
    client_drop(client, client->lingers ? NULL : "it connected and said nothing");
}

/* Root is let in above the limit, to deal with whatever has filled it. */
static bool admit(struct client *client, int fd)
{
    struct ucred *peer = &client->credentials;
    struct reason why;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof(*peer)}) < 0 ||
        (is_private && peer->uid != geteuid() && peer->uid != 0) || !(client->user = user_get(peer->uid)))
        return false;
    client->is_admin = peer_is_admin(fd, peer->uid, peer->gid);
    int error = user_charge(client->user, LIMIT_CONNECTIONS, 1, peer->uid == 0, &why);
    if (error < 0) {
        send_last_words(fd, CONTROL_REPLY, error, why.text);
        user_put(client->user);
    }
    return error == 0;
}

static void on_connection(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    int fd = accept4(watcher->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        if (errno == EAGAIN || errno == ECONNABORTED)
            return;
        log_line(LOG_ERR, "cannot accept a client: %s", errno_text(errno));
        ev_io_stop(loop, watcher);
        ev_timer_set(&accept_pause, ACCEPT_PAUSE_SECONDS, 0);
        ev_timer_start(loop, &accept_pause);
        return;
    }
    struct client *client = calloc(1, sizeof(*client));
    if (!client || !admit(client, fd)) {
        free(client);
        close(fd);
        return;
    }
    client->role = ROLE_TOOL;
    list_init(&client->unsent);
    list_init(&client->request);
    list_append(&clients, &client->link);
    ev_io_init(&client->reader, on_readable, fd, EV_READ);
    ev_io_init(&client->writer, on_writable, fd, EV_WRITE);
    ev_io_start(loop, &client->reader);
    ev_timer_init(&client->silence, on_silence, settings.live.client_timeout, 0);
    ev_set_priority(&client->silence, EV_MINPRI); /* a message that has come meanwhile stops it first */
    ev_timer_start(loop, &client->silence);
    ev_timer_stop(loop, &first_client);
}

static void on_timer(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)timer;
    (void)events;
    ev_io_start(loop, &listener);
}

static void close_dropped(struct ev_loop *loop, ev_prepare *watcher, int events)
{
    (void)watcher;
    (void)events;
    for (struct list *node; (node = list_pop(&dropped));) {
        struct client *client = CONTAINER_OF(node, struct client, link);
        handlers->on_close(client);
        for (struct list *unsent; (unsent = list_pop(&client->unsent));)
            unsent_free(client, CONTAINER_OF(unsent, struct unsent, link));
        close(client->reader.fd);
        user_refund(client->user, LIMIT_CONNECTIONS, 1);
        user_put(client->user);
        free(client);
    }
    if (is_private && list_is_empty(&clients) && !ev_is_active(&first_client))
        ev_break(loop, EVBREAK_ALL);
}

void clients_serve(int socket, bool private_daemon, const struct client_handlers *given)
{
    handlers = given;
    is_private = private_daemon;
    fcntl(socket, F_SETFL, O_NONBLOCK);
    ev_io_init(&listener, on_connection, socket, EV_READ);
    ev_io_start(EV_DEFAULT, &listener);
    ev_init(&accept_pause, on_timer);
    ev_timer_init(&first_client, on_timer, FIRST_CLIENT_SECONDS, 0);
    if (is_private)
        ev_timer_start(EV_DEFAULT, &first_client);
    ev_prepare_init(&before_waiting, close_dropped);
    ev_prepare_start(EV_DEFAULT, &before_waiting);
    ev_run(EV_DEFAULT, 0);
}
