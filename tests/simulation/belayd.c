/* What daemon/checkpoints.c puts around a coordinator, the heartbeats on the tree, and a node's ranks, which
 * answer together. */
#include "proto/network/wire.h"
#include "tests/simulation/cluster.h"
#include "tools/belay/cli.h"

#include <errno.h>
#include <stdlib.h>

#define RANK_STEP_MOST (20 * MILLISECOND)
#define LATE_FRAME_ODDS 4 /* for the job, in a wave of a drain */

/* Whatever is on its way to or from a daemon is lost with it. */
struct letter {
    uint16_t type, life;
    uint32_t attempt;
};

struct parcel {
    struct ckptd *from;
    uint32_t from_life, to_life;
    size_t length;
    unsigned char bytes[];
};

static uint64_t seal(const struct ckptd *ckptd, uint16_t type, uint32_t attempt)
{
    uint64_t value;
    memcpy(&value, &(struct letter){type, (uint16_t)ckptd->daemon.life, attempt}, sizeof(value));
    return value;
}

static bool unseal(const struct ckptd *ckptd, uint64_t value, struct letter *letter)
{
    memcpy(letter, &value, sizeof(value));
    return !ckptd->is_gone && letter->life == (uint16_t)ckptd->daemon.life;
}

/* All nodes share one layout. */
static struct coordinator *coordinator_of(struct ckptd *ckptd)
{
    ckptd->job->layout->self = ckptd->node;
    return &ckptd->daemon.coordinator;
}

static void on_deadline(void *subject, uint64_t at);

static void follow_up(struct ckptd *ckptd)
{
    struct daemon *daemon = &ckptd->daemon;
    int64_t deadline = daemon->coordinator.deadline;
    if (!coordinator_has_deadline(&daemon->coordinator) ||
        (daemon->timer_at != 0 && daemon->timer_at <= deadline))
        return;
    daemon->timer_at = deadline;
    events_add(deadline - events.now,
               (struct event){on_deadline, ckptd, (uint64_t)deadline, .on = ckptd->machine});
}

static void on_deadline(void *subject, uint64_t at)
{
    struct ckptd *ckptd = subject;
    if (ckptd->is_gone || (int64_t)at != ckptd->daemon.timer_at)
        return;
    ckptd->daemon.timer_at = 0;
    coordinator_on_time(coordinator_of(ckptd), events.now);
    follow_up(ckptd);
}

static void on_ranks_turn(void *subject, uint64_t value)
{
    struct ckptd *ckptd = subject;
    struct letter order;
    if (!unseal(ckptd, value, &order) || !ckptd->has_ranks)
        return;
    struct coordinator *coordinator = coordinator_of(ckptd);
    struct control_message answer;
    control_init(&answer, order.type == CONTROL_STOP    ? CONTROL_STOPPED
                          : order.type == CONTROL_DRAIN ? CONTROL_DRAINED
                                                        : CONTROL_CAPTURED);
    answer.attempt = order.attempt;
    answer.fds[0] = -1;
    if (ckptd->daemon.refuses)
        control_set_error(&answer, -ENOTSUP, "has a socket open");
    ckptd->daemon.refuses = false;
    answer.checkpoint.frames =
        !events.is_lockstep && draw((uint64_t)LATE_FRAME_ODDS * ckptd->job->layout->node_count) == 0;
    for (uint32_t rank = coordinator->first_rank; rank < coordinator->end_rank; rank++)
        coordinator_on_rank(coordinator, rank, &answer, events.now);
    follow_up(ckptd);
}

static void to_rank(void *context, uint32_t rank, const struct control_message *message)
{
    struct ckptd *ckptd = context;
    if (rank == ckptd->daemon.coordinator.first_rank && message->type != CONTROL_RESUME)
        events_add_in_order(&ckptd->daemon.to_ranks, draw_work(RANK_STEP_MOST),
                            (struct event){on_ranks_turn, ckptd, seal(ckptd, message->type, message->attempt),
                                           .on = ckptd->machine});
}

static void on_hosts_turn(void *ckptd, uint64_t value)
{
    struct letter order;
    if (unseal(ckptd, value, &order))
        saving_on_daemon(ckptd, order.type, order.attempt);
}

static void tell_host(struct ckptd *ckptd, uint16_t type, uint32_t attempt)
{
    events_add_in_order(
        &ckptd->daemon.to_host, draw_hop(ckptd->machine, ckptd->machine),
        (struct event){on_hosts_turn, ckptd, seal(ckptd, type, attempt), .on = ckptd->machine});
}

/* The last image stands for all. */
static void to_host(void *context, const struct control_message *message)
{
    struct ckptd *ckptd = context;
    if (message->type != CONTROL_IMAGE || message->rank + 1 == ckptd->daemon.coordinator.end_rank)
        tell_host(ckptd, message->type, message->attempt);
}

static void on_ended(void *context, int error, const char *text)
{
    (void)error, (void)text;
    struct ckptd *ckptd = context;
    tell_host(ckptd, CONTROL_ENDED, ckptd->daemon.coordinator.attempt);
}

static bool is_link_lost(const struct ckptd *one, const struct ckptd *other)
{
    return (one->node > other->node ? one : other)->daemon.has_lost_parent;
}

static void on_note(void *subject, uint64_t address)
{
    static struct note note;
    struct ckptd *ckptd = subject;
    struct parcel *parcel = (struct parcel *)address;
    if (!ckptd->is_gone && parcel->to_life == ckptd->daemon.life &&
        parcel->from_life == parcel->from->daemon.life && !is_link_lost(ckptd, parcel->from)) {
        REQUIRE(note_read(&note, parcel->bytes, parcel->length), "a note is malformed");
        coordinator_on_note(coordinator_of(ckptd), parcel->from->node, &note, events.now);
        follow_up(ckptd);
    }
    free(parcel);
}

static void to_node(void *context, uint32_t node, const struct note *note)
{
    struct ckptd *from = context, *to = from->job->nodes[node];
    size_t length = NOTE_HEADER_BYTES + note->length;
    REQUIRE(length <= WIRE_NOTE_MAX, "a note of %zu bytes does not fit the wire", length);
    if (!to)
        return;
    struct parcel *parcel = or_exit(malloc(sizeof(*parcel) + length));
    *parcel = (struct parcel){from, from->daemon.life, to->daemon.life, length};
    memcpy(parcel->bytes, note, length);
    length = sizeof(struct wire_record) + sizeof(struct wire_note) + round_up(length, sizeof(uint64_t));
    from->machine->bytes += length;
    to->machine->bytes += length;
    events_add_in_order(&from->daemon.to_neighbour[node < from->node ? TREE_FAN_OUT : node % TREE_FAN_OUT],
                        draw_hop(from->machine, to->machine),
                        (struct event){on_note, to, (uint64_t)parcel, to->machine, from->machine});
}

void belayd_open(struct ckptd *ckptd)
{
    static const struct coordinator_actions actions = {to_rank, to_host, to_node, on_ended};
    REQUIRE(coordinator_init(coordinator_of(ckptd), ckptd->job->layout, &actions, ckptd) == 0,
            "out of memory");
}

void belayd_close(struct ckptd *ckptd)
{
    coordinator_destroy(&ckptd->daemon.coordinator);
}

void belayd_set_ranks(struct ckptd *ckptd, enum rank_phase phase)
{
    struct coordinator *coordinator = coordinator_of(ckptd);
    for (uint32_t rank = coordinator->first_rank; rank < coordinator->end_rank; rank++) {
        coordinator->ranks[rank].knows_sums = true;
        coordinator_set_rank_phase(coordinator, rank, phase, events.now);
    }
    follow_up(ckptd);
}

void belayd_request(struct ckptd *ckptd)
{
    if (cluster.on_request)
        cluster.on_request();
    if (coordinator_accepts(coordinator_of(ckptd), COORDINATOR_ANY_RANK))
        coordinator_request(coordinator_of(ckptd), false, events.now);
    follow_up(ckptd);
}

void belayd_answer(struct ckptd *ckptd, enum control_type type, int error)
{
    struct control_message answer;
    control_init(&answer, type);
    answer.attempt = ckptd->attempt.number;
    answer.checkpoint.generation = ckptd->attempt.generation;
    control_set_error(&answer, error, "the store has failed");
    coordinator_on_host(coordinator_of(ckptd), &answer, events.now);
    follow_up(ckptd);
}

/* The ledger keeps the count of attempts, and the ranks come back as they were. */
void belayd_replace(struct ckptd *ckptd)
{
    struct coordinator *coordinator = coordinator_of(ckptd);
    uint32_t attempt = coordinator->attempt;
    enum rank_phase phase = coordinator->ranks[coordinator->first_rank].phase;
    belayd_close(ckptd);
    ckptd->daemon.life++;
    belayd_open(ckptd);
    coordinator->attempt = attempt;
    coordinator_reset(coordinator);
    belayd_set_ranks(ckptd, phase);
    saving_give_up(ckptd);
}

static bool is_silent(const struct machine *machine)
{
    return machine->cut_until > events.now && events.now - machine->cut_at >= NODE_TIMEOUT;
}

static void check_heartbeat(void *subject, uint64_t node)
{
    struct ckptd *ckptd = subject, *other = ckptd->job->nodes[node];
    if (!ckptd->is_gone && !ckptd->is_closed && ckptd->has_gone_on &&
        (is_silent(ckptd->machine) || is_silent(other->machine) || is_link_lost(ckptd, other)))
        ckptd_lose_node(ckptd, other->node);
}

void belayd_watch(struct ckptd *ckptd)
{
    for (unsigned which = 0; which <= TREE_FAN_OUT; which++) {
        uint32_t node = which == TREE_FAN_OUT
                            ? tree_parent(ckptd->node)
                            : tree_child(ckptd->node, which, ckptd->job->layout->node_count);
        struct ckptd *other = node == NO_NODE ? NULL : ckptd->job->nodes[node];
        if (!other)
            continue;
        events_add(NODE_TIMEOUT + draw_work(SECOND),
                   (struct event){check_heartbeat, ckptd, node, .on = ckptd->machine});
        events_add(NODE_TIMEOUT + draw_work(SECOND),
                   (struct event){check_heartbeat, other, ckptd->node, .on = other->machine});
    }
}
