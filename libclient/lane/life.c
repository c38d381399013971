/* A lane's life, from the daemon's grant to the word that it is closed. */
#include "libclient/core/session.h"
#include "libclient/lane/lane.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

/* Each idle pass asks the kernel anyway, so an engine that shares the CPU need not get it as often. */
#define PASSES_PER_YIELD 32
/* For bytes that are not acknowledged. The daemons notice if all between two nodes is lost. */
#define STALL_MS 10000

struct lanes lanes = {.all = {&lanes.all, &lanes.all}, .due = {&lanes.due, &lanes.due}};

static _Atomic unsigned daemons_lost;

const char *lanes_trouble(void)
{
    return lanes.trouble.text;
}

static void tell(enum control_type type, uint32_t rank, uint64_t id, int error)
{
    struct control_message message;
    control_init(&message, type);
    message.rank = rank;
    message.lane.id = id;
    control_set_error(&message, error, lanes.trouble.text);
    session_tell(&message);
}

void lane_tell(const struct lane *lane, enum control_type type)
{
    tell(type, lane->peer->rank, lane->id, 0);
}

void lane_break(struct lane *lane, int error, const char *cause)
{
    if (lane->is_broken)
        return;
    lane->is_broken = true;
    lane->error = fail(&lanes.trouble, error, "%s", cause);
    lane_make_due(lane);
    watch_ring_bell();
}

static void note_count(void)
{
    core.has_lanes = lanes.count > 0;
    core.lane_yield_mask = core.has_lanes && !core.crowded ? PASSES_PER_YIELD - 1 : 0;
    lanes.is_in_pass &= core.has_lanes;
}

/* Once this returns, nothing more comes in by it, or leaves. */
static void destroy(struct lane *lane)
{
    if (lane->socket >= 0)
        descriptor_forget(lane->socket);
    if (lane->socket >= 0 && lane->state == LANE_MEETING)
        close(lane->socket);
    lane_ops(lane)->close_link(lane->connection);
    carrier_count_work(lane->carrier);
    bool has_frames = false;
    for (struct lane_flow *flow; (flow = (struct lane_flow *)list_pop(&lane->flows));) {
        has_frames |= flow->producer.ring && ring_peek(&flow->peer->in);
        flow->peer->lane_flow = NULL;
        pool_free(flow, sizeof(*flow));
    }
    if (has_frames) /* they may be requests, for which no engine will kick */
        eventfd_write(attachment.kick, 1);
    lane_forget_keys(lane);
    if (--lane->carrier->lanes == 0)
        carrier_forget_memory(lane->carrier);
    list_remove(&lane->link);
    list_remove(&lane->due);
    lane->peer->users--;
    pool_free(lane, sizeof(*lane));
    lanes.count--;
    note_count();
}

void lane_close(struct lane *lane)
{
    uint32_t rank = lane->peer->rank;
    uint64_t id = lane->id;
    int error = lane->error;
    destroy(lane);
    tell(CONTROL_LANE_CLOSED, rank, id, error);
}

void lanes_close_to(const struct link *link)
{
    LIST_FOR_EACH (node, &lanes.all)
        if (((struct lane *)node)->peer == link)
            lane_close((struct lane *)node);
}

void lanes_abandon(void)
{
    daemons_lost++;
    LIST_FOR_EACH (node, &lanes.all)
        destroy((struct lane *)node);
}

void lanes_give_back(void)
{
    LIST_FOR_EACH (node, &lanes.all)
        lane_close((struct lane *)node);
    carriers_close_unused();
    watch_close();
}

/* Meeting */

static bool is_first(const struct lane *lane)
{
    return core.rank < lane->peer->rank;
}

/* A new socket has room for these few bytes, and one that has failed shows it at the next read. */
static void send_card(const struct lane *lane, int socket)
{
    send(socket, &lane->own_card, sizeof(lane->own_card), MSG_NOSIGNAL);
}

static int connect_to_peer(struct lane *lane, struct reason *why)
{
    if (lane->peers_card.version != LANE_VERSION)
        return fail(why, -EPROTO, "rank %u has another release's lanes", lane->peer->rank);
    /* The peer sends as soon as it has our card, so that leaves last. */
    int copy = fcntl(lane->socket, F_DUPFD_CLOEXEC, 0), socket = lane->socket;
    if (copy < 0)
        return fail_errno(why, "cannot keep a lane's socket");
    setsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){STALL_MS}, sizeof(int));
    if (lane_ops(lane)->is_rdma) {
        descriptor_forget(socket);
        lane->socket = -1;
    }
    lane->state = LANE_CONNECTED;
    int error = lane_ops(lane)->connect_link(lane->connection, &lane->peers_card.driver, socket, why);
    if (error == 0 && !is_first(lane))
        send_card(lane, copy);
    close(copy);
    lane->owes_beat = is_first(lane);
    return error;
}

bool lane_meet(struct lane *lane)
{
    struct reason why;
    ssize_t got = recv(lane->socket, (char *)&lane->peers_card + lane->card_bytes,
                       sizeof(lane->peers_card) - lane->card_bytes, MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        lane_break(lane, 0, "the peer has declined it");
    if (got <= 0 || (lane->card_bytes += (size_t)got) < sizeof(lane->peers_card))
        return false;
    int error = connect_to_peer(lane, &why);
    if (error < 0)
        lane_break(lane, error, why.text);
    return error == 0;
}

void lane_go_up(struct lane *lane)
{
    lane->state = LANE_UP;
    lane->owes_beat = !is_first(lane);
    lanes.trouble.text[0] = '\0';
    core_count(COUNTER_LANES, is_first(lane));
    lane_tell(lane, CONTROL_LANE_UP);
}

/* The daemon's messages */

static int open_lane(struct carrier *carrier, struct control_message *grant, struct reason *why)
{
    struct link *peer = grant->rank < core_members_max() ? link_to(grant->rank) : NULL;
    int error = watch_open(why);
    struct lane *lane = peer && error == 0 ? pool_alloc(sizeof(*lane)) : NULL;
    if (!lane)
        return error < 0 ? error : fail(why, -ENOMEM, "out of memory");
    *lane =
        (struct lane){.id = grant->lane.id,
                      .peer = peer,
                      .carrier = carrier,
                      .own_card = {LANE_VERSION, .key = carrier->everything ? carrier->everything->key : 0}};
    if ((error = lane_ops(lane)->open_link(carrier->driver, lane, &lane->connection, &lane->own_card.driver,
                                           why)) < 0) {
        pool_free(lane, sizeof(*lane));
        return error;
    }
    descriptor_note(lane->socket = grant->fds[--grant->fd_count]);
    list_init(&lane->flows);
    list_append(&lanes.all, &lane->link);
    list_append(&lanes.due, &lane->due);
    peer->users++;
    carrier->lanes++;
    lanes.count++;
    lanes.max = grant->lane.max;
    note_count();
    if (is_first(lane))
        send_card(lane, lane->socket);
    return 0;
}

static void on_grant(struct control_message *grant, bool is_stopped)
{
    unsigned lost_before = daemons_lost;
    struct carrier *carrier = NULL;
    struct reason why;
    /* A successor waits for frames in the middle of a pass. */
    bool is_wanted = !is_stopped && !attachment.is_replaying;
    int error = is_wanted ? carrier_get(grant, &carrier, &why) : 0;
    gate_take(INT64_MAX);
    if (is_wanted && error == 0 && daemons_lost == lost_before)
        error = open_lane(carrier, grant, &why);
    if (error < 0)
        lanes.trouble = why;
    if ((error < 0 || !is_wanted) && daemons_lost == lost_before)
        tell(CONTROL_LANE_CLOSED, grant->rank, grant->lane.id, error);
    lanes_listen();
    gate_give_back();
}

struct lane_flow *lane_flow_of(struct lane *lane, struct peer *peer)
{
    if (peer->lane_flow || !(peer->lane_flow = core_alloc(sizeof(struct lane_flow))))
        return peer->lane_flow;
    uint32_t ours = peer->endpoint->index, theirs = belay_addr_index(peer->address);
    *peer->lane_flow = (struct lane_flow){
        .lane = lane, .peer = peer, .name = ours << 16 | theirs, .peers_name = theirs << 16 | ours};
    list_append(&lane->flows, &peer->lane_flow->link);
    return peer->lane_flow;
}

static void borrow_ring(struct lane *lane, const struct lent_ring *lent)
{
    struct belay_endpoint *endpoint =
        lent->source_endpoint < BELAY_ENDPOINTS_MAX ? core.endpoints[lent->source_endpoint] : NULL;
    struct peer *peer =
        endpoint ? peer_get(endpoint, belay_addr(lane->peer->rank, lent->target_endpoint)) : NULL;
    bool is_same = peer && peer->out.ring && peer->out_index == lent->own_index &&
                   peer->out.ring->generation == lent->generation;
    struct lane_flow *flow = is_same ? lane_flow_of(lane, peer) : NULL;
    if (!flow) {
        lane_break(lane, 0, "a ring was given up as it was being lent");
        return;
    }
    ring_open_consumer(&flow->cursor, peer->out.ring, peer->out.capacity);
    ring_seek(&flow->cursor, lent->next);
    flow->peers_index = lent->index;
    flow->must_open = true;
    lane_make_due(lane);
}

static struct lane *find(uint64_t id)
{
    LIST_FOR_EACH (node, &lanes.all)
        if (((struct lane *)node)->id == id)
            return (struct lane *)node;
    return NULL;
}

void lanes_on_message(struct control_message *message, bool is_stopped)
{
    if (message->type == CONTROL_LANE_GRANT) {
        on_grant(message, is_stopped);
        return;
    }
    gate_take(INT64_MAX);
    struct lane *lane = find(message->lane.id);
    if (lane && message->type == CONTROL_LANE_REVOKE) {
        lane_close(lane);
    } else if (lane) {
        borrow_ring(lane, &message->lane.ring);
        lanes_end_pass();
    }
    gate_give_back();
}
