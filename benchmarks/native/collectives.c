/* Times collectives, on the library that ON names: collectives_on_mpi.h or collectives_on_selvedge.h.
 *
 * Usage: collectives blocking|nonblocking SECONDS CPUS KIND LENGTH...
 *
 * CPUS is a list such as 0,1. If it has one for each rank, each is pinned to its own, and otherwise
 * all share them. LENGTH is the bytes of a vector, or of one block where each rank has one.
 * For each it prints "ranks=N length=L calls=C seconds=S", with the time of the slowest rank. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

enum kind {
    BARRIER, ALL_REDUCE, ALL_REDUCE_INTO, REDUCE, REDUCE_SCATTER, BROADCAST, GATHER, SCATTER,
    ALL_GATHER, ALL_TO_ALL, KINDS
};
static const char *const NAMES[KINDS] = {
    "barrier", "all-reduce", "all-reduce-into", "reduce", "reduce-scatter", "broadcast", "gather",
    "scatter", "all-gather", "all-to-all"
};
enum { ROOT = 0 };

static int rank, ranks;
static bool blocks;

static _Noreturn void fail(const char *what, const char *why) {
    fprintf(stderr, "rank %d: %s: %s\n", rank, what, why);
    exit(EXIT_FAILURE);
}

/* The library's part. `count` is of floats, which are summed. Calls in place use only `out`. */
static void join(void);
static void leave(void);
static void run(enum kind kind, const float *in, float *out, size_t count);
static double greatest(double own);

#include ON

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void pin(char *list) {
    cpu_set_t all, own;
    CPU_ZERO(&all);
    CPU_ZERO(&own);
    int count = 0;
    for (char *word; (word = strsep(&list, ",")) != NULL; count++) {
        CPU_SET(atoi(word), &all);
        if (count == rank) CPU_SET(atoi(word), &own);
    }
    if (sched_setaffinity(0, sizeof all, count >= ranks ? &own : &all) != 0) {
        fail("cannot pin the rank", "give CPUs that it may use");
    }
}

/* A whole number, so that sums are exact in any order. */
static float term(int from, size_t at, int salt) {
    return (float)((at * 7 + (size_t)(from * 13 + salt)) % 1021);
}

static float sum(size_t at, int salt) {
    float total = 0;
    for (int from = 0; from < ranks; from++) total += term(from, at, salt);
    return total;
}

static float expected(enum kind kind, size_t at, size_t count, int salt) {
    size_t own = (size_t)rank * count;
    switch (kind) {
    case REDUCE_SCATTER: return sum(own + at, salt);
    case BROADCAST: return term(ROOT, at, salt);
    case SCATTER: return term(ROOT, own + at, salt);
    case GATHER:
    case ALL_GATHER: return term((int)(at / count), at % count, salt);
    case ALL_TO_ALL: return term((int)(at / count), own + at % count, salt);
    default: return sum(at, salt);
    }
}

static size_t inputs(enum kind kind, size_t count) {
    return kind == REDUCE_SCATTER || kind == SCATTER || kind == ALL_TO_ALL ? count * (size_t)ranks : count;
}

static size_t outputs(enum kind kind, size_t count) {
    return kind == GATHER || kind == ALL_GATHER || kind == ALL_TO_ALL ? count * (size_t)ranks : count;
}

static void run_checked(enum kind kind, float *in, float *out, size_t count, int salt) {
    float *first = kind == ALL_REDUCE || kind == BROADCAST ? out : in;
    for (size_t at = 0; at < inputs(kind, count); at++) first[at] = term(rank, at, salt);
    run(kind, in, out, count);
    if (kind == BARRIER || (rank != ROOT && (kind == REDUCE || kind == GATHER))) return;
    for (size_t at = 0; at < outputs(kind, count); at++) {
        if (out[at] != expected(kind, at, count, salt)) fail(NAMES[kind], "the result is wrong");
    }
}

static double time_calls(long calls, enum kind kind, const float *in, float *out, size_t count) {
    run(BARRIER, NULL, NULL, 0);
    double start = now();
    for (long call = 0; call < calls; call++) run(kind, in, out, count);
    return greatest(now() - start);
}

static void measure(enum kind kind, size_t length, double seconds) {
    size_t count = length / sizeof(float);
    float *in = calloc(inputs(kind, count) + 1, sizeof *in);
    float *out = calloc(outputs(kind, count) + 1, sizeof *out);
    if (in == NULL || out == NULL) fail("cannot allocate the buffers", "out of memory");
    run_checked(kind, in, out, count, 1);
    long calls = 1;
    double taken;
    while ((taken = time_calls(calls, kind, in, out, count)) < seconds / 4) calls *= 2;
    calls = (long)((double)calls * seconds / taken) + 2;
    taken = time_calls(calls, kind, in, out, count);
    run_checked(kind, in, out, count, 2);
    if (rank == 0) printf("ranks=%d length=%zu calls=%ld seconds=%.9f\n", ranks, length, calls, taken);
    free(in);
    free(out);
}

int main(int argc, char **argv) {
    if (argc < 6) fail("usage", "collectives blocking|nonblocking SECONDS CPUS KIND LENGTH...");
    /* A rank that outlived a killed launcher would spin through every later measurement. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    blocks = strcmp(argv[1], "blocking") == 0;
    enum kind kind = 0;
    while (strcmp(NAMES[kind], argv[4]) != 0) {
        if (++kind == KINDS) fail(argv[4], "there is no such collective");
    }
    join();
    pin(argv[3]);
    for (int at = 5; at < argc; at++) measure(kind, strtoull(argv[at], NULL, 10), atof(argv[2]));
    leave();
    return EXIT_SUCCESS;
}
