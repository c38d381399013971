#include "tools/belay/supervisor/node_channel.h"

#include "proto/base/io.h"
#include "tools/belay/cli.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

struct nodes nodes;

/* For each stage, how many of the first are known to have reached it. */
static size_t hosts_past[NODE_FINISHED + 1], nodes_past[NODE_FINISHED + 1];

void node_send(struct node *node, enum channel_type type, int value, const void *body, size_t length)
{
    if (!node_is_closed(node))
        line_send(node->line, type, value, body, length);
}

void nodes_send(enum channel_type type, int value, const void *body, size_t length)
{
    line_send(EVERY_LINE, type, value, body, length);
}

bool hosts_have_reached(enum node_stage stage)
{
    while (hosts_past[stage] < nodes.called_count && nodes.called[hosts_past[stage]].stage >= stage)
        hosts_past[stage]++;
    return hosts_past[stage] == nodes.called_count;
}

bool nodes_have_reached(enum node_stage stage)
{
    while (nodes_past[stage] < nodes.count && nodes.placed[nodes_past[stage]]->stage >= stage)
        nodes_past[stage]++;
    return nodes_past[stage] == nodes.count;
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

const char *node_says(const struct node *node, enum channel_scope scope, const char *text,
                      struct reason *room)
{
    fail(room, 0, "node %s: %s", node->host.name, text);
    return scope == SCOPE_JOB || node->host.name[0] == '\0' ? text : room->text;
}

static void on_frame(struct node *node, const struct channel_frame *frame)
{
    node->silence = 0;
    if (frame->type == CHANNEL_ANSWERED && node->stage == NODE_CALLED) {
        node->stage = NODE_SET_UP;
        nodes.on_banner(node);
    } else if ((node != nodes_visitor() || nodes.on_visitor_frame(frame)) && frame->type < CHANNEL_TYPE_END &&
               nodes.on_frame[frame->type]) {
        nodes.on_frame[frame->type](node, frame);
    }
}

static void on_closed(struct node *node, const struct channel_closed *closed)
{
    if (node == nodes_visitor())
        nodes.on_visitor_closed(closed);
    else
        nodes.on_closed(node, closed);
}

static void on_cut_off(struct node *node, const struct line *relay)
{
    if (node == nodes_visitor())
        nodes.on_visitor_closed(&(struct channel_closed){0});
    else
        nodes.on_cut_off(node, relay);
}

/* A host with no name gets its ckptd with no shell either. */
static bool needs_no_launcher(const struct launch *launch, const struct host *host)
{
    return host->name[0] == '\0' || (!launch->has_own_launcher && host_is_this_machine(host));
}

static void add_launcher(struct bytes *strings, const struct launch *launch, const struct host *host)
{
    char port[8];
    for (char *const *word = launch->launcher; *word; word++)
        bytes_append_text(strings, *word);
    snprintf(port, sizeof(port), "-p%u", host->port);
    if (host->port != 0 && launch->launcher[0] && strcmp(basename(launch->launcher[0]), "ssh") == 0)
        bytes_append_text(strings, port);
    else if (host->port != 0)
        complain(0, "ignoring port=%u of %s: it is for ssh", host->port, host->name);
    bytes_append_text(strings, host->name);
}

static const char *ckptd_path(void)
{
    static char path[PATH_MAX];
    char root[PATH_MAX] = "";
    if (path[0] == '\0' && install_root(root, sizeof(root), 2) >= 0)
        snprintf(path, sizeof(path), "%s/lib/belay/belay-ckptd", root);
    return path;
}

void node_explain_call(const struct node *node, const struct launch *launch, int error, struct reason *why)
{
    fail(why, 0, "cannot run %s: %s",
         node->host.name[0] == '\0'               ? ckptd_path()
         : needs_no_launcher(launch, &node->host) ? "/bin/sh"
                                                  : launch->launcher[0],
         errno_text(error));
}

static void call(struct node *node, const struct launch *launch)
{
    struct bytes strings = {0};
    if (node->calls_back)
        return;
    bytes_append_text(&strings, ckptd_path());
    if (!needs_no_launcher(launch, &node->host))
        add_launcher(&strings, launch, &node->host);
    if (node->host.name[0] != '\0')
        bytes_append_text(&strings, "/bin/sh");
    node_send(node, CHANNEL_CALL, 0, strings.data, strings.end);
    bytes_free(&strings);
}

static void enter(struct node *node, const struct launch *launch, const struct host *host, uint32_t line)
{
    *node = (struct node){*host, .index = NO_NODE, .line = line,
                          .calls_back = launch->starter && !needs_no_launcher(launch, host)};
    lines.list[line].node = node;
}

void nodes_reset(void)
{
    lines_reset();
    free(nodes.called);
    free(nodes.placed);
    free(nodes.layout);
    nodes = (struct nodes){0};
    memset(hosts_past, 0, sizeof(hosts_past));
    memset(nodes_past, 0, sizeof(nodes_past));
}

void nodes_call_visitor(const struct launch *launch, const struct host *host)
{
    struct node *visitor = nodes_visitor();
    if (visitor->line != NO_LINE)
        lines.list[visitor->line].node = NULL;
    enter(visitor, launch, host, lines_add());
    call(visitor, launch);
}

void nodes_swap_visitor(struct node *node)
{
    struct node *visitor = nodes_visitor(), held = *node;
    *node = *visitor;
    *visitor = held;
    node->index = held.index;
    lines.list[node->line].node = node;
    lines.list[visitor->line].node = visitor;
    node_send(node, CHANNEL_MEMBER, true, NULL, 0);
    node_send(visitor, CHANNEL_MEMBER, false, NULL, 0);
    memset(nodes_past, 0, sizeof(nodes_past));
}

void nodes_call(const struct launch *launch)
{
    static const struct host this_machine;
    const struct host *hosts = launch->hosts.count > 0 ? launch->hosts.list : &this_machine;
    uint32_t count = (uint32_t)max_u64(launch->hosts.count, 1), direct = 0;
    struct rlimit files;
    if (count > FD_SETSIZE / 2 && getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    nodes.called = or_exit(calloc(count + 1, sizeof(*nodes.called)));
    nodes.called_count = count;
    nodes_visitor()->line = NO_LINE;
    for (uint32_t i = 0; i < count; i++)
        direct += needs_no_launcher(launch, &hosts[i]);
    lines_lay_out(launch, count, direct);
    lines.on_frame = on_frame;
    lines.on_closed = on_closed;
    lines.on_cut_off = on_cut_off;
    for (uint32_t i = 0, next_direct = 0, next = direct; i < count; i++)
        enter(&nodes.called[i], launch, &hosts[i],
              needs_no_launcher(launch, &hosts[i]) ? next_direct++ : next++);
    for (uint32_t line = 0; line < count; line = lines.list[line].end)
        call(lines.list[line].node, launch);
}

void nodes_call_below(struct node *node, const struct launch *launch, const struct call_back_terms *call_back)
{
    uint32_t end = lines.list[node->line].end;
    if (end > node->line + 1)
        line_make_relay(node->line, node->host.name, node->calls_back ? call_back : NULL);
    for (uint32_t line = node->line + 1; line < end; line = lines.list[line].end)
        call(lines.list[line].node, launch);
}
