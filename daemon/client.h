/* Connections. The daemon never blocks on one: what cannot be sent is queued, and a client that lets too much
 * pile up, or sends nonsense, is dropped. */
#pragma once

#include "daemon/users.h"
#include "proto/control/control.h"

#include <ev.h>
#include <sys/socket.h>

enum role {
    ROLE_TOOL = 1, /* until it says otherwise */
    ROLE_HOST = 2,
    ROLE_RANK = 4,
    ROLE_CALLS = 8,
    ROLE_ADMITTED = 16, /* a guest that has yet to attach */
};

struct client {
    struct list link;
    ev_io reader, writer;
    ev_timer silence; /* until its first message */
    struct ucred credentials;
    struct user *user;
    uint32_t protocol; /* as agreed in its hello */
    bool is_admin;
    struct list unsent;
    size_t unsent_count;
    bool lingers; /* it is closed a little after its connection has ended */
    bool dropped;
    char offence[128]; /* for which it was dropped, or empty */

    enum role role;
    struct job *job; /* whose host or rank it is, or whose checkpoint it waits for */
    uint32_t rank;

    struct list
        request; /* on one of the job's lists while it waits for a checkpoint or to join; else empty */
    bool wants_stop;
};

struct client_handlers {
    /* Descriptors that it leaves in the message are closed afterwards. */
    void (*on_message)(struct client *client, struct control_message *message);
    void (*on_close)(struct client *client);
};

/* A private daemon serves its own user and root, and ends the loop when its last client has gone. */
void clients_serve(int listener, bool is_private, const struct client_handlers *handlers);

/* The descriptors stay the caller's. A NULL client is ignored. */
void client_send(struct client *client, const struct control_message *message);
void client_reply(struct client *client, int error, const char *text);

/* For a rank or a host that is about to lose its connection, and must not wait for another daemon. */
void client_dismiss(struct client *client, const char *text);
/* The same with CONTROL_REJOIN. */
void client_send_on(struct client *client);
/* Whether it has read all that it was sent. */
bool client_has_caught_up(const struct client *client);

/* It is closed before the loop next waits, so the caller's pointers stay good. `reason` is logged, if not
 * NULL. */
void client_drop(struct client *client, const char *reason);
