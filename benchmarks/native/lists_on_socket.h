/* lists.c on a blocking TCP socket: the places go first, and then the blocks by readv and writev.
 * The target is at the address in TARGET. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/uio.h>

enum { VECTORS = 1024 };

static int connection;

static struct sockaddr_in target_address(void) {
    return (struct sockaddr_in){AF_INET, htons(7400), {inet_addr(getenv("TARGET"))}, {0}};
}

/* False if the connection has ended. */
static bool move(bool writes, struct iovec *parts, size_t left) {
    while (left > 0) {
        ssize_t moved = (writes ? writev : readv)(connection, parts, (int)left);
        if (moved <= 0) return false;
        for (; left > 0 && (size_t)moved >= parts->iov_len; left--) moved -= (ssize_t)parts++->iov_len;
        if (left > 0) *parts = (struct iovec){(char *)parts->iov_base + moved, parts->iov_len - (size_t)moved};
    }
    return true;
}

static void move_blocks(bool writes, const uint64_t *places) {
    struct iovec parts[VECTORS];
    for (size_t at = 0, taken; at < count; at += taken) {
        for (taken = 0; taken < VECTORS && at + taken < count; taken++) {
            parts[taken] = (struct iovec){pool + places[at + taken], length};
        }
        if (!move(writes, parts, taken)) fail("the socket", "it ended");
    }
}

static void be_target(void) {
    struct sockaddr_in address = target_address();
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    uint64_t *places = calloc(count, sizeof *places);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (bind(listener, &address, sizeof address) || listen(listener, 1)) fail("TARGET", "cannot listen");
    meet();
    connection = accept(listener, NULL, NULL);
    struct timeval patience = {.tv_usec = 200000};
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    while (!shared->is_over) {
        if (!move(false, &(struct iovec){places, count * sizeof *places}, 1)) continue;
        move_blocks(!is_put, places);
        if (is_put) move(true, &(struct iovec){&on, 1}, 1);
    }
}

static void connect_to_target(void) {
    struct sockaddr_in address = target_address();
    connection = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(connection, &address, sizeof address) != 0) fail("TARGET", "cannot connect");
}

static void transfer(void) {
    char receipt;
    move(true, &(struct iovec){remote, count * sizeof *remote}, 1);
    move_blocks(is_put, local);
    if (is_put && !move(false, &(struct iovec){&receipt, 1}, 1)) fail("the socket", "it ended");
}
