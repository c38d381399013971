#include "tools/belay/supervisor/call_back.h"

#include "ckptd/relay/callers.h"
#include "ckptd/relay/carrier.h"
#include "proto/base/clock.h"
#include "proto/base/io.h"
#include "proto/base/list.h"
#include "proto/base/maps.h"
#include "tools/belay/cli.h"
#include "tools/belay/supervisor/node_channel.h"

#include <errno.h>
#include <netdb.h>
#include <sodium.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define OWN_SECRET "BELAY_CALL_BACK"
#define MAPPED_PREFIX "::ffff:"

/* A command for some hosts. */
struct party {
    struct list link;
    ev_io reader;
    pid_t pid;
    size_t first, count; /* among the nodes */
};

/* A host that has called. */
struct caller {
    int socket; /* until it has been answered, and then -1 */
    char address[sizeof(((struct call_back_answer *)0)->address)];
};

static struct list parties = {&parties, &parties};
static struct call_back_terms terms;
static struct map by_name; /* of the nodes that call back */
static struct map callers; /* by line */
static size_t awaited;
/* A command fails as a whole if one of its hosts is down. After that each has its own, which tells which. */
static bool starts_each_alone;

const struct call_back_terms *call_back_terms(void)
{
    return &terms;
}

static void close_watched(ev_io *watcher)
{
    if (!ev_is_active(watcher))
        return;
    ev_io_stop(main_loop, watcher);
    close(watcher->fd);
}

static bool is_unheard(const struct node *node)
{
    return node->calls_back && node->stage == NODE_CALLED && !node_is_closed(node);
}

static bool is_awaited(const struct node *node)
{
    return is_unheard(node) && !map_find(&callers, KEY_OF(node->line));
}

static struct node *find_caller(const struct call_back *call)
{
    struct node **named = map_find(&by_name, text_key(call->name));
    if (named && is_awaited(*named))
        return *named;
    const char *names[] = {call->name, call->host_name};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        for (struct node *node = nodes.called; node <= nodes_visitor(); node++)
            if (is_awaited(node) && host_names_match(node->host.name, names[i], i > 0))
                return node;
    return NULL;
}

static void answer_if_possible(uint32_t line)
{
    struct caller *caller = map_find(&callers, KEY_OF(line));
    uint32_t parent = lines.list[line].parent;
    if (!caller || caller->socket < 0 || (parent != NO_LINE && !lines.list[parent].is_ready))
        return;
    struct call_back_answer answer = {.line = line};
    if (parent != NO_LINE) {
        const struct caller *relay = map_find(&callers, KEY_OF(parent));
        memcpy(answer.address, relay->address, sizeof(answer.address));
        snprintf(answer.port, sizeof(answer.port), "%u", lines.list[parent].port);
    }
    send(caller->socket, &answer, sizeof(answer), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (parent == NO_LINE)
        line_adopt(line, caller->socket);
    else
        close(caller->socket);
    caller->socket = -1;
}

static void on_relay_ready(uint32_t relay)
{
    for (uint32_t line = relay + 1; line < lines.list[relay].end; line = lines.list[line].end)
        answer_if_possible(line);
}

/* Those below it are to reach it as it has reached us. */
static void note_address(struct caller *caller)
{
    struct sockaddr_storage peer;
    socklen_t length = sizeof(peer);
    char text[sizeof(caller->address)] = "unknown";
    if (getpeername(caller->socket, (struct sockaddr *)&peer, &length) == 0)
        getnameinfo((struct sockaddr *)&peer, length, text, sizeof(text), NULL, 0, NI_NUMERICHOST);
    copy_text(caller->address, sizeof(caller->address),
              text + (starts_with(text, MAPPED_PREFIX) ? strlen(MAPPED_PREFIX) : 0));
}

static void on_call(int socket, const struct call_back *call)
{
    struct node *node = find_caller(call);
    if (!node) {
        close(socket);
        return;
    }
    struct caller *caller = map_enter(&callers, KEY_OF(node->line), sizeof(*caller));
    caller->socket = socket;
    note_address(caller);
    answer_if_possible(node->line);
    if (--awaited == 0)
        call_backs_stop();
}

static void on_command_output(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop, (void)events;
    struct party *party = CONTAINER_OF(watcher, struct party, reader);
    char ignored[1024];
    if (read(watcher->fd, ignored, sizeof(ignored)) > 0)
        return;
    close_watched(watcher);
    for (struct node *node = nodes.called + party->first; node < nodes.called + party->first + party->count;
         node++) {
        if (!is_unheard(node))
            continue;
        starts_each_alone = true;
        struct channel_closed closed = {lines.list[node->line].end, .pid = party->pid};
        closed.status = carrier_reap_child(&party->pid, clock_now() + SECOND);
        line_note_closed(node->line, closed);
    }
}

/* For the first few of these nodes. Returns how many. */
static int start_tasks(const struct launch *launch, size_t first, size_t count, int port, struct reason *why)
{
    const struct task_starter *starter = launch->starter;
    char root[PATH_MAX], ckptd[PATH_MAX], port_text[16];
    int ends[2];
    if (install_root(root, sizeof(root), 2) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(why, "cannot start belay-ckptd");
    snprintf(ckptd, sizeof(ckptd), "%s/lib/belay/belay-ckptd", root);
    snprintf(port_text, sizeof(port_text), "%d", port);
    struct words words = {0};
    struct party *party = or_exit(calloc(1, sizeof(*party)));
    list_append(&parties, &party->link);
    ev_io_init(&party->reader, on_command_output, ends[0], EV_READ);
    ev_io_start(main_loop, &party->reader);
    party->first = first;
    party->count =
        starter->command(first < nodes.called_count ? launch->hosts.list + first : &nodes_visitor()->host,
                         starts_each_alone ? 1 : count, &words);
    const char *rest[] = {ckptd,
                          "--call-back",
                          starter->secret_variable ? starter->secret_variable : OWN_SECRET,
                          starter->address ? starter->address : "-",
                          port_text,
                          party->count == 1 ? nodes.called[first].host.name : "-"};
    for (size_t i = 0; i < ARRAY_LENGTH(rest); i++)
        or_exit(words_add(&words, (char *)rest[i]));
    shutdown(ends[0], SHUT_WR);
    int error = carrier_spawn(&party->pid, words.list[0], words.list, true, ends[1], -1);
    close(ends[1]);
    if (error < 0)
        fail(why, error, "cannot run %s: %s", words.list[0], errno_text(error));
    free(words.list);
    return error < 0 ? error : (int)party->count;
}

static int choose_secret(const char *variable, struct reason *why)
{
    unsigned char bytes[16];
    char *secret = memset(terms.secret, 0, sizeof(terms.secret));
    if (variable) {
        copy_text(secret, sizeof(terms.secret), getenv(variable) ? getenv(variable) : "");
        return secret[0] != '\0'
                   ? 0
                   : fail(why, -EINVAL, "the scheduler has not set %s; give --launcher ssh", variable);
    }
    randombytes_buf(bytes, sizeof(bytes));
    return setenv(OWN_SECRET, sodium_bin2hex(secret, sizeof(terms.secret), bytes, sizeof(bytes)), 1);
}

/* Returns the port. */
static int listen_for_calls(const struct launch *launch, struct reason *why)
{
    memcpy(terms.ports, launch->starter->ports, sizeof(terms.ports));
    int error = choose_secret(launch->starter->secret_variable, why);
    return error < 0 ? error : call_backs_listen(main_loop, &terms, on_call, why);
}

int call_back_begin(const struct launch *launch, struct reason *why)
{
    awaited = 0;
    lines.on_relay_ready = on_relay_ready;
    for (struct node *node = nodes.called; node < nodes_visitor(); node++) {
        if (node->calls_back)
            *(struct node **)map_enter(&by_name, text_key(node->host.name), sizeof(void *)) = node;
        awaited += node->calls_back;
    }
    if (awaited == 0)
        return 0;
    int port = listen_for_calls(launch, why), result = port;
    for (size_t first = 0; first < nodes.called_count && result >= 0; first += (size_t)result)
        result = nodes.called[first].calls_back
                     ? start_tasks(launch, first, nodes.called_count - first, port, why)
                     : 1;
    unsetenv(OWN_SECRET);
    return result < 0 ? result : 0;
}

int call_back_await_visitor(const struct launch *launch, struct reason *why)
{
    LIST_FOR_EACH (link, &parties) {
        struct party *party = CONTAINER_OF(link, struct party, link);
        party->count *= party->first < nodes.called_count; /* that of an earlier visitor */
    }
    call_backs_stop();
    map_remove(&callers, KEY_OF(nodes_visitor()->line));
    if (!(awaited = nodes_visitor()->calls_back))
        return 0;
    int result = listen_for_calls(launch, why);
    if (result >= 0)
        result = start_tasks(launch, nodes.called_count, 1, result, why);
    unsetenv(OWN_SECRET);
    return result < 0 ? result : 0;
}

static void hang_up_on(const void *line, void *caller, void *context)
{
    (void)line, (void)context;
    close_fd(&((struct caller *)caller)->socket);
}

void call_back_end(int64_t deadline)
{
    call_backs_stop();
    map_visit(&callers, hang_up_on, NULL);
    map_clear(&callers);
    map_clear(&by_name);
    LIST_FOR_EACH (link, &parties) {
        struct party *party = CONTAINER_OF(link, struct party, link);
        close_watched(&party->reader);
        carrier_reap_child(&party->pid, deadline);
        list_remove(link);
        free(party);
    }
}
