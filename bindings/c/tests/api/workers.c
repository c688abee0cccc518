/* Contexts, peers, and waiting. */
#include "rig.h"

#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static selvedge_setting_t setting_named(selvedge_context_t *context, const char *name)
{
    selvedge_setting_t setting;
    size_t index = 0;
    do
        GIVES(1, selvedge_context_setting(context, index++, OUT(setting)));
    while (strcmp(setting.name, name) != 0);
    return setting;
}

TEST(the_environment_overrides_what_is_set_but_not_what_is_forced)
{
    const char *set[] = {"spin=1us", "KEY=a=b", NULL}, *force[] = {"SELVEDGE_LINGER=1s", NULL};
    selvedge_context_t *context;
    selvedge_setting_t setting;

    CHECK(setenv("SELVEDGE_SPIN", "2us", 1) == 0 && setenv("SELVEDGE_LINGER", "2s", 1) == 0);
    OK(selvedge_context_new(OPTIONS(context, .set = set, .force = force), &context));
    CHECK(unsetenv("SELVEDGE_SPIN") == 0 && unsetenv("SELVEDGE_LINGER") == 0);

    setting = setting_named(context, "SELVEDGE_SPIN");
    CHECK(!strcmp(setting.value, "2us") && !strcmp(setting.origin, "environment") && *setting.help);
    CHECK(!strcmp(setting_named(context, "SELVEDGE_LINGER").value, "1s"));
    CHECK(!strcmp(setting_named(context, "SELVEDGE_KEY").value, "(hidden)"));
    CHECK(!strcmp(setting_named(context, "SELVEDGE_LOG").value, "warn"));
    GIVES(0, selvedge_context_setting(context, SIZE_MAX, OUT(setting)));
    OK(selvedge_context_free(context));
}

static int make_with(const char *setting)
{
    selvedge_context_t *context;
    int result =
        selvedge_context_new(OPTIONS(context, .set = (const char *[]){setting, NULL}), &context);
    CHECK(context == NULL);
    return result;
}

TEST(a_bad_setting_is_named)
{
    FAILS(SELVEDGE_ERROR_INVALID_SETTING, "SELVEDGE_SPIN", make_with("spin=soon"));
    FAILS(SELVEDGE_ERROR_INVALID_SETTING, "did you mean", make_with("spinn=1"));
    FAILS(SELVEDGE_ERROR_INVALID_SETTING, "name=value", make_with("spin"));
    INVALID("UTF-8", make_with("spin=\xFF"));
}

TEST(only_the_chosen_transport_is_usable_and_the_path_says_so)
{
    selvedge_transport_info_t found;
    selvedge_path_t path;
    int usable = 0;

    /* That name chooses two. */
    if (!strcmp(transport, "tcp"))
        return;
    for (size_t i = 0; selvedge_context_transport(p->context, i, OUT(found)) == 1; i++) {
        CHECK((found.unusable == NULL) == (strcmp(found.name, transport) == 0));
        usable += found.unusable == NULL;
    }
    CHECK(usable == 1);
    GIVES(1, selvedge_path(p->a, p->to_b, OUT(path)));
    CHECK(!strcmp(path.transport, transport) && strstr(path.text, path.peer_name) && !path.adapter);
    CHECK(path.eager_max > 0 && path.eager_max < LONG_LEN);
    CHECK(strstr(path.plain_method, "rendezvous") && strstr(path.shared_method, "rendezvous"));
}

static void *pin(void *unused)
{
    char cpu[32];
    int here = sched_getcpu();
    selvedge_context_t *context;
    selvedge_placement_t *placement;
    selvedge_placement_info_t info;
    cpu_set_t allowed;

    snprintf(cpu, sizeof cpu, "pin=%d", here);
    OK(selvedge_context_new(OPTIONS(context, .force = (const char *[]){cpu, NULL}), &context));
    OK(selvedge_pin_thread(context, &placement, OUT(info)));
    OK(selvedge_context_free(context));
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    CHECK(info.cpu == here && CPU_COUNT(&allowed) == 1 && CPU_ISSET(here, &allowed) && *info.reason);
    OK(selvedge_placement_free(placement));
    return unused;
}

TEST(a_thread_is_pinned_where_the_setting_says)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, pin, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

TEST(every_form_of_an_address_names_the_same_peer)
{
    selvedge_address_t address;
    selvedge_peer_t whole, brief;

    OK(selvedge_address(p->b, OUT(address)));
    OK(selvedge_peer_from_bytes(p->a, address.bytes, address.len, &whole));
    OK(selvedge_peer_from_bytes(p->a, address.short_bytes, SELVEDGE_SHORT_ADDRESS_LEN, &brief));
    CHECK(whole == p->to_b && brief == p->to_b);
    INVALID("address", selvedge_peer_from_bytes(p->a, address.bytes, 5, &whole));
    INVALID("address", selvedge_peer_from_text(p->a, "nonsense", &whole));
}

TEST(a_listener_can_be_dialled_until_it_stops)
{
    const char *bound;
    char expected[32];
    int port = selvedge_listen(p->b, "127.0.0.1:0", &bound);

    snprintf(expected, sizeof expected, "127.0.0.1:%d", port);
    CHECK(port > 0 && !strcmp(bound, expected));
    OK(selvedge_dial(p->a, bound, 7, NULL));
    selvedge_status_t status = next(p, p->a);
    CHECK(status.error == SELVEDGE_OK && status.token == 7 && status.peer == p->to_b);

    CHECK(selvedge_listen(p->a, bound, NULL) < 0);
    OK(selvedge_stop_listening(p->b));
    GIVES(port, selvedge_listen(p->a, bound, NULL));
    CHECK(selvedge_listen(p->b, "127.0.0.1", NULL) < 0);
}

TEST(a_snapshot_comes_as_text_and_as_json)
{
    const char *text, *json;

    OK(selvedge_send(p->a, p->to_b, 77, "lost", 4, NULL, 0, NULL));
    OK(selvedge_flush(p->a, p->to_b, 1, NULL));
    CHECK(next(p, p->a).token == 0 && next(p, p->a).token == 1);
    OK(selvedge_snapshot(p->b, &text, &json));
    CHECK(strstr(text, "tag 77") && strstr(json, "\"tag\":\"77\""));
    OK(selvedge_snapshot(p->b, NULL, NULL));
}

TEST(a_close_delivers_and_is_reported)
{
    selvedge_event_t event;
    selvedge_counters_t counters;

    OK(selvedge_send(p->a, p->to_b, 1, "last", 4, NULL, 0, NULL));
    OK(selvedge_flush(p->a, p->to_b, 1, NULL));
    CHECK(next(p, p->a).token == 0 && next(p, p->a).token == 1);
    GIVES(1, selvedge_counters(p->b, p->to_a, OUT(counters)));
    CHECK(counters.messages_received == 1 && counters.bytes_received == 4);
    CHECK(counters.arrived_unmatched == 1 && counters.messages_sent == 0);

    OK(selvedge_close(p->a, p->to_b, 2, NULL));
    OK(next(p, p->a).error);
    WHILE(p, selvedge_next_event(p->b, OUT(event)) == 0);
    CHECK(event.kind == SELVEDGE_EVENT_CLOSED && event.peer == p->to_a);
    GIVES(SELVEDGE_ERROR_PEER_CLOSED, selvedge_try_send(p->b, p->to_a, 1, NULL, 0, NULL));
    GIVES(SELVEDGE_ERROR_CLOSED, selvedge_try_send(p->a, p->to_b, 1, NULL, 0, NULL));
}

TEST(metrics_count_traffic_and_errors_and_outlast_their_peer)
{
    static selvedge_metrics_t metrics;
    const char *text;
    selvedge_request_t receive;

    OK(selvedge_send(p->a, p->to_b, 1, "seven..", 7, NULL, 0, NULL));
    OK(selvedge_flush(p->a, p->to_b, 1, NULL));
    CHECK(next(p, p->a).token == 0 && next(p, p->a).token == 1);
    OK(selvedge_receive_alloc(p->b, p->to_a, 2, NULL, 0, &receive));
    OK(selvedge_set_timeout(p->b, receive, 0));
    selvedge_status_t status = next(p, p->b);
    CHECK(status.error == SELVEDGE_ERROR_TIMED_OUT && status.peer == p->to_a);
    CHECK(strstr(status.message, "the receive from peer ") && strstr(status.message, "tag 2 "));

    GIVES(1, selvedge_peer_metrics(p->b, p->to_a, OUT(metrics)));
    CHECK(metrics.tagged.received == 1 && metrics.tagged.bytes_received == 7);
    CHECK(metrics.tagged.sent == 0 && metrics.unexpected == 1 && metrics.peers_arrived == 0);
    CHECK(metrics.errors[-SELVEDGE_ERROR_TIMED_OUT] == 1 && metrics.errors[0] == 1);

    OK(selvedge_close(p->a, p->to_b, 2, NULL));
    OK(next(p, p->a).error);
    GIVES(0, selvedge_peer_metrics(p->a, p->to_b, OUT(metrics)));
    OK(selvedge_metrics(p->a, OUT(metrics)));
    CHECK(metrics.tagged.sent == 1 && metrics.tagged.bytes_sent == 7 && metrics.errors[0] == 0);
    CHECK(metrics.peers_arrived == 1 && metrics.peers_failed == 0 && metrics.uptime_ns > 0);
    OK(selvedge_metrics_to_prometheus(p->a, &text));
    CHECK(strstr(text, "kind=\"tagged\",direction=\"sent\"} 7\n"));
}

TEST(a_peer_that_is_gone_is_reported_with_the_cause)
{
    selvedge_worker_t *gone;
    selvedge_address_t address;
    selvedge_peer_t peer;
    selvedge_event_t event;

    OK(selvedge_worker_new(p->context, &gone));
    OK(selvedge_address(gone, OUT(address)));
    OK(selvedge_peer_from_text(p->a, address.text, &peer));
    OK(selvedge_worker_free(gone));
    OK(selvedge_connect(p->a, peer, 0, NULL));
    selvedge_status_t status = next(p, p->a);
    CHECK(status.error == SELVEDGE_ERROR_UNREACHABLE && status.peer == peer);
    GIVES(1, selvedge_next_event(p->a, OUT(event)));
    CHECK(event.kind == SELVEDGE_EVENT_FAILED && event.error == SELVEDGE_ERROR_UNREACHABLE);
    CHECK(event.peer == peer && *event.message && !strcmp(event.message, status.message));
}

static void *wake(void *waker)
{
    OK(selvedge_wake(waker));
    return NULL;
}

TEST(a_waker_ends_a_wait_and_may_outlive_its_worker)
{
    selvedge_waker_t *waker;
    pthread_t thread;

    OK(selvedge_waker_new(p->b, &waker));
    WHILE(p, selvedge_wait(p->b, 0) == 1);
    GIVES(0, selvedge_wait(p->b, MILLISECOND));
    GIVES(0, selvedge_wait(p->b, -1));
    CHECK(pthread_create(&thread, NULL, wake, waker) == 0);
    GIVES(1, selvedge_wait(p->b, SELVEDGE_FOREVER));
    CHECK(pthread_join(thread, NULL) == 0);
    OK(selvedge_worker_free(p->b));
    p->b = NULL;
    OK(selvedge_wake(waker));
    OK(selvedge_waker_free(waker));
}

TEST(a_message_makes_an_armed_descriptor_readable)
{
    struct pollfd watched = {.fd = selvedge_fd(p->b), .events = POLLIN};

    WHILE(p, selvedge_arm(p->b) == 0);
    OK(selvedge_try_send(p->a, p->to_b, 1, NULL, 0, NULL));
    CHECK(poll(&watched, 1, -1) == 1 && watched.revents == POLLIN);
}

TEST(a_forked_child_is_refused_and_its_frees_leave_the_parent_alone)
{
    int status;
    pid_t child = fork();

    if (child == 0) {
        INVALID("fork", selvedge_try_send(p->a, p->to_b, 1, "child", 5, NULL));
        OK(selvedge_worker_free(p->a));
        OK(selvedge_worker_free(p->b));
        _exit(EXIT_SUCCESS);
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    OK(selvedge_try_send(p->a, p->to_b, 1, "parent", 6, NULL));
    OK(selvedge_receive_alloc(p->b, p->to_a, 1, NULL, 0, NULL));
    CHECK(next(p, p->b).len == 6);
}
