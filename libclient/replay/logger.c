/* Message logging, for `--recovery replay`: the core's sequencer, and its innermost interposer.
 *
 * Which message a wildcard matches, what a probe sees and which call completes a request all follow from
 * which frames each pass delivered and when a ring had room. So those alone are recorded, for every endpoint.
 */
#include "libclient/core/session.h"
#include "libclient/core/transmit.h"
#include "libclient/replay/digest.h"
#include "libclient/replay/journal.h"
#include "libclient/replay/resend.h"
#include "libclient/replay/sent_log.h"
#include "libclient/replay/successor.h"
#include "proto/base/io.h"

#include <stdio.h>

#define HAS_MET_A_GUEST "has met a process that joined the job or was spawned"

static struct belay_interposer next;
static void *calling_thread; /* since the cut */

static bool is_sequencers(const struct peer *peer)
{
    return peer->endpoint->index == SEQUENCER_ENDPOINT;
}

static void spoil_if_guest(const struct peer *peer)
{
    if (peer->link->rank >= core.size && !peer->link->gone)
        journal_spoil(HAS_MET_A_GUEST);
}

static void adopt(struct peer *peer)
{
    spoil_if_guest(peer);
    if (peer->link->rank >= core.size || is_sequencers(peer))
        return;
    if (!(peer->log = core_alloc(sizeof(struct peer_log))))
        return;
    *peer->log = (struct peer_log){.name = peer_log_name_of(peer), .refused_at = UINT64_MAX};
    list_init(&peer->log->ready);
    list_init(&peer->log->later);
    peer->out.capacity = core.inbox->ring_capacity;
}

static void on_ring_in(struct peer *peer)
{
    if (attachment.is_replaying && peer->link->rank < core.size)
        successor_on_ring_in(peer);
}

static void on_ring_out(struct peer *peer)
{
    if (peer->link->rank < core.size)
        journal_note_ring(peer_log_name_of(peer), peer->out_index);
}

/* Receiving */

static int begin_pass(void)
{
    if (unlikely(attachment.is_replaying))
        return successor_pass();
    journal_tick();
    return -1;
}

static bool on_hold(struct peer *peer, const struct frame *frame, const void *payload)
{
    if (is_sequencers(peer))
        resend_on_frame(peer, frame, payload);
    else if (attachment.is_replaying && peer->log)
        successor_keep(peer, frame, payload);
    else
        return false;
    return true;
}

static bool on_delivery(struct peer *peer, const struct frame *frame, const void *payload)
{
    if (likely(peer->log))
        journal_record(JOURNAL_FRAME, peer->log->name);
    else if (!is_sequencers(peer))
        journal_spoil(HAS_MET_A_GUEST);
    return !peer->log && on_hold(peer, frame, payload);
}

/* Sending */

static NOINLINE bool find_room(struct peer *peer, unsigned kind, size_t length, unsigned spare)
{
    struct peer_log *log = peer->log;
    if (attachment.is_replaying) {
        successor_ask_for_room(peer);
        if (attachment.is_replaying)
            return !peer->lacks_room;
    } else {
        journal_tick();
    }
    bool has_room = transmit_connect(peer);
    if (has_room) {
        ring_set_credit(&peer->out, log->refused_at = atomic_load(&peer->out.ring->credit));
        has_room = ring_has_room(&peer->out, kind, length, spare);
    }
    if (has_room == peer->lacks_room)
        journal_record(has_room ? JOURNAL_ROOM : JOURNAL_NO_ROOM, log->name);
    peer->lacks_room = !has_room;
    return has_room;
}

static ALWAYS_INLINE bool has_room_as_before(const struct peer *peer, unsigned kind, size_t length,
                                             unsigned spare)
{
    return likely(!attachment.is_replaying && !peer->lacks_room && peer->out.ring &&
                  ring_has_room(&peer->out, kind, length, spare));
}

/* The frame is built in the log, with zeros wherever the core sets nothing. */
static ALWAYS_INLINE struct frame *begin_entry(unsigned kind, size_t length)
{
    if (unlikely(sent_log.next > sent_log.limit) && sent_log_make_room() && !attachment.is_replaying)
        session_ask_for_checkpoint();
    struct frame *entry = (struct frame *)sent_log.next;
    *entry = (struct frame){0};
    if (!frame_payload_is_inline(kind, length))
        ((uint64_t *)(entry + 1))[(length - 1) / sizeof(uint64_t)] = 0;
    return entry;
}

static struct frame *reserve(struct peer *peer, unsigned kind, size_t length, unsigned spare)
{
    if (has_room_as_before(peer, kind, length, spare))
        journal_tick();
    else if (!find_room(peer, kind, length, spare))
        return NULL;
    return begin_entry(kind, length);
}

static ALWAYS_INLINE struct frame *end_entry(const struct peer *peer, unsigned kind, size_t length,
                                             bool is_in_ring)
{
    struct frame *entry = (struct frame *)sent_log.next;
    size_t bytes = sent_entry_bytes(kind, length);
    /* As one word, so that the digest's load is served from the store. */
    *(uint64_t *)entry =
        peer->log->name | (uint64_t)kind << 32 | (uint64_t)entry->flags << 40 | (uint64_t)length << 48;
    sent_log.next += bytes;
    course.frames_sent++;
    size_t head = min_u64(bytes, sizeof(*entry)) / sizeof(uint64_t), rest = bytes / sizeof(uint64_t) - head;
    course.digest = digest_short(course.digest, (const uint64_t *)entry, head);
    unsigned char *payload =
        is_in_ring ? ring_payload(&peer->out, kind, length) : (unsigned char *)(entry + 1);
    if (is_in_ring) {
        memset(payload + length, 0, rest * sizeof(uint64_t) - length);
        course.digest = digest_long(course.digest, (const uint64_t *)payload, rest, (uint64_t *)(entry + 1));
    } else {
        course.digest = digest_words(course.digest, (const uint64_t *)payload, rest);
    }
    return entry;
}

static ALWAYS_INLINE void copy_to_ring(struct peer *peer, const struct frame *entry, unsigned kind,
                                       size_t length, bool is_in_ring)
{
    if (!frame_payload_is_inline(kind, length) && !is_in_ring)
        copy_bytes(ring_payload(&peer->out, kind, length), entry + 1, length);
    /* All at once, since the consumer takes the line back whenever it looks. */
    struct frame *slot = ring_slot(&peer->out);
    slot->flags = entry->flags;
    memcpy(&slot->tag, &entry->tag, sizeof(*slot) - offsetof(struct frame, tag));
    transmit_publish_slot(peer, kind, length);
}

static void publish(struct peer *peer, unsigned kind, size_t length)
{
    bool is_in_ring = sequencer_builds_in_ring(length);
    const struct frame *entry = end_entry(peer, kind, length, is_in_ring);
    if (likely(!attachment.is_replaying))
        journal_count_frame();
    else if (successor_check_frame(peer, entry))
        return;
    copy_to_ring(peer, entry, kind, length, is_in_ring);
}

static bool has_work(void)
{
    bool any = attachment.is_replaying;
    LIST_FOR_EACH (node, &core.busy) {
        const struct peer *peer = CONTAINER_OF(node, struct peer, busy);
        if (peer->log && (!peer->lacks_room || !list_is_empty(&peer->pulls)))
            any = true;
        else if (peer->log)
            any |= peer->out.ring ? atomic_load(&peer->out.ring->credit) != peer->log->refused_at
                                  : !peer->link->absent;
    }
    return any;
}

/* The calls. The order in which threads pass the gate is not recorded, so they must not race. */

static ALWAYS_INLINE void note_caller(void)
{
    void *self = __builtin_thread_pointer();
    if (likely(__atomic_load_n(&calling_thread, __ATOMIC_RELAXED) == self) || gate_enter() < 0)
        return;
    if (calling_thread && core.sequencer && atomic_load(&gate.flags) & GATE_THREADED)
        journal_spoil("calls MPI from several threads, which may race");
    __atomic_store_n(&calling_thread, self, __ATOMIC_RELAXED);
    gate_leave(0);
}

static int on_send(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
                   const struct belay_buffer *buffer, struct belay_request *request)
{
    note_caller();
    return next.send(endpoint, envelope, buffer, request);
}

/* The core's fast path, with the frame logged on its way. */
static int on_inject(struct belay_endpoint *endpoint, const struct belay_envelope *envelope,
                     const void *bytes, size_t length)
{
    note_caller();
    struct peer *peer = gate_enter_quickly() ? peer_find_quickly(endpoint, envelope->peer) : NULL;
    if (unlikely(!peer || !peer->clear || !peer->log || envelope->flags != 0 || length > FRAME_INLINE_MAX ||
                 !has_room_as_before(peer, FRAME_EAGER, length, RING_CONTROL_SLOTS)))
        return next.inject(endpoint, envelope, bytes, length);
    __builtin_prefetch(sent_log.next + 4 * CACHE_LINE, 1);
    journal_tick();
    struct frame *entry = begin_entry(FRAME_EAGER, length);
    entry->tag = envelope->tag;
    *(uint64_t *)&entry->data = envelope->data;
    copy_small(entry->bytes, bytes, length);
    end_entry(peer, FRAME_EAGER, length, false);
    journal_count_frame();
    struct frame *slot = ring_slot(&peer->out);
    slot->tag = envelope->tag;
    slot->data = envelope->data;
    copy_small(slot->bytes, bytes, length);
    transmit_publish_slot(peer, FRAME_EAGER, length);
    core_count(COUNTER_MESSAGES, 1);
    core_count(COUNTER_EAGER_BYTES, length);
    return gate_leave_quickly(0);
}

static int on_recv(struct belay_endpoint *endpoint, const struct belay_selector *selector,
                   const struct belay_buffer *buffer, struct belay_request *request)
{
    note_caller();
    return next.recv(endpoint, selector, buffer, request);
}

static int on_probe(struct belay_endpoint *endpoint, const struct belay_selector *selector,
                    struct belay_status *status, struct belay_message **claim)
{
    note_caller();
    return next.probe(endpoint, selector, status, claim);
}

static int on_start(struct belay_request *request)
{
    note_caller();
    return next.start(request);
}

static int on_progress(struct belay_endpoint *endpoint)
{
    note_caller();
    return next.progress(endpoint);
}

static void dump(int fd)
{
    char line[256];
    int length =
        snprintf(line, sizeof(line), "  logs: %lu bytes sent and %lu records since the last checkpoint%s\n",
                 sent_log_bytes(), journal_records_kept(),
                 attachment.is_replaying                         ? "; it is being replayed"
                 : course.journal->first_usable_cut > course.cut ? "; it could not be replayed"
                                                                 : "");
    write_fully(fd, line, (size_t)length);
}

static const struct belay_interposer calls = {.send = on_send,
                                              .inject = on_inject,
                                              .recv = on_recv,
                                              .probe = on_probe,
                                              .start = on_start,
                                              .progress = on_progress,
                                              .dump = dump};

/* Its life */

static int open_logs(int journal, struct reason *why)
{
    int error = journal_open(journal, why);
    if (error < 0 || (error = sent_log_open(course.journal->payload_bytes, course.cut, why)) < 0)
        return error;
    struct belay_endpoint *endpoint = endpoint_at(SEQUENCER_ENDPOINT);
    if (!endpoint)
        return fail(why, -ENOMEM, "out of memory");
    endpoint->state = ENDPOINT_OPEN;
    LIST_FOR_EACH (node, &core.peers)
        adopt(CONTAINER_OF(node, struct peer, all));
    interpose_innermost(&calls, &next);
    if (attachment.is_replaying)
        successor_begin();
    else
        course.journal->is_replaying = false; /* its predecessor had not attached */
    return 0;
}

static void close_logs(void)
{
    interpose_innermost(NULL, NULL);
    LIST_FOR_EACH (node, &core.peers) {
        struct peer *peer = CONTAINER_OF(node, struct peer, all);
        if (is_sequencers(peer))
            transmit_abandon(peer, 0);
        pool_free(peer->log, sizeof(*peer->log));
        peer->log = NULL;
    }
}

static void spoil(const char *predicate)
{
    if (attachment.is_replaying && (attachment.phase == RANK_FINISHING || core.is_one_sided))
        successor_give_up("it %s", predicate);
    journal_spoil(predicate);
}

static void cut(uint32_t attempt)
{
    calling_thread = NULL;
    journal_cut(attempt);
    LIST_FOR_EACH (node, &core.peers)
        spoil_if_guest(CONTAINER_OF(node, struct peer, all));
    sent_log_cut(attempt);
}

static void commit(uint32_t attempt)
{
    journal_commit(attempt);
    sent_log_commit(attempt);
}

const struct sequencer *const sequencer_built_in = &(const struct sequencer){
    open_logs, close_logs, adopt,   on_ring_in, on_ring_out, begin_pass, on_delivery,
    on_hold,   has_work,   reserve, publish,    spoil,       cut,        commit};
