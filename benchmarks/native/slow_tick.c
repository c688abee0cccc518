/* Preloaded while instructions are counted. A worker does its housekeeping once in each kernel
 * tick, which at full speed is once in thousands of polls. Under callgrind in an emulator it would
 * be in nearly every poll, so the coarse clock is made to move only once in a thousand reads. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { READS_PER_TICK = 1000 };

int clock_gettime(clockid_t clock, struct timespec *time) {
    static unsigned reads;
    static long ticks;
    if (clock != CLOCK_MONOTONIC_COARSE) {
        return (int)syscall(SYS_clock_gettime, clock, time);
    }
    if (++reads == READS_PER_TICK) {
        reads = 0;
        ticks++;
    }
    *time = (struct timespec){.tv_sec = ticks};
    return 0;
}
