/* Preloaded into a job: counts the connections and control messages of rank 1 while the file "armed" exists.
 * Before the one whose number is in that file, it makes the file "stalled" and waits until "armed" has gone.
 */
#undef _FORTIFY_SOURCE

#include "tests/programs/armed.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static void stall_if_due(void)
{
    const char *rank = getenv("BELAY_RANK");
    if (!rank || strcmp(rank, "1") != 0 || !armed_event_is_due())
        return;
    close(creat("stalled", 0600));
    while (access("armed", F_OK) == 0)
        usleep(1000);
}

WRAPPER int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    stall_if_due();
    return (int)syscall(SYS_connect, fd, address.__sockaddr__, length);
}

WRAPPER ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    stall_if_due();
    return syscall(SYS_sendmsg, fd, message, flags);
}
