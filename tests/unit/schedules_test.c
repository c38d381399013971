/* Every member's schedule, run in one process for any layout. A message is copied at a random moment after
 * both ends have begun it, so a buffer that is reused too early gives a wrong result. */
#include "libclient/coll/arguments.h"
#include "libclient/coll/memory.h"
#include "tests/programs/collective_cases.h"
#include "tests/unit/unit.h"

#define FIRST_RANK 100 /* so that a rank is never taken for an index */

struct member {
    struct member_part part;
    struct layout layout;
    struct schedule schedule;
    size_t next;
    const struct step **pending;
    size_t pending_count;
    bool has_begun, has_ended;
};

static struct member members[CASE_MEMBERS_MAX];
static uint32_t nodes[CASE_MEMBERS_MAX];
static size_t bytes_between_nodes;
static uint64_t dice;

void *memory_take(size_t size)
{
    return malloc(size);
}

void memory_give_back(void *memory, size_t size)
{
    (void)size;
    free(memory);
}

void *memory_take_shared(size_t size)
{
    return size % 3 == 0 ? NULL : malloc(size);
}

void memory_give_back_shared(void *memory, size_t size)
{
    memory_give_back(memory, size);
}

bool memory_is_shared(const void *memory, size_t size)
{
    return ((uintptr_t)memory + size) % 5 == 0;
}

static void step_on(struct member *member)
{
    member->has_begun = true;
    for (; member->next < member->schedule.count; member->next++) {
        const struct step *step = &member->schedule.steps[member->next];
        if (step->kind == STEP_WAIT && member->pending_count > 0)
            return;
        if (step->kind == STEP_COPY)
            memmove(step->to, step->from, step->length);
        else if (step->kind == STEP_REDUCE)
            reducer_apply(&member->schedule.reducer, step->from, step->right, step->to, step->length);
        else if (step->kind != STEP_WAIT)
            member->pending[member->pending_count++] = step;
    }
    member->has_ended = member->pending_count == 0;
}

static const struct step **first_pending(struct member *member, uint32_t peer, bool is_send)
{
    for (size_t i = 0; i < member->pending_count; i++)
        if (member->pending[i]->peer == FIRST_RANK + peer &&
            (member->pending[i]->kind == STEP_SEND) == is_send)
            return &member->pending[i];
    return NULL;
}

static void retire(struct member *member, const struct step **step)
{
    member->pending_count--;
    for (; step < member->pending + member->pending_count; step++)
        step[0] = step[1];
}

static bool deliver(uint32_t from, uint32_t to)
{
    const struct step **send = first_pending(&members[from], to, true);
    const struct step **receive = first_pending(&members[to], from, false);
    if (!send || !receive)
        return false;
    const struct step *step = *receive;
    const char *message = (*send)->from;
    bool is_left = step->kind == STEP_RECEIVE_LEFT;
    assert_int_equal((*send)->length, step->length);
    assert_int_equal(((*send)->flags ^ step->flags) & (STEP_STAGED | STEP_IN_ONE_PIECE), 0);
    if (step->kind != STEP_RECEIVE)
        reducer_apply(&members[to].schedule.reducer, is_left ? message : step->from,
                      is_left ? step->from : message, step->to, step->length);
    else if (step->length > 0)
        memcpy(step->to, message, step->length);
    bytes_between_nodes += nodes[from] != nodes[to] ? step->length : 0;
    retire(&members[from], send);
    retire(&members[to], receive);
    return true;
}

/* Until nothing more can happen while `absent` stays away. */
static void run_without(uint32_t count, uint32_t absent)
{
    for (bool has_moved = true; has_moved;) {
        has_moved = false;
        for (uint32_t i = 0; i < count; i++)
            if (i != absent)
                step_on(&members[i]);
        uint32_t first = (uint32_t)roll(&dice, count);
        for (uint32_t i = 0; i < count && !(has_moved && roll(&dice, 2)); i++) {
            uint32_t from = (first + i) % count;
            for (size_t n = 0; n < members[from].pending_count; n++) /* NOLINTNEXTLINE(*NullDereference) */
                has_moved |= deliver(from, members[from].pending[n]->peer - FIRST_RANK);
        }
    }
}

static void check_case(const struct collective_case *drawn, bool knows_layout)
{
    static uint32_t ranks[CASE_MEMBERS_MAX];
    uint32_t count = drawn->members, latecomer = (uint32_t)roll(&dice, count);
    for (uint32_t i = 0; i < count; i++)
        ranks[i] = FIRST_RANK + i;
    for (uint32_t i = 0; i < count; i++) {
        struct member *member = memset(&members[i], 0, sizeof(*member));
        struct team all = {.size = count, .me = i, .ranks = ranks};
        struct extent extent;
        part_prepare(&member->part, drawn, i);
        layout_assume_apart(&member->layout, &all);
        assert_true(!knows_layout || layout_build(&member->layout, &all, nodes));
        schedule_init(&member->schedule);
        assert_null(
            arguments_check(&member->part.call, &all, &(struct team){0}, &member->schedule.reducer, &extent));
        compile(&member->schedule, &(struct company){&all, &member->layout}, &member->part.call);
        member->pending = allocate(member->schedule.count * sizeof(void *));
    }
    run_without(count, latecomer);
    for (uint32_t i = 0; i < count && drawn->kind == BELAY_BARRIER; i++)
        assert_false(members[i].has_ended);
    run_without(count, count);
    for (uint32_t i = 0; i < count; i++) {
        assert_true(members[i].has_ended);
        assert_true(part_is_right(&members[i].part, drawn, i));
        part_free(&members[i].part);
        schedule_release(&members[i].schedule);
        layout_release(&members[i].layout, count);
        free(members[i].pending);
    }
}

static void check_in_random_layout(uint32_t kind, uint32_t count, uint32_t root, size_t bytes_max,
                                   bool is_large)
{
    uint32_t node_count = roll(&dice, 3) == 0 ? 1 : 1 + (uint32_t)roll(&dice, count / 2 + 1);
    uint32_t traits = roll(&dice, 2) ? LAYOUT_CROWDED : 0;
    traits |= roll(&dice, 2) ? LAYOUT_SLOW_ATTACH : 0;
    bool is_in_blocks = roll(&dice, 2);
    for (uint32_t i = 0; i < count; i++)
        nodes[i] = traits | 3 * (is_in_blocks ? i * node_count / count : (uint32_t)roll(&dice, node_count));
    struct collective_case drawn = case_draw(roll(&dice, UINT64_MAX), kind, count, root, bytes_max);
    for (int draw = 0; is_large && draw < 40; draw++) {
        struct collective_case other = case_draw(roll(&dice, UINT64_MAX), kind, count, root, bytes_max);
        drawn = other.operation == drawn.operation && other.count > drawn.count ? other : drawn;
    }
    check_case(&drawn, roll(&dice, 5) > 0);
}

TEST(test_every_kind_size_and_root_matches_the_serial_reference)
{
    dice = test_seed();
    for (uint32_t count = 1; count <= 17; count++)
        for (uint32_t kind = 0; kind < CASE_KINDS; kind++)
            for (uint32_t root = 0; root < (count < 8 ? 8 : count); root++)
                check_in_random_layout(kind, count, root % count, 24 * KIB, false);
}

TEST(test_long_buffers_match_it_in_segments)
{
    dice = test_seed();
    for (uint32_t kind = 1; kind < CASE_KINDS; kind++)
        for (uint32_t count = 2 + (uint32_t)roll(&dice, 2); count <= 7; count += 2)
            check_in_random_layout(
                kind, count, (uint32_t)roll(&dice, count),
                kind == BELAY_REDUCE_SCATTER || kind == BELAY_ALLTOALLV ? 6 * MIB : 1500 * KIB, true);
}

TEST(test_larger_groups_match_it)
{
    dice = test_seed();
    for (uint32_t kind = 0; kind < CASE_KINDS; kind++) {
        uint32_t count = 18 + (uint32_t)roll(&dice, CASE_MEMBERS_MAX - 17);
        check_in_random_layout(kind, count, (uint32_t)roll(&dice, count), 12 * KIB, false);
    }
}

TEST(test_bytes_cross_between_nodes_once_where_the_result_allows)
{
    static const struct {
        uint32_t kind;
        size_t count, crossing;
    } cases[] = {
        {BELAY_BCAST, 1000, 1000},
        {BELAY_BCAST, 2 * MIB, 2 * MIB},
        {BELAY_REDUCE, 1000, 4000},
        {BELAY_ALLREDUCE, 1000, 2 * 4000},
        {BELAY_ALLGATHER, 64 * KIB, 2 * 11 * 64 * KIB},
    };
    for (uint32_t i = 0; i < 12; i++)
        nodes[i] = i % 2;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        bytes_between_nodes = 0;
        check_case(
            &(struct collective_case){1, cases[i].kind, 12, 5, CASE_SUM_OF_INTEGERS, .count = cases[i].count},
            true);
        assert_int_equal(bytes_between_nodes, cases[i].crossing);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_kind_size_and_root_matches_the_serial_reference),
        cmocka_unit_test(test_long_buffers_match_it_in_segments),
        cmocka_unit_test(test_larger_groups_match_it),
        cmocka_unit_test(test_bytes_cross_between_nodes_once_where_the_result_allows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
