/* Active messages. */
#include "rig.h"

/* What a handler works with, and what it leaves for its test. */
struct scene {
    struct pair *p;
    int runs, received, error;
    selvedge_caller_t caller;
    selvedge_claim_t claim;
    struct iovec parts[2];
};

#define HANDLER(name) \
    static void name(selvedge_responder_t *r, const selvedge_active_message_t *m, void *argument)

HANDLER(answer_both_ways)
{
    struct scene *scene = argument;
    CHECK(m->size == sizeof *m && m->peer == scene->p->to_a && m->id == 65535);
    CHECK(m->header_len == 4 && !memcmp(m->header, "head", 4));
    CHECK(m->len == 4 && !memcmp(m->data, "body", 4));
    GIVES(0, selvedge_responder_promise_reply(r, &scene->caller));
    OK(selvedge_responder_send_active(r, m->peer, 2, NULL, 0, NULL));
    OK(selvedge_responder_send(r, m->peer, 5, m->data, m->len, OPTIONS(send, .channel = 1)));
    INVALID("`data`", selvedge_responder_send(r, m->peer, 5, NULL, 1, NULL));
    INVALID("`caller`", selvedge_responder_promise_reply(r, NULL));
    INVALID("`claim`", selvedge_responder_claim(r, NULL));
    INVALID("`then`", selvedge_responder_receive(r, NULL, 0, 0, NULL, NULL));
}

HANDLER(count)
{
    CHECK(m->data && m->len == 0 && m->header_len == 0);
    ((struct scene *)argument)->runs++;
}

TEST(a_handler_sees_its_message_in_place_and_can_send)
{
    struct scene scene = {.p = p};

    OK(selvedge_set_handler(p->b, 65535, answer_both_ways, &scene));
    OK(selvedge_set_handler(p->a, 2, count, &scene));
    OK(selvedge_receive_alloc(p->a, p->to_b, 5, OPTIONS(receive, .channel = 1), 0, NULL));
    OK(selvedge_try_send_active(p->a, p->to_b, 65535, "body", 4,
                                OPTIONS(active, .header = "head", .header_len = 4)));
    selvedge_status_t got = next(p, p->a);
    CHECK(got.len == 4 && !memcmp(got.data, "body", 4));
    WHILE(p, scene.runs == 0);
}

HANDLER(misuse_the_worker)
{
    struct scene *scene = argument;
    selvedge_worker_t *own = scene->p->b;
    FAILS(SELVEDGE_ERROR_IN_USE, "responder", selvedge_progress(own));
    GIVES(SELVEDGE_ERROR_IN_USE, selvedge_try_send(own, m->peer, 0, NULL, 0, NULL));
    GIVES(SELVEDGE_ERROR_IN_USE, selvedge_remove_handler(own, 1));
    GIVES(SELVEDGE_ERROR_IN_USE, selvedge_try_put(own, m->peer, 1, 0, NULL, 0, NULL));
    GIVES(SELVEDGE_ERROR_IN_USE, selvedge_job_from_env(own, &(selvedge_job_t *){NULL}));
    GIVES(SELVEDGE_ERROR_IN_USE, selvedge_worker_free(own));
    CHECK(selvedge_fd(scene->p->a) >= 0);
    scene->runs++;
}

TEST(a_handler_cannot_use_its_own_worker_but_can_use_another)
{
    struct scene scene = {.p = p};

    OK(selvedge_set_handler(p->b, 1, misuse_the_worker, &scene));
    for (int round = 1; round <= 2; round++) {
        OK(selvedge_try_send_active(p->a, p->to_b, 1, NULL, 0, NULL));
        WHILE(p, scene.runs < round);
    }
}

HANDLER(reply_unless_empty)
{
    struct scene *scene = argument;
    GIVES(1, selvedge_responder_promise_reply(r, &scene->caller));
    if (m->len > 0)
        OK(selvedge_responder_reply(r, scene->caller, m->data, m->len));
    scene->runs++;
}

TEST(a_call_gets_a_reply_at_once_or_later_or_ends_without_one)
{
    struct scene scene = {.p = p};
    struct iovec parts[] = {{"ec", 2}, {"ho", 2}};
    selvedge_counters_t counters;
    selvedge_status_t got;

    OK(selvedge_set_handler(p->b, 1, reply_unless_empty, &scene));
    OK(selvedge_call(p->a, p->to_b, 1, parts, 2, OPTIONS(active, .flags = SELVEDGE_FLAG_LIST), 8,
                     NULL));
    got = next(p, p->a);
    CHECK(got.error == SELVEDGE_OK && got.token == 8 && got.len == 4 && !memcmp(got.data, "echo", 4));

    OK(selvedge_call(p->a, p->to_b, 1, NULL, 0, NULL, 0, NULL));
    WHILE(p, scene.runs < 2);
    OK(selvedge_reply(p->b, scene.caller, "late", 4));
    got = next(p, p->a);
    CHECK(got.len == 4 && !memcmp(got.data, "late", 4));

    OK(selvedge_call(p->a, p->to_b, 1, NULL, 0, NULL, 0, NULL));
    WHILE(p, scene.runs < 3);
    OK(selvedge_decline(p->b, scene.caller));
    GIVES(SELVEDGE_ERROR_DECLINED, next(p, p->a).error);

    OK(selvedge_call(p->a, p->to_b, 1, NULL, 0, OPTIONS(active, .timeout_ns = MILLISECOND), 0, NULL));
    GIVES(SELVEDGE_ERROR_TIMED_OUT, next(p, p->a).error);

    OK(selvedge_remove_handler(p->b, 1));
    OK(selvedge_call(p->a, p->to_b, 1, "lost", 4, NULL, 0, NULL));
    got = next(p, p->a);
    CHECK(got.error == SELVEDGE_ERROR_DECLINED && !got.data && *got.message);
    GIVES(1, selvedge_counters(p->b, p->to_a, OUT(counters)));
    CHECK(counters.unhandled >= 1);
}

static void received(selvedge_responder_t *r, const selvedge_status_t *status, size_t status_size,
                     void *argument)
{
    struct scene *scene = argument;
    CHECK(status_size == sizeof *status);
    CHECK(status->error == SELVEDGE_OK ? status->len == LONG_LEN : *status->message != '\0');
    INVALID("no active message", selvedge_responder_claim(r, &scene->claim));
    GIVES(SELVEDGE_ERROR_IN_USE, selvedge_progress(scene->p->b));
    scene->error = status->error;
    scene->received++;
}

HANDLER(receive_into_parts)
{
    struct scene *scene = argument;
    CHECK(!m->data && m->len == LONG_LEN);
    INVALID("flags", selvedge_responder_receive(r, NULL, 0, SELVEDGE_FLAG_MORE, received, scene));
    OK(selvedge_responder_receive(r, scene->parts, 2, SELVEDGE_FLAG_LIST, received, scene));
    scene->runs++;
}

TEST(a_handler_chooses_where_a_long_payload_goes_and_always_hears_how_that_ended)
{
    unsigned char *sent = pattern(LONG_LEN), *buf = calloc(1, LONG_LEN);
    struct scene scene = {.p = p, .parts = {{buf, 5}, {buf + 5, LONG_LEN - 5}}};

    OK(selvedge_set_handler(p->b, 1, receive_into_parts, &scene));
    OK(selvedge_send_active(p->a, p->to_b, 1, sent, LONG_LEN, NULL, 0, NULL));
    OK(next(p, p->a).error);
    WHILE(p, scene.received == 0);
    CHECK(scene.error == SELVEDGE_OK && !memcmp(buf, sent, LONG_LEN));

    OK(selvedge_send_active(p->a, p->to_b, 1, sent, LONG_LEN, NULL, 0, NULL));
    WHILE(p, scene.runs < 2);
    OK(selvedge_worker_free(p->b));
    p->b = NULL;
    CHECK(scene.received == 2);
    next(p, p->a);
    free(sent);
    free(buf);
}

HANDLER(claim_if_there_is_a_header)
{
    if (m->header_len > 0)
        OK(selvedge_responder_claim(r, &((struct scene *)argument)->claim));
}

TEST(a_long_payload_is_claimed_for_later_or_else_declined)
{
    unsigned char *sent = pattern(LONG_LEN);
    struct scene scene = {.p = p};
    selvedge_active_options_t *options = OPTIONS(active, .header = sent);

    OK(selvedge_set_handler(p->b, 1, claim_if_there_is_a_header, &scene));
    OK(selvedge_send_active(p->a, p->to_b, 1, sent, LONG_LEN, options, 0, NULL));
    GIVES(SELVEDGE_ERROR_DECLINED, next(p, p->a).error);

    options->header_len = SELVEDGE_MAX_HEADER + 1;
    INVALID("header", selvedge_try_send_active(p->a, p->to_b, 1, NULL, 0, options));
    options->header_len = SELVEDGE_MAX_HEADER;
    OK(selvedge_send_active(p->a, p->to_b, 1, sent, LONG_LEN, options, 0, NULL));
    WHILE(p, scene.claim == 0);
    OK(selvedge_receive_alloc(p->b, 0, 0, OPTIONS(receive, .claim = scene.claim), 0, NULL));
    selvedge_status_t got = next(p, p->b);
    CHECK(got.len == LONG_LEN && !memcmp(got.data, sent, LONG_LEN));
    OK(next(p, p->a).error);
    free(sent);
}
