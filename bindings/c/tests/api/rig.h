/* What the tests of the C functions share. */
#ifndef RIG_H
#define RIG_H

#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <selvedge.h>

/* Long enough to go by rendezvous on every transport. */
#define LONG_LEN ((size_t)3 << 20)
#define MILLISECOND 1000000
#define ADD_U64 (SELVEDGE_OP_SUM | SELVEDGE_TYPE_U64)

_Noreturn void fail(const char *file, int line, const char *what, long long got);
int expect(const char *file, int line, const char *call, int got, int wanted, const char *words);

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, 0))
#define GIVES(wanted, call) expect(__FILE__, __LINE__, #call, call, wanted, NULL)
#define OK(call) GIVES(SELVEDGE_OK, call)
/* The call gives `code`, and the last error has `words` in it. */
#define FAILS(code, words, call) expect(__FILE__, __LINE__, #call, call, code, words)
#define INVALID(words, call) FAILS(SELVEDGE_ERROR_INVALID_INPUT, words, call)

/* A struct to fill, and its size. */
#define OUT(place) &(place), sizeof(place)
#define OPTIONS(kind, ...) \
    (&(selvedge_##kind##_options_t){.size = sizeof(selvedge_##kind##_options_t), __VA_ARGS__})

/* Two workers with a link between them. */
struct pair {
    selvedge_context_t *context;
    selvedge_worker_t *a, *b;
    /* a's handle for b, and b's for a. */
    selvedge_peer_t to_b, to_a;
    pthread_t driver;
    atomic_bool is_driven;
};

/* The transport that pairs use. */
extern const char *transport;

/* Defines a test, which gets a fresh pair. */
#define TEST(name)                                            \
    static void name(struct pair *p);                         \
    __attribute__((constructor)) static void add_##name(void) \
    {                                                         \
        add_test(#name, name);                                \
    }                                                         \
    static void name(struct pair *p)
void add_test(const char *name, void (*body)(struct pair *));

/* Drives both workers while the condition holds. */
#define WHILE(p, condition) \
    while (condition)       \
    step(p)
void step(struct pair *p);
/* Drives both workers until `worker` has a completion, and takes it. */
selvedge_status_t next(struct pair *p, selvedge_worker_t *worker);
/* Has another thread drive b, until `stop_driving`. */
void drive_b(struct pair *p);
void stop_driving(struct pair *p);
/* Bytes that depend on their place. The caller frees them. */
unsigned char *pattern(size_t len);

#endif
