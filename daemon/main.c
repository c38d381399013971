/* belayd: one for each node. It knows the jobs, lends their ranks each other's queues, carries their traffic
 * to other nodes, and coordinates checkpoints. */
#include "daemon/log.h"
#include "daemon/network.h"
#include "daemon/node.h"
#include "daemon/requests.h"
#include "daemon/systemd.h"
#include "proto/control/address.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SYSTEM_CONFIG "/etc/belay/belayd.conf"
#define EXIT_BAD_SETTING 2

static const char usage[] =
    "Usage: belayd [OPTIONS]\n"
    "\n"
    "Serves Belay jobs on this node until SIGTERM or SIGINT. Running jobs wait for the next belayd, and go "
    "on.\n"
    "SIGHUP reloads the configuration. It needs no root, and `belay run` starts a private one when it finds "
    "none.\n"
    "\n"
    "Options:\n"
    "  --config FILE          the settings (default at the system's socket: " SYSTEM_CONFIG ")\n"
    "  --check-config [FILE]  read them, say what is wrong, and exit\n"
    "  --private              for `belay run`: listen on descriptor 3, serve one user, and exit when idle\n"
    "  --version              print the release\n";

static const char closing_words[] = "\n"
                                    "Exit status: 0; 1 if it cannot listen; 2 for a bad option or setting.\n"
                                    "\n"
                                    "Example: belayd --check-config " SYSTEM_CONFIG "\n";

static struct setting_sources sources;

static void raise_limit(int resource)
{
    struct rlimit limit;
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
}

static void on_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    (void)events;
    struct reason why;
    if (watcher->signum != SIGHUP)
        ev_break(loop, EVBREAK_ALL);
    else if (settings_reload(&sources, &why) < 0)
        log_line(LOG_ERR, "%s. The settings stay as they were.", why.text);
    else
        log_line(LOG_INFO, "the settings are reloaded");
}

static void feed_watchdog(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop;
    (void)timer;
    (void)events;
    engine_review(); /* so that a stuck engine counts too */
    systemd_notify("WATCHDOG=1");
}

static void watch_signals_and_watchdog(bool is_private)
{
    static const int signals[] = {SIGTERM, SIGINT, SIGHUP};
    static ev_signal watchers[ARRAY_LENGTH(signals)];
    static ev_timer watchdog;
    /* A scheduler signals a private one along with its jobs, which need it to be saved. It leaves after them.
     */
    if (is_private) {
        signal(SIGTERM, SIG_IGN);
        signal(SIGUSR1, SIG_IGN);
    }
    for (size_t i = is_private; i < ARRAY_LENGTH(signals); i++) {
        ev_signal_init(&watchers[i], on_signal, signals[i]);
        ev_signal_start(EV_DEFAULT, &watchers[i]);
    }
    signal(SIGPIPE, SIG_IGN);
    ev_timer_init(&watchdog, feed_watchdog, 0, systemd_watchdog_seconds() / 4);
    ev_timer_again(EV_DEFAULT, &watchdog);
}

static int serve(bool is_private, const struct reason *trouble)
{
    const char *address = settings.socket ? settings.socket : SYSTEM_DAEMON_ADDRESS;
    bool is_activated = !is_private && systemd_has_passed_socket();
    struct reason why;
    umask(0111); /* anyone may connect: credentials decide what they can do */
    int listener = is_private     ? PRIVATE_DAEMON_FD
                   : is_activated ? systemd_take_socket(&address, &why)
                                  : daemon_listen(address, &why);
    if (listener < 0 || engine_configure(&settings.engine, &network_events, address, &why) < 0) {
        log_line(LOG_ERR, "%s", why.text);
        return 1;
    }
    raise_limit(RLIMIT_NOFILE);
    raise_limit(RLIMIT_MEMLOCK);
    node_init(address, is_private, trouble);
    watch_signals_and_watchdog(is_private);
    log_line(LOG_INFO, "release " RELEASE_VERSION " serves at %s", address);
    if (!is_private) /* that one has the environment of whichever service ran `belay run` */
        systemd_notify("READY=1");
    clients_serve(listener, is_private, &request_handlers);
    if (address[0] != '@' && !is_activated)
        unlink(address);
    return 0;
}

static int start(bool is_private, bool only_checks)
{
    struct reason why;
    bool has_own_socket = sources.options[SETTING_SOCKET] || getenv(ENV_SOCKET);
    if (!sources.file &&
        (only_checks || (!is_private && !has_own_socket && access(SYSTEM_CONFIG, F_OK) == 0)))
        sources.file = SYSTEM_CONFIG;
    int error = settings_read(&sources, &settings, &why);
    if (error < 0)
        log_line(LOG_ERR, "%s", why.text);
    /* Nobody reads a private daemon's log, so it stays to tell whoever needs the network. */
    if (error < 0 && !is_private)
        return EXIT_BAD_SETTING;
    if (only_checks)
        return printf("%s is valid\n", sources.file) < 0;
    return serve(is_private, error < 0 ? &why : NULL);
}

int main(int argc, char **argv)
{
    struct option options[SETTING_COUNT + 6] = {
        [SETTING_COUNT] = {"config", required_argument, NULL, 'c'},
        {"check-config", optional_argument, NULL, 'C'},
        {"private", no_argument, NULL, 'p'},
        {"version", no_argument, NULL, 'V'},
        {"help", no_argument, NULL, 'h'},
    };
    settings_list_options(options);
    bool is_private = false, only_checks = false;
    for (int option; (option = getopt_long(argc, argv, "hc:", options, NULL)) != -1;) {
        if (option == 'c' || option == 'C') {
            sources.file = optarg ? optarg : sources.file;
            only_checks |= option == 'C';
        } else if (option == 'p') {
            is_private = true;
        } else if (option >= SETTING_OPTION) {
            sources.options[option - SETTING_OPTION] = optarg;
        } else if (option == 'V') {
            return puts("belayd " RELEASE_VERSION) < 0;
        } else if (option == 'h') {
            fputs(usage, stdout);
            settings_print_help(stdout);
            return fputs(closing_words, stdout) < 0;
        } else {
            fputs("See `belayd --help`.\n", stderr);
            return EXIT_BAD_SETTING;
        }
    }
    if (only_checks && !sources.file && optind < argc)
        sources.file = argv[optind++];
    if (optind < argc) {
        log_line(LOG_ERR, "unexpected argument \"%s\"", argv[optind]);
        return EXIT_BAD_SETTING;
    }
    /* For libfabric, if it comes to be loaded. A job's environment names Belay's own provider, and two
     * libraries that come with it would catch our signals. */
    unsetenv("FI_PROVIDER");
    setenv("IPATH_NO_BACKTRACE", "1", 1);
    setenv("HFI_NO_BACKTRACE", "1", 1);
    return start(is_private, only_checks);
}
