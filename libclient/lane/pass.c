/* When lanes are read, and when their frames leave.
 *
 * Frames that a pass makes leave at its end. Outside a pass, a lane's first frame leaves at once, unless its
 * last burst was long. Small ones that follow wait for the next pass, since a program that sends several in a
 * row is mostly about to wait, and they then cost one system call or doorbell. If it computes instead, the
 * service thread sends them, late. Such delays are added up, and kept to a small share of the time by sending
 * every frame at once for a while.
 */
#include "libclient/lane/lane.h"
#include "proto/base/clock.h"

#define DEFERRED_BYTES_MAX (16 * KIB)
#define LATE_AFTER (30 * MICROSECOND)
#define LATENESS_MAX (2 * MILLISECOND) /* any more is not the deferral's doing */
#define LATENESS_SHARE 200
#define LATENESS_ADVANCE (400 * MILLISECOND)
#define BURST_FRAMES 8
/* Well above a round trip. The nudge takes the daemons' way, and wakes a thread on the peer. */
#define NUDGE_FIRST (150 * MICROSECOND)
#define NUDGE_LONGEST (100 * MILLISECOND)

static int64_t deferred_at; /* of the oldest frame that waits, or 0 */
static int64_t paid_off_at; /* when the time that has passed will cover all lateness so far */

int lanes_begin_pass(void)
{
    int work = 0;
    if (unlikely(deferred_at != 0))
        work = lanes_end_pass();
    lanes.is_in_pass = core.has_lanes;
    for (struct carrier *carrier = lanes.carriers; carrier < lanes.carriers + CARRIERS_MAX; carrier++)
        if (carrier->lanes > 0)
            work += carrier->driver->ops->poll(carrier->driver);
    return work;
}

static void nudge(struct lane *lane, int64_t now)
{
    lane_tell(lane, CONTROL_LANE_NUDGE);
    lane->nudge_pause = lane->nudge_pause == 0
                            ? 4 * NUDGE_FIRST
                            : (int64_t)min_u64(4 * (uint64_t)lane->nudge_pause, NUDGE_LONGEST);
    lane->nudge_at = now + lane->nudge_pause;
}

static NOINLINE void nudge_if_due(struct lane *lane)
{
    int64_t now = clock_now();
    if (lane->nudge_at == 0)
        lane->nudge_at = now + NUDGE_FIRST;
    else if (now >= lane->nudge_at)
        nudge(lane, now);
}

void lanes_nudge_at_once(void)
{
    LIST_FOR_EACH (node, &lanes.due) {
        struct lane *lane = CONTAINER_OF(node, struct lane, due);
        if (lane->nudge_pause == 0 && lane_awaits_peer(lane))
            nudge(lane, clock_now());
    }
}

/* Returns whether this rank has more to do for it. */
static bool serve(struct lane *lane, int *work)
{
    if (unlikely(lane->is_broken))
        return true;
    if (lane->deferred > 0)
        lane->was_bursting = lane->deferred >= BURST_FRAMES;
    lane->deferred = 0;
    bool has_business = lane_send(lane, work);
    if (likely(!lane_awaits_peer(lane)))
        return has_business;
    nudge_if_due(lane);
    return true;
}

/* Their credit is due once they are taken. */
static bool has_frames_in_rings(const struct lane *lane)
{
    for (const struct list *node = lane->flows.next; node != &lane->flows; node = node->next) {
        const struct lane_flow *flow = (const struct lane_flow *)node;
        if (flow->producer.ring && (uint32_t)flow->producer.sequence != (uint32_t)flow->peer->in.sequence)
            return true;
    }
    return false;
}

static void end_deferral(void)
{
    int64_t now = clock_now(), lateness = now - deferred_at;
    deferred_at = 0;
    if (lateness > LATE_AFTER)
        paid_off_at = (paid_off_at > now ? paid_off_at : now) +
                      LATENESS_SHARE * (lateness < LATENESS_MAX ? lateness : LATENESS_MAX);
}

int lanes_end_pass(void)
{
    int work = 0;
    bool has_business = false;
    if (unlikely(deferred_at != 0))
        end_deferral();
    LIST_FOR_EACH (node, &lanes.due) {
        struct lane *lane = CONTAINER_OF(node, struct lane, due);
        bool has_more = serve(lane, &work);
        if (unlikely(lane->is_broken))
            lane_close(lane);
        else if (has_more)
            has_business = true;
        else if (!has_frames_in_rings(lane))
            list_detach(node);
    }
    lanes.is_in_pass = false;
    lanes.passes++;
    watch_note_pass(has_business);
    return work;
}

static bool may_defer(const struct lane_flow *flow)
{
    if ((flow->lane->sent_in != lanes.passes && !flow->lane->was_bursting) ||
        flow->peer->out.position - flow->cursor.position >= DEFERRED_BYTES_MAX)
        return false;
    if (deferred_at != 0)
        return true;
    int64_t now = clock_now();
    if (paid_off_at - now > LATENESS_ADVANCE || watch_is_listening())
        return false;
    deferred_at = now;
    watch_attend();
    return true;
}

bool lanes_take_frame(struct peer *peer)
{
    struct lane_flow *flow = peer->lane_flow;
    if (!flow->cursor.ring)
        return false;
    struct lane *lane = flow->lane;
    if (lanes.is_in_pass || may_defer(flow)) {
        lane->deferred += !lanes.is_in_pass;
        lane_make_due(lane);
        return true;
    }
    lane->sent_in = lanes.passes;
    if (serve(lane, &(int){0})) {
        lane_make_due(lane);
        watch_attend();
    }
    return true;
}

void lanes_send_now(struct peer *peer)
{
    if (lanes_carry(peer))
        serve(peer->lane_flow->lane, &(int){0});
}
