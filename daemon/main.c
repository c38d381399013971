/* belayd: one for each node. It knows the jobs, lends their ranks each other's queues, and coordinates
 * checkpoints. */
#include "daemon/requests.h"
#include "proto/address.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static const char usage[] =
    "Usage: belayd [--socket ADDRESS]\n"
    "\n"
    "Serves Belay jobs on this node until SIGTERM or SIGINT. It needs no root.\n"
    "`belay run` starts a private one when it finds none.\n"
    "\n"
    "  --socket ADDRESS  a path, or @name in the abstract namespace\n"
    "                    (default: $" ENV_SOCKET ", or else " SYSTEM_DAEMON_ADDRESS ")\n"
    "  --private         for `belay run`: listen on descriptor 3, serve one user, and exit when idle\n"
    "  --version\n";

static void on_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    (void)watcher;
    (void)events;
    ev_break(loop, EVBREAK_ALL);
}

static int serve(const char *address, bool is_private)
{
    struct reason why;
    umask(0111); /* anyone may connect: credentials decide what they can do */
    int listener = is_private ? PRIVATE_DAEMON_FD : daemon_listen(address, &why);
    if (listener < 0) {
        fprintf(stderr, "belayd: %s\n", why.text);
        return 1;
    }
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    static ev_signal terminate, interrupt;
    ev_signal_init(&terminate, on_signal, SIGTERM);
    ev_signal_init(&interrupt, on_signal, SIGINT);
    ev_signal_start(EV_DEFAULT, &terminate);
    ev_signal_start(EV_DEFAULT, &interrupt);
    signal(SIGPIPE, SIG_IGN);
    clients_serve(listener, is_private, &request_handlers);
    if (address[0] != '@')
        unlink(address);
    return 0;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"socket", required_argument, NULL, 's'},
        {"private", no_argument, NULL, 'p'},
        {"version", no_argument, NULL, 'V'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    const char *address = getenv(ENV_SOCKET);
    bool is_private = false;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 's') {
            address = optarg;
        } else if (option == 'p') {
            is_private = true;
        } else {
            fputs(option == 'V' ? "belayd " RELEASE_VERSION "\n" : usage, option == '?' ? stderr : stdout);
            return option == '?' ? 2 : 0;
        }
    }
    if (optind < argc) {
        fprintf(stderr, "belayd: unexpected argument \"%s\"\n", argv[optind]);
        return 2;
    }
    return serve(address && *address != '\0' ? address : SYSTEM_DAEMON_ADDRESS, is_private);
}
