/* A tree of real coordinators, whose notes, ranks and hosts take their turns in any order. */
#include "tests/unit/unit.h"

#include "daemon/coordinator.h"
#include "proto/base/clock.h"

#include <errno.h>

#define NODES 9
#define RANKS_EACH 2
#define RANKS (NODES * RANKS_EACH)
#define QUEUE_MAX 256
#define NOTE_BYTES (NOTE_HEADER_BYTES + 128 + RANKS * sizeof(uint64_t))

struct queue {
    size_t head, tail;
    struct {
        uint32_t type, attempt;
        unsigned char note[NOTE_BYTES];
    } entries[QUEUE_MAX];
};

struct node {
    struct layout *layout;
    struct coordinator coordinator;
    struct queue up, down; /* to its parent, and from it */
    struct queue host;
    uint32_t images, stored_in, committed_in;
    bool awaits_outcome;
};

struct rank {
    struct queue orders;
    bool stopped;
    uint32_t stopped_in, drained_in, captured_in; /* attempts */
    uint64_t sent[RANKS];
};

static struct world {
    struct node nodes[NODES];
    struct rank ranks[RANKS];
    uint64_t dice, failure_odds;
    int64_t now;
    bool is_losing_daemons; /* so the root may not know yet that its attempt is over */
    unsigned notes, commits, failures;
    char last_failure[REASON_MAX];
} world;

static void *push(struct queue *queue, uint32_t type, uint32_t attempt)
{
    assert_true(queue->tail - queue->head < QUEUE_MAX);
    size_t at = queue->tail++ % QUEUE_MAX;
    queue->entries[at].type = type;
    queue->entries[at].attempt = attempt;
    return queue->entries[at].note;
}

static void to_rank(void *context, uint32_t rank, const struct control_message *message)
{
    assert_ptr_equal(context, &world.nodes[rank / RANKS_EACH]);
    uint64_t frames = 0;
    /* An order for an attempt that the root has since given up may find others going again. */
    const struct coordinator *root = &world.nodes[0].coordinator;
    bool is_live =
        !world.is_losing_daemons && root->attempt == message->attempt && root->phase != CHECKPOINT_IDLE;
    for (const struct rank *other = world.ranks; other < world.ranks + RANKS && is_live; other++) {
        frames += other->sent[rank];
        if (message->type == CONTROL_DRAIN)
            assert_true(other->stopped && other->stopped_in == message->attempt);
        if (message->type == CONTROL_CAPTURE)
            assert_int_equal(other->drained_in, message->attempt);
        if (message->type == CONTROL_RESUME)
            assert_int_equal(other->captured_in, message->attempt);
    }
    if (message->type == CONTROL_DRAIN && is_live)
        assert_int_equal(message->checkpoint.frames, frames);
    push(&world.ranks[rank].orders, message->type, message->attempt);
}

static void to_host(void *node, const struct control_message *message)
{
    push(&((struct node *)node)->host, message->type, message->attempt);
}

static void to_node(void *context, uint32_t target, const struct note *note)
{
    struct node *node = context;
    uint32_t self = node->layout->self;
    assert_true(target == tree_parent(self) || self == tree_parent(target));
    assert_true(NOTE_HEADER_BYTES + note->length <= NOTE_BYTES);
    uint32_t length = (uint32_t)NOTE_HEADER_BYTES + note->length;
    memcpy(push(target < self ? &node->up : &world.nodes[target].down, length, 0), note, length);
    world.notes++;
}

static void ended(void *context, int error, const char *text)
{
    struct node *node = context;
    node->awaits_outcome = false;
    if (node != world.nodes)
        return;
    for (size_t i = 0; i < NODES && error == 0 && !world.is_losing_daemons; i++)
        assert_int_equal(world.nodes[i].committed_in, node->coordinator.attempt);
    world.commits += error == 0;
    world.failures += error < 0;
    copy_text(world.last_failure, sizeof(world.last_failure), text);
}

static int open_world(void **state)
{
    static const struct coordinator_actions actions = {to_rank, to_host, to_node, ended};
    (void)state;
    memset(&world, 0, sizeof(world));
    world.dice = test_seed();
    world.failure_odds = UINT64_MAX;
    for (uint32_t self = 0; self < NODES; self++) {
        struct node *node = &world.nodes[self];
        node->layout = calloc(1, layout_bytes(NODES));
        *node->layout = (struct layout){.node_count = NODES, .self = self};
        for (uint32_t i = 0; i < NODES; i++)
            node->layout->nodes[i] =
                (struct layout_node){{0}, i * RANKS_EACH, RANKS_EACH, {'n', (char)('0' + i)}};
        assert_int_equal(coordinator_init(&node->coordinator, node->layout, &actions, node), 0);
        for (uint32_t i = 0; i < RANKS_EACH; i++)
            coordinator_set_rank_phase(&node->coordinator, self * RANKS_EACH + i, RANK_RUNNING, 0);
    }
    return 0;
}

static int close_world(void **state)
{
    (void)state;
    for (size_t i = 0; i < NODES; i++) {
        coordinator_destroy(&world.nodes[i].coordinator);
        free(world.nodes[i].layout);
    }
    return 0;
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

/* Each of these returns whether there was anything to do. */

static bool step_rank(uint32_t index)
{
    struct rank *rank = &world.ranks[index];
    struct coordinator *coordinator = &world.nodes[index / RANKS_EACH].coordinator;
    if (!rank->stopped)
        rank->sent[roll(&world.dice, (uint64_t)RANKS)] += roll(&world.dice, 100);
    if (rank->orders.head == rank->orders.tail)
        return false;
    size_t at = rank->orders.head++ % QUEUE_MAX;
    uint32_t type = rank->orders.entries[at].type, attempt = rank->orders.entries[at].attempt;
    for (uint32_t peer = 0; type == CONTROL_STOP && peer < RANKS; peer++) {
        struct control_message *message = answer(CONTROL_BOOKMARKS, attempt);
        message->bookmarks.count = 1;
        message->bookmarks.entries[0] = (struct control_bookmark){.frames = rank->sent[peer], .rank = peer};
        coordinator_on_rank(coordinator, index, message, world.now);
    }
    rank->stopped = type != CONTROL_RESUME;
    if (type == CONTROL_RESUME)
        return true;
    *(type == CONTROL_STOP    ? &rank->stopped_in
      : type == CONTROL_DRAIN ? &rank->drained_in
                              : &rank->captured_in) = attempt;
    enum control_type done = type == CONTROL_STOP    ? CONTROL_STOPPED
                             : type == CONTROL_DRAIN ? CONTROL_DRAINED
                                                     : CONTROL_CAPTURED;
    coordinator_on_rank(coordinator, index, answer(done, attempt), world.now);
    return true;
}

/* As `belay run` does, once every host has stored its images. */
static void commit_if_all_stored(uint32_t attempt)
{
    for (size_t i = 0; i < NODES; i++)
        if (world.nodes[i].stored_in != attempt)
            return;
    for (size_t i = 0; i < NODES; i++)
        push(&world.nodes[i].host, CONTROL_COMMITTED, attempt);
}

static bool step_host(struct node *node)
{
    if (node->host.head == node->host.tail)
        return false;
    size_t at = node->host.head++ % QUEUE_MAX;
    uint32_t type = node->host.entries[at].type, attempt = node->host.entries[at].attempt;
    if (type == CONTROL_IMAGE) {
        node->stored_in = ++node->images == RANKS_EACH ? attempt : 0;
        commit_if_all_stored(attempt);
        return true;
    }
    node->images = type == CONTROL_PREPARE ? 0 : node->images;
    node->committed_in = type == CONTROL_COMMITTED ? attempt : node->committed_in;
    enum control_type done = type == CONTROL_PREPARE ? CONTROL_PREPARED
                             : type == CONTROL_FLUSH ? CONTROL_FLUSHED
                                                     : type;
    coordinator_on_host(&node->coordinator, answer(done, attempt), world.now);
    return true;
}

static bool step_edge(uint32_t child, bool up)
{
    struct queue *queue = up ? &world.nodes[child].up : &world.nodes[child].down;
    if (queue->head == queue->tail)
        return false;
    size_t at = queue->head++ % QUEUE_MAX;
    struct note note;
    assert_true(note_read(&note, queue->entries[at].note, queue->entries[at].type));
    uint32_t parent = tree_parent(child);
    coordinator_on_note(&world.nodes[up ? parent : child].coordinator, up ? child : parent, &note, world.now);
    return true;
}

#define PARTS (RANKS_EACH + 3)

static bool step(uint32_t node, uint32_t part)
{
    return part < RANKS_EACH    ? step_rank(node * RANKS_EACH + part)
           : part == RANKS_EACH ? step_host(&world.nodes[node])
                                : step_edge(node, part == RANKS_EACH + 1);
}

static void settle(uint32_t frozen_node)
{
    for (bool busy = true; busy;) {
        busy = false;
        for (uint32_t i = 0; i < NODES * PARTS; i++)
            busy |= i / PARTS != frozen_node && step(i / PARTS, i % PARTS);
    }
}

static void request(uint32_t index, bool stop)
{
    struct node *node = &world.nodes[index];
    node->awaits_outcome = true;
    coordinator_request(&node->coordinator, stop, world.now);
}

static void assert_all_in(enum checkpoint_phase phase)
{
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        const struct node *node = &world.nodes[rank / RANKS_EACH];
        assert_int_equal(node->coordinator.phase, phase);
        assert_false(node->awaits_outcome);
        assert_int_equal(world.ranks[rank].stopped, phase == CHECKPOINT_HALTED);
    }
}

TEST(test_any_order_of_notes_failures_and_timeouts_answers_every_request)
{
    world.failure_odds = 250;
    for (int turn = 0; turn < 600000; turn++) {
        uint32_t node = (uint32_t)roll(&world.dice, NODES);
        struct coordinator *coordinator = &world.nodes[node].coordinator;
        if (roll(&world.dice, 100) == 0 && coordinator_accepts(coordinator, COORDINATOR_ANY_RANK))
            request(node, false);
        step(node, (uint32_t)roll(&world.dice, PARTS));
        world.now += roll(&world.dice, 8000) == 0 ? 100 * SECOND : MILLISECOND;
        coordinator_on_time(coordinator, world.now);
    }
    settle(NO_NODE);
    assert_all_in(CHECKPOINT_IDLE);
    assert_true(world.commits > 20 && world.failures > 20);
}

/* As its ranks, its host and its neighbours see it. Notes to it that had not been taken are lost. */
static void replace_daemon(uint32_t index)
{
    struct node *node = &world.nodes[index];
    struct coordinator old = node->coordinator;
    coordinator_destroy(&node->coordinator);
    assert_int_equal(coordinator_init(&node->coordinator, node->layout, old.actions, node), 0);
    node->coordinator.attempt = old.attempt;
    node->awaits_outcome = false;
    node->stored_in = 0;
    node->host.head = node->host.tail;
    for (uint32_t other = 1; other < NODES; other++) {
        struct node *child = &world.nodes[other];
        if (other == index || tree_parent(other) == index) {
            child->up.head = child->up.tail;
            child->down.head = child->down.tail;
        }
    }
    for (uint32_t rank = index * RANKS_EACH; rank < (index + 1) * RANKS_EACH; rank++) {
        world.ranks[rank].orders.head = world.ranks[rank].orders.tail;
        world.ranks[rank].stopped = false;
        coordinator_set_rank_phase(&node->coordinator, rank, RANK_RUNNING, world.now);
    }
    coordinator_reset(&node->coordinator);
}

TEST(test_daemons_replaced_at_any_moment_leave_all_running_and_able_to_checkpoint)
{
    for (int round = 0; round < 3000; round++) {
        world.is_losing_daemons = true;
        coordinator_request(&world.nodes[roll(&world.dice, NODES)].coordinator, false, world.now);
        for (uint64_t losses = 1 + roll(&world.dice, 3); losses > 0; losses--) {
            for (uint64_t steps = roll(&world.dice, 1200); steps > 0; steps--)
                step((uint32_t)roll(&world.dice, NODES), (uint32_t)roll(&world.dice, PARTS));
            replace_daemon((uint32_t)roll(&world.dice, NODES));
        }
        settle(NO_NODE);
        assert_all_in(CHECKPOINT_IDLE);
        world.is_losing_daemons = false;
        unsigned commits = world.commits;
        request((uint32_t)roll(&world.dice, NODES), false);
        settle(NO_NODE);
        assert_int_equal(world.commits, commits + 1);
    }
    assert_true(world.failures > 100);
}

TEST(test_a_checkpoint_costs_each_node_the_same_few_notes)
{
    request(0, false);
    settle(NO_NODE);
    assert_int_equal(world.commits, 1);
    assert_int_equal(world.notes, (NODES - 1) * (2 * CHECKPOINT_COMMITTING + 1));
}

TEST(test_stop_from_a_leaf_joins_a_checkpoint_that_is_under_way)
{
    request(0, false);
    while (world.nodes[NODES - 1].coordinator.phase < CHECKPOINT_STOPPING)
        step((uint32_t)roll(&world.dice, NODES), (uint32_t)roll(&world.dice, PARTS));
    assert_true(coordinator_accepts(&world.nodes[NODES - 1].coordinator, RANKS - 1));
    request(NODES - 1, true);
    settle(NO_NODE);
    assert_all_in(CHECKPOINT_HALTED);
}

TEST(test_silent_node_is_named_by_its_parent)
{
    request(0, false);
    settle(4);
    for (int tries = 0; tries < 2; tries++)
        coordinator_on_time(&world.nodes[1].coordinator, world.now = world.nodes[1].coordinator.deadline);
    settle(NO_NODE);
    assert_string_equal(world.last_failure, "node n4 did not get through waiting within 90 s");
    assert_all_in(CHECKPOINT_IDLE);
}

#define IN_WORLD(test) cmocka_unit_test_setup_teardown(test, open_world, close_world)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORLD(test_any_order_of_notes_failures_and_timeouts_answers_every_request),
        IN_WORLD(test_daemons_replaced_at_any_moment_leave_all_running_and_able_to_checkpoint),
        IN_WORLD(test_a_checkpoint_costs_each_node_the_same_few_notes),
        IN_WORLD(test_stop_from_a_leaf_joins_a_checkpoint_that_is_under_way),
        IN_WORLD(test_silent_node_is_named_by_its_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
