/* library.h on libselvedge, under `selvedge run`. */
#include <selvedge.h>

static selvedge_worker_t *worker;
static selvedge_peer_t *peers;
/* An operation's token is its group. */
static int pending[GROUPS];

static int check(int result) {
    if (result < 0) fail("Selvedge", selvedge_last_error());
    return result;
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
}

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
