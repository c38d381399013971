/* The driver's life, its links' and its memory's, and polling. */
#include "driver/tcp/tcp.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

/* Small messages wait behind a put in the stream. */
#define ACCESS_MAX (4 * MIB)
#define EVENTS_PER_POLL 64

static int find_ports(const struct driver_settings *settings, struct driver_port ports[DRIVER_PORTS_MAX],
                      struct reason *why)
{
    (void)settings;
    (void)why;
    ports[0] = (struct driver_port){.number = DRIVER_CHOOSES}; /* its owner makes the sockets */
    return 1;
}

static int open_driver(const struct driver_settings *settings, const struct driver_events *events,
                       struct driver **driver, struct reason *why)
{
    (void)settings;
    struct tcp *tcp = calloc(1, sizeof(*tcp));
    int poller = tcp ? epoll_create1(EPOLL_CLOEXEC) : -1;
    if (poller < 0) {
        free(tcp);
        return fail_errno(why, "cannot open the TCP driver");
    }
    tcp->base = (struct driver){.ops = &tcp_driver,
                                .events = events,
                                .access_max = ACCESS_MAX,
                                .fd = poller,
                                .numa_node = -1,
                                .lock_limit = UINT64_MAX,
                                .descriptors = {poller},
                                .descriptor_count = 1,
                                .description = "TCP"};
    list_init(&tcp->links);
    *driver = &tcp->base;
    return 0;
}

static void close_driver(struct driver *driver)
{
    for (unsigned i = 0; i < driver->descriptor_count; i++)
        close(driver->descriptors[i]);
    free(driver);
}

static int open_link(struct driver *driver, void *context, struct driver_link **result,
                     struct driver_card *card, struct reason *why)
{
    /* Mapped, so that buffers cost nothing until they are used. */
    struct tcp_link *link =
        mmap(NULL, sizeof(*link), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (link == MAP_FAILED)
        return fail_errno(why, "cannot make a link");
    link->base = (struct driver_link){driver, .context = context};
    link->socket = -1;
    list_init(&link->in_driver);
    *card = (struct driver_card){0};
    *result = &link->base;
    return 0;
}

static void tune(int socket)
{
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* A reset, however it is closed: the kernel is not to go on sending what a new link will send again. */
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    /* BBR spreads a burst over time, for paths much longer than a cluster's. Any user may choose Reno. */
    char algorithm[16] = "";
    getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, algorithm, &(socklen_t){sizeof(algorithm) - 1});
    if (strncmp(algorithm, "bbr", strlen("bbr")) == 0)
        setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

static int connect_link(struct driver_link *base, const struct driver_card *peer, int socket,
                        struct reason *why)
{
    (void)peer;
    struct tcp_link *link = (struct tcp_link *)base;
    link->socket = socket;
    list_append(&tcp_of(link)->links, &link->in_driver);
    tcp_of(link)->link_count++;
    fcntl(socket, F_SETFL, O_NONBLOCK);
    tune(socket);
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = link};
    return epoll_ctl(base->driver->fd, EPOLL_CTL_ADD, socket, &event) < 0
               ? fail_errno(why, "cannot poll a link")
               : 0;
}

void tcp_break(struct tcp_link *link, const char *cause)
{
    if (link->cause)
        return;
    link->cause = cause;
    tcp_of(link)->has_news = true;
    epoll_ctl(link->base.driver->fd, EPOLL_CTL_DEL, link->socket, NULL);
}

static void close_link(struct driver_link *base)
{
    struct tcp_link *link = (struct tcp_link *)base;
    tcp_break(link, "it was closed");
    tcp_cancel_accesses(link);
    tcp_leave_pipe(link);
    if (link->socket >= 0) {
        close(link->socket);
        list_remove(&link->in_driver);
        tcp_of(link)->link_count--;
    }
    munmap(link, sizeof(*link));
}

static int register_memory(struct driver *driver, const struct driver_range *range,
                           struct driver_memory **memory, struct reason *why)
{
    if (range->fd < 0 && driver->descriptor_count == 1 &&
        pipe2(&driver->descriptors[1], O_NONBLOCK | O_CLOEXEC) == 0)
        driver->descriptor_count += 2;
    return keys_add(&((struct tcp *)driver)->keys, range, memory, why);
}

static bool is_using(const struct tcp_link *link, const struct driver_memory *memory)
{
    bool using = link->landing_left > 0 && link->landing_memory == memory;
    for (uint32_t at = link->written; at != link->queued; at++)
        using |= link->queue[at % TCP_QUEUE_MAX].memory == memory;
    return using;
}

static void deregister_memory(struct driver *driver, struct driver_memory *memory)
{
    struct tcp *tcp = (struct tcp *)driver;
    LIST_FOR_EACH (node, &tcp->links)
        if (is_using(CONTAINER_OF(node, struct tcp_link, in_driver), memory))
            tcp_break(CONTAINER_OF(node, struct tcp_link, in_driver),
                      "the peer was using memory that has gone");
    keys_remove(&tcp->keys, memory);
}

static int report_news(struct tcp *tcp)
{
    int events = 0;
    tcp->has_news = false;
    LIST_FOR_EACH (node, &tcp->links) {
        struct tcp_link *link = CONTAINER_OF(node, struct tcp_link, in_driver);
        events += tcp_retire(link);
        if (link->cause && !link->reported) {
            link->reported = true;
            tcp->base.events->broken(link->base.context, link->cause);
            events++;
        }
    }
    return events;
}

static int serve(struct tcp_link *link, bool may_be_writable)
{
    uint32_t answers = link->answers, written = link->written;
    bool has_read = tcp_read(link);
    /* The owner knows nothing of answers, so it would not flush them. */
    if (link->answers != answers || (link->base.is_blocked && may_be_writable))
        tcp_flush(&link->base);
    return has_read || link->written != written;
}

static int poll_driver(struct driver *driver)
{
    struct tcp *tcp = (struct tcp *)driver;
    int events = 0;
    if (tcp->link_count == 1) { /* asking epoll first would only add a system call */
        events = serve(CONTAINER_OF(tcp->links.next, struct tcp_link, in_driver), true);
    } else {
        struct epoll_event ready[EVENTS_PER_POLL];
        for (long i = raw_syscall6(SYS_epoll_wait, driver->fd, (long)ready, EVENTS_PER_POLL, 0, 0, 0);
             i-- > 0;)
            events += serve(ready[i].data.ptr, ready[i].events & EPOLLOUT);
    }
    return events + (tcp->has_news ? report_news(tcp) : 0);
}

static void arm(struct driver *driver)
{
    (void)driver; /* epoll is level-triggered */
}

const struct driver_ops tcp_driver = {
    .name = "tcp",
    .find_ports = find_ports,
    .open = open_driver,
    .close = close_driver,
    .open_link = open_link,
    .connect_link = connect_link,
    .close_link = close_link,
    .reserve = tcp_reserve,
    .send = tcp_send,
    .put = tcp_put,
    .get = tcp_get,
    .flush = tcp_flush,
    .register_memory = register_memory,
    .deregister_memory = deregister_memory,
    .poll = poll_driver,
    .arm = arm,
};
