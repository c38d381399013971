#include "ckptd/relay/carrier.h"

#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/base/list.h"

#include <argz.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define READ_BYTES (64 * KIB)
#define LOOK_SECONDS_FIRST 50e-6
#define LOOK_SECONDS_MOST 0.01

struct carrier {
    struct list link;
    struct branch *branch;
    int socket; /* or -1 */
    ev_io reader, writer;
    struct bytes output;
    pid_t pid; /* until it has been reaped */
    struct channel_closed closed;
    ev_timer look; /* for its process's end */
    int64_t deadline;
};

static struct ev_loop *own_loop;
static int own_lock;
static struct list carriers = {&carriers, &carriers};
static pthread_mutex_t sending = PTHREAD_MUTEX_INITIALIZER;
static ev_async blocked;

/* A channel that has failed shows it at the next read. */
static void flush(struct carrier *carrier)
{
    struct bytes *output = &carrier->output;
    ssize_t sent = send(carrier->socket, output->data + output->start, bytes_length(output),
                        MSG_DONTWAIT | MSG_NOSIGNAL);
    output->start = sent >= 0 ? output->start + (size_t)sent : errno == EAGAIN ? output->start : output->end;
}

/* Only the loop's own thread may start a watcher. */
static void on_blocked(struct ev_loop *loop, ev_async *watcher, int events)
{
    (void)watcher, (void)events;
    pthread_mutex_lock(&sending);
    LIST_FOR_EACH (link, &carriers) {
        struct carrier *carrier = (struct carrier *)link;
        if (carrier->socket >= 0 && bytes_length(&carrier->output) > 0)
            ev_io_start(loop, &carrier->writer);
    }
    pthread_mutex_unlock(&sending);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    struct carrier *carrier = CONTAINER_OF(watcher, struct carrier, writer);
    pthread_mutex_lock(&sending);
    flush(carrier);
    if (bytes_length(&carrier->output) == 0) {
        ev_io_stop(loop, watcher);
        bytes_free(&carrier->output);
    }
    pthread_mutex_unlock(&sending);
}

void carrier_send(struct branch *branch, const struct channel_frame *frame)
{
    pthread_mutex_lock(&sending);
    struct carrier *carrier = branch->carrier;
    if (carrier && carrier->socket >= 0) {
        bytes_append_frame(&carrier->output, frame);
        flush(carrier);
        if (bytes_length(&carrier->output) > 0)
            ev_async_send(own_loop, &blocked);
    }
    pthread_mutex_unlock(&sending);
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop, (void)events;
    struct branch *branch = CONTAINER_OF(watcher, struct carrier, reader)->branch;
    ssize_t got = recv(watcher->fd, bytes_make_room(&branch->input, READ_BYTES), READ_BYTES, MSG_DONTWAIT);
    if (got > 0) {
        branch->input.end += (size_t)got;
        router_on_input(branch);
    } else if (got == 0 || errno != EAGAIN) {
        carrier_hang_up(branch, router_patience(branch));
    }
}

void carrier_listen(struct branch *branch, bool listens)
{
    if (branch->carrier && branch->carrier->socket >= 0)
        (listens ? ev_io_start : ev_io_stop)(own_loop, &branch->carrier->reader);
}

static void close_socket(struct carrier *carrier)
{
    pthread_mutex_lock(&sending);
    ev_io_stop(own_loop, &carrier->reader);
    ev_io_stop(own_loop, &carrier->writer);
    close_fd(&carrier->socket);
    pthread_mutex_unlock(&sending);
}

static void forget(struct carrier *carrier)
{
    ev_timer_stop(own_loop, &carrier->look);
    pthread_mutex_lock(&sending);
    carrier->branch->carrier = NULL;
    list_remove(&carrier->link);
    pthread_mutex_unlock(&sending);
    bytes_free(&carrier->output);
    free(carrier);
}

static void on_look(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)events;
    struct carrier *carrier = CONTAINER_OF(timer, struct carrier, look);
    if (carrier->pid > 0 && waitpid(carrier->pid, &carrier->closed.status, WNOHANG) == 0) {
        if (clock_now() >= carrier->deadline)
            kill(carrier->pid, SIGKILL);
        timer->repeat *= timer->repeat < LOOK_SECONDS_MOST ? 2 : 1;
        ev_timer_again(loop, timer);
        return;
    }
    struct branch *branch = carrier->branch;
    struct channel_closed closed = carrier->closed;
    forget(carrier);
    router_on_closed(branch, closed);
}

void carrier_adopt(struct branch *branch, int socket, pid_t pid)
{
    struct carrier *carrier = checked(calloc(1, sizeof(*carrier)));
    *carrier = (struct carrier){.branch = branch, .socket = socket, .pid = pid, .closed.pid = pid};
    ev_io_init(&carrier->reader, on_readable, socket, EV_READ);
    ev_io_init(&carrier->writer, on_writable, socket, EV_WRITE);
    ev_timer_init(&carrier->look, on_look, 0, LOOK_SECONDS_FIRST);
    pthread_mutex_lock(&sending);
    list_append(&carriers, &carrier->link);
    branch->carrier = carrier;
    pthread_mutex_unlock(&sending);
    carrier_listen(branch, true);
}

void carrier_hang_up(struct branch *branch, int64_t patience)
{
    if (!branch->carrier)
        carrier_adopt(branch, -1, 0);
    struct carrier *carrier = branch->carrier;
    close_socket(carrier);
    if (patience == 0 && carrier->pid > 0)
        kill(carrier->pid, SIGKILL);
    carrier->deadline = clock_now() + patience;
    ev_timer_again(own_loop, &carrier->look);
}

int carrier_reap_child(pid_t *pid, int64_t deadline)
{
    int status = 0;
    for (int64_t pause = 50 * MICROSECOND; *pid > 0 && waitpid(*pid, &status, WNOHANG) == 0;) {
        if (clock_now() >= deadline)
            kill(*pid, SIGKILL);
        clock_nap(pause);
        pause += pause < 10 * MILLISECOND ? pause / 2 : 0;
    }
    *pid = 0;
    return status;
}

void carrier_reap(struct branch *branch, int64_t deadline)
{
    struct carrier *carrier = branch->carrier;
    if (!carrier)
        return;
    close_socket(carrier);
    carrier_reap_child(&carrier->pid, deadline);
    forget(carrier);
}

int carrier_spawn(pid_t *pid, const char *program, char *const *words, bool is_launched, int channel,
                  int lock)
{
    /* Above all of the numbers that they are about to be given. */
    channel = fcntl(channel, F_DUPFD_CLOEXEC, CHANNEL_OUT_FD + 1);
    lock = fcntl(lock, F_DUPFD_CLOEXEC, CHANNEL_OUT_FD + 1);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, channel, is_launched ? STDIN_FILENO : CHANNEL_FD);
    if (is_launched)
        posix_spawn_file_actions_adddup2(&actions, channel, STDOUT_FILENO);
    if (lock >= 0)
        posix_spawn_file_actions_adddup2(&actions, lock, CHANNEL_LOCK_FD);
    else
        posix_spawn_file_actions_addopen(&actions, CHANNEL_LOCK_FD, "/dev/null", O_RDONLY, 0);
    /* The terminal's signals are for us alone. ssh then fails at once where it would ask for a password. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    sigset_t held; /* a launcher must outlive the signal that has its job saved */
    posix_spawnattr_setsigmask(&attributes, preemption_signals(&held));
    int error = -posix_spawnp(pid, program, &actions, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close_fd(&channel);
    close_fd(&lock);
    return error;
}

/* ssh would hand a path to a shell, and `ip netns exec` would not. So the launcher starts a shell of our own,
 * and the path goes to that one's stdin. Nothing follows it until the banner is back, as the shell may read
 * ahead. */
static void send_command(struct carrier *carrier, const char *program)
{
    struct bytes *output = &carrier->output;
    bytes_append(output, "exec '", strlen("exec '"));
    for (; *program != '\0'; program++)
        bytes_append(output, *program == '\'' ? "'\\''" : program, *program == '\'' ? strlen("'\\''") : 1);
    bytes_append(output, "' --launched\n", strlen("' --launched\n"));
    flush(carrier);
}

void carrier_call(struct branch *branch, const char *strings, size_t length)
{
    char **words = checked(calloc(argz_count(strings, length) + 1, sizeof(*words)));
    argz_extract(strings, length, words);
    bool is_launched = words[1];
    int ends[2] = {-1, -1};
    pid_t pid = 0;
    int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0
                    ? -errno
                    : carrier_spawn(&pid, words[is_launched],
                                    is_launched ? words + 1 : (char *[]){"belay-ckptd", NULL}, is_launched,
                                    ends[1], own_lock);
    close_fd(&ends[1]);
    carrier_adopt(branch, ends[0], error < 0 ? 0 : pid);
    branch->carrier->closed.error = error;
    if (error < 0)
        carrier_hang_up(branch, 0);
    else if (is_launched)
        send_command(branch->carrier, words[0]);
    free(words);
}

void carriers_init(struct ev_loop *loop, int lock)
{
    own_loop = loop;
    own_lock = lock;
    ev_set_cb(&blocked, on_blocked);
    ev_async_start(loop, &blocked);
}
