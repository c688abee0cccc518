/* What holds for every function: errors, NULL, and structs that grow. */
#include "rig.h"

TEST(the_library_has_the_headers_version)
{
    CHECK(strcmp(selvedge_version(), SELVEDGE_VERSION) == 0);
    GIVES(SELVEDGE_VERSION_NUMBER, selvedge_version_number());
}

TEST(each_code_has_its_own_message)
{
    for (int code = SELVEDGE_OK; code >= SELVEDGE_ERROR_RESET; code--)
        for (int other = code - 1; other >= SELVEDGE_ERROR_RESET - 1; other--)
            CHECK(strcmp(selvedge_strerror(code), selvedge_strerror(other)) != 0);
    CHECK(strstr(selvedge_strerror(-1000), "not an error code"));
}

static void *fail_elsewhere(void *unused)
{
    CHECK(*selvedge_last_error() == '\0');
    INVALID("`waker`", selvedge_wake(NULL));
    return unused;
}

TEST(the_last_error_is_each_threads_own_and_outlasts_successes)
{
    pthread_t thread;
    INVALID("`worker`", selvedge_progress(NULL));
    CHECK(pthread_create(&thread, NULL, fail_elsewhere, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    step(p);
    CHECK(strstr(selvedge_last_error(), "`worker`"));
}

static void no_handler(selvedge_responder_t *responder, const selvedge_active_message_t *message,
                       void *argument)
{
    CHECK(!"called");
}

TEST(a_null_handle_is_refused)
{
    selvedge_worker_t *worker = p->a;
    selvedge_buffer_t *buffer;
    selvedge_placement_t *placement;
    selvedge_waker_t *waker;
    selvedge_listener_t *listener;
    selvedge_stream_t *stream;
    selvedge_caller_t caller = {{0}};
    uint64_t number;
    void *data, *out = (uint64_t[32]){0};

    INVALID("`context`", selvedge_worker_new(NULL, &worker));
    CHECK(worker == NULL);
    INVALID("`context`", selvedge_context_setting(NULL, 0, out, 256));
    INVALID("`context`", selvedge_context_transport(NULL, 0, out, 256));
    INVALID("`context`", selvedge_pin_thread(NULL, &placement, NULL, 0));
    INVALID("`context`", selvedge_buffer_new(NULL, 1, &buffer, &data));

    INVALID("`worker`", selvedge_buffer_keep(NULL, out, &buffer));
    INVALID("`worker`", selvedge_wait(NULL, 0));
    INVALID("`worker`", selvedge_arm(NULL));
    INVALID("`worker`", selvedge_fd(NULL));
    INVALID("`worker`", selvedge_waker_new(NULL, &waker));
    INVALID("`worker`", selvedge_address(NULL, out, 256));
    INVALID("`worker`", selvedge_peer_from_bytes(NULL, out, 64, &number));
    INVALID("`worker`", selvedge_peer_from_text(NULL, "", &number));
    INVALID("`worker`", selvedge_connect(NULL, 0, 0, NULL));
    INVALID("`worker`", selvedge_listen(NULL, "127.0.0.1:0", NULL));
    INVALID("`worker`", selvedge_stop_listening(NULL));
    INVALID("`worker`", selvedge_dial(NULL, "", 0, NULL));
    INVALID("`worker`", selvedge_flush(NULL, 0, 0, NULL));
    INVALID("`worker`", selvedge_close(NULL, 0, 0, NULL));
    INVALID("`worker`", selvedge_next_event(NULL, out, 256));
    INVALID("`worker`", selvedge_path(NULL, 0, out, 256));
    INVALID("`worker`", selvedge_counters(NULL, 0, out, 256));
    INVALID("`worker`", selvedge_metrics(NULL, out, 256));
    INVALID("`worker`", selvedge_peer_metrics(NULL, 0, out, 256));
    INVALID("`worker`", selvedge_metrics_to_prometheus(NULL, NULL));
    INVALID("`worker`", selvedge_next_completions(NULL, 1, out, 256));
    INVALID("`worker`", selvedge_poll(NULL, 1, out, 256));
    INVALID("`worker`", selvedge_wait_for(NULL, 0, NULL, 0));
    INVALID("`worker`", selvedge_cancel(NULL, 0));
    INVALID("`worker`", selvedge_set_timeout(NULL, 0, 0));
    INVALID("`worker`", selvedge_try_send(NULL, 0, 0, NULL, 0, NULL));
    INVALID("`worker`", selvedge_send(NULL, 0, 0, NULL, 0, NULL, 0, NULL));
    INVALID("`worker`", selvedge_receive(NULL, 0, 0, NULL, 0, NULL, 0, NULL));
    INVALID("`worker`", selvedge_receive_alloc(NULL, 0, 0, NULL, 0, NULL));
    INVALID("`worker`", selvedge_send_blocking(NULL, 0, 0, NULL, 0, NULL, NULL, 0));
    INVALID("`worker`", selvedge_receive_blocking(NULL, 0, 0, NULL, 0, NULL, NULL, 0));
    INVALID("`worker`", selvedge_probe(NULL, 0, 0, NULL, NULL, 0));
    INVALID("`worker`", selvedge_probe_blocking(NULL, 0, 0, NULL, NULL, 0));
    INVALID("`worker`", selvedge_claim(NULL, 0, 0, NULL, &number, NULL, 0));
    INVALID("`worker`", selvedge_set_handler(NULL, 0, no_handler, NULL));
    INVALID("`worker`", selvedge_remove_handler(NULL, 0));
    INVALID("`worker`", selvedge_try_send_active(NULL, 0, 0, NULL, 0, NULL));
    INVALID("`worker`", selvedge_send_active(NULL, 0, 0, NULL, 0, NULL, 0, NULL));
    INVALID("`worker`", selvedge_call(NULL, 0, 0, NULL, 0, NULL, 0, NULL));
    INVALID("`worker`", selvedge_reply(NULL, caller, NULL, 0));
    INVALID("`worker`", selvedge_bind(NULL, 0, 0, &listener));
    INVALID("`worker`", selvedge_open_stream(NULL, 0, 0, 0, &stream));
    INVALID("`worker`", selvedge_next_ready(NULL, 1, &number));

    INVALID("`responder`", selvedge_responder_send(NULL, 0, 0, NULL, 0, NULL));
    INVALID("`responder`", selvedge_responder_send_active(NULL, 0, 0, NULL, 0, NULL));
    INVALID("`responder`", selvedge_responder_promise_reply(NULL, &caller));
    INVALID("`responder`", selvedge_responder_reply(NULL, caller, NULL, 0));
    INVALID("`responder`", selvedge_responder_receive(NULL, NULL, 0, 0, NULL, NULL));
    INVALID("`responder`", selvedge_responder_claim(NULL, &number));

    INVALID("`listener`", selvedge_accept(NULL, 0, &stream, NULL, 0));
    INVALID("`stream`", selvedge_stream_read(NULL, out, 1, NULL, 0));
    INVALID("`stream`", selvedge_stream_write(NULL, out, 1, NULL, 0));
    INVALID("`stream`", selvedge_stream_flush(NULL, NULL, 0));
    INVALID("`stream`", selvedge_stream_shutdown(NULL, SELVEDGE_SHUT_READ));
    INVALID("`stream`", selvedge_stream_info(NULL, out, 256));
    INVALID("`stream`", selvedge_stream_set_token(NULL, 0));
}

TEST(freeing_null_does_nothing)
{
    OK(selvedge_context_free(NULL));
    OK(selvedge_placement_free(NULL));
    OK(selvedge_buffer_free(NULL));
    OK(selvedge_worker_free(NULL));
    OK(selvedge_waker_free(NULL));
    OK(selvedge_listener_free(NULL));
    OK(selvedge_stream_free(NULL));
    OK(selvedge_region_free(NULL));
    OK(selvedge_job_free(NULL));
    OK(selvedge_team_free(NULL));
}

TEST(a_null_argument_is_named_and_starts_nothing)
{
    selvedge_buffer_t *buffer;
    selvedge_address_t address;
    selvedge_status_t status;
    uint64_t number;

    OK(selvedge_address(p->a, OUT(address)));
    INVALID("`context`", selvedge_context_new(NULL, NULL));
    INVALID("`setting`", selvedge_context_setting(p->context, 0, NULL, 0));
    INVALID("`transport`", selvedge_context_transport(p->context, 0, NULL, 0));
    INVALID("`placement`", selvedge_pin_thread(p->context, NULL, NULL, 0));
    INVALID("`data`", selvedge_buffer_new(p->context, 1, &buffer, NULL));
    INVALID("`buffer`", selvedge_buffer_keep(p->a, NULL, NULL));
    INVALID("`worker`", selvedge_worker_new(p->context, NULL));
    INVALID("`waker`", selvedge_waker_new(p->a, NULL));
    INVALID("`address`", selvedge_address(p->a, NULL, 0));
    INVALID("`bytes`", selvedge_peer_from_bytes(p->a, NULL, 64, &number));
    INVALID("`text`", selvedge_peer_from_text(p->a, NULL, &number));
    INVALID("`peer`", selvedge_peer_from_text(p->a, address.text, NULL));
    INVALID("`host_port`", selvedge_listen(p->a, NULL, NULL));
    INVALID("`host_port`", selvedge_dial(p->a, NULL, 0, NULL));
    INVALID("`event`", selvedge_next_event(p->a, NULL, 0));
    INVALID("`path`", selvedge_path(p->a, p->to_b, NULL, 0));
    INVALID("`counters`", selvedge_counters(p->a, p->to_b, NULL, 0));
    INVALID("`metrics`", selvedge_metrics(p->a, NULL, 0));
    INVALID("`metrics`", selvedge_peer_metrics(p->a, p->to_b, NULL, 0));
    INVALID("`text`", selvedge_metrics_to_prometheus(p->a, NULL));
    INVALID("`statuses`", selvedge_next_completions(p->a, 1, NULL, sizeof status));
    INVALID("`data`", selvedge_try_send(p->a, p->to_b, 0, NULL, 1, NULL));
    INVALID("`data`", selvedge_send(p->a, p->to_b, 0, NULL, 1, NULL, 0, NULL));
    INVALID("`data`", selvedge_receive(p->a, p->to_b, 0, NULL, 1, NULL, 0, NULL));
    INVALID("`data`", selvedge_send_blocking(p->a, p->to_b, 0, NULL, 1, NULL, NULL, 0));
    INVALID("`data`", selvedge_receive_blocking(p->a, p->to_b, 0, NULL, 1, NULL, NULL, 0));
    INVALID("`claim`", selvedge_claim(p->a, p->to_b, 0, NULL, NULL, NULL, 0));
    INVALID("`handler`", selvedge_set_handler(p->a, 0, NULL, NULL));
    INVALID("`data`", selvedge_try_send_active(p->a, p->to_b, 0, NULL, 1, NULL));
    INVALID("`data`", selvedge_send_active(p->a, p->to_b, 0, NULL, 1, NULL, 0, NULL));
    INVALID("`header`",
            selvedge_call(p->a, p->to_b, 0, NULL, 0, OPTIONS(active, .header_len = 1), 0, NULL));
    INVALID("`listener`", selvedge_bind(p->a, 0, 0, NULL));
    INVALID("`stream`", selvedge_open_stream(p->a, p->to_b, 0, 0, NULL));
    INVALID("`tokens`", selvedge_next_ready(p->a, 1, NULL));
    step(p);
    GIVES(0, selvedge_next_completions(p->a, 1, OUT(status)));
}

static int send_with(struct pair *p, const selvedge_send_options_t *options)
{
    return selvedge_send(p->a, p->to_b, 1, NULL, 0, options, 0, NULL);
}

TEST(options_may_be_zero_or_from_a_later_release_that_sets_nothing_new)
{
    struct {
        selvedge_send_options_t known;
        uint64_t later;
    } grown = {{.size = sizeof grown, .channel = 5}, 0};

    OK(send_with(p, &grown.known));
    CHECK(next(p, p->a).channel == 5);
    OK(send_with(p, &(selvedge_send_options_t){0}));
    CHECK(next(p, p->a).channel == 0);

    grown.later = 1ULL << 63;
    INVALID("upgrade", send_with(p, &grown.known));
    INVALID("`size` is 0", send_with(p, &(selvedge_send_options_t){.channel = 5}));
    INVALID("sizeof(selvedge_send_options_t)", send_with(p, &(selvedge_send_options_t){.size = 8}));
    INVALID("sizeof", send_with(p, &(selvedge_send_options_t){.size = SIZE_MAX}));
    INVALID("0x100", send_with(p, OPTIONS(send, .flags = 0x100)));
    INVALID("channel 65536", send_with(p, OPTIONS(send, .channel = 65536)));
    INVALID("`reserved`",
            selvedge_try_send_active(p->a, p->to_b, 0, NULL, 0, OPTIONS(active, .reserved = 1)));
}

TEST(answers_from_a_later_release_are_filled_at_their_own_size)
{
    struct {
        selvedge_status_t known;
        uint64_t later;
    } grown[3];

    memset(grown, 0xFF, sizeof grown);
    for (uint64_t token = 0; token < 2; token++) {
        selvedge_request_t request;
        OK(selvedge_receive(p->a, p->to_b, 1, NULL, 0, NULL, token, &request));
        OK(selvedge_cancel(p->a, request));
    }
    INVALID("sizeof(selvedge_status_t)", selvedge_next_completions(p->a, 3, &grown->known, 8));
    GIVES(2, selvedge_next_completions(p->a, 3, &grown->known, sizeof *grown));
    for (uint64_t token = 0; token < 2; token++)
        CHECK(grown[token].known.token == token && grown[token].later == 0);
    CHECK(grown[2].known.request == UINT64_MAX && grown[2].known.error == -1);

    OK(selvedge_try_send(p->b, p->to_a, 1, "data", 4, NULL));
    OK(selvedge_receive_alloc(p->a, p->to_b, 1, NULL, 0, NULL));
    while (selvedge_poll(p->a, 1, &grown[2].known, sizeof *grown) == 0)
        continue;
    CHECK(grown[2].later == 0 && grown[2].known.len == 4 && !memcmp(grown[2].known.data, "data", 4));
}

TEST(made_up_numbers_give_errors)
{
    selvedge_counters_t counters;
    selvedge_path_t path;
    const uint64_t numbers[] = {0, 12345, 1ULL << 63, UINT64_MAX};

    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        uint64_t number = numbers[i];
        CHECK(selvedge_try_send(p->a, number, 0, NULL, 0, NULL) < SELVEDGE_ERROR_WOULD_BLOCK);
        OK(selvedge_flush(p->a, number, 0, NULL));
        CHECK(next(p, p->a).error < 0);
        GIVES(0, selvedge_path(p->a, number, OUT(path)));
        GIVES(0, selvedge_counters(p->a, number, OUT(counters)));
        OK(selvedge_cancel(p->a, number));
        OK(selvedge_set_timeout(p->a, number, 0));
        INVALID("request", selvedge_wait_for(p->a, number, NULL, 0));
        CHECK(selvedge_reply(p->a, (selvedge_caller_t){{number, number}}, NULL, 0) < 0);
    }
    INVALID("negative", selvedge_send(p->a, p->to_b, 0, "", (size_t)-1, NULL, 0, NULL));
}
