/* Tagged messages. */
#include "rig.h"

TEST(a_completion_describes_its_message)
{
    char buf[8];
    selvedge_request_t request;

    OK(selvedge_receive(p->b, SELVEDGE_ANY_PEER, 0x1200, buf, sizeof buf,
                        OPTIONS(receive, .channel = 3, .ignore = 0xFF), 77, &request));
    OK(selvedge_try_send(p->a, p->to_b, 0x1234, "other", 5, NULL));
    OK(selvedge_try_send(p->a, p->to_b, 0x1234, "ping", 4,
                         OPTIONS(send, .channel = 3, .immediate = 9, .flags = SELVEDGE_FLAG_MORE)));
    selvedge_status_t got = next(p, p->b);
    CHECK(got.request == request && got.token == 77 && got.error == SELVEDGE_OK);
    CHECK(got.outcome == SELVEDGE_OUTCOME_DONE && !got.message && !got.data);
    CHECK(got.peer == p->to_a && got.tag == 0x1234 && got.channel == 3);
    CHECK(got.flags == SELVEDGE_FLAG_IMMEDIATE && got.immediate == 9);
    CHECK(got.len == 4 && !memcmp(buf, "ping", 4));
}

TEST(immediate_data_of_zero_differs_from_none)
{
    selvedge_status_t got;
    OK(selvedge_try_send(p->a, p->to_b, 1, NULL, 0, NULL));
    OK(selvedge_try_send(p->a, p->to_b, 2, NULL, 0,
                         OPTIONS(send, .flags = SELVEDGE_FLAG_IMMEDIATE)));
    OK(selvedge_probe_blocking(p->b, p->to_a, 2, NULL, OUT(got)));
    CHECK(got.flags == SELVEDGE_FLAG_IMMEDIATE && got.request == SELVEDGE_NO_REQUEST);
    GIVES(1, selvedge_probe(p->b, p->to_a, 1, NULL, OUT(got)));
    CHECK(got.flags == 0);
    GIVES(0, selvedge_probe(p->b, p->to_a, 3, NULL, NULL, 0));
}

TEST(a_try_send_is_refused_when_it_is_too_long_or_the_link_is_full)
{
    static char data[SELVEDGE_MAX_TRY_SEND + 1];
    int result;

    GIVES(SELVEDGE_ERROR_INVALID_INPUT,
          selvedge_try_send(p->a, p->to_b, 1, data, sizeof data, NULL));
    while ((result = selvedge_try_send(p->a, p->to_b, 1, data, sizeof data - 1, NULL)) == 0)
        continue;
    FAILS(SELVEDGE_ERROR_WOULD_BLOCK, "try again", result);
}

/* Valgrind sees neither the sender's writes, nor that an answer has replaced a question. */
TEST(what_is_received_counts_as_initialized)
{
    unsigned char *expected = pattern(LONG_LEN), *fresh = malloc(LONG_LEN);

    OK(selvedge_send(p->a, p->to_b, 1, expected, LONG_LEN, NULL, 0, NULL));
    OK(selvedge_receive(p->b, p->to_a, 1, fresh, LONG_LEN, NULL, 0, NULL));
    CHECK(next(p, p->b).len == LONG_LEN && !memcmp(fresh, expected, LONG_LEN));
    OK(next(p, p->a).error);
    /* A socket is rightly refused uninitialized bytes. */
    for (int round = 0; round < 8 && !strcmp(transport, "shm"); round++) {
        unsigned char *padding = malloc(32);
        OK(selvedge_try_send(p->a, p->to_b, 2, padding, 32, NULL));
        OK(selvedge_receive_blocking(p->b, p->to_a, 2, fresh, 32, NULL, NULL, 0));
        OK(selvedge_try_send(p->b, p->to_a, 3, expected, 32, NULL));
        OK(selvedge_receive_blocking(p->a, p->to_b, 3, fresh, 32, NULL, NULL, 0));
        CHECK(!memcmp(fresh, expected, 32));
        OK(selvedge_try_send(p->b, p->to_a, 2, padding, 32, NULL));
        OK(selvedge_receive_blocking(p->a, p->to_b, 2, fresh, 32, NULL, NULL, 0));
        OK(selvedge_try_send(p->a, p->to_b, 3, expected, 32, NULL));
        OK(selvedge_receive_blocking(p->b, p->to_a, 3, fresh, 32, NULL, NULL, 0));
        CHECK(!memcmp(fresh, expected, 32));
        free(padding);
    }
    free(fresh);
    free(expected);
}

TEST(a_long_message_crosses_between_the_librarys_buffers)
{
    unsigned char *expected = pattern(LONG_LEN);
    selvedge_buffer_t *buffer;
    void *data;

    OK(selvedge_buffer_new(p->context, 2 * LONG_LEN, &buffer, &data));
    unsigned char *from = data, *to = from + LONG_LEN;
    CHECK((uintptr_t)data % 64 == 0 && to[LONG_LEN - 1] == 0);
    memcpy(from, expected, LONG_LEN);
    OK(selvedge_send(p->a, p->to_b, 1, from, LONG_LEN, NULL, 0, NULL));
    OK(selvedge_receive(p->b, p->to_a, 1, to, LONG_LEN, NULL, 0, NULL));
    CHECK(next(p, p->b).len == LONG_LEN && !memcmp(to, expected, LONG_LEN));
    OK(next(p, p->a).error);
    OK(selvedge_buffer_free(buffer));
    GIVES(SELVEDGE_ERROR_OUT_OF_MEMORY, selvedge_buffer_new(p->context, SIZE_MAX, &buffer, &data));
    CHECK(!buffer && !data);
    free(expected);
}

TEST(lists_gather_and_scatter)
{
    char front[3], back[8];
    struct iovec from[] = {{"ab", 2}, {NULL, 0}, {"cdef", 4}}, to[] = {{front, 3}, {back, 8}};
    selvedge_send_options_t *gather = OPTIONS(send, .flags = SELVEDGE_FLAG_LIST);

    OK(selvedge_send(p->a, p->to_b, 1, from, 3, gather, 0, NULL));
    OK(selvedge_receive(p->b, p->to_a, 1, to, 2, OPTIONS(receive, .flags = SELVEDGE_FLAG_LIST), 0,
                        NULL));
    memset(to, 0, sizeof to);
    selvedge_status_t got = next(p, p->b);
    CHECK(got.len == 6 && !got.data && !memcmp(front, "abc", 3) && !memcmp(back, "def", 3));
    OK(next(p, p->a).error);

    OK(selvedge_send(p->a, p->to_b, 1, NULL, 0, gather, 0, NULL));
    got = next(p, p->a);
    CHECK(got.error == SELVEDGE_OK && got.len == 0);
    INVALID("SELVEDGE_FLAG_LIST", selvedge_try_send(p->a, p->to_b, 1, from, 3, gather));
    from[1].iov_len = 1;
    INVALID("`iov_base`", selvedge_send(p->a, p->to_b, 1, from, 3, gather, 0, NULL));
    from[1] = (struct iovec){"", PTRDIFF_MAX};
    INVALID("longer than", selvedge_send(p->a, p->to_b, 1, from, 3, gather, 0, NULL));
}

TEST(an_allocated_message_is_lent_until_the_next_batch_unless_it_is_kept)
{
    selvedge_request_t last;
    selvedge_status_t batch[3], awaited;
    selvedge_buffer_t *kept, *again;

    for (size_t len = 0; len < 3; len++) {
        OK(selvedge_try_send(p->a, p->to_b, len, "xy", len, NULL));
        OK(selvedge_receive_alloc(p->b, p->to_a, 0, OPTIONS(receive, .ignore = SELVEDGE_IGNORE_ALL),
                                  len, NULL));
    }
    OK(selvedge_try_send(p->a, p->to_b, 3, "last", 4, NULL));
    OK(selvedge_receive_alloc(p->b, p->to_a, 3, NULL, 3, &last));
    OK(selvedge_wait_for(p->b, last, OUT(awaited)));
    GIVES(0, selvedge_poll(p->b, 0, batch, sizeof *batch));
    GIVES(3, selvedge_next_completions(p->b, 3, batch, sizeof *batch));
    CHECK(awaited.token == 3 && !memcmp(awaited.data, "last", 4));
    INVALID("taken already", selvedge_wait_for(p->b, last, NULL, 0));
    CHECK(!batch[0].data && batch[1].len == 1 && !memcmp(batch[1].data, "x", 1));

    OK(selvedge_buffer_keep(p->b, batch[2].data, &kept));
    INVALID("not on loan", selvedge_buffer_keep(p->b, batch[2].data, &again));
    GIVES(0, selvedge_next_completions(p->b, 1, OUT(awaited)));
    INVALID("not on loan", selvedge_buffer_keep(p->b, batch[1].data, &again));
    CHECK(!memcmp(batch[2].data, "xy", 2));
    OK(selvedge_buffer_free(kept));
}

TEST(a_truncated_receive_has_the_true_length)
{
    char buf[4];
    selvedge_status_t got;

    OK(selvedge_send_blocking(p->a, p->to_b, 1, "headbody", 8, NULL, NULL, 0));
    FAILS(SELVEDGE_ERROR_TRUNCATED, "8 bytes",
          selvedge_receive_blocking(p->b, p->to_a, 1, buf, sizeof buf, NULL, OUT(got)));
    CHECK(got.error == SELVEDGE_ERROR_TRUNCATED && got.outcome == SELVEDGE_OUTCOME_DONE);
    CHECK(got.len == 8 && got.peer == p->to_a && strstr(got.message, "8 bytes"));
    CHECK(!memcmp(buf, "head", 4));
}

TEST(a_claimed_message_goes_to_one_receive_only)
{
    char buf[4];
    selvedge_claim_t claim;
    selvedge_status_t got;

    GIVES(0, selvedge_claim(p->b, p->to_a, 1, NULL, &claim, NULL, 0));
    OK(selvedge_try_send(p->a, p->to_b, 1, "mine", 4, NULL));
    WHILE(p, selvedge_claim(p->b, p->to_a, 1, NULL, &claim, OUT(got)) == 0);
    CHECK(got.len == 4);
    GIVES(0, selvedge_probe(p->b, p->to_a, 1, NULL, NULL, 0));

    selvedge_receive_options_t *claimed = OPTIONS(receive, .claim = claim);
    INVALID("probe", selvedge_probe(p->b, 0, 0, claimed, NULL, 0));
    INVALID("another worker's", selvedge_receive(p->a, 0, 0, buf, 4, claimed, 0, NULL));
    INVALID("`data`", selvedge_receive(p->b, 0, 0, NULL, 4, claimed, 0, NULL));
    OK(selvedge_receive_blocking(p->b, 0, 0, buf, 4, claimed, OUT(got)));
    CHECK(got.tag == 1 && !memcmp(buf, "mine", 4));
    INVALID("used up", selvedge_receive(p->b, 0, 0, buf, 4, claimed, 0, NULL));
}

TEST(operations_can_be_cancelled_or_timed_out)
{
    selvedge_receive_options_t *briefly = OPTIONS(receive, .timeout_ns = MILLISECOND);
    selvedge_send_options_t *unanswered =
        OPTIONS(send, .flags = SELVEDGE_FLAG_SYNCHRONOUS, .timeout_ns = MILLISECOND);
    selvedge_request_t first, second;
    selvedge_status_t got;

    OK(selvedge_receive(p->a, p->to_b, 1, NULL, 0, NULL, 1, &first));
    OK(selvedge_receive(p->a, p->to_b, 1, NULL, 0, NULL, 2, &second));
    OK(selvedge_set_timeout(p->a, first, 100LL * 1000 * MILLISECOND));
    OK(selvedge_set_timeout(p->a, first, SELVEDGE_FOREVER));
    OK(selvedge_set_timeout(p->a, second, 0));
    got = next(p, p->a);
    CHECK(got.token == 2 && got.error == SELVEDGE_ERROR_TIMED_OUT &&
          strstr(got.message, "deadline"));
    GIVES(1, selvedge_cancel_unmatched(p->a, first));
    GIVES(0, selvedge_cancel_unmatched(p->a, first));
    FAILS(SELVEDGE_ERROR_CANCELLED, "no effect", selvedge_wait_for(p->a, first, OUT(got)));
    CHECK(got.token == 1 && got.outcome == SELVEDGE_OUTCOME_NOT_DONE);

    GIVES(SELVEDGE_ERROR_TIMED_OUT,
          selvedge_receive_blocking(p->a, p->to_b, 1, NULL, 0, briefly, NULL, 0));
    GIVES(SELVEDGE_ERROR_TIMED_OUT, selvedge_probe_blocking(p->a, p->to_b, 1, briefly, NULL, 0));
    GIVES(SELVEDGE_ERROR_TIMED_OUT,
          selvedge_send_blocking(p->a, p->to_b, 1, "", 1, unanswered, OUT(got)));
    CHECK(got.error == SELVEDGE_ERROR_TIMED_OUT && got.outcome != SELVEDGE_OUTCOME_DONE);
}

TEST(a_negative_time_has_run_out)
{
    selvedge_receive_options_t *late = OPTIONS(receive, .timeout_ns = INT64_MIN);
    selvedge_request_t request;

    GIVES(SELVEDGE_ERROR_TIMED_OUT,
          selvedge_receive_blocking(p->a, p->to_b, 1, NULL, 0, late, NULL, 0));
    OK(selvedge_receive(p->a, p->to_b, 1, NULL, 0, NULL, 0, &request));
    OK(selvedge_set_timeout(p->a, request, -1));
    GIVES(SELVEDGE_ERROR_TIMED_OUT, selvedge_wait_for(p->a, request, NULL, 0));
}
