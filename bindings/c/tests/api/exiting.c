/* Calls from a thread's destructors and from atexit. The sanitizer reports what they leak. */
#include "rig.h"

static pthread_key_t key;
static struct pair *pair;
static int rounds_left;

static void use_the_library(void)
{
    selvedge_listener_t *listener;
    selvedge_stream_t *stream;
    selvedge_worker_t *worker;
    selvedge_peer_t peer;

    OK(selvedge_worker_new(pair->context, &worker));
    GIVES(1, selvedge_bind(worker, 1, 0, &listener));
    /* With no worker to drive, this parks the thread. */
    GIVES(SELVEDGE_ERROR_TIMED_OUT, selvedge_accept(listener, 0, &stream, NULL, MILLISECOND));
    INVALID("not a worker's address", selvedge_peer_from_text(worker, "nonsense", &peer));
    OK(selvedge_listener_free(listener));
    OK(selvedge_worker_free(worker));
}

static void at_thread_exit(void *earlier_words)
{
    CHECK(strstr(selvedge_last_error(), earlier_words));
    use_the_library();
    if (--rounds_left > 0)
        CHECK(pthread_setspecific(key, "") == 0);
}

static void *exit_at_once(void *unused)
{
    CHECK(pthread_setspecific(key, "") == 0);
    return NULL;
}

static void *exit_after_calls(void *unused)
{
    use_the_library();
    CHECK(pthread_setspecific(key, "not a worker's address") == 0);
    return NULL;
}

TEST(calls_work_in_a_threads_destructors)
{
    void *(*bodies[])(void *) = {exit_at_once, exit_after_calls};
    pair = p;
    CHECK(pthread_key_create(&key, at_thread_exit) == 0);
    for (int run = 0; run < 8; run++) {
        pthread_t thread;
        rounds_left = 1 + run / 4;
        CHECK(pthread_create(&thread, NULL, bodies[run % 2], NULL) == 0);
        CHECK(pthread_join(thread, NULL) == 0 && rounds_left == 0);
    }
    CHECK(pthread_key_delete(key) == 0);
}

static void at_process_exit(void)
{
    struct pair late = {0};
    CHECK(*selvedge_last_error());
    OK(selvedge_context_new(NULL, &late.context));
    pair = &late;
    use_the_library();
    OK(selvedge_context_free(late.context));
}

TEST(calls_work_in_atexit_handlers)
{
    INVALID("`worker`", selvedge_progress(NULL));
    CHECK(atexit(at_process_exit) == 0);
}
