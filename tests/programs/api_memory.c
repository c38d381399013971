/* libbelay's heap, one-sided calls and checkpoint calls. Each scenario runs on three ranks. */
#include "tests/programs/native.h"

#include <stdatomic.h>
#include <sys/socket.h>

#define READ_WRITE (BELAY_READ | BELAY_WRITE)

static struct belay_counter counter;

static int settle(void)
{
    int error = belay_counter_wait(endpoint, &counter, BELAY_FOREVER);
    counter.error = 0;
    return error;
}

/* Rank 0 registers the memory, and all get its key. */
static struct belay_target expose(void *memory, size_t length, unsigned access)
{
    struct belay_target target = {.peer = belay_addr(0, 0)};
    if (rank == 0)
        OK(belay_register(endpoint, memory, length, access, &target.key));
    share_from_rank_0(&target.key, sizeof(target.key));
    return target;
}

static struct belay_target at(struct belay_target target, uint64_t offset)
{
    target.offset = offset;
    return target;
}

static uint64_t atomic(struct belay_target target, struct belay_atomic operation)
{
    uint64_t old = 0;
    OK(belay_atomic(endpoint, &target, &operation, &old, &counter));
    CHECK_EQUAL(settle(), 0);
    return old;
}

static const struct belay_atomic add_one = {BELAY_ATOMIC_ADD, 8, 1, 0};

/* Rank 0 never calls the library meanwhile. */
static void put_and_get_in(bool heap)
{
    static const size_t lengths[] = {0, 1, 40, 5000, 70001, 3 * MIB};
    size_t share = 3 * MIB + 64;
    unsigned char *region = allocate_in(heap, size * share);
    struct belay_target target = expose(region, size * share, READ_WRITE);
    while (rank == 0 && atomic_load((_Atomic uint64_t *)region) < size - 1)
        continue;
    unsigned char *out = allocate(share), *back = allocate(share);
    struct belay_target own = at(target, rank * share + 3);
    for (size_t i = 0; rank != 0 && i < LENGTH(lengths); i++) {
        OK(belay_put(endpoint, &own, fill(out, lengths[i], rank + i), lengths[i], &counter));
        OK(belay_get(endpoint, &own, back, lengths[i], &counter));
        CHECK_EQUAL(settle(), 0);
        CHECK(is_filled(back, lengths[i], rank + i));
    }
    if (rank != 0)
        atomic(target, add_one);
    for (uint32_t other = 1; rank == 0 && other < size; other++)
        CHECK(is_filled(region + other * share + 3, 3 * MIB, other + LENGTH(lengths) - 1));
    barrier();
    free(out);
    free(back);
    free_in(heap, region);
}

static void put_and_get_while_target_computes(void)
{
    put_and_get_in(false);
}

static void put_and_get_on_heap(void)
{
    put_and_get_in(true);
}

static void atomics_in(bool heap)
{
    uint64_t *words = allocate_in(heap, 64);
    struct belay_target target = expose(words, 64, READ_WRITE);
    for (int i = 0; i < 2000; i++) {
        if (rank == 0)
            atomic_fetch_add((_Atomic uint64_t *)words, 1);
        else
            OK(belay_atomic(endpoint, &target, &add_one, NULL, &counter));
    }
    CHECK_EQUAL(settle(), 0);
    struct belay_target narrow = at(target, 12);
    if (rank == 1) {
        CHECK_EQUAL(atomic(narrow, (struct belay_atomic){BELAY_ATOMIC_SWAP, 4, 0xf0, 0}), 0);
        CHECK_EQUAL(atomic(narrow, (struct belay_atomic){BELAY_ATOMIC_OR, 4, 0x0f, 0}), 0xf0);
        CHECK_EQUAL(atomic(narrow, (struct belay_atomic){BELAY_ATOMIC_AND, 4, 0x3c, 0}), 0xff);
        CHECK_EQUAL(atomic(narrow, (struct belay_atomic){BELAY_ATOMIC_XOR, 4, 0x0c, 0}), 0x3c);
        CHECK_EQUAL(atomic(narrow, (struct belay_atomic){BELAY_ATOMIC_COMPARE_SWAP, 4, 1, 0x31}), 0x30);
        CHECK_EQUAL(atomic(narrow, (struct belay_atomic){BELAY_ATOMIC_COMPARE_SWAP, 4, UINT32_MAX, 0x30}),
                    0x30);
        CHECK_EQUAL(atomic(narrow, (struct belay_atomic){BELAY_ATOMIC_ADD, 4, 3, 0}), UINT32_MAX);
    }
    barrier();
    CHECK(rank != 0 || (words[0] == 2000UL * size && words[1] == 2ULL << 32 && words[2] == 0));
    free_in(heap, words);
}

static void atomics(void)
{
    atomics_in(false);
    atomics_in(true);
}

static int put_result(struct belay_target target, size_t length)
{
    static char ones[MIB];
    OK(belay_put(endpoint, &target, memset(ones, 1, length), length, &counter));
    return settle();
}

static void bad_accesses_in(bool heap)
{
    char *region = allocate_in(heap, MIB), byte;
    struct belay_target writable = expose(region, MIB - 1, READ_WRITE);
    struct belay_target readable = expose(region, MIB - 1, BELAY_READ);
    struct belay_target past_end = at(readable, MIB - 1), misaligned = at(writable, 4);
    CHECK_EQUAL(put_result(writable, MIB), -ERANGE);
    CHECK_EQUAL(put_result(readable, 1), -EACCES);
    OK(belay_get(endpoint, &past_end, &byte, 1, &counter));
    CHECK_EQUAL(settle(), -ERANGE);
    OK(belay_atomic(endpoint, &misaligned, &add_one, NULL, &counter));
    CHECK_EQUAL(settle(), -EINVAL);
    barrier();
    if (rank == 0) {
        OK(belay_deregister(endpoint, writable.key));
        CHECK_EQUAL(belay_deregister(endpoint, writable.key), -ENOKEY);
    }
    expose(region, MIB, READ_WRITE); /* takes the freed entry */
    CHECK_EQUAL(put_result(writable, 1), -ENOKEY);
    barrier();
    CHECK(region[0] == 0 && memcmp(region, region + 1, MIB - 1) == 0);
    free_in(heap, region);
}

static void bad_accesses_change_nothing(void)
{
    bad_accesses_in(false);
    bad_accesses_in(true);
}

/* More than an inbox shows to peers. */
#define MANY_REGIONS 150000
static belay_key_t many_keys[MANY_REGIONS];

static void register_each(uint64_t *words)
{
    for (size_t i = 0; i < MANY_REGIONS; i++)
        OK(belay_register(endpoint, &words[i], sizeof(*words), READ_WRITE, &many_keys[i]));
}

static void deregister_each(void)
{
    for (size_t i = 0; i < MANY_REGIONS; i++)
        OK(belay_deregister(endpoint, many_keys[i]));
}

static void many_regions_stay_apart(void)
{
    enum {
        STRIDE = 997
    };
    uint64_t *words = allocate_in(true, MANY_REGIONS * sizeof(*words));
    if (rank == 0)
        register_each(words);
    share_from_rank_0(many_keys, sizeof(many_keys));
    struct belay_target target = {.peer = belay_addr(0, 0)};
    for (size_t i = 0; i < MANY_REGIONS; i += STRIDE) {
        target.key = many_keys[i];
        atomic(target, add_one);
        CHECK_EQUAL(put_result(target, sizeof(*words) + 1), -ERANGE);
    }
    barrier();
    if (rank == 0) {
        deregister_each();
        register_each(words); /* takes the freed entries */
    }
    barrier();
    CHECK_EQUAL(put_result(target, 1), -ENOKEY);
    barrier();
    for (size_t i = 0; rank == 0 && i < MANY_REGIONS; i++)
        CHECK_EQUAL(words[i], i % STRIDE == 0 ? size : 0);
    free_in(true, words);
}

static void put_and_get_on_heap_after_many_regions(void)
{
    static uint64_t words[MANY_REGIONS];
    register_each(words);
    deregister_each();
    put_and_get_on_heap();
}

static void heap_blocks_never_overlap(void)
{
    struct {
        void *memory;
        size_t length;
    } blocks[200] = {0};
    for (uint64_t step = 0; step < 20000; step++) {
        uint64_t random = mix(step + rank * 1000003UL);
        size_t i = random % LENGTH(blocks), checked = blocks[i].length < 2000 ? blocks[i].length : 2000;
        CHECK(is_filled(blocks[i].memory, checked, i));
        OK(belay_free(endpoint, blocks[i].memory));
        blocks[i].length = (random >> 8) % ((size_t)2 << (random >> 40) % (step % 100 == 0 ? 27 : 14));
        OK(belay_alloc(endpoint, blocks[i].length, &blocks[i].memory));
        CHECK_EQUAL((uintptr_t)blocks[i].memory % 64, 0);
        fill(blocks[i].memory, blocks[i].length < 2000 ? blocks[i].length : 2000, i);
        for (size_t j = 0; step % 50 == 0 && j < LENGTH(blocks); j++)
            CHECK(j == i || (uintptr_t)blocks[j].memory - (uintptr_t)blocks[i].memory >= blocks[i].length);
    }
    void *memory;
    CHECK_EQUAL(belay_free(endpoint, &memory), -EINVAL);
    CHECK_EQUAL(belay_alloc(endpoint, SIZE_MAX, &memory), -ENOMEM);
}

static char events[16];
static int unsavable = -1;

static void on_event(void *context, enum belay_event event)
{
    events[strlen(events)] = (char)(*(const char *)context + event);
    if (*(const char *)context == 'a' && event == BELAY_EVENT_CHECKPOINT)
        close(unsavable);
    else if (*(const char *)context == 'a')
        unsavable = socket(AF_INET, SOCK_STREAM, 0);
}

static void asks_for_its_own_checkpoint(void)
{
    unsavable = socket(AF_INET, SOCK_STREAM, 0);
    barrier();
    CHECK_EQUAL(belay_checkpoint(endpoint, 0), -ENOTSUP);
    CHECK(strstr(belay_error(), "TCP socket"));
    barrier();
    OK(belay_event_add(endpoint, on_event, "a"));
    OK(belay_event_add(endpoint, on_event, "x"));
    barrier();
    int outcome = rank == 1 ? belay_checkpoint(endpoint, 0) : 0;
    OK(outcome);
    barrier();
    bool restarted = strcmp(events, "xacz") == 0;
    CHECK(restarted || strcmp(events, "xaby") == 0);
    CHECK(rank != 1 || outcome == (restarted ? BELAY_EVENT_RESTART : BELAY_EVENT_CONTINUE));
    OK(belay_event_remove(endpoint, on_event, "x"));
    CHECK_EQUAL(belay_event_remove(endpoint, on_event, "x"), -ENOENT);
    say(restarted ? "restarted" : "continued");
}

static void stops_itself(void)
{
    OK(belay_hold());
    CHECK_EQUAL(belay_checkpoint(endpoint, 0), -EDEADLK);
    OK(belay_release());
    barrier();
    if (rank == 0)
        CHECK_EQUAL(belay_checkpoint(endpoint, BELAY_STOP), BELAY_EVENT_RESTART);
    barrier();
}

/* Enough that its image takes a while to store. */
static void holds_much(void)
{
    void *memory = fill(allocate(1024 * MIB), 1024 * MIB, rank);
    say("ready");
    wait_for_file("stop");
    CHECK(is_filled(memory, 1024 * MIB, rank));
    free(memory);
}

/* Until the file "stop" exists, keeps every kind of operation in flight, and checks each result. */
static void churn(void)
{
    size_t length = MIB + 4321;
    uint32_t right = (rank + 1) % size, left = (rank + size - 1) % size;
    unsigned char *regions[2], *out[2], *in[2];
    struct belay_target targets[2];
    for (int heap = 0; heap < 2; heap++) {
        regions[heap] = allocate_in(heap, 64 + length);
        out[heap] = allocate_in(heap, length);
        in[heap] = allocate_in(heap, length);
        belay_key_t key;
        OK(belay_register(endpoint, regions[heap], 64 + length, READ_WRITE, &key));
        send_bytes(left, 1, &key, sizeof(key));
        targets[heap] = (struct belay_target){.peer = belay_addr(right, 0)};
        receive_bytes(right, 1, &targets[heap].key, sizeof(key));
    }
    unsigned char *fetched = allocate(length);
    bool stop = false;
    for (uint64_t step = 0; !stop; step++) {
        size_t from = step % 2, to = step / 2 % 2, region = step / 4 % 2;
        struct belay_request sending, receiving;
        struct belay_target data = at(targets[region], 64);
        OK(start_send(right, 2, 0, belay_bytes(fill(out[from], length, step), length), &sending));
        OK(belay_put(endpoint, &data, out[from], length, &counter));
        OK(belay_get(endpoint, &data, fetched, length, &counter));
        usleep((useconds_t)(mix(step + rank) % 500));
        OK(start_receive(left, 2, belay_bytes(in[to], length), &receiving));
        CHECK_EQUAL(atomic(targets[0], add_one), step);
        CHECK_EQUAL(atomic(targets[1], add_one), step);
        OK(belay_wait(&sending, BELAY_FOREVER));
        OK(belay_wait(&receiving, BELAY_FOREVER));
        CHECK(is_filled(in[to], length, step) && is_filled(fetched, length, step));
        stop = file_exists("stop");
        share_from_rank_0(&stop, sizeof(stop));
        if (rank == 0 && step % 8 == 0)
            say("stepped");
    }
    free(fetched);
    for (int heap = 0; heap < 2; heap++) {
        free_in(heap, regions[heap]);
        free_in(heap, out[heap]);
        free_in(heap, in[heap]);
    }
}

static void churn_after_many_regions(void)
{
    static uint64_t words[MANY_REGIONS];
    register_each(words);
    churn();
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        SCENARIO(put_and_get_while_target_computes),
        SCENARIO(put_and_get_on_heap),
        SCENARIO(atomics),
        SCENARIO(bad_accesses_change_nothing),
        SCENARIO(many_regions_stay_apart),
        SCENARIO(put_and_get_on_heap_after_many_regions),
        SCENARIO(heap_blocks_never_overlap),
        SCENARIO(asks_for_its_own_checkpoint),
        SCENARIO(stops_itself),
        SCENARIO(holds_much),
        SCENARIO(churn),
        SCENARIO(churn_after_many_regions),
    };
    join_job(0);
    run_scenario(scenarios, LENGTH(scenarios), argv[argc > 1]);
    OK(belay_close(endpoint, BELAY_FOREVER));
    say("passed");
    return 0;
}
