#include "daemon/engine/link.h"

#include "daemon/engine/failover.h"
#include "daemon/log.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PAUSE_FIRST 0.02
#define PAUSE_LONGEST 0.5
#define BEAT_LONGEST 1.0
#define BEATS_PER_TIMEOUT 10
#define REST_SECONDS 60.0 /* a firewall may forget a connection that is idle for longer */
/* A new connection is tried well before the node is given up, since TCP backs off for minutes. */
#define STALL_SHARE 3
#define STALL_SHORTEST \
    (2.5 * BEAT_LONGEST)    /* or one job's short timeout could keep breaking a link that others share */
#define TRIAL_SECONDS 2.0   /* for a first message, where there is another way */
#define BACKLOG_MAX 1000000 /* above an answer for every flow that two nodes can have in use */

struct backlogged {
    struct list link;
    struct wire_record record;
    unsigned char body[];
};

struct put_off {
    struct list in_rail;
    struct link *link;
    size_t length;
    unsigned char bytes[];
};

const struct link_handlers *link_handlers;

static const struct driver_ops *ops_of(const struct link *link)
{
    return link->rail->driver->ops;
}

static void mark_unflushed(struct link *link)
{
    if (list_is_empty(&link->unflushed))
        list_append(&link->rail->unflushed, &link->unflushed);
}

void link_break(struct link *link, const char *cause)
{
    if (!link->is_broken)
        fail(&link->trouble, 0, "%s", cause);
    link->is_broken = true;
    mark_unflushed(link);
}

void link_on_broken(void *context, const char *cause)
{
    link_break(context, cause);
}

static void send_message(struct link *link)
{
    if (link->message)
        ops_of(link)->send(link->connection, link->message_length);
    link->info.bytes_sent += link->message ? link->message_length : 0;
    link->message = NULL;
}

static void *append(struct link *link, struct wire_record record)
{
    size_t length = sizeof(record) + record.length;
    if (link->state != LINK_UP || link->is_broken)
        return NULL;
    mark_unflushed(link);
    link->has_news |= record.type != WIRE_BEAT;
    if (link->message && link->message_length + length > DRIVER_MESSAGE_MAX)
        send_message(link);
    if (!link->message) {
        link->message_length = 0;
        if (!(link->message = ops_of(link)->reserve(link->connection)))
            return NULL;
    }
    struct wire_record *header = (struct wire_record *)(link->message + link->message_length);
    *header = record;
    link->message_length += length;
    return header + 1;
}

void *link_append(struct link *link, enum wire_type type, uint64_t flow, size_t length)
{
    return link->backlog_count > 0 ? NULL : append(link, (struct wire_record){type, (uint32_t)length, flow});
}

void link_post(struct link *link, enum wire_type type, uint64_t flow, const void *body, size_t length)
{
    void *room = link_append(link, type, flow, length);
    if (!room && link->backlog_count == BACKLOG_MAX)
        link_break(link, "the peer asks for more than it reads");
    if (!room && link->state == LINK_UP && !link->is_broken) {
        struct backlogged *later = engine_allocate(sizeof(*later) + length);
        later->record = (struct wire_record){type, (uint32_t)length, flow};
        list_append(&link->backlog, &later->link);
        link->backlog_count++;
        room = later->body;
    }
    if (room)
        memcpy(room, body, length);
}

int link_access(struct link *link, bool puts, struct driver_access *access)
{
    if (link->state != LINK_UP || link->is_broken)
        return -EAGAIN;
    send_message(link);
    mark_unflushed(link);
    link->has_news = true;
    size_t length = access->length;
    int error = (puts ? ops_of(link)->put : ops_of(link)->get)(link->connection, access);
    link->info.bytes_accessed += error == 0 ? length : 0;
    return error;
}

static int flush(struct link *link)
{
    int work = 0;
    LIST_FOR_EACH (node, &link->backlog) {
        const struct backlogged *later = (struct backlogged *)node;
        void *room = append(link, later->record);
        if (!room)
            break;
        memcpy(room, later->body, later->record.length);
        list_remove(node);
        free(node);
        link->backlog_count--;
        work++;
    }
    uint64_t doorbells = link->rail->driver->counters.doorbells;
    send_message(link);
    ops_of(link)->flush(link->connection);
    if (link->backlog_count == 0)
        list_detach(&link->unflushed);
    return work + (link->rail->driver->counters.doorbells != doorbells);
}

int links_flush(struct rail *rail)
{
    int work = 0;
    LIST_FOR_EACH (node, &rail->unflushed) {
        struct link *link = CONTAINER_OF(node, struct link, unflushed);
        if (!link->is_broken)
            work += flush(link);
        else if (!rail_must_wait(rail))
            link_go_down(link, link->trouble.text);
    }
    return work;
}

static void go_up(struct link *link)
{
    if (link->was_up || link->is_logged_down || link->failures > 0)
        log_line(LOG_NOTICE, "the link to node %s is up%s on %s, after: %s", link->peer.name,
                 link->was_up || link->is_logged_down ? " again" : "", link->rail->driver->description,
                 link->trouble.text);
    link->failures = 0;
    link->fabric->link_resets += link->was_up;
    link->info.resets += link->was_up;
    link->was_up = true;
    link->is_logged_down = false;
    link->trouble.text[0] = '\0';
    link->state = LINK_UP;
    link->pause = PAUSE_FIRST;
    link->beats = (struct beats){.asked = 1};
    link_post(link, WIRE_BEAT, 0, "", 0);
    link_handlers->on_up(link);
}

/* Other records touch what rails share. */
static bool is_traffic(const struct link *link, const struct wire_record *record)
{
    return link->state == LINK_UP && link->put_off_count == 0 &&
           (record->type == WIRE_FRAME || record->type == WIRE_CREDIT || record->type == WIRE_BEAT);
}

static void put_off(struct link *link, const void *bytes, size_t length)
{
    struct put_off *rest = engine_allocate(sizeof(*rest) + length);
    *rest = (struct put_off){.link = link, .length = length};
    memcpy(rest->bytes, bytes, length);
    list_append(&link->rail->put_off, &rest->in_rail);
    link->put_off_count++;
}

static void take_beat(struct beats *beats, uint64_t flow)
{
    beats->owes_answer |= (uint32_t)flow != beats->heard;
    beats->heard = (uint32_t)flow;
    beats->answered = (uint32_t)(flow >> 32);
}

static void take_records(struct link *link, const void *bytes, size_t length)
{
    for (size_t at = 0; at < length && !link->is_broken;) {
        const struct wire_record *record = (const void *)((const char *)bytes + at);
        bool is_whole = range_fits(at, sizeof(*record), length) &&
                        record->length % DRIVER_MESSAGE_UNIT == 0 &&
                        range_fits(at + sizeof(*record), record->length, length);
        if (is_whole && !is_traffic(link, record) && rail_must_wait(link->rail)) {
            put_off(link, record, length - at);
            return;
        }
        if (is_whole && link->state != LINK_UP)
            go_up(link);
        if (is_whole && record->type == WIRE_BEAT)
            take_beat(&link->beats, record->flow);
        if (!is_whole || !link_handlers->on_record(link, record))
            link_break(link, "the peer sent a malformed record");
        else
            at += sizeof(*record) + record->length;
    }
}

void link_on_message(void *context, const void *bytes, size_t length)
{
    struct link *link = context;
    link->bytes_heard += length;
    link->info.bytes_received += length;
    take_records(link, bytes, length);
}

int links_take_put_off(struct rail *rail)
{
    int count = 0;
    for (struct put_off *rest; (rest = (struct put_off *)list_pop(&rail->put_off)); count++) {
        rest->link->put_off_count--;
        take_records(rest->link, rest->bytes, rest->length);
        free(rest);
    }
    return count;
}

void link_connected(struct link *link, bool sends_first)
{
    link->state = LINK_CONNECTED;
    link->was_answered = true;
    link->connected_at = ev_now(engine.loop);
    /* The peer lives, and is not to be given up while ways to it are being tried. */
    if (failover_has_another_way(link) || link->rail == fabric_tcp_rail(link->fabric))
        link->silence = 0;
    if (!sends_first)
        return;
    struct wire_record *beat = ops_of(link)->reserve(link->connection);
    if (!beat) {
        link_go_down(link, "its driver has no room for a first message");
        return;
    }
    *beat = (struct wire_record){.type = WIRE_BEAT};
    ops_of(link)->send(link->connection, sizeof(*beat));
    mark_unflushed(link);
}

static void disconnect(struct link *link)
{
    link->state = LINK_DOWN;
    link->is_broken = false;
    link->message = NULL;
    list_detach(&link->unflushed);
    if (link->connection)
        ops_of(link)->close_link(link->connection);
    link->connection = NULL;
    for (struct list *node; (node = list_pop(&link->backlog));)
        free(node);
    link->backlog_count = 0;
    link_handlers->on_down(link);
}

void link_go_down(struct link *link, const char *cause)
{
    fail(&link->trouble, 0, "%s", cause);
    link->failures += link->state == LINK_CONNECTED && link->is_broken;
    disconnect(link);
    ev_timer_stop(engine.loop, &link->redial);
    ev_timer_set(&link->redial, link->pause, 0);
    ev_timer_start(engine.loop, &link->redial);
    link->pause = 2 * link->pause < PAUSE_LONGEST ? 2 * link->pause : PAUSE_LONGEST;
}

static void on_redial(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)loop;
    (void)events;
    struct link *link = CONTAINER_OF(timer, struct link, redial);
    if (link->state == LINK_DOWN && !link->handshake)
        link_handlers->dial(link);
}

static void send_beat_if_due(struct link *link, double now)
{
    struct beats *beats = &link->beats;
    if (link->has_news || link->version < WIRE_WITH_REST || now - beats->asked_at >= REST_SECONDS ||
        link_handlers->is_watched(link)) {
        beats->asked++;
        beats->asked_at = now;
    }
    beats->is_resting = link->state == LINK_UP && beats->asked == beats->answered;
    if (!beats->is_resting || beats->owes_answer)
        link_post(link, WIRE_BEAT, (uint64_t)beats->heard << 32 | beats->asked, "", 0);
    link->has_news = beats->owes_answer = false;
}

static void on_beat(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)events;
    struct link *link = CONTAINER_OF(timer, struct link, beat);
    link->silence = link->bytes_heard > 0 || link->beats.is_resting ? 0 : link->silence + timer->repeat;
    link->bytes_heard = 0;
    /* Not at once: at a job's end, one of the two nodes is always the first to leave. */
    if (link->state == LINK_DOWN && link->silence >= BEAT_LONGEST && !link->is_logged_down) {
        log_line(LOG_WARNING, "the link to node %s is down: %s", link->peer.name, link->trouble.text);
        link->is_logged_down = true;
    }
    double timeout = link_handlers->check_silence(link);
    double stall = timeout / STALL_SHARE > STALL_SHORTEST ? timeout / STALL_SHARE : STALL_SHORTEST;
    double age = ev_now(loop) - link->connected_at;
    double trial = !failover_has_another_way(link) ? stall
                   : timeout / 2 < TRIAL_SECONDS   ? timeout / 2
                                                   : TRIAL_SECONDS;
    if (link->state == LINK_CONNECTED && age >= trial) {
        struct reason why;
        fail(&why, 0, "%s does not reach it", link->rail->driver->description);
        link_break(link, why.text);
    } else if (link->state == LINK_UP && link->silence >= stall && age >= stall) {
        link_break(link, "it went silent");
    } else if (link->state == LINK_UP && failover_may_return(link, age)) {
        link_break(link, "it was moved back to its own port");
    }
    send_beat_if_due(link, ev_now(loop));
    /* All links keep step, so that the engine wakes once for them. */
    double period = timeout / BEATS_PER_TIMEOUT < BEAT_LONGEST ? timeout / BEATS_PER_TIMEOUT : BEAT_LONGEST;
    timer->repeat = period - remainder(ev_now(loop), period);
    ev_timer_again(loop, timer);
}

struct link *link_get(struct fabric *fabric, const struct layout_node *peer, unsigned slot)
{
    LIST_FOR_EACH (node, &fabric->links)
        if (((struct link *)node)->peer.card.id == peer->card.id && ((struct link *)node)->slot == slot)
            return (struct link *)node;
    struct link *link = engine_allocate(sizeof(*link));
    link->fabric = fabric;
    link->peer = *peer;
    link->slot = slot;
    link->rail = fabric->rails;
    link->pause = PAUSE_FIRST;
    list_init(&link->routes);
    list_init(&link->unflushed);
    list_init(&link->backlog);
    list_append(&fabric->links, &link->in_fabric);
    ev_timer_init(&link->redial, on_redial, 0, 0);
    ev_timer_start(engine.loop, &link->redial);
    ev_timer_init(&link->beat, on_beat, 0, PAUSE_FIRST);
    ev_timer_again(engine.loop, &link->beat);
    return link;
}

void link_close_if_unused(struct link *link)
{
    if (!list_is_empty(&link->routes))
        return;
    disconnect(link);
    ev_timer_stop(engine.loop, &link->redial);
    ev_timer_stop(engine.loop, &link->beat);
    list_remove(&link->in_fabric);
    free(link);
}
