/* Usage: api TRANSPORT. Runs every test, and stops at the first failure. */
#include "rig.h"

#include <sched.h>
#include <stdio.h>
#include <unistd.h>

const char *transport;

static struct {
    const char *name;
    void (*body)(struct pair *);
} tests[128];
static size_t test_count;

void add_test(const char *name, void (*body)(struct pair *))
{
    CHECK(test_count < sizeof tests / sizeof *tests);
    tests[test_count].name = name;
    tests[test_count++].body = body;
}

void fail(const char *file, int line, const char *what, long long got)
{
    fprintf(stderr, "%s:%d: %s gave %lld; last error: %s\n", file, line, what, got,
            selvedge_last_error());
    _exit(EXIT_FAILURE);
}

int expect(const char *file, int line, const char *call, int got, int wanted, const char *words)
{
    if (got != wanted || (words && !strstr(selvedge_last_error(), words)))
        fail(file, line, call, got);
    return got;
}

void step(struct pair *p)
{
    int worked = selvedge_progress(p->a);
    if (p->b)
        worked |= selvedge_progress(p->b);
    CHECK(worked >= 0);
    if (!worked)
        sched_yield();
}

selvedge_status_t next(struct pair *p, selvedge_worker_t *worker)
{
    selvedge_status_t status;
    int count;
    WHILE(p, (count = selvedge_next_completions(worker, 1, OUT(status))) == 0);
    CHECK(count == 1);
    return status;
}

static void *drive(void *argument)
{
    struct pair *p = argument;
    while (p->is_driven)
        CHECK(selvedge_wait(p->b, MILLISECOND) >= 0);
    return NULL;
}

void drive_b(struct pair *p)
{
    p->is_driven = true;
    CHECK(pthread_create(&p->driver, NULL, drive, p) == 0);
}

void stop_driving(struct pair *p)
{
    p->is_driven = false;
    CHECK(pthread_join(p->driver, NULL) == 0);
}

unsigned char *pattern(size_t len)
{
    unsigned char *bytes = malloc(len);
    CHECK(bytes);
    for (size_t i = 0; i < len; i++)
        bytes[i] = (unsigned char)(i % 251);
    return bytes;
}

static void link_pair(struct pair *p)
{
    char transports[64];
    selvedge_address_t address;
    selvedge_event_t event;

    snprintf(transports, sizeof transports, "transports=%s", transport);
    const char *forced[] = {transports, "devices=lo", "linger=0", "log=off", NULL};
    OK(selvedge_context_new(OPTIONS(context, .force = forced), &p->context));
    OK(selvedge_worker_new(p->context, &p->a));
    OK(selvedge_worker_new(p->context, &p->b));
    OK(selvedge_address(p->b, OUT(address)));
    OK(selvedge_peer_from_text(p->a, address.text, &p->to_b));
    OK(selvedge_connect(p->a, p->to_b, 0, NULL));
    OK(next(p, p->a).error);
    WHILE(p, selvedge_next_event(p->b, OUT(event)) == 0);
    CHECK(event.kind == SELVEDGE_EVENT_ARRIVED && event.error == SELVEDGE_OK && !event.message);
    p->to_a = event.peer;
    GIVES(1, selvedge_next_event(p->a, OUT(event)));
}

/* With no linger, a stream that a test has only just freed may not have ended yet. */
static void free_worker(selvedge_worker_t *worker)
{
    int code = selvedge_worker_free(worker);
    CHECK(code == SELVEDGE_OK || code == SELVEDGE_ERROR_TIMED_OUT);
}

int main(int count, char **arguments)
{
    CHECK(count == 2);
    transport = arguments[1];
    for (size_t i = 0; i < test_count; i++) {
        struct pair p = {0};
        fprintf(stderr, "%s\n", tests[i].name);
        alarm(60);
        link_pair(&p);
        tests[i].body(&p);
        OK(selvedge_context_free(p.context));
        free_worker(p.a);
        free_worker(p.b);
    }
    printf("%zu tests passed\n", test_count);
    return EXIT_SUCCESS;
}
