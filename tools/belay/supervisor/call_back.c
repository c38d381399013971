#include "tools/belay/supervisor/call_back.h"

#include "proto/base/io.h"
#include "proto/base/list.h"
#include "proto/launch/call_back.h"
#include "tools/belay/cli.h"
#include "tools/belay/supervisor/node_channel.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define OWN_SECRET "BELAY_CALL_BACK"

/* A command for some hosts; or a connection that has yet to say whose it is. */
struct party {
    struct list link;
    ev_io reader;
    pid_t pid;
    size_t first, count; /* among the nodes */
    struct call_back call;
    size_t received;
};

static struct list parties = {&parties, &parties};
static ev_io listener;
static char secret[sizeof(((struct call_back *)0)->secret)];
static size_t awaited;
/* A command fails as a whole if one of its hosts is down. After that each has its own, which tells which. */
static bool starts_each_alone;

static struct party *add_party(int fd, void (*on_readable)(struct ev_loop *, ev_io *, int))
{
    struct party *party = or_exit(calloc(1, sizeof(*party)));
    list_append(&parties, &party->link);
    ev_io_init(&party->reader, on_readable, fd, EV_READ);
    ev_io_start(main_loop, &party->reader);
    return party;
}

static void close_watched(ev_io *watcher)
{
    if (!ev_is_active(watcher))
        return;
    ev_io_stop(main_loop, watcher);
    close(watcher->fd);
}

static bool is_awaited(const struct node *node)
{
    return node->calls_back && node->stage == NODE_CALLED && node->socket < 0;
}

static struct node *find_caller(struct call_back *call)
{
    call->name[NODE_NAME_MAX - 1] = call->host_name[NODE_NAME_MAX - 1] = '\0';
    if (sodium_memcmp(call->secret, secret, sizeof(secret)) != 0)
        return NULL;
    const char *names[] = {call->name, call->host_name};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        for (struct node *node = nodes.called; node <= nodes_visitor(); node++)
            if (is_awaited(node) && host_names_match(node->host.name, names[i], i > 0))
                return node;
    return NULL;
}

static void on_call(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    struct party *party = CONTAINER_OF(watcher, struct party, reader);
    ssize_t got = recv(watcher->fd, (char *)&party->call + party->received,
                       sizeof(party->call) - party->received, MSG_DONTWAIT);
    if (got < 0 ? errno == EAGAIN : got > 0 && (party->received += (size_t)got) < sizeof(party->call))
        return;
    struct node *node = got > 0 ? find_caller(&party->call) : NULL;
    if (node) {
        ev_io_stop(loop, watcher);
        setsockopt(watcher->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        node_connect(node, watcher->fd);
    }
    close_watched(node && --awaited == 0 ? &listener : watcher);
    list_remove(&party->link);
    free(party);
}

static void on_connection(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop, (void)events;
    int fd = accept4(watcher->fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0)
        add_party(fd, on_call);
}

static void on_command_output(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop, (void)events;
    struct party *party = CONTAINER_OF(watcher, struct party, reader);
    char ignored[1024];
    if (read(watcher->fd, ignored, sizeof(ignored)) > 0)
        return;
    close_watched(watcher);
    for (struct node *node = nodes.called + party->first; node < nodes.called + party->first + party->count;
         node++) {
        if (!is_awaited(node))
            continue;
        starts_each_alone = true;
        node->pid = party->pid; /* for its status */
        party->pid = 0;
        node_on_closed(node);
    }
}

/* Returns the port. */
static int open_listener(const uint16_t ports[2], struct reason *why)
{
    struct sockaddr_in6 any = {.sin6_family = AF_INET6}; /* IPv4's has its port in the same place */
    int fd = socket(AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        fd = socket(any.sin6_family = AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    int result = -1;
    for (unsigned port = ports[0]; port <= ports[1] && result < 0; port++) {
        any.sin6_port = htons((uint16_t)port);
        result = bind(fd, (struct sockaddr *)&any, sizeof(any));
    }
    if (result < 0 || listen(fd, JOB_NODES_MAX) < 0 ||
        getsockname(fd, (struct sockaddr *)&any, &(socklen_t){sizeof(any)}) < 0) {
        result = fail_errno(why, "cannot listen for the job's nodes");
        close_fd(&fd);
        return result;
    }
    ev_io_init(&listener, on_connection, fd, EV_READ);
    ev_io_start(main_loop, &listener);
    return ntohs(any.sin6_port);
}

/* For the first few of these nodes. Returns how many. */
static int start_tasks(const struct launch *launch, size_t first, size_t count, int port, struct reason *why)
{
    const struct task_starter *starter = launch->starter;
    char root[PATH_MAX], ckptd[PATH_MAX], port_text[16];
    int ends[2];
    if (install_root(root, sizeof(root), 2) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(why, "cannot start belay-ckptd");
    snprintf(ckptd, sizeof(ckptd), "%s/lib/belay/belay-ckptd", root);
    snprintf(port_text, sizeof(port_text), "%d", port);
    struct words words = {0};
    struct party *party = add_party(ends[0], on_command_output);
    party->first = first;
    party->count =
        starter->command(first < nodes.called_count ? launch->hosts.list + first : &nodes_visitor()->host,
                         starts_each_alone ? 1 : count, &words);
    const char *rest[] = {ckptd,
                          "--call-back",
                          starter->secret_variable ? starter->secret_variable : OWN_SECRET,
                          starter->address ? starter->address : "-",
                          port_text,
                          party->count == 1 ? nodes.called[first].host.name : "-"};
    for (size_t i = 0; i < ARRAY_LENGTH(rest); i++)
        or_exit(words_add(&words, (char *)rest[i]));
    shutdown(ends[0], SHUT_WR);
    int error = nodes_spawn(&party->pid, words.list[0], words.list, true, ends[1], -1);
    close(ends[1]);
    if (error < 0)
        fail(why, error, "cannot run %s: %s", words.list[0], errno_text(error));
    free(words.list);
    return error < 0 ? error : (int)party->count;
}

static int choose_secret(const char *variable, struct reason *why)
{
    unsigned char bytes[16];
    memset(secret, 0, sizeof(secret));
    if (variable) {
        copy_text(secret, sizeof(secret), getenv(variable) ? getenv(variable) : "");
        return secret[0] != '\0'
                   ? 0
                   : fail(why, -EINVAL, "the scheduler has not set %s; give --launcher ssh", variable);
    }
    randombytes_buf(bytes, sizeof(bytes));
    return setenv(OWN_SECRET, sodium_bin2hex(secret, sizeof(secret), bytes, sizeof(bytes)), 1);
}

int call_back_begin(const struct launch *launch, struct reason *why)
{
    awaited = 0;
    for (size_t i = 0; i < nodes.called_count; i++)
        awaited += nodes.called[i].calls_back;
    int result = awaited > 0 ? choose_secret(launch->starter->secret_variable, why) : 0;
    if (awaited == 0 || result < 0)
        return result;
    int port = result = open_listener(launch->starter->ports, why);
    for (size_t first = 0; first < nodes.called_count && result >= 0; first += (size_t)result)
        result = nodes.called[first].calls_back
                     ? start_tasks(launch, first, nodes.called_count - first, port, why)
                     : 1;
    unsetenv(OWN_SECRET);
    return result < 0 ? result : 0;
}

int call_back_await_visitor(const struct launch *launch, struct reason *why)
{
    LIST_FOR_EACH (link, &parties) {
        struct party *party = CONTAINER_OF(link, struct party, link);
        party->count *= party->first < nodes.called_count; /* that of an earlier visitor */
    }
    close_watched(&listener);
    if (!(awaited = nodes_visitor()->calls_back))
        return 0;
    int result = choose_secret(launch->starter->secret_variable, why);
    if (result == 0 && (result = open_listener(launch->starter->ports, why)) >= 0)
        result = start_tasks(launch, nodes.called_count, 1, result, why);
    unsetenv(OWN_SECRET);
    return result < 0 ? result : 0;
}

void call_back_end(int64_t deadline)
{
    close_watched(&listener);
    LIST_FOR_EACH (link, &parties) {
        struct party *party = CONTAINER_OF(link, struct party, link);
        close_watched(&party->reader);
        nodes_reap_child(&party->pid, deadline);
        list_remove(link);
        free(party);
    }
}
