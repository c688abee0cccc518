/* Fills one of a worker's tables, lets it stand, and empties it, for benchmarks/tables to count.
 * `tables CASE ENTRIES` runs a case, and `tables` lists each with its larger number of entries and
 * whether it may grow. */
#include <selvedge.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { MOST = 60000, USUAL = 10000, MOST_LINKS = 1000 };
enum { LONG = 256 << 10, BATCH = 64, IDLE_CALLS = 100 };
/* NEWEST empties from the newest entry. HELD leaves `b` undriven until the table is empty.
 * BACKLOG has more entries, so that neither size fits in a ring. GROWS is a documented limit. */
enum { NEWEST = 1, HELD = 2, TCP = 4, LINKS = 8, BACKLOG = 16, GROWS = 32 };
#define HOUR 3600000000000
#define ANY SELVEDGE_ANY_PEER
#define MUST(call) ((call) < 0 ? fail(#call, selvedge_last_error()) : (void)0)
#define STEP(name, ...) static void name(int i) { (void)i; __VA_ARGS__; }
#define WITH(kind, ...) &(selvedge_##kind##_options_t){sizeof(selvedge_##kind##_options_t), __VA_ARGS__}

static selvedge_context_t *context;
static selvedge_worker_t *a, *b, *others[MOST_LINKS];
static selvedge_peer_t to_a, to_b, peers[MOST];
static selvedge_request_t requests[MOST];
static selvedge_claim_t claims[MOST];
static selvedge_caller_t callers[MOST];
static selvedge_region_t *regions[MOST];
static selvedge_remote_key_t keys[MOST];
static selvedge_tally_t tallies[MOST];
static selvedge_listener_t *listeners[MOST];
static selvedge_stream_t *opened[MOST], *accepted[MOST];
static selvedge_buffer_t *buffers[MOST];
static selvedge_job_t *jobs[2];
static selvedge_team_t *teams[MOST], *team_of_b;
static selvedge_status_t statuses[MOST];
static char addresses[MOST][SELVEDGE_SHORT_ADDRESS_LEN], out[LONG], in[LONG];
static uint64_t words[MOST];
static int entries, is_held, ended, failed, calls;

static void fail(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}

/* One progress, and the completions that there then are. Says whether there was any work. */
static int turn(selvedge_worker_t *worker) {
    selvedge_status_t batch[BATCH];
    int worked = selvedge_progress(worker), count;
    MUST(worked);
    while ((count = selvedge_next_completions(worker, BATCH, batch, sizeof *batch)) > 0) {
        for (ended += count, worked = 1; count--;) failed += batch[count].error != SELVEDGE_OK;
    }
    return worked;
}
static int turns(void) { return turn(a) | (!is_held && turn(b)); }
static void settle(void) {
    for (int quiet = 0; quiet < 4;) quiet = turns() ? 0 : quiet + 1;
}
/* Drives a third worker too, if there is one, until the next completion. That one is not counted. */
static void await_one(selvedge_worker_t *third) {
    int before = ended;
    while (ended == before) (void)(turns() | (third && turn(third)));
    ended--;
}
static selvedge_peer_t handle(selvedge_worker_t *from, selvedge_worker_t *to, char *copy) {
    selvedge_address_t address;
    selvedge_peer_t peer = ANY;
    MUST(selvedge_address(to, &address, sizeof address));
    if (copy) memcpy(copy, address.short_bytes, sizeof *addresses);
    if (from) MUST(selvedge_peer_from_text(from, address.text, &peer));
    return peer;
}
static void on_message(selvedge_responder_t *responder, const selvedge_active_message_t *message, void *argument) {
    (void)message, (void)argument;
    if (selvedge_responder_promise_reply(responder, &callers[calls]) == 1) calls++;
    else ended++;
}
static void post_for(int i, uint64_t tag, uint64_t ignore, int64_t timeout) {
    MUST(selvedge_receive(a, ignore ? ANY : to_b, tag, in, 8, WITH(receive, .ignore = ignore, .timeout_ns = timeout), 0, &requests[i]));
}

/* Worker `a` has the table, and `b` is its peer. Tags leave their low 16 bits for masks. */
#define TAG ((uint64_t)i << 16)
STEP(nothing, )
STEP(post, post_for(i, TAG, 0, 0))
STEP(post_wild, post_for(i, TAG, 0xff, 0))
STEP(post_masks, post_for(i, TAG, i + 1, 0))
STEP(post_five_masks, post_for(i, TAG, i % 5 + 1, 0))
STEP(post_timed, post_for(i, TAG, 0, HOUR))
STEP(post_long, MUST(selvedge_receive(a, to_b, TAG, in, LONG, NULL, 0, &requests[i])))
STEP(feed, MUST(selvedge_send(b, to_a, TAG, out, 8, NULL, 0, NULL)))
STEP(feed_long, MUST(selvedge_send(b, to_a, TAG, out, LONG, NULL, 0, NULL)))
STEP(cancel, MUST(selvedge_cancel(a, requests[i])))
STEP(expire, MUST(selvedge_set_timeout(a, requests[i], 1)))
STEP(postpone, for (int k = 2; k < 6; k++) MUST(selvedge_set_timeout(a, requests[i], k * HOUR - i)))
STEP(probe, if (selvedge_probe(a, to_b, TAG, NULL, NULL, 0) != 1) fail("probe", "no message"))
STEP(claim, if (selvedge_claim(a, to_b, TAG, NULL, &claims[i], NULL, 0) != 1) fail("claim", "no message"))
STEP(take_claim, claim(i); MUST(selvedge_receive(a, ANY, 0, in, 8, WITH(receive, .claim = claims[i]), 0, NULL)))
STEP(post_and_cancel, post_long(i); cancel(i))
STEP(send_short, MUST(selvedge_send(a, to_b, TAG, out, 4096, NULL, 0, &requests[i])))
STEP(send_long, MUST(selvedge_send(a, to_b, TAG, out, LONG, NULL, 0, &requests[i])))
STEP(send_acked, MUST(selvedge_send(a, to_b, TAG, out, 8, WITH(send, .flags = SELVEDGE_FLAG_ACKNOWLEDGED), 0, &requests[i])))
STEP(take_long, MUST(selvedge_receive(b, to_a, TAG, in, 8, NULL, 0, NULL)))
STEP(flush, send_acked(i); MUST(selvedge_flush(a, to_b, 0, &requests[i])))
STEP(close_b, if (i == 0) MUST(selvedge_close(b, to_a, 0, NULL)), ended--)
STEP(complete, post(i); cancel(i))
STEP(wait_for, ended++; failed += selvedge_wait_for(a, requests[i], NULL, 0) < 0)
STEP(lend, MUST(selvedge_receive_alloc(a, to_b, TAG, NULL, 0, NULL)))
STEP(borrow_all, ended += selvedge_next_completions(a, entries, statuses, sizeof *statuses))
STEP(lend_all, lend(i); if (i == entries - 1) borrow_all(i))
STEP(feed_all, feed(i); settle())
STEP(keep, MUST(selvedge_buffer_keep(a, statuses[i].data, &buffers[i])))
STEP(allocate, void *data; MUST(selvedge_buffer_new(context, 4096, &buffers[i], &data)))
STEP(release, MUST(selvedge_buffer_free(buffers[i])))
STEP(call, MUST(selvedge_call(a, to_b, 0, out, 8, NULL, 0, &requests[i])))
STEP(reply, MUST(selvedge_reply(b, callers[i], out, 8)))
STEP(reply_in_turn, while (calls <= i) turns(); reply(i))
/* Until a reply has shown what replies cost, all but the first 128 calls are deferred. */
STEP(call_first, if (i == 0) call(0), settle(), reply(0), await_one(NULL), calls = 0)
STEP(set_handler, MUST(selvedge_set_handler(a, i, on_message, NULL)))
STEP(run_handler, MUST(selvedge_send_active(b, to_a, i, out, 8, NULL, 0, NULL)))
STEP(remove_handler, MUST(selvedge_remove_handler(a, i)))
STEP(enrol, selvedge_region_info_t info;
     MUST(selvedge_region_register(context, &words[i], 8, SELVEDGE_RIGHT_ALL, NULL, &regions[i]));
     MUST(selvedge_region_info(regions[i], &info, sizeof info)); keys[i] = info.key)
STEP(attach, enrol(i); MUST(selvedge_attach(b, to_a, keys[i], 0, NULL)))
STEP(shut, MUST(selvedge_revoke(a, regions[i], 0, &requests[i])))
STEP(watch, MUST(selvedge_watch(a, regions[i], 0, 1, 0, &requests[i])))
STEP(store, words[i] = 1)
STEP(attach_first, if (i == 0) enrol(0), MUST(selvedge_attach(a, to_b, keys[0], 0, NULL)), await_one(NULL))
STEP(put, MUST(selvedge_put(a, to_b, keys[i], 0, out, 8, NULL, 0, &requests[i])))
STEP(put_one, MUST(selvedge_put(a, to_b, keys[0], 0, out, 8, NULL, 0, &requests[i])))
STEP(get, MUST(selvedge_get(a, to_b, keys[0], 0, in, 8, NULL, 0, &requests[i])))
STEP(flush_put, put_one(i); MUST(selvedge_flush_memory(a, ANY, 0, &requests[i])))
STEP(tally, MUST(selvedge_tally_new(a, &tallies[i])))
STEP(tally_first, attach_first(i); if (i == 0) tally(0))
STEP(watch_own, tally(i); MUST(selvedge_watch_tally(a, tallies[i], 1, 0, &requests[i])))
STEP(watch_first, MUST(selvedge_watch_tally(a, tallies[0], i + 1, 0, &requests[i])))
STEP(put_counted, MUST(selvedge_put(a, to_b, keys[0], 0, out, 8, WITH(access, .tally = tallies[0]), 0, NULL)))
STEP(free_tally, MUST(selvedge_tally_free(a, tallies[i])))
STEP(bind_port, MUST(selvedge_bind(a, 0, i, &listeners[i])))
STEP(unbind, MUST(selvedge_listener_free(listeners[i])))
STEP(bind_first, if (i == 0) MUST(selvedge_bind(b, 1, 0, &listeners[0])))
STEP(ask_stream, MUST(selvedge_open_stream(a, to_b, 1, i, &opened[i])))
STEP(open_stream, ask_stream(i); int result;
     while ((result = selvedge_accept(listeners[0], i, &accepted[i], NULL, 0)) == SELVEDGE_ERROR_WOULD_BLOCK) turns();
     MUST(result))
STEP(drop_stream, MUST(selvedge_stream_free(opened[i])))
STEP(close_stream, drop_stream(i); MUST(selvedge_stream_free(accepted[i])))
STEP(take_tokens, MUST(selvedge_next_ready(a, MOST, words)); MUST(selvedge_next_ready(b, MOST, words)))
STEP(open_and_take, open_stream(i); take_tokens(i))
STEP(make_address, selvedge_worker_t *worker; MUST(selvedge_worker_new(context, &worker));
     handle(NULL, worker, addresses[i]); MUST(selvedge_worker_free(worker)))
STEP(look_up, MUST(selvedge_peer_from_bytes(a, addresses[i], sizeof *addresses, &peers[i])))
STEP(make_worker, MUST(selvedge_worker_new(context, &others[i])); handle(NULL, others[i], addresses[i]))
STEP(link_up, look_up(i); MUST(selvedge_connect(a, peers[i], 0, NULL)); await_one(others[i]))
STEP(link_down, MUST(selvedge_close(a, peers[i], 0, NULL)); await_one(others[i]))
STEP(link_region, link_up(i); enrol(i);
     MUST(selvedge_attach(others[i], handle(others[i], a, NULL), keys[i], 0, NULL)); await_one(others[i]))
STEP(link_put, link_up(i); enrol(i); MUST(selvedge_put(a, peers[i], keys[i], 0, out, 8, NULL, 0, NULL)); await_one(others[i]))
STEP(link_flush, MUST(selvedge_flush_memory(a, peers[i], 0, NULL)); await_one(others[i]))
STEP(make_team, MUST(selvedge_team_new(a, jobs[0], &teams[i])))
STEP(free_team, MUST(selvedge_team_free(teams[i])))
STEP(team_first, if (i == 0) make_team(0), MUST(selvedge_team_new(b, jobs[1], &team_of_b)))
STEP(barrier, MUST(selvedge_barrier(a, teams[0], 0, &requests[i])))
STEP(barrier_of_b, MUST(selvedge_barrier(b, team_of_b, 0, NULL)))
STEP(barrier_own, MUST(selvedge_barrier(a, teams[i], 0, &requests[i])))
STEP(break_team, barrier_own(i); cancel(i))

/* Each step runs for every entry, and `prepare` is not counted. An entry has `ends` completions
 * or handled messages in all, of which `fails` are errors. -1 is for a number that varies. */
static const struct {
    const char *name;
    void (*prepare)(int), (*fill)(int), (*empty)(int);
    int flags, ends, fails;
} CASES[] = {
    {"posted-in-order", nothing, post, feed, 0, 2, 0},
    {"posted-in-reverse", nothing, post, feed, NEWEST, 2, 0},
    {"posted-wildcard", nothing, post_wild, feed, NEWEST, 2, 0},
    {"posted-mask-each", nothing, post_masks, feed, NEWEST | GROWS, 2, 0},
    {"posted-cancel-oldest", nothing, post, cancel, 0, 1, 1},
    {"posted-cancel-newest", nothing, post, cancel, NEWEST, 1, 1},
    {"posted-peer-closes", nothing, post, close_b, 0, 1, 1},
    {"deadlines-expire", nothing, post_timed, expire, NEWEST, 1, 1},
    {"deadlines-replaced", nothing, post_timed, postpone, 0, 0, 0},
    {"unexpected-in-reverse", nothing, feed, post, NEWEST, 2, 0},
    {"unexpected-wildcard", nothing, feed, post_wild, NEWEST, 2, 0},
    {"unexpected-five-masks", nothing, feed, post_five_masks, NEWEST | GROWS, 2, 0},
    {"unexpected-probed", nothing, feed, probe, NEWEST, 1, 0},
    {"unexpected-claimed", nothing, feed, take_claim, NEWEST, 2, 0},
    {"sends-cancel-oldest", nothing, send_short, cancel, HELD, 1, -1},
    {"sends-cancel-newest", nothing, send_short, cancel, HELD | NEWEST, 1, -1},
    {"sends-acknowledged", nothing, send_acked, nothing, HELD, 1, 0},
    {"flushes-cancelled", nothing, flush, cancel, HELD | NEWEST, 2, 1},
    {"rendezvous-in-reverse", nothing, send_long, take_long, NEWEST, 2, 1},
    {"rendezvous-cancel-oldest", nothing, send_long, cancel, 0, 1, 1},
    {"rendezvous-cancel-newest", nothing, send_long, cancel, NEWEST, 1, 1},
    {"rendezvous-cancel-receive", nothing, feed_long, post_and_cancel, NEWEST, 1, 1},
    {"completions-out-of-turn", nothing, complete, wait_for, NEWEST, 1, 1},
    {"completions-kept", feed_all, lend_all, keep, 0, 2, 0},
    {"buffers", nothing, allocate, release, 0, 0, 0},
    {"calls-deferred", nothing, call, reply_in_turn, 0, 1, 0},
    {"calls-in-reverse", call_first, call, reply, NEWEST, 1, 0},
    {"calls-cancelled", call_first, call, cancel, NEWEST, 1, 1},
    {"handlers-run", nothing, set_handler, run_handler, NEWEST | BACKLOG, 2, 0},
    {"handlers-removed", nothing, set_handler, remove_handler, 0, 0, 0},
    {"regions-revoked", nothing, enrol, shut, 0, 1, 0},
    {"regions-attached", nothing, attach, shut, NEWEST, 2, 0},
    {"watches-met", enrol, watch, store, NEWEST, 1, 0},
    {"watches-cancelled", enrol, watch, cancel, NEWEST, 1, 1},
    {"tallies-freed", nothing, watch_own, free_tally, 0, 1, 1},
    {"tally-watches-met", tally_first, watch_first, put_counted, BACKLOG, 1, 0},
    {"tally-watches-cancelled", tally_first, watch_first, cancel, NEWEST, 1, 1},
    {"puts-queued", attach_first, put_one, nothing, HELD | BACKLOG, 1, 0},
    {"puts-region-each", enrol, put, nothing, HELD, 1, 0},
    {"puts-cancelled", enrol, put, cancel, HELD | NEWEST, 1, 1},
    {"puts-flushed", attach_first, flush_put, nothing, HELD, 2, 0},
    {"gets-queued", attach_first, get, nothing, HELD | BACKLOG, 1, 0},
    {"gets-cancelled", attach_first, get, cancel, HELD | NEWEST | BACKLOG, 1, 1},
    {"ports", nothing, bind_port, unbind, 0, 0, 0},
    {"streams-shm", bind_first, open_stream, close_stream, 0, 0, 0},
    {"streams-tcp", bind_first, open_stream, close_stream, TCP, 0, 0},
    {"streams-tokens-taken", bind_first, open_and_take, close_stream, 0, 0, 0},
    {"streams-opening", bind_first, ask_stream, drop_stream, HELD | NEWEST, 0, 0},
    {"peer-handles", make_address, look_up, look_up, NEWEST, 0, 0},
    {"links", make_worker, link_up, link_down, LINKS, 0, 0},
    {"links-region-each", make_worker, link_region, link_down, LINKS, 0, 0},
    {"links-flushed", make_worker, link_put, link_flush, LINKS | GROWS, 0, 0},
    {"teams", nothing, make_team, free_team, 0, 0, 0},
    {"teams-broken", make_team, break_team, free_team, 0, 1, 1},
    {"barriers-queued", team_first, barrier, barrier_of_b, 0, 2, 0},
    {"barriers-cancelled", team_first, barrier, cancel, NEWEST, 1, 1},
};

/* Several counts, of which the least is taken, since one may include a link's parking. */
static void count_idle(const char *name) {
    for (int round = 0; round < 3; round++) {
        CALLGRIND_ZERO_STATS;
        for (int k = 0; k < IDLE_CALLS; k++) MUST(selvedge_progress(a));
        CALLGRIND_DUMP_STATS_AT(name);
    }
}

static int most_for(int flags) { return flags & LINKS ? MOST_LINKS : flags & BACKLOG ? MOST : USUAL; }

int main(int argc, char **argv) {
    size_t at = 0;
    for (; at < sizeof CASES / sizeof *CASES; at++) {
        if (argc == 1) printf("%s %d %d\n", CASES[at].name, most_for(CASES[at].flags), CASES[at].flags & GROWS);
        else if (strcmp(argv[1], CASES[at].name) == 0) break;
    }
    if (argc == 1) return 0;
    if (argc != 3 || at == sizeof CASES / sizeof *CASES) fail("usage", "tables [CASE ENTRIES]");
    int flags = CASES[at].flags, ends = CASES[at].ends, fails = CASES[at].fails;
    entries = atoi(argv[2]);
    if (entries < 1 || entries > most_for(flags)) fail(argv[2], "out of range");

    const char *force[] = {flags & TCP ? "transports=epoll" : "transports=shm", "devices=lo", "stream_buffer=4KiB", "log=error", NULL};
    MUST(selvedge_context_new(WITH(context, .force = force), &context));
    MUST(selvedge_worker_new(context, &a));
    MUST(selvedge_worker_new(context, &b));
    to_a = handle(b, a, addresses[0]), to_b = handle(a, b, addresses[1]);
    for (int rank = 0; rank < 2; rank++) MUST(selvedge_job_new(rank, 2, addresses, sizeof *addresses, &jobs[rank]));
    MUST(selvedge_set_handler(b, 0, on_message, NULL));
    MUST(selvedge_connect(a, to_b, 0, NULL));
    await_one(NULL);
    settle();
    count_idle("bare");
    CALLGRIND_STOP_INSTRUMENTATION;
    for (int i = 0; i < entries; i++) CASES[at].prepare(i);
    CALLGRIND_START_INSTRUMENTATION;
    settle();

    is_held = flags & HELD;
    CALLGRIND_ZERO_STATS;
    for (int i = 0; i < entries; i++) CASES[at].fill(i);
    /* Taking completions would empty these tables. */
    if (CASES[at].empty != wait_for && CASES[at].empty != keep) settle();
    CALLGRIND_DUMP_STATS_AT("fill");
    /* Links are polled until they have been quiet for 5 ms, which a slow run's are sooner. */
    for (int k = 0; flags & LINKS && k < 10000; k++) usleep(k % 1000 ? 0 : 10000), turns();
    count_idle("idle");

    CALLGRIND_ZERO_STATS;
    for (int i = 0; i < entries; i++) CASES[at].empty(flags & NEWEST ? entries - 1 - i : i);
    for (is_held = 0; ended < ends * entries;) turns();
    settle();
    CALLGRIND_DUMP_STATS_AT("empty");
    if (ended == ends * entries && (fails < 0 || failed == fails * entries)) return 0;
    fprintf(stderr, "unexpected result: %d ended, of which %d failed\n", ended, failed);
    return 1;
}
