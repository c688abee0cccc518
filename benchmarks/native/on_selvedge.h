/* library.h on libselvedge, under `selvedge run`.
 *
 * With OTHER_RECEIVE in the environment, each of two ranks first posts a receive that no message
 * matches. It is one of "deadline", "wildcard" and "no-buffer", which stay, or "cancelled". */
#include <selvedge.h>
#include <string.h>

enum { HANDLER_ID = 1 };

static selvedge_worker_t *worker;
static selvedge_peer_t *peers;
/* An operation's token is its group. */
static int pending[GROUPS];
/* The token of the other receive, which fails when its peer leaves. */
enum { NO_GROUP = GROUPS };

static int check(int result) {
    if (result < 0) fail("Selvedge", selvedge_last_error());
    return result;
}

static void take_cancellation(void) {
    selvedge_status_t status;
    while (check(selvedge_next_completions(worker, 1, &status, sizeof status)) == 0) {
        check(selvedge_wait(worker, SELVEDGE_FOREVER));
    }
    if (status.error != SELVEDGE_ERROR_CANCELLED) fail("a cancelled receive", "it ended otherwise");
}

static void post_other_receive(const char *kind) {
    static uint64_t buffer;
    const uint64_t tag = 1ull << 40;
    selvedge_peer_t peer = peers[rank ^ 1];
    selvedge_receive_options_t options = {.size = sizeof options};
    selvedge_request_t request;

    /* An exchange first, so that the receive meets a link that is up. */
    post_send(0, rank ^ 1, 0, NULL, 0);
    post_receive(0, rank ^ 1, 0, NULL, 0);
    complete(0);

    if (strcmp(kind, "no-buffer") == 0) {
        check(selvedge_receive_alloc(worker, peer, tag, NULL, NO_GROUP, NULL));
        return;
    }
    if (strcmp(kind, "deadline") == 0) {
        options.timeout_ns = 3600 * 1000000000ll;
    } else if (strcmp(kind, "wildcard") == 0) {
        peer = SELVEDGE_ANY_PEER;
        options.ignore = tag - 1;
    } else if (strcmp(kind, "cancelled") != 0) {
        fail("OTHER_RECEIVE", "it must be deadline, wildcard, no-buffer or cancelled");
    }
    check(selvedge_receive(worker, peer, tag, &buffer, sizeof buffer, &options, NO_GROUP, &request));
    if (strcmp(kind, "cancelled") == 0) {
        check(selvedge_cancel(worker, request));
        take_cancellation();
    }
}

static void join(void) {
    selvedge_context_t *context;
    selvedge_job_t *job;
    check(selvedge_context_new(NULL, &context));
    check(selvedge_worker_new(context, &worker));
    check(selvedge_job_from_env(worker, &job));
    rank = check(selvedge_job_rank(job));
    ranks = check(selvedge_job_size(job));
    peers = calloc((size_t)ranks, sizeof *peers);
    if (peers == NULL) fail("cannot list the peers", "out of memory");
    for (int at = 0; at < ranks; at++) check(selvedge_job_peer(worker, job, (size_t)at, &peers[at]));
    const char *other = getenv("OTHER_RECEIVE");
    if (other != NULL) post_other_receive(other);
}

static void leave(void) { check(selvedge_worker_free(worker)); }

static void post_send(int group, int peer, int tag, const void *data, size_t length) {
    check(selvedge_send(worker, peers[peer], (uint64_t)tag, data, length, NULL, (uint64_t)group, NULL));
    pending[group]++;
}

static void post_receive(int group, int peer, int tag, void *room, size_t length) {
    check(selvedge_receive(worker, peers[peer], (uint64_t)tag, room, length, NULL, (uint64_t)group, NULL));
    pending[group]++;
}

static void complete(int group) {
    enum { AT_ONCE = 32 };
    selvedge_status_t statuses[AT_ONCE];
    while (pending[group] > 0) {
        int count = check(selvedge_next_completions(worker, AT_ONCE, statuses, sizeof *statuses));
        for (int i = 0; i < count; i++) {
            if (statuses[i].token == NO_GROUP) continue;
            if (statuses[i].error != SELVEDGE_OK) fail("Selvedge", statuses[i].message);
            pending[statuses[i].token]--;
        }
        if (count == 0) check(selvedge_wait(worker, SELVEDGE_FOREVER));
    }
}

static void send_now(int peer, int tag, const void *data, size_t length) {
    post_send(GROUPS - 1, peer, tag, data, length);
    complete(GROUPS - 1);
}

/* Not a blocking receive, into whose buffer the sender may not help to copy. */
static void receive_now(int peer, int tag, void *room, size_t length) {
    post_receive(GROUPS - 1, peer, tag, room, length);
    complete(GROUPS - 1);
}

static void on_active(selvedge_responder_t *responder, const selvedge_active_message_t *message,
                      void *argument) {
    (void)responder, (void)argument;
    if (message->data == NULL) fail("an active message", "it is too long to come whole");
    handle(message->data, message->len);
    handled++;
}

static void set_handler(void) { check(selvedge_set_handler(worker, HANDLER_ID, on_active, NULL)); }

static void post_active(int group, int peer, const void *data, size_t length) {
    check(selvedge_send_active(worker, peers[peer], HANDLER_ID, data, length, NULL, (uint64_t)group, NULL));
    pending[group]++;
}

static void await_handled(long total) {
    while (handled < total) check(selvedge_wait(worker, SELVEDGE_FOREVER));
}
