/* Waiting, automatic progress, and several threads. */
#include "rig.h"
#include <poll.h>
#include <pthread.h>
#include <time.h>

#define ANY FI_ADDR_UNSPEC
enum { THREADS = 3, ROUNDS = 2000 };

static struct node *shared;

static double cpu_seconds(void) {
    return (double)clock() / CLOCKS_PER_SEC;
}

static void *stir(void *name) {
    struct node *sender = open_node((struct options){0});
    introduce(sender, name);
    usleep(50000);
    POST(fi_inject(sender->ep, "x", 1, 0));
    close_node(sender);
    return NULL;
}

static void *signal_queue(void *unused) {
    usleep(50000);
    OK(fi_cq_signal(shared->cq));
    return unused;
}

static void *add_to_counter(void *unused) {
    usleep(50000);
    OK(fi_cntr_add(shared->counter, 5));
    return unused;
}

static void *wait_for_six(void *unused) {
    OK(fi_cntr_wait(shared->counter, 6, -1));
    return unused;
}

static pthread_t start(void *(*run)(void *), void *argument) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run, argument));
    return thread;
}

SCENARIO(blocking_reads_wake_for_messages_signals_and_counts) {
    shared = open_node(
        (struct options){.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE, .counted = FI_RECV});
    struct fi_cq_tagged_entry entry;
    char buf;
    OK(fi_recv(shared->ep, &buf, 1, NULL, ANY, NULL));
    /* Two that wait on one endpoint both sleep. */
    pthread_t waiter = start(wait_for_six, NULL);
    double before = cpu_seconds();
    SAME(fi_cq_sread(shared->cq, &entry, 1, NULL, 500), -FI_EAGAIN);
    TRUE(cpu_seconds() - before < 0.25);
    SAME(fi_cntr_wait(shared->counter, 1, 0), -FI_ETIMEDOUT);

    pthread_t helper = start(stir, shared->name);
    SAME(fi_cq_sread(shared->cq, &entry, 1, NULL, -1), 1);
    pthread_join(helper, NULL);
    helper = start(signal_queue, NULL);
    SAME(fi_cq_sread(shared->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
    pthread_join(helper, NULL);
    pthread_join(start(add_to_counter, NULL), NULL);
    pthread_join(waiter, NULL);
}

SCENARIO(a_wait_descriptor_turns_readable) {
    struct node *a = open_node((struct options){.wait = FI_WAIT_FD, .counted = FI_RECV});
    struct fid *waited[] = {&a->cq->fid, &a->counter->fid};
    for (size_t i = 0; i < COUNT(waited); i++) {
        struct pollfd descriptor = {.events = POLLIN};
        OK(fi_control(waited[i], FI_GETWAIT, &descriptor.fd));
        char buf;
        OK(fi_recv(a->ep, &buf, 1, NULL, ANY, NULL));
        pthread_t helper = start(stir, a->name);
        int turns = 0;
        while (i == 0 ? fi_cq_read(a->cq, &(struct fi_cq_tagged_entry){0}, 1) != 1
                      : fi_cntr_read(a->counter) < 2) {
            if (fi_trywait(a->fabric, waited + i, 1) == 0) SAME(poll(&descriptor, 1, -1), 1);
            turns++;
        }
        TRUE(turns < 1000);
        pthread_join(helper, NULL);
    }
}

static void *use_target(void *name) {
    struct node *a = open_node((struct options){0});
    introduce(a, name);
    static char local[MIB];
    for (uint64_t i = 0, old, one = 1; i < 100; i++) {
        POST(fi_fetch_atomic(a->ep, &one, 1, NULL, &old, NULL, 0, 0, 1, FI_UINT64, FI_SUM, NULL));
        next(a);
        SAME(old, i);
    }
    POST(fi_read(a->ep, local, MIB, NULL, 0, 0, 1, NULL));
    next(a);
    SAME(local[0], 100);
    close_node(a);
    return NULL;
}

SCENARIO(automatic_progress_serves_an_idle_target) {
    struct node *target = open_node((struct options){.progress = FI_PROGRESS_AUTO});
    static uint64_t memory[MIB / 8];
    struct fid_mr *region = expose(target, memory, MIB, FI_REMOTE_READ | FI_REMOTE_WRITE, 1);
    pthread_join(start(use_target, target->name), NULL);
    double before = cpu_seconds();
    usleep(500000);
    TRUE(cpu_seconds() - before < 0.25);
    OK(fi_close(&region->fid));
}

static void *exchange(void *number) {
    uint64_t tag = (uintptr_t)number;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t got = ~0ull;
        bool is_done = false;
        OK(fi_trecv(shared->ep, &got, 8, NULL, ANY, tag, 0, &is_done));
        POST(fi_tinject(shared->ep, &round, 8, 0, tag));
        while (!__atomic_load_n(&is_done, __ATOMIC_ACQUIRE)) {
            struct fi_cq_tagged_entry entry;
            if (fi_cq_sread(shared->cq, &entry, 1, NULL, 1) == 1)
                __atomic_store_n((bool *)entry.op_context, true, __ATOMIC_RELEASE);
        }
        SAME(got, round);
    }
    return NULL;
}

SCENARIO(threads_share_an_endpoint) {
    for (enum fi_progress progress = FI_PROGRESS_AUTO; progress <= FI_PROGRESS_MANUAL; progress++) {
        shared = open_node((struct options){
            .wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE, .progress = progress});
        introduce(shared, shared->name);
        pthread_t threads[THREADS];
        for (uintptr_t i = 0; i < THREADS; i++) threads[i] = start(exchange, (void *)i);
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    }
}

struct context {
    int index;
    struct fid_ep *tx, *rx;
    struct fid_cq *cq;
};
static int finished;

/* Adds through every receive context, and greets the next one. */
static void *add_from(void *argument) {
    struct context *own = argument;
    struct fi_cq_entry entry;
    int greeting = -1;
    uint64_t one = 1;
    OK(fi_recv(own->rx, &greeting, sizeof greeting, NULL, ANY, NULL));
    POST(fi_inject(own->tx, &own->index, sizeof own->index,
                   fi_rx_addr(0, (own->index + 1) % THREADS, 2)));
    for (int round = 0; round < ROUNDS; round++) {
        POST(fi_atomic(own->tx, &one, 1, NULL, fi_rx_addr(0, round % THREADS, 2), round % 2 * 9, 1,
                       FI_UINT64, FI_SUM, NULL));
    }
    for (int left = ROUNDS + 1; left > 0;) {
        ssize_t read = fi_cq_read(own->cq, &entry, 1);
        TRUE(read == 1 || read == -FI_EAGAIN);
        left -= read == 1;
    }
    SAME((greeting + 1) % THREADS, own->index);
    __atomic_fetch_add(&finished, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&finished, __ATOMIC_SEQ_CST) < THREADS) fi_cq_read(own->cq, NULL, 0);
    return NULL;
}

SCENARIO(atomics_from_several_contexts_lose_nothing) {
    struct node *a =
        open_node((struct options){.caps = FI_NAMED_RX_CTX, .threading = FI_THREAD_SAFE});
    a->info->ep_attr->tx_ctx_cnt = a->info->ep_attr->rx_ctx_cnt = THREADS;
    struct fid_ep *scalable, *extra;
    struct fid_av *av;
    OK(fi_scalable_ep(a->domain, a->info, &scalable, NULL));
    OK(fi_av_open(a->domain, &(struct fi_av_attr){.rx_ctx_bits = 2}, &av, NULL));
    OK(fi_scalable_ep_bind(scalable, &av->fid, 0));
    SAME(fi_tx_context(scalable, THREADS, NULL, &extra, NULL), -FI_EINVAL);
    char name[256];
    OK(fi_getname(&scalable->fid, name, &(size_t){sizeof name}));
    SAME(fi_av_insert(av, name, 1, NULL, 0, NULL), 1);
    static _Alignas(8) char memory[17];
    struct fid_mr *region = expose(a, memory, sizeof memory, FI_REMOTE_WRITE, 1);

    struct context contexts[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        struct context *it = &contexts[i];
        it->index = i;
        OK(fi_cq_open(a->domain, &(struct fi_cq_attr){0}, &it->cq, NULL));
        OK(fi_tx_context(scalable, i, NULL, &it->tx, NULL));
        OK(fi_rx_context(scalable, i, NULL, &it->rx, NULL));
        OK(fi_ep_bind(it->tx, &it->cq->fid, FI_SEND));
        OK(fi_ep_bind(it->rx, &it->cq->fid, FI_RECV));
        OK(fi_enable(it->tx));
        OK(fi_enable(it->rx));
    }
    for (int i = 0; i < THREADS; i++) threads[i] = start(add_from, &contexts[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int at = 0; at < 10; at += 9)
        OK(memcmp(memory + at, &(uint64_t){THREADS * ROUNDS / 2}, 8));

    /* A closed context's receives are gone, unreported. */
    char buf = 0;
    OK(fi_recv(contexts[0].rx, &buf, 1, NULL, ANY, NULL));
    for (int i = 0; i < THREADS; i++) OK(fi_close(&contexts[i].rx->fid));
    POST(fi_inject(contexts[0].tx, "x", 1, 0));
    for (int i = 0; i < 1000; i++) SAME(fi_cq_read(contexts[0].cq, name, 1), -FI_EAGAIN);
    SAME(buf, 0);
    for (int i = 0; i < THREADS; i++) {
        OK(fi_close(&contexts[i].tx->fid));
        OK(fi_close(&contexts[i].cq->fid));
    }
    OK(fi_close(&region->fid));
    OK(fi_close(&scalable->fid));
    OK(fi_close(&av->fid));
}
