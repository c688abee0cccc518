/* Listeners and streams. */
#include "rig.h"

enum { LISTENER = 10, OPENED, ACCEPTED, RENAMED };

/* Drives both workers until `worker` has a token, and takes it. */
static uint64_t next_token(struct pair *p, selvedge_worker_t *worker)
{
    uint64_t token;
    WHILE(p, selvedge_next_ready(worker, 1, &token) == 0);
    return token;
}

/* Repeats a call that would block, but only when its token has come. */
#define WHEN_READY(p, worker, token, result, call)      \
    while (((result) = (call)) == SELVEDGE_ERROR_WOULD_BLOCK) \
    CHECK(next_token(p, worker) == (token))

/* Opens a stream from a to b. */
static void open_both_ends(struct pair *p, selvedge_stream_t **at_a, selvedge_stream_t **at_b)
{
    selvedge_listener_t *listener;
    selvedge_stream_info_t info;
    int result, port = selvedge_bind(p->b, 0, LISTENER, &listener);

    CHECK(port > 0 && next_token(p, p->b) == LISTENER);
    GIVES(SELVEDGE_ERROR_WOULD_BLOCK, selvedge_accept(listener, ACCEPTED, at_b, NULL, 0));
    OK(selvedge_open_stream(p->a, p->to_b, (uint16_t)port, OPENED, at_a));
    CHECK(next_token(p, p->a) == OPENED);
    WHEN_READY(p, p->a, OPENED, result, selvedge_stream_flush(*at_a, NULL, 0));
    OK(result);
    CHECK(next_token(p, p->b) == LISTENER);
    OK(selvedge_accept(listener, ACCEPTED, at_b, NULL, 0));
    OK(selvedge_listener_free(listener));
    OK(selvedge_stream_info(*at_b, OUT(info)));
    CHECK(info.peer == p->to_a && info.port == (uint32_t)port && info.available == 0);
}

TEST(tokens_alone_carry_a_stream_to_its_end)
{
    unsigned char *sent = pattern(LONG_LEN), *buf = malloc(LONG_LEN + 1);
    selvedge_stream_t *writer, *reader;
    size_t written = 0, got = 0;
    uint64_t token = OPENED;
    int count = -1;

    open_both_ends(p, &writer, &reader);
    for (bool may_write = true; count != 0; step(p)) {
        while (may_write && written < LONG_LEN) {
            int queued = selvedge_stream_write(writer, sent + written, LONG_LEN - written, NULL, 0);
            may_write = queued != SELVEDGE_ERROR_WOULD_BLOCK;
            CHECK(queued > 0 || !may_write);
            if (may_write && (written += (size_t)queued) == LONG_LEN)
                OK(selvedge_stream_shutdown(writer, SELVEDGE_SHUT_WRITE));
        }
        may_write = selvedge_next_ready(p->a, 1, &token) == 1;
        if (selvedge_next_ready(p->b, 1, &token) == 0)
            continue;
        while ((count = selvedge_stream_read(reader, buf + got, LONG_LEN + 1 - got, NULL, 0)) > 0)
            got += (size_t)count;
        CHECK(token == ACCEPTED && count >= SELVEDGE_ERROR_WOULD_BLOCK);
    }
    CHECK(got == LONG_LEN && !memcmp(buf, sent, LONG_LEN));
    GIVES(SELVEDGE_ERROR_CLOSED, selvedge_stream_write(writer, "x", 1, NULL, 0));
    OK(selvedge_stream_free(writer));
    OK(selvedge_stream_free(reader));
    free(sent);
    free(buf);
}

TEST(a_token_can_be_changed_and_goes_with_its_owner)
{
    selvedge_stream_t *opened, *accepted;
    selvedge_listener_t *listeners[3];
    uint64_t tokens[4];

    open_both_ends(p, &opened, &accepted);
    OK(selvedge_stream_set_token(accepted, RENAMED));
    for (uint16_t port = 1; port <= 3; port++)
        GIVES(port, selvedge_bind(p->b, port, port, &listeners[port - 1]));
    OK(selvedge_listener_free(listeners[1]));
    WHILE(p, selvedge_wait(p->b, 0) == 1);
    GIVES(1, selvedge_next_ready(p->b, 1, tokens));
    GIVES(0, selvedge_arm(p->b));
    GIVES(2, selvedge_next_ready(p->b, 3, tokens + 1));
    CHECK(tokens[0] == RENAMED && tokens[1] == 1 && tokens[2] == 3);
    CHECK(selvedge_bind(p->b, 1, 0, &listeners[1]) < 0 && !listeners[1]);

    OK(selvedge_listener_free(listeners[0]));
    OK(selvedge_listener_free(listeners[2]));
    OK(selvedge_stream_free(opened));
    OK(selvedge_stream_free(accepted));
}

TEST(blocking_calls_drive_the_worker_or_leave_it_to_another_thread)
{
    selvedge_listener_t *listener;
    selvedge_stream_t *opened, *accepted;
    char byte;

    GIVES(7, selvedge_bind(p->b, 7, 0, &listener));
    GIVES(SELVEDGE_ERROR_TIMED_OUT, selvedge_accept(listener, 0, &accepted, p->b, MILLISECOND));
    GIVES(SELVEDGE_ERROR_TIMED_OUT, selvedge_accept(listener, 0, &accepted, NULL, MILLISECOND));
    OK(selvedge_open_stream(p->a, p->to_b, 7, 0, &opened));
    /* The open outlasts this, since b is not driven yet. */
    GIVES(SELVEDGE_ERROR_TIMED_OUT, selvedge_stream_flush(opened, p->a, MILLISECOND));
    INVALID("another worker's", selvedge_stream_flush(opened, p->b, SELVEDGE_FOREVER));

    drive_b(p);
    GIVES(1, selvedge_stream_write(opened, "a", 1, p->a, SELVEDGE_FOREVER));
    OK(selvedge_stream_flush(opened, p->a, SELVEDGE_FOREVER));
    OK(selvedge_accept(listener, 0, &accepted, NULL, SELVEDGE_FOREVER));
    GIVES(1, selvedge_stream_read(accepted, &byte, 1, NULL, SELVEDGE_FOREVER));
    CHECK(byte == 'a');
    GIVES(SELVEDGE_ERROR_TIMED_OUT, selvedge_stream_read(accepted, &byte, 1, NULL, MILLISECOND));
    GIVES(SELVEDGE_ERROR_TIMED_OUT, selvedge_stream_read(opened, &byte, 1, p->a, MILLISECOND));
    GIVES(1, selvedge_stream_write(accepted, "b", 1, NULL, SELVEDGE_FOREVER));
    OK(selvedge_stream_free(accepted));
    GIVES(1, selvedge_stream_read(opened, &byte, 1, p->a, SELVEDGE_FOREVER));
    CHECK(byte == 'b');
    GIVES(0, selvedge_stream_read(opened, &byte, 1, p->a, SELVEDGE_FOREVER));
    stop_driving(p);
    OK(selvedge_stream_free(opened));
    OK(selvedge_listener_free(listener));
}

TEST(an_abort_is_no_clean_end)
{
    selvedge_stream_t *opened, *accepted;
    char byte;
    int result;

    open_both_ends(p, &opened, &accepted);
    OK(selvedge_stream_abort(opened));
    GIVES(SELVEDGE_ERROR_CLOSED, selvedge_stream_write(opened, "x", 1, NULL, 0));
    OK(selvedge_stream_free(opened));
    WHEN_READY(p, p->b, ACCEPTED, result, selvedge_stream_read(accepted, &byte, 1, NULL, 0));
    FAILS(SELVEDGE_ERROR_RESET, "was reset", result);
    OK(selvedge_stream_free(accepted));
}

TEST(a_failed_open_fails_every_call)
{
    selvedge_stream_t *stream;
    int result;

    OK(selvedge_open_stream(p->a, p->to_b, 9, OPENED, &stream));
    WHEN_READY(p, p->a, OPENED, result, selvedge_stream_flush(stream, NULL, 0));
    FAILS(SELVEDGE_ERROR_UNREACHABLE, "port 9", result);
    GIVES(SELVEDGE_ERROR_UNREACHABLE, selvedge_stream_write(stream, "x", 1, NULL, 0));
    OK(selvedge_stream_free(stream));
}

TEST(a_stream_checks_its_arguments_and_may_outlive_its_worker)
{
    selvedge_stream_t *opened, *accepted;
    int result;

    open_both_ends(p, &opened, &accepted);
    INVALID("`data`", selvedge_stream_read(opened, NULL, 1, NULL, 0));
    INVALID("`data`", selvedge_stream_write(opened, NULL, 1, NULL, 0));
    INVALID("`info`", selvedge_stream_info(opened, NULL, 0));
    INVALID("`how`", selvedge_stream_shutdown(opened, 0));
    OK(selvedge_stream_shutdown(opened, SELVEDGE_SHUT_READ));
    WHILE(p, (result = selvedge_stream_write(accepted, "x", 1, NULL, 0)) >=
                 SELVEDGE_ERROR_WOULD_BLOCK);
    GIVES(SELVEDGE_ERROR_PEER_CLOSED, result);

    OK(selvedge_worker_free(p->b));
    p->b = NULL;
    CHECK(selvedge_stream_write(accepted, "x", 1, NULL, SELVEDGE_FOREVER) < 0);
    OK(selvedge_stream_free(accepted));
    OK(selvedge_stream_free(opened));
}
