/* lists.c on UCP, which has one call for each block. WINDOW of them are in flight. */
#include <ucp/api/ucp.h>

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_mem_h memory;
static ucp_ep_h endpoint;
static ucp_rkey_h key;
static uint64_t base;
static size_t in_flight, window;

static void check(ucs_status_t status) {
    if (status != UCS_OK) fail("UCX", ucs_status_string(status));
}

static void start(void) {
    ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_RMA};
    check(ucp_init(&wanted, NULL, &context));
    ucp_worker_params_t one_thread = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SINGLE};
    check(ucp_worker_create(context, &one_thread, &worker));
    ucp_mem_map_params_t own = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = pool,
        .length = count * length};
    check(ucp_mem_map(context, &own, &memory));
}

static void be_target(void) {
    ucp_address_t *address;
    void *packed;
    size_t packed_length;
    start();
    check(ucp_worker_get_address(worker, &address, &shared->address_length));
    memcpy(shared->address, address, shared->address_length);
    check(ucp_rkey_pack(context, memory, &packed, &packed_length));
    memcpy(shared->key, &pool, sizeof pool);
    memcpy(shared->key + sizeof pool, packed, packed_length);
    meet();
    while (!shared->is_over) ucp_worker_progress(worker);
}

static void connect_to_target(void) {
    start();
    ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                          .address = (ucp_address_t *)shared->address};
    check(ucp_ep_create(worker, &to, &endpoint));
    memcpy(&base, shared->key, sizeof base);
    check(ucp_ep_rkey_unpack(endpoint, shared->key + sizeof base, &key));
    window = strtoul(getenv("WINDOW") ?: "64", NULL, 10);
}

static void on_end(void *request, ucs_status_t status, void *unused) {
    (void)unused;
    check(status);
    in_flight--;
    ucp_request_free(request);
}

static void keep(ucs_status_ptr_t request, size_t most) {
    if (UCS_PTR_IS_ERR(request)) check(UCS_PTR_STATUS(request));
    in_flight += request != NULL;
    while (in_flight > most) ucp_worker_progress(worker);
}

static void transfer(void) {
    ucp_request_param_t told = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK, .cb.send = on_end};
    ucp_request_param_t block = told;
    block.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FLAG_MULTI_SEND;
    block.memh = memory;
    for (size_t i = 0; i < count; i++) {
        char *data = pool + local[i];
        keep(is_put ? ucp_put_nbx(endpoint, data, length, base + remote[i], key, &block)
                    : ucp_get_nbx(endpoint, data, length, base + remote[i], key, &block),
             window - 1);
    }
    keep(ucp_ep_flush_nbx(endpoint, &told), 0);
}
