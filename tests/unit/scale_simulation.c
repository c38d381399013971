/* Checkpoints of up to the most nodes and ranks that a job may have. It prints
 * what one costs, and then has ranks fail and daemons replaced in the middle of others. */
#include "tests/unit/world.h"

static void run_for_a_while(uint32_t nodes)
{
    for (uint64_t steps = roll(&world.dice, (uint64_t)world.rounds * nodes * world_parts()); steps > 0;
         steps--)
        step((uint32_t)roll(&world.dice, nodes), (uint32_t)roll(&world.dice, world_parts()));
}

static void simulate(uint32_t nodes)
{
    world_open(nodes, JOB_RANKS_MAX / JOB_NODES_MAX, NO_NODE);
    request(0, false);
    settle(NO_NODE);
    unsigned depth = 31 - (unsigned)__builtin_clz(nodes), trips = 2 * CHECKPOINT_COMMITTING + 1;
    uint64_t most = 0;
    for (uint32_t node = 0; node < nodes; node++)
        most = max_u64(most, world.nodes[node].bytes);
    printf("%u nodes: %u notes, %u rounds, %lu bytes at the busiest node\n", nodes, world.notes, world.rounds,
           most);
    assert_true(most < 2 * KIB);
    assert_true(world.commits == 1 && world.notes == (nodes - 1) * trips && world.rounds <= depth * trips);

    world.failure_odds = nodes / 4 + 1;
    world.delay_odds = world.rank_count;
    while (world.failures == 0) {
        request((uint32_t)roll(&world.dice, nodes), false);
        settle(NO_NODE);
    }
    assert_all_in(CHECKPOINT_IDLE);
    world.failure_odds = UINT64_MAX;

    world.is_losing_daemons = true;
    coordinator_request(coordinator_of(nodes - 1), false, world.now);
    for (int losses = 0; losses < 2; losses++) {
        run_for_a_while(nodes);
        replace_daemon((uint32_t)roll(&world.dice, nodes));
    }
    settle(NO_NODE);
    assert_all_in(CHECKPOINT_IDLE);
    world.is_losing_daemons = false;

    request(nodes - 1, true);
    settle(NO_NODE);
    assert_all_in(CHECKPOINT_HALTED);
    world_close();
}

TEST(test_notes_grow_with_the_nodes_and_rounds_with_their_logarithm)
{
    for (uint32_t nodes = 16; nodes <= JOB_NODES_MAX; nodes *= 32)
        simulate(nodes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_notes_grow_with_the_nodes_and_rounds_with_their_logarithm)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
