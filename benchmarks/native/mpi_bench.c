/* Times tagged messages between two pinned MPI ranks.
 *
 * Usage: mpi_bench ping-pong|stream SIZE SECONDS CPU0 CPU1
 * Prints "messages=N seconds=S". A round trip counts as two messages.
 * MPI's default error handler aborts the job, so its return values are not checked. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { TIMING_RANK = 0, OTHER_RANK = 1 };
enum { DATA_TAG = 1, CREDIT_TAG = 2 };

/* The window is refilled by halves, so that it never drains. */
enum { WINDOW = 64, HALF_WINDOW = WINDOW / 2 };

/* The ranks agree on a count for each burst, which keeps the clock out of the timed loops. */
static const double BURST_SECONDS = 0.025;
static const double WARM_UP_SECONDS = 0.1;

struct bench {
    int rank;
    int size;
    char *outgoing;
    char *incoming;
    /* Moves `messages` messages, a multiple of WINDOW. */
    void (*exchange)(const struct bench *, long messages);
};

static void fail(const char *what) {
    perror(what);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

static void pin_to(int cpu) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) fail("cannot pin the rank");
}

static char *warm_buffer(int size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t length = ((size_t)size / page + 1) * page;
    char *buffer = aligned_alloc(page, length);
    if (buffer == NULL) fail("cannot allocate a buffer");
    return memset(buffer, 0x5a, length);
}

static void ping_pong(const struct bench *b, long messages) {
    int peer = 1 - b->rank;
    for (long i = 0; i < messages; i++) {
        if (i % 2 == b->rank) {
            MPI_Send(b->outgoing, b->size, MPI_BYTE, peer, DATA_TAG, MPI_COMM_WORLD);
        } else {
            MPI_Recv(b->incoming, b->size, MPI_BYTE, peer, DATA_TAG, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        }
    }
}

/* The credit holds the sender back until the receives are posted. Otherwise eager sends outrun
 * them, and the test times MPI's slower path for unexpected messages. */
static void post_receives(const struct bench *b, MPI_Request *requests) {
    for (int i = 0; i < HALF_WINDOW; i++) {
        MPI_Irecv(b->incoming, b->size, MPI_BYTE, OTHER_RANK, DATA_TAG, MPI_COMM_WORLD,
                  &requests[i]);
    }
    MPI_Send(NULL, 0, MPI_BYTE, OTHER_RANK, CREDIT_TAG, MPI_COMM_WORLD);
}

static void post_sends(const struct bench *b, MPI_Request *requests) {
    MPI_Recv(NULL, 0, MPI_BYTE, TIMING_RANK, CREDIT_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < HALF_WINDOW; i++) {
        MPI_Isend(b->outgoing, b->size, MPI_BYTE, TIMING_RANK, DATA_TAG, MPI_COMM_WORLD,
                  &requests[i]);
    }
}

static void complete(MPI_Request *requests) {
    /* Not a constant, or gcc takes MPICH's sentinel for an array that is too short. */
    MPI_Status *volatile no_statuses = MPI_STATUSES_IGNORE;
    MPI_Waitall(HALF_WINDOW, requests, no_statuses);
}

/* The timing rank receives, so a message counts only once it has arrived. */
static void stream(const struct bench *b, long messages) {
    MPI_Request halves[2][HALF_WINDOW];
    for (long i = 0; i < messages / HALF_WINDOW; i++) {
        MPI_Request *half = halves[i % 2];
        if (i >= 2) complete(half);
        if (b->rank == TIMING_RANK) {
            post_receives(b, half);
        } else {
            post_sends(b, half);
        }
    }
    complete(halves[0]);
    complete(halves[1]);
}

/* Both ranks get the timing rank's figure, so they make the same decisions. */
static double time_burst(const struct bench *b, long messages) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    b->exchange(b, messages);
    double seconds = MPI_Wtime() - start;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, TIMING_RANK, MPI_COMM_WORLD);
    return seconds;
}

/* Returns the number of messages that takes at least BURST_SECONDS once warm. */
static long warm_up(const struct bench *b) {
    long burst = WINDOW;
    time_burst(b, burst); /* May include connecting, which says nothing about speed. */
    for (double total = 0;;) {
        double seconds = time_burst(b, burst);
        total += seconds;
        if (seconds < BURST_SECONDS) {
            burst *= 2;
        } else if (total >= WARM_UP_SECONDS) {
            return burst;
        }
    }
}

static void measure(const struct bench *b, double duration) {
    long burst = warm_up(b);
    long messages = 0;
    double seconds = 0;
    while (seconds < duration) {
        seconds += time_burst(b, burst);
        messages += burst;
    }
    if (b->rank == TIMING_RANK) printf("messages=%ld seconds=%.9f\n", messages, seconds);
}

int main(int argc, char **argv) {
    if (argc != 6 || (strcmp(argv[1], "ping-pong") != 0 && strcmp(argv[1], "stream") != 0)) {
        fprintf(stderr, "usage: %s ping-pong|stream SIZE SECONDS CPU0 CPU1\n", argv[0]);
        return EXIT_FAILURE;
    }
    /* Launchers give each rank its own process group. One that outlived a killed launcher would
     * spin through every later measurement. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);

    MPI_Init(&argc, &argv);
    struct bench b = {
        .size = atoi(argv[2]),
        .exchange = strcmp(argv[1], "stream") == 0 ? stream : ping_pong,
    };
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_rank(MPI_COMM_WORLD, &b.rank);
    if (ranks != 2) {
        fprintf(stderr, "%s needs two ranks, not %d\n", argv[0], ranks);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }

    pin_to(atoi(argv[4 + b.rank]));
    b.outgoing = warm_buffer(b.size);
    b.incoming = warm_buffer(b.size);
    measure(&b, atof(argv[3]));

    MPI_Finalize();
    free(b.outgoing);
    free(b.incoming);
    return EXIT_SUCCESS;
}
