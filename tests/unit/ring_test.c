#include "tests/unit/unit.h"

#include "libclient/core/claim.h"
#include "proto/shm/ring.h"

#include <pthread.h>
#include <sched.h>

#define CAPACITY RING_PAYLOAD_MIN
#define FRAMES 30000

struct pair {
    struct ring_end producer;
    _Alignas(CACHE_LINE) struct ring_end consumer;
};

static void open_pair(struct pair *pair, uint64_t sequence)
{
    struct ring *ring = memset(aligned_alloc(PAGE_BYTES, ring_bytes(CAPACITY)), 0, ring_bytes(CAPACITY));
    pair->producer = pair->consumer = (struct ring_end){.sequence = sequence};
    ring_open_producer(&pair->producer, ring, CAPACITY);
    ring_open_consumer(&pair->consumer, ring, CAPACITY);
}

/* Both sides derive each frame from its sequence number. */
static size_t length_of(uint64_t sequence)
{
    uint64_t dice = sequence ^ test_seed();
    return roll(&dice, 8) > 0 ? roll(&dice, 100) : roll(&dice, ring_payload_max(CAPACITY) + 1);
}

static unsigned kind_of(uint64_t sequence)
{
    return sequence % 3 == 0 ? FRAME_DATA : FRAME_EAGER;
}

static bool produce(struct ring_end *producer)
{
    uint64_t sequence = producer->sequence;
    size_t length = length_of(sequence);
    struct frame *frame = ring_reserve(producer, kind_of(sequence), length, 0);
    if (!frame)
        return false;
    frame->tag = sequence;
    memset(ring_payload(producer, kind_of(sequence), length), (int)(sequence & 0xff), length);
    ring_publish(producer, kind_of(sequence), length);
    return true;
}

static bool consume(struct ring_end *consumer)
{
    const struct frame *frame = ring_peek(consumer);
    if (!frame)
        return false;
    assert_int_equal(frame->tag, consumer->sequence);
    assert_int_equal(frame->length, length_of(consumer->sequence));
    const unsigned char *payload = ring_payload(consumer, frame->kind, frame->length);
    if (frame->length > 0)
        assert_true(payload[0] == (frame->tag & 0xff) &&
                    memcmp(payload, payload + 1, frame->length - 1U) == 0);
    ring_step(consumer, frame->kind, frame->length);
    ring_return_credit(consumer);
    return true;
}

TEST(test_frames_arrive_whole_and_in_order_across_every_wrap)
{
    static const uint64_t starts[] = {0, (1ULL << 31) - 100, (1ULL << 32) - 100};
    uint64_t dice = test_seed();
    for (size_t i = 0; i < ARRAY_LENGTH(starts); i++) {
        struct pair pair;
        open_pair(&pair, starts[i]);
        pair.producer.position = pair.consumer.position = (uint32_t) - (2 * CAPACITY);
        ring_return_credit(&pair.consumer);
        ring_read_credit(&pair.producer);
        while (pair.consumer.sequence < starts[i] + FRAMES) {
            for (uint64_t burst = roll(&dice, 400); burst > 0 && produce(&pair.producer);)
                burst--;
            for (uint64_t burst = roll(&dice, 400); burst > 0 && consume(&pair.consumer);)
                burst--;
            assert_true((ring_peek(&pair.consumer) != NULL) ==
                        (pair.consumer.sequence < pair.producer.sequence));
        }
        free(pair.producer.ring);
    }
}

TEST(test_empty_ring_always_takes_the_largest_frame)
{
    struct pair pair;
    open_pair(&pair, 0);
    for (int i = 0; i < FRAMES; i++) {
        assert_non_null(
            ring_reserve(&pair.producer, FRAME_DATA, ring_payload_max(CAPACITY), RING_CONTROL_SLOTS));
        assert_true(produce(&pair.producer) && consume(&pair.consumer));
    }
    free(pair.producer.ring);
}

TEST(test_control_frames_have_credit_of_their_own)
{
    struct pair pair;
    open_pair(&pair, 7);
    int messages = 0, controls = 0;
    for (; ring_reserve(&pair.producer, FRAME_EAGER, 8, RING_CONTROL_SLOTS); messages++)
        ring_publish(&pair.producer, FRAME_EAGER, 8);
    for (; ring_reserve(&pair.producer, FRAME_DONE, 0, 0); controls++)
        ring_publish(&pair.producer, FRAME_DONE, 0);
    assert_int_equal(messages, RING_SLOTS - RING_CONTROL_SLOTS);
    assert_int_equal(controls, RING_CONTROL_SLOTS);
    free(pair.producer.ring);
}

static void *produce_all(void *producer)
{
    while (((struct ring_end *)producer)->sequence < FRAMES)
        if (!produce(producer))
            sched_yield();
    return NULL;
}

TEST(test_two_threads_need_no_other_synchronisation)
{
    struct pair pair;
    pthread_t thread;
    open_pair(&pair, 0);
    assert_int_equal(pthread_create(&thread, NULL, produce_all, &pair.producer), 0);
    while (pair.consumer.sequence < FRAMES)
        if (!consume(&pair.consumer))
            sched_yield();
    pthread_join(thread, NULL);
    free(pair.producer.ring);
}

static _Atomic uint64_t claim;
static unsigned char takers[CLAIM_CHUNKS_MAX];

static void *take_from_back(void *ticket)
{
    for (int chunk; (chunk = claim_take(&claim, (uint32_t)(uintptr_t)ticket, true)) >= 0;)
        takers[chunk]++;
    return NULL;
}

TEST(test_each_chunk_is_claimed_once_even_if_the_receiver_closes_early)
{
    uint64_t dice = test_seed();
    for (uint32_t ticket = 1; ticket < 100; ticket++) {
        uint32_t chunks = ticket == 1 ? CLAIM_CHUNKS_MAX : 1 + (uint32_t)roll(&dice, CLAIM_CHUNKS_MAX);
        memset(takers, 0, sizeof(takers));
        claim_open(&claim, ticket, chunks);
        assert_int_equal(claim_take(&claim, ticket - 1, true), -1);
        pthread_t sender;
        assert_int_equal(pthread_create(&sender, NULL, take_from_back, (void *)(uintptr_t)ticket), 0);
        uint32_t next = 0;
        for (uint64_t left = roll(&dice, 2 * (uint64_t)chunks);
             left > 0 && claim_take(&claim, ticket, false) >= 0; left--)
            takers[next++]++;
        for (uint32_t limit = claim_close(&claim); next < limit;)
            takers[next++]++;
        pthread_join(sender, NULL);
        for (uint32_t chunk = 0; chunk < CLAIM_CHUNKS_MAX; chunk++)
            assert_true(takers[chunk] == (chunk < chunks));
    }
}

int main(void)
{
    test_seed();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_frames_arrive_whole_and_in_order_across_every_wrap),
        cmocka_unit_test(test_empty_ring_always_takes_the_largest_frame),
        cmocka_unit_test(test_control_frames_have_credit_of_their_own),
        cmocka_unit_test(test_two_threads_need_no_other_synchronisation),
        cmocka_unit_test(test_each_chunk_is_claimed_once_even_if_the_receiver_closes_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
