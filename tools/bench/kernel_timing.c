#include "tools/bench/kernel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SLOW_SECONDS 0.05
#define SLOW_REPEATS 3
#define PAGE 4096

int rank, size;
char *memory[2];

static double time_once(void (*pattern)(int, int), int bytes, int count)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    pattern(bytes, count);
    double seconds = MPI_Wtime() - start;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof(*values), compare_doubles);
    return values[count / 2];
}

double measure(void (*pattern)(int, int), int bytes, double repeat_seconds)
{
    pattern(bytes, 2);
    int count = 1;
    double first;
    while ((first = time_once(pattern, bytes, count)) < repeat_seconds)
        count *= 2;
    int repeats = count == 1 && first > SLOW_SECONDS ? SLOW_REPEATS : REPEATS;
    double seconds[REPEATS];
    for (int i = 0; i < repeats; i++)
        seconds[i] = time_once(pattern, bytes, count) / count;
    return median(seconds, repeats);
}

void allocate(size_t bytes, size_t skew)
{
    for (int i = 0; i < 2; i++) {
        size_t total = (bytes + skew + PAGE) / PAGE * PAGE;
        char *block = aligned_alloc(PAGE, total);
        if (!block) {
            MPI_Abort(MPI_COMM_WORLD, 1);
            return;
        }
        memory[i] = (char *)memset(block, rank + 1, total) + skew;
    }
}

void report(const char *name, int bytes, double seconds)
{
    if (rank == 0)
        printf("%s-%d %.6e\n", name, bytes, seconds);
}
