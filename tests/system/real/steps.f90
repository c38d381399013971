! OpenMP threads, and units whose buffers hold output at any checkpoint. It waits halfway for the file "go".
program steps
    use mpi
    implicit none
    integer :: error, rank, step, i
    integer(8) :: part, total = 1
    logical :: may_go
    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    if (rank == 0) open (10, file='text', status='replace', action='write')
    if (rank == 0) open (11, file='binary', status='replace', form='unformatted')
    do step = 1, 3000
        part = rank
        !$omp parallel do reduction(+:part)
        do i = 1, 1000
            part = part + mod(total*i, 9973_8)
        end do
        call MPI_Allreduce(part, total, 1, MPI_INTEGER8, MPI_SUM, MPI_COMM_WORLD, error)
        if (rank /= 0) cycle
        write (10, *) step, total
        write (11) step, total
        if (step /= 1500) cycle
        print '(a)', 'halfway'
        flush (6)
        do
            inquire (file='go', exist=may_go)
            if (may_go) exit
        end do
    end do
    call MPI_Finalize(error)
end program
