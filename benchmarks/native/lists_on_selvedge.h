/* lists.c on libselvedge. */
#include <selvedge.h>

enum { KEY = 1 };

static selvedge_context_t *context;
static selvedge_worker_t *worker;
static selvedge_peer_t target;
static selvedge_piece_t *pieces;

static int check(int result) {
    if (result < 0) fail("Selvedge", selvedge_last_error());
    return result;
}

static void start(void) {
    check(selvedge_context_new(NULL, &context));
    check(selvedge_worker_new(context, &worker));
}

static void be_target(void) {
    selvedge_region_t *region;
    selvedge_region_options_t options = {.size = sizeof options, .key = KEY};
    start();
    check(selvedge_region_register(context, pool, count * length, SELVEDGE_RIGHT_ALL, &options, &region));
    selvedge_address_t address;
    check(selvedge_address(worker, &address, sizeof address));
    memcpy(shared->address, address.bytes, shared->address_length = address.len);
    meet();
    while (!shared->is_over) check(selvedge_progress(worker));
}

static void connect_to_target(void) {
    selvedge_registration_t *registration;
    start();
    check(selvedge_registration_new(context, pool, count * length, &registration));
    check(selvedge_peer_from_bytes(worker, shared->address, shared->address_length, &target));
    pieces = calloc(count, sizeof *pieces);
}

static void await(size_t left) {
    selvedge_status_t ended[64];
    while (left > 0) {
        int taken = check(selvedge_poll(worker, 64, ended, sizeof *ended));
        for (int i = 0; i < taken; i++, left--) {
            if (ended[i].error != SELVEDGE_OK) fail("an access", "it failed");
        }
    }
}

static void transfer(void) {
    for (size_t i = 0; i < count; i++) {
        char *data = pool + local[i];
        if (is_list) {
            pieces[i] = (selvedge_piece_t){data, remote[i], length};
        } else if (is_put) {
            check(selvedge_put(worker, target, KEY, remote[i], data, length, NULL, 0, NULL));
        } else {
            check(selvedge_get(worker, target, KEY, remote[i], data, length, NULL, 0, NULL));
        }
    }
    if (is_list) {
        check((is_put ? selvedge_put_list : selvedge_get_list)(worker, target, KEY, pieces, count,
                                                               NULL, NULL, 0, NULL));
    }
    check(selvedge_flush_memory(worker, target, 0, NULL));
    await(is_list ? 2 : count + 1);
}
