/* A parallel HDF5 program that writes, and reads back, datasets of several layouts.
 *
 *     mpi_hdf5 FILE
 */
#include "tests/programs/check.h"

#include <hdf5/openmpi/hdf5.h>
#include <mpi.h>

#define EDGE 96

static int rank, size;

/* The rank's part of a cube: every size-th pair of columns, or a slab that is empty on rank 1. */
static void select_part(hid_t space, bool is_cyclic)
{
    hsize_t share = EDGE / (hsize_t)size, me = (hsize_t)rank;
    if (is_cyclic)
        CHECK(H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){0, 0, 2 * me},
                                  (hsize_t[]){1, 1, 2 * (hsize_t)size}, (hsize_t[]){EDGE, EDGE, share / 2},
                                  (hsize_t[]){1, 1, 2}) >= 0);
    else if (rank == 1)
        CHECK(H5Sselect_none(space) >= 0);
    else
        CHECK(H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){1, share * me, 2}, NULL,
                                  (hsize_t[]){EDGE - 2, share, EDGE - 4}, NULL) >= 0);
}

static void write_and_read(hid_t file, const char *name, hid_t layout, bool is_cyclic)
{
    hid_t space = H5Screate_simple(3, (hsize_t[]){EDGE, EDGE, EDGE}, NULL), how = H5Pcreate(H5P_DATASET_XFER);
    CHECK(H5Pset_fill_value(layout, H5T_NATIVE_DOUBLE, &(double){-1}) >= 0);
    hid_t set = H5Dcreate2(file, name, H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, layout, H5P_DEFAULT);
    CHECK(set >= 0 && H5Pset_dxpl_mpio(how, H5FD_MPIO_COLLECTIVE) >= 0);
    select_part(space, is_cyclic);
    size_t count = (size_t)EDGE * EDGE * EDGE;
    double *out = allocate(count * sizeof(double)), *in = allocate(count * sizeof(double));
    for (size_t i = 0; i < count; i++)
        out[i] = (double)i + 1 + rank / 16.0;
    /* Memory has the file's shape, so it is scattered too. */
    CHECK(H5Dwrite(set, H5T_NATIVE_DOUBLE, space, space, how, out) >= 0);
    CHECK(H5Dread(set, H5T_NATIVE_DOUBLE, space, space, how, in) >= 0);
    hssize_t matches = 0;
    for (size_t i = 0; i < count; i++)
        matches += in[i] == out[i];
    CHECK_EQUAL(matches, H5Sget_select_npoints(space));
    CHECK(H5Dclose(set) >= 0 && H5Sclose(space) >= 0 && H5Pclose(how) >= 0);
    free(out), free(in);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), layout = H5Pcreate(H5P_DATASET_CREATE);
    CHECK(argc == 2 && H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL) >= 0);
    CHECK(H5Pset_coll_metadata_write(access, true) >= 0);
    hid_t file = H5Fcreate(argv[1], H5F_ACC_TRUNC, H5P_DEFAULT, access);
    write_and_read(file, "cyclic", layout, true);
    write_and_read(file, "slabs", layout, false);
    CHECK(H5Pset_chunk(layout, 3, (hsize_t[]){20, 30, 40}) >= 0);
    write_and_read(file, "cyclic in chunks", layout, true);
    write_and_read(file, "slabs in chunks", layout, false);
    CHECK(H5Pset_deflate(layout, 1) >= 0);
    write_and_read(file, "slabs, compressed", layout, false);
    CHECK(H5Fclose(file) >= 0);
    say("passed");
    return MPI_Finalize();
}
