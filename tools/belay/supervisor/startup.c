#include "tools/belay/supervisor/startup.h"

#include "ckptd/bucket/cache.h"
#include "ckptd/store/lock.h"
#include "ckptd/store/store.h"
#include "ckptd/store/verify.h"
#include "proto/base/clock.h"
#include "tools/belay/cli.h"
#include "tools/belay/progress.h"
#include "tools/belay/supervisor/call_back.h"
#include "tools/belay/supervisor/detach.h"
#include "tools/belay/supervisor/directory.h"
#include "tools/belay/supervisor/heirs.h"
#include "tools/belay/supervisor/inquiries.h"
#include "tools/belay/supervisor/job_files.h"
#include "tools/belay/supervisor/parts.h"
#include "tools/belay/supervisor/placement.h"
#include "tools/belay/supervisor/schedule.h"
#include "tools/belay/supervisor/supervisor.h"
#include "tools/belay/supervisor/survey.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

static struct barrier gathering;
static uint32_t shared_setup;
static struct channel_loading loading; /* of all nodes */

static void share_setup(bool wants_card)
{
    const struct launch *launch = start.launch;
    struct channel_setup setup = {wants_card, .lease_ms = launch_lease_ms(launch)};
    memcpy(setup.container, launch->manifest.settings.container, CONTAINER_MAX);
    copy_text(setup.home, PATH_MAX, launch->site.files.home);
    copy_text(setup.directory, PATH_MAX, launch->directory);
    copy_text(setup.local_root, PATH_MAX, launch->local_root);
    struct bytes shared = {0};
    bytes_append(&shared, &setup, sizeof(setup));
    char *directory = launch->hosts.count == 0 ? NULL : get_current_dir_name(), **more = environ;
    for (const char *text = directory; text; text = *more++)
        bytes_append_text(&shared, text);
    shared_setup = lines_share(shared.data, shared.end);
    bytes_free(&shared);
    free(directory);
}

static void on_banner(struct node *node)
{
    const struct launch *launch = start.launch;
    if (start.is_closed) {
        node_send(node, CHANNEL_CLOSE, 0, NULL, 0);
        return;
    }
    if (!lines_are_sharing(shared_setup) || node == nodes_visitor())
        share_setup(nodes.called_count > 1 || node == nodes_visitor());
    nodes_call_below(node, launch, call_back_terms());
    struct bytes body = {0};
    bytes_append(&body, &(int64_t){clock_read(CLOCK_BOOTTIME)}, sizeof(int64_t));
    heirs_describe(launch, node, &body);
    node_send(node, CHANNEL_SETUP, CHANNEL_VERSION, body.data, body.end);
    bytes_free(&body);
    node->holds_lease = launch_lease_ms(launch) > 0;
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

static void share_job(const struct layout *layout, bool arrives)
{
    const struct launch *launch = start.launch;
    struct stat input;
    struct channel_start order = {
        .binding = launch->manifest.settings.binding,
        .reports_bindings = launch->reports_bindings,
        .stdin_is_file = launch->hosts.count == 0 && launch->manifest.settings.container[0] == '\0' &&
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
        order.restored.ties = launch->manifest.ties;
        order.restored.undo_start = launch->manifest.files.start;
        order.restored.undo_epoch = launch->manifest.files.epoch;
        order.restored.start = launch->manifest.start;
        copy_text(order.restored.copies_root, PATH_MAX, launch->manifest.copies_root);
    }
    if (launch->has_cpu_shares && binding_is_default(&order.binding))
        order.binding.bind = OBJECT_SHARE;
    memcpy(order.tag, launch->manifest.settings.tag, TAG_MAX);
    order.job.flags |= launch->manifest.settings.recovery == RECOVERY_REPLAY ? JOB_LOGGED : 0;
    char *bytes;
    size_t length;
    FILE *shared = or_exit(open_memstream(&bytes, &length));
    fwrite(&order, sizeof(order), 1, shared);
    fwrite(layout, order.layout_bytes, 1, shared);
    fwrite(launch->local_root, strlen(launch->local_root) + 1, 1, shared);
    programs_write(&launch->programs, shared);
    or_exit(fclose(shared) == 0 ? bytes : NULL);
    lines_share(bytes, length);
    free(bytes);
}

static void send_job(struct node *node)
{
    node_send(node, CHANNEL_START, 0, &node->place, sizeof(node->place));
    node->stage = NODE_STARTING;
}

void startup_send_job_to_visitor(const struct layout *layout)
{
    placement_find_neighbours(nodes_visitor());
    share_job(layout, true);
    send_job(nodes_visitor());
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
    if (!startup_take_hello(node, frame) || start.outcome.status != 0 || !hosts_have_reached(NODE_KNOWN))
        return 0;
    nodes.layout = or_exit(calloc(1, layout_bytes((uint32_t)nodes.called_count)));
    nodes.layout->version = LAYOUT_VERSION;
    int error = placement_make(nodes.layout, why);
    if (error == 0 && (error = startup_check_versions(nodes.layout, why)) == 0)
        error = choose_network(nodes.layout, why);
    nodes.start = nodes.layout->start;
    if (error == 0 && store_bucket_of(start.launch->directory))
        error = cache_claim(start.launch->directory, nodes.start, false, why);
    if (error < 0)
        return error;
    placement_find_neighbours(NULL);
    parts_send(start.launch, NULL);
    share_job(nodes.layout, false);
    for (struct node *host = nodes.called; host < nodes_visitor(); host++) {
        if (host->index == NO_NODE) {
            node_send(host, CHANNEL_CLOSE, 0, NULL, 0);
        } else {
            node_send(host, CHANNEL_MEMBER, true, NULL, 0);
            send_job(host);
        }
    }
    return 0;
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
    int error = nodes.placed[0]->host.name[0] == '\0' ? 0 : inquiries_register(why);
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

static void note_loading(struct node *node, struct channel_loading now)
{
    loading.done += now.done - node->loading.done;
    loading.total += now.total - node->loading.total;
    node->loading = now;
}

static void let_put_back(struct node *node)
{
    struct bytes before = {0};
    for (const struct node *other = node->turn.before; other; other = other->turn.before)
        if (survey_concerns(node, other))
            bytes_append(&before, &nodes.layout->nodes[other->index].first_rank, sizeof(uint32_t));
    node->stage = NODE_PUTTING_BACK;
    node_send(node, CHANNEL_PUT_BACK, 0, before.data, before.end);
    bytes_free(&before);
}

/* The first node does the files that all share. Then each does its own, and those of one machine take turns.
 */
static int on_ready(struct node *node, const struct channel_frame *frame, struct reason *why)
{
    if (node->stage != NODE_STARTING && node->stage != NODE_PUTTING_BACK)
        return 0;
    node->stage++;
    memcpy(&node->ports, frame->body, min_u64(frame->length, sizeof(node->ports)));
    note_loading(node, (struct channel_loading){node->loading.total, node->loading.total});
    if (!nodes_have_reached(NODE_READY))
        return 0;
    if (!launch_puts_back(start.launch) || nodes_have_reached(NODE_PUT_BACK))
        return go(why);
    if (node->stage == NODE_READY) {
        int error = directory_clear_finished(start.launch, why);
        if (error == 0)
            let_put_back(nodes.placed[0]);
        return error;
    }
    for (uint32_t i = 1; i < nodes.count && node->index == 0; i++)
        if (nodes.placed[i]->turn.before == node)
            let_put_back(nodes.placed[i]);
    if (node->index != 0 && node->turn.after)
        let_put_back(node->turn.after);
    return 0;
}

static int on_gathered(int flags, struct reason *why)
{
    const struct launch *launch = start.launch;
    static int all_flags;
    all_flags = flags | (gathering.arrived > 0 ? all_flags : 0);
    if (!barrier_arrive(&gathering, 0))
        return 0;
    start.outcome.found_damage =
        flags & GATHER_IS_LAST && verify_files(launch->directory, &launch->manifest, why) < 0;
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
    if (frame->length == sizeof(loading))
        note_loading(node, *(const struct channel_loading *)frame->body);
    progress_show("loading", loading.done, loading.total);
}

void startup_begin(void)
{
    gathering = (struct barrier){0};
    loading = (struct channel_loading){0};
    nodes.on_banner = on_banner;
    survey_begin();
    nodes.on_frame[CHANNEL_HELLO] = nodes.on_frame[CHANNEL_READY] = nodes.on_frame[CHANNEL_GATHERED] =
        on_step;
    nodes.on_frame[CHANNEL_LOADING] = on_loading;
}
