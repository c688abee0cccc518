/* Times MPI's barriers, as cli/examples/barriers.rs does Selvedge's.
 *
 * Usage: mpi_barriers UNTIMED TIMED
 * MPI's default error handler aborts the job, so its return values are not checked. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

static void pass(long count) {
    for (long i = 0; i < count; i++) MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s UNTIMED TIMED\n", argv[0]);
        return EXIT_FAILURE;
    }
    /* A rank that outlived a killed launcher would spin through every later measurement. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);

    MPI_Init(&argc, &argv);
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long timed = atol(argv[2]);
    pass(atol(argv[1]));
    double start = MPI_Wtime();
    pass(timed);
    double seconds = MPI_Wtime() - start;
    if (rank == 0) printf("ranks=%d\nmessages=%ld seconds=%.9f\n", ranks, timed, seconds);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
