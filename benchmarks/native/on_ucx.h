/* library.h on UCP. The first rank starts the others: RANKS in all, or two.
 *
 * With SLEEPS in the environment, the second sleeps whenever it has nothing to do. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { MOST_RANKS = 64, HANDLER_ID = 1 };

/* Memory that all the ranks share. */
static struct {
    pthread_barrier_t barrier;
    char addresses[MOST_RANKS][1 << 14];
} *shared;

static ucp_worker_h worker;
static ucp_ep_h endpoints[MOST_RANKS];
static bool sleeps;
static const ucp_request_param_t PLAIN = {0};
static void *requests[GROUPS][MOST_IN_GROUP];
static int posted[GROUPS];

static void check(ucs_status_t status) {
    if (status != UCS_OK) fail("UCX", ucs_status_string(status));
}

static void start_ranks(void) {
    const char *count = getenv("RANKS");
    ranks = count == NULL ? 2 : atoi(count);
    if (ranks < 2 || ranks > MOST_RANKS) fail("RANKS", "it must be from 2 to 64");
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) fail("cannot start the ranks", "out of memory");
    pthread_barrierattr_t across_processes;
    pthread_barrierattr_init(&across_processes);
    pthread_barrierattr_setpshared(&across_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &across_processes, (unsigned)ranks);
    for (int next = 1; rank == 0 && next < ranks; next++) {
        pid_t child = fork();
        if (child < 0) fail("cannot start the ranks", "no process");
        if (child == 0) rank = next;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static void connect_ranks(void) {
    ucp_address_t *ours;
    size_t length;
    check(ucp_worker_get_address(worker, &ours, &length));
    if (length > sizeof *shared->addresses) fail("UCX", "its address is too long");
    memcpy(shared->addresses[rank], ours, length);
    pthread_barrier_wait(&shared->barrier);
    for (int peer = 0; peer < ranks; peer++) {
        ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (ucp_address_t *)shared->addresses[peer]};
        if (peer != rank) check(ucp_ep_create(worker, &to, &endpoints[peer]));
    }
}

static void join(void) {
    start_ranks();
    bool has_wakeups = getenv("SLEEPS") != NULL;
    sleeps = has_wakeups && rank == 1;

    ucp_context_h context;
    ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM};
    if (has_wakeups) wanted.features |= UCP_FEATURE_WAKEUP;
    check(ucp_init(&wanted, NULL, &context));
    ucp_worker_params_t one_thread = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SINGLE};
    check(ucp_worker_create(context, &one_thread, &worker));
    connect_ranks();
}

static void leave(void) {
    pthread_barrier_wait(&shared->barrier);
    while (wait(NULL) > 0) {}
}

/* More than two ranks share the CPUs, so one with nothing to do yields, as under an MPI. */
static void progress(void) {
    if (ucp_worker_progress(worker) != 0) return;
    if (sleeps) check(ucp_worker_wait(worker));
    if (ranks > 2) sched_yield();
}

/* UCP does not match on the sender, so its tag carries that too. */
static ucp_tag_t tag_from(int sender, int tag) { return (ucp_tag_t)sender << 32 | (ucp_tag_t)tag; }

/* An operation that completed at once has no request. */
static void keep(int group, ucs_status_ptr_t request) {
    if (UCS_PTR_IS_ERR(request)) check(UCS_PTR_STATUS(request));
    if (request != NULL) requests[group][posted[group]++] = request;
}

static void post_send(int group, int peer, int tag, const void *data, size_t length) {
    keep(group, ucp_tag_send_nbx(endpoints[peer], data, length, tag_from(rank, tag), &PLAIN));
}

static void post_receive(int group, int peer, int tag, void *room, size_t length) {
    keep(group, ucp_tag_recv_nbx(worker, room, length, tag_from(peer, tag), ~(ucp_tag_t)0, &PLAIN));
}

static void complete(int group) {
    for (int i = 0; i < posted[group]; i++) {
        ucs_status_t status;
        while ((status = ucp_request_check_status(requests[group][i])) == UCS_INPROGRESS) progress();
        check(status);
        ucp_request_free(requests[group][i]);
    }
    posted[group] = 0;
}

static void send_now(int peer, int tag, const void *data, size_t length) {
    post_send(GROUPS - 1, peer, tag, data, length);
    complete(GROUPS - 1);
}

static void receive_now(int peer, int tag, void *room, size_t length) {
    post_receive(GROUPS - 1, peer, tag, room, length);
    complete(GROUPS - 1);
}

static ucs_status_t on_active(void *argument, const void *header, size_t header_length, void *data,
                              size_t length, const ucp_am_recv_param_t *how) {
    (void)argument, (void)header, (void)header_length;
    if (how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
        fail("an active message", "it is too long to come whole");
    }
    handle(data, length);
    handled++;
    return UCS_OK;
}

static void set_handler(void) {
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
        .id = HANDLER_ID,
        .cb = on_active};
    check(ucp_worker_set_am_recv_handler(worker, &handler));
}

static void post_active(int group, int peer, const void *data, size_t length) {
    keep(group, ucp_am_send_nbx(endpoints[peer], HANDLER_ID, NULL, 0, data, length, &PLAIN));
}

static void await_handled(long total) {
    while (handled < total) progress();
}
