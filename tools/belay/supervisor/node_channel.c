#include "tools/belay/supervisor/node_channel.h"

#include "proto/base/clock.h"
#include "proto/base/environment.h"
#include "proto/base/io.h"
#include "tools/belay/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define READ_BYTES (64 * KIB)

struct nodes nodes;

static pthread_mutex_t sending = PTHREAD_MUTEX_INITIALIZER;
static ev_async blocked;

static char *make_room(struct bytes *bytes, size_t length)
{
    if (bytes->start == bytes->end)
        bytes->start = bytes->end = 0;
    if (bytes->room - bytes->end < length && bytes->start > 0) {
        memmove(bytes->data, bytes->data + bytes->start, bytes->end -= bytes->start);
        bytes->start = 0;
    }
    if (bytes->room - bytes->end < length) {
        bytes->room = 2 * (bytes->end + length);
        bytes->data = or_exit(realloc(bytes->data, bytes->room));
    }
    return bytes->data + bytes->end;
}

void bytes_append(struct bytes *bytes, const void *data, size_t length)
{
    if (length > 0)
        memcpy(make_room(bytes, length), data, length);
    bytes->end += length;
}

static void queue(struct node *node, const void *data, size_t length)
{
    bytes_append(&node->output, data, length);
}

/* A channel that has failed shows it at the next read. */
static void flush(struct node *node)
{
    struct bytes *output = &node->output;
    ssize_t sent = send(node->socket, output->data + output->start, output->end - output->start,
                        MSG_DONTWAIT | MSG_NOSIGNAL);
    output->start = sent >= 0 ? output->start + (size_t)sent : errno == EAGAIN ? output->start : output->end;
}

/* Only the loop's own thread may start a watcher. */
static void on_blocked(struct ev_loop *loop, ev_async *watcher, int events)
{
    (void)watcher, (void)events;
    pthread_mutex_lock(&sending);
    for (struct node *node = nodes.called; node <= nodes_visitor(); node++)
        if (node->socket >= 0 && node->output.start < node->output.end)
            ev_io_start(loop, &node->writer);
    pthread_mutex_unlock(&sending);
}

static void on_writable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)events;
    struct node *node = CONTAINER_OF(watcher, struct node, writer);
    pthread_mutex_lock(&sending);
    flush(node);
    if (node->output.start == node->output.end)
        ev_io_stop(loop, watcher);
    pthread_mutex_unlock(&sending);
}

static void send_locked(struct node *node, enum channel_type type, int value, const void *body, size_t length)
{
    if (node->socket < 0)
        return;
    queue(node, &(struct channel_header){type, value, (uint32_t)length}, sizeof(struct channel_header));
    queue(node, body, length);
    flush(node);
    if (node->output.start < node->output.end)
        ev_async_send(main_loop, &blocked);
}

void node_send(struct node *node, enum channel_type type, int value, const void *body, size_t length)
{
    pthread_mutex_lock(&sending);
    send_locked(node, type, value, body, length);
    pthread_mutex_unlock(&sending);
}

void nodes_send_to_lease_holders(enum channel_type type, const void *body, size_t length)
{
    pthread_mutex_lock(&sending);
    for (struct node *node = nodes.called; node <= nodes_visitor(); node++)
        if (node->holds_lease)
            send_locked(node, type, 0, body, length);
    pthread_mutex_unlock(&sending);
}

void nodes_send(enum channel_type type, int value, const void *body, size_t length)
{
    for (uint32_t i = 0; i < nodes.count; i++)
        node_send(nodes.placed[i], type, value, body, length);
}

bool nodes_have_reached(enum node_stage stage)
{
    for (uint32_t i = 0; i < nodes.count; i++)
        if (nodes.placed[i]->stage < stage)
            return false;
    return true;
}

bool barrier_arrive(struct barrier *barrier, uint32_t round)
{
    if (round > barrier->round)
        *barrier = (struct barrier){round, 0};
    if (round < barrier->round || ++barrier->arrived < nodes.count)
        return false;
    barrier->arrived = 0;
    return true;
}

static void hang_up(struct node *node)
{
    pthread_mutex_lock(&sending);
    ev_io_stop(main_loop, &node->reader);
    ev_io_stop(main_loop, &node->writer);
    close_fd(&node->socket);
    pthread_mutex_unlock(&sending);
}

const char *node_says(const struct node *node, enum channel_scope scope, const char *text,
                      struct reason *room)
{
    fail(room, 0, "node %s: %s", node->host.name, text);
    return scope == SCOPE_JOB || node->host.name[0] == '\0' ? text : room->text;
}

/* What comes before it is a login script's, and no part of the job's output. */
static void look_for_banner(struct node *node)
{
    struct bytes *input = &node->input;
    size_t length = strlen(CHANNEL_BANNER);
    const char *found = memmem(input->data + input->start, input->end - input->start, CHANNEL_BANNER, length);
    if (found) {
        input->start = (size_t)(found - input->data) + length;
        node->stage = NODE_SET_UP;
        nodes.on_banner(node);
    } else if (input->end - input->start > length) {
        input->start = input->end - length;
    }
}

/* Returns false if the stream makes no sense. */
static bool take_frames(struct node *node)
{
    struct bytes *input = &node->input;
    for (struct channel_header header;
         node->stage > NODE_CALLED && input->end - input->start >= sizeof(header);) {
        memcpy(&header, input->data + input->start, sizeof(header));
        if (header.length > CHANNEL_BODY_MAX)
            return false;
        if (input->end - input->start - sizeof(header) < header.length)
            break;
        struct channel_frame frame = {header.type, header.value, header.length,
                                      or_exit(calloc(header.length + 1, 1))};
        memcpy(frame.body, input->data + input->start + sizeof(header), header.length);
        input->start += sizeof(header) + header.length;
        if ((node != nodes_visitor() || nodes.on_visitor_frame(&frame)) && frame.type < CHANNEL_TYPE_END &&
            nodes.on_frame[frame.type])
            nodes.on_frame[frame.type](node, &frame);
        free(frame.body);
    }
    return true;
}

static void on_readable(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop, (void)events;
    struct node *node = CONTAINER_OF(watcher, struct node, reader);
    ssize_t got = recv(node->socket, make_room(&node->input, READ_BYTES), READ_BYTES, MSG_DONTWAIT);
    bool has_ended = got == 0 || (got < 0 && errno != EAGAIN);
    node->silence = got > 0 ? 0 : node->silence;
    node->input.end += got > 0 ? (size_t)got : 0;
    if (node->stage == NODE_CALLED)
        look_for_banner(node);
    if (!take_frames(node) || has_ended) {
        hang_up(node);
        node_on_closed(node);
    }
}

void node_on_closed(struct node *node)
{
    if (node == nodes_visitor())
        nodes.on_visitor_closed();
    else
        nodes.on_closed(node);
}

/* ssh would hand a path to a shell, and `ip netns exec` would not. So the launcher starts a shell of our own,
 * and the path goes to that one's stdin. Nothing follows it until the banner is back, as the shell may read
 * ahead. */
static void send_command(struct node *node, const char *program)
{
    queue(node, "exec '", strlen("exec '"));
    for (; *program != '\0'; program++)
        queue(node, *program == '\'' ? "'\\''" : program, *program == '\'' ? strlen("'\\''") : 1);
    queue(node, "' --launched\n", strlen("' --launched\n"));
    flush(node);
}

int nodes_spawn(pid_t *pid, const char *program, char *const *words, bool is_launched, int channel, int lock)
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

/* The command that gives a shell on the host. */
static struct words reach(const struct launch *launch, struct host *host, char port[8])
{
    struct words words = {0};
    bool is_here = !launch->has_own_launcher && host_is_this_machine(host);
    for (char *const *word = launch->launcher; *word && !is_here; word++)
        or_exit(words_add(&words, *word));
    snprintf(port, 8, "-p%u", host->port);
    if (host->port != 0 && words.count > 0 && strcmp(basename(words.list[0]), "ssh") == 0)
        or_exit(words_add(&words, port));
    else if (host->port != 0)
        complain(0, "ignoring port=%u of %s: it is for ssh", host->port, host->name);
    if (!is_here)
        or_exit(words_add(&words, host->name));
    or_exit(words_add(&words, "/bin/sh"));
    return words;
}

void node_connect(struct node *node, int socket)
{
    pthread_mutex_lock(&sending);
    node->socket = socket;
    pthread_mutex_unlock(&sending);
    ev_io_init(&node->reader, on_readable, socket, EV_READ);
    ev_io_init(&node->writer, on_writable, socket, EV_WRITE);
    ev_io_start(main_loop, &node->reader);
}

/* A host with no name gets its ckptd with no launcher. */
static int node_start(struct node *node, const struct launch *launch, struct reason *why)
{
    char root[PATH_MAX], ckptd[PATH_MAX];
    int ends[2];
    if (install_root(root, sizeof(root), 2) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(why, "cannot start belay-ckptd");
    snprintf(ckptd, sizeof(ckptd), "%s/lib/belay/belay-ckptd", root);
    bool is_launched = node->host.name[0] != '\0';
    char port[8], **words = is_launched ? reach(launch, &node->host, port).list : NULL;
    const char *program = is_launched ? words[0] : ckptd;
    int error = nodes_spawn(&node->pid, program, is_launched ? words : (char *[]){"belay-ckptd", NULL},
                            is_launched, ends[1], launch->lock);
    free(words);
    close(ends[1]);
    if (error < 0) {
        close(ends[0]);
        return fail(why, error, "cannot run %s: %s", program, errno_text(error));
    }
    node_connect(node, ends[0]);
    if (is_launched)
        send_command(node, ckptd);
    return 0;
}

void nodes_reset(void)
{
    for (size_t i = 0; nodes.called && i <= nodes.called_count; i++) {
        free(nodes.called[i].input.data);
        free(nodes.called[i].output.data);
    }
    free(nodes.called);
    free(nodes.placed);
    free(nodes.layout);
    nodes = (struct nodes){0};
}

static int call(struct node *node, const struct launch *launch, struct reason *why)
{
    node->index = NO_NODE;
    node->calls_back = launch->starter && launch->hosts.count > 0 &&
                       (launch->has_own_launcher || !host_is_this_machine(&node->host));
    return node->calls_back ? 0 : node_start(node, launch, why);
}

int nodes_call_visitor(const struct launch *launch, const struct host *host, struct reason *why)
{
    struct node *visitor = nodes_visitor();
    free(visitor->input.data);
    free(visitor->output.data);
    pthread_mutex_lock(&sending);
    *visitor = (struct node){*host, .socket = -1};
    pthread_mutex_unlock(&sending);
    return call(visitor, launch, why);
}

void nodes_swap_visitor(struct node *node)
{
    struct node *both[] = {node, nodes_visitor()}, held;
    pthread_mutex_lock(&sending);
    for (size_t i = 0; i < ARRAY_LENGTH(both); i++) {
        ev_io_stop(main_loop, &both[i]->reader);
        ev_io_stop(main_loop, &both[i]->writer);
    }
    held = *both[0], *both[0] = *both[1], *both[1] = held;
    node->index = held.index;
    for (size_t i = 0; i < ARRAY_LENGTH(both); i++) {
        ev_io_start(main_loop, &both[i]->reader);
        ev_feed_event(main_loop, &both[i]->reader, EV_READ); /* for frames that have been read already */
    }
    pthread_mutex_unlock(&sending);
    ev_async_send(main_loop, &blocked);
}

int nodes_call(const struct launch *launch, struct reason *why)
{
    const struct hosts *hosts = &launch->hosts;
    ev_set_cb(&blocked, on_blocked);
    ev_async_start(main_loop, &blocked);
    nodes.called = or_exit(calloc(max_u64(hosts->count, 1) + 1, sizeof(*nodes.called)));
    for (size_t i = 0; i <= max_u64(hosts->count, 1); i++)
        nodes.called[i].socket = -1;
    struct rlimit files;
    if (hosts->count > FD_SETSIZE / 2 && getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    for (; nodes.called_count < max_u64(hosts->count, 1); nodes.called_count++) {
        struct node *node = &nodes.called[nodes.called_count];
        if (hosts->count > 0)
            node->host = hosts->list[nodes.called_count];
        int error = call(node, launch, why);
        if (error < 0)
            return error;
    }
    return 0;
}

int nodes_reap_child(pid_t *pid, int64_t deadline)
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

int node_reap(struct node *node, int64_t deadline)
{
    hang_up(node);
    return nodes_reap_child(&node->pid, deadline);
}
