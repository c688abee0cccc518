/* What the scenarios share: endpoints in one process, which one thread drives. */
#pragma once
#define _GNU_SOURCE
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VERSION FI_VERSION(1, 17)
#define MIB (1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define SAME(actual, expected)                                                                     \
    same((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define OK(call) SAME(call, 0)
#define TRUE(condition) SAME(!!(condition), 1)
/* Retries for as long as there is no room, and drives every node meanwhile. */
#define POST(call)                                                                                 \
    do {                                                                                           \
        ssize_t posted;                                                                            \
        while ((posted = (call)) == -FI_EAGAIN) drive();                                           \
        same(posted, 0, #call, __FILE__, __LINE__);                                                \
    } while (0)

#define SCENARIO(name)                                                                             \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void enrol_##name(void) {                                  \
        enrol(#name, name);                                                                        \
    }                                                                                              \
    static void name(void)

struct options {
    uint64_t caps, bind_flags, order;
    enum fi_progress progress;
    enum fi_threading threading;
    enum fi_wait_obj wait;
    enum fi_cq_format format;
    int mr_mode;
    /* The directions that `counter` counts. */
    uint64_t counted;
};

/* An endpoint with a domain of its own. */
struct node {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *counter;
    struct fid_ep *ep;
    char name[64];
};

void enrol(const char *name, void (*run)(void));
void same(long long actual, long long expected, const char *what, const char *file, int line);

struct fi_info *hints_for(struct options options);
struct node *open_node(struct options options);
void close_node(struct node *node);
fi_addr_t introduce(struct node *to, const char *name);
/* Two nodes, each of which knows the other as address 0. */
void open_pair(struct node **a, struct node **b, struct options options);
struct fid_mr *expose(struct node *node, void *start, size_t len, uint64_t access, uint64_t key);

/* Makes progress on every node that this thread opened. */
void drive(void);
/* Long enough for whatever is under way. Then the queue must be empty. */
void expect_silence(struct node *node);
struct fi_cq_tagged_entry next(struct node *node);
struct fi_cq_err_entry next_error(struct node *node);

unsigned char *pattern(size_t len, unsigned seed);
