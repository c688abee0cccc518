#include "rig.h"

static struct {
    const char *name;
    void (*run)(void);
} scenarios[64];
static size_t scenario_count;
static _Thread_local struct node *nodes[8];

void enrol(const char *name, void (*run)(void)) {
    scenarios[scenario_count].name = name;
    scenarios[scenario_count++].run = run;
}

void same(long long actual, long long expected, const char *what, const char *file, int line) {
    if (actual == expected) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, actual, expected);
    _exit(1);
}

struct fi_info *hints_for(struct options options) {
    struct fi_info *hints = fi_allocinfo();
    hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | options.caps;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = options.order;
    hints->domain_attr->data_progress = options.progress;
    hints->domain_attr->threading = options.threading ? options.threading : FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = options.mr_mode;
    return hints;
}

struct node *open_node(struct options options) {
    struct node *node = calloc(1, sizeof *node);
    struct fi_info *hints = hints_for(options);
    OK(fi_getinfo(VERSION, NULL, NULL, 0, hints, &node->info));
    fi_freeinfo(hints);
    OK(strcmp(node->info->fabric_attr->prov_name, "selvedge"));
    OK(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
    OK(fi_domain(node->fabric, node->info, &node->domain, NULL));
    struct fi_cq_attr queue = {.format = options.format ? options.format : FI_CQ_FORMAT_TAGGED,
                               .wait_obj = options.wait};
    OK(fi_cq_open(node->domain, &queue, &node->cq, NULL));
    OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){.wait_obj = options.wait}, &node->counter,
                    NULL));
    OK(fi_av_open(node->domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &node->av, NULL));
    OK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
    OK(fi_ep_bind(node->ep, &node->av->fid, 0));
    OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV | options.bind_flags));
    if (options.counted) OK(fi_ep_bind(node->ep, &node->counter->fid, options.counted));
    OK(fi_enable(node->ep));
    OK(fi_getname(&node->ep->fid, node->name, &(size_t){sizeof node->name}));
    size_t place = 0;
    while (nodes[place]) place++;
    return nodes[place] = node;
}

void close_node(struct node *node) {
    for (size_t i = 0; i < COUNT(nodes); i++)
        if (nodes[i] == node) nodes[i] = NULL;
    struct fid *parts[] = {&node->ep->fid, &node->av->fid,     &node->counter->fid,
                           &node->cq->fid, &node->domain->fid, &node->fabric->fid};
    for (size_t i = 0; i < COUNT(parts); i++) OK(fi_close(parts[i]));
    fi_freeinfo(node->info);
    free(node);
}

fi_addr_t introduce(struct node *to, const char *name) {
    fi_addr_t address;
    SAME(fi_av_insert(to->av, name, 1, &address, 0, NULL), 1);
    return address;
}

void open_pair(struct node **a, struct node **b, struct options options) {
    *a = open_node(options);
    *b = open_node(options);
    OK(introduce(*a, (*b)->name));
    OK(introduce(*b, (*a)->name));
}

struct fid_mr *expose(struct node *node, void *start, size_t len, uint64_t access, uint64_t key) {
    struct fid_mr *region;
    OK(fi_mr_reg(node->domain, start, len, access, 0, key, 0, &region, NULL));
    return region;
}

void drive(void) {
    for (size_t i = 0; i < COUNT(nodes); i++)
        if (nodes[i]) fi_cq_read(nodes[i]->cq, NULL, 0);
}

void expect_silence(struct node *node) {
    for (int i = 0; i < 50; i++) {
        drive();
        usleep(1000);
    }
    SAME(fi_cq_read(node->cq, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN);
}

struct fi_cq_tagged_entry next(struct node *node) {
    struct fi_cq_tagged_entry entry = {0};
    ssize_t read;
    while ((read = fi_cq_read(node->cq, &entry, 1)) == -FI_EAGAIN) drive();
    struct fi_cq_err_entry error = {0};
    if (read < 0 && fi_cq_readerr(node->cq, &error, 0) == 1)
        fprintf(stderr, "error %d: %s\n", error.err, (char *)error.err_data);
    SAME(read, 1);
    return entry;
}

struct fi_cq_err_entry next_error(struct node *node) {
    ssize_t read;
    while ((read = fi_cq_read(node->cq, &(struct fi_cq_tagged_entry){0}, 1)) == -FI_EAGAIN) drive();
    SAME(read, -FI_EAVAIL);
    struct fi_cq_err_entry error = {0};
    SAME(fi_cq_readerr(node->cq, &error, 0), 1);
    return error;
}

unsigned char *pattern(size_t len, unsigned seed) {
    unsigned char *bytes = malloc(len + !len);
    for (size_t i = 0; i < len; i++) bytes[i] = (unsigned char)((i + seed) * 2654435761u >> 13);
    return bytes;
}

/* Runs the scenario that is named, or lists them all. */
int main(int argc, char **argv) {
    for (size_t i = 0; i < scenario_count; i++) {
        if (argc < 2 || !*argv[1]) {
            puts(scenarios[i].name);
        } else if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            for (size_t n = 0; n < COUNT(nodes); n++)
                if (nodes[n]) close_node(nodes[n]);
            return 0;
        }
    }
    return argc > 1 && *argv[1];
}
