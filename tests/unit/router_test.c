#include "tests/unit/unit.h"

#include "ckptd/relay/router.h"

/* Returns the depth of the tree over those lines. */
static unsigned lay_out(uint32_t first, uint32_t end, uint32_t fan_out) // NOLINT(misc-no-recursion)
{
    unsigned depth = 0;
    for (uint32_t used = 0; first < end; used++) {
        uint32_t next = router_branch_end(first, end, fan_out, used);
        assert_true(used < fan_out && next > first && next <= end);
        unsigned own = 1 + lay_out(first + 1, next, fan_out);
        depth = own > depth ? own : depth;
        first = next;
    }
    return depth;
}

TEST(test_tree_has_every_line_once_and_is_as_shallow_as_its_fan_out_allows)
{
    uint64_t dice = test_seed();
    for (int round = 0; round < 500; round++) {
        uint32_t count = 1 + (uint32_t)roll(&dice, round % 2 ? JOB_NODES_MAX : 70);
        uint32_t fan_out = FAN_OUT_MIN + (uint32_t)roll(&dice, round % 4 < 2 ? 4 : 100);
        unsigned least = 0;
        for (uint64_t room = 0; room < count; least++)
            room = fan_out * (room + 1);
        assert_int_equal(lay_out(0, count, fan_out), least);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tree_has_every_line_once_and_is_as_shallow_as_its_fan_out_allows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
