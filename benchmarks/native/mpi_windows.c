/* Times MPI's sends and one-sided calls between two ranks, which it pins to CPUs 0 and 1.
 *
 * Usage: mpi_windows ROW...
 * A row is CALL-BYTES, and it prints each with its microseconds. A send's is half a round trip. Every other
 * call goes to a window over the program's own memory, and is flushed. Its target waits in a barrier,
 * or after "idle-" computes without calling MPI. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BYTES = 4 << 20, BATCH = 16 };
enum call { SEND, PUT, GET, ACCUMULATE, FETCH, CALLS };
static const char *const NAMES[CALLS] = {"send", "put", "get", "accumulate", "fetch"};
static const double WARM_UP_SECONDS = 0.01, SECONDS = 0.1;

static int rank;
static MPI_Win window;
static long *local, *exposed;

static void require(int condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "mpi_windows: %s\n", what);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

/* The first word tells rank 1 whether to go on. Returns the number of journeys. */
static long ping_pong(int words, double end) {
    long trips = 0;
    do {
        if (rank == 0) {
            local[0] = ++trips % BATCH != 0 || MPI_Wtime() < end;
            MPI_Send(local, words, MPI_LONG, 1, 0, MPI_COMM_WORLD);
        }
        MPI_Recv(local, words, MPI_LONG, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(local, words, MPI_LONG, 0, 0, MPI_COMM_WORLD);
    } while (local[0]);
    return 2 * trips;
}

static long access_until(enum call call, int words, double end) {
    long count = 0, old;
    do {
        count++;
        if (call == PUT) {
            local[words - 1] = count;
            MPI_Put(local, words, MPI_LONG, 1, 0, words, MPI_LONG, window);
        } else if (call == GET) {
            local[words - 1] = -1;
            MPI_Get(local, words, MPI_LONG, 1, 0, words, MPI_LONG, window);
        } else if (call == ACCUMULATE) {
            MPI_Accumulate(local, words, MPI_LONG, 1, 0, words, MPI_LONG, MPI_SUM, window);
        } else {
            MPI_Fetch_and_op(local, &old, MPI_LONG, 1, 0, MPI_SUM, window);
        }
        MPI_Win_flush(1, window);
        require(call != GET || local[words - 1] == 0, "a get read the wrong bytes");
    } while (count % BATCH != 0 || MPI_Wtime() < end);
    return count;
}

/* Returns the seconds for each, on rank 0. */
static double run(enum call call, int words, int is_idle, double seconds) {
    for (int i = 0; i < words; i++) local[i] = 1, exposed[i] = 0;
    MPI_Win_sync(window);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    long count = 0;
    if (call == SEND)
        count = ping_pong(words, start + seconds);
    else if (rank == 0)
        count = access_until(call, words, start + seconds);
    else if (is_idle)
        while (MPI_Wtime() < start + 1.5 * seconds) continue;
    double each = (MPI_Wtime() - start) / (double)count;
    MPI_Bcast(&count, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    MPI_Win_sync(window);
    if (rank == 1 && call != SEND && call != GET)
        require(exposed[words - 1] == count, "the target did not get every access");
    return each;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(rank, &cpus);
    require(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "it needs CPUs 0 and 1");
    local = aligned_alloc(4096, MOST_BYTES);
    exposed = aligned_alloc(4096, MOST_BYTES);
    MPI_Win_create(exposed, MOST_BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int at = 1; at < argc; at++) {
        int is_idle = strncmp(argv[at], "idle-", 5) == 0, bytes = 0;
        char name[16] = "";
        sscanf(argv[at] + 5 * is_idle, "%15[a-z]-%d", name, &bytes);
        enum call call = SEND;
        while (call < CALLS && strcmp(name, NAMES[call]) != 0) call++;
        require(call < CALLS && bytes >= 8 && bytes <= MOST_BYTES, "give rows such as put-8");
        run(call, bytes / 8, 0, WARM_UP_SECONDS);
        double each = run(call, bytes / 8, is_idle, SECONDS);
        if (rank == 0) printf("%s %.3f\n", argv[at], each * 1e6);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    MPI_Finalize();
}
