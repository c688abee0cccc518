/* Measures Selvedge's memory for a burst of receives, under `selvedge run -n 2`.
 *
 * Usage: memory RECEIVES
 *
 * Rank 0 posts the receives, each with its own tag, and cancels every other one. Rank 1 then sends
 * to the rest. Rank 0 prints "peak=BYTES left=BYTES": the most that its process had resident, and
 * what it has after driving its worker for one more second. */
#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "library.h"
#include "on_selvedge.h"

enum { SIGNAL_TAG = 1, FIRST_TAG, WINDOW = 64 };

static void *allocate(int count, size_t size) {
    void *memory = calloc((size_t)count, size);
    if (memory == NULL) fail("cannot allocate the buffers", strerror(errno));
    return memory;
}

static void receive_all(int count) {
    long *buffers = allocate(count, sizeof *buffers);
    selvedge_request_t *requests = allocate(count, sizeof *requests);
    for (int i = 0; i < count; i++) {
        check(selvedge_receive(worker, peers[1], (uint64_t)(FIRST_TAG + i), &buffers[i],
                               sizeof *buffers, NULL, 0, &requests[i]));
    }
    for (int i = 0; i < count; i += 2) check(selvedge_cancel(worker, requests[i]));
    for (int i = 0; i < count; i += 2) take_cancellation();
    pending[0] = count / 2;
    send_now(1, SIGNAL_TAG, NULL, 0);
    complete(0);
    for (int i = 1; i < count; i += 2) {
        if (buffers[i] != i) fail("a receive", "it does not hold the message with its tag");
    }
    free(requests);
    free(buffers);
}

static void send_all(int count) {
    receive_now(0, SIGNAL_TAG, NULL, 0);
    for (int i = 1; i < count;) {
        long buffers[WINDOW];
        for (long *buffer = buffers; buffer < buffers + WINDOW && i < count; buffer++, i += 2) {
            *buffer = i;
            post_send(0, 0, FIRST_TAG + i, buffer, sizeof *buffer);
        }
        complete(0);
    }
}

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static void idle_for_a_second(void) {
    for (int64_t end = now_ns() + 1000000000, left; (left = end - now_ns()) > 0;) {
        check(selvedge_wait(worker, left));
    }
}

static void report(void) {
    struct rusage usage;
    long pages;
    FILE *sizes = fopen("/proc/self/statm", "r");
    if (sizes == NULL || fscanf(sizes, "%*d %ld", &pages) != 1 || getrusage(RUSAGE_SELF, &usage)) {
        fail("cannot read the process's size", strerror(errno));
    }
    fclose(sizes);
    printf("peak=%ld left=%ld\n", usage.ru_maxrss * 1024, pages * sysconf(_SC_PAGESIZE));
}

int main(int argc, char **argv) {
    int count = argc == 2 ? atoi(argv[1]) : 0;
    join();
    if (count <= 0 || ranks != 2) fail("usage", "selvedge run -n 2 -- memory RECEIVES");
    if (rank == 0) {
        receive_all(count);
        idle_for_a_second();
        report();
        send_now(1, SIGNAL_TAG, NULL, 0);
    } else {
        send_all(count);
        /* The link stays open, since closing it could free what the burst left. */
        receive_now(0, SIGNAL_TAG, NULL, 0);
    }
    leave();
    return EXIT_SUCCESS;
}
