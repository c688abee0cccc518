/* collectives.c on MPI, whose default error handler aborts the job. */
#include <mpi.h>

static void join(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}

static void leave(void) { MPI_Finalize(); }

#define CALL(blocking, nonblocking, ...)                      \
    if (blocks) {                                             \
        blocking(__VA_ARGS__ MPI_COMM_WORLD);                 \
    } else {                                                  \
        nonblocking(__VA_ARGS__ MPI_COMM_WORLD, &request);    \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                \
    }                                                         \
    break

static void run(enum kind kind, const float *in, float *out, size_t count) {
    MPI_Request request;
    MPI_Datatype type = MPI_FLOAT;
    int n = (int)count;
    switch (kind) {
    case ALL_REDUCE: CALL(MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, out, n, type, MPI_SUM, );
    case ALL_REDUCE_INTO: CALL(MPI_Allreduce, MPI_Iallreduce, in, out, n, type, MPI_SUM, );
    case REDUCE: CALL(MPI_Reduce, MPI_Ireduce, in, out, n, type, MPI_SUM, ROOT, );
    case REDUCE_SCATTER:
        CALL(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in, out, n, type, MPI_SUM, );
    case BROADCAST: CALL(MPI_Bcast, MPI_Ibcast, out, n, type, ROOT, );
    case GATHER: CALL(MPI_Gather, MPI_Igather, in, n, type, out, n, type, ROOT, );
    case SCATTER: CALL(MPI_Scatter, MPI_Iscatter, in, n, type, out, n, type, ROOT, );
    case ALL_GATHER: CALL(MPI_Allgather, MPI_Iallgather, in, n, type, out, n, type, );
    case ALL_TO_ALL: CALL(MPI_Alltoall, MPI_Ialltoall, in, n, type, out, n, type, );
    default: CALL(MPI_Barrier, MPI_Ibarrier, );
    }
}

static double greatest(double own) {
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return own;
}
