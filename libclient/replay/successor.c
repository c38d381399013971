#include "libclient/replay/successor.h"

#include "libclient/core/inbox.h"
#include "libclient/core/session.h"
#include "libclient/core/transmit.h"
#include "libclient/replay/journal.h"
#include "libclient/replay/resend.h"
#include "libclient/replay/sent_log.h"
#include "proto/base/clock.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define YIELDS_BEFORE_NAPS 64
#define NAP (100 * MICROSECOND)
#define GATE_HELD_MAX (30 * SECOND)
#define DIVERGED "it went another way than before, as a program does that acts on the clock or on chance: "

struct kept_frame {
    struct list link;
    struct frame frame;
    unsigned char payload[];
};

/* Where the predecessor had got to. */
static struct {
    uint64_t tick, records, frames_sent, digest;
} end;

static bool has_refused[JOB_LOGGED_RANKS_MAX];

void successor_give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(course.journal->why.text, sizeof(course.journal->why.text), format, arguments);
    va_end(arguments);
    course.journal->first_usable_cut = UINT32_MAX;
    _exit(EXIT_NOT_STARTED);
}

/* Moves a ring's end on to a mark, which holds the low half of a sequence number. Returns the frames passed.
 */
static uint64_t catch_up_with(struct ring_end *ring_end, uint64_t mark)
{
    uint64_t from = ring_end->sequence;
    ring_seek(ring_end, mark);
    uint32_t passed = (uint32_t)(ring_end->sequence - from);
    ring_end->sequence = from + passed;
    return passed;
}

static void inherit_ring_out(const struct journal_ring *listed)
{
    struct peer *peer = peer_log_peer(listed->peer_log);
    struct ring *ring = peer ? link_reclaim_ring(peer->link, listed->index) : NULL;
    if (!ring)
        successor_give_up("it cannot reach rank %u", peer_log_rank(listed->peer_log));
    struct ring_end published;
    ring_open_consumer(&published, ring, peer->link->ring_capacity);
    ring_seek(&published, atomic_load(&ring->credit));
    ring_skip_published(&published);
    ring_open_consumer(&peer->out, ring, published.capacity);
    uint64_t passed = catch_up_with(&peer->out, ring_mark(&published));
    ring_read_credit(&peer->out);
    if (peer->log)
        peer->log->sent_before = passed;
    peer->out_index = listed->index;
    transmit_ring_doorbell(peer); /* it may have died just before that */
}

void successor_on_ring_in(struct peer *peer)
{
    uint64_t passed = catch_up_with(&peer->in, atomic_load(&peer->in.ring->credit));
    if (peer->log)
        peer->log->missing = passed;
    if (peer->log && passed > 0 && peer->link->rank != core.rank)
        resend_ask(peer->link->rank);
    if (atomic_exchange(&peer->in.ring->wants_credit, 0) || !peer->link->path->is_remote)
        link_wake(peer->link); /* the same */
}

static void keep(struct list *list, const struct frame *frame, size_t frame_bytes, const void *payload)
{
    struct kept_frame *kept = pool_alloc(sizeof(*kept) + frame->length);
    if (!kept)
        successor_give_up("it is out of memory");
    memcpy(&kept->frame, frame, frame_bytes);
    memcpy(kept->payload, payload, frame->length);
    list_append(list, &kept->link);
}

void successor_keep(struct peer *peer, const struct frame *frame, const void *payload)
{
    keep(peer->log->missing > 0 ? &peer->log->later : &peer->log->ready, frame, sizeof(*frame), payload);
}

void successor_on_entry(uint32_t rank, const struct frame *entry)
{
    struct peer *peer = peer_log_peer(peer_log_reversed(rank, entry->stamp));
    struct peer_log *log = peer ? peer->log : NULL;
    if (!log || log->missing == 0)
        return;
    keep(&log->ready, entry, min_u64(sizeof(*entry), sent_entry_bytes(entry->kind, entry->length)),
         frame_payload_is_inline(entry->kind, entry->length) ? (const void *)entry->bytes : entry + 1);
    if (--log->missing == 0)
        for (struct list *node; (node = list_pop(&log->later));)
            list_append(&log->ready, node);
}

void successor_on_refusal(uint32_t rank)
{
    has_refused[rank] = true;
}

/* Between two looks at the rings. In a pass the gate is left, so that the service thread can deal with the
 * daemon. In the middle of a send it cannot be, so that wait has an end. */
static void wait_for(const struct peer *peer, unsigned *tries, bool is_in_pass)
{
    uint32_t rank = peer->link->rank;
    if (rank == core.rank && *tries > 0)
        successor_give_up(DIVERGED "it did not send itself the same messages");
    if (has_refused[rank])
        successor_give_up("the log of rank %u had filled up; give a larger --log-max", rank);
    if (peer->link->gone && *tries > 0)
        successor_give_up("rank %u has ended", rank);
    if (!is_in_pass && *tries > GATE_HELD_MAX / NAP)
        successor_give_up("rank %u does not answer", rank);
    if ((*tries)++ > 0) {
        if (is_in_pass)
            gate_leave(0);
        if (*tries < YIELDS_BEFORE_NAPS)
            sched_yield();
        else
            clock_nap(NAP);
        if (is_in_pass && gate_enter() < 0)
            successor_give_up("%s", last_error()->text);
    }
    inbox_take(INTAKE_HOLD);
    resend_flush(rank);
}

static void pass_on(struct peer *peer, void (*take)(struct peer *, const struct frame *, const void *))
{
    struct kept_frame *kept = (struct kept_frame *)list_pop(&peer->log->ready);
    take(peer, &kept->frame, kept->payload);
    pool_free(kept, sizeof(*kept) + kept->frame.length);
}

static void finish_if_there(bool is_in_pass)
{
    if (course.tick < end.tick || course.records < end.records || course.frames_sent < end.frames_sent)
        return;
    /* Frames that the predecessor had held, and not delivered. From here on peers may forget them. */
    LIST_FOR_EACH (node, &core.peers) {
        const struct peer *peer = CONTAINER_OF(node, struct peer, all);
        for (unsigned tries = 0; peer->log && peer->log->missing > 0;)
            wait_for(peer, &tries, is_in_pass);
    }
    resend_stop_asking();
    attachment.is_replaying = false;
    LIST_FOR_EACH (node, &core.peers) {
        struct peer *peer = CONTAINER_OF(node, struct peer, all);
        while (peer->log && !list_is_empty(&peer->log->ready))
            pass_on(peer, inbox_hold);
    }
    course.journal->is_replaying = false;
    session_announce_phase();
}

void successor_begin(void)
{
    const struct journal *journal = course.journal;
    end = (__typeof__(end)){journal->tick, journal->records, journal->frames_sent,
                            journal->digests[journal->frames_sent % 2]};
    memset(has_refused, 0, sizeof(has_refused));
    inbox_sort_held(); /* the image's come before all others */
    for (uint32_t i = 0; i < journal->ring_count; i++)
        inherit_ring_out(&journal->rings[i]);
    inbox_find_rings();
    /* With nothing to repeat, only the wait for missing frames is left, which needs the gate. */
    end.tick = max_u64(end.tick, course.tick + 1);
}

static void tick(void)
{
    if (++course.tick > end.tick)
        successor_give_up(DIVERGED "it did not send all that it had sent");
    /* A tick that it never reached is this process's to record. */
    if (course.tick > course.journal->tick)
        journal_store(&course.journal->tick, course.tick);
}

/* Takes the next record, if it is of this tick and gives such an answer. */
static const struct journal_record *take_record(bool is_frame)
{
    const struct journal_record *record = &course.journal->log[course.records & course.mask];
    if (course.records == end.records || record->when >> 2 > course.tick)
        return NULL;
    if (record->when >> 2 < course.tick)
        successor_give_up(DIVERGED "it made other calls");
    if ((record->when % 4 == JOURNAL_FRAME) != is_frame)
        return NULL;
    if (record->digest != (uint32_t)course.digest)
        successor_give_up(DIVERGED "it sent other messages");
    course.records++;
    return record;
}

int successor_pass(void)
{
    tick();
    int frames = 0;
    for (const struct journal_record *record; attachment.is_replaying && (record = take_record(true));
         frames++) {
        struct peer *peer = peer_log_peer(record->peer_log);
        if (!peer)
            successor_give_up("it is out of memory");
        for (unsigned tries = 0; list_is_empty(&peer->log->ready);)
            wait_for(peer, &tries, true);
        pass_on(peer, inbox_deliver);
    }
    if (attachment.is_replaying)
        finish_if_there(true);
    if (attachment.is_replaying)
        core.chores &= ~(uint32_t)CHORE_HELD_FRAMES;
    return frames;
}

void successor_ask_for_room(struct peer *peer)
{
    tick();
    for (const struct journal_record *record; (record = take_record(false));) {
        if (record->peer_log != peer->log->name)
            successor_give_up(DIVERGED "it sent to another rank");
        peer->lacks_room = record->when % 4 == JOURNAL_NO_ROOM;
    }
    finish_if_there(false);
}

bool successor_check_frame(struct peer *peer, const struct frame *entry)
{
    bool is_last = course.frames_sent == end.frames_sent, was_sent = peer->log->sent_before > 0;
    /* The last may have been counted and not sent, in which case its room is still there. */
    if (course.frames_sent > end.frames_sent || (is_last && course.digest != end.digest) ||
        (!was_sent &&
         !(is_last && peer->out.ring && ring_reserve(&peer->out, entry->kind, entry->length, 0))))
        successor_give_up(DIVERGED "it sent other messages");
    peer->log->sent_before -= was_sent;
    if (was_sent && peer->link->rank == core.rank)
        successor_on_entry(core.rank, entry);
    finish_if_there(false);
    return was_sent;
}
