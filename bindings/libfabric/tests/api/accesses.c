/* Reads, writes and atomics. */
#include "rig.h"

#define BOTH (FI_REMOTE_READ | FI_REMOTE_WRITE)

SCENARIO(reads_and_writes_move_every_length) {
    const size_t lengths[] = {0, 1, 2, 4, 8, 8192, 8193, 16385, 3 * MIB + 1};
    for (int is_basic = 0; is_basic < 2; is_basic++) {
        struct node *a, *b;
        open_pair(&a, &b, (struct options){.mr_mode = is_basic ? FI_MR_BASIC : 0});
        for (size_t i = 0; i < COUNT(lengths); i++)
            for (unsigned is_list = 0; is_list < 2; is_list++) {
                size_t len = lengths[i];
                unsigned char *sent = pattern(len, is_list), *memory = calloc(len + 5, 1),
                              *buf = pattern(len, 9);
                /* The same key each time, for memory that has moved. */
                struct fid_mr *region = expose(b, memory, len + 5, BOTH, 42);
                uint64_t at = 5 + (is_basic ? (uintptr_t)memory : 0), key = fi_mr_key(region);
                SAME(key == 42, !is_basic);
                struct iovec from[] = {{sent, len / 3}, {sent + len / 3, len - len / 3}};
                struct iovec to[] = {{buf, len / 2}, {buf + len / 2, len - len / 2}};
                POST(is_list ? fi_writev(a->ep, from, NULL, 2, 0, at, key, sent)
                             : fi_write(a->ep, sent, len, NULL, 0, at, key, sent));
                SAME(next(a).flags, FI_RMA | FI_WRITE);
                TRUE(memory[4] == 0 && memcmp(memory + 5, sent, len) == 0);
                POST(is_list ? fi_readv(a->ep, to, NULL, 2, 0, at, key, buf)
                             : fi_read(a->ep, buf, len, NULL, 0, at, key, buf));
                SAME(next(a).flags, FI_RMA | FI_READ);
                OK(memcmp(buf, sent, len));
                OK(fi_close(&region->fid));
                free(sent);
                free(memory);
                free(buf);
            }
        expect_silence(b);
    }
}

SCENARIO(a_bad_access_fails_alone) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    static char memory[MIB], local[MIB] = "changed";
    struct fid_mr *readable = expose(b, memory, MIB, FI_REMOTE_READ, 1),
                  *writable = expose(b, memory, MIB, FI_REMOTE_WRITE, 2);
    for (size_t len = 8; len <= MIB; len *= MIB / 8) {
        const struct {
            bool writes;
            uint64_t at, key;
            int error;
        } cases[] = {
            {true, 0, 3, FI_EKEYREJECTED},
            {false, 0, 3, FI_EKEYREJECTED},
            {true, 0, 1, FI_EACCES},
            {false, 0, 2, FI_EACCES},
            {true, MIB - len + 1, 2, FI_EACCES},
            {false, MIB - len + 1, 1, FI_EACCES},
            {true, -4ull, 2, FI_EACCES},
        };
        for (size_t i = 0; i < COUNT(cases); i++) {
            uint64_t at = cases[i].at, key = cases[i].key;
            POST(cases[i].writes ? fi_write(a->ep, local, len, NULL, 0, at, key, a)
                                 : fi_read(a->ep, local, len, NULL, 0, at, key, a));
            struct fi_cq_err_entry error = next_error(a);
            TRUE(error.op_context == a && error.err == cases[i].error &&
                 strstr(error.err_data, "region"));
        }
    }
    POST(fi_fetch_atomic(a->ep, local, 1, NULL, local + 8, NULL, 0, 0, 1, FI_UINT64, FI_SUM, NULL));
    SAME(next_error(a).err, FI_EACCES);
    TRUE(memory[0] == 0 && memory[MIB - 1] == 0 && local[0] == 'c');
    POST(fi_write(a->ep, local, 8, NULL, 0, 0, 2, NULL));
    next(a);
    OK(strcmp(memory, "changed"));
    OK(fi_close(&readable->fid));
    OK(fi_close(&writable->fid));
}

SCENARIO(closing_a_region_ends_its_transfers) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    enum { LEN = 4 * MIB };
    static char memory[LEN], local[LEN];
    POST(fi_inject(a->ep, "", 0, 0));
    int refusals = 0;
    for (int round = 0; round < 24; round++) {
        memset(memory, 1, LEN);
        memset(local, 2, LEN);
        struct fid_mr *region = expose(b, memory, LEN, BOTH, 1);
        POST(round % 2 ? fi_write(a->ep, local, LEN, NULL, 0, 0, 1, NULL)
                       : fi_read(a->ep, local, LEN, NULL, 0, 0, 1, NULL));
        for (int i = 0; i < round / 2; i++) drive();
        OK(fi_close(&region->fid));
        memset(memory, 3, LEN);
        ssize_t read;
        while ((read = fi_cq_read(a->cq, &(struct fi_cq_tagged_entry){0}, 1)) == -FI_EAGAIN)
            drive();
        if (read == -FI_EAVAIL) refusals += next_error(a).err != 0;
        /* What the owner wrote afterwards is neither overwritten nor read. */
        TRUE(!memchr(memory, 2, LEN) && (read < 0 || !memchr(local, 3, LEN)));
    }
    TRUE(refusals > 0);
    expect_silence(a);
}

SCENARIO(a_failed_inject_has_an_error_entry) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){.counted = FI_WRITE});
    POST(fi_inject_write(a->ep, "lost", 4, 0, 0, 99));
    SAME(next_error(a).err, FI_EKEYREJECTED);
    TRUE(fi_cntr_readerr(a->counter) == 1 && fi_cntr_read(a->counter) == 0);
}

/* The initiator is not driven between the regions, as when the key comes to it out of band. */
SCENARIO(a_key_that_is_used_again_reaches_the_new_region) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){.counted = FI_WRITE | FI_READ});
    enum { FORMS = 6, WORDS = MIB / 8 };
    static uint64_t local[WORDS];
    uint64_t done = 0;
    for (int is_longer = 0; is_longer < 2; is_longer++)
        for (int form = 0; form < FORMS; form++) {
            uint64_t *old = calloc(WORDS, 8), *new = calloc(2 * WORDS, 8), got = 0;
            struct fid_mr *region = expose(b, old, MIB, BOTH, 7);
            POST(fi_read(a->ep, local, 8, NULL, 0, 0, 7, NULL));
            next(a);
            OK(fi_close(&region->fid));
            region = expose(b, new, 2 * MIB, BOTH, 7);
            uint64_t word = is_longer ? WORDS : 0, at = 8 * word;
            new[word] = 40;
            local[0] = 2;
            POST(form == 0   ? fi_inject_write(a->ep, local, 8, 0, at, 7)
                 : form == 1 ? fi_write(a->ep, local, MIB, NULL, 0, at, 7, NULL)
                 : form == 2 ? fi_read(a->ep, &got, 8, NULL, 0, at, 7, NULL)
                 : form == 3 ? fi_inject_atomic(a->ep, local, 1, 0, at, 7, FI_UINT64, FI_SUM)
                 : form == 4 ? fi_writedata(a->ep, local, 8, NULL, 5, 0, at, 7, NULL)
                             : fi_fetch_atomic(a->ep, local, 1, NULL, &got, NULL, 0, at, 7,
                                               FI_UINT64, FI_SUM, NULL));
            for (done += 2; fi_cntr_read(a->counter) < done; drive())
                OK(fi_cntr_readerr(a->counter));
            if (form != 0 && form != 3) next(a);
            if (form == 4) SAME(next(b).data, 5);
            SAME(new[word], ((int[FORMS]){2, 2, 40, 42, 2, 42})[form]);
            TRUE(got == (form == 2 || form == 5 ? 40 : 0) && old[0] == 0);
            OK(fi_close(&region->fid));
            free(old);
            free(new);
        }
    expect_silence(b);
}

SCENARIO(reads_and_writes_need_nothing_of_a_target_that_the_kernel_or_an_adapter_reaches) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){.caps = FI_RMA_EVENT, .counted = FI_REMOTE_WRITE});
    static char memory[MIB], buf[MIB];
    struct fid_mr *region = expose(b, memory, MIB, BOTH, 1);
    POST(fi_read(a->ep, buf, 8, NULL, 0, 0, 1, NULL));
    next(a);
    bool needs_target = strcmp(getenv("SELVEDGE_TRANSPORTS"), "tcp") == 0;
    const int writes = 20;
    for (int i = 0; i < 2 * writes; i++) {
        size_t len = i < 4 ? MIB : 8;
        memset(buf, i % 2 ? 0 : i / 2 + 1, len);
        OK(i % 2 ? fi_read(a->ep, buf, len, NULL, 0, 0, 1, NULL)
                 : fi_write(a->ep, buf, len, NULL, 0, 0, 1, NULL));
        ssize_t read;
        while ((read = fi_cq_read(a->cq, &(struct fi_cq_tagged_entry){0}, 1)) == -FI_EAGAIN)
            if (needs_target) drive();
        TRUE(read == 1 && memory[len - 1] == (char)(i / 2 + 1) && !memcmp(memory, buf, len));
    }
    OK(fi_cntr_wait(b->counter, writes, -1));
    expect_silence(b);
    SAME(fi_cntr_read(b->counter), writes);
    OK(fi_close(&region->fid));
}

SCENARIO(accesses_keep_their_order_where_that_was_asked_for) {
    const uint64_t order = FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW;
    struct node *a, *b;
    open_pair(&a, &b, (struct options){.order = order});
    SAME(a->info->tx_attr->msg_order & order, order);
    OK(open_node((struct options){0})->info->tx_attr->msg_order & order);
    enum { ROUNDS = 200 };
    static uint64_t word, seen[ROUNDS], one = 1;
    struct fid_mr *region = expose(b, &word, 8, BOTH, 1);
    for (uint64_t i = 0; i < ROUNDS; i++) {
        POST(fi_inject_atomic(a->ep, &one, 1, 0, 0, 1, FI_UINT64, FI_SUM));
        POST(fi_inject_write(a->ep, &(uint64_t){10 * i}, 8, 0, 0, 1));
        if (i % 2) POST(fi_inject_atomic(a->ep, &one, 1, 0, 0, 1, FI_UINT64, FI_SUM));
        POST(fi_read(a->ep, &seen[i], 8, NULL, 0, 0, 1, NULL));
    }
    for (uint64_t i = 0; i < ROUNDS; i++) next(a);
    for (uint64_t i = 0; i < ROUNDS; i++) SAME(seen[i], 10 * i + i % 2);
    POST(fi_inject_write(a->ep, &one, 8, 0, 0, 1));
    POST(fi_read(a->ep, NULL, 0, NULL, 0, 0, 1, NULL));
    next(a);
    SAME(word, 1);
    OK(fi_close(&region->fid));
}

SCENARIO(a_write_that_has_completed_is_counted_with_no_more_of_its_initiator) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){.counted = FI_REMOTE_WRITE});
    static char memory[8];
    struct fid_mr *region = expose(b, memory, 8, BOTH, 1);
    POST(fi_read(a->ep, memory, 8, NULL, 0, 0, 1, NULL));
    next(a);
    /* More than a ring holds of their reports. */
    enum { WRITES = 5000 };
    uint64_t completed = 0;
    for (int i = 0; i < WRITES; i++) OK(fi_write(a->ep, "written", 8, NULL, 0, 0, 1, NULL));
    for (int i = 0; i < 4 * WRITES; i++)
        completed += fi_cq_read(a->cq, &(struct fi_cq_tagged_entry){0}, 1) == 1;
    OK(fi_cntr_wait(b->counter, completed, -1));
    for (; completed < WRITES; completed++) next(a);
    OK(fi_cntr_wait(b->counter, WRITES, -1));
    OK(fi_close(&region->fid));
}

SCENARIO(an_endpoint_that_has_slept_reports_a_write_to_itself) {
    struct node *a = open_node((struct options){.wait = FI_WAIT_UNSPEC});
    OK(introduce(a, a->name));
    static char memory[8];
    struct fid_mr *region = expose(a, memory, 8, BOTH, 1);
    for (uint64_t data = 0; data < 3; data++) {
        POST(fi_inject_writedata(a->ep, "written", 8, data, 0, 0, 1));
        SAME(next(a).data, data);
        SAME(fi_cq_sread(a->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 5), -FI_EAGAIN);
    }
    OK(fi_close(&region->fid));
}

SCENARIO(an_atomic_that_is_tried_again_is_not_passed) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    static uint64_t words[2], first[2] = {1, 1}, second = 2;
    struct fid_mr *region = expose(b, words, 8, BOTH, 1);
    POST(fi_read(a->ep, words, 8, NULL, 0, 0, 1, NULL));
    next(a);
    OK(fi_close(&region->fid));
    region = expose(b, words, 16, BOTH, 1);
    POST(fi_atomic(a->ep, first, 2, NULL, 0, 0, 1, FI_UINT64, FI_ATOMIC_WRITE, NULL));
    POST(fi_atomic(a->ep, &second, 1, NULL, 0, 0, 1, FI_UINT64, FI_ATOMIC_WRITE, NULL));
    next(a);
    next(a);
    TRUE(words[0] == 2 && words[1] == 1);
    OK(fi_close(&region->fid));
}

SCENARIO(the_whole_address_space_can_be_a_region) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    struct fid_mr *region = expose(b, NULL, SIZE_MAX, BOTH, 1);
    unsigned char *sent = pattern(MIB, 1), *memory = calloc(MIB, 1);
    POST(fi_write(a->ep, sent, MIB, NULL, 0, (uintptr_t)memory, 1, NULL));
    next(a);
    OK(memcmp(memory, sent, MIB));
    OK(fi_close(&region->fid));
    free(sent);
    free(memory);
}

SCENARIO(targets_count_and_report_accesses) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){.caps = FI_RMA_EVENT, .counted = FI_WRITE | FI_REMOTE_READ});
    static char memory[MIB], local[MIB] = "abcdefg";
    struct fid_mr *region = expose(b, memory, MIB, BOTH, 1);
    struct fid_cntr *writes;
    OK(fi_cntr_open(b->domain, &(struct fi_cntr_attr){0}, &writes, NULL));
    OK(fi_mr_bind(region, &writes->fid, FI_REMOTE_WRITE));

    POST(fi_read(a->ep, local + 8, 8, NULL, 0, 0, 1, NULL));
    next(a);
    POST(fi_inject_write(a->ep, local, 8, 0, 0, 1));
    /* The region's counter alone drives the target. */
    OK(fi_cntr_wait(writes, 1, -1));
    OK(strcmp(memory, "abcdefg"));
    OK(fi_cntr_wait(a->counter, 1, -1));
    for (size_t len = 8; len <= MIB; len *= MIB / 8) {
        POST(fi_writedata(a->ep, local, len, NULL, len + 1, 0, 0, 1, NULL));
        struct fi_cq_tagged_entry got = next(b);
        TRUE(got.flags == (FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA) && got.data == len + 1 &&
             got.len == len);
        next(a);
        POST(fi_read(a->ep, local, len, NULL, 0, 0, 1, NULL));
        next(a);
    }
    POST(fi_inject_writedata(a->ep, local, 8, 5, 0, 0, 1));
    SAME(next(b).data, 5);
    OK(fi_cntr_wait(a->counter, 4, -1));
    OK(fi_cntr_wait(b->counter, 3, -1));
    expect_silence(a);
    TRUE(fi_cntr_read(writes) == 4 && fi_cntr_read(b->counter) == 3 &&
         fi_cntr_read(a->counter) == 4);
    OK(fi_close(&region->fid));
    OK(fi_close(&writes->fid));
}

/* The definitions in fi_atomic(3). `bits` stands in where the type has no bitwise operations. */
#define MODEL(type, bits, op, old, new, compared)                                                  \
    (type)(op == FI_MIN     ? (new < old ? new : old)                                              \
           : op == FI_MAX   ? (new > old ? new : old)                                              \
           : op == FI_SUM   ? old + new                                                            \
           : op == FI_PROD  ? old *new                                                             \
           : op == FI_LOR   ? (type)(old != 0 || new != 0)                                         \
           : op == FI_LAND  ? (type)(old != 0 && new != 0)                                         \
           : op == FI_LXOR  ? (type)(!old != !new)                                                 \
           : op == FI_BOR   ? (type)((bits)old | (bits) new)                                       \
           : op == FI_BAND  ? (type)((bits)old & (bits) new)                                       \
           : op == FI_BXOR  ? (type)((bits)old ^ (bits) new)                                       \
           : op == FI_MSWAP ? (type)(((bits) new &(bits)compared) | ((bits)old & ~(bits)compared)) \
           : op == FI_ATOMIC_WRITE || (op == FI_CSWAP && compared == old) ||                       \
                   (op == FI_CSWAP_NE && compared != old) ||                                       \
                   (op == FI_CSWAP_LE && compared <= old) ||                                       \
                   (op == FI_CSWAP_LT && compared < old) ||                                        \
                   (op == FI_CSWAP_GE && compared >= old) || (op == FI_CSWAP_GT && compared > old) \
               ? new                                                                               \
               : old)

/* Every triple of four values, aligned and not, through the single and the list forms. */
#define CHECK_TYPE(type, bits, datatype)                                                           \
    for (enum fi_op op = FI_MIN; op <= FI_MSWAP; op++)                                             \
        for (size_t at = 0; at < 2; at++)                                                          \
            for (int fetches = 0; fetches < 2; fetches++) {                                        \
                const type values[] = {0, 3, 100, (type)-2};                                       \
                static type old[64], new[64], compared[64], result[64], after[64];                 \
                memset(result, 0, sizeof result);                                                  \
                for (int i = 0; i < 64; i++)                                                       \
                    old[i] = values[i % 4], new[i] = values[i / 4 % 4],                            \
                    compared[i] = values[i / 16];                                                  \
                memcpy(memory + at, old, sizeof old);                                              \
                size_t most;                                                                       \
                int valid = !fetches        ? fi_atomicvalid(a->ep, datatype, op, &most)           \
                            : op < FI_CSWAP ? fi_fetch_atomicvalid(a->ep, datatype, op, &most)     \
                                            : fi_compare_atomicvalid(a->ep, datatype, op, &most);  \
                if (valid != 0) continue;                                                          \
                SAME(most, 4096 / sizeof(type));                                                   \
                struct fi_ioc news[] = {{new, 5}, {new + 5, 59}},                                  \
                              results[] = {{result, 60}, {result + 60, 4}},                        \
                              compareds = {compared, 64};                                          \
                if (!fetches)                                                                      \
                    POST(at ? fi_atomicv(a->ep, news, NULL, 2, 0, at, 1, datatype, op, NULL)       \
                            : fi_atomic(a->ep, new, 64, NULL, 0, at, 1, datatype, op, NULL));      \
                else if (op < FI_CSWAP)                                                            \
                    POST(at ? fi_fetch_atomicv(a->ep, news, NULL, 2, results, NULL, 2, 0, at, 1,   \
                                               datatype, op, NULL)                                 \
                            : fi_fetch_atomic(a->ep, new, 64, NULL, result, NULL, 0, at, 1,        \
                                              datatype, op, NULL));                                \
                else                                                                               \
                    POST(at ? fi_compare_atomicv(a->ep, news, NULL, 2, &compareds, NULL, 1,        \
                                                 results, NULL, 2, 0, at, 1, datatype, op, NULL)   \
                            : fi_compare_atomic(a->ep, new, 64, NULL, compared, NULL, result,      \
                                                NULL, 0, at, 1, datatype, op, NULL));              \
                SAME(next(a).flags, FI_ATOMIC | (fetches ? FI_READ : FI_WRITE));                   \
                memcpy(after, memory + at, sizeof after);                                          \
                for (int i = 0; i < 64; i++)                                                       \
                    TRUE(after[i] == MODEL(type, bits, op, old[i], new[i], compared[i]) &&         \
                         (!fetches || result[i] == old[i]));                                       \
                checked++;                                                                         \
            }

__attribute__((no_sanitize("undefined"))) static int check_types(struct node *a, char *memory) {
    int checked = 0;
    CHECK_TYPE(int8_t, int8_t, FI_INT8)
    CHECK_TYPE(uint8_t, uint8_t, FI_UINT8)
    CHECK_TYPE(int16_t, int16_t, FI_INT16)
    CHECK_TYPE(uint16_t, uint16_t, FI_UINT16)
    CHECK_TYPE(int32_t, int32_t, FI_INT32)
    CHECK_TYPE(uint32_t, uint32_t, FI_UINT32)
    CHECK_TYPE(int64_t, int64_t, FI_INT64)
    CHECK_TYPE(uint64_t, uint64_t, FI_UINT64)
    CHECK_TYPE(float, int, FI_FLOAT)
    CHECK_TYPE(double, int, FI_DOUBLE)
    return checked;
}

SCENARIO(every_atomic_agrees_with_c) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    static _Alignas(8) char memory[520];
    struct fid_mr *region = expose(b, memory, sizeof memory, BOTH, 1);
    /* An integer has 11 plain, 12 fetching and 7 comparing operations. A float lacks 7 of them. */
    SAME(check_types(a, memory), 2 * (8 * 30 + 2 * 23));
    OK(fi_close(&region->fid));
}

SCENARIO(reads_posted_without_looking_are_all_answered) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){0});
    static char memory[8192], buf[8192];
    struct fid_mr *region = expose(b, memory, sizeof memory, FI_REMOTE_READ, 1);
    enum { READS = 40000 };
    for (int i = 0; i < READS; i++) {
        POST(fi_read(a->ep, buf, sizeof buf, NULL, 0, 0, 1, NULL));
        fi_cq_read(b->cq, NULL, 0);
    }
    for (int i = 0; i < READS; i++) next(a);
    OK(fi_close(&region->fid));
}
