/* The collectives in which every member gets something from every other. */
#include "libclient/coll/algorithms.h"

#define PEERS_PER_ROUND 16
#define DIRECT_MEMBERS_MAX 4
#define BRUCK_ALLGATHER_MAX (128 * KIB) /* of all the blocks together */
#define BRUCK_BLOCK_MAX 256
#define BRUCK_MEMBERS_MIN 12
#define STAGED_BLOCK_MIN (32 * KIB)
#define STAGED_PAIR_MIN (256 * KIB) /* one ring stays in the cache as well as a stage does */
#define STAGE_BYTES (1 * MIB)
#define IN_PLACE_SEGMENT (512 * KIB)

/* With `out` NULL, every peer gets `mine`. */
static void exchange_pairwise(struct schedule *schedule, const struct company *company,
                              const struct blocks *out, const char *mine, const struct blocks *in)
{
    const struct team *all = company->all;
    /* So many rings would not stay in the cache. */
    schedule->flags = all->size > 2 && company->layout->leaders.size == 1 ? STEP_IN_ONE_PIECE : 0;
    for (uint32_t distance = 1; distance < all->size; distance++) {
        uint32_t to = team_after(all, all->me, distance), from = team_before(all, all->me, distance);
        schedule_send(schedule, all->ranks[to], out ? block_at(out, to) : mine,
                      out ? block_length(out, to) : block_length(in, all->me));
        schedule_receive(schedule, all->ranks[from], block_at(in, from), block_length(in, from));
        if (distance % PEERS_PER_ROUND == 0)
            schedule_wait(schedule);
    }
    schedule->flags = 0;
    schedule_copy(schedule, mine, block_at(in, all->me), block_length(out ? out : in, all->me));
}

static size_t run_length(const struct team *all, const struct blocks *blocks, uint32_t first, uint32_t count)
{
    if (!blocks->varied.lengths)
        return count * blocks->length;
    size_t length = 0;
    for (uint32_t i = 0; i < count; i++)
        length += block_length(blocks, team_after(all, first, i));
    return length;
}

/* Each member holds a run of blocks that begins with its own, and doubles it in each round. */
static void allgather_bruck(struct schedule *schedule, const struct team *all, const char *mine,
                            const struct blocks *whole, size_t total)
{
    char *run = schedule_scratch(schedule, total);
    size_t held = block_length(whole, all->me);
    schedule_copy(schedule, mine, run, held);
    for (uint32_t distance = 1; distance < all->size; distance *= 2) {
        uint32_t count = (uint32_t)min_u64(distance, all->size - distance);
        uint32_t from = team_after(all, all->me, distance);
        size_t coming = run_length(all, whole, from, count);
        schedule_send(schedule, all->ranks[team_before(all, all->me, distance)], run,
                      run_length(all, whole, all->me, count));
        schedule_receive(schedule, all->ranks[from], run + held, coming);
        schedule_wait(schedule);
        held += coming;
    }
    if (!whole->varied.lengths) {
        size_t before = all->me * whole->length;
        schedule_copy(schedule, run, whole->base + before, total - before);
        schedule_copy(schedule, run + total - before, whole->base, before);
        return;
    }
    for (uint32_t i = 0; i < all->size; i++) {
        uint32_t member = team_after(all, all->me, i);
        schedule_copy(schedule, run, block_at(whole, member), block_length(whole, member));
        run += block_length(whole, member);
    }
}

static uint32_t ring_member(const struct company *company, uint32_t places_back)
{
    const struct layout *layout = company->layout;
    uint32_t position = team_before(company->all, layout->position, places_back);
    return layout->by_node ? layout->by_node[position] : position;
}

/* The ring goes round a node at a time, so a block enters each node once. */
static void allgather_ring(struct schedule *schedule, const struct company *company, const char *mine,
                           const struct blocks *whole)
{
    const struct team *all = company->all;
    uint32_t next = all->ranks[ring_member(company, all->size - 1)];
    uint32_t previous = all->ranks[ring_member(company, 1)];
    for (uint32_t turn = 0; turn + 1 < all->size; turn++) {
        uint32_t going = ring_member(company, turn), coming = ring_member(company, turn + 1);
        schedule_wait(schedule);
        schedule_send(schedule, next, turn == 0 ? mine : block_at(whole, going), block_length(whole, going));
        schedule_receive(schedule, previous, block_at(whole, coming), block_length(whole, coming));
    }
    schedule_copy(schedule, mine, block_at(whole, all->me), block_length(whole, all->me));
}

void compile_allgather(struct schedule *schedule, const struct company *company, const char *mine,
                       const struct blocks *whole)
{
    const struct team *all = company->all;
    size_t total = run_length(all, whole, 0, all->size);
    bool is_one_node = company->layout->leaders.size == 1;
    if (total <= BRUCK_ALLGATHER_MAX && !whole->varied.lengths && company_funnels(company)) {
        compile_gather(schedule, all, 0, mine, whole->length, whole, !is_one_node);
        schedule_wait(schedule);
        compile_bcast(schedule, company, 0, whole->base, total);
    } else if (all->size <= DIRECT_MEMBERS_MAX || (is_one_node && company->layout->is_crowded)) {
        exchange_pairwise(schedule, company, NULL, mine, whole);
    } else if (total <= BRUCK_ALLGATHER_MAX) {
        allgather_bruck(schedule, all, mine, whole, total);
    } else {
        allgather_ring(schedule, company, mine, whole);
    }
}

/* Block i of `held` has i members to go, and makes the hop of 2^k members if that bit of i is set. */
static void alltoall_bruck(struct schedule *schedule, const struct team *all, const struct blocks *out,
                           const struct blocks *in)
{
    size_t length = in->length, total = all->size * length, before = all->me * length;
    char *held = schedule_scratch(schedule, 2 * total), *going = held + total, *coming = going + total / 2;
    schedule_copy(schedule, out->base + before, held, total - before);
    schedule_copy(schedule, out->base, held + total - before, before);
    for (uint32_t distance = 1; distance < all->size; distance *= 2) {
        size_t run = distance * length, packed = 0;
        for (size_t at = run; at < total; at += 2 * run) {
            schedule_copy(schedule, held + at, going + packed, min_u64(run, total - at));
            packed += min_u64(run, total - at);
        }
        schedule_send(schedule, all->ranks[team_after(all, all->me, distance)], going, packed);
        schedule_receive(schedule, all->ranks[team_before(all, all->me, distance)], coming, packed);
        schedule_wait(schedule);
        for (size_t at = run, unpacked = 0; at < total; at += 2 * run, unpacked += run)
            schedule_copy(schedule, coming + unpacked, held + at, min_u64(run, total - at));
    }
    for (uint32_t i = 0; i < all->size; i++)
        schedule_copy(schedule, held + i * length, block_at(in, team_before(all, all->me, i)), length);
}

/* Two copies through the cache, the second of them past it, in place of the kernel's one. */
static void alltoall_staged(struct schedule *schedule, const struct team *all, const struct blocks *out,
                            const struct blocks *in)
{
    size_t length = in->length, wanted = round_up(STAGE_BYTES / all->size, STAGED_BLOCK_MIN);
    size_t segment = schedule_segment(length, wanted, 1);
    char *stages = schedule_shared_scratch(schedule, (all->size - 1) * segment);
    for (size_t at = 0; at < length; at += segment) {
        size_t part = min_u64(segment, length - at);
        schedule_wait(schedule);
        for (uint32_t distance = 1; distance < all->size; distance++) {
            uint32_t to = team_after(all, all->me, distance), from = team_before(all, all->me, distance);
            schedule->flags = STEP_STAGED;
            const char *going = schedule_stage(schedule, all->ranks[to], block_at(out, to) + at,
                                               stages + (distance - 1) * segment, part);
            schedule_send(schedule, all->ranks[to], going, part);
            schedule->flags |= flags_for_result(length * all->size);
            schedule_receive(schedule, all->ranks[from], block_at(in, from) + at, part);
        }
        schedule_copy(schedule, block_at(out, all->me) + at, block_at(in, all->me) + at, part);
    }
    schedule->flags = 0;
}

void compile_alltoall(struct schedule *schedule, const struct company *company, const struct blocks *out,
                      const struct blocks *in)
{
    const struct team *all = company->all;
    bool is_one_node = company->layout->leaders.size == 1;
    if (!in->varied.lengths && in->length <= BRUCK_BLOCK_MAX && all->size >= BRUCK_MEMBERS_MIN &&
        !(is_one_node && company->layout->is_crowded))
        alltoall_bruck(schedule, all, out, in);
    else if (!in->varied.lengths && is_one_node && company->layout->has_slow_attach && all->size > 1 &&
             in->length >= (all->size == 2 ? STAGED_PAIR_MIN : STAGED_BLOCK_MIN))
        alltoall_staged(schedule, all, out, in);
    else
        exchange_pairwise(schedule, company, out, block_at(out, all->me), in);
}

/* In turn t, the members whose indexes add up to t swap blocks. */
void compile_alltoall_in_place(struct schedule *schedule, const struct team *all, const struct blocks *both)
{
    char *going = schedule_scratch(schedule, IN_PLACE_SEGMENT);
    size_t used = 0;
    for (uint32_t turn = 0; turn < all->size; turn++) {
        uint32_t partner = team_before(all, turn, all->me);
        size_t length = partner == all->me ? 0 : block_length(both, partner);
        for (size_t at = 0; at < length; at += IN_PLACE_SEGMENT) {
            size_t part = min_u64(IN_PLACE_SEGMENT, length - at);
            if (used + part > IN_PLACE_SEGMENT) {
                schedule_wait(schedule);
                used = 0;
            }
            schedule_copy(schedule, block_at(both, partner) + at, going + used, part);
            schedule_send(schedule, all->ranks[partner], going + used, part);
            schedule_receive(schedule, all->ranks[partner], block_at(both, partner) + at, part);
            used += part;
        }
    }
}
