#include "libclient/core/inbox.h"

#include "libclient/core/receive.h"
#include "libclient/core/rma.h"
#include "libclient/core/sequencer.h"
#include "libclient/core/transfer.h"
#include "libclient/core/transient.h"

#define POLLED_MAX 32
#define PREFETCH_SLOTS 14
#define FRAMES_TO_POLL 16 /* from a ring, before it is worth polling */

struct held_frame {
    struct list link;
    struct peer *peer;
    struct frame frame;
    unsigned char payload[];
};

/* Apart, since the service thread may deliver the first kind and not the second. */
static struct list held_for_anyone = {&held_for_anyone, &held_for_anyone};
static struct list held_for_application = {&held_for_application, &held_for_application};

static struct ring *rings[SEGMENT_RINGS]; /* that are mapped */
static struct peer *peer_by_ring[SEGMENT_RINGS];
static unsigned polled_count;
static unsigned one_sided_frames;

static void deliver_one_sided(struct peer *peer, const struct frame *frame, const void *payload)
{
    one_sided_frames++;
    rma_on_frame(peer, frame, payload);
}

unsigned inbox_one_sided_frames(void)
{
    return one_sided_frames;
}

void inbox_deliver(struct peer *peer, const struct frame *frame, const void *payload)
{
    if (frame->kind == FRAME_EAGER)
        receive_on_eager(peer, frame, payload, frame->length);
    else if (frame->kind == FRAME_EAGER_SYNC || frame->kind == FRAME_RTS)
        receive_on_rendezvous(peer, frame, payload);
    else if (frame->kind == FRAME_ACTIVE)
        receive_on_active(peer, frame, payload);
    else if (frame->kind == FRAME_DATA && frame->cookie == 0)
        receive_on_part(peer, frame, payload);
    else if (frame_is_one_sided(frame->kind))
        deliver_one_sided(peer, frame, payload);
    else
        transfer_on_frame(peer, frame, payload);
}

static void deliver(struct peer *peer, const struct frame *frame, const void *payload)
{
    if (likely(!core.sequencer) || !core.sequencer->on_delivery(peer, frame, payload))
        inbox_deliver(peer, frame, payload);
}

static bool is_for_anyone(const struct peer *peer, unsigned kind)
{
    return (frame_is_one_sided(kind) && !attachment.is_replaying) ||
           (peer->endpoint->layer && !core.sequencer);
}

void inbox_hold(struct peer *peer, const struct frame *frame, const void *payload)
{
    struct held_frame *held = core_alloc(sizeof(*held) + frame->length);
    if (!held)
        return;
    held->peer = peer;
    peer->keepsakes++;
    held->frame = *frame;
    copy_bytes(held->payload, payload, frame->length);
    list_append(is_for_anyone(peer, frame->kind) ? &held_for_anyone : &held_for_application, &held->link);
    core_add_chore(CHORE_HELD_FRAMES);
}

static void held_free(struct held_frame *held)
{
    held->peer->keepsakes--;
    pool_free(held, sizeof(*held) + held->frame.length);
}

static void hold(struct peer *peer, const struct frame *frame, const void *payload)
{
    if (!core.sequencer || !core.sequencer->on_hold(peer, frame, payload))
        inbox_hold(peer, frame, payload);
}

void inbox_sort_held(void)
{
    struct list all = {&all, &all}, *node;
    while ((node = list_pop(&held_for_anyone)) || (node = list_pop(&held_for_application)))
        list_append(&all, node);
    while ((node = list_pop(&all))) {
        struct held_frame *held = CONTAINER_OF(node, struct held_frame, link);
        hold(held->peer, &held->frame, held->payload);
        held_free(held);
    }
}

int inbox_deliver_held(bool by_service)
{
    int frames = 0;
    struct list *node;
    while ((node = list_pop(&held_for_anyone)) || (!by_service && (node = list_pop(&held_for_application)))) {
        struct held_frame *held = CONTAINER_OF(node, struct held_frame, link);
        deliver(held->peer, &held->frame, held->payload);
        held_free(held);
        frames++;
    }
    if (!by_service)
        core.chores &= ~(uint32_t)CHORE_HELD_FRAMES;
    return frames;
}

static NOINLINE void reject_ring(uint32_t rank)
{
    struct reason why;
    fail(&why, -EBADMSG, "the ring from rank %u is corrupt; something has overwritten shared memory", rank);
    core_break(-EBADMSG, why.text);
}

static NOINLINE void after_frames(struct peer *peer)
{
    struct ring *ring = peer->in.ring;
    if (atomic_load_explicit(&ring->wants_credit, memory_order_relaxed)) {
        atomic_store(&ring->wants_credit, 0);
        link_wake(peer->link);
    }
    /* Its service thread may have more answers for us, and have stopped for lack of credit. */
    if (peer->one_sided_pending > 0)
        link_kick(peer->link);
    /* A sleeper counts on the doorbell. */
    bool anyone_asleep = atomic_load(&core.inbox->sleep) & (SLEEP_FUTEX | SLEEP_FD);
    if (!peer->polled && peer->heat >= FRAMES_TO_POLL && polled_count < POLLED_MAX && !anyone_asleep) {
        peer->polled = true;
        polled_count++;
        atomic_store_explicit(&ring->polled, 1, memory_order_relaxed);
    }
}

/* Takes at most a ring's worth, which is all that can have been there when it began. */
static ALWAYS_INLINE int take_frames(struct peer *peer, const struct frame *frame, enum intake intake)
{
    struct ring_end *in = &peer->in;
    int frames = 0;
    bool go_on = true;
    do {
        unsigned kind = frame->kind;
        size_t length = frame->length;
        if (unlikely(kind - 1 >= FRAME_KIND_END - 1 || length > RING_PAYLOAD_MIN / 2)) {
            reject_ring(peer->link->rank);
            break;
        }
        const void *payload = ring_payload(in, kind, length);
        if (intake <= INTAKE_SEQUENCED && likely(kind == FRAME_EAGER) &&
            (intake == INTAKE_SOME || !core.sequencer->on_delivery(peer, frame, payload)))
            go_on = receive_on_eager(peer, frame, payload, length) || list_is_empty(&core.finished);
        else if (intake == INTAKE_HOLD || (intake == INTAKE_SERVICE && !is_for_anyone(peer, kind)))
            hold(peer, frame, payload);
        else
            deliver(peer, frame, payload);
        ring_step(in, kind, length);
        if (intake <= INTAKE_SEQUENCED && !list_is_empty(&core.layers_finished))
            go_on = false; /* the layer may post the next frame's receive */
        /* Only in a burst: a lone message's successors are best left with their producer. */
        for (unsigned ahead = 1; unlikely(frames == 1) && ahead < PREFETCH_SLOTS; ahead++)
            __builtin_prefetch(&in->ring->slots[(in->sequence + ahead) % RING_SLOTS]);
        if (frames > 0)
            __builtin_prefetch(&in->ring->slots[(in->sequence + PREFETCH_SLOTS) % RING_SLOTS]);
        if (length > FRAME_INLINE_MAX)
            ring_return_credit(in); /* at once, so that a stream's two copies overlap */
    } while (++frames < RING_SLOTS && go_on && (frame = ring_peek(in)));

    ring_return_credit(in);
    peer->heat += (uint32_t)frames;
    /* No fence before the load of wants_credit: a producer that goes to sleep makes one for us. */
    atomic_signal_fence(memory_order_seq_cst);
    if (unlikely(!peer->polled || peer->one_sided_pending > 0 ||
                 atomic_load_explicit(&in->ring->wants_credit, memory_order_relaxed)))
        after_frames(peer);
    return frames;
}

static struct ring *map_ring(uint32_t index)
{
    uint32_t capacity = core.inbox->ring_capacity;
    if (core.outbox && segment_is_unbacked(core.inbox, index)) {
        sealed_memfd_back(attachment.inbox, segment_ring_offset(capacity, index), ring_bytes(capacity));
        atomic_fetch_and(&core.inbox->unbacked[index / 64], ~(1ULL << index % 64));
        core_wake_engine();
        return NULL;
    }
    if (!rings[index] && !(rings[index] = transient_map(
                               attachment.inbox, segment_ring_offset(capacity, index), ring_bytes(capacity))))
        core_break(-ENOMEM, "cannot map a ring: out of address space");
    return rings[index];
}

static struct peer *peer_named(struct ring_names names)
{
    if (names.source_rank >= core_members_max() || names.source_endpoint >= BELAY_ENDPOINTS_MAX ||
        names.target_endpoint >= BELAY_ENDPOINTS_MAX) {
        reject_ring(names.source_rank);
        return NULL;
    }
    struct belay_endpoint *endpoint = endpoint_at(names.target_endpoint);
    return endpoint ? peer_get(endpoint, belay_addr(names.source_rank, names.source_endpoint)) : NULL;
}

static void seat(struct peer *peer, uint32_t index)
{
    ring_open_consumer(&peer->in, rings[index], core.inbox->ring_capacity);
    peer->in_index = index;
    peer_by_ring[index] = peer;
}

static struct peer *open_ring(uint32_t index)
{
    struct ring *ring = map_ring(index);
    if (!ring)
        return NULL;
    /* One that has been vacated still has its last sender's name, who may have another ring by now. */
    struct ring_end first = {.ring = ring};
    bool is_in_use = atomic_load(&ring->turn) == RING_IN_USE;
    ring_seek(&first, atomic_load(&ring->credit));
    if (!is_in_use && !ring_peek(&first))
        return NULL;
    struct peer *peer =
        peer_named((struct ring_names){ring->source_rank, ring->source_endpoint, ring->target_endpoint});
    if (peer)
        seat(peer, index);
    if (peer && core.sequencer)
        core.sequencer->on_ring_in(peer);
    return peer;
}

struct peer *inbox_peer_at(uint32_t index)
{
    return index >= SEGMENT_RINGS ? NULL : peer_by_ring[index] ? peer_by_ring[index] : open_ring(index);
}

/* For a peer whose ring the engine no longer writes. Returns the frames that were left in it. */
static int unseat(struct peer *peer, enum intake intake)
{
    int frames = 0;
    if (!peer || !peer->in.ring)
        return 0;
    for (const struct frame *frame;
         (frame = ring_peek(&peer->in)) && !(atomic_load(&gate.flags) & GATE_BROKEN);)
        frames += take_frames(peer, frame, intake > INTAKE_ALL ? intake : INTAKE_ALL);
    for (uint32_t i = 0; i < core.watched_count && peer->watched; i++) {
        peer->watched = core.watched[i] != peer;
        if (!peer->watched)
            core.watched[i] = core.watched[--core.watched_count];
    }
    polled_count -= peer->polled;
    peer->polled = false;
    peer->heat = 0;
    atomic_store_explicit(&peer->in.ring->polled, 0, memory_order_relaxed);
    ring_wipe(&peer->in);
    peer_by_ring[peer->in_index] = NULL;
    peer->in.ring = NULL;
    return frames;
}

static int accept_offer(uint32_t index, enum intake intake)
{
    struct ring *ring = rings[index];
    struct ring_names names = ring->offer;
    int frames = unseat(peer_by_ring[index], intake);
    struct peer *peer = peer_named(names);
    if (!peer)
        return frames;
    frames += unseat(peer, intake);
    ring->source_rank = names.source_rank;
    ring->source_endpoint = names.source_endpoint;
    ring->target_endpoint = names.target_endpoint;
    seat(peer, index);
    ring_return_credit(&peer->in);
    atomic_store(&ring->turn, RING_IN_USE);
    return frames;
}

/* Watches the rings that have been rung for. Adds those that are offered to a set, and returns whether that
 * has grown. */
static bool sweep_doorbell(uint64_t *offered_words, uint64_t *offered)
{
    struct segment *inbox = core.inbox;
    bool has_grown = false;
    for (uint64_t words = atomic_exchange(&inbox->doorbell_summary, 0); words; words &= words - 1) {
        unsigned word = (unsigned)__builtin_ctzl(words);
        for (uint64_t bits = atomic_exchange(&inbox->doorbell[word], 0); bits; bits &= bits - 1) {
            uint32_t index = word * 64 + (unsigned)__builtin_ctzl(bits);
            struct peer *peer = inbox_peer_at(index);
            if (peer)
                inbox_watch(peer);
            if (!rings[index] || likely(atomic_load(&rings[index]->turn) != RING_OFFERED))
                continue;
            has_grown |= !(offered[word] >> index % 64 & 1);
            offered[word] |= 1ULL << index % 64;
            *offered_words |= 1ULL << word;
        }
    }
    return has_grown;
}

/* Returns the frames that it has taken. */
static NOINLINE int answer_doorbell(enum intake intake)
{
    static uint64_t offered[SEGMENT_RINGS / 64];
    uint64_t words = 0;
    /* A sender's last ring was rung for before its next was offered, and must be found first. */
    while (sweep_doorbell(&words, offered))
        continue;
    int frames = 0;
    for (uint64_t left = words; left; left &= left - 1)
        for (uint64_t *bits = &offered[__builtin_ctzl(left)]; *bits; *bits &= *bits - 1)
            frames += accept_offer((uint32_t)(bits - offered) * 64 + (unsigned)__builtin_ctzl(*bits), intake);
    if (words != 0)
        core_wake_engine();
    return frames;
}

static ALWAYS_INLINE int take_from_rings(enum intake intake)
{
    int frames = unlikely(atomic_load_explicit(&core.inbox->doorbell_summary, memory_order_relaxed))
                     ? answer_doorbell(intake)
                     : 0;
    for (uint32_t i = core.watched_count; i-- > 0;) {
        struct peer *peer = core.watched[i];
        const struct frame *frame = ring_peek(&peer->in);
        if (frame) {
            frames += take_frames(peer, frame, intake);
        } else if (unlikely(!peer->polled)) {
            peer->watched = false;
            core.watched[i] = core.watched[--core.watched_count];
        }
    }
    return frames;
}

int inbox_poll(void)
{
    return take_from_rings(INTAKE_SOME);
}

int inbox_poll_in_sequence(void)
{
    return take_from_rings(INTAKE_SEQUENCED);
}

int inbox_take(enum intake intake)
{
    return take_from_rings(intake);
}

/* A producer loads `polled` with no fence after its frame. Once fence_all_ranks() has returned, either it
 * sees this store and rings, or its frame is visible to the next look. The ring stays watched for that look.
 */
static void stop_polling(struct peer *peer)
{
    peer->polled = false;
    polled_count--;
    atomic_store(&peer->in.ring->polled, 0);
}

bool inbox_stop_polling(void)
{
    bool any = polled_count > 0;
    for (uint32_t i = 0; i < core.watched_count; i++) {
        if (core.watched[i]->polled) {
            core.watched[i]->heat = 0;
            stop_polling(core.watched[i]);
        }
    }
    return any;
}

void inbox_review(void)
{
    /* The fence interrupts every rank on the node, which a few idle rings are not worth. */
    unsigned before = polled_count;
    for (uint32_t i = 0; i < core.watched_count && before > POLLED_MAX / 4; i++) {
        struct peer *peer = core.watched[i];
        if (peer->polled && peer->heat == 0)
            stop_polling(peer);
        peer->heat = 0;
    }
    if (polled_count != before)
        fence_all_ranks();
}

/* A ring that has never had a frame may lack its names, and its producer will ring the doorbell itself. */
static bool reset_if_used(uint32_t index)
{
    uint32_t capacity = core.inbox->ring_capacity;
    struct ring *ring = transient_map(attachment.inbox, segment_ring_offset(capacity, index), sizeof(*ring));
    if (!ring) {
        core_break(-ENOMEM, "cannot map a ring: out of address space");
        return false;
    }
    bool is_used = false;
    for (unsigned slot = 0; slot < RING_SLOTS && !is_used; slot++)
        is_used = atomic_load(&ring->slots[slot].stamp) != 0;
    atomic_store(&ring->polled, 0);
    transient_unmap(ring, sizeof(*ring));
    return is_used;
}

void inbox_find_rings(void)
{
    for (uint32_t index = 0; index < min_u64(core.inbox->rings_claimed, SEGMENT_RINGS); index++)
        if (segment_is_unbacked(core.inbox, index) || reset_if_used(index))
            segment_ring_doorbell(core.inbox, index);
    fence_all_ranks(); /* as after stop_polling() */
    answer_doorbell(INTAKE_HOLD);
}

void inbox_forget_rings(void)
{
    memset(rings, 0, sizeof(rings));
    memset(peer_by_ring, 0, sizeof(peer_by_ring));
    polled_count = 0;
    core.watched_count = 0;
}
