/* Preloaded into a job: counts the connections and control messages of rank 1 while the file "armed" exists.
 * Before the one whose number is in that file, it makes the file "stalled" and waits until "armed" has gone.
 */
#undef _FORTIFY_SOURCE

#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WRAPPER __attribute__((visibility("default")))

static void stall_if_due(void)
{
    const char *rank = getenv("BELAY_RANK");
    int armed = rank && strcmp(rank, "1") == 0 ? open("armed", O_RDWR | O_APPEND) : -1;
    if (armed < 0)
        return;
    char text[9] = ""; /* after the number, the file grows by a byte for each */
    bool is_due = pread(armed, text, 8, 0) == 8 && write(armed, "x", 1) == 1 &&
                  lseek(armed, 0, SEEK_CUR) - 8 == strtol(text, NULL, 10);
    close(armed);
    if (!is_due)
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
