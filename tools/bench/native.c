/* belay-bench-native: half an 8 B ping-pong through libbelay alone, for two ranks. It prints as
 * belay-bench-mpi does. */
#include "proto/base/clock.h"

#include <belay/belay.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define REPEATS 7
#define ROUND_TRIPS 30000

static void check(int result)
{
    if (result < 0) {
        fprintf(stderr, "belay-bench-native: %s\n", belay_error());
        exit(1);
    }
}

static void send_word(struct belay_endpoint *endpoint, const struct belay_envelope *envelope, uint64_t word)
{
    int result;
    while ((result = belay_inject(endpoint, envelope, &word, sizeof(word))) == -EAGAIN)
        check(belay_progress(endpoint));
    check(result);
}

static int64_t ping_pong(struct belay_endpoint *endpoint, uint32_t rank)
{
    uint64_t word = 0;
    struct belay_buffer buffer = belay_bytes(&word, sizeof(word));
    struct belay_envelope envelope = {.peer = belay_addr(1 - rank, 0)};
    struct belay_selector selector = {.source = envelope.peer};
    struct belay_request request = {0};
    int64_t start = clock_now();
    for (int i = 0; i < ROUND_TRIPS; i++) {
        if (rank == 0)
            send_word(endpoint, &envelope, word);
        check(belay_recv(endpoint, &selector, &buffer, &request));
        check(belay_wait(&request, -1));
        if (rank == 1)
            send_word(endpoint, &envelope, word);
    }
    return clock_now() - start;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

int main(void)
{
    struct belay_endpoint *endpoint;
    check(belay_open(0, 0, &endpoint));
    uint32_t rank = belay_addr_rank(belay_self(endpoint));
    int64_t times[REPEATS];
    for (int i = 0; i < REPEATS; i++)
        times[i] = ping_pong(endpoint, rank);
    qsort(times, REPEATS, sizeof(*times), compare_times);
    int64_t middle = times[REPEATS / 2];
    if (rank == 0)
        printf("one-way-8 %.6e\n", (double)middle / SECOND / (2 * ROUND_TRIPS));
    check(belay_close(endpoint, -1));
    return 0;
}
