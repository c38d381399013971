/* What an MPI program may do, a scenario at a time, on three ranks. */
#include "tests/programs/check.h"

#include <mpi.h>

#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define WORLD MPI_COMM_WORLD

static int rank, size, left, right;
static const int lengths[] = {0, 8, 5000, 20000, 3 << 20};
static char out[3 << 20], in[3 << 20];

static int count_of(const MPI_Status *status, MPI_Datatype type)
{
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

/* The sender overwrites its buffer as soon as it may. */
static void send_modes(void)
{
    int (*blocking[])(const void *, int, MPI_Datatype, int, int, MPI_Comm) = {MPI_Send, MPI_Ssend, MPI_Bsend,
                                                                              MPI_Rsend};
    int (*starting[])(const void *, int, MPI_Datatype, int, int, MPI_Comm,
                      MPI_Request *) = {MPI_Isend,     MPI_Issend,     MPI_Ibsend,     MPI_Irsend,
                                        MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
    static char attached[16 << 20];
    MPI_Buffer_attach(attached, sizeof(attached));
    for (int mode = 0; mode < 12; mode++) {
        for (size_t i = 0; i < LENGTH(lengths); i++) {
            MPI_Request receiving, sending = MPI_REQUEST_NULL;
            MPI_Status status;
            MPI_Recv_init(in, sizeof(in), MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &receiving);
            if (mode >= 8)
                starting[mode - 4](out, lengths[i], MPI_CHAR, right, mode, WORLD, &sending);
            for (int repeat = 0; repeat < 2; repeat++) {
                MPI_Start(&receiving);
                MPI_Barrier(WORLD);
                fill(out, (size_t)lengths[i], (uint64_t)rank + (uint64_t)repeat);
                if (mode < 4)
                    blocking[mode](out, lengths[i], MPI_CHAR, right, mode, WORLD);
                else if (mode < 8)
                    starting[mode - 4](out, lengths[i], MPI_CHAR, right, mode, WORLD, &sending);
                else
                    MPI_Start(&sending);
                MPI_Wait(&sending, MPI_STATUS_IGNORE);
                memset(out, 0, (size_t)lengths[i]);
                MPI_Wait(&receiving, &status);
                CHECK(status.MPI_SOURCE == left && status.MPI_TAG == mode &&
                      count_of(&status, MPI_CHAR) == lengths[i]);
                CHECK(is_filled(in, (size_t)lengths[i], (uint64_t)left + (uint64_t)repeat));
            }
            MPI_Request_free(&receiving);
            if (mode >= 8)
                MPI_Request_free(&sending);
        }
    }
}

/* Elements of 13 bytes straddle every boundary between pieces of a stream. */
static void derived_datatypes(void)
{
    struct element {
        double weight;
        char mark;
        int number;
    };
    MPI_Datatype type;
    MPI_Type_create_struct(3, (int[]){1, 1, 1},
                           (MPI_Aint[]){offsetof(struct element, weight), offsetof(struct element, mark),
                                        offsetof(struct element, number)},
                           (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR, MPI_INT}, &type);
    MPI_Type_commit(&type);
    struct element *sent = (struct element *)out, *received = (struct element *)in;
    for (int count = 1; count < 150000; count = count * 5 + 2) {
        for (int i = 0; i < count; i++)
            sent[i] = (struct element){i * 0.1 + rank, (char)i, i + count};
        memset(in, 0, sizeof(in));
        MPI_Datatype doomed;
        MPI_Type_dup(type, &doomed);
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Irecv(in, count + 1, doomed, left, 0, WORLD, &requests[0]);
        MPI_Isend(out, count, doomed, right, 0, WORLD, &requests[1]);
        MPI_Type_free(&doomed);
        MPI_Waitall(2, requests, statuses);
        CHECK_EQUAL(count_of(&statuses[0], type), count);
        for (int i = 0; i < count; i++)
            CHECK(received[i].weight == i * 0.1 + left && received[i].mark == (char)i &&
                  received[i].number == i + count);
        CHECK_EQUAL(received[count].number, 0);
    }
}

static void matched_probe_and_cancel(void)
{
    for (size_t i = 0; i < LENGTH(lengths); i++) {
        MPI_Request requests[2];
        MPI_Message message;
        MPI_Status status;
        int flag;
        MPI_Issend(fill(out, (size_t)lengths[i], i), lengths[i], MPI_CHAR, right, 4, WORLD, &requests[0]);
        MPI_Mprobe(MPI_ANY_SOURCE, 4, WORLD, &message, &status);
        CHECK(status.MPI_SOURCE == left && count_of(&status, MPI_CHAR) == lengths[i]);
        MPI_Irecv(in, sizeof(in), MPI_CHAR, left, 4, WORLD, &requests[1]);
        MPI_Cancel(&requests[1]);
        MPI_Wait(&requests[1], &status);
        MPI_Test_cancelled(&status, &flag);
        CHECK(flag);
        MPI_Barrier(WORLD);
        MPI_Imrecv(in, sizeof(in), MPI_CHAR, &message, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(is_filled(in, (size_t)lengths[i], i));
    }
}

static void truncation_is_an_error(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (size_t i = 1; i < LENGTH(lengths); i++) {
        MPI_Request requests[2], sending;
        MPI_Status statuses[2];
        MPI_Isend(out, lengths[i], MPI_CHAR, right, 0, WORLD, &sending);
        /* The first never finishes, and the error must not wait for it. */
        MPI_Irecv(in, 1, MPI_CHAR, left, 1, WORLD, &requests[0]);
        MPI_Irecv(in, lengths[i] - 1, MPI_CHAR, left, 0, WORLD, &requests[1]);
        CHECK_EQUAL(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
        CHECK(statuses[0].MPI_ERROR == MPI_ERR_PENDING && statuses[1].MPI_ERROR == MPI_ERR_TRUNCATE);
        MPI_Cancel(&requests[0]);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        CHECK_EQUAL(MPI_Wait(&sending, MPI_STATUS_IGNORE), MPI_SUCCESS);
    }
}

static void communicators(void)
{
    MPI_Comm reversed, half, between;
    int value;
    MPI_Status status;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    MPI_Sendrecv(&rank, 1, MPI_INT, size - 1 - right, 0, &value, 1, MPI_INT, MPI_ANY_SOURCE, 0, reversed,
                 &status);
    CHECK(value == left && status.MPI_SOURCE == size - 1 - left);
    MPI_Comm_split(WORLD, rank == 0, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank == 0, 7, &between);
    MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, between);
    CHECK_EQUAL(value, rank == 0 ? size * (size - 1) / 2 : 0);
}

static void one_sided(void)
{
    MPI_Win window;
    long *words, one = 1, old;
    MPI_Win_allocate(MIB, sizeof(long), MPI_INFO_NULL, WORLD, &words, &window);
    fill(words, MIB, (uint64_t)rank);
    words[MIB / 16] = 0;
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(0, window);
    MPI_Get(in, MIB / 2, MPI_CHAR, right, 0, MIB / 2, MPI_CHAR, window);
    for (int i = 0; i < 100; i++) {
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, MIB / 16, MPI_SUM, window);
        MPI_Win_flush(0, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(WORLD);
    CHECK(is_filled(in, MIB / 2, (uint64_t)right) && (rank != 0 || words[MIB / 16] == 100L * size));
    MPI_Win_free(&window);

    MPI_Comm node;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Win_allocate_shared(64, 1, MPI_INFO_NULL, node, &words, &window);
    CHECK(is_filled(fill(words, 64, 1), 64, 1));
    MPI_Win_free(&window);
}

static void dynamic_window_reaches_only_what_is_attached(void)
{
    static long words[3] = {1, 2, 3};
    MPI_Win window;
    MPI_Aint own, theirs;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_attach(window, &words[1], sizeof(long));
    MPI_Get_address(words, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, left, 0, &theirs, 1, MPI_AINT, right, 0, WORLD, MPI_STATUS_IGNORE);
    for (long is_attached = 1; is_attached >= 0; is_attached--) {
        for (long i = 0; i < 3 * 2 * 3; i++) {
            long values[2] = {8 + is_attached, 8 + is_attached}, first = i % 3, how = i / 6;
            int count = 1 + (int)(i / 3 % 2);
            MPI_Aint at = theirs + first * (MPI_Aint)sizeof(long);
            MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window);
            int started = how == 0   ? MPI_Get(values, count, MPI_LONG, right, at, count, MPI_LONG, window)
                          : how == 1 ? MPI_Put(values, count, MPI_LONG, right, at, count, MPI_LONG, window)
                                     : MPI_Accumulate(values, count, MPI_LONG, right, at, count, MPI_LONG,
                                                      MPI_SUM, window);
            int ended = MPI_Win_unlock(right, window);
            CHECK_EQUAL(started == MPI_SUCCESS && ended == MPI_SUCCESS,
                        is_attached && first == 1 && count == 1);
        }
        MPI_Barrier(WORLD);
        CHECK(words[0] == 1 && words[1] == 18 && words[2] == 3);
        CHECK_EQUAL(MPI_Win_detach(window, &words[1]) == MPI_SUCCESS, is_attached);
        MPI_Barrier(WORLD);
    }
    MPI_Win_free(&window);
}

static void forked_child_has_its_own_alloc_mem(void)
{
    unsigned char *memory;
    int go[2], status;
    MPI_Alloc_mem(4 * MIB, MPI_INFO_NULL, &memory);
    CHECK_EQUAL(pipe(go), 0);
    fill(memory, 4 * MIB, 1);
    pid_t child = fork();
    if (child == 0)
        _exit(read(go[0], &status, 1) == 1 && is_filled(memory, 4 * MIB, 1) && fill(memory, 4 * MIB, 3) ? 0
                                                                                                        : 1);
    fill(memory, 4 * MIB, 2);
    CHECK(write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    MPI_Sendrecv(memory, MIB, MPI_CHAR, right, 0, in, MIB, MPI_CHAR, left, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(is_filled(memory, 4 * MIB, 2) && is_filled(in, MIB, 2));
    MPI_Free_mem(memory);
}

static void file_io(void)
{
    MPI_File file;
    MPI_Datatype stripe;
    MPI_Type_vector(256, 1000, 1000 * size, MPI_CHAR, &stripe);
    MPI_Type_commit(&stripe);
    CHECK_EQUAL(MPI_File_open(WORLD, "striped", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file),
                MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_File_set_view(file, rank * 1000L, MPI_CHAR, stripe, "native", MPI_INFO_NULL);
    MPI_File_write_all(file, fill(out, 256000, (uint64_t)rank), 256000, MPI_CHAR, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_File_set_view(file, right * 1000L, MPI_CHAR, stripe, "native", MPI_INFO_NULL);
    MPI_Request request;
    MPI_File_iread(file, in, 256000, MPI_CHAR, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(is_filled(in, 256000, (uint64_t)right));
    MPI_File_close(&file);
}

/* A transport that remembered the pages behind an address would send the old ones. */
static void buffers_remapped(void)
{
    size_t length = 2 * MIB;
    char *address = NULL;
    for (uint64_t round = 0; round < 30; round++) {
        /* The address is a hint: a progress thread may have mapped something there meanwhile. */
        int flags = MAP_ANONYMOUS | (round % 2 ? MAP_SHARED : MAP_PRIVATE);
        address = mmap(address, 2 * length, PROT_READ | PROT_WRITE, flags, -1, 0);
        CHECK(address != MAP_FAILED);
        MPI_Sendrecv(fill(address, length, round + (uint64_t)rank), (int)length, MPI_CHAR, right, 0,
                     address + length, (int)length, MPI_CHAR, left, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(is_filled(address + length, length, round + (uint64_t)left));
        CHECK_EQUAL(munmap(address, 2 * length), 0);
    }
}

/* Until the file "stop" exists. */
static void forks_and_runs_commands(void)
{
    for (int round = 0, stop = 0; !stop; round++) {
        MPI_Request requests[2];
        MPI_Irecv(in, MIB, MPI_CHAR, left, 0, WORLD, &requests[0]);
        MPI_Isend(fill(out, MIB, (uint64_t)round), MIB, MPI_CHAR, right, 0, WORLD, &requests[1]);
        pid_t child = fork();
        if (child == 0)
            _exit(is_filled(memset(in, 0, MIB), 0, 0) && is_filled(out, MIB, (uint64_t)round) ? 7 : 1);
        int status;
        CHECK_EQUAL(wait(&status), child);
        CHECK_EQUAL(WEXITSTATUS(status), 7);
        status = system("exit 5"); /* NOLINT(cert-env33-c) */
        CHECK_EQUAL(WEXITSTATUS(status), 5);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(is_filled(in, MIB, (uint64_t)round));
        usleep(3000);
        if (rank == 0)
            say("stepped");
        stop = file_exists("stop");
        MPI_Bcast(&stop, 1, MPI_INT, 0, WORLD);
    }
}

static void *converse(void *argument)
{
    MPI_Comm comm = *(MPI_Comm *)argument;
    char *sent = allocate(20000), *received = allocate(20000);
    for (uint64_t round = 0, stop = 0; !stop; round++) {
        int length = lengths[round % 4];
        MPI_Request requests[2];
        MPI_Irecv(received, length, MPI_CHAR, left, 0, comm, &requests[0]);
        MPI_Isend(fill(sent, (size_t)length, round), length, MPI_CHAR, right, 0, comm, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(is_filled(received, (size_t)length, round));
        if (rank == 0 && round % 64 == 0)
            say("stepped");
        stop = round > 200 && file_exists("stop");
        MPI_Bcast(&stop, 1, MPI_UINT64_T, 0, comm);
    }
    free(sent);
    free(received);
    return NULL;
}

/* Until the file "stop" exists. */
static void threads(void)
{
    pthread_t workers[3];
    MPI_Comm comms[3];
    for (size_t i = 0; i < LENGTH(workers); i++) {
        MPI_Comm_dup(WORLD, &comms[i]);
        CHECK_EQUAL(pthread_create(&workers[i], NULL, converse, &comms[i]), 0);
    }
    for (size_t i = 0; i < LENGTH(workers); i++)
        pthread_join(workers[i], NULL);
}

/* The sender is in MPI_Finalize before the message is asked for. */
static void freed_send_outlives_its_sender(void)
{
    MPI_Datatype strided;
    MPI_Request request;
    MPI_Type_vector(MIB, 1, 2, MPI_CHAR, &strided);
    MPI_Type_commit(&strided);
    if (rank == 0) {
        MPI_Isend(memset(out, 5, sizeof(out)), 1, strided, 1, 0, WORLD, &request);
        MPI_Request_free(&request);
    } else if (rank == 1) {
        usleep(100000);
        MPI_Recv(in, MIB, MPI_CHAR, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(in[0] == 5 && in[MIB - 1] == 5);
    }
}

/* Rank 1 waits for a message that rank 0 sends once the file "stop" exists. */
static void waits(void)
{
    if (rank == 0)
        MPI_Send(out, 12, MPI_CHAR, 1, 43, WORLD);
    MPI_Barrier(WORLD);
    say("ready");
    if (rank == 0) {
        wait_for_file("stop");
        MPI_Send(out, 4, MPI_CHAR, 1, 42, WORLD);
    } else if (rank == 1) {
        MPI_Recv(in, 4, MPI_CHAR, 0, 42, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(in, 12, MPI_CHAR, 0, 43, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD);
}

static void finalizes_early(void)
{
    say("ready");
    if (rank != 1)
        wait_for_file("stop");
}

/* Copies stdin to stdout, a byte at a time, and pauses after each line until the file "stop" exists. */
static void echoes_stdin(void)
{
    for (char byte; read(STDIN_FILENO, &byte, 1) == 1;) {
        putchar(byte);
        if (byte == '\n')
            wait_for_file("stop");
    }
    MPI_Barrier(WORLD);
}

static void aborts(void)
{
    if (rank == 1)
        MPI_Abort(WORLD, 42);
    MPI_Barrier(WORLD);
}

static void crashes(void)
{
    if (rank == 2)
        raise(SIGSEGV);
    MPI_Barrier(WORLD);
}

static void exits_early(void)
{
    if (rank == 1)
        exit(0);
    MPI_Barrier(WORLD);
}

static void fails_after_finalize(void)
{
    MPI_Finalize();
    if (rank != 1)
        usleep(100000);
    say("wrote results");
    exit(rank == 1 ? 9 : 0);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        SCENARIO(send_modes),
        SCENARIO(derived_datatypes),
        SCENARIO(matched_probe_and_cancel),
        SCENARIO(truncation_is_an_error),
        SCENARIO(communicators),
        SCENARIO(one_sided),
        SCENARIO(file_io),
        SCENARIO(buffers_remapped),
        SCENARIO(forks_and_runs_commands),
        SCENARIO(threads),
        SCENARIO(dynamic_window_reaches_only_what_is_attached),
        SCENARIO(forked_child_has_its_own_alloc_mem),
        SCENARIO(freed_send_outlives_its_sender),
        SCENARIO(waits),
        SCENARIO(finalizes_early),
        SCENARIO(echoes_stdin),
        SCENARIO(aborts),
        SCENARIO(crashes),
        SCENARIO(exits_early),
        SCENARIO(fails_after_finalize),
    };
    const char *name = argv[argc > 1];
    int provided;
    MPI_Init_thread(&argc, &argv, strcmp(name, "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                    &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
    run_scenario(scenarios, LENGTH(scenarios), name);
    MPI_Finalize();
    say("passed");
    return 0;
}
