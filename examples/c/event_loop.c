/*
 * A server with its own epoll loop, and three client processes that use blocking calls.
 * Each client sends a tagged message, calls a handler, and uploads 4 MiB through a stream.
 *
 *     cc event_loop.c $(pkg-config --cflags --libs selvedge) -o event_loop && ./event_loop
 */
#define _GNU_SOURCE
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <selvedge.h>

enum { CLIENTS = 3, UPLOAD_BYTES = 4 << 20, BATCH = 16 };
enum { GREETING_TAG = 1, WELCOME_TAG = 2, SQUARE_HANDLER = 1, UPLOAD_PORT = 80 };
/* The tokens of the server's operations and of its listener. A stream's is its struct upload. */
enum { GREETED, WELCOMED, LISTENER };

static int must(int result)
{
    if (result < 0) {
        fprintf(stderr, "event_loop: %s\n", selvedge_last_error());
        exit(EXIT_FAILURE);
    }
    return result;
}

static void must_os(int succeeded, const char *call)
{
    if (!succeeded) {
        perror(call);
        exit(EXIT_FAILURE);
    }
}

static selvedge_worker_t *new_worker(void)
{
    selvedge_context_t *context;
    selvedge_worker_t *worker;
    must(selvedge_context_new(NULL, &context));
    must(selvedge_worker_new(context, &worker));
    selvedge_context_free(context); /* The worker keeps what it needs. */
    return worker;
}

/* The client. */

/* Writes bytes that all have one value, and returns the server's sum of them. */
static uint64_t upload(selvedge_worker_t *worker, selvedge_peer_t server, int value)
{
    static char block[1 << 16];
    selvedge_stream_t *stream;
    uint64_t sum = 0;
    size_t got = 0;
    int count;

    memset(block, value, sizeof block);
    must(selvedge_open_stream(worker, server, UPLOAD_PORT, 0, &stream));
    for (size_t left = UPLOAD_BYTES; left > 0; left -= (size_t)count) {
        size_t len = left < sizeof block ? left : sizeof block;
        count = must(selvedge_stream_write(stream, block, len, worker, SELVEDGE_FOREVER));
    }
    must(selvedge_stream_shutdown(stream, SELVEDGE_SHUT_WRITE));
    do {
        char *rest = (char *)&sum + got;
        count = must(selvedge_stream_read(stream, rest, sizeof sum - got, worker, SELVEDGE_FOREVER));
        got += (size_t)count;
    } while (count > 0 && got < sizeof sum);
    selvedge_stream_free(stream);
    return sum;
}

static void run_client(int number, int address_pipe)
{
    char address[SELVEDGE_SHORT_ADDRESS_LEN], text[64];
    selvedge_worker_t *worker = new_worker();
    selvedge_peer_t server;
    selvedge_request_t request;
    selvedge_status_t status;
    uint64_t operand = (uint64_t)number, square = 0;

    must_os(read(address_pipe, address, sizeof address) == sizeof address, "read");
    must(selvedge_peer_from_bytes(worker, address, sizeof address, &server));

    snprintf(text, sizeof text, "hello from client %d", number);
    must(selvedge_send_blocking(worker, server, GREETING_TAG, text, strlen(text), NULL, NULL, 0));
    must(selvedge_receive_blocking(worker, server, WELCOME_TAG, text, sizeof text, NULL, &status,
                                   sizeof status));
    printf("client %d: %.*s\n", number, (int)status.len, text);

    must(selvedge_call(worker, server, SQUARE_HANDLER, &operand, sizeof operand, NULL, 0, &request));
    must(selvedge_wait_for(worker, request, &status, sizeof status));
    if (status.len == sizeof square)
        memcpy(&square, status.data, sizeof square);
    printf("client %d: its square is %" PRIu64 "\n", number, square);

    printf("client %d: its bytes add up to %" PRIu64 "\n", number, upload(worker, server, number));
    selvedge_worker_free(worker);
}

/* The server. */

struct upload {
    selvedge_stream_t *stream;
    uint64_t sum;
};

static void on_square(selvedge_responder_t *responder, const selvedge_active_message_t *message,
                      void *argument)
{
    selvedge_caller_t caller;
    uint64_t value;

    (void)argument;
    /* Returning without a promise declines the call. */
    if (message->len != sizeof value ||
        must(selvedge_responder_promise_reply(responder, &caller)) == 0)
        return;
    memcpy(&value, message->data, sizeof value);
    value *= value;
    must(selvedge_responder_reply(responder, caller, &value, sizeof value));
}

static void expect_greeting(selvedge_worker_t *worker)
{
    must(selvedge_receive_alloc(worker, SELVEDGE_ANY_PEER, GREETING_TAG, NULL, GREETED, NULL));
}

static void on_completion(selvedge_worker_t *worker, const selvedge_status_t *status)
{
    static const char welcome[] = "welcome";

    if (status->error != SELVEDGE_OK) {
        fprintf(stderr, "server: %s\n", status->message);
    } else if (status->token == GREETED) {
        printf("server: %.*s\n", (int)status->len, (const char *)status->data);
        must(selvedge_send(worker, status->peer, WELCOME_TAG, welcome, strlen(welcome), NULL,
                           WELCOMED, NULL));
    }
    if (status->token == GREETED)
        expect_greeting(worker);
}

static void accept_uploads(selvedge_listener_t *listener)
{
    selvedge_stream_t *stream;
    int result;

    while ((result = selvedge_accept(listener, 0, &stream, NULL, 0)) !=
           SELVEDGE_ERROR_WOULD_BLOCK) {
        struct upload *upload = calloc(1, sizeof *upload);
        must(result);
        must_os(upload != NULL, "calloc");
        upload->stream = stream;
        must(selvedge_stream_set_token(stream, (uintptr_t)upload));
    }
}

static void continue_upload(struct upload *upload)
{
    static unsigned char block[1 << 16];
    int count;

    while ((count = selvedge_stream_read(upload->stream, block, sizeof block, NULL, 0)) > 0)
        for (int i = 0; i < count; i++)
            upload->sum += block[i];
    if (count == SELVEDGE_ERROR_WOULD_BLOCK)
        return;
    /* Nothing else was written, so there is room for the sum. */
    if (count < 0 ||
        selvedge_stream_write(upload->stream, &upload->sum, sizeof upload->sum, NULL, 0) < 0)
        fprintf(stderr, "server: %s\n", selvedge_last_error());
    selvedge_stream_free(upload->stream);
    free(upload);
}

static void serve(selvedge_worker_t *worker, selvedge_listener_t *listener)
{
    selvedge_status_t statuses[BATCH];
    uint64_t tokens[BATCH];
    int count;

    count = must(selvedge_poll(worker, BATCH, statuses, sizeof *statuses));
    for (int i = 0; i < count; i++)
        on_completion(worker, &statuses[i]);
    count = must(selvedge_next_ready(worker, BATCH, tokens));
    for (int i = 0; i < count; i++) {
        if (tokens[i] == LISTENER)
            accept_uploads(listener);
        else
            continue_upload((struct upload *)(uintptr_t)tokens[i]);
    }
}

static void watch(int epoll, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = descriptor};
    must_os(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event) == 0, "epoll_ctl");
}

/* Returns how many clients have ended since the last call. */
static int reap(int signals)
{
    struct signalfd_siginfo signal;
    int ended = 0, status;

    must_os(read(signals, &signal, sizeof signal) == sizeof signal, "read");
    for (; waitpid(-1, &status, WNOHANG) > 0; ended++)
        if (status != 0)
            exit(EXIT_FAILURE);
    return ended;
}

static void run_server(int address_pipe, const sigset_t *child_signal)
{
    selvedge_worker_t *worker = new_worker();
    selvedge_listener_t *listener;
    selvedge_address_t address;
    int epoll = epoll_create1(EPOLL_CLOEXEC), signals = signalfd(-1, child_signal, SFD_CLOEXEC);

    must(selvedge_set_handler(worker, SQUARE_HANDLER, on_square, NULL));
    must(selvedge_bind(worker, UPLOAD_PORT, LISTENER, &listener));
    expect_greeting(worker);
    watch(epoll, must(selvedge_fd(worker)));
    watch(epoll, signals);

    must(selvedge_address(worker, &address, sizeof address));
    for (int i = 0; i < CLIENTS; i++)
        must_os(write(address_pipe, address.short_bytes, SELVEDGE_SHORT_ADDRESS_LEN) > 0, "write");

    for (int running = CLIENTS; running > 0;) {
        struct epoll_event events[2];
        serve(worker, listener);
        /* Sleep only if the worker says that it is safe. Otherwise just look at the others. */
        int count = epoll_wait(epoll, events, 2, must(selvedge_arm(worker)) ? -1 : 0);
        for (int i = 0; i < count; i++)
            if (events[i].data.fd == signals)
                running -= reap(signals);
    }
    printf("server: all %d clients are done\n", CLIENTS);
    selvedge_listener_free(listener);
    selvedge_worker_free(worker);
}

int main(void)
{
    sigset_t child_signal;
    int ends[2];

    setvbuf(stdout, NULL, _IOLBF, 0);
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, NULL);
    must_os(pipe(ends) == 0, "pipe");
    for (int number = 1; number <= CLIENTS; number++) {
        pid_t child = fork();
        must_os(child >= 0, "fork");
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            close(ends[1]);
            run_client(number, ends[0]);
            return EXIT_SUCCESS;
        }
    }
    run_server(ends[1], &child_signal);
    return EXIT_SUCCESS;
}
