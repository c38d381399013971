/* Unix sockets: pairs whose two ends are in the job, with what waits at each, and listeners. A connection
 * that was accepted comes back as a pair. */
#include "libclient/image/descriptors/kind.h"
#include "libclient/image/sharing.h"
#include "proto/base/io.h"
#include "proto/base/proc.h"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_DEVICE (UINT64_MAX - 1) /* in a claim, whose inode is the lower of the two */
#define STOPS_RECEIVING 1
#define STOPS_SENDING 2

struct packet {
    struct packet *next;
    size_t length;
    char bytes[];
};

struct saved_socket {
    uint64_t id; /* see sharing.h */
    struct unix_diag_msg facts;
    uint32_t peer;
    struct unix_diag_rqlen queue; /* of a listener: connections that wait, and room for them */
    uint8_t shutdown;
    bool is_first; /* of the processes that have this end */
    int send_room;
    struct sockaddr_un address;
    socklen_t address_length;
    struct packet *packets;
};

static bool describe(struct saved_socket *saved, ino_t inode)
{
    struct {
        struct nlmsghdr header;
        struct unix_diag_req body;
    } request = {
        {sizeof(request), SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
        {AF_UNIX, .udiag_states = ~0U, (uint32_t)inode, UDIAG_SHOW_PEER | UDIAG_SHOW_RQLEN, {~0U, ~0U}}};
    struct {
        struct nlmsghdr header;
        struct unix_diag_msg body;
        char attributes[256];
    } reply;
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    ssize_t left =
        fd < 0 || send(fd, &request, sizeof(request), 0) < 0 ? -1 : recv(fd, &reply, sizeof(reply), 0);
    close_fd(&fd);
    if ((left -= (ssize_t)offsetof(__typeof__(reply), attributes)) < 0 ||
        reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return false;
    saved->facts = reply.body;
    for (const struct rtattr *at = (const void *)reply.attributes; RTA_OK(at, left);
         at = RTA_NEXT(at, left)) {
        if (at->rta_type == UNIX_DIAG_PEER)
            memcpy(&saved->peer, RTA_DATA(at), sizeof(saved->peer));
        else if (at->rta_type == UNIX_DIAG_RQLEN)
            memcpy(&saved->queue, RTA_DATA(at), sizeof(saved->queue));
        else if (at->rta_type == UNIX_DIAG_SHUTDOWN)
            memcpy(&saved->shutdown, RTA_DATA(at), sizeof(saved->shutdown));
    }
    return true;
}

/* Each peek goes on where the last has ended. */
static int copy_packets(struct saved_socket *saved, int fd, struct draft *draft)
{
    bool is_stream = saved->facts.udiag_type == SOCK_STREAM;
    size_t room = is_stream ? saved->queue.udiag_rqueue : 4 * MIB;
    char *bytes = room > 0 ? draft_scratch(draft, room) : NULL;
    int error = room > 0 && !bytes ? -ENOMEM : 0;
    setsockopt(fd, SOL_SOCKET, SO_PEEK_OFF, &(int){0}, sizeof(int));
    for (struct packet **last = &saved->packets; bytes && error == 0; last = &(*last)->next) {
        ssize_t length = recv(fd, bytes, room, MSG_PEEK | MSG_DONTWAIT);
        if (length < 0 || (length == 0 && (is_stream || saved->shutdown & STOPS_RECEIVING)))
            break;
        if (!(*last = draft_keep(draft, sizeof(**last) + (size_t)length))) {
            error = -ENOMEM;
            break;
        }
        (*last)->length = (size_t)length;
        memcpy((*last)->bytes, bytes, (size_t)length);
    }
    setsockopt(fd, SOL_SOCKET, SO_PEEK_OFF, &(int){-1}, sizeof(int));
    return error;
}

static bool is_connected(const struct saved_socket *saved)
{
    return saved->facts.udiag_state == TCP_ESTABLISHED || saved->peer != 0;
}

static unsigned end_of(const struct saved_socket *saved)
{
    return saved->peer != 0 && saved->peer < saved->facts.udiag_ino;
}

static int save(struct descriptor *descriptor, struct sighting *seen)
{
    struct saved_socket *saved = descriptor->state;
    saved->address_length = sizeof(saved->address) - 1;
    getsockname(descriptor->fd, (struct sockaddr *)&saved->address, &saved->address_length);
    getsockopt(descriptor->fd, SOL_SOCKET, SO_SNDBUF, &saved->send_room, &(socklen_t){sizeof(int)});
    if (!describe(saved, descriptor->inode))
        return descriptor_refuse(seen->draft, descriptor,
                                 "a unix socket, on a kernel without the module unix_diag,");
    if (proc_field(seen->info, "scm_fds:", 10) > 0)
        return descriptor_refuse(seen->draft, descriptor, "a unix socket with descriptors on their way");
    bool has_no_peer = is_connected(saved) && saved->peer == 0 && saved->facts.udiag_type != SOCK_DGRAM &&
                       saved->shutdown != (STOPS_RECEIVING | STOPS_SENDING);
    if (has_no_peer || (!is_connected(saved) && saved->queue.udiag_rqueue > 0))
        return descriptor_refuse(seen->draft, descriptor,
                                 "a unix socket with a connection or datagram that has yet to be taken");
    struct tree_message claim = {
        TREE_CLAIM_CHANNEL,
        .flags = (end_of(saved) ? TREE_SECOND_END : TREE_FIRST_END) | (saved->peer == 0 ? TREE_IS_WHOLE : 0),
        .device = SOCKET_DEVICE, .inode = end_of(saved) ? saved->peer : saved->facts.udiag_ino};
    fail(&claim.why, 0, REFUSAL, "a unix socket to a process outside the job", descriptor->fd);
    int is_first = sharing_claim(seen->draft, &claim);
    saved->id = claim.id;
    saved->is_first = is_first > 0;
    return is_first < 0                      ? is_first
           : is_first && is_connected(saved) ? copy_packets(saved, descriptor->fd, seen->draft)
                                             : 0;
}

/* The job's last start may have left its name behind. */
static int take_name(const struct saved_socket *saved, int fd)
{
    struct stat status;
    if (!is_moving && saved->address.sun_path[0] != '\0' && lstat(saved->address.sun_path, &status) == 0 &&
        S_ISSOCK(status.st_mode))
        unlink(saved->address.sun_path);
    if (saved->address_length > sizeof(sa_family_t) &&
        bind(fd, (const struct sockaddr *)&saved->address, saved->address_length) < 0)
        return -1;
    return saved->facts.udiag_state == TCP_LISTEN ? listen(fd, (int)saved->queue.udiag_wqueue) : 0;
}

/* What waited here is sent from the other end, whose own room is put back once all is there. */
static int send_packets(const struct saved_socket *saved, int other_end)
{
    if (saved->packets)
        setsockopt(other_end, SOL_SOCKET, SO_SNDBUF, &(int){INT_MAX / 2}, sizeof(int));
    for (const struct packet *packet = saved->packets; packet; packet = packet->next)
        if (send(other_end, packet->bytes, packet->length, MSG_DONTWAIT | MSG_NOSIGNAL) !=
            (ssize_t)packet->length)
            return -1;
    return 0;
}

static int open_again(const struct descriptor *descriptor, int lowest_free)
{
    const struct saved_socket *saved = descriptor->state;
    int ends[2] = {-1, -1};
    unsigned count = is_connected(saved) ? 2 : 1, own = end_of(saved);
    if ((count == 2 ? socketpair(AF_UNIX, saved->facts.udiag_type, 0, ends)
                    : (ends[0] = socket(AF_UNIX, saved->facts.udiag_type, 0))) < 0 ||
        sharing_offer_fds(saved->id, ends, count, lowest_free) < 0 ||
        (saved->is_first && (count == 2 ? send_packets(saved, ends[!own]) : take_name(saved, ends[0])) < 0))
        return -1;
    close_fd(&ends[!own]);
    return ends[own];
}

static void settle(const struct descriptor *descriptor)
{
    const struct saved_socket *saved = descriptor->state;
    setsockopt(descriptor->fd, SOL_SOCKET, SO_SNDBUF, &(int){saved->send_room / 2},
               sizeof(int)); /* which doubles it */
    if (saved->shutdown != 0)
        shutdown(descriptor->fd, saved->shutdown - 1);
}

const struct descriptor_kind unix_socket_kind = {
    "socket:", sizeof(struct saved_socket), save, .open = open_again, .settle = settle, .is_borrowed = true};
