/* Lending the kernel pages that have no file, so that only the receiver copies them. */
#include "driver/tcp/tcp.h"

#include "proto/files/file_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

/* A shorter put is still in the cache, and copying it is quicker than taking its pages one by one. */
#define PIPED_MIN (4 * MIB)
#define PIPE_BYTES (256 * KIB)

bool tcp_may_pipe(const struct tcp_link *link, const struct tcp_packet *packet)
{
    const struct tcp *tcp = tcp_of(link);
    return packet->header.length >= PIPED_MIN && tcp->base.descriptor_count > 1 &&
           (tcp->piped == 0 || tcp->piping == link);
}

/* splice() has no MSG_NOSIGNAL, and the signals are the program's. The mark says that it changes no file. */
static long splice_quietly(int pipe, int socket, size_t length)
{
    uint64_t broken_pipe = 1ULL << (SIGPIPE - 1), before = 0;
    raw_syscall6(SYS_rt_sigprocmask, SIG_BLOCK, (long)&broken_pipe, (long)&before, sizeof(before), 0, 0);
    long written = raw_syscall6(SYS_splice, pipe, 0, socket, 0, (long)length,
                                (long)WATCH_MARK << 32 | SPLICE_F_NONBLOCK);
    if (written != (long)length && written != -EAGAIN)
        raw_syscall6(SYS_rt_sigtimedwait, (long)&broken_pipe, 0, (long)&(struct timespec){0}, sizeof(before),
                     0, 0);
    raw_syscall6(SYS_rt_sigprocmask, SIG_SETMASK, (long)&before, 0, sizeof(before), 0, 0);
    return written;
}

ssize_t tcp_write_through_pipe(struct tcp_link *link, const void *bytes, size_t length, size_t *total)
{
    struct tcp *tcp = tcp_of(link);
    const int *ends = &tcp->base.descriptors[1];
    if (!tcp->has_sized_pipe) /* not before, since that counts against its user's limit for all pipes */
        fcntl(ends[1], F_SETPIPE_SZ, PIPE_BYTES);
    tcp->has_sized_pipe = true;
    if (tcp->piped == 0) {
        struct iovec piece = {(void *)bytes, *total = length};
        long lent = raw_syscall6(SYS_vmsplice, ends[1], (long)&piece, 1, SPLICE_F_NONBLOCK, 0, 0);
        if (lent <= 0) /* not all memory has pages to lend */
            return raw_syscall6(SYS_sendto, link->socket, (long)bytes, (long)length, MSG_NOSIGNAL, 0, 0);
        tcp->piping = link;
        tcp->piped = (size_t)lent;
    }
    long written = splice_quietly(ends[0], link->socket, *total = tcp->piped);
    tcp->piped -= written > 0 ? (size_t)written : 0;
    return written;
}

void tcp_leave_pipe(struct tcp_link *link)
{
    struct tcp *tcp = tcp_of(link);
    if (tcp->piping != link)
        return;
    while (raw_syscall(SYS_read, tcp->base.descriptors[1], (long)link->input, sizeof(link->input)) > 0)
        continue;
    tcp->piping = NULL;
    tcp->piped = 0;
}
