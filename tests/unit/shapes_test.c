/* The geometry of collective I/O, against shapes that are expanded a byte at a time. */
#include "libclient/core/layer_messages.h"
#include "libclient/io/coverage.h"
#include "libclient/io/cursor.h"
#include "libclient/io/plan.h"
#include "tests/programs/file_cases.h"
#include "tests/unit/unit.h"

#include <errno.h>

#define ROUNDS 3000
#define LENGTH_MAX 600
#define MEMBERS_MAX 24

static uint64_t dice;
static struct reason reason;

struct reason *belay_layer_reason(void)
{
    return &reason;
}

struct sample {
    struct belay_shape *shape;
    struct stretch stretch;
    struct outline outline;
    int64_t positions[LENGTH_MAX], end;
};

static void sample_draw(struct sample *sample, uint64_t length, bool may_overlap)
{
    static struct shape_case drawn;
    shape_case_draw(&drawn, &dice, 1 + draw(&dice, 2) * draw(&dice, 16), may_overlap);
    int64_t origin = (int64_t)draw(&dice, 100);
    uint64_t start = draw(&dice, 2) * draw(&dice, 2 * drawn.size);
    assert_int_equal(belay_shape_runs(drawn.runs, drawn.count, drawn.extent, &sample->shape), 0);
    assert_null(shape_lay_down(sample->shape, origin, start, length, &sample->stretch, &sample->outline));
    struct pieces pieces = shape_case_expand(&drawn, origin, start, length);
    int64_t *position = sample->positions;
    for (size_t i = 0; i < pieces.count; i++)
        for (uint64_t at = 0; at < pieces.list[i].length; at++)
            *position++ = pieces.list[i].offset + (int64_t)at;
    sample->end = pieces_end(pieces);
    free(pieces.list);
}

static void check_walk(const struct stretch *stretch, const int64_t *positions)
{
    struct cursor cursor;
    uint64_t index = 0;
    for (cursor_open(&cursor, stretch); cursor.left > 0;) {
        struct row row = cursor_take(&cursor);
        for (int64_t i = 0; i < (int64_t)row.count; i++)
            for (int64_t at = 0; at < (int64_t)row.length; at++)
                assert_int_equal(row.position + i * row.stride + at, positions[index++]);
    }
    assert_int_equal(index, stretch->length);
}

TEST(walks_excerpts_and_outlines_match_the_expansion)
{
    static struct sample sample;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t length = 1 + draw(&dice, LENGTH_MAX), first = draw(&dice, length);
        sample_draw(&sample, length, round % 2);
        check_walk(&sample.stretch, sample.positions);
        assert_true(round % 2 || sample.outline.is_ordered);
        for (uint64_t i = 0; i < length; i++) {
            assert_true(!sample.outline.is_ordered || i == 0 ||
                        sample.positions[i] > sample.positions[i - 1]);
            assert_true(sample.positions[i] >= sample.stretch.root.offset + sample.outline.low);
            assert_true(sample.positions[i] < sample.stretch.root.offset + sample.outline.high);
        }
        struct stretch part = stretch_part(sample.stretch, first, 1 + draw(&dice, length - first));
        uint32_t count = stretch_excerpt_size(&part);
        assert_true(count <= part.node_count && count <= part.length);
        struct node *nodes = allocate(count * sizeof(*nodes));
        struct stretch excerpt = stretch_excerpt(&part, nodes, count);
        belay_shape_free(sample.shape);
        check_walk(&excerpt, sample.positions + first);
        free(nodes);
    }
}

TEST(positions_and_indexes_are_found_without_a_walk)
{
    static struct sample sample;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t length = 1 + draw(&dice, LENGTH_MAX);
        sample_draw(&sample, length, false);
        for (int i = 0; i < 20; i++) {
            uint64_t index = draw(&dice, length), before = 0;
            int64_t position = (int64_t)draw(&dice, (uint64_t)sample.end + 50);
            while (before < length && sample.positions[before] < position)
                before++;
            assert_int_equal(stretch_position(&sample.stretch, index), sample.positions[index]);
            assert_int_equal(stretch_bytes_before(&sample.stretch, position), before);
        }
        belay_shape_free(sample.shape);
    }
}

TEST(copy_moves_each_byte_and_no_other)
{
    static struct sample to, from;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t length = 1 + draw(&dice, LENGTH_MAX);
        sample_draw(&to, length, false);
        sample_draw(&from, length, round % 2);
        unsigned char *source = allocate((size_t)from.end), *target = allocate((size_t)to.end);
        unsigned char *expected = allocate((size_t)to.end);
        for (uint64_t i = 0; i < length; i++)
            expected[to.positions[i]] = source[from.positions[i]] =
                (unsigned char)(from.positions[i] % 251 + 1);
        stretch_copy(&to.stretch, (uintptr_t)target, &from.stretch, (uintptr_t)source);
        assert_true(memcmp(target, expected, (size_t)to.end) == 0);
        free(source), free(target), free(expected);
        belay_shape_free(to.shape), belay_shape_free(from.shape);
    }
}

TEST(coverage_is_the_union_even_of_members_that_overlap)
{
    static struct sample samples[2];
    for (int round = 0; round < ROUNDS / 3; round++) {
        for (int i = 0; i < 2; i++)
            sample_draw(&samples[i], 1 + draw(&dice, LENGTH_MAX), false);
        int64_t low = (int64_t)min_u64((uint64_t)samples[0].positions[0], (uint64_t)samples[1].positions[0]);
        int64_t high = (int64_t)max_u64((uint64_t)samples[0].end, (uint64_t)samples[1].end);
        bool *is_covered = allocate((size_t)high);
        struct coverage coverage;
        coverage_open(&coverage, allocate(coverage_bytes((uint64_t)(high - low))), low, high,
                      coverage_grain(&samples[0].stretch, low) | coverage_grain(&samples[1].stretch, low));
        for (int i = 0; i < 2; i++) {
            coverage_add(&coverage, &samples[i].stretch);
            for (uint64_t at = 0; at < samples[i].stretch.length; at++)
                is_covered[samples[i].positions[at]] = true;
            belay_shape_free(samples[i].shape);
        }
        for (int64_t start = low, end = low; start < high; start = end) {
            while (end < high && is_covered[end] == is_covered[start])
                end++;
            assert_int_equal(coverage_find(&coverage, start, !is_covered[start]), end);
        }
        free(coverage.bits), free(is_covered);
    }
}

TEST(regular_shapes_are_a_few_nodes)
{
    struct belay_shape *shape;
    const struct belay_dimension cube[] = {{1 << 16, 5, 60000}, {1 << 16, 7, 50000}, {1 << 16, 9, 3}};
    assert_int_equal(belay_shape_subarray(cube, 3, 8, &shape), 0);
    assert_int_equal(shape->node_count, 2);
    assert_int_equal(shape->first, 8 * ((5L << 32) + (7 << 16) + 9));
    assert_int_equal(shape->size, 8L * 60000 * 50000 * 3);
    assert_int_equal(shape->extent, 8L << 48);
    belay_shape_free(shape);
    struct belay_piece pieces[1000];
    for (int64_t i = 0; i < 1000; i++)
        pieces[i] = (struct belay_piece){100 * i, 10};
    assert_int_equal(belay_shape_list(pieces, 1000, 0, &shape), 0);
    assert_int_equal(shape->node_count, 1);
    belay_shape_free(shape);
}

static void check_refusal(int error, const char *cause)
{
    assert_int_equal(error, -EINVAL);
    assert_non_null(strstr(reason.text, cause));
}

TEST(bad_shapes_are_refused_with_the_cause)
{
    struct belay_shape *shape;
    struct belay_run runs[BELAY_SHAPE_DEPTH_MAX + 1];
    for (size_t i = 0; i < LENGTH(runs); i++)
        runs[i] = (struct belay_run){0, 3L << (LENGTH(runs) - i) * 3 / 2, 2, 1, LENGTH(runs) - 1 - i};
    check_refusal(belay_shape_runs(runs, LENGTH(runs), 0, &shape), "more than 32 deep");
    check_refusal(belay_shape_runs(runs, 5, 0, &shape), "nests more runs than follow");
    check_refusal(belay_shape_strided(UINT64_MAX, 1, &shape), "2^62");
    check_refusal(belay_shape_runs(&(struct belay_run){0, INT64_MIN, UINT64_MAX, 9, 0}, 1, 0, &shape),
                  "2^62");
    check_refusal(belay_shape_subarray(&(struct belay_dimension){10, 8, 3}, 1, 4, &shape),
                  "do not fit in 10");
    check_refusal(belay_shape_subarray(&(struct belay_dimension){1UL << 61, 0, 1}, 1, 8, &shape), "2^62");
    assert_int_equal(belay_shape_runs(runs + 1, LENGTH(runs) - 1, 1L << 60, &shape), 0);
    struct stretch stretch;
    struct outline outline;
    assert_null(shape_lay_down(shape, 0, 0, 2 * shape->size, &stretch, &outline));
    assert_int_equal(stretch_position(&stretch, shape->size + 1), (1L << 60) + runs[LENGTH(runs) - 1].stride);
    assert_non_null(shape_lay_down(shape, 0, 0, 9 * shape->size, &stretch, &outline));
    belay_shape_free(shape);
}

/* No node has two more than another that has a member to spare. */
static void check_spread(const struct plan *plan, const struct summary *summaries)
{
    uint32_t members[MEMBERS_MAX] = {0}, aggregators[MEMBERS_MAX] = {0};
    for (uint32_t i = plan->first_member; i < plan->end_member; i++)
        members[summaries[i].node]++;
    for (uint32_t i = 0; i < plan->aggregator_count; i++) {
        assert_in_range(plan->aggregators[i], plan->first_member, plan->end_member - 1);
        aggregators[summaries[plan->aggregators[i]].node]++;
    }
    for (int a = 0; a < MEMBERS_MAX; a++)
        for (int b = 0; b < MEMBERS_MAX; b++)
            assert_true(aggregators[a] <= aggregators[b] + 1 || aggregators[b] == members[b]);
}

TEST(groups_and_aggregators_are_as_hinted_and_spread_over_nodes)
{
    for (int round = 0; round < 300; round++) {
        uint32_t members = 1 + (uint32_t)draw(&dice, MEMBERS_MAX), groups = 0, aggregators = 0;
        struct belay_file_hints hints = {draw(&dice, 3 * MIB), draw(&dice, 9 * MIB),
                                         (uint32_t)draw(&dice, 30), (uint32_t)draw(&dice, 6), 0};
        hints = plan_resolve_hints(&hints, 4096, members);
        struct summary summaries[MEMBERS_MAX];
        for (uint32_t i = 0; i < members; i++)
            summaries[i].node = 4 * (uint32_t)draw(&dice, 1 + round % 5);
        uint32_t *room = allocate(plan_room_bytes(summaries, members));
        for (uint32_t me = 0; me < members; me++) {
            struct plan plan;
            plan_make(&plan, &hints, summaries, members, me, room);
            assert_in_range(me, plan.first_member, plan.end_member - 1);
            assert_true(plan.aggregator_count > 0 && plan.slots >= 2);
            assert_true(plan.slots * plan.window <= hints.buffer_size);
            check_spread(&plan, summaries);
            groups += me == plan.first_member;
            aggregators += plan.my_turn != NOT_AN_AGGREGATOR;
        }
        assert_int_equal(groups, hints.groups);
        assert_true(hints.aggregators == 0 || aggregators == hints.aggregators);
        free(room);
    }
    assert_int_equal(plan_resolve_hints(NULL, 4096, 1).stripe_size, MIB);
    assert_int_equal(plan_resolve_hints(NULL, 4 * MIB, 1).stripe_size, 4 * MIB);
    assert_int_equal(plan_resolve_hints(NULL, 768 * KIB, 1).stripe_size, 1536 * KIB);
}

int main(void)
{
    dice = test_seed();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(walks_excerpts_and_outlines_match_the_expansion),
        cmocka_unit_test(positions_and_indexes_are_found_without_a_walk),
        cmocka_unit_test(copy_moves_each_byte_and_no_other),
        cmocka_unit_test(coverage_is_the_union_even_of_members_that_overlap),
        cmocka_unit_test(regular_shapes_are_a_few_nodes),
        cmocka_unit_test(bad_shapes_are_refused_with_the_cause),
        cmocka_unit_test(groups_and_aggregators_are_as_hinted_and_spread_over_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
