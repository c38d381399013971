/* A small tree of coordinators, through many orders of events and failures. */
#include "proto/base/clock.h"
#include "tests/unit/world.h"

#define NODES 9

static uint32_t old_node = NO_NODE;

static int open_world(void **state)
{
    (void)state;
    world_open(NODES, 2, old_node);
    return 0;
}

static int close_world(void **state)
{
    (void)state;
    world_close();
    return 0;
}

TEST(test_any_order_of_notes_failures_and_timeouts_answers_every_request)
{
    world.failure_odds = 250;
    world.delay_odds = 20;
    for (int turn = 0; turn < 600000; turn++) {
        uint32_t node = (uint32_t)roll(&world.dice, NODES);
        if (roll(&world.dice, 100) == 0 && coordinator_accepts(coordinator_of(node), COORDINATOR_ANY_RANK))
            request(node, false);
        step(node, (uint32_t)roll(&world.dice, world_parts()));
        world.now += roll(&world.dice, 8000) == 0 ? 100 * SECOND : MILLISECOND;
        coordinator_on_time(coordinator_of(node), world.now);
    }
    settle(NO_NODE);
    assert_all_in(CHECKPOINT_IDLE);
    assert_true(world.commits > 20 && world.failures > 20);
}

TEST(test_daemons_replaced_at_any_moment_leave_all_running_and_able_to_checkpoint)
{
    for (int round = 0; round < 3000; round++) {
        world.is_losing_daemons = true;
        coordinator_request(coordinator_of((uint32_t)roll(&world.dice, NODES)), false, world.now);
        for (uint64_t losses = 1 + roll(&world.dice, 3); losses > 0; losses--) {
            for (uint64_t steps = roll(&world.dice, 1200); steps > 0; steps--)
                step((uint32_t)roll(&world.dice, NODES), (uint32_t)roll(&world.dice, world_parts()));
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
        step((uint32_t)roll(&world.dice, NODES), (uint32_t)roll(&world.dice, world_parts()));
    assert_true(coordinator_accepts(coordinator_of(NODES - 1), world.rank_count - 1));
    request(NODES - 1, true);
    settle(NO_NODE);
    assert_all_in(CHECKPOINT_HALTED);
}

TEST(test_silent_node_is_named_by_its_parent)
{
    request(0, false);
    settle(4);
    for (int tries = 0; tries < 2; tries++)
        coordinator_on_time(coordinator_of(1), world.now = world.nodes[1].coordinator.deadline);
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
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    old_node = NODES - 2;
    return failures + cmocka_run_group_tests(tests, NULL, NULL);
}
