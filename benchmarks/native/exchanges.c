/* Times patterns of messages, on the library that -DON names: one of the on_*.h here.
 *
 * Usage: exchanges CPU0 CPU1 PATTERN warm|numbered|touched|cold SIZE SECONDS
 *        exchanges CPU0 CPU1 FOLDER
 *
 * The first form carries out one order, and rank 0 prints "messages=N seconds=S". Only messages
 * that were received count, and a round trip is two. Starting a job takes longer than measuring it,
 * so in the second form it stays, asleep between orders. Rank N reads each from the pipe
 * FOLDER/orders-N, and rank 0 answers in FOLDER/results.
 * Two ranks are pinned, and more than two are not.
 *
 * To profile a row against the installation in new/, with the arguments from comparison/rows.py:
 *
 *     gcc -O3 -g -DON='"on_selvedge.h"' benchmarks/native/exchanges.c \
 *         -Inew/include -Lnew/lib -lselvedge -o exchanges
 *     LD_LIBRARY_PATH=new/lib perf record new/bin/selvedge run --no-bind -n 2 -- \
 *         ./exchanges 0 1 windows numbered 8 2
 */
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "library.h"
#include ON

enum { DATA_TAG = 1, CREDIT_TAG, TIME_TAG, FIRST_DEEP_TAG };
enum { MIB = 1 << 20, MOST_TRIPS = 1 << 22 };
/* A flood refills its window by halves, so that it never drains. */
enum { WINDOW = 64, HALF_WINDOW = WINDOW / 2 };
/* Several times any last-level cache that one core can fill. */
static const size_t COLD_BYTES = 256 * MIB;
/* Long enough for a waiting process to stop polling. */
static const double SILENCE_SECONDS = 500e-6;

/* The order that is being carried out. */
static size_t size, stride, slots;
static long half;
static bool touches, numbers;
static char *outgoing, *incoming;
static size_t sent, posted_receives, taken;
static long awaited_active;

static double trips[MOST_TRIPS];
static long trip_count;
static volatile uint64_t checksum;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static char *slot(char *buffer, size_t *count) {
    if (slots == 1) return buffer;
    /* A division would cost as much as a library's whole send. */
    size_t at = slots == WINDOW ? *count & (WINDOW - 1) : *count % slots;
    ++*count;
    return buffer + at * stride;
}

static const char *next_message(void) {
    char *message = slot(outgoing, &sent);
    if (numbers) memcpy(message, &sent, sizeof sent);
    return touches ? memset(message, (int)sent, size) : message;
}

static void use_arrivals(long count) {
    for (long i = 0; numbers && i < count; i++) {
        const char *message = slot(incoming, &taken);
        if (memcmp(message, &taken, sizeof taken) != 0) fail("a message", "it is not the next one");
    }
    for (long i = 0; touches && i < count; i++) {
        const uint64_t *words = (const uint64_t *)slot(incoming, &taken);
        uint64_t sum = 0;
        for (size_t at = 0; at < size / sizeof sum; at++) sum ^= words[at];
        checksum = sum;
    }
}

/* Each pattern plays `steps` steps, and gives the messages that all the ranks received. */

static long ping_pong(long steps) {
    for (long i = 0; i < 2 * steps; i++) {
        if (i % 2 == rank % 2) {
            send_now(rank ^ 1, DATA_TAG, next_message(), size);
        } else {
            receive_now(rank ^ 1, DATA_TAG, slot(incoming, &posted_receives), size);
            use_arrivals(1);
        }
    }
    return steps * ranks;
}

static long timed_trips(long steps, double silence) {
    for (long i = 0; i < steps; i++) {
        double start = rank == 0 ? now() : 0;
        for (double until = start + silence; rank == 0 && start < until;) start = now();
        ping_pong(1);
        if (rank == 0 && trip_count < MOST_TRIPS) trips[trip_count++] = now() - start;
    }
    return 2 * steps;
}

static long tail(long steps) { return timed_trips(steps, 0); }

static long waking(long steps) { return timed_trips(steps, SILENCE_SECONDS); }

/* Rank 1 sends a window, and waits until rank 0 says that it has all of it. Nothing holds a
 * message back until its receive is posted. */
static long windows(long steps) {
    for (long step = 0; step < steps; step++) {
        if (rank == 0) {
            for (int i = 0; i < WINDOW; i++) {
                post_receive(0, 1, DATA_TAG, slot(incoming, &posted_receives), size);
            }
            complete(0);
            use_arrivals(WINDOW);
            send_now(1, CREDIT_TAG, NULL, 0);
        } else {
            for (int i = 0; i < WINDOW; i++) post_send(0, 0, DATA_TAG, next_message(), size);
            complete(0);
            receive_now(0, CREDIT_TAG, NULL, 0);
        }
    }
    return steps * WINDOW;
}

static void copy_in(const void *data, size_t length) {
    if (length != size) fail("an active message", "it has the wrong length");
    memcpy(slot(incoming, &posted_receives), data, length);
}

static void send_active(long count) {
    for (long i = 0; i < count; i++) post_active(0, rank ^ 1, next_message(), size);
    complete(0);
}

static void receive_active(long count) {
    await_handled(awaited_active += count);
    use_arrivals(count);
}

/* Rank 1 sends `count` active messages, and rank 0 answers with one. */
static void active_rounds(long steps, long count) {
    for (long step = 0; step < steps; step++) {
        if (rank == 0) receive_active(count);
        send_active(rank == 0 ? 1 : count);
        if (rank == 1) receive_active(1);
    }
}

static long active_ping_pong(long steps) {
    active_rounds(steps, 1);
    return 2 * steps;
}

static long active_windows(long steps) {
    active_rounds(steps, WINDOW);
    return steps * WINDOW;
}

/* The credit holds a sender back until the receives are posted. Otherwise eager sends outrun
 * them, and the test times the slower path for unexpected messages. */
static void invite(int group, int sender) {
    for (long i = 0; i < half; i++) {
        post_receive(group, sender, DATA_TAG, slot(incoming, &posted_receives), size);
    }
    send_now(sender, CREDIT_TAG, NULL, 0);
}

static void oblige(int group, int receiver) {
    receive_now(receiver, CREDIT_TAG, NULL, 0);
    for (long i = 0; i < half; i++) post_send(group, receiver, DATA_TAG, next_message(), size);
}

static long flood(long steps, bool both_ways) {
    bool receives = rank == 0 || both_ways, sends = rank != 0 || both_ways;
    for (long i = 0; i < 2 * steps + 2; i++) {
        int group = (int)(i % 2);
        complete(group);
        if (receives && i >= 2) use_arrivals(half);
        if (i >= 2 * steps) continue;
        for (int peer = 0; receives && peer < ranks; peer++) {
            if (peer != rank) invite(group, peer);
        }
        if (sends) oblige(group, rank == 0);
    }
    return 2 * steps * half * (both_ways ? 2 : ranks - 1);
}

static long stream(long steps) { return flood(steps, false); }

static long both_ways(long steps) { return flood(steps, true); }

/* Each receive has its own tag, and the messages come in quite another order. */
static long deep(long steps) {
    enum { COPRIME = 3877 };
    for (long step = 0; step < steps; step++) {
        for (int i = 0; rank == 0 && i < MOST_IN_GROUP; i++) {
            post_receive(0, 1, FIRST_DEEP_TAG + i, incoming, size);
        }
        if (rank == 0) send_now(1, CREDIT_TAG, NULL, 0);
        if (rank == 1) receive_now(0, CREDIT_TAG, NULL, 0);
        for (int i = 0; rank == 1 && i < MOST_IN_GROUP; i++) {
            post_send(0, 0, FIRST_DEEP_TAG + i * COPRIME % MOST_IN_GROUP, outgoing, size);
        }
        complete(0);
    }
    return steps * MOST_IN_GROUP;
}

struct pattern {
    const char *name;
    long (*play)(long steps);
    /* If it is not 0, the result is the round trip that this share of them stay within. */
    double percentile;
    bool is_active;
};

static const struct pattern PATTERNS[] = {
    {.name = "ping-pong", .play = ping_pong},
    {.name = "windows", .play = windows},
    {.name = "stream", .play = stream},
    {.name = "both-ways", .play = both_ways},
    {.name = "deep", .play = deep},
    {.name = "tail", .play = tail, .percentile = 0.999},
    {.name = "waking", .play = waking, .percentile = 0.5},
    {.name = "active-ping-pong", .play = active_ping_pong, .is_active = true},
    {.name = "active-windows", .play = active_windows, .is_active = true},
};

/* Returns when every rank has come, with rank 0's time since `start`. */
static double meet(double start) {
    double seconds;
    if (rank != 0) {
        send_now(0, TIME_TAG, NULL, 0);
        receive_now(0, TIME_TAG, &seconds, sizeof seconds);
        return seconds;
    }
    for (int peer = 1; peer < ranks; peer++) receive_now(peer, TIME_TAG, NULL, 0);
    seconds = now() - start;
    for (int peer = 1; peer < ranks; peer++) send_now(peer, TIME_TAG, &seconds, sizeof seconds);
    return seconds;
}

/* The ranks agree on a burst's length, which keeps the clock out of the timed loops. */
static double time_burst(const struct pattern *pattern, long steps, long *messages) {
    double start = now();
    *messages += pattern->play(steps);
    return meet(start);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(const struct pattern *pattern, double duration, FILE *results) {
    long steps = 1, messages = 0;
    meet(0);
    time_burst(pattern, steps, &messages); /* First costs say nothing about speed. */
    while (time_burst(pattern, steps, &messages) < duration / 8) steps *= 2;
    double seconds = 0;
    messages = trip_count = 0;
    while (seconds < duration) seconds += time_burst(pattern, steps, &messages);
    if (rank != 0) return;
    if (pattern->percentile > 0) {
        qsort(trips, (size_t)trip_count, sizeof *trips, ascending);
        messages = 2;
        seconds = trips[(long)((double)trip_count * pattern->percentile)];
    }
    fprintf(results, "messages=%ld seconds=%.12f\n", messages, seconds);
    fflush(results);
}

static long at_most(long most, size_t fitting) {
    return fitting < 1 ? 1 : fitting > (size_t)most ? most : (long)fitting;
}

static void lay_out(const char *memory) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), unit = size < page ? 64 : page;
    stride = (size + unit - 1) / unit * unit + (size == 0) * unit;
    touches = strcmp(memory, "touched") == 0;
    /* Touched messages each need their own memory, and should still fit in the cache. */
    half = at_most(HALF_WINDOW, (touches ? 1 : 32) * MIB / stride);
    slots = touches ? 2 * (size_t)half : strcmp(memory, "cold") == 0 ? COLD_BYTES / stride : 1;
    /* Each message of a window has its own buffer, and a number that the receiver checks. */
    numbers = strcmp(memory, "numbered") == 0;
    if (numbers && size < sizeof sent) fail("a numbered message", "it needs at least 8 bytes");
    if (numbers) slots = WINDOW;
    if (slots == 1 && strcmp(memory, "warm") != 0) fail(memory, "no such kind of memory");
    sent = posted_receives = taken = 0;

    static size_t length;
    if (length == (slots * stride / page + 1) * page) return;
    length = (slots * stride / page + 1) * page;
    for (int i = 0; i < 2; i++) {
        char **buffer = i == 0 ? &outgoing : &incoming;
        free(*buffer);
        *buffer = aligned_alloc(page, length);
        if (*buffer == NULL) fail("cannot allocate a buffer", strerror(errno));
        memset(*buffer, 0x5a, length);
    }
}

static FILE *open_pipe(const char *folder, const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *pipe = fopen(path, mode);
    if (pipe == NULL) fail(path, strerror(errno));
    return pipe;
}

static void pin_to(int cpu) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) fail("cannot pin the rank", strerror(errno));
}

static void carry_out(const char *name, const char *memory, double seconds, FILE *results) {
    const struct pattern *pattern = PATTERNS;
    while (strcmp(pattern->name, name) != 0) {
        if (++pattern == PATTERNS + sizeof PATTERNS / sizeof *PATTERNS) fail(name, "no pattern");
    }
    lay_out(memory);
    handle = copy_in;
    if (pattern->is_active) set_handler();
    measure(pattern, seconds, results);
}

static _Noreturn void serve(const char *folder) {
    char name[32], memory[32];
    snprintf(name, sizeof name, "orders-%d", rank);
    FILE *orders = open_pipe(folder, name, "r"), *results = open_pipe(folder, "results", "w");
    for (double seconds; fscanf(orders, "%31s %31s %zu %lf", name, memory, &size, &seconds) == 4;) {
        carry_out(name, memory, seconds, results);
    }
    fail("the orders", "they have ended");
}

int main(int argc, char **argv) {
    if (argc != 4 && argc != 7) {
        fail("usage", "exchanges CPU0 CPU1 {PATTERN MEMORY SIZE SECONDS | FOLDER}");
    }
    /* Launchers give each rank its own process group, so one could outlive a killed launcher. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    join();
    if (ranks == 2) pin_to(atoi(argv[1 + rank]));
    if (argc == 4) serve(argv[3]);
    size = strtoull(argv[5], NULL, 10);
    carry_out(argv[3], argv[4], atof(argv[6]), stdout);
    leave();
    return EXIT_SUCCESS;
}
