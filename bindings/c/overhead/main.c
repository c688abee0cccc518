/*
 * Usage: c-overhead CPU CPU LINKS
 * Times 8-byte ping-pongs between two pinned processes, through libselvedge.so and through the
 * Rust API in rust_ping_pong.rs. Latency between cores drifts, so each ratio compares two short
 * rounds that ran one after the other. Where a ring lies in memory matters too, so the links are
 * made afresh LINKS times.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <selvedge.h>

enum { TAG = 1, HANDLER = 1, ROUNDS_PER_LINK = 20, WARM_UP = 200, TRIPS = 2000, MAX_LINKS = 1000 };

typedef void ping_pong(void *end, bool leads, uint32_t trips);
ping_pong rust_try_send, rust_send, rust_blocking, rust_active;
void *rust_open(void (*exchange)(char *address));
void rust_close(void *end);

struct end {
    selvedge_worker_t *worker;
    selvedge_peer_t peer;
    uint64_t handled, awaited;
    char bytes[8];
};

static int side_channel;

static void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "c-overhead: %s\n", complaint);
        exit(EXIT_FAILURE);
    }
}

static inline int must(int result)
{
    if (result < 0)
        require(false, selvedge_last_error());
    return result;
}

/* Swaps this side's address for the other's. */
static void exchange(char *address)
{
    ssize_t len = SELVEDGE_SHORT_ADDRESS_LEN;
    require(write(side_channel, address, len) == len && read(side_channel, address, len) == len,
            "the other process has gone");
}

static void count(selvedge_responder_t *responder, const selvedge_active_message_t *message,
                  void *end)
{
    (void)responder, (void)message;
    ((struct end *)end)->handled++;
}

static void c_open(struct end *end)
{
    selvedge_context_t *context;
    selvedge_address_t own;
    char address[SELVEDGE_SHORT_ADDRESS_LEN];

    must(selvedge_context_new(NULL, &context));
    must(selvedge_worker_new(context, &end->worker));
    must(selvedge_context_free(context));
    must(selvedge_set_handler(end->worker, HANDLER, count, end));
    must(selvedge_address(end->worker, &own, sizeof own));
    exchange(memcpy(address, own.short_bytes, sizeof address));
    must(selvedge_peer_from_bytes(end->worker, address, sizeof address, &end->peer));
}

/* Takes turns: the leader sends and then receives, and the other does the reverse. */
#define PING_PONG(name)                                                 \
    static inline void name##_turn(struct end *end, bool sends);        \
    static void name(void *end, bool leads, uint32_t trips)             \
    {                                                                   \
        for (uint32_t turn = 0; turn < 2 * trips; turn++)               \
            name##_turn(end, (turn % 2 == 0) == leads);                 \
    }                                                                   \
    static inline void name##_turn(struct end *end, bool sends)

static inline bool must_retry(struct end *end, int result)
{
    must(result == SELVEDGE_ERROR_WOULD_BLOCK ? selvedge_progress(end->worker) : result);
    return result == SELVEDGE_ERROR_WOULD_BLOCK;
}

typedef int taker(selvedge_worker_t *, size_t, selvedge_status_t *, size_t);

static inline bool has_completed(struct end *end, taker *take)
{
    selvedge_status_t status;
    if (must(take(end->worker, 1, &status, sizeof status)) == 0)
        return false;
    require(status.error == SELVEDGE_OK, status.message);
    return true;
}

PING_PONG(c_try_send)
{
    if (sends) {
        while (must_retry(end, selvedge_try_send(end->worker, end->peer, TAG, end->bytes, 8, NULL)))
            continue;
    } else {
        must(selvedge_receive(end->worker, end->peer, TAG, end->bytes, 8, NULL, 0, NULL));
        while (!has_completed(end, selvedge_poll))
            continue;
    }
}

PING_PONG(c_send)
{
    if (sends)
        must(selvedge_send(end->worker, end->peer, TAG, end->bytes, 8, NULL, 0, NULL));
    else
        must(selvedge_receive(end->worker, end->peer, TAG, end->bytes, 8, NULL, 0, NULL));
    while (!has_completed(end, selvedge_next_completions))
        must(selvedge_wait(end->worker, SELVEDGE_FOREVER));
}

PING_PONG(c_blocking)
{
    if (sends)
        must(selvedge_send_blocking(end->worker, end->peer, TAG, end->bytes, 8, NULL, NULL, 0));
    else
        must(selvedge_receive_blocking(end->worker, end->peer, TAG, end->bytes, 8, NULL, NULL, 0));
}

PING_PONG(c_active)
{
    if (sends) {
        while (must_retry(
            end, selvedge_try_send_active(end->worker, end->peer, HANDLER, end->bytes, 8, NULL)))
            continue;
    } else {
        for (end->awaited++; end->handled < end->awaited;)
            must(selvedge_progress(end->worker));
    }
}

static struct row {
    const char *name;
    ping_pong *rust, *c;
    double rust_ns[MAX_LINKS * ROUNDS_PER_LINK], c_ns[MAX_LINKS * ROUNDS_PER_LINK];
} rows[4];

/* Nanoseconds one way. */
static double measure(ping_pong *run, void *end, bool leads)
{
    struct timespec began, ended;
    run(end, leads, WARM_UP);
    clock_gettime(CLOCK_MONOTONIC, &began);
    run(end, leads, TRIPS);
    clock_gettime(CLOCK_MONOTONIC, &ended);
    return ((ended.tv_sec - began.tv_sec) * 1e9 + (ended.tv_nsec - began.tv_nsec)) / (2 * TRIPS);
}

static void measure_link(int link, bool leads)
{
    struct end c = {0};
    void *rust = rust_open(exchange);

    c_open(&c);
    for (int round = link * ROUNDS_PER_LINK; round < (link + 1) * ROUNDS_PER_LINK; round++) {
        for (struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
            if (round % 2 == 0)
                row->rust_ns[round] = measure(row->rust, rust, leads);
            row->c_ns[round] = measure(row->c, &c, leads);
            if (round % 2 == 1)
                row->rust_ns[round] = measure(row->rust, rust, leads);
        }
    }
    rust_close(rust);
    must(selvedge_worker_free(c.worker));
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double quartile(double *values, int count, int which)
{
    qsort(values, count, sizeof *values, ascending);
    return values[which * (count - 1) / 4];
}

static void report(int rounds)
{
    static double ratios[MAX_LINKS * ROUNDS_PER_LINK];

    printf("8 bytes one way over shared memory: medians of %d pairs of rounds\n\n", rounds);
    printf("%-28s %8s %8s %9s   %s\n", "calls", "Rust ns", "C ns", "C / Rust", "middle half");
    for (struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
        for (int round = 0; round < rounds; round++)
            ratios[round] = row->c_ns[round] / row->rust_ns[round];
        printf("%-28s %8.1f %8.1f %9.3f   %.3f to %.3f\n", row->name,
               quartile(row->rust_ns, rounds, 2), quartile(row->c_ns, rounds, 2),
               quartile(ratios, rounds, 2), quartile(ratios, rounds, 1),
               quartile(ratios, rounds, 3));
    }
}

static void add_row(int index, const char *name, ping_pong *rust, ping_pong *c)
{
    rows[index].name = name;
    rows[index].rust = rust;
    rows[index].c = c;
}

int main(int count, char **arguments)
{
    int sockets[2], links, status;
    cpu_set_t cpus;

    require(count == 4, "give two CPUs and a number of links");
    links = atoi(arguments[3]);
    require(links > 0 && links <= MAX_LINKS, "the number of links must be from 1 to 1000");
    add_row(0, "try_send, receive, poll", rust_try_send, c_try_send);
    add_row(1, "send, receive, wait", rust_send, c_send);
    add_row(2, "blocking", rust_blocking, c_blocking);
    add_row(3, "active messages", rust_active, c_active);

    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0, "cannot make a socket pair");
    pid_t child = fork();
    require(child >= 0, "cannot fork");
    bool leads = child > 0;
    if (!leads)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    side_channel = sockets[leads];
    close(sockets[!leads]);
    CPU_ZERO(&cpus);
    CPU_SET(atoi(arguments[leads ? 1 : 2]), &cpus);
    require(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "cannot use that CPU; choose another");

    for (int link = 0; link < links; link++)
        measure_link(link, leads);
    if (leads) {
        require(wait(&status) == child && status == 0, "the other process failed");
        report(links * ROUNDS_PER_LINK);
    }
    return EXIT_SUCCESS;
}
