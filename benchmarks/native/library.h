/* What exchanges.c needs of a library. on_mpi.h, on_ucx.h and on_selvedge.h each define it.
 *
 * Every call ends the process if it fails. */
#include <stdio.h>
#include <stdlib.h>

/* Operations are posted to one of a few groups, and a group is completed as a whole. */
enum { GROUPS = 3, MOST_IN_GROUP = 10000 };

static int rank, ranks;

static void join(void);
static void leave(void);
static void post_send(int group, int peer, int tag, const void *data, size_t length);
static void post_receive(int group, int peer, int tag, void *room, size_t length);
static void complete(int group);
static void send_now(int peer, int tag, const void *data, size_t length);
static void receive_now(int peer, int tag, void *room, size_t length);

/* Active messages. Their handler passes each payload to `handle`, which the program gives. */
static void (*handle)(const void *data, size_t length);
static long handled;
static void set_handler(void);
static void post_active(int group, int peer, const void *data, size_t length);
/* Returns once the handler has run `total` times in all. */
static void await_handled(long total);

static _Noreturn void fail(const char *what, const char *why) {
    fprintf(stderr, "rank %d: %s: %s\n", rank, what, why);
    exit(EXIT_FAILURE);
}
