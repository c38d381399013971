/* What a rank finds when ckptd starts it. */
#pragma once

#define ENV_LANES "BELAY_LANES"
#define ENV_SOCKET "BELAY_SOCKET" /* the daemon: a path, or @name in the abstract namespace */
#define ENV_JOB "BELAY_JOB_ID"    /* hexadecimal */
#define ENV_RANK "BELAY_RANK"
#define ENV_SIZE "BELAY_SIZE"
#define ENV_PROGRAM "BELAY_PROGRAM"         /* which of the job's programs it runs, from 0 */
#define ENV_RANK_PID "BELAY_RANK_PID"       /* of the process that ckptd started */
#define ENV_HEAP_MIN "BELAY_HEAP_MIN"       /* bytes, if --heap-min was given */
#define ENV_COLLECTIVES "BELAY_COLLECTIVES" /* "mpi" leaves MPICH its own */
#define ENV_PORTABLE "BELAY_PORTABLE"       /* set, if --portable was given */
#define ENV_TRACE "BELAY_TRACE"             /* if --trace was given, the directory for each rank's part */

/* A process of MPI_Comm_spawn has those of the rank in whose tree it is, and these. Its descriptor for PMI
 * leads to belay-spawn, and the rank's comes after it. */
#define ENV_WORLD "BELAY_WORLD" /* the number of the first process of its MPI_COMM_WORLD */
#define ENV_PARENT_PORT "BELAY_PARENT_PORT"
#define SPAWN_PROGRAM "belay-spawn"

/* Its place in its MPI_COMM_WORLD, under MPICH's names. */
#define ENV_WORLD_RANK "PMI_RANK"
#define ENV_WORLD_SIZE "PMI_SIZE"
#define ENV_UNIVERSE "OMPI_UNIVERSE_SIZE"

/* Descriptors that lead to ckptd. They are not saved: a restart supplies new ones, under the same numbers. */
enum stream {
    STREAM_STDIN,
    STREAM_STDOUT,
    STREAM_STDERR,
    STREAM_PMI,
    STREAM_COUNT,
};

#define SOCKET_ADDRESS_MAX 108

/* The status of a rank that Belay itself could not start or restore. */
#define EXIT_NOT_STARTED 125
