/* A libfabric provider that does next to nothing, to show what an MPI library's own layer costs.
 *
 * It loads the provider that REAL_PROVIDER names, and replaces only its tagged calls and the reading
 * of their queue. Two ranks of one launcher then pass messages through a bare ring each way. Nothing
 * is matched, checked or bounded: the next message goes to the oldest receive, and must fit a slot.
 * It has only the calls that a timed exchange makes. MPICH's MPI_Finalize needs more and crashes, so
 * it suits only `compare`, which ends its ranks with a signal. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* More than the programs here ever have in flight. */
enum { SLOTS = 1024, BODY = 40, SLOTS_AHEAD = 4 };
enum { READS_PER_REAL = 1024 };

struct slot {
    _Alignas(64) _Atomic uint32_t number;
    uint32_t length;
    uint64_t tag, data;
    char body[BODY];
};

static struct slot *incoming, *outgoing;
static struct {
    void *room, *context;
} receives[SLOTS];
static void *sends[SLOTS];
static uint32_t sent, posted, received, sends_begun, sends_reported, empty_reads;
static ssize_t (*real_read)(struct fid_cq *, void *, size_t);

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "the bare provider: %s\n", why);
    abort();
}

static void map_rings(void) {
    struct {
        _Atomic int ranks;
        struct slot rings[2][SLOTS];
    } *shared;
    char name[64];
    snprintf(name, sizeof name, "/bare-provider-%d", getppid());
    int file = shm_open(name, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof *shared) != 0) fail("cannot make the rings");
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED) fail("cannot map the rings");
    int side = shared->ranks++;
    if (side > 0) shm_unlink(name);
    incoming = shared->rings[side % 2];
    outgoing = shared->rings[1 - side % 2];
}

static ssize_t inject(struct fid_ep *ep, const void *bytes, size_t length, uint64_t data,
                      fi_addr_t to, uint64_t tag) {
    (void)ep, (void)to;
    if (length > BODY) fail("a message is longer than a slot");
    struct slot *slot = &outgoing[sent++ % SLOTS];
    __builtin_prefetch(&outgoing[(sent + SLOTS_AHEAD) % SLOTS], 1);
    memcpy(slot->body, bytes, length);
    slot->length = (uint32_t)length, slot->tag = tag, slot->data = data;
    atomic_store_explicit(&slot->number, sent, memory_order_release);
    return 0;
}

static ssize_t send_data(struct fid_ep *ep, const void *bytes, size_t length, void *descriptor,
                         uint64_t data, fi_addr_t to, uint64_t tag, void *context) {
    (void)descriptor;
    sends[sends_begun++ % SLOTS] = context;
    return inject(ep, bytes, length, data, to, tag);
}

static ssize_t send_plain(struct fid_ep *ep, const void *bytes, size_t length, void *descriptor,
                          fi_addr_t to, uint64_t tag, void *context) {
    return send_data(ep, bytes, length, descriptor, 0, to, tag, context);
}

static ssize_t receive(struct fid_ep *ep, void *room, size_t length, void *descriptor,
                       fi_addr_t from, uint64_t tag, uint64_t ignore, void *context) {
    (void)ep, (void)length, (void)descriptor, (void)from, (void)tag, (void)ignore;
    receives[posted % SLOTS].room = room;
    receives[posted++ % SLOTS].context = context;
    return 0;
}

static ssize_t read_queue(struct fid_cq *queue, void *entries, size_t most) {
    struct fi_cq_tagged_entry *entry = entries, *first = entry;
    for (; entry < first + most && sends_reported != sends_begun; entry++) {
        *entry = (struct fi_cq_tagged_entry){.op_context = sends[sends_reported++ % SLOTS],
                                             .flags = FI_SEND | FI_TAGGED};
    }
    for (; entry < first + most && received != posted; entry++, received++) {
        const struct slot *slot = &incoming[received % SLOTS];
        if (atomic_load_explicit(&slot->number, memory_order_acquire) != received + 1) break;
        memcpy(receives[received % SLOTS].room, slot->body, slot->length);
        *entry = (struct fi_cq_tagged_entry){.op_context = receives[received % SLOTS].context,
                                             .flags = FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA,
                                             .len = slot->length,
                                             .data = slot->data,
                                             .tag = slot->tag};
    }
    if (entry > first) return entry - first;
    /* MPICH starts and ends with untagged messages, which the real provider carries. */
    return ++empty_reads % READS_PER_REAL == 0 ? real_read(queue, entries, most) : -FI_EAGAIN;
}

/* The real provider's calls that open each kind of object, and the tables that replace its own. */
static struct fi_provider real, bare;
static struct fi_ops_fabric real_fabric, bare_fabric;
static struct fi_ops_domain real_domain, bare_domain;
static struct fi_ops_cq bare_queue;
static struct fi_ops_tagged bare_tagged = {.size = sizeof bare_tagged,
                                           .recv = receive,
                                           .send = send_plain,
                                           .senddata = send_data,
                                           .injectdata = inject};

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **queue,
                      void *context) {
    int result = real_domain.cq_open(domain, attr, queue, context);
    if (result != 0 || attr->format != FI_CQ_FORMAT_TAGGED) return result;
    bare_queue = *(*queue)->ops;
    real_read = bare_queue.read;
    bare_queue.read = read_queue;
    (*queue)->ops = &bare_queue;
    return 0;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                         void *context) {
    int result = real_domain.endpoint(domain, info, ep, context);
    if (result != 0) return result;
    if (incoming == NULL) map_rings();
    (*ep)->tagged = &bare_tagged;
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context) {
    int result = real_fabric.domain(fabric, info, domain, context);
    if (result != 0) return result;
    memcpy(&real_domain, (*domain)->ops, (*domain)->ops->size);
    bare_domain = real_domain;
    bare_domain.cq_open = open_queue, bare_domain.endpoint = open_endpoint;
    (*domain)->ops = &bare_domain;
    return 0;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) {
    int result = real.fabric(attr, fabric, context);
    if (result != 0) return result;
    memcpy(&real_fabric, (*fabric)->ops, (*fabric)->ops->size);
    bare_fabric = real_fabric;
    bare_fabric.domain = open_domain;
    (*fabric)->ops = &bare_fabric;
    return 0;
}

struct fi_provider *fi_prov_ini(void) {
    void *library = dlopen(getenv("REAL_PROVIDER"), RTLD_NOW);
    if (library == NULL) fail(dlerror());
    struct fi_provider *(*start)(void) = dlsym(library, "fi_prov_ini");
    bare = real = *start();
    bare.fabric = open_fabric;
    return &bare;
}
