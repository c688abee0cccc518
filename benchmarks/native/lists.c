/* Moves scattered blocks between two processes' own memory, and prints the GB/s.
 *
 * Usage: lists put|get COUNT LENGTH list|each [NAMESPACE NAMESPACE]
 * ON names the header that has the library. The target is driven throughout. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static struct {
    pthread_barrier_t barrier;
    atomic_bool is_over;
    /* What the target tells the initiator, in the library's own form. */
    size_t address_length;
    char address[1 << 14], key[1 << 14];
    uint64_t last_round;
} *shared;

static bool is_put, is_list;
static size_t count, length;
/* Block `i` is at `local[i]` in the initiator's pool, and at `remote[i]` in the target's. */
static uint64_t *local, *remote;
static char *pool;

static _Noreturn void fail(const char *what, const char *why) {
    fprintf(stderr, "lists: %s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

static void meet(void) { pthread_barrier_wait(&shared->barrier); }

/* Calls `meet` once the initiator can connect, and returns when `is_over`. */
static void be_target(void);
static void connect_to_target(void);
/* Returns once every block is in place. */
static void transfer(void);

#include ON

static uint64_t *shuffled(void) {
    uint64_t *places = calloc(count, sizeof *places);
    for (size_t i = 0; i < count; i++) {
        size_t other = (size_t)random() % (i + 1);
        places[i] = places[other];
        places[other] = i * length;
    }
    return places;
}

/* Writes or checks the first and last word of each block. */
static void stamp(const uint64_t *places, uint64_t round, bool checks) {
    for (size_t i = 0; i < count; i++) {
        uint64_t *block = (uint64_t *)(pool + places[i]), *last = block + length / 8 - 1;
        if (checks && (*block != i + round || *last != i + round)) fail("a block", "it is wrong");
        *block = *last = i + round;
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void settle(int cpu, const char *namespace) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) fail("a CPU", "it needs 0 and 1");
    /* UCX finds interfaces in /sys, so that has to be the namespace's own. */
    if (namespace && (setns(open(namespace, O_RDONLY), CLONE_NEWNET) || unshare(CLONE_NEWNS) ||
                      mount("sysfs", "/sys", "sysfs", 0, NULL))) {
        fail(namespace, "cannot enter it");
    }
    pool = aligned_alloc(4096, count * length);
    if (pool == NULL) fail("the pool", "out of memory");
    memset(pool, 1, count * length);
}

static void be_initiator(void) {
    double spent = 0;
    uint64_t round = 0;
    meet();
    connect_to_target();
    transfer();
    for (; spent < 0.5; round++) {
        stamp(local, round + 1, false);
        double start = now();
        transfer();
        spent += now() - start;
        if (!is_put) stamp(local, 0, true);
    }
    shared->last_round = round;
    printf("%.4f\n", (double)(round * count * length) / spent * 1e-9);
    shared->is_over = true;
}

int main(int argc, char **argv) {
    if (argc != 5 && argc != 7) fail("usage", "put|get COUNT LENGTH list|each [NAMESPACE NAMESPACE]");
    is_put = strcmp(argv[1], "put") == 0, is_list = strcmp(argv[4], "list") == 0;
    count = strtoul(argv[2], NULL, 10), length = strtoul(argv[3], NULL, 10);
    local = shuffled(), remote = shuffled();
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t across_processes;
    pthread_barrierattr_init(&across_processes);
    pthread_barrierattr_setpshared(&across_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &across_processes, 2);

    int is_target = fork() == 0, status;
    settle(is_target, argc == 7 ? argv[5 + is_target] : NULL);
    if (is_target) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        stamp(remote, 0, false);
        be_target();
        if (is_put) stamp(remote, shared->last_round, true);
        _exit(EXIT_SUCCESS);
    }
    be_initiator();
    fflush(stdout);
    _exit(wait(&status) > 0 && status == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}
