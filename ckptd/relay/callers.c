#include "ckptd/relay/callers.h"

#include "ckptd/files/base/map.h"
#include "proto/base/io.h"
#include "proto/base/list.h"
#include "proto/control/control.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct caller {
    struct list link;
    ev_io reader;
    struct call_back call;
    size_t received;
};

static struct list callers = {&callers, &callers};
static struct ev_loop *own_loop;
static ev_io listener;
static char secret[CALL_BACK_SECRET_BYTES];
static void (*take_call)(int socket, const struct call_back *call);

/* Returns its socket. */
static int forget(struct caller *caller)
{
    int socket = caller->reader.fd;
    ev_io_stop(own_loop, &caller->reader);
    list_remove(&caller->link);
    free(caller);
    return socket;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop, (void)events;
    struct caller *caller = CONTAINER_OF(watcher, struct caller, reader);
    ssize_t got = recv(watcher->fd, (char *)&caller->call + caller->received,
                       sizeof(caller->call) - caller->received, MSG_DONTWAIT);
    if (got < 0 ? errno == EAGAIN : got > 0 && (caller->received += (size_t)got) < sizeof(caller->call))
        return;
    struct call_back call = caller->call;
    call.name[NODE_NAME_MAX - 1] = call.host_name[NODE_NAME_MAX - 1] = '\0';
    int socket = forget(caller);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (got > 0 && sodium_memcmp(call.secret, secret, sizeof(secret)) == 0)
        take_call(socket, &call);
    else
        close(socket);
}

static void on_connection(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    int fd = accept4(watcher->fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0)
        return;
    struct caller *caller = checked(calloc(1, sizeof(*caller)));
    list_append(&callers, &caller->link);
    ev_io_init(&caller->reader, on_readable, fd, EV_READ);
    ev_io_start(loop, &caller->reader);
}

int call_backs_listen(struct ev_loop *loop, const struct call_back_terms *terms,
                      void (*on_call)(int socket, const struct call_back *call), struct reason *why)
{
    struct sockaddr_in6 any = {.sin6_family = AF_INET6}; /* IPv4's has its port in the same place */
    int fd = socket(AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        fd = socket(any.sin6_family = AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    int result = -1;
    for (unsigned port = terms->ports[0]; port <= terms->ports[1] && result < 0; port++) {
        any.sin6_port = htons((uint16_t)port);
        result = bind(fd, (struct sockaddr *)&any, sizeof(any));
    }
    if (result < 0 || listen(fd, JOB_NODES_MAX) < 0 ||
        getsockname(fd, (struct sockaddr *)&any, &(socklen_t){sizeof(any)}) < 0) {
        result = fail_errno(why, "cannot listen for the job's nodes");
        close_fd(&fd);
        return result;
    }
    own_loop = loop;
    take_call = on_call;
    memcpy(secret, terms->secret, sizeof(secret));
    ev_io_init(&listener, on_connection, fd, EV_READ);
    ev_io_start(loop, &listener);
    return ntohs(any.sin6_port);
}

void call_backs_stop(void)
{
    if (ev_is_active(&listener)) {
        ev_io_stop(own_loop, &listener);
        close(listener.fd);
    }
    LIST_FOR_EACH (link, &callers)
        close(forget((struct caller *)link));
}
