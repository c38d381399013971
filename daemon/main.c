/* belayd: one for each node. It knows the jobs, lends their ranks each other's queues, carries their traffic
 * to other nodes, and coordinates checkpoints. */
#include "daemon/network.h"
#include "daemon/requests.h"
#include "daemon/settings.h"
#include "proto/address.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static const char usage[] =
    "Usage: belayd [OPTIONS]\n"
    "\n"
    "Serves Belay jobs on this node until SIGTERM or SIGINT. It needs no root.\n"
    "`belay run` starts a private one when it finds none.\n"
    "\n"
    "  --socket ADDRESS  a path, or @name in the abstract namespace\n"
    "                    (default: $" ENV_SOCKET ", or else " SYSTEM_DAEMON_ADDRESS ")\n"
    "  --private         for `belay run`: listen on descriptor 3, serve one user, and exit when idle\n"
    "  --version\n"
    "\n"
    "For jobs on several nodes. A variable stands in for an option that is not given.\n";

static void raise_limit(int resource)
{
    struct rlimit limit;
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
}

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
    raise_limit(RLIMIT_NOFILE);
    raise_limit(RLIMIT_MEMLOCK);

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
    struct option options[SETTING_COUNT + 5] = {
        [SETTING_COUNT] = {"socket", required_argument, NULL, 's'},
        {"private", no_argument, NULL, 'p'},
        {"version", no_argument, NULL, 'V'},
        {"help", no_argument, NULL, 'h'},
    };
    settings_list_options(options);
    const char *given[SETTING_COUNT] = {0};
    const char *address = getenv(ENV_SOCKET);
    bool is_private = false;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 's') {
            address = optarg;
        } else if (option == 'p') {
            is_private = true;
        } else if (option >= SETTING_OPTION) {
            given[option - SETTING_OPTION] = optarg;
        } else if (option == 'V') {
            return puts("belayd " RELEASE_VERSION) < 0;
        } else {
            fputs(usage, option == '?' ? stderr : stdout);
            settings_print_help(option == '?' ? stderr : stdout);
            return option == '?' ? 2 : 0;
        }
    }
    if (optind < argc) {
        fprintf(stderr, "belayd: unexpected argument \"%s\"\n", argv[optind]);
        return 2;
    }
    static struct engine_settings settings;
    struct reason why;
    if (settings_read(given, &settings, &why) < 0) {
        fprintf(stderr, "belayd: %s\n", why.text);
        requests_refuse_network(&why);
        if (!is_private)
            return 2;
    }
    engine_configure(&settings, &network_events);
    return serve(address && *address != '\0' ? address : SYSTEM_DAEMON_ADDRESS, is_private);
}
