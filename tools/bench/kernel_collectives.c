/* Collectives, how far they overlap with sleep, and local reductions. What one iteration received is what the
 * next sends, so every byte crosses between the cores. */
#include "tools/bench/kernel.h"

#include <stdbool.h>
#include <stdio.h>
#include <time.h>

#define LARGEST (16 << 20)
#define UNCACHED (128 << 20)

static unsigned turn;

/* Each starts the non-blocking form, or if `request` is NULL runs the blocking one. */

static void barrier(int bytes, MPI_Request *request)
{
    (void)bytes;
    request ? MPI_Ibarrier(MPI_COMM_WORLD, request) : MPI_Barrier(MPI_COMM_WORLD);
}

static void allreduce(int bytes, MPI_Request *request)
{
    char *from = memory[turn % 2], *to = memory[1 - turn % 2];
    request ? MPI_Iallreduce(from, to, bytes / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, request)
            : MPI_Allreduce(from, to, bytes / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

/* The root moves on, or it would only show how far a root can run ahead. */
static void bcast(int bytes, MPI_Request *request)
{
    int root = (int)(turn % (unsigned)size);
    request ? MPI_Ibcast(memory[0], bytes, MPI_BYTE, root, MPI_COMM_WORLD, request)
            : MPI_Bcast(memory[0], bytes, MPI_BYTE, root, MPI_COMM_WORLD);
}

static void alltoall(int bytes, MPI_Request *request)
{
    char *from = memory[turn % 2], *to = memory[1 - turn % 2];
    request ? MPI_Ialltoall(from, bytes, MPI_BYTE, to, bytes, MPI_BYTE, MPI_COMM_WORLD, request)
            : MPI_Alltoall(from, bytes, MPI_BYTE, to, bytes, MPI_BYTE, MPI_COMM_WORLD);
}

static const struct collective {
    const char *name;
    void (*call)(int bytes, MPI_Request *request);
} collectives[] = {{"barrier", barrier}, {"allreduce", allreduce}, {"bcast", bcast}, {"alltoall", alltoall}},
  *chosen;

static void blocking(int bytes, int count)
{
    for (int i = 0; i < count; i++, turn++)
        chosen->call(bytes, NULL);
}

static void non_blocking(int bytes, int count)
{
    for (int i = 0; i < count; i++, turn++) {
        MPI_Request request;
        chosen->call(bytes, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

/* The share of its time `alone` that a collective still takes in calls, on the slowest rank, when all sleep
 * for that long between start and wait. */
static double exposed_share(int bytes, double alone)
{
    double shares[REPEATS];
    for (int i = 0; i < REPEATS; i++, turn++) {
        MPI_Request request;
        MPI_Barrier(MPI_COMM_WORLD);
        double in_calls = -MPI_Wtime();
        chosen->call(bytes, &request);
        in_calls += MPI_Wtime();
        nanosleep(&(struct timespec){(time_t)alone, (long)(alone * 1e9) % 1000000000}, NULL);
        in_calls -= MPI_Wtime();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        shares[i] = (in_calls + MPI_Wtime()) / alone;
    }
    MPI_Allreduce(MPI_IN_PLACE, shares, REPEATS, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return median(shares, REPEATS);
}

static MPI_Op local_op;
static MPI_Datatype local_type;

static void reduce_locally(int bytes, int count)
{
    int element;
    MPI_Type_size(local_type, &element);
    for (int i = 0; i < count && rank == 0; i++)
        MPI_Reduce_local(memory[0], memory[1], bytes / element, local_type, local_op);
}

static void run_kernels(void)
{
    const struct {
        const char *name;
        MPI_Op op;
        MPI_Datatype type;
    } kernels[] = {{"double sum", MPI_SUM, MPI_DOUBLE},
                   {"int max", MPI_MAX, MPI_INT},
                   {"complex product", MPI_PROD, MPI_C_DOUBLE_COMPLEX},
                   {"2int maxloc", MPI_MAXLOC, MPI_2INT}};
    for (size_t i = 0; i < sizeof(kernels) / sizeof(kernels[0]); i++) {
        local_op = kernels[i].op;
        local_type = kernels[i].type;
        report(kernels[i].name, 64 << 10, measure(reduce_locally, 64 << 10, REPEAT_SECONDS / 4));
        report(kernels[i].name, UNCACHED, measure(reduce_locally, UNCACHED, REPEAT_SECONDS));
    }
}

void run_collectives(void)
{
    static const int sizes[] = {8, 64 << 10, LARGEST};
    bool is_pair = size == 2;
    double repeat_seconds = (is_pair ? 1 : 4) * REPEAT_SECONDS;
    allocate(is_pair && rank == 0 ? UNCACHED : (size_t)size * LARGEST, 16); /* as malloc would place them */
    for (chosen = collectives; chosen < collectives + sizeof(collectives) / sizeof(collectives[0]);
         chosen++) {
        for (size_t i = 0; i < (chosen->call == barrier ? 1 : sizeof(sizes) / sizeof(sizes[0])); i++) {
            int bytes = chosen->call == barrier ? 0 : sizes[i];
            char name[32];
            report(chosen->name, bytes, measure(blocking, bytes, repeat_seconds));
            double alone = measure(non_blocking, bytes, repeat_seconds);
            snprintf(name, sizeof(name), "i%s", chosen->name);
            report(name, bytes, alone);
            snprintf(name, sizeof(name), "i%s overlap", chosen->name);
            if (is_pair && bytes == LARGEST)
                report(name, bytes, exposed_share(bytes, alone));
        }
    }
    if (is_pair)
        run_kernels();
}
