#include "ckptd/call_back.h"

#include "proto/base/environment.h"
#include "proto/base/io.h"
#include "proto/launch/call_back.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *given_or(const char *given, const char *variable)
{
    const char *value = given && strcmp(given, "-") != 0 ? given : getenv(variable);
    return value ? value : "";
}

static int dial(const struct call_back *call, const char *whom, const char *address, const char *port)
{
    struct addrinfo *found = NULL;
    int fd = -1, error = getaddrinfo(address, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    const char *cause = gai_strerror(error);
    for (const struct addrinfo *next = found; next && fd < 0; next = next->ai_next) {
        fd = socket(next->ai_family, SOCK_STREAM, 0);
        if (connect(fd, next->ai_addr, next->ai_addrlen) < 0 || send_fully(fd, call, sizeof(*call)) < 0) {
            cause = errno_text(errno);
            close_fd(&fd);
        }
    }
    if (fd < 0) {
        fprintf(stderr, "belay: node %s cannot reach %s at %s, port %s: %s\n", call->name, whom, address,
                port, cause);
        exit(EXIT_NOT_STARTED);
    }
    freeaddrinfo(found);
    return fd;
}

void call_back(char **arguments)
{
    struct call_back call = {0};
    copy_text(call.secret, sizeof(call.secret), given_or(NULL, arguments[0]));
    copy_text(call.name, sizeof(call.name), given_or(arguments[3], "SLURMD_NODENAME"));
    gethostname(call.host_name, sizeof(call.host_name) - 1);
    int fd = dial(&call, "`belay run`", given_or(arguments[1], "SLURM_LAUNCH_NODE_IPADDR"), arguments[2]);
    struct call_back_answer answer;
    if (read_fully(fd, &answer, sizeof(answer)) != sizeof(answer))
        exit(EXIT_NOT_STARTED); /* `belay run` knows why */
    answer.address[sizeof(answer.address) - 1] = answer.port[sizeof(answer.port) - 1] = '\0';
    if (answer.address[0] != '\0') {
        close(fd);
        call.line = answer.line;
        fd = dial(&call, "its relay", answer.address, answer.port);
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    dup2(fd, STDIN_FILENO);
    dup2(fd, STDOUT_FILENO);
}
