/* What matters most between nodes, through libbelay's own interface. Each scenario runs on two ranks or more.
 */
#include "tests/programs/native.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define READ_WRITE (BELAY_READ | BELAY_WRITE)
#define CARD_FILE "card"

static struct belay_counter counter;

static void settle(void)
{
    OK(belay_counter_wait(endpoint, &counter, BELAY_FOREVER));
}

/* Each rank gets the key of the next one's memory. */
static struct belay_target expose(void *memory, size_t length)
{
    belay_key_t own;
    struct belay_target target = {.peer = belay_addr((rank + 1) % size, 0)};
    OK(belay_register(endpoint, memory, length, READ_WRITE, &own));
    send_bytes((rank + size - 1) % size, 1, &own, sizeof(own));
    receive_bytes((rank + 1) % size, 1, &target.key, sizeof(target.key));
    return target;
}

/* Four transfers of HEAP_BYTES each, from rank 0's heap to rank 1's or back. Rank 1 computes during the last
 * two. */
#define HEAP_BYTES (5 * MIB + 3)

static void heap_to_heap(void)
{
    unsigned char *buffer = allocate_in(true, HEAP_BYTES), *region = allocate_in(true, HEAP_BYTES + 8);
    struct belay_target target = expose(region, HEAP_BYTES + 8);
    struct belay_request request = {0};
    struct belay_cookie cookie;
    struct belay_buffer whole = belay_bytes(buffer, HEAP_BYTES);
    if (rank == 0) {
        send_bytes(1, 2, fill(buffer, HEAP_BYTES, 1), HEAP_BYTES);
        fill(buffer, HEAP_BYTES, 2);
        OK(belay_lmt_offer(endpoint, target.peer, &whole, &request, &cookie));
        send_bytes(1, 3, &cookie, sizeof(cookie));
        OK(belay_wait(&request, BELAY_FOREVER));
        target.offset = 8;
        OK(belay_put(endpoint, &target, fill(buffer, HEAP_BYTES, 3), HEAP_BYTES, &counter));
        settle();
        OK(belay_get(endpoint, &target, memset(buffer, 0, HEAP_BYTES), HEAP_BYTES, &counter));
        settle();
        CHECK(is_filled(buffer, HEAP_BYTES, 3));
        target.offset = 0;
        OK(belay_atomic(endpoint, &target, &(struct belay_atomic){BELAY_ATOMIC_ADD, 8, 1, 0}, NULL,
                        &counter));
        settle();
    } else if (rank == 1) {
        receive_bytes(0, 2, buffer, HEAP_BYTES);
        CHECK(is_filled(buffer, HEAP_BYTES, 1));
        receive_bytes(0, 3, &cookie, sizeof(cookie));
        OK(belay_lmt_fetch(endpoint, &cookie, &whole, &request));
        OK(belay_wait(&request, BELAY_FOREVER));
        CHECK(is_filled(buffer, HEAP_BYTES, 2));
        while (atomic_load((_Atomic uint64_t *)region) == 0)
            usleep(1000);
        CHECK(is_filled(region + 8, HEAP_BYTES, 3));
    }
    barrier();
}

/* Large puts take another way than small ones, and must neither pass them nor be passed. */
static void accesses_keep_their_order(void)
{
    size_t length = 300 * KIB;
    uint64_t *region = allocate_in(true, length), *large = allocate_in(true, length),
             *back = allocate_in(true, length);
    struct belay_target target = expose(region, length);
    for (uint64_t step = 1; step <= 200; step++) {
        uint64_t before = ~step, after = step << 32, old = 0;
        struct belay_target second = target;
        second.offset = 8;
        large[0] = large[1] = large[length / 8 - 1] = step;
        OK(belay_put(endpoint, &target, &before, 8, &counter));
        OK(belay_put(endpoint, &target, large, length, &counter));
        OK(belay_atomic(endpoint, &target, &(struct belay_atomic){BELAY_ATOMIC_ADD, 8, 1, 0}, &old,
                        &counter));
        OK(belay_put(endpoint, &second, &after, 8, &counter));
        OK(belay_get(endpoint, &target, back, length, &counter));
        settle();
        CHECK(old == step && back[0] == step + 1 && back[1] == after && back[length / 8 - 1] == step);
    }
    barrier();
}

/* Arenas come and go, so a key that outlived its memory would show. */
static void heap_is_freed_and_made_again(void)
{
    size_t length = 3 * MIB;
    for (uint64_t step = 0; step < 12; step++) {
        unsigned char *arena;
        OK(belay_alloc(endpoint, 100 * MIB, (void **)&arena));
        unsigned char *bytes = arena + step * 777777;
        if (rank == step % 2)
            send_bytes(!rank, 1, fill(bytes, length, step), length);
        else if (rank < 2)
            receive_bytes(!rank, 1, bytes, length);
        CHECK(rank >= 2 || is_filled(bytes, length, step));
        OK(belay_free(endpoint, arena));
    }
}

/* Only every MiB's first word is written, so that the sender's memory costs next to nothing. */
static void send_over_4_gib(bool from_heap, bool to_heap)
{
    size_t length = 4100 * MIB + 8;
    uint64_t *words = NULL;
    bool heap = rank == 0 ? from_heap : to_heap;
    if (heap)
        OK(belay_alloc(endpoint, length, (void **)&words));
    else
        words = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!heap)
        madvise(words, length, rank == 0 ? MADV_NORMAL : MADV_HUGEPAGE);
    for (size_t at = 0; rank == 0 && at < length / 8; at += MIB / 8)
        words[at] = mix(at);
    if (rank == 0)
        send_bytes(1, 1, words, length);
    else
        receive_bytes(0, 1, words, length);
    for (size_t at = 0; at < length / 8; at += MIB / 8)
        CHECK(words[at] == mix(at));
}

static void over_4_gib_in_the_heap(void)
{
    send_over_4_gib(true, true);
}

static void over_4_gib_in_other_memory(void)
{
    send_over_4_gib(false, false);
}

/* Rank 3 reads nothing until the file "read" exists. Rank 0 floods it, and meanwhile talks to its neighbour,
 * rank 2. */
static void stalled_receiver(void)
{
    enum {
        FLOOD = 20000,
        PIECE = 8000,
        LARGE = 4 * MIB
    };
    static struct belay_request flood[FLOOD];
    static unsigned char bytes[LARGE], other[LARGE];
    struct belay_request large;
    fill(bytes, rank == 0 ? LARGE : 0, 1);
    if (rank == 0)
        OK(start_send(3, 2, 0, belay_bytes(bytes, LARGE), &large));
    for (int i = 0; rank == 0 && i < FLOOD; i++)
        OK(start_send(3, 1, 0, belay_bytes(bytes + i, PIECE), &flood[i]));
    if (rank == 3) {
        /* Its window is asked for, and then never emptied. */
        OK(start_receive(0, 2, belay_bytes(other, LARGE), &large));
        while (!belay_is_done(&large) && belay_progress(endpoint) == 0)
            continue;
        wait_for_file("read");
        for (int i = 0; i < FLOOD; i++)
            receive_bytes(0, 1, bytes, PIECE);
        OK(belay_wait(&large, BELAY_FOREVER));
        CHECK(is_filled(other, LARGE, 1) && bytes[0] == pattern_byte(FLOOD - 1, 1));
    }
    for (int round = 0; (rank == 0 || rank == 2) && round < 20; round++) {
        if (rank == 0)
            send_bytes(2, 3, bytes, LARGE);
        else
            receive_bytes(0, 3, other, LARGE);
    }
    if (rank == 0) {
        CHECK(!belay_is_done(&flood[FLOOD - 1]));
        say("others went on");
        OK(belay_wait(&flood[FLOOD - 1], BELAY_FOREVER));
        OK(belay_wait(&large, BELAY_FOREVER));
    }
}

/* The last rank sends and exits at once. */
static void last_words_arrive(void)
{
    static unsigned char bytes[MIB];
    for (uint64_t i = 0; i < 200; i++) {
        size_t length = i == 199 ? sizeof(bytes) : 40;
        if (rank == size - 1)
            send_bytes(0, 1, fill(bytes, length, i), length);
        else if (rank == 0)
            receive_bytes(size - 1, 1, bytes, length);
        CHECK(rank != 0 || is_filled(bytes, length, i));
    }
    if (rank == size - 1)
        _exit(0);
    struct belay_request never;
    if (start_receive(size - 1, 1, belay_bytes(NULL, 0), &never) >= 0)
        CHECK_EQUAL(belay_wait(&never, BELAY_FOREVER), -EHOSTDOWN);
}

/* Rank 0 sends no more than its ring holds, so it needs nobody, and exits. */
static void leaves_on_cue(void)
{
    barrier();
    say("ready");
    if (rank == 0)
        wait_for_file("leave");
    for (uint64_t i = 0, got; i < 200; i++) {
        if (rank == 0) {
            send_bytes(1, 1, &i, sizeof(i));
        } else {
            receive_bytes(0, 1, &got, sizeof(got));
            CHECK_EQUAL(got, i);
        }
    }
    if (rank == 0)
        say("leaving");
    if (rank == 0 && getenv("AT_ONCE"))
        _exit(puts("passed") < 0 || fflush(stdout) != 0);
}

static void scribble_on_queues(uint64_t seed)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    for (char line[512]; fgets(line, sizeof(line), maps);) {
        char *rest;
        uint64_t *start = (uint64_t *)strtoul(line, &rest, 16),
                 *end = (uint64_t *)strtoul(rest + 1, NULL, 16);
        for (uint64_t *word = start; strstr(line, "box (deleted)") && word < end && word < start + 4096;
             word++)
            if ((seed = mix(seed)) % 4 == 0)
                *word = mix(seed) >> (seed >> 8) % 64;
    }
    fclose(maps);
}

/* Rank 0 overwrites its queues while rank 1 goes on sending, and never calls the library again. */
static void scribbles(void)
{
    for (int turn = 0; turn < 100; turn++)
        barrier();
    const char *seed = getenv("SEED");
    for (uint64_t turn = 0; seed && !file_exists("leave"); turn++) {
        if (rank == 0)
            scribble_on_queues(strtoul(seed, NULL, 10) + turn);
        else if (turn < 200)
            send_bytes(0, 1, &turn, sizeof(turn));
        usleep(2000);
    }
    _exit(0);
}

/* Rank 2 sends with a tag that rank 1 does not wait for, and rank 3 does nothing. */
static void deadlocks(void)
{
    struct belay_request answer;
    barrier();
    if (rank == 2) {
        send_bytes(1, 8, NULL, 0);
        OK(start_receive(1, 7, belay_bytes(NULL, 0), &answer));
    }
    say("ready");
    if (rank == 3)
        wait_for_file("leave");
    else
        receive_bytes(rank + 1, 7, NULL, 0);
}

/* Rank 0 calls nothing after a burst, so frames that wait for its next call would wait for ever. */
static void burst_leaves_while_its_sender_computes(void)
{
    for (uint64_t round = 0; round < 20; round++) {
        char name[32];
        snprintf(name, sizeof(name), "burst-%lu", round);
        for (uint64_t i = 0, got; i < 12; i++) {
            if (rank == 0) {
                send_bytes(1, 1, &i, sizeof(i));
            } else {
                receive_bytes(0, 1, &got, sizeof(got));
                CHECK_EQUAL(got, i);
            }
        }
        CHECK(rank == 0 || close(creat(name, 0600)) == 0);
        wait_for_file(name);
        barrier();
    }
}

/* On one node. The sender helps for a few passes, and then calls nothing until the receiver has it all. */
static void receiver_finishes_while_its_sender_computes(void)
{
    static unsigned char bytes[8 * MIB];
    for (uint64_t round = 0; round < 40; round++) {
        char name[32];
        snprintf(name, sizeof(name), "received-%lu", round);
        size_t length = round % 2 ? sizeof(bytes) - round : 50 * KIB + round * 9 * KIB;
        struct belay_request request;
        barrier();
        if (rank == 0) {
            OK(start_send(1, 1, 0, belay_bytes(fill(bytes, length, round), length), &request));
            for (uint64_t passes = 0; passes < round * round / 4; passes++)
                OK(belay_progress(endpoint));
            wait_for_file(name);
            OK(belay_wait(&request, BELAY_FOREVER));
        } else {
            receive_bytes(0, 1, bytes, length);
            CHECK(is_filled(bytes, length, round) && close(creat(name, 0600)) == 0);
        }
    }
}

/* The children last until the file "leave" exists, and their parents use the heap meanwhile. */
static void forks(void)
{
    pid_t child = fork();
    if (child == 0) {
        wait_for_file("leave");
        _exit(0);
    }
    heap_to_heap();
    printf("forked %d\n", child);
    fflush(stdout);
    talk_until("leave");
    CHECK_EQUAL(waitpid(child, NULL, 0), child);
}

static void allocates_until_refused(void)
{
    void *memory[64];
    size_t count = 0;
    while (count < LENGTH(memory) && belay_alloc(endpoint, 100 * MIB, &memory[count]) == 0)
        count++;
    printf("%zu, and then: %s\n", count, belay_error());
    while (count > 0)
        OK(belay_free(endpoint, memory[--count]));
    OK(belay_alloc(endpoint, 100 * MIB, memory));
}

/* Rank 0 leaves its card in a file. Every rank sends back what any guest sends, until a guest sends nothing.
 */
static void serves_guests(void)
{
    static unsigned char bytes[MIB];
    struct belay_card card;
    belay_card(endpoint, &card);
    barrier();
    FILE *file = rank == 0 ? fopen(CARD_FILE, "w") : NULL;
    CHECK(rank != 0 || (file && fwrite(&card, sizeof(card), 1, file) == 1 && fclose(file) == 0));
    say("ready");
    for (size_t length = 1; length > 0;) {
        struct belay_request request = {0};
        struct belay_buffer buffer = belay_bytes(bytes, sizeof(bytes));
        OK(belay_recv(endpoint, &(struct belay_selector){BELAY_ANY_SOURCE, 5, 0}, &buffer, &request));
        OK(belay_wait(&request, BELAY_FOREVER));
        CHECK(belay_addr_rank(request.status.peer) >= size);
        length = request.status.length;
        send_bytes(belay_addr_rank(request.status.peer), 5, bytes, length);
    }
}

/* Not started by `belay run`. With "stays" it waits for the file "leave"; with "ends" it ends the job. */
static void visit(const char *manner)
{
    static unsigned char out[MIB], in[MIB];
    struct belay_card card;
    belay_addr_t host;
    FILE *file = fopen(CARD_FILE, "r");
    CHECK(file && fread(&card, sizeof(card), 1, file) == 1 && fclose(file) == 0);
    OK(belay_join(&card));
    CHECK_EQUAL(belay_join(&card), -EISCONN);
    join_job(0);
    OK(belay_peer_add(endpoint, &card, &host));
    CHECK(host == belay_addr(0, 0));
    size_t length = strcmp(manner, "ends") == 0 ? 0 : sizeof(out);
    for (uint32_t other = 0; other < size; other++) {
        send_bytes(other, 5, fill(out, length, other), length);
        struct belay_request request;
        int result = start_receive(other, 5, belay_bytes(in, length), &request);
        CHECK(length == 0 ||
              (result >= 0 && belay_wait(&request, BELAY_FOREVER) == 0 && is_filled(in, length, other)));
        if (length == 0 && result == 0)
            belay_wait(&request, BELAY_FOREVER);
    }
    printf("joined as %u\n", rank);
    fflush(stdout);
    if (strcmp(manner, "stays") == 0)
        wait_for_file("leave");
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        SCENARIO(heap_to_heap),
        SCENARIO(accesses_keep_their_order),
        SCENARIO(heap_is_freed_and_made_again),
        SCENARIO(over_4_gib_in_the_heap),
        SCENARIO(over_4_gib_in_other_memory),
        SCENARIO(stalled_receiver),
        SCENARIO(last_words_arrive),
        SCENARIO(serves_guests),
        SCENARIO(leaves_on_cue),
        SCENARIO(scribbles),
        SCENARIO(deadlocks),
        SCENARIO(burst_leaves_while_its_sender_computes),
        SCENARIO(receiver_finishes_while_its_sender_computes),
        SCENARIO(forks),
        SCENARIO(allocates_until_refused),
    };
    if (argc == 3 && strcmp(argv[1], "guest") == 0) {
        visit(argv[2]);
        return 0;
    }
    join_job(0);
    run_scenario(scenarios, LENGTH(scenarios), argv[argc > 1]);
    OK(belay_close(endpoint, BELAY_FOREVER));
    say("passed");
    return 0;
}
