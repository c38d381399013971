/* belay-bench-mpi: the one MPI program that `belay bench` runs over each transport. It prints "NAME VALUE"
 * lines.
 *
 *     belay-bench-mpi [aged] pair SKEW [SIZE...]    two ranks; buffers begin SKEW bytes into a page
 *     belay-bench-mpi heap SIZE              two ranks
 *     belay-bench-mpi instructions           two ranks
 *     belay-bench-mpi matching DEPTH QUEUE   one rank
 *     belay-bench-mpi scale                  two ranks or more; it never ends
 *     belay-bench-mpi crowd                  any number of ranks
 *     belay-bench-mpi collectives            any number of ranks
 *     belay-bench-mpi pauses CUE LINES       any number of ranks
 *     belay-bench-mpi count one-way|stream malloc|heap SIZE ITERATIONS      two ranks; it only makes traffic
 */
#include "tools/bench/kernel.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WINDOW 64
#define HALO_BYTES 4096
#define SCALE_ROUND_TRIPS 10000
#define AGE_ROUNDS 1024 /* more than a measurement sends */
#define AGE_BYTES (1 << 20)

void ping_pong(int bytes, int count)
{
    for (int i = 0; i < count; i++) {
        if (rank == 0)
            MPI_Send(memory[0], bytes, MPI_BYTE, 1, 1, MPI_COMM_WORLD);
        MPI_Recv(memory[0], bytes, MPI_BYTE, 1 - rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1)
            MPI_Send(memory[0], bytes, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
    }
}

void warm_up(void)
{
    for (int i = 0; i < 4; i++) {
        ping_pong(8, 100);
        usleep(100000);
    }
}

/* Windows of non-blocking sends, each acknowledged. */
static void stream(int bytes, int count)
{
    MPI_Request requests[WINDOW];
    for (int i = 0; i < count; i++) {
        for (int slot = 0; slot < WINDOW; slot++) {
            char *buffer = memory[0] + (size_t)slot * (size_t)bytes;
            if (rank == 0)
                MPI_Isend(buffer, bytes, MPI_BYTE, 1, 2, MPI_COMM_WORLD, &requests[slot]);
            else
                MPI_Irecv(buffer, bytes, MPI_BYTE, 0, 2, MPI_COMM_WORLD, &requests[slot]);
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        if (rank == 0)
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(NULL, 0, MPI_BYTE, 0, 3, MPI_COMM_WORLD);
    }
}

static void halo_and_allreduce(int bytes, int count)
{
    int neighbours[] = {(rank + size - 1) % size, (rank + 1) % size};
    for (int i = 0; i < count; i++) {
        MPI_Request requests[4];
        for (size_t side = 0; side < 2; side++) {
            MPI_Irecv(memory[1] + side * (size_t)bytes, bytes, MPI_BYTE, neighbours[side], 4, MPI_COMM_WORLD,
                      &requests[side]);
            MPI_Isend(memory[0] + side * (size_t)bytes, bytes, MPI_BYTE, neighbours[side], 4, MPI_COMM_WORLD,
                      &requests[2 + side]);
        }
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        double residual = i;
        MPI_Allreduce(MPI_IN_PLACE, &residual, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
}

static size_t count_checkpoints(void)
{
    glob_t found = {0};
    glob("ck/*/manifest.json", 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void run_pair(size_t skew, int count, char **sizes)
{
    long largest = 8L * WINDOW;
    for (int i = 0; i < count; i++)
        if (strtol(sizes[i], NULL, 10) > largest)
            largest = strtol(sizes[i], NULL, 10);
    allocate((size_t)largest, skew * (size_t)(rank + 1));
    report("stream", 8, measure(stream, 8, REPEAT_SECONDS) / WINDOW);
    for (int i = 0; i < count; i++) {
        int bytes = (int)strtol(sizes[i], NULL, 10);
        report("one-way", bytes, measure(ping_pong, bytes, REPEAT_SECONDS) / 2);
    }
}

static void run_heap(int bytes)
{
    MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory[0]);
    memset(memory[0], 1, (size_t)bytes);
    report("one-way", bytes, measure(ping_pong, bytes, REPEAT_SECONDS) / 2);
}

/* Ranks 0 and 1 have heard from all the others, who then sleep. */
static void run_scale(void)
{
    allocate(8, 0);
    for (int peer = 0; peer < (rank < 2 ? size : 2); peer++)
        if (peer != rank)
            MPI_Sendrecv(NULL, 0, MPI_BYTE, peer, 5, NULL, 0, MPI_BYTE, peer, 5, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    report("ready", 0, 0);
    fflush(stdout);
    double seconds[REPEATS];
    sleep(1);
    for (int i = 0; i < REPEATS && rank < 2; i++) {
        double start = MPI_Wtime();
        ping_pong(8, SCALE_ROUND_TRIPS);
        seconds[i] = (MPI_Wtime() - start) / (2 * SCALE_ROUND_TRIPS);
    }
    report("one-way", 8, rank == 0 ? median(seconds, REPEATS) : 0);
    fflush(stdout);
    for (;;)
        pause();
}

/* Has a message log grow, and a checkpoint in "ck" trim it. From then on it uses the same memory again, as it
 * does for all but the start of a long job. */
static void age(void)
{
    allocate(AGE_BYTES, 0);
    ping_pong(AGE_BYTES, AGE_ROUNDS);
    for (size_t before = count_checkpoints(); count_checkpoints() == before;)
        usleep(1000);
    usleep(50000); /* the ranks hear of it last */
}

static void run_count(char **words)
{
    int bytes = (int)strtol(words[2], NULL, 10);
    int streams = strcmp(words[0], "stream") == 0;
    size_t length = (size_t)bytes * (streams ? WINDOW : 1);
    if (strcmp(words[1], "heap") == 0)
        MPI_Alloc_mem((MPI_Aint)length, MPI_INFO_NULL, &memory[0]);
    else
        allocate(length, 0);
    warm_up();
    (streams ? stream : ping_pong)(bytes, 4 + (int)strtol(words[3], NULL, 10));
}

/* Prints the longest round trip since the last line, whenever the file has been made, and removes it. */
static void run_pauses(const char *cue, int lines)
{
    for (double longest = 0; lines > 0;) {
        double start = MPI_Wtime();
        int is_due = rank == 0 && remove(cue) == 0;
        MPI_Allreduce(MPI_IN_PLACE, &is_due, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        double seconds = MPI_Wtime() - start;
        longest = seconds > longest ? seconds : longest;
        if (is_due) {
            report("pause", 4, longest);
            longest = 0;
            lines--;
        }
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc >= 2 && strcmp(argv[1], "aged") == 0) {
        age();
        argc--, argv++;
    }
    if (argc >= 3 && strcmp(argv[1], "pair") == 0 && size == 2) {
        run_pair(strtoul(argv[2], NULL, 10), argc - 3, argv + 3);
    } else if (argc == 3 && strcmp(argv[1], "heap") == 0 && size == 2) {
        run_heap((int)strtol(argv[2], NULL, 10));
    } else if (argc == 2 && strcmp(argv[1], "instructions") == 0 && size == 2) {
        run_instructions();
    } else if (argc == 4 && strcmp(argv[1], "matching") == 0 && size == 1) {
        run_matching(argv[3], (int)strtol(argv[2], NULL, 10));
    } else if (argc == 2 && strcmp(argv[1], "scale") == 0 && size >= 2) {
        run_scale();
    } else if (argc == 6 && strcmp(argv[1], "count") == 0 && size == 2) {
        run_count(argv + 2);
    } else if (argc == 4 && strcmp(argv[1], "pauses") == 0) {
        run_pauses(argv[2], (int)strtol(argv[3], NULL, 10));
    } else if (argc == 2 && strcmp(argv[1], "crowd") == 0) {
        allocate((size_t)2 * HALO_BYTES, 0);
        report("crowd", HALO_BYTES, measure(halo_and_allreduce, HALO_BYTES, 4 * REPEAT_SECONDS));
    } else if (argc == 2 && strcmp(argv[1], "collectives") == 0) {
        run_collectives();
    } else if (argc == 3 && strcmp(argv[1], "memory") == 0) {
        run_memory(strtoul(argv[2], NULL, 10));
    } else if (argc == 3 && strcmp(argv[1], "steps") == 0) {
        run_steps(strtoul(argv[2], NULL, 10));
    } else if (argc == 3 && strcmp(argv[1], "files") == 0) {
        run_files(argv[2]);
    } else if (argc == 3 && strcmp(argv[1], "io") == 0 && (size == 2 || size == 4)) {
        run_io(argv[2]);
    } else {
        fputs("belay-bench-mpi is started by `belay bench`\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    return MPI_Finalize();
}
