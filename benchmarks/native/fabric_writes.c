/* Times 8-byte RMA writes between two scalable endpoints of one libfabric provider.
 *
 * Usage: fabric_writes SECONDS CPU...
 * Prints "messages=N seconds=S", counting the writes that the target has reported.
 * There is a thread for each CPU. It writes from one transmit context and also drives the receive
 * context that it writes to, so a target takes no CPU of its own. */
#define _GNU_SOURCE
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_THREADS = 8, CONTEXT_BITS = 3, WINDOW = 64, KEY = 1, LANE_BYTES = 4096 };
static const double WARM_UP_SECONDS = 0.1;

#define CHECK(call) check((call), #call)

struct side {
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_ep *scalable;
};

struct lane {
    int index, cpu;
    struct fid_ep *tx;
    struct fid_cntr *completed, *landed;
    uint64_t timed;
};

static _Alignas(LANE_BYTES) uint64_t memory[MOST_THREADS][LANE_BYTES / sizeof(uint64_t)];
static pthread_barrier_t all_warm;
static double duration;

static void check(long status, const char *call) {
    if (status >= 0) return;
    fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-status));
    exit(EXIT_FAILURE);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static struct side open_side(struct fid_fabric *fabric, struct fi_info *info) {
    struct side side;
    struct fi_av_attr vector = {.type = FI_AV_TABLE, .rx_ctx_bits = CONTEXT_BITS};
    CHECK(fi_domain(fabric, info, &side.domain, NULL));
    CHECK(fi_av_open(side.domain, &vector, &side.av, NULL));
    CHECK(fi_scalable_ep(side.domain, info, &side.scalable, NULL));
    CHECK(fi_scalable_ep_bind(side.scalable, &side.av->fid, 0));
    return side;
}

static struct fid_cntr *enable(struct side side, struct fid_ep *context, uint64_t counted) {
    struct fid_cntr *counter;
    CHECK(fi_cntr_open(side.domain, &(struct fi_cntr_attr){0}, &counter, NULL));
    CHECK(fi_ep_bind(context, &counter->fid, counted));
    CHECK(fi_enable(context));
    return counter;
}

static void drive(const struct lane *lane) {
    fi_cntr_read(lane->landed);
    CHECK(fi_cntr_readerr(lane->completed) ? -FI_EIO : 0);
}

/* Each write is of its own number. Returns the number of the last, which has landed by then. */
static uint64_t write_for(const struct lane *lane, uint64_t count, double seconds) {
    fi_addr_t target = fi_rx_addr(0, lane->index, CONTEXT_BITS);
    uint64_t offset = (uint64_t)lane->index * LANE_BYTES;
    for (double end = now() + seconds; now() < end;) {
        for (int i = 0; i < WINDOW; i++) {
            count++;
            ssize_t status;
            while ((status = fi_inject_write(lane->tx, &count, sizeof count, target, offset,
                                             KEY)) == -FI_EAGAIN) {
                drive(lane);
            }
            CHECK(status);
        }
        while (fi_cntr_read(lane->landed) < count || fi_cntr_read(lane->completed) < count) {
            drive(lane);
        }
    }
    CHECK(memory[lane->index][0] == count ? 0 : -FI_EIO);
    return count;
}

static void *run_lane(void *argument) {
    struct lane *lane = argument;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(lane->cpu, &cpus);
    CHECK(-pthread_setaffinity_np(pthread_self(), sizeof cpus, &cpus));
    uint64_t untimed = write_for(lane, 0, WARM_UP_SECONDS);
    pthread_barrier_wait(&all_warm);
    lane->timed = write_for(lane, untimed, duration) - untimed;
    return NULL;
}

int main(int argc, char **argv) {
    int threads = argc - 2;
    if (threads < 1 || threads > MOST_THREADS) {
        fprintf(stderr, "usage: %s SECONDS CPU... (at most %d)\n", argv[0], MOST_THREADS);
        return EXIT_FAILURE;
    }
    duration = atof(argv[1]);
    struct fi_info *info, *hints = fi_allocinfo();
    hints->caps = FI_RMA | FI_RMA_EVENT | FI_NAMED_RX_CTX;
    hints->ep_attr->type = FI_EP_RDM;
    hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = (size_t)threads;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    struct fid_fabric *fabric;
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));

    struct side origin = open_side(fabric, info), target = open_side(fabric, info);
    char name[1024];
    CHECK(fi_getname(&target.scalable->fid, name, &(size_t){sizeof name}));
    CHECK(fi_av_insert(origin.av, name, 1, NULL, 0, NULL) == 1 ? 0 : -FI_EINVAL);
    struct fid_mr *region;
    CHECK(fi_mr_reg(target.domain, memory, sizeof memory, FI_REMOTE_WRITE, 0, KEY, 0, &region,
                    NULL));

    struct lane lanes[MOST_THREADS];
    for (int i = 0; i < threads; i++) {
        struct fid_ep *tx, *rx;
        CHECK(fi_tx_context(origin.scalable, i, NULL, &tx, NULL));
        CHECK(fi_rx_context(target.scalable, i, NULL, &rx, NULL));
        lanes[i] = (struct lane){i, atoi(argv[2 + i]), tx, enable(origin, tx, FI_WRITE),
                                 enable(target, rx, FI_REMOTE_WRITE), 0};
    }
    pthread_t ids[MOST_THREADS];
    pthread_barrier_init(&all_warm, NULL, (unsigned)threads + 1);
    for (int i = 0; i < threads; i++) CHECK(-pthread_create(&ids[i], NULL, run_lane, &lanes[i]));
    pthread_barrier_wait(&all_warm);
    double start = now();
    unsigned long messages = 0;
    for (int i = 0; i < threads; i++) {
        pthread_join(ids[i], NULL);
        messages += lanes[i].timed;
    }
    printf("messages=%lu seconds=%.9f\n", messages, now() - start);
    return EXIT_SUCCESS;
}
