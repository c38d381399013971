#include "libclient/image/sharing.h"

#include "libclient/image/files/desk.h"
#include "proto/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

bool is_moving;

static int connection = -1;

int move_fd_up(int fd, int lowest_fd)
{
    if (fd < 0 || fd >= lowest_fd)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, lowest_fd);
    close(fd);
    return moved;
}

int sharing_connect(int lowest_fd)
{
    struct sockaddr_un address = {AF_UNIX, ""};
    memcpy(address.sun_path, board->tree_address, TREE_ADDRESS_BYTES);
    if (connection >= 0)
        return 0;
    connection = move_fd_up(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), lowest_fd);
    if (connection >= 0 &&
        connect(connection, (struct sockaddr *)&address, sizeof(sa_family_t) + TREE_ADDRESS_BYTES) == 0)
        return 0;
    int error = -errno;
    sharing_disconnect();
    return error;
}

void sharing_disconnect(void)
{
    close_fd(&connection);
}

void sharing_forget(void)
{
    connection = -1;
}

bool sharing_owns_fd(int fd)
{
    return fd == connection;
}

int sharing_tell(struct tree_message *message)
{
    int error = sharing_connect(0);
    message->rank = desk_rank();
    return error < 0 ? error : tree_send(connection, message);
}

int sharing_listen(struct tree_message *message)
{
    return tree_receive(connection, message);
}

int sharing_claim(struct draft *draft, struct tree_message *claim)
{
    int error = sharing_tell(claim);
    if (error < 0 || (error = sharing_listen(claim)) < 0)
        return fail(draft->why, error, "cannot tell belay-ckptd what it shares: %s", errno_text(error));
    return claim->error < 0 ? fail(draft->why, claim->error, "%s", claim->why.text)
                            : !!(claim->flags & TREE_IS_FIRST);
}

int sharing_claim_memory(struct draft *draft, const struct stat *status, uint64_t offset, uint64_t length,
                         bool writes, uint64_t *id)
{
    struct tree_message claim = {TREE_CLAIM_MEMORY,        .flags = writes ? TREE_WRITES : 0,
                                 .device = status->st_dev, .inode = status->st_ino,
                                 .offset = offset,         .length = length};
    int result = sharing_claim(draft, &claim);
    *id = claim.id;
    return result;
}

int sharing_offer(struct tree_message *offer, int lowest_fd)
{
    offer->type = TREE_OFFER;
    int error = sharing_tell(offer);
    tree_close_fds(offer);
    if (error == 0 && (error = sharing_listen(offer)) == 0)
        error = offer->error;
    for (unsigned i = 0; i < offer->fd_count && error == 0; i++)
        error = (offer->fds[i] = move_fd_up(offer->fds[i], lowest_fd)) < 0 ? -errno : 0;
    errno = -error;
    return error < 0 ? -1 : !!(offer->flags & TREE_IS_FIRST);
}

int sharing_offer_fds(uint64_t id, int *fds, unsigned count, int lowest_fd)
{
    struct tree_message offer = {.id = id, .fd_count = count};
    memcpy(offer.fds, fds, count * sizeof(*fds));
    int result = id == 0 ? 1 : sharing_offer(&offer, lowest_fd);
    for (unsigned i = 0; i < count && result >= 0; i++)
        result = (fds[i] = move_fd_up(offer.fds[i], lowest_fd)) < 0 ? -1 : result;
    return result;
}
