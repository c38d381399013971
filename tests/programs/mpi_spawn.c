#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    MPI_Comm children;
    MPI_Init(&argc, &argv);
    int error = MPI_Comm_spawn("/bin/true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &children,
                               MPI_ERRCODES_IGNORE);
    printf("spawn returned %d\n", error);
    return MPI_Finalize();
}
