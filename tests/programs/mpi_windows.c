/* mpi_windows [STEPS]: an MPI program that keeps puts, gets, atomics and large messages in flight together,
 * to and from the shared heap and other memory, and whose result depends on every byte. With no STEPS it runs
 * until the file "stop" exists. With "threads", each thread adds to and fills a window of its own. */
#include "tests/programs/check.h"

#include <mpi.h>
#include <pthread.h>

#define WORDS_MAX (MIB / 8)
#define ADDITIONS 20
#define THREADS 3

/* A window holds a counter, what is put, and what is got. */
enum {
    COUNTER = 0,
    PUT_AT = 8,
    GET_AT = PUT_AT + WORDS_MAX,
    WINDOW_WORDS = GET_AT + WORDS_MAX
};

struct window {
    MPI_Win handle;
    uint64_t *words;
    uint64_t additions;
};

static int rank, size;
static uint64_t state;

static uint64_t *produce(uint64_t *words, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++)
        words[i] = seed + i * 0x9e3779b97f4a7c15ULL;
    return words;
}

static void absorb(const uint64_t *words, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += words[i] * (2 * i + 1);
    state = mix(state ^ sum);
}

static void open_window(struct window *window, bool allocates)
{
    MPI_Aint bytes = WINDOW_WORDS * sizeof(uint64_t);
    if (allocates)
        MPI_Win_allocate(bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &window->words, &window->handle);
    else
        MPI_Win_create(window->words = allocate((size_t)bytes), bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD,
                       &window->handle);
    window->words[COUNTER] = 0;
    MPI_Barrier(MPI_COMM_WORLD);
}

/* An atomic that was lost or repeated shows in the old values. */
static void add(struct window *window, int target)
{
    for (int i = 0; i < ADDITIONS; i++) {
        uint64_t one = 1, old;
        MPI_Fetch_and_op(&one, &old, MPI_UINT64_T, target, COUNTER, MPI_SUM, window->handle);
        MPI_Win_flush_local(target, window->handle);
        CHECK_EQUAL(old, window->additions++);
    }
}

/* `buffers` has four of WORDS_MAX. */
static void step(struct window *window, uint64_t *buffers, uint64_t random)
{
    int distance = 1 + (int)(random % (uint64_t)(size - 1));
    int to = (rank + distance) % size, from = (rank + size - distance) % size;
    size_t count = 1 + (random >> 16) % (WORDS_MAX >> (random >> 8) % 4);
    uint64_t *out = buffers, *in = out + WORDS_MAX, *put = in + WORDS_MAX, *got = put + WORDS_MAX;
    produce(window->words + GET_AT, count, state);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window->handle);
    MPI_Request requests[2];
    MPI_Isend(produce(out, count, state + 1), (int)count, MPI_UINT64_T, to, 1, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(in, (int)count, MPI_UINT64_T, from, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Put(produce(put, count, state + 2), (int)count, MPI_UINT64_T, to, PUT_AT, (int)count, MPI_UINT64_T,
            window->handle);
    MPI_Get(got, (int)count, MPI_UINT64_T, from, GET_AT, (int)count, MPI_UINT64_T, window->handle);
    usleep((useconds_t)(mix(random + (uint64_t)rank) % 2000));
    add(window, (rank + size / 2) % size);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Win_unlock_all(window->handle);
    MPI_Barrier(MPI_COMM_WORLD);
    absorb(in, count);
    absorb(got, count);
    absorb(window->words + PUT_AT, count);
    absorb(window->words + COUNTER, 1);
}

static void churn(uint64_t steps, bool waits_for_stop)
{
    struct window windows[2] = {0};
    uint64_t *buffers[2] = {allocate(4 * MIB)};
    MPI_Alloc_mem(4 * MIB, MPI_INFO_NULL, &buffers[1]);
    open_window(&windows[0], false);
    open_window(&windows[1], true);
    for (uint64_t number = 1; number <= steps; number++) {
        step(&windows[number % 2], buffers[number / 2 % 2], mix(number));
        uint64_t totals[] = {state, rank == 0 && waits_for_stop && file_exists("stop")};
        MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_UINT64_T, MPI_BXOR, MPI_COMM_WORLD);
        if (rank == 0)
            printf("step %lu %016lx\n", number, totals[0]);
        if (totals[1])
            break;
    }
    MPI_Win_free(&windows[0].handle);
    MPI_Win_free(&windows[1].handle);
    MPI_Free_mem(buffers[1]);
    free(buffers[0]);
    free(windows[0].words);
}

static void *use_own_window(void *argument)
{
    struct window *window = argument;
    int target = (rank + 1) % size, count = WORDS_MAX / 4;
    uint64_t *out = allocate(MIB), *back = allocate(MIB);
    for (uint64_t round = 0; round < 10; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window->handle);
        MPI_Put(produce(out, (size_t)count, round + (uintptr_t)window), count, MPI_UINT64_T, target, PUT_AT,
                count, MPI_UINT64_T, window->handle);
        MPI_Win_flush(target, window->handle);
        MPI_Get(back, count, MPI_UINT64_T, target, PUT_AT, count, MPI_UINT64_T, window->handle);
        add(window, target);
        MPI_Win_unlock(target, window->handle);
        CHECK(memcmp(out, back, (size_t)count * 8) == 0);
    }
    free(out);
    free(back);
    return NULL;
}

static void use_threads(void)
{
    static struct window windows[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        open_window(&windows[i], i % 2);
    for (int i = 0; i < THREADS; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, use_own_window, &windows[i]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++)
        MPI_Win_free(&windows[i].handle);
    say("passed");
}

int main(int argc, char **argv)
{
    bool threaded = argc > 1 && strcmp(argv[1], "threads") == 0;
    int provided;
    MPI_Init_thread(&argc, &argv, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(size > 1 && (!threaded || provided == MPI_THREAD_MULTIPLE));
    state = (uint64_t)rank;
    if (threaded)
        use_threads();
    else
        churn(argc > 1 ? strtoull(argv[1], NULL, 10) : UINT64_MAX, argc == 1);
    return MPI_Finalize();
}
