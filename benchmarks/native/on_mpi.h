/* library.h on MPI, whose default error handler aborts the job. */
#include <mpi.h>

static MPI_Request requests[GROUPS][MOST_IN_GROUP];
static int posted[GROUPS];

static void join(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}

static void leave(void) { MPI_Finalize(); }

static void post_send(int group, int peer, int tag, const void *data, size_t length) {
    MPI_Isend(data, (int)length, MPI_BYTE, peer, tag, MPI_COMM_WORLD,
              &requests[group][posted[group]++]);
}

static void post_receive(int group, int peer, int tag, void *room, size_t length) {
    MPI_Irecv(room, (int)length, MPI_BYTE, peer, tag, MPI_COMM_WORLD,
              &requests[group][posted[group]++]);
}

static void complete(int group) {
    /* Not a constant, or gcc takes MPICH's sentinel for an array that is too short. */
    MPI_Status *volatile no_statuses = MPI_STATUSES_IGNORE;
    MPI_Waitall(posted[group], requests[group], no_statuses);
    posted[group] = 0;
}

static void send_now(int peer, int tag, const void *data, size_t length) {
    MPI_Send(data, (int)length, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
}

static void receive_now(int peer, int tag, void *room, size_t length) {
    MPI_Recv(room, (int)length, MPI_BYTE, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void set_handler(void) { fail("MPI", "it has no active messages"); }

static void post_active(int group, int peer, const void *data, size_t length) {
    (void)group, (void)peer, (void)data, (void)length;
    set_handler();
}

static void await_handled(long total) {
    if (handled < total) set_handler();
}
