#include "libclient/image/services.h"

#include "proto/base/maps.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* nscd's "certainly running" and its time stamp; sssd's status and seed. */
#define LIVENESS_AT 12
#define LIVENESS_BYTES 12

static bool is_under(const char *path, const char *const *prefixes, size_t count)
{
    path += starts_with(path, "/var/run/") ? strlen("/var") : 0;
    while (count > 0 && !starts_with(path, prefixes[count - 1]))
        count--;
    return count > 0;
}

bool services_own_socket(int fd)
{
    static const char *const places[] = {"/dev/log",
                                         "/run/systemd/journal/dev-log",
                                         "/run/nscd/",
                                         "/run/nslcd/",
                                         "/var/lib/sss/pipes/",
                                         "/run/samba/winbindd/",
                                         "/run/systemd/userdb/"};
    struct sockaddr_un peer = {0};
    socklen_t length = sizeof(peer) - 1;
    if (getpeername(fd, (struct sockaddr *)&peer, &length) < 0 || peer.sun_family != AF_UNIX)
        return false;
    char byte;
    struct pollfd end = {.fd = fd};
    return is_under(peer.sun_path, places, ARRAY_LENGTH(places)) ||
           (poll(&end, 1, 0) == 1 && end.revents & POLLHUP &&
            recv(fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) <= 0);
}

int services_dead_socket(int type)
{
    int ends[2];
    if (socketpair(AF_UNIX, type, 0, ends) < 0)
        return -1;
    shutdown(ends[0], SHUT_RDWR);
    close(ends[1]);
    return ends[0];
}

bool services_own_cache(const char *path)
{
    static const char *const places[] = {"/var/cache/nscd/", "/var/db/nscd/", "/var/lib/nscd/", "/run/nscd/",
                                         "/var/lib/sss/mc/"};
    return is_under(path, places, ARRAY_LENGTH(places));
}

void services_mark_stale(unsigned char *cache)
{
    memset(cache + LIVENESS_AT, 0, LIVENESS_BYTES);
}
