/* A small runtime on libbelay, with no MPI: a distributed array, and blocks that travel round a ring.
 *
 *     cc runtime.c $(pkg-config --cflags --libs belay) -o runtime
 *     belay run -n 3 --dir ck ./runtime 10000
 *
 * It has no code for checkpoints. Addresses, keys and cookies all mean the same after a restart.
 */
#define _DEFAULT_SOURCE 1 // NOLINT(bugprone-reserved-identifier)

#include <belay/belay.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BLOCK_WORDS 65536

enum tag {
    TAG_KEY,
    TAG_COOKIE,
    TAG_TURN,
};

static struct belay_endpoint *endpoint;
static belay_addr_t left, right;

static void check(int result)
{
    if (result < 0) {
        fprintf(stderr, "runtime: %s\n", belay_error());
        exit(1);
    }
}

/* A runtime passes business cards round in its own way. This one leaves them in files. */
static void publish_card(uint32_t rank)
{
    char name[32];
    struct belay_card card;
    belay_card(endpoint, &card);
    snprintf(name, sizeof(name), "card.%u", rank);
    FILE *file = fopen(name, "w");
    if (!file || fwrite(&card, sizeof(card), 1, file) != 1 || fclose(file) != 0) {
        perror(name);
        exit(1);
    }
}

/* The file may be missing, or be an earlier job's, until that rank has written it. */
static belay_addr_t meet(uint32_t rank)
{
    char name[32];
    snprintf(name, sizeof(name), "card.%u", rank);
    for (belay_addr_t peer;; usleep(1000)) {
        struct belay_card card;
        FILE *file = fopen(name, "r");
        size_t got = file ? fread(&card, sizeof(card), 1, file) : 0;
        if (file)
            fclose(file);
        if (got == 1 && belay_peer_add(endpoint, &card, &peer) == 0)
            return peer;
    }
}

/* Sends the bytes to one neighbour, and takes the other's. */
static void shift(enum tag tag, belay_addr_t to, belay_addr_t from, const void *out, void *in, size_t length)
{
    struct belay_buffer source = belay_bytes(out, length), target = belay_bytes(in, length);
    struct belay_request sending = {0}, receiving = {0};
    check(belay_send(endpoint, &(struct belay_envelope){.peer = to, .tag = tag}, &source, &sending));
    check(belay_recv(endpoint, &(struct belay_selector){.source = from, .tag = tag}, &target, &receiving));
    check(belay_wait(&sending, BELAY_FOREVER));
    check(belay_wait(&receiving, BELAY_FOREVER));
}

/* A large transfer under the runtime's own protocol: its message carries the cookie. */
static void pass_block(const uint64_t *out, uint64_t *in)
{
    struct belay_buffer source = belay_bytes(out, BLOCK_WORDS * sizeof(*out)),
                        target = belay_bytes(in, source.length);
    struct belay_request offering = {0}, fetching = {0};
    struct belay_cookie ours, theirs;
    check(belay_lmt_offer(endpoint, right, &source, &offering, &ours));
    shift(TAG_COOKIE, right, left, &ours, &theirs, sizeof(ours));
    check(belay_lmt_fetch(endpoint, &theirs, &target, &fetching));
    check(belay_wait(&fetching, BELAY_FOREVER));
    check(belay_wait(&offering, BELAY_FOREVER));
}

/* Writes the right neighbour's cell, and returns what it held. */
static uint64_t swap_cell(belay_key_t key, uint64_t value)
{
    struct belay_target cell = {right, key, 0};
    struct belay_counter counter = {0};
    uint64_t old;
    check(belay_get(endpoint, &cell, &old, sizeof(old), &counter));
    check(belay_counter_wait(endpoint, &counter, BELAY_FOREVER));
    check(belay_put(endpoint, &cell, &value, sizeof(value), &counter));
    check(belay_counter_wait(endpoint, &counter, BELAY_FOREVER));
    return old;
}

int main(int argc, char **argv)
{
    static uint64_t blocks[2][BLOCK_WORDS], cell;
    check(belay_open(0, 0, &endpoint));
    uint32_t rank = belay_addr_rank(belay_self(endpoint)), size = belay_job_size(endpoint);
    publish_card(rank);
    left = meet((rank + size - 1) % size);
    right = meet((rank + 1) % size);

    belay_key_t own_key, right_key;
    check(belay_register(endpoint, &cell, sizeof(cell), BELAY_READ | BELAY_WRITE, &own_key));
    shift(TAG_KEY, left, right, &own_key, &right_key, sizeof(own_key));

    uint64_t sum = rank;
    for (long step = 1, steps = argc > 1 ? strtol(argv[1], NULL, 10) : 1000; step <= steps; step++) {
        uint64_t *out = blocks[step % 2], *in = blocks[1 - step % 2];
        out[sum % BLOCK_WORDS] += sum;
        pass_block(out, in);
        for (size_t i = 0; i < BLOCK_WORDS; i++)
            sum = sum * 31 + in[i];
        sum += swap_cell(right_key, sum) + (uint64_t)step;
        if (rank == 0 && step % 100 == 0)
            printf("step %ld: %016llx\n", step, (unsigned long long)sum);
    }
    /* Its left neighbour must be done with the cell first. */
    shift(TAG_TURN, right, left, NULL, NULL, 0);
    check(belay_close(endpoint, BELAY_FOREVER));
    return 0;
}
