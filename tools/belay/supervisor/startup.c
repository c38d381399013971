#include "tools/belay/supervisor/startup.h"

#include "ckptd/bucket/cache.h"
#include "ckptd/store/lock.h"
#include "ckptd/store/store.h"
#include "ckptd/store/verify.h"
#include "proto/base/clock.h"
#include "tools/belay/cli.h"
#include "tools/belay/progress.h"
#include "tools/belay/supervisor/detach.h"
#include "tools/belay/supervisor/directory.h"
#include "tools/belay/supervisor/heirs.h"
#include "tools/belay/supervisor/job_files.h"
#include "tools/belay/supervisor/placement.h"
#include "tools/belay/supervisor/relay.h"
#include "tools/belay/supervisor/schedule.h"
#include "tools/belay/supervisor/supervisor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

static struct barrier gathering;

struct draft {
    FILE *stream;
    char *bytes;
    size_t length;
};

static void draft_open(struct draft *draft, const void *head, size_t length)
{
    draft->stream = or_exit(open_memstream(&draft->bytes, &draft->length));
    fwrite(head, length, 1, draft->stream);
}

static void draft_add(struct draft *draft, const char *text)
{
    fwrite(text, strlen(text) + 1, 1, draft->stream);
}

static void draft_send(struct draft *draft, struct node *node, enum channel_type type)
{
    or_exit(fclose(draft->stream) == 0 ? draft->bytes : NULL);
    node_send(node, type, CHANNEL_VERSION, draft->bytes, draft->length);
    free(draft->bytes);
}

static void on_banner(struct node *node)
{
    char *directory = node->host.name[0] == '\0' ? NULL : get_current_dir_name();
    struct draft draft;
    const struct launch *launch = start.launch;
    struct channel_setup setup = {nodes.called_count > 1 || node == nodes_visitor(), launch_lease_ms(launch),
                                  .sent_at = clock_read(CLOCK_BOOTTIME)};
    memcpy(setup.container, launch->manifest.settings.container, CONTAINER_MAX);
    copy_text(setup.home, PATH_MAX, launch->site.files.home);
    copy_text(setup.directory, PATH_MAX, launch->directory);
    copy_text(setup.local_root, PATH_MAX, launch->local_root);
    struct bytes heir = {0};
    heirs_describe(launch, node, &heir);
    setup.heir_bytes = (uint32_t)heir.end;
    draft_open(&draft, &setup, sizeof(setup));
    if (heir.data)
        fwrite(heir.data, 1, heir.end, draft.stream);
    free(heir.data);
    char **more = environ;
    for (const char *text = directory; text; text = *more++)
        draft_add(&draft, text);
    draft_send(&draft, node, CHANNEL_SETUP);
    free(directory);
    node->holds_lease = launch_lease_ms(start.launch) > 0;
}

int startup_check_versions(const struct layout *layout, struct reason *why)
{
    const struct layout_node *oldest = layout->nodes, *newest = layout->nodes;
    for (const struct layout_node *node = layout->nodes; node < layout->nodes + layout->node_count; node++) {
        oldest = node->card.wire_newest < oldest->card.wire_newest ? node : oldest;
        newest = node->card.wire_oldest > newest->card.wire_oldest ? node : newest;
    }
    if (oldest->card.wire_newest >= newest->card.wire_oldest)
        return 0;
    return fail(why, -EPROTO,
                "the daemon of node %s speaks wire protocols %u to %u, and that of node %s %u to %u; upgrade "
                "the first",
                oldest->name, oldest->card.wire_oldest, oldest->card.wire_newest, newest->name,
                newest->card.wire_oldest, newest->card.wire_newest);
}

static int choose_network(struct layout *layout, struct reason *why)
{
    enum driver_kind wanted = start.launch->driver;
    const struct node *lacking = NULL;
    const struct layout_node *keyed = NULL;
    for (uint32_t i = nodes.count; i-- > 0;) {
        const struct node_card *card = &layout->nodes[i].card;
        lacking =
            card_ports(card, wanted == DRIVER_ANY ? DRIVER_VERBS : wanted) > 0 ? lacking : nodes.placed[i];
        layout->has_key |= card->key == 0;
        if (card->key != 0 && keyed && card->key != keyed->card.key)
            return fail(why, -EACCES,
                        "the daemons of nodes %s and %s have different keys; give both the same --key",
                        layout->nodes[i].name, keyed->name);
        keyed = card->key != 0 ? &layout->nodes[i] : keyed;
    }
    layout->driver = wanted != DRIVER_ANY ? wanted : layout_best_driver(layout);
    layout->timeout_ms = (uint32_t)start.launch->node_timeout_ms;
    if (getrandom(&layout->start, sizeof(layout->start), 0) < 0 ||
        getrandom(layout->key, sizeof(layout->key), 0) < 0)
        return fail_errno(why, "cannot draw the job's key");
    if (nodes.count == 1 || !lacking || (wanted == DRIVER_ANY && layout->driver != DRIVER_TCP))
        return 0;
    bool has_tried = wanted != DRIVER_LIBFABRIC || strstr(lacking->no_verbs.text, "libfabric");
    fail(why, 0, "on node %s, %s", lacking->host.name,
         has_tried
             ? lacking->no_verbs.text
             : "there is no EFA, Slingshot or Omni-Path device; for another network, set BELAY_PROVIDER");
    return wanted == DRIVER_ANY
               ? complain(0, "using TCP: %s", why->text)
               : fail(why, -ENODEV, "--driver %s cannot be used: %s", driver_kind_name(wanted), why->text);
}

void startup_send_job(struct node *node, struct layout *layout)
{
    bool arrives = node == nodes_visitor();
    const struct launch *launch = start.launch;
    struct stat input;
    struct channel_start order = {
        .binding = launch->manifest.settings.binding,
        .reports_bindings = launch->reports_bindings,
        .stdin_is_file = node->host.name[0] == '\0' && launch->manifest.settings.container[0] == '\0' &&
                         !(launch->manifest.job.flags & JOB_RESTORED) && !launch->programs.has_no_input &&
                         fstat(STDIN_FILENO, &input) == 0 && S_ISREG(input.st_mode),
        .layout_bytes = (uint32_t)layout_bytes(nodes.count),
        .gathers = launch->gathers,
        .files_flags = (launch_records_from_start(launch) || launch_puts_back(launch) ? FILES_RECORDED : 0) |
                       (launch_puts_back(launch) ? FILES_PUT_BACK : 0) |
                       (launch->is_forced ? FILES_FORCED : 0),
        .first_start = launch->first_start,
        .arrives = arrives,
        .start = nodes.start,
        .lock_token = lock_token(),
        .site = launch->site,
        .buffer_bytes = launch->manifest.settings.buffer_bytes,
        .log_bytes = launch->manifest.settings.log_bytes,
        .job = launch->manifest.job,
    };
    if (arrives) {
        order.job.flags |= JOB_RESTORED;
        order.gathers = order.files_flags = 0;
    } else if (order.job.flags & JOB_RESTORED) {
        order.ties = launch->manifest.ties;
    }
    if (launch->has_cpu_shares && binding_is_default(&order.binding))
        order.binding.bind = OBJECT_SHARE;
    memcpy(order.tag, launch->manifest.settings.tag, TAG_MAX);
    order.job.flags |= launch->manifest.settings.recovery == RECOVERY_REPLAY ? JOB_LOGGED : 0;
    for (uint32_t i = 0; i < nodes.count; i++) {
        if (i != node->index && nodes.placed[i]->hello.machine != node->hello.machine)
            continue;
        order.machine_nodes++;
        order.machine_ranks += nodes.layout->nodes[i].rank_count;
        order.machine_ranks_before += i < node->index ? nodes.layout->nodes[i].rank_count : 0;
    }
    struct draft draft;
    draft_open(&draft, &order, sizeof(order));
    layout->self = node->index;
    fwrite(layout, order.layout_bytes, 1, draft.stream);
    draft_add(&draft, launch->local_root);
    programs_write(&launch->programs, draft.stream);
    draft_send(&draft, node, CHANNEL_START);
    node->stage = NODE_STARTING;
}

bool startup_take_hello(struct node *node, const struct channel_frame *frame)
{
    if (node->stage != NODE_SET_UP || frame->length < sizeof(node->hello))
        return false;
    memcpy(&node->hello, frame->body, sizeof(node->hello));
    copy_text(node->no_verbs.text, sizeof(node->no_verbs.text), frame->body + sizeof(node->hello));
    node->stage = NODE_KNOWN;
    return true;
}

static int on_hello(struct node *node, const struct channel_frame *frame, struct reason *why)
{
    if (!startup_take_hello(node, frame))
        return 0;
    for (size_t i = 0; i < nodes.called_count; i++)
        if (nodes.called[i].stage != NODE_KNOWN)
            return 0;
    nodes.layout = or_exit(calloc(1, layout_bytes((uint32_t)nodes.called_count)));
    nodes.layout->version = LAYOUT_VERSION;
    int error = placement_make(nodes.layout, why);
    if (error == 0 && (error = startup_check_versions(nodes.layout, why)) == 0)
        error = choose_network(nodes.layout, why);
    nodes.start = nodes.layout->start;
    if (error == 0 && store_bucket_of(start.launch->directory))
        error = cache_claim(start.launch->directory, nodes.start, false, why);
    for (size_t i = 0; i < nodes.called_count && error == 0; i++) {
        if (nodes.called[i].index == NO_NODE)
            node_send(&nodes.called[i], CHANNEL_CLOSE, 0, NULL, 0);
        else
            startup_send_job(&nodes.called[i], nodes.layout);
    }
    return error;
}

void startup_let_go(struct node *node)
{
    struct code_group group = code_group_of(node->index, nodes.count);
    struct channel_ports ports[CODE_GROUP_MAX];
    for (uint32_t member = 0; member < group.size; member++)
        ports[member] = nodes.placed[group.first + member]->ports;
    node->stage = NODE_RUNNING;
    node_send(node, CHANNEL_GO, 0, ports, group.size * sizeof(*ports));
    if (terminal_is_full())
        node_send(node, CHANNEL_HOLD_OUTPUT, true, NULL, 0);
}

static int go(struct reason *why)
{
    int error = nodes.placed[0]->host.name[0] == '\0' ? 0 : relay_register(why);
    if (error < 0 || (error = heirs_update_will(start.launch, WILL_RUNNING, why)) < 0)
        return error;
    progress_clear();
    job_files_announce();
    detach_on_running();
    for (uint32_t i = 0; i < nodes.count; i++)
        startup_let_go(nodes.placed[i]);
    start.is_running = true;
    schedule_next(false);
    return 0;
}

static int on_ready(struct node *node, const struct channel_frame *frame, struct reason *why)
{
    if (node->stage != NODE_STARTING && node->stage != NODE_PUTTING_BACK)
        return 0;
    node->stage++;
    memcpy(&node->ports, frame->body, min_u64(frame->length, sizeof(node->ports)));
    if (!nodes_have_reached(NODE_READY))
        return 0;
    uint32_t next = node->stage == NODE_READY ? 0 : node->index + 1;
    if (!launch_puts_back(start.launch) || next == nodes.count)
        return go(why);
    int error = next == 0 ? directory_clear_finished(start.launch, why) : 0;
    if (error < 0)
        return error;
    nodes.placed[next]->stage = NODE_PUTTING_BACK;
    node_send(nodes.placed[next], CHANNEL_PUT_BACK, 0, NULL, 0);
    return 0;
}

static int on_gathered(int flags, struct reason *why)
{
    const struct launch *launch = start.launch;
    struct manifest manifest = {0};
    static int all_flags;
    all_flags = flags | (gathering.arrived > 0 ? all_flags : 0);
    if (!barrier_arrive(&gathering, 0))
        return 0;
    start.outcome.found_damage =
        flags & GATHER_IS_LAST &&
        (store_read_manifest(launch->directory, launch->manifest.job.generation, &manifest, why) < 0 ||
         verify_files(launch->directory, &manifest, why) < 0);
    manifest_free(&manifest);
    if (start.outcome.found_damage)
        return fail(why, -EBADMSG, "checkpoint %u cannot be used: %s; nor do these hosts have it under %s",
                    launch->manifest.job.generation, why->text, launch->manifest.copies_root);
    nodes_send(CHANNEL_GATHERED, all_flags, NULL, 0);
    return 0;
}

static void on_step(struct node *node, const struct channel_frame *frame)
{
    struct reason why;
    int error = start.is_ending                ? 0
                : frame->type == CHANNEL_HELLO ? on_hello(node, frame, &why)
                : frame->type == CHANNEL_READY ? on_ready(node, frame, &why)
                                               : on_gathered(frame->value, &why);
    if (error < 0)
        supervisor_refuse(why.text);
}

static void on_loading(struct node *node, const struct channel_frame *frame)
{
    memcpy(&node->loading, frame->body, min_u64(frame->length, sizeof(node->loading)));
    struct channel_loading sum = {0};
    for (uint32_t i = 0; i < nodes.count; i++) {
        const struct node *other = nodes.placed[i];
        sum.done += other->stage >= NODE_READY ? other->loading.total : other->loading.done;
        sum.total += other->loading.total;
    }
    progress_show("loading", sum.done, sum.total);
}

void startup_begin(void)
{
    gathering = (struct barrier){0};
    nodes.on_banner = on_banner;
    nodes.on_frame[CHANNEL_HELLO] = nodes.on_frame[CHANNEL_READY] = nodes.on_frame[CHANNEL_GATHERED] =
        on_step;
    nodes.on_frame[CHANNEL_LOADING] = on_loading;
}
