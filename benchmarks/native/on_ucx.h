/* library.h on UCP, for two ranks, of which the first starts the second.
 *
 * With SLEEPS in the environment, the second sleeps whenever it has nothing to do. */
#include <signal.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

static ucp_worker_h worker;
static ucp_ep_h endpoint;
static bool sleeps;
static const ucp_request_param_t PLAIN = {0};
static void *requests[GROUPS][MOST_IN_GROUP];
static int posted[GROUPS];

static void check(ucs_status_t status) {
    if (status != UCS_OK) fail("UCX", ucs_status_string(status));
}

static void connect_through(int socket) {
    static char theirs[1 << 16];
    ucp_address_t *ours;
    size_t length;
    check(ucp_worker_get_address(worker, &ours, &length));
    if (write(socket, ours, length) < 0 || read(socket, theirs, sizeof theirs) <= 0) {
        fail("cannot exchange addresses", "the other rank has gone");
    }
    ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                          .address = (ucp_address_t *)theirs};
    check(ucp_ep_create(worker, &to, &endpoint));
}

static void join(void) {
    int sockets[2];
    pid_t child = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0 ? fork() : -1;
    if (child < 0) fail("cannot start the second rank", "no socket or no process");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    rank = child == 0;
    ranks = 2;
    close(sockets[1 - rank]);
    bool has_wakeups = getenv("SLEEPS") != NULL;
    sleeps = has_wakeups && rank == 1;

    ucp_context_h context;
    ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | (has_wakeups ? UCP_FEATURE_WAKEUP : 0)};
    check(ucp_init(&wanted, NULL, &context));
    ucp_worker_params_t one_thread = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SINGLE};
    check(ucp_worker_create(context, &one_thread, &worker));
    connect_through(sockets[rank]);
}

/* An operation that completed at once has no request. */
static void keep(int group, ucs_status_ptr_t request) {
    if (UCS_PTR_IS_ERR(request)) check(UCS_PTR_STATUS(request));
    if (request != NULL) requests[group][posted[group]++] = request;
}

static void post_send(int group, int peer, int tag, const void *data, size_t length) {
    (void)peer;
    keep(group, ucp_tag_send_nbx(endpoint, data, length, (ucp_tag_t)tag, &PLAIN));
}

static void post_receive(int group, int peer, int tag, void *room, size_t length) {
    (void)peer;
    keep(group, ucp_tag_recv_nbx(worker, room, length, (ucp_tag_t)tag, ~(ucp_tag_t)0, &PLAIN));
}

static void complete(int group) {
    for (int i = 0; i < posted[group]; i++) {
        ucs_status_t status;
        while ((status = ucp_request_check_status(requests[group][i])) == UCS_INPROGRESS) {
            if (ucp_worker_progress(worker) == 0 && sleeps) check(ucp_worker_wait(worker));
        }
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
