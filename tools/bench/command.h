/* The command lines that start the benchmark's kernel over each transport, and running them. */
#pragma once

#include "tools/bench/rounds.h"

#include <sys/types.h>

#include <limits.h>

#define COMMAND_WORDS_MAX (96 + BENCH_POINTS_MAX)
#define COMMAND_OUTPUT_MAX (16 * KIB)

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

enum program {
    PROGRAM_KERNEL, /* belay-bench-mpi */
    PROGRAM_NATIVE,
};

struct command_line {
    size_t count;
    char *words[COMMAND_WORDS_MAX + 1];
    char numbers[COMMAND_WORDS_MAX][12];
};

/* Finds the installed programs. */
int command_prepare(struct reason *why);

/* Up to the kernel's own arguments. */
void command_start(struct command_line *line, const struct bench *bench, enum transport transport,
                   unsigned ranks);
/* These stop short of the program. The last is Open MPI's mtl/ofi over Belay's provider, on two ranks. */
void command_start_ranks(struct command_line *line, const struct bench_network *network,
                         enum transport transport, unsigned ranks);
void command_start_on_one_node(struct command_line *line, enum transport transport, unsigned ranks);
void command_start_provider(struct command_line *line);
/* The options of `belay run` for these hosts, which are daemons on loopback if the network names none. */
void command_add_network(struct command_line *line, const struct bench_network *network, const char *hosts);
void command_add_program(struct command_line *line, enum program program);
void command_add(struct command_line *line, const char *const *words);
void command_add_number(struct command_line *line, unsigned number);

/* Gives its stdout and stderr together. */
int command_run(const struct command_line *line, char output[COMMAND_OUTPUT_MAX], struct reason *why);

/* `belay` and these words, and then perhaps the benchmark's MPI program. */
void command_start_belay(struct command_line *line, const char *const *words, bool runs_kernel);
/* Returns a pipe with its stdout and stderr. */
int command_spawn(const struct command_line *line, pid_t *pid, struct reason *why);
/* Waits for its end, and gives the start of what came through the pipe. */
int command_finish(const struct command_line *line, pid_t pid, int fd, char output[COMMAND_OUTPUT_MAX],
                   struct reason *why);
