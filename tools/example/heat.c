/* Heat spreading over a plate, split into bands of rows: a plain MPI program that knows nothing of Belay. */
#include <mpi.h>

#include <stdio.h>

#define COLUMNS 4096
#define ROWS 16 /* of each rank, between a halo row above and one below */
#define STEPS 40000
#define REPORTS 16

static double plates[2][ROWS + 2][COLUMNS];

static void exchange_halos(double (*plate)[COLUMNS], int above, int below)
{
    MPI_Sendrecv(plate[1], COLUMNS, MPI_DOUBLE, above, 0, plate[ROWS + 1], COLUMNS, MPI_DOUBLE, below, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(plate[ROWS], COLUMNS, MPI_DOUBLE, below, 1, plate[0], COLUMNS, MPI_DOUBLE, above, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void diffuse(double (*from)[COLUMNS], double (*to)[COLUMNS])
{
    for (int row = 1; row <= ROWS; row++)
        for (int column = 1; column < COLUMNS - 1; column++)
            to[row][column] = 0.25 * (from[row - 1][column] + from[row + 1][column] + from[row][column - 1] +
                                      from[row][column + 1]);
}

static void report(double (*plate)[COLUMNS], int step, int rank)
{
    double own = 0, total;
    for (int row = 1; row <= ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            own += plate[row][column] * plate[row][column];
    MPI_Reduce(&own, &total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("step %5d  sum of squares %.17g\n", step, total);
}

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int row = 1; row <= ROWS; row++)
        for (int column = 1; column < COLUMNS - 1; column++)
            plates[0][row][column] = 1 + (rank * ROWS + row) * (column / 256 % 5);
    for (int step = 1; step <= STEPS; step++) {
        exchange_halos(plates[1 - step % 2], (rank + size - 1) % size, (rank + 1) % size);
        diffuse(plates[1 - step % 2], plates[step % 2]);
        if (step % (STEPS / REPORTS) == 0)
            report(plates[step % 2], step, rank);
    }
    return MPI_Finalize();
}
