/* Refusing an MPI that Belay does not serve, before it can run each rank as a job of one. */
#pragma once

/* If the program is linked against such an MPI, tells ckptd its name and ends the process. */
void mpi_check(void);
