/* The instructions and system calls of one small send, and of one receive whose message has already come. The
 * CPU's trap flag counts them, which works for any MPI, and where there are no performance counters. */
#include "tools/bench/kernel.h"

#include <signal.h>
#include <ucontext.h>

#define SAMPLES 15
#define ROUND_TRIPS 20
#define FLIGHT_SECONDS 0.02

/* It steps over the red zone. */
#define CHANGE_FLAGS(instruction)                                  \
    __asm__ volatile("lea -128(%%rsp), %%rsp; pushf; " instruction \
                     ", (%%rsp); popf; lea 128(%%rsp), %%rsp" ::   \
                         : "memory", "cc")

static volatile long instructions, system_calls;

static void on_step(int number, siginfo_t *info, void *context)
{
    (void)number;
    (void)info;
    const unsigned char *next = (const unsigned char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    instructions++;
    system_calls += next[0] == 0x0f && next[1] == 0x05;
}

static void stay_out_of_mpi(double seconds)
{
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)
        continue;
}

void run_instructions(void)
{
    double counts[2][SAMPLES], medians[2][2];
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
    allocate(8, 0);
    warm_up();
    for (int i = 0; i < SAMPLES; i++) {
        ping_pong(8, ROUND_TRIPS);
        stay_out_of_mpi(rank * FLIGHT_SECONDS);
        instructions = system_calls = 0;
        CHANGE_FLAGS("orq $0x100");
        if (rank == 0)
            MPI_Send(memory[0], 8, MPI_BYTE, 1, 1, MPI_COMM_WORLD);
        else
            MPI_Recv(memory[0], 8, MPI_BYTE, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHANGE_FLAGS("andq $~0x100");
        counts[0][i] = (double)instructions;
        counts[1][i] = (double)system_calls;
        stay_out_of_mpi(!rank * 2 * FLIGHT_SECONDS);
    }
    double own[] = {median(counts[0], SAMPLES), median(counts[1], SAMPLES)};
    MPI_Gather(own, 2, MPI_DOUBLE, medians, 2, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    for (int side = 0; side < 2 && rank == 0; side++) {
        report(side == 0 ? "send instructions" : "receive instructions", 8, medians[side][0]);
        report(side == 0 ? "send system calls" : "receive system calls", 8, medians[side][1]);
    }
}
