#include "tests/unit/world.h"

#include "proto/network/wire.h"

#include <errno.h>

#define RANKS_CHECKED 32 /* each check looks at all ranks */

struct world world;

struct entry {
    struct list link;
    uint32_t type; /* or a note's length */
    uint32_t attempt;
    unsigned char note[];
};

static void push(struct list *queue, uint32_t type, uint32_t attempt, const struct note *note)
{
    struct entry *entry = malloc(sizeof(*entry) + (note ? type : 0));
    if (!entry)
        abort();
    *entry = (struct entry){.type = type, attempt};
    if (note)
        memcpy(entry->note, note, type);
    list_append(queue, &entry->link);
}

/* Returns false if it is empty. `note` may be NULL. */
static bool pop(struct list *queue, struct entry *head, struct note *note)
{
    struct entry *entry = (struct entry *)list_pop(queue);
    if (!entry)
        return false;
    *head = *entry;
    assert_true(!note || note_read(note, entry->note, entry->type));
    free(entry);
    return true;
}

static void clear(struct list *queue)
{
    for (struct entry head; pop(queue, &head, NULL);)
        continue;
}

struct coordinator *coordinator_of(uint32_t node)
{
    world.layout->self = node;
    return &world.nodes[node].coordinator;
}

static void to_rank(void *context, uint32_t rank, const struct control_message *message)
{
    assert_ptr_equal(context, &world.nodes[rank / world.ranks_each]);
    /* An order for an attempt that the root has since given up may find others going again. */
    const struct coordinator *root = &world.nodes[0].coordinator;
    bool is_live =
        !world.is_losing_daemons && root->attempt == message->attempt && root->phase != CHECKPOINT_IDLE;
    bool is_checked = is_live && rank % (world.rank_count / RANKS_CHECKED + 1) == 0;
    for (const struct rank *other = world.ranks; other < world.ranks + world.rank_count && is_checked;
         other++) {
        if (message->type == CONTROL_DRAIN)
            assert_true(other->stopped && other->stopped_in == message->attempt);
        if (message->type == CONTROL_CAPTURE)
            assert_int_equal(other->drained_in, message->attempt);
        if (message->type == CONTROL_RESUME)
            assert_int_equal(other->captured_in, message->attempt);
    }
    if (message->type == CONTROL_DRAIN && is_live)
        assert_int_equal(message->checkpoint.by_sums, world.old_node == NO_NODE);
    if (message->type == CONTROL_DRAIN && is_live && world.old_node != NO_NODE)
        assert_int_equal(message->checkpoint.frames, world.ranks[rank].sent_to_it);
    if (message->type == CONTROL_CAPTURE && is_live)
        assert_int_equal(world.ranks[rank].received, world.ranks[rank].sent_to_it);
    push(&world.ranks[rank].orders, message->type, message->attempt, NULL);
}

static void to_host(void *node, const struct control_message *message)
{
    push(&((struct node *)node)->host, message->type, message->attempt, NULL);
}

static void to_node(void *context, uint32_t target, const struct note *note)
{
    struct node *node = context;
    uint32_t self = (uint32_t)(node - world.nodes), length = (uint32_t)NOTE_HEADER_BYTES + note->length;
    assert_true(target == tree_parent(self) || self == tree_parent(target));
    push(target < self ? &node->up : &world.nodes[target].down, length, 0, note);
    world.notes++;
    assert_true(length <= WIRE_NOTE_MAX);
}

static void ended(void *context, int error, const char *text)
{
    struct node *node = context;
    node->awaits_outcome = false;
    if (node != world.nodes)
        return;
    for (size_t i = 0; i < world.layout->node_count && error == 0 && !world.is_losing_daemons; i++)
        assert_int_equal(world.nodes[i].committed_in, node->coordinator.attempt);
    world.commits += error == 0;
    world.failures += error < 0;
    copy_text(world.last_failure, sizeof(world.last_failure), text);
}

static void start_daemon(uint32_t index, uint32_t attempt)
{
    static const struct coordinator_actions actions = {to_rank, to_host, to_node, ended};
    struct coordinator *coordinator = coordinator_of(index);
    assert_int_equal(coordinator_init(coordinator, world.layout, &actions, &world.nodes[index]), 0);
    coordinator->attempt = attempt;
    for (uint32_t rank = index * world.ranks_each; rank < (index + 1) * world.ranks_each; rank++) {
        clear(&world.ranks[rank].orders);
        world.ranks[rank].stopped = false;
        coordinator->ranks[rank].knows_sums = index != world.old_node;
        coordinator_set_rank_phase(coordinator, rank, RANK_RUNNING, world.now);
    }
}

void world_open(uint32_t nodes, uint32_t ranks_each, uint32_t old_node)
{
    world = (struct world){calloc(1, layout_bytes(nodes)),
                           calloc(nodes, sizeof(struct node)),
                           calloc((size_t)nodes * ranks_each, sizeof(struct rank)),
                           ranks_each,
                           nodes * ranks_each,
                           test_seed(),
                           .failure_odds = UINT64_MAX,
                           .delay_odds = UINT64_MAX,
                           .old_node = old_node};
    if (!world.layout || !world.nodes || !world.ranks)
        abort();
    world.layout->node_count = nodes;
    for (struct rank *rank = world.ranks; rank < world.ranks + world.rank_count; rank++) {
        list_init(&rank->orders);
        for (size_t i = 0; i < PEERS_EACH; i++)
            rank->peers[i] = (uint32_t)roll(&world.dice, world.rank_count);
    }
    for (uint32_t i = 0; i < nodes; i++) {
        world.layout->nodes[i] = (struct layout_node){{0}, i * ranks_each, ranks_each, ""};
        snprintf(world.layout->nodes[i].name, NODE_NAME_MAX, "n%u", i);
        list_init(&world.nodes[i].up);
        list_init(&world.nodes[i].down);
        list_init(&world.nodes[i].host);
    }
    for (uint32_t i = 0; i < nodes; i++)
        start_daemon(i, 0);
}

void world_close(void)
{
    for (struct node *node = world.nodes; node < world.nodes + world.layout->node_count; node++) {
        coordinator_destroy(&node->coordinator);
        clear(&node->up);
        clear(&node->down);
        clear(&node->host);
    }
    for (uint32_t rank = 0; rank < world.rank_count; rank++)
        clear(&world.ranks[rank].orders);
    free(world.layout);
    free(world.nodes);
    free(world.ranks);
}

static struct control_message *answer(enum control_type type, uint32_t attempt)
{
    static struct control_message message;
    control_init(&message, type);
    message.attempt = attempt;
    control_set_error(&message,
                      type != CONTROL_BOOKMARKS && roll(&world.dice, world.failure_odds) == 0 ? -EIO : 0,
                      "has failed");
    return &message;
}

static bool step_rank(uint32_t index)
{
    struct rank *rank = &world.ranks[index];
    struct coordinator *coordinator = coordinator_of(index / world.ranks_each);
    uint64_t peer = roll(&world.dice, PEERS_EACH), frames = rank->stopped ? 0 : roll(&world.dice, 100);
    rank->sent[peer] += frames;
    world.ranks[rank->peers[peer]].sent_to_it += frames;
    struct entry order;
    if (!pop(&rank->orders, &order, NULL))
        return false;
    for (peer = 0; order.type == CONTROL_STOP && world.old_node != NO_NODE && peer < PEERS_EACH; peer++) {
        struct control_message *message = answer(CONTROL_BOOKMARKS, order.attempt);
        message->bookmarks.count = 1;
        message->bookmarks.entries[0] =
            (struct control_bookmark){.frames = rank->sent[peer], .rank = rank->peers[peer]};
        coordinator_on_rank(coordinator, index, message, world.now);
    }
    rank->stopped = order.type != CONTROL_RESUME;
    if (order.type == CONTROL_RESUME)
        return true;
    *(order.type == CONTROL_STOP    ? &rank->stopped_in
      : order.type == CONTROL_DRAIN ? &rank->drained_in
                                    : &rank->captured_in) = order.attempt;
    enum control_type done = order.type == CONTROL_STOP    ? CONTROL_STOPPED
                             : order.type == CONTROL_DRAIN ? CONTROL_DRAINED
                                                           : CONTROL_CAPTURED;
    struct control_message *message = answer(done, order.attempt);
    if (done == CONTROL_DRAINED && (world.old_node != NO_NODE || roll(&world.dice, world.delay_odds) != 0))
        rank->received = rank->sent_to_it;
    message->checkpoint.frames = -rank->received;
    for (peer = 0; peer < PEERS_EACH; peer++)
        message->checkpoint.frames += rank->sent[peer];
    coordinator_on_rank(coordinator, index, message, world.now);
    return true;
}

/* As `belay run` does, once every host has stored its images. */
static void commit_if_all_stored(uint32_t attempt)
{
    for (size_t i = world.layout->node_count; i-- > 0;)
        if (world.nodes[i].stored_in != attempt)
            return;
    for (size_t i = 0; i < world.layout->node_count; i++)
        push(&world.nodes[i].host, CONTROL_COMMITTED, attempt, NULL);
}

static bool step_host(uint32_t index)
{
    struct node *node = &world.nodes[index];
    struct entry order;
    if (!pop(&node->host, &order, NULL))
        return false;
    if (order.type == CONTROL_IMAGE) {
        node->stored_in = ++node->images == world.ranks_each ? order.attempt : 0;
        commit_if_all_stored(order.attempt);
        return true;
    }
    node->images = order.type == CONTROL_PREPARE ? 0 : node->images;
    node->committed_in = order.type == CONTROL_COMMITTED ? order.attempt : node->committed_in;
    enum control_type done = order.type == CONTROL_PREPARE ? CONTROL_PREPARED
                             : order.type == CONTROL_FLUSH ? CONTROL_FLUSHED
                                                           : order.type;
    coordinator_on_host(coordinator_of(index), answer(done, order.attempt), world.now);
    return true;
}

static bool step_edge(uint32_t child, bool up)
{
    static struct note note;
    struct entry head;
    if (!pop(up ? &world.nodes[child].up : &world.nodes[child].down, &head, &note))
        return false;
    uint32_t parent = tree_parent(child), target = up ? parent : child;
    coordinator_on_note(coordinator_of(target), up ? child : parent, &note, world.now);
    return true;
}

uint32_t world_parts(void)
{
    return world.ranks_each + 3;
}

bool step(uint32_t node, uint32_t part)
{
    return part < world.ranks_each    ? step_rank(node * world.ranks_each + part)
           : part == world.ranks_each ? step_host(node)
                                      : step_edge(node, part == world.ranks_each + 1);
}

void settle(uint32_t frozen_node)
{
    uint32_t parts = world_parts(), total = world.layout->node_count * parts;
    for (bool busy = true; busy;) {
        busy = false;
        /* As many turns drawn at random, and then one for each, from a random start. */
        for (uint32_t turn = 0, first = (uint32_t)roll(&world.dice, total); turn < 2 * total; turn++) {
            uint32_t i = turn < total ? (uint32_t)roll(&world.dice, total) : (first + turn) % total;
            busy |= i / parts != frozen_node && step(i / parts, i % parts);
        }
    }
}

void request(uint32_t node, bool stop)
{
    world.nodes[node].awaits_outcome = true;
    coordinator_request(coordinator_of(node), stop, world.now);
}

void replace_daemon(uint32_t index)
{
    struct node *node = &world.nodes[index];
    uint32_t attempt = node->coordinator.attempt;
    coordinator_destroy(&node->coordinator);
    node->awaits_outcome = false;
    node->stored_in = 0;
    clear(&node->host);
    for (uint32_t other = 1; other < world.layout->node_count; other++) {
        if (other == index || tree_parent(other) == index) {
            clear(&world.nodes[other].up);
            clear(&world.nodes[other].down);
        }
    }
    start_daemon(index, attempt);
    coordinator_reset(coordinator_of(index));
}

void assert_all_in(enum checkpoint_phase phase)
{
    for (uint32_t rank = 0; rank < world.rank_count; rank++) {
        const struct node *node = &world.nodes[rank / world.ranks_each];
        assert_int_equal(node->coordinator.phase, phase);
        assert_false(node->awaits_outcome);
        assert_int_equal(world.ranks[rank].stopped, phase == CHECKPOINT_HALTED);
    }
}
