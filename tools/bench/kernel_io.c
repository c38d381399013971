/* Collective writes and reads of one file, which stays in the page cache and is overwritten in place. */
#include "tools/bench/kernel.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EDGE 256 /* the file is a cube of floats */
#define FILE_BYTES (EDGE * EDGE * EDGE * 4)
#define WARM_UP_SECONDS 0.1
#define PLAIN_BLOCK (1 << 20)

static MPI_File file;
static int fd;

static void check(int is_right, const char *what)
{
    if (!is_right) {
        fprintf(stderr, "belay-bench-mpi: %s\n", what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void write_all(int bytes, int count)
{
    for (int i = 0; i < count; i++)
        check(MPI_File_write_at_all(file, 0, memory[0], bytes / 4, MPI_FLOAT, MPI_STATUS_IGNORE) ==
                  MPI_SUCCESS,
              "a write failed");
    MPI_Barrier(MPI_COMM_WORLD); /* rank 0 keeps the time, and may be done long before the others */
}

static void read_all(int bytes, int count)
{
    for (int i = 0; i < count; i++)
        check(MPI_File_read_at_all(file, 0, memory[1], bytes / 4, MPI_FLOAT, MPI_STATUS_IGNORE) ==
                  MPI_SUCCESS,
              "a read failed");
    MPI_Barrier(MPI_COMM_WORLD);
}

static void write_plainly(int bytes, int count)
{
    for (long at = 0; rank == 0 && at < (long)bytes * count; at += PLAIN_BLOCK)
        check(pwrite(fd, memory[0] + at % bytes, PLAIN_BLOCK, at % bytes) == PLAIN_BLOCK, "a write failed");
}

static void read_plainly(int bytes, int count)
{
    for (long at = 0; rank == 0 && at < (long)bytes * count; at += PLAIN_BLOCK)
        check(pread(fd, memory[1] + at % bytes, PLAIN_BLOCK, at % bytes) == PLAIN_BLOCK, "a read failed");
}

static MPI_Datatype interleaved(int piece, int total)
{
    MPI_Datatype type;
    MPI_Type_vector(total / size / piece, piece / 4, size * piece / 4, MPI_FLOAT, &type);
    return type;
}

/* Cut along the dimension that varies fastest, and with four ranks along the next too. */
static MPI_Datatype subarray(void)
{
    int sizes[] = {EDGE, EDGE, EDGE}, counts[] = {EDGE, EDGE / (size / 2), EDGE / 2};
    int starts[] = {0, rank / 2 * counts[1], rank % 2 * counts[2]};
    MPI_Datatype type;
    MPI_Type_create_subarray(3, sizes, counts, starts, MPI_ORDER_C, MPI_FLOAT, &type);
    return type;
}

static void measure_view(const char *name, MPI_Offset displacement, MPI_Datatype type)
{
    int bytes;
    char label[64];
    MPI_Type_size(type, &bytes);
    MPI_Type_commit(&type);
    MPI_File_set_view(file, displacement, MPI_FLOAT, type, "native", MPI_INFO_NULL);
    MPI_Type_free(&type);
    for (int i = 0; i < bytes / 4; i++)
        ((unsigned *)memory[0])[i] = (unsigned)(i * size + rank) * (unsigned)name[0];
    snprintf(label, sizeof(label), "write %s", name);
    report(label, bytes * size, measure(write_all, bytes, 3 * REPEAT_SECONDS));
    snprintf(label, sizeof(label), "read %s", name);
    /* A large shared cache takes a dozen passes to fill. */
    for (double start = MPI_Wtime(), spent = 0; spent < WARM_UP_SECONDS;) {
        read_all(bytes, 1);
        spent = MPI_Wtime() - start;
        MPI_Bcast(&spent, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    }
    report(label, bytes * size, measure(read_all, bytes, 3 * REPEAT_SECONDS));
    check(memcmp(memory[0], memory[1], (size_t)bytes) == 0, "it did not read what it had written");
}

void run_io(const char *directory)
{
    char path[4096];
    snprintf(path, sizeof(path), "%s/belay-bench-XXXXXX", directory);
    fd = rank == 0 ? mkstemp(path) : 0;
    check(fd >= 0, "cannot make a file in that directory");
    MPI_Bcast(path, sizeof(path), MPI_CHAR, 0, MPI_COMM_WORLD);
    int code =
        MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    check(code == MPI_SUCCESS, "cannot open the file");
    allocate(rank == 0 ? FILE_BYTES : (size_t)(FILE_BYTES / size), 16);
    report("write plain", FILE_BYTES, measure(write_plainly, FILE_BYTES, REPEAT_SECONDS));
    report("read plain", FILE_BYTES, measure(read_plainly, FILE_BYTES, REPEAT_SECONDS));
    /* Less of these, or a round would take minutes. */
    measure_view("64 B pieces", (MPI_Offset)rank * 64, interleaved(64, FILE_BYTES / 4));
    measure_view("4 KiB pieces", (MPI_Offset)rank * 4096, interleaved(4096, FILE_BYTES));
    measure_view("subarray", 0, subarray());
    measure_view("blocks", (MPI_Offset)rank * (FILE_BYTES / size),
                 interleaved(FILE_BYTES / size, FILE_BYTES));
    MPI_File_close(&file);
}
