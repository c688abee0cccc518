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

SCENARIO(targets_count_and_report_accesses) {
    struct node *a, *b;
    open_pair(&a, &b, (struct options){.caps = FI_RMA_EVENT, .counted = FI_WRITE | FI_REMOTE_READ});
    static char memory[MIB], local[MIB] = "abcdefg";
    struct fid_mr *region = expose(b, memory, MIB, BOTH, 1);
    struct fid_cntr *writes;
    OK(fi_cntr_open(b->domain, &(struct fi_cntr_attr){0}, &writes, NULL));
    OK(fi_mr_bind(region, &writes->fid, FI_REMOTE_WRITE));

    POST(fi_inject_write(a->ep, local, 8, 0, 0, 1));
    for (int i = 0; i < 100; i++) SAME(fi_cntr_read(a->counter), 0);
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
    OK(fi_cntr_wait(b->counter, 2, -1));
    expect_silence(a);
    TRUE(fi_cntr_read(writes) == 4 && fi_cntr_read(b->counter) == 2 &&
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
