/* Discovery, opening, closing and peers that go. */
#include "rig.h"
#include <dirent.h>
#include <signal.h>
#include <sys/wait.h>

#define UNMET(field, value)                                                                        \
    do {                                                                                           \
        struct fi_info *hints = hints_for((struct options){0}), *found;                            \
        hints->field = value;                                                                      \
        SAME(fi_getinfo(VERSION, NULL, NULL, 0, hints, &found), -FI_ENODATA);                      \
        fi_freeinfo(hints);                                                                        \
    } while (0)

SCENARIO(hints_that_cannot_be_met_find_nothing) {
    UNMET(caps, FI_MSG | FI_HMEM);
    UNMET(caps, FI_RMA | FI_FENCE);
    UNMET(caps, FI_MSG | FI_COLLECTIVE);
    UNMET(addr_format, FI_SOCKADDR_IN);
    UNMET(ep_attr->type, FI_EP_MSG);
    UNMET(ep_attr->tx_ctx_cnt, FI_SHARED_CONTEXT);
    UNMET(ep_attr->max_order_waw_size, MIB);
    UNMET(tx_attr->inject_size, MIB);
    UNMET(tx_attr->msg_order, FI_ORDER_SAW);
    UNMET(tx_attr->op_flags, FI_COMMIT_COMPLETE);
    UNMET(rx_attr->comp_order, FI_ORDER_STRICT);
    UNMET(domain_attr->cq_data_size, 9);
    UNMET(domain_attr->name, strdup("eth0"));
    struct fi_info *info;
    SAME(fi_getinfo(FI_VERSION(1, 4), NULL, NULL, 0, NULL, &info), -FI_ENODATA);
    info = open_node((struct options){0})->info;
    OK(info->caps & (FI_SOURCE | FI_DIRECTED_RECV));
    SAME(info->domain_attr->threading, FI_THREAD_DOMAIN);
    SAME(info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
}

SCENARIO(discovery_answers_as_the_manual_pages_ask) {
    struct fi_info *hints = hints_for((struct options){0}), *info;
    SAME(fi_getinfo(VERSION, "127.0.0.1", NULL, FI_SOURCE, hints, &info), -FI_ENODATA);
    SAME(fi_getinfo(VERSION, NULL, "7400", 0, hints, &info), -FI_ENODATA);
    /* FI_PROGRESS_CONTROL_UNIFIED, which older headers lack */
    hints->domain_attr->data_progress = 3;
    hints->ep_attr->rx_ctx_cnt = 3;
    OK(fi_getinfo(VERSION, NULL, NULL, 0, hints, &info));
    SAME(info->src_addrlen, 2 + 3 * 64);
    fi_freeinfo(info);
    OK(fi_getinfo(0, NULL, NULL, 0, NULL, &info));
    fi_freeinfo(info);
    fi_freeinfo(hints);
}

SCENARIO(an_object_that_is_in_use_cannot_be_closed) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){.counted = FI_SEND});
    struct fid *used[] = {&a->av->fid, &a->cq->fid, &a->counter->fid, &a->domain->fid};
    for (size_t i = 0; i < COUNT(used); i++) SAME(fi_close(used[i]), -FI_EBUSY);
    POST(fi_send(a->ep, "x", 1, NULL, 0, NULL));
    next(a);
    struct fid_ep *scalable, *context;
    OK(fi_scalable_ep(a->domain, a->info, &scalable, NULL));
    OK(fi_tx_context(scalable, 0, NULL, &context, NULL));
    SAME(fi_close(&scalable->fid), -FI_EBUSY);
    OK(fi_close(&context->fid));
    OK(fi_close(&scalable->fid));
}

SCENARIO(misuse_is_refused) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    static char big[MIB];
    SAME(fi_inject(a->ep, big, a->info->tx_attr->inject_size + 1, 0), -FI_EMSGSIZE);
    SAME(fi_inject_write(a->ep, big, MIB, 0, 0, 0), -FI_EMSGSIZE);
    SAME(fi_atomic(a->ep, big, 513, NULL, 0, 0, 0, FI_UINT64, FI_SUM, NULL), -FI_EMSGSIZE);
    SAME(fi_atomic(a->ep, big, 1, NULL, 0, 0, 0, FI_DOUBLE, FI_BOR, NULL), -FI_EOPNOTSUPP);
    SAME(fi_send(a->ep, big, 1, NULL, 1, NULL), -FI_EINVAL);
    SAME(fi_send(a->ep, big, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
    SAME(fi_sendmsg(a->ep, &(struct fi_msg){0}, FI_FENCE), -FI_EBADFLAGS);
    SAME(fi_trecvmsg(a->ep, &(struct fi_msg_tagged){.context = big}, FI_CLAIM), -FI_EINVAL);
    SAME(fi_connect(a->ep, big, NULL, 0), -FI_ENOSYS);
    size_t len = 0;
    SAME(fi_getname(&a->ep->fid, NULL, &len), -FI_ETOOSMALL);
    SAME(len, 64);

    struct fid_mr *region = expose(a, big, 8, FI_REMOTE_READ, 7), *twin;
    SAME(fi_mr_reg(a->domain, big, 8, FI_REMOTE_READ, 0, 7, 0, &twin, NULL), -FI_ENOKEY);
    OK(fi_close(&region->fid));
    struct fid_ep *bare;
    OK(fi_endpoint(a->domain, a->info, &bare, NULL));
    SAME(fi_enable(bare), -FI_ENOAV);
    SAME(fi_send(bare, big, 1, NULL, 0, NULL), -FI_EOPBADSTATE);
    SAME(fi_ep_bind(bare, &b->cq->fid, FI_RECV), -FI_EDOMAIN);
    OK(fi_close(&bare->fid));
}

SCENARIO(address_vectors_reuse_and_forget_entries) {
    struct node *a, *b, *c = open_node((struct options){0});
    open_pair(&a, &b, (struct options){0});
    char names[2][64] = {"not a name"}, found[200];
    memcpy(names[1], c->name, 64);
    fi_addr_t addresses[2];
    int errors[2];
    SAME(fi_av_insert(a->av, names, 2, addresses, FI_SYNC_ERR, errors), 1);
    TRUE(addresses[0] == FI_ADDR_NOTAVAIL && errors[0] == FI_EINVAL && addresses[1] == 1 &&
         !errors[1]);
    OK(fi_av_lookup(a->av, 1, found, &(size_t){sizeof found}));
    OK(memcmp(found, c->name, 64));
    TRUE(strstr(fi_av_straddr(a->av, c->name, found, &(size_t){sizeof found}), "selvedge:"));

    POST(fi_inject(a->ep, "b", 1, 0));
    OK(fi_av_remove(a->av, &(fi_addr_t){0}, 1, 0));
    SAME(fi_inject(a->ep, "x", 1, 0), -FI_EINVAL);
    OK(introduce(a, c->name));
    POST(fi_inject(a->ep, "c", 1, 0));
    OK(fi_recv(c->ep, found, 1, NULL, FI_ADDR_UNSPEC, NULL));
    next(c);
    SAME(found[0], 'c');
}

SCENARIO(a_dead_peer_fails_its_own_operations) {
    int names[2];
    OK(pipe(names));
    pid_t child = fork();
    if (child == 0) {
        alarm(300);
        SAME(write(names[1], open_node((struct options){0})->name, 64), 64);
        for (;;) drive();
    }
    struct node *a, *b;
    open_pair(&a, &b, (struct options){.caps = FI_DIRECTED_RECV, .counted = FI_SEND});
    static char name[64], big[MIB], buf[8];
    SAME(read(names[0], name, 64), 64);
    fi_addr_t doomed = introduce(a, name);
    POST(fi_inject(a->ep, "hi", 2, doomed));
    OK(fi_tsend(a->ep, big, MIB, NULL, doomed, 1, big));
    OK(fi_trecv(a->ep, name, 8, NULL, doomed, 1, 0, name));
    OK(fi_trecv(a->ep, buf, 8, NULL, FI_ADDR_UNSPEC, 1, 0, buf));
    OK(kill(child, SIGKILL));
    waitpid(child, NULL, 0);

    for (int i = 0; i < 2; i++) {
        struct fi_cq_err_entry error = next_error(a);
        TRUE(error.op_context == (error.flags & FI_SEND ? big : name));
        SAME(error.err, FI_ECONNRESET);
        TRUE(strstr(fi_cq_strerror(a->cq, error.prov_errno, error.err_data, NULL, 0), "peer"));
    }
    SAME(fi_cntr_wait(a->counter, 2, -1), -FI_EAVAIL);
    SAME(fi_inject(a->ep, "hi", 2, doomed), -FI_ECONNRESET);
    OK(fi_read(a->ep, big, 8, NULL, doomed, 0, 0, NULL));
    SAME(next_error(a).err, FI_ECONNRESET);
    POST(fi_tinject(b->ep, "alive", 6, 0, 1));
    TRUE(next(a).op_context == buf);
}

SCENARIO(a_peer_that_closes_leaves_receives_posted) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){.caps = FI_DIRECTED_RECV});
    char buf[8], other[8];
    OK(fi_trecv(a->ep, other, 8, NULL, 0, 2, 0, other));
    POST(fi_tinject(b->ep, "last", 5, 0, 1));
    close_node(b);
    expect_silence(a);
    OK(fi_trecv(a->ep, buf, 8, NULL, 0, 1, 0, buf));
    SAME(next(a).len, 5);
    OK(fi_cancel(&a->ep->fid, other));
    SAME(next_error(a).err, FI_ECANCELED);
}

static int count_entries(const char *folder) {
    int count = 0;
    DIR *listing = opendir(folder);
    while (readdir(listing)) count++;
    closedir(listing);
    return count;
}

SCENARIO(a_domain_has_one_progress_thread) {
    int threads = count_entries("/proc/self/task");
    struct node *a = open_node((struct options){.progress = FI_PROGRESS_AUTO});
    struct fid_ep *more[8];
    for (size_t i = 0; i < COUNT(more); i++) OK(fi_endpoint(a->domain, a->info, &more[i], NULL));
    SAME(count_entries("/proc/self/task"), threads + 1);
    for (size_t i = 0; i < COUNT(more); i++) OK(fi_close(&more[i]->fid));
}

SCENARIO(closing_frees_descriptors_and_threads) {
    close_node(open_node((struct options){0}));
    int descriptors = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");
    for (int round = 0; round < 10; round++) {
        struct node *a, *b;
        open_pair(&a, &b,
                  (struct options){.wait = FI_WAIT_FD,
                                   .progress = round % 2 ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL});
        char *buf = malloc(8);
        OK(fi_trecv(a->ep, buf, 8, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
        POST(fi_tinject(b->ep, "unread", 7, 0, 2));
        close_node(a);
        free(buf);
        close_node(b);
    }
    /* A thread ends just after its endpoint. A leak would end this by the time limit. */
    while (count_entries("/proc/self/task") > threads) usleep(1000);
    SAME(count_entries("/proc/self/fd"), descriptors);
}
