/* A job with incompressible memory, for checkpoints to be timed. It does as files in its directory say, and
 * removes each. */
#include "tools/bench/kernel.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define PAGE 4096
#define CHANGED_ONE_IN 100
#define MIB_PER_STEP 16

enum cue {
    CUE_NONE,
    CUE_CHANGE, /* 1% of memory, in runs of 1 MiB */
    CUE_CHURN,  /* write every page, over and over, until the next report */
    CUE_DRIFT,  /* from now on write 1% of the pages each second, all over memory */
    CUE_REPORT,
    CUE_END,
};

static char *bytes;
static size_t mebibytes;

static void randomise(char *start, size_t length)
{
    static uint64_t state;
    state += (uint64_t)rank << 56;
    for (uint64_t *word = (uint64_t *)start; word < (uint64_t *)(start + length); word++) {
        uint64_t value = state += 0x9e3779b97f4a7c15;
        value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
        *word = value ^ value >> 27;
    }
}

static void take_memory(size_t wanted)
{
    mebibytes = wanted;
    if (!(bytes = calloc(mebibytes, MIB)))
        abort();
    randomise(bytes, mebibytes * MIB);
}

static void churn_one_step(void)
{
    static size_t at;
    for (size_t page = 0; page < MIB_PER_STEP * MIB / PAGE; page++, at = (at + PAGE) % (mebibytes * MIB))
        for (size_t line = 0; line < PAGE; line += 64)
            bytes[at + line]++;
}

static void drift(double seconds)
{
    static uint64_t state;
    static double owed;
    size_t pages = mebibytes * MIB / PAGE;
    owed += seconds * (double)pages / CHANGED_ONE_IN;
    while (owed >= 1) {
        state = state * 6364136223846793005 + 1442695040888963407;
        randomise(bytes + (state >> 33) % pages * PAGE, PAGE);
        owed--;
    }
}

static enum cue take_cue(void)
{
    static const char *const names[] = {"", "change", "churn", "drift", "report", "end"};
    int cue = rank == 0 ? CUE_END : CUE_NONE;
    while (cue > CUE_NONE && remove(names[cue]) != 0)
        cue--;
    MPI_Allreduce(MPI_IN_PLACE, &cue, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    return (enum cue)cue;
}

static long parent_peak_kib(void)
{
    char path[64], line[256];
    long peak = 0;
    snprintf(path, sizeof(path), "/proc/%d/status", getppid());
    FILE *status = fopen(path, "r");
    while (status && fgets(line, sizeof(line), status))
        peak = strncmp(line, "VmHWM:", 6) == 0 ? strtol(line + 6, NULL, 10) : peak;
    if (status)
        fclose(status);
    return peak;
}

/* Returns the usual time of a step. */
static double time_churn(void)
{
    size_t steps = 2 * mebibytes / MIB_PER_STEP + 1;
    double start = 0;
    for (size_t step = 0; step < 2 * steps; step++) {
        start = step == steps ? MPI_Wtime() : start;
        churn_one_step();
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return (MPI_Wtime() - start) / (double)steps;
}

/* Each cue is answered with the longest step since the last, the time that churning lost, and ckptd's memory.
 */
void run_memory(size_t wanted)
{
    take_memory(wanted);
    double longest = 0, lost = 0, usual_step = 0;
    int drifts = 0;
    for (enum cue cue = CUE_NONE; cue != CUE_END;) {
        double start = MPI_Wtime();
        usual_step > 0 ? churn_one_step() : (void)usleep(1000);
        cue = take_cue();
        double seconds = MPI_Wtime() - start;
        longest = seconds > longest ? seconds : longest;
        lost += usual_step > 0 ? seconds - usual_step : 0;
        drifts |= cue == CUE_DRIFT;
        drift(drifts * seconds);
        if (cue == CUE_NONE)
            continue;
        for (size_t at = 0; cue == CUE_CHANGE && at < mebibytes; at += CHANGED_ONE_IN)
            randomise(bytes + at * MIB, MIB);
        usual_step = cue == CUE_CHURN ? time_churn() : 0;
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0)
            printf("answer %g %g %ld\n", longest, lost, parent_peak_kib());
        fflush(stdout);
        longest = lost = 0;
    }
}

/* Computes and exchanges for ever, with no regard to the clock. One rank says how far it is. */
void run_steps(size_t wanted)
{
    take_memory(wanted);
    for (size_t step = 1;; step++) {
        char *part = bytes + step % (mebibytes / 4) * 4 * MIB;
        randomise(part, 4 * MIB);
        MPI_Sendrecv_replace(part, PAGE, MPI_BYTE, (rank + 1) % size, 0, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
        if (rank == 1 && step % 10 == 0)
            printf("step %zu %d\n", step, getpid());
    }
}
