/* What two cores can do with no library between them.
 *
 *   cores hold CPU                       spins whenever the CPU has nothing else to do
 *   cores trip CPU0 CPU1                 times a cache line's journey from one to the other
 *   cores copy CPU0 CPU1 SIZE SECONDS    times messages of which each core copies half
 *
 * The last two print "messages=N seconds=S". */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { BATCHES = 8, TRIPS = 1000 };

static _Alignas(256) atomic_long line[32];
static size_t size;
static double duration;

struct side {
    int number, cpu;
    double (*work)(int number);
    /* Messages a second. */
    double rate;
};

static _Noreturn void fail(const char *what) {
    perror(what);
    exit(EXIT_FAILURE);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void pin_to(int cpu) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) fail("cannot pin the thread");
}

/* The best batch counts, since an interruption can only slow one. */
static double trip(int number) {
    double best = 0;
    for (long batch = 0, turn = number; batch < BATCHES; batch++) {
        double start = now();
        for (int i = 0; i < TRIPS; i++, turn += 2) {
            while (atomic_load_explicit(line, memory_order_acquire) != turn) {}
            atomic_store_explicit(line, turn + 1, memory_order_release);
        }
        double rate = 2 * TRIPS / (now() - start);
        best = rate > best ? rate : best;
    }
    return best;
}

static double copy(int number) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), half = (size + (size_t)number) / 2;
    size_t length = (half / page + 1) * page, burst = (1 << 20) / length + 1, count = 0;
    char *from = aligned_alloc(page, 2 * length);
    if (from == NULL) fail("cannot allocate a buffer");
    memset(from, 1, 2 * length);
    void *(*volatile unoptimized)(void *, const void *, size_t) = memcpy;
    atomic_fetch_add(line, 1);
    while (atomic_load(line) < 2) {}
    double start = now();
    for (; now() - start < duration; count += burst) {
        for (size_t i = 0; i < burst; i++) unoptimized(from + length, from, half);
    }
    return (double)count / (now() - start);
}

static void *run(void *argument) {
    struct side *side = argument;
    pin_to(side->cpu);
    side->rate = side->work(side->number);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc == 3 && strcmp(argv[1], "hold") == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pin_to(atoi(argv[2]));
        if (sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}) != 0) fail("SCHED_IDLE");
        /* Where each session is a scheduling group, the group would still get an equal share. */
        FILE *group = fopen("/proc/self/autogroup", "w");
        if (group != NULL && (fputs("19", group) < 0 || fclose(group) != 0)) fail("autogroup");
        for (;;) atomic_load_explicit(line, memory_order_relaxed);
    }
    double (*work)(int) = trip;
    if (argc == 6 && strcmp(argv[1], "copy") == 0) {
        work = copy, size = strtoull(argv[4], NULL, 10), duration = atof(argv[5]);
    } else if (argc != 4 || strcmp(argv[1], "trip") != 0) {
        fprintf(stderr, "usage: cores hold CPU | trip CPU0 CPU1 | copy CPU0 CPU1 SIZE SECONDS\n");
        return EXIT_FAILURE;
    }
    struct side first = {0, atoi(argv[2]), work, 0}, second = {1, atoi(argv[3]), work, 0};
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, &second) != 0) fail("cannot start a thread");
    run(&first);
    pthread_join(thread, NULL);
    printf("messages=%f seconds=1\n", (first.rate + second.rate) / 2);
    return EXIT_SUCCESS;
}
