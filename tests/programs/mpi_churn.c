/* mpi_churn [STEPS]: an MPI program whose result depends on every byte of every message. Ranks compute, sleep
 * and sit in collectives, with eager and large messages in flight. With no STEPS it runs until the file
 * "stop" exists. */
#include "tests/programs/check.h"

#include <mpi.h>

#define LARGEST_WORDS (2 * MIB / 8)
#define BURST 300
#define STRIDED_WORDS 9000
#define WINDOW_WORDS 3000

static int rank, size, left, right;
static uint64_t state;
static uint64_t out[LARGEST_WORDS], in[LARGEST_WORDS];

static void produce(uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        words[i] = state + i * 0x9e3779b97f4a7c15ULL;
}

static void absorb(const uint64_t *words, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += words[i] * (2 * i + 1);
    state = mix(state ^ sum);
}

static void dawdle(uint64_t random)
{
    if (mix(random + (uint64_t)rank) % 4 == 0)
        CHECK_EQUAL(usleep((useconds_t)(random >> 20) % 3000), 0);
}

static void exchange_large(uint64_t random)
{
    int count = (int)(1 + (random >> 8) % (LARGEST_WORDS >> random % 8));
    MPI_Request requests[2];
    produce(out, (size_t)count);
    MPI_Isend(out, count, MPI_UINT64_T, right, 1, MPI_COMM_WORLD, &requests[0]);
    dawdle(random);
    MPI_Irecv(in, count, MPI_UINT64_T, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    absorb(in, (size_t)count);
}

/* More than a ring holds. */
static void exchange_burst(uint64_t random)
{
    MPI_Request requests[BURST];
    produce(out, BURST + 100);
    for (int i = 0; i < BURST; i++)
        (i % 64 ? MPI_Isend : MPI_Issend)(out + i, 1 + i % 100, MPI_UINT64_T, left, 2, MPI_COMM_WORLD,
                                          &requests[i]);
    dawdle(random);
    for (int i = 0; i < BURST; i++) {
        MPI_Recv(in, 100, MPI_UINT64_T, right, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        absorb(in, (size_t)(1 + i % 100));
    }
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
}

static void exchange_strided(MPI_Datatype strided)
{
    produce(out, (size_t)3 * STRIDED_WORDS);
    MPI_Sendrecv(out, 1, strided, right, 3, in, STRIDED_WORDS, MPI_UINT64_T, left, 3, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    absorb(in, STRIDED_WORDS);
}

static void use_collectives(uint64_t random)
{
    MPI_Request request;
    produce(out, 2000 * (size_t)size);
    MPI_Ialltoall(out, 2000, MPI_UINT64_T, in, 2000, MPI_UINT64_T, MPI_COMM_WORLD, &request);
    dawdle(random);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    absorb(in, 2000 * (size_t)size);
}

static void use_window(MPI_Win window, const uint64_t *exposed)
{
    produce(out, WINDOW_WORDS);
    MPI_Win_fence(0, window);
    MPI_Put(out, WINDOW_WORDS, MPI_UINT64_T, right, 0, WINDOW_WORDS, MPI_UINT64_T, window);
    MPI_Win_fence(0, window);
    absorb(exposed, WINDOW_WORDS);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
    state = (uint64_t)rank;
    MPI_Datatype strided;
    MPI_Type_vector(STRIDED_WORDS, 1, 3, MPI_UINT64_T, &strided);
    MPI_Type_commit(&strided);
    MPI_Win window;
    uint64_t *exposed;
    MPI_Win_allocate(WINDOW_WORDS * sizeof(*exposed), sizeof(*exposed), MPI_INFO_NULL, MPI_COMM_WORLD,
                     &exposed, &window);
    MPI_File file;
    CHECK_EQUAL(
        MPI_File_open(MPI_COMM_WORLD, "states", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file),
        MPI_SUCCESS);

    uint64_t steps = argc > 1 ? strtoull(argv[1], NULL, 10) : UINT64_MAX;
    for (uint64_t step = 1; step <= steps; step++) {
        uint64_t random = mix(step);
        exchange_large(random);
        exchange_burst(mix(random));
        exchange_strided(strided);
        use_collectives(mix(random + 1));
        use_window(window, exposed);
        CHECK_EQUAL(MPI_File_write_ordered(file, &state, 1, MPI_UINT64_T, MPI_STATUS_IGNORE), MPI_SUCCESS);
        uint64_t totals[] = {state, rank == 0 && argc == 1 && file_exists("stop")};
        MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_UINT64_T, MPI_BXOR, MPI_COMM_WORLD);
        if (rank == 0)
            printf("step %lu %016lx\n", step, totals[0]);
        if (totals[1])
            break;
    }
    MPI_File_close(&file);
    MPI_Win_free(&window);
    MPI_Type_free(&strided);
    return MPI_Finalize();
}
