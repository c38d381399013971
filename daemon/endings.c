#include "daemon/endings.h"

#include "daemon/guests.h"
#include "daemon/network.h"
#include "proto/control/hello.h"
#include "proto/network/wire.h"

#include <errno.h>
#include <stdlib.h>

#define PAUSE_SHORTEST 0.002
#define PAUSE_FOR_A_RANGE 0.00025
#define PAUSE_LONGEST 1.0

static void add(struct untold *untold, uint32_t rank)
{
    untold->bits[rank / 64] |= 1ULL << rank % 64;
    untold->first = untold->first < untold->end && untold->first < rank ? untold->first : rank;
    untold->end = (uint32_t)max_u64(untold->end, rank + 1);
}

/* Takes out as many of the lowest as fit, and returns the number of ranges. */
static uint32_t take(struct untold *untold, struct rank_range *ranges, uint32_t room)
{
    uint32_t count = 0;
    for (; untold->first < untold->end; untold->first++) {
        uint32_t rank = untold->first;
        if (!(untold->bits[rank / 64] >> rank % 64 & 1))
            continue;
        if (count > 0 && ranges[count - 1].first + ranges[count - 1].count == rank)
            ranges[count - 1].count++;
        else if (count < room)
            ranges[count++] = (struct rank_range){rank, 1};
        else
            return count;
        untold->bits[rank / 64] &= ~(1ULL << rank % 64);
    }
    untold->first = untold->end = 0;
    return count;
}

static uint32_t neighbour(const struct job *job, unsigned which)
{
    const struct layout *layout = job->layout;
    return which == 0 ? tree_parent(layout->self) : tree_child(layout->self, which - 1, layout->node_count);
}

static void send_to_rank(struct client *rank, const struct control_message *news)
{
    if (!rank || rank->protocol >= PROTOCOL_WITH_RANGES) {
        client_send(rank, news);
        return;
    }
    struct control_message one;
    control_init(&one, CONTROL_PEER_GONE);
    for (const struct rank_range *range = news->gone.ranges; range < news->gone.ranges + news->gone.count;
         range++)
        for (one.rank = range->first; one.rank < range->first + range->count; one.rank++)
            client_send(rank, &one);
}

static void send_one_to_node(struct job *job, uint32_t node, uint32_t rank)
{
    struct note note;
    note_init(&note, NOTE_GONE);
    note.rank = rank;
    network_tell_node(job, node, &note);
}

/* Each of these two returns the number of ranges. */
static uint32_t flush_to_ranks(struct job *job)
{
    struct control_message news;
    uint32_t total = 0;
    control_init(&news, CONTROL_PEER_GONE);
    while ((news.gone.count = take(&job->endings.for_ranks, news.gone.ranges, CONTROL_RANGES_MAX)) > 0) {
        JOB_FOR_EACH_HERE (rank, job)
            send_to_rank(job_rank(job, rank)->events, &news);
        total += news.gone.count;
    }
    return total;
}

static uint32_t flush_to_neighbour(struct job *job, unsigned which)
{
    uint32_t node = neighbour(job, which), total = 0;
    if (node == NO_NODE || (which > 0 && job->endings.alive_below[which - 1] == 0 && job->guest_count == 0))
        return 0;
    struct note note;
    note_init(&note, NOTE_GONE);
    for (uint32_t count;
         (count = take(&job->endings.for_neighbours[which], note.ranges, NOTE_ENTRIES_MAX)) > 0;
         total += count) {
        note.length = count * (uint32_t)sizeof(*note.ranges);
        if (job->layout->nodes[node].card.wire_newest >= WIRE_WITH_RANGES) {
            network_tell_node(job, node, &note);
            continue;
        }
        for (const struct rank_range *range = note.ranges; range < note.ranges + count; range++)
            for (uint32_t i = 0; i < range->count; i++)
                send_one_to_node(job, node, range->first + i);
    }
    return total;
}

static void flush(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)events;
    struct job *job = CONTAINER_OF(timer, struct job, endings.pause);
    uint64_t most = flush_to_ranks(job);
    for (unsigned which = 0; which <= TREE_FAN_OUT; which++)
        most = max_u64(most, flush_to_neighbour(job, which));
    double pause = PAUSE_SHORTEST + (double)most * PAUSE_FOR_A_RANGE;
    timer->repeat = most == 0 ? 0 : pause < PAUSE_LONGEST ? pause : PAUSE_LONGEST;
    ev_timer_again(loop, timer);
}

void endings_review(struct job *job)
{
    ev_timer *pause = &job->endings.pause;
    if (!ev_is_active(pause)) {
        ev_timer_set(pause, 0, 0);
        ev_timer_start(EV_DEFAULT, pause);
    }
}

/* Each level of a subtree is a run of nodes. */
static uint32_t ranks_below(const struct layout *layout, uint32_t node)
{
    uint32_t ranks = 0;
    for (uint64_t first = node, last = node; first < layout->node_count;
         first = first * TREE_FAN_OUT + 1, last = (last + 1) * TREE_FAN_OUT) {
        const struct layout_node *end = &layout->nodes[min_u64(last, layout->node_count - 1)];
        ranks += end->first_rank + end->rank_count - layout->nodes[first].first_rank;
    }
    return ranks;
}

int endings_open(struct job *job)
{
    struct endings *endings = &job->endings;
    size_t words = (job->description.size + JOB_GUESTS_MAX) / 64 + 1;
    if (!(endings->for_ranks.bits = calloc((3 + TREE_FAN_OUT) * words, sizeof(uint64_t))))
        return -ENOMEM;
    for (unsigned which = 0; which <= TREE_FAN_OUT; which++)
        endings->for_neighbours[which].bits = endings->for_ranks.bits + (which + 1) * words;
    endings->known = endings->for_ranks.bits + (2 + TREE_FAN_OUT) * words;
    for (unsigned which = 0; which < TREE_FAN_OUT; which++)
        endings->alive_below[which] = ranks_below(job->layout, neighbour(job, which + 1));
    ev_timer_init(&endings->pause, flush, 0, 0);
    return 0;
}

void endings_close(struct job *job)
{
    ev_timer_stop(EV_DEFAULT, &job->endings.pause);
    free(job->endings.for_ranks.bits);
}

void endings_tell_ranks(struct job *job, uint32_t rank)
{
    if (rank < job->description.size) {
        add(&job->endings.for_ranks, rank);
        endings_review(job);
        return;
    }
    struct control_message news;
    control_init(&news, CONTROL_PEER_GONE);
    news.rank = rank;
    job_tell_ranks(job, &news);
}

void endings_tell_newcomer(const struct job *job, struct client *newcomer)
{
    struct control_message news;
    control_init(&news, CONTROL_PEER_GONE);
    for (uint32_t rank = 0, end; rank < job_member_count(job); rank = end + 1) {
        for (end = rank; end < job_member_count(job) && rank_phase(job, end) == RANK_GONE;)
            end++;
        if (end > rank)
            news.gone.ranges[news.gone.count++] = (struct rank_range){rank, end - rank};
        if (news.gone.count == CONTROL_RANGES_MAX ||
            (news.gone.count > 0 && end + 1 >= job_member_count(job))) {
            send_to_rank(newcomer, &news);
            news.gone.count = 0;
        }
    }
}

static void tell_neighbour(struct job *job, unsigned which, uint32_t rank)
{
    if (rank < job->description.size) {
        add(&job->endings.for_neighbours[which], rank);
        endings_review(job);
    } else {
        send_one_to_node(job, neighbour(job, which), rank);
    }
}

static bool is_below(const struct layout *layout, uint32_t rank, uint32_t top)
{
    uint32_t node = layout_node_of(layout, rank);
    while (node > top)
        node = tree_parent(node);
    return node == top;
}

void endings_recall(struct job *job, uint32_t rank)
{
    job->endings.known[rank / 64] |= 1ULL << rank % 64;
    guests_on_gone(job, rank);
}

void endings_spread(struct job *job, uint32_t source, uint32_t rank)
{
    for (unsigned which = 0; which <= TREE_FAN_OUT; which++) {
        uint32_t node = neighbour(job, which);
        if (node != NO_NODE && node != source)
            tell_neighbour(job, which, rank);
        else if (node != NO_NODE && which > 0 && rank < job->description.size &&
                 is_below(job->layout, rank, node))
            job->endings.alive_below[which - 1]--;
    }
    endings_recall(job, rank);
}

void endings_retell(struct job *job, uint32_t node)
{
    for (unsigned which = 0; which <= TREE_FAN_OUT; which++)
        for (uint32_t rank = 0; neighbour(job, which) == node && rank < job_member_count(job); rank++)
            if (job->endings.known[rank / 64] >> rank % 64 & 1)
                tell_neighbour(job, which, rank);
}

static void hear_of(struct job *job, uint32_t node, struct rank_range range)
{
    for (uint64_t rank = range.first;
         rank < min_u64((uint64_t)range.first + range.count, job_member_count(job)); rank++) {
        if (!rank_is_here(job, (uint32_t)rank) && rank_phase(job, (uint32_t)rank) != RANK_GONE) {
            rank_mark_gone(job, (uint32_t)rank);
            endings_spread(job, node, (uint32_t)rank);
        }
    }
}

void endings_on_note(struct job *job, uint32_t node, const struct note *note)
{
    if (note->length == 0)
        hear_of(job, node, (struct rank_range){note->rank, 1});
    for (size_t i = 0; i < note->length / sizeof(*note->ranges); i++)
        hear_of(job, node, note->ranges[i]);
}
