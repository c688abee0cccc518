/* Runs a test program's main and its threads as user-level threads, each on a small stack above a
 * guard. Link with -Wl,--wrap=main,--wrap=pthread_create. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

/* Of a stack of 16 KiB, a quarter is left for the caller, or for a thread's own storage. */
#ifndef USABLE
#define USABLE (12 << 10)
#endif
/* Wider than any frame, since C code can step over a single page. */
#define GUARD (1 << 20)

int __real_main(int count, char **arguments);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

struct task {
    void *(*body)(void *);
    /* The argument, and then the result. */
    void *value;
};

static _Thread_local struct task current;

static void run_current(void)
{
    current.value = current.body(current.value);
}

static void *on_small_stack(struct task task)
{
    ucontext_t outer, inner;
    char *guard = mmap(NULL, GUARD + USABLE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (guard == MAP_FAILED || mprotect(guard + GUARD, USABLE, PROT_READ | PROT_WRITE) != 0 ||
        getcontext(&inner) != 0)
        abort();
    inner.uc_stack = (stack_t){.ss_sp = guard + GUARD, .ss_size = USABLE};
    inner.uc_link = &outer;
    current = task;
    makecontext(&inner, run_current, 0);
    if (swapcontext(&outer, &inner) != 0)
        abort();
    munmap(guard, GUARD + USABLE);
    return current.value;
}

static void *start_thread(void *boxed)
{
    struct task task = *(struct task *)boxed;
    free(boxed);
    return on_small_stack(task);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *argument)
{
    struct task *task = malloc(sizeof *task);
    *task = (struct task){body, argument};
    return __real_pthread_create(thread, attributes, start_thread, task);
}

static void *run_main(void *arguments)
{
    int count = 0;
    while (((char **)arguments)[count])
        count++;
    return (void *)(intptr_t)__real_main(count, arguments);
}

int __wrap_main(int count, char **arguments)
{
    (void)count;
    /* glibc formats for an unbuffered stream in 8 KiB of stack. */
    setvbuf(stderr, NULL, _IOLBF, 0);
    return (int)(intptr_t)on_small_stack((struct task){run_main, arguments});
}
