/* Regions, puts, gets and atomics. Worker b owns the region, and a uses it. */
#include "rig.h"

struct target {
    selvedge_region_t *region;
    selvedge_remote_key_t key;
    _Atomic uint64_t *words;
};

static struct target describe(selvedge_region_t *region, size_t len)
{
    selvedge_region_info_t info;
    OK(selvedge_region_info(region, OUT(info)));
    CHECK(info.len == len);
    return (struct target){region, info.key, info.data};
}

static struct target allocate(struct pair *p, size_t len, uint32_t rights)
{
    selvedge_region_t *region;
    OK(selvedge_region_allocate(p->context, len, rights, NULL, &region));
    return describe(region, len);
}

static void flush(struct pair *p, selvedge_peer_t peer)
{
    OK(selvedge_flush_memory(p->a, peer, 99, NULL));
    selvedge_status_t got = next(p, p->a);
    CHECK(got.token == 99 && got.error == SELVEDGE_OK);
}

TEST(a_long_put_of_parts_comes_back_in_a_get)
{
    struct target t = allocate(p, LONG_LEN + 8, SELVEDGE_RIGHT_ALL);
    unsigned char *data = pattern(LONG_LEN), *buf = calloc(LONG_LEN, 1);
    struct iovec parts[] = {{data, 5}, {data + 5, LONG_LEN - 5}};
    selvedge_request_t request;

    OK(selvedge_attach(p->a, p->to_b, t.key, 1, NULL));
    CHECK(next(p, p->a).len == LONG_LEN + 8);
    OK(selvedge_put(p->a, p->to_b, t.key, 8, parts, 2, OPTIONS(access, .flags = SELVEDGE_FLAG_LIST),
                    2, &request));
    selvedge_status_t got = next(p, p->a);
    CHECK(got.request == request && got.token == 2 && got.error == SELVEDGE_OK && !got.data);
    flush(p, p->to_b);
    CHECK(t.words[0] == 0 && !memcmp((void *)(t.words + 1), data, LONG_LEN));

    OK(selvedge_get(p->a, p->to_b, t.key, 8, buf, LONG_LEN, NULL, 3, NULL));
    got = next(p, p->a);
    CHECK(got.token == 3 && got.error == SELVEDGE_OK && got.len == LONG_LEN && !got.data);
    CHECK(!memcmp(buf, data, LONG_LEN));
    OK(selvedge_region_free(t.region));
    free(data);
    free(buf);
}

TEST(a_list_notifies_its_target_and_a_revoked_peer_is_denied_until_it_is_readmitted)
{
    struct target t = allocate(p, 64, SELVEDGE_RIGHT_ALL);
    char pool[] = "abc...", note[4];
    selvedge_piece_t out[] = {{pool, 20, 2}, {pool + 2, 3, 1}};
    selvedge_piece_t in[] = {{pool + 3, 3, 1}, {pool + 4, 20, 2}}, bad = {NULL, 0, 1};
    selvedge_notification_t landed = {.size = sizeof landed, .tag = 7, .data = "yes", .len = 4};
    selvedge_registration_t *registration;

    OK(selvedge_registration_new(p->context, pool, sizeof pool, &registration));
    OK(selvedge_receive(p->b, SELVEDGE_ANY_PEER, 7, note, sizeof note, NULL, 0, NULL));
    OK(selvedge_put_list(p->a, p->to_b, t.key, out, 2, &landed, NULL, 1, NULL));
    CHECK(next(p, p->b).len == 4 && !strcmp(note, "yes") && ((char *)t.words)[21] == 'b');
    CHECK(next(p, p->a).len == 3);
    INVALID("piece 0", selvedge_get_list(p->a, p->to_b, t.key, &bad, 1, NULL, NULL, 2, NULL));

    OK(selvedge_revoke_peer(p->b, t.region, p->to_a, 0, NULL));
    CHECK(next(p, p->b).error == SELVEDGE_OK);
    OK(selvedge_get_list(p->a, p->to_b, t.key, in, 2, NULL, NULL, 2, NULL));
    CHECK(next(p, p->a).error == SELVEDGE_ERROR_DENIED);
    OK(selvedge_readmit(p->b, t.region, p->to_a));
    OK(selvedge_get_list(p->a, p->to_b, t.key, in, 2, NULL, NULL, 3, NULL));
    CHECK(next(p, p->a).error == SELVEDGE_OK && !strcmp(pool, "abccab"));
    OK(selvedge_registration_free(registration));
    OK(selvedge_region_free(t.region));
}

TEST(registered_memory_can_be_freed_once_it_is_revoked)
{
    uint64_t *memory = calloc(2, 8), seven = 7, buf = 0;
    selvedge_region_t *region;

    OK(selvedge_region_register(p->context, memory, 16, SELVEDGE_RIGHT_ALL,
                                OPTIONS(region, .key = 42), &region));
    struct target t = describe(region, 16);
    CHECK(t.key == 42 && (void *)t.words == memory);
    drive_b(p);
    OK(selvedge_put_blocking(p->a, p->to_b, 42, 8, &seven, 8, NULL, NULL, 0));
    OK(selvedge_fence(p->a, p->to_b));
    OK(selvedge_get_blocking(p->a, p->to_b, 42, 8, &buf, 8, NULL, NULL, 0));
    stop_driving(p);
    CHECK(buf == 7 && memory[1] == 7);

    OK(selvedge_revoke(p->b, region, 0, NULL));
    OK(next(p, p->b).error);
    free(memory);
    OK(selvedge_put(p->a, p->to_b, 42, 8, &seven, 8, NULL, 0, NULL));
    GIVES(SELVEDGE_ERROR_DENIED, next(p, p->a).error);
    OK(selvedge_region_free(region));
}

TEST(a_watch_ends_when_the_signals_add_up)
{
    struct target t = allocate(p, 64, SELVEDGE_RIGHT_WRITE);
    const selvedge_access_options_t *signalled =
        OPTIONS(access, .signal_offset = 16, .signal_add = 2, .flags = SELVEDGE_FLAG_MORE);
    selvedge_status_t got;
    int result;

    OK(selvedge_watch(p->b, t.region, 16, 4, 5, NULL));
    for (uint64_t word = 1; word <= 2; word++) {
        GIVES(0, selvedge_poll(p->b, 1, OUT(got)));
        WHILE(p, (result = selvedge_try_put(p->a, p->to_b, t.key, 8 * (word - 1), &word, 8,
                                            signalled)) == SELVEDGE_ERROR_WOULD_BLOCK);
        OK(result);
        flush(p, SELVEDGE_ANY_PEER);
    }
    got = next(p, p->b);
    CHECK(got.token == 5 && got.error == SELVEDGE_OK);
    CHECK(t.words[0] == 1 && t.words[1] == 2 && t.words[2] == 4);
    OK(selvedge_watch(p->b, t.region, 4, 1, 0, NULL));
    CHECK(strstr(next(p, p->b).message, "aligned"));
    OK(selvedge_region_free(t.region));
}

TEST(each_atomic_computes_its_operation_on_its_type)
{
    const uint64_t before = 0x50000000C;
    const struct {
        selvedge_op_t operation;
        uint64_t operand, expected, old, after;
    } cases[] = {
        {ADD_U64, -1, 0, before, before - 1},
        {SELVEDGE_OP_SUM | SELVEDGE_TYPE_U32, -1, 0, 12, before - 1},
        {SELVEDGE_OP_MIN | SELVEDGE_TYPE_U32, -1, 0, 12, before},
        {SELVEDGE_OP_MIN | SELVEDGE_TYPE_I32, -1, 0, 12, 0x5FFFFFFFF},
        {SELVEDGE_OP_MAX | SELVEDGE_TYPE_U64, -1, 0, before, UINT64_MAX},
        {SELVEDGE_OP_MAX | SELVEDGE_TYPE_I64, -1, 0, before, before},
        {SELVEDGE_OP_AND | SELVEDGE_TYPE_U64, 6, 0, before, 4},
        {SELVEDGE_OP_OR | SELVEDGE_TYPE_U64, 6, 0, before, 0x50000000E},
        {SELVEDGE_OP_XOR | SELVEDGE_TYPE_U64, 6, 0, before, 0x50000000A},
        {SELVEDGE_OP_SWAP | SELVEDGE_TYPE_U64, 6, 0, before, 6},
        {SELVEDGE_OP_COMPARE_SWAP | SELVEDGE_TYPE_U64, 6, 12, before, before},
        {SELVEDGE_OP_COMPARE_SWAP | SELVEDGE_TYPE_U32, 6, 12, 12, 0x500000006},
    };
    struct target t = allocate(p, 8, SELVEDGE_RIGHT_ATOMIC);
    selvedge_status_t got;
    uint64_t old;

    drive_b(p);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        t.words[0] = before;
        OK(selvedge_fetch_blocking(p->a, p->to_b, t.key, 0, cases[i].operation, cases[i].expected,
                                   cases[i].operand, NULL, &old, OUT(got)));
        CHECK(got.error == SELVEDGE_OK && got.peer == p->to_b && got.immediate == old);
        CHECK(old == cases[i].old && t.words[0] == cases[i].after);
    }
    stop_driving(p);
    OK(selvedge_region_free(t.region));
}

TEST(a_fetch_after_a_fence_sees_the_atomics_before_it)
{
    struct target t = allocate(p, 16, SELVEDGE_RIGHT_ATOMIC);
    int result;

    OK(selvedge_atomic(p->a, p->to_b, t.key, 8, ADD_U64, 0, 1, NULL, 1, NULL));
    CHECK(next(p, p->a).token == 1);
    WHILE(p, (result = selvedge_try_atomic(p->a, p->to_b, t.key, 8, ADD_U64, 0, 20, NULL)) ==
                 SELVEDGE_ERROR_WOULD_BLOCK);
    OK(result);
    OK(selvedge_fence(p->a, SELVEDGE_ANY_PEER));
    OK(selvedge_fetch(p->a, p->to_b, t.key, 8, ADD_U64, 0, 300, NULL, 2, NULL));
    selvedge_status_t got = next(p, p->a);
    CHECK(got.token == 2 && got.flags == SELVEDGE_FLAG_IMMEDIATE && got.immediate == 21);
    CHECK(t.words[1] == 321);
    OK(selvedge_region_free(t.region));
}

TEST(a_tally_counts_accesses_in_place_of_their_completions)
{
    struct target t = allocate(p, 24, SELVEDGE_RIGHT_ALL);
    selvedge_tally_t tally;
    selvedge_status_t got;
    uint64_t count, buf = 0, seven = 7;

    OK(selvedge_tally_new(p->a, &tally));
    const selvedge_access_options_t *counted = OPTIONS(access, .tally = tally);
    t.words[2] = 9;
    OK(selvedge_watch_tally(p->a, tally, 3, 8, NULL));
    OK(selvedge_put(p->a, p->to_b, t.key, 0, &seven, 8, counted, 1, NULL));
    OK(selvedge_atomic(p->a, p->to_b, t.key, 8, ADD_U64, 0, 1, counted, 2, NULL));
    OK(selvedge_get(p->a, p->to_b, t.key, 16, &buf, 8, counted, 3, NULL));
    CHECK(next(p, p->a).token == 8 && buf == 9);
    OK(selvedge_tally(p->a, tally, &count));
    CHECK(count == 3);
    flush(p, p->to_b);

    INVALID("no tally", selvedge_try_put(p->a, p->to_b, t.key, 0, &seven, 8, counted));
    INVALID("no tally", selvedge_fetch(p->a, p->to_b, t.key, 0, ADD_U64, 0, 1, counted, 0, NULL));
    OK(selvedge_put(p->a, p->to_b, t.key, 24, &seven, 8, counted, 0, NULL));
    GIVES(SELVEDGE_ERROR_DENIED, selvedge_tally(p->a, tally, &count));
    OK(selvedge_tally_free(p->a, tally));
    INVALID("tally", selvedge_tally(p->a, tally, &count));
    INVALID("tally", selvedge_tally(p->a, 0, &count));
    INVALID("tally", selvedge_put(p->a, p->to_b, t.key, 0, &seven, 8, counted, 0, NULL));
    INVALID("tally", selvedge_get(p->a, p->to_b, t.key, 0, &buf, 8, counted, 0, NULL));
    INVALID("tally", selvedge_atomic(p->a, p->to_b, t.key, 8, ADD_U64, 0, 1, counted, 0, NULL));
    GIVES(0, selvedge_poll(p->a, 1, OUT(got)));
    OK(selvedge_region_free(t.region));
}

TEST(a_bad_key_range_alignment_or_right_is_denied_and_the_link_survives)
{
    struct target t = allocate(p, 16, SELVEDGE_RIGHT_READ | SELVEDGE_RIGHT_ATOMIC);
    uint64_t word = 1;

    drive_b(p);
    GIVES(SELVEDGE_ERROR_DENIED,
          selvedge_get_blocking(p->a, p->to_b, ~t.key, 0, &word, 8, NULL, NULL, 0));
    GIVES(SELVEDGE_ERROR_DENIED,
          selvedge_get_blocking(p->a, p->to_b, t.key, 9, &word, 8, NULL, NULL, 0));
    GIVES(SELVEDGE_ERROR_DENIED,
          selvedge_get_blocking(p->a, p->to_b, t.key, -1, &word, 8, NULL, NULL, 0));
    GIVES(SELVEDGE_ERROR_DENIED,
          selvedge_fetch_blocking(p->a, p->to_b, t.key, 4, ADD_U64, 0, 1, NULL, &word, NULL, 0));
    GIVES(SELVEDGE_ERROR_DENIED, selvedge_try_put(p->a, p->to_b, t.key, 0, &word, 8, NULL));
    OK(selvedge_get_blocking(p->a, p->to_b, t.key, 0, &word, 8, NULL, NULL, 0));
    CHECK(word == 0);
    stop_driving(p);
    OK(selvedge_region_free(t.region));
}

TEST(an_access_that_its_peer_never_answers_times_out)
{
    const selvedge_access_options_t *briefly = OPTIONS(access, .timeout_ns = MILLISECOND);
    selvedge_status_t got[3];
    uint64_t word = 0;

    GIVES(SELVEDGE_ERROR_TIMED_OUT,
          selvedge_get_blocking(p->a, p->to_b, 1, 0, &word, 8, briefly, OUT(got[0])));
    GIVES(SELVEDGE_ERROR_TIMED_OUT,
          selvedge_put_blocking(p->a, p->to_b, 1, 0, &word, 8, briefly, OUT(got[1])));
    GIVES(SELVEDGE_ERROR_TIMED_OUT,
          selvedge_fetch_blocking(p->a, p->to_b, 1, 0, ADD_U64, 0, 1, briefly, &word, OUT(got[2])));
    for (int i = 0; i < 3; i++)
        CHECK(got[i].error == SELVEDGE_ERROR_TIMED_OUT &&
              got[i].outcome == SELVEDGE_OUTCOME_NOT_DONE);
}

TEST(a_region_is_not_made_from_bad_arguments)
{
    struct target t = allocate(p, 8, SELVEDGE_RIGHT_ALL);
    selvedge_region_t *region = t.region;
    selvedge_region_info_t info;

    INVALID("`rights`", selvedge_region_allocate(p->context, 8, 0, NULL, &region));
    CHECK(region == NULL);
    INVALID("`rights`", selvedge_region_allocate(p->context, 8, 9, NULL, &region));
    INVALID("that key",
            selvedge_region_allocate(p->context, 8, 1, OPTIONS(region, .key = t.key), &region));
    GIVES(SELVEDGE_ERROR_OUT_OF_MEMORY, selvedge_region_allocate(p->context, -1, 1, NULL, &region));
    INVALID("`context`", selvedge_region_allocate(NULL, 8, 1, NULL, &region));
    INVALID("`region`", selvedge_region_allocate(p->context, 8, 1, NULL, NULL));
    INVALID("`context`", selvedge_region_register(NULL, &info, 8, 1, NULL, &region));
    INVALID("`data`", selvedge_region_register(p->context, NULL, 8, 1, NULL, &region));
    INVALID("`region`", selvedge_region_info(NULL, OUT(info)));
    INVALID("`info`", selvedge_region_info(t.region, NULL, 0));
    INVALID("`region`", selvedge_watch(p->b, NULL, 0, 0, 0, NULL));
    INVALID("`region`", selvedge_revoke(p->b, NULL, 0, NULL));
    INVALID("not symmetric", selvedge_symmetric_key(t.region, 0, &t.key));
    OK(selvedge_region_free(t.region));
}

TEST(an_access_with_bad_arguments_starts_nothing)
{
    const selvedge_op_t unknown[] = {SELVEDGE_OP_SUM, SELVEDGE_TYPE_U64, ADD_U64 | 1 << 16,
                                     SELVEDGE_OP_SUM | SELVEDGE_TYPE_F64,
                                     SELVEDGE_OP_PRODUCT | SELVEDGE_TYPE_U64};
    selvedge_worker_t *a = p->a;
    selvedge_peer_t b = p->to_b;
    selvedge_status_t status;
    uint64_t word;

    for (size_t i = 0; i < sizeof unknown / sizeof *unknown; i++) {
        INVALID("operation", selvedge_try_atomic(a, b, 1, 0, unknown[i], 0, 0, NULL));
        INVALID("operation", selvedge_atomic(a, b, 1, 0, unknown[i], 0, 0, NULL, 0, NULL));
    }
    INVALID("`data`", selvedge_try_put(a, b, 1, 0, NULL, 1, NULL));
    INVALID("`data`", selvedge_put(a, b, 1, 0, NULL, 1, NULL, 0, NULL));
    INVALID("`data`", selvedge_get(a, b, 1, 0, NULL, 1, NULL, 0, NULL));
    INVALID("`data`", selvedge_put_blocking(a, b, 1, 0, NULL, 1, NULL, NULL, 0));
    INVALID("`data`", selvedge_get_blocking(a, b, 1, 0, NULL, 1, NULL, NULL, 0));
    INVALID("`old`", selvedge_fetch_blocking(a, b, 1, 0, ADD_U64, 0, 0, NULL, NULL, NULL, 0));
    INVALID("`tally`", selvedge_tally_new(a, NULL));
    INVALID("`count`", selvedge_tally(a, 1, NULL));
    INVALID("`reserved`", selvedge_try_put(a, b, 1, 0, "", 1, OPTIONS(access, .reserved = 1)));
    INVALID("LIST",
            selvedge_get(a, b, 1, 0, NULL, 0, OPTIONS(access, .flags = SELVEDGE_FLAG_LIST), 0,
                         NULL));
    CHECK(selvedge_try_put(a, SELVEDGE_ANY_PEER, 1, 0, "", 1, NULL) < SELVEDGE_ERROR_WOULD_BLOCK);

    INVALID("`worker`", selvedge_attach(NULL, b, 1, 0, NULL));
    INVALID("`worker`", selvedge_try_put(NULL, b, 1, 0, NULL, 0, NULL));
    INVALID("`worker`", selvedge_fetch(NULL, b, 1, 0, ADD_U64, 0, 0, NULL, 0, NULL));
    INVALID("`worker`", selvedge_fence(NULL, b));
    INVALID("`worker`", selvedge_flush_memory(NULL, b, 0, NULL));
    INVALID("`worker`", selvedge_tally_new(NULL, &word));
    INVALID("`worker`", selvedge_watch_tally(NULL, 1, 0, 0, NULL));
    INVALID("`worker`", selvedge_tally_free(NULL, 1));
    GIVES(0, selvedge_poll(a, 1, OUT(status)));
}

TEST(each_array_atomic_does_what_its_name_says)
{
    /* On the numbers 6 and 0, with the operands 3 and 5 and the comparands 6 and 1. */
    static const struct {
        selvedge_op_t op;
        size_t len;
        int16_t after[2];
    } cases[] = {
        {SELVEDGE_OP_SUM, 4, {9, 5}},
        {SELVEDGE_OP_MIN, 4, {3, 0}},
        {SELVEDGE_OP_MAX, 4, {6, 5}},
        {SELVEDGE_OP_AND, 4, {2, 0}},
        {SELVEDGE_OP_OR, 4, {7, 5}},
        {SELVEDGE_OP_XOR, 4, {5, 5}},
        {SELVEDGE_OP_SWAP, 4, {3, 5}},
        {SELVEDGE_OP_PRODUCT, 4, {18, 0}},
        {SELVEDGE_OP_LOAD, 4, {6, 0}},
        {SELVEDGE_OP_LOGICAL_AND, 4, {1, 0}},
        {SELVEDGE_OP_LOGICAL_OR, 4, {1, 1}},
        {SELVEDGE_OP_LOGICAL_XOR, 4, {0, 1}},
        {SELVEDGE_OP_COMPARE_SWAP, 8, {3, 0}},
        {SELVEDGE_OP_SWAP_IF_UNEQUAL, 8, {6, 5}},
        {SELVEDGE_OP_SWAP_IF_LESS, 8, {6, 5}},
        {SELVEDGE_OP_SWAP_IF_AT_MOST, 8, {3, 5}},
        {SELVEDGE_OP_SWAP_IF_GREATER, 8, {6, 0}},
        {SELVEDGE_OP_SWAP_IF_AT_LEAST, 8, {3, 0}},
        {SELVEDGE_OP_SWAP_MASKED, 8, {2, 1}},
    };
    struct target t = allocate(p, 8, SELVEDGE_RIGHT_ALL);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int16_t data[] = {3, 5, 6, 1};
        memcpy((void *)t.words, (int16_t[]){6, 0}, 4);
        OK(selvedge_array_fetch(p->a, p->to_b, t.key, 0, cases[i].op | SELVEDGE_TYPE_I16, data,
                                cases[i].len, NULL, i, NULL));
        CHECK(next(p, p->a).error == SELVEDGE_OK && data[0] == 6 && data[1] == 0);
        CHECK(!memcmp((void *)t.words, cases[i].after, 4));
    }
    INVALID("bitwise", selvedge_try_array_atomic(p->a, p->to_b, t.key, 0,
                                                 SELVEDGE_OP_OR | SELVEDGE_TYPE_F32, "abc", 4, NULL));
    OK(selvedge_region_free(t.region));
}

TEST(an_owner_gets_the_reports_that_it_asked_for_and_immediate_data)
{
    struct target t = allocate(p, 16, SELVEDGE_RIGHT_ALL);
    const uint64_t operands[] = {1, 2};
    selvedge_accessed_t got;

    OK(selvedge_report_accesses(p->b, SELVEDGE_RIGHT_ATOMIC));
    OK(selvedge_array_atomic(p->a, p->to_b, t.key, 0, ADD_U64, operands, 16, NULL, 1, NULL));
    CHECK(next(p, p->a).token == 1);
    OK(selvedge_try_array_atomic(p->a, p->to_b, t.key, 0, ADD_U64, operands, 16,
                                 OPTIONS(access, .flags = SELVEDGE_FLAG_ACKNOWLEDGED)));
    OK(selvedge_flush_region(p->a, p->to_b, t.key, 2, NULL));
    CHECK(next(p, p->a).error == SELVEDGE_OK && t.words[0] == 2 && t.words[1] == 4);
    for (uint64_t count = 0; count < 2; count += got.count) {
        WHILE(p, selvedge_next_accessed(p->b, OUT(got)) == 0);
        CHECK(got.peer == p->to_a && got.key == t.key && got.len == 16 * got.count && !got.flags);
        CHECK(got.effects == (SELVEDGE_RIGHT_WRITE | SELVEDGE_RIGHT_ATOMIC));
    }

    OK(selvedge_put(p->a, p->to_b, t.key, 0, operands, 8, OPTIONS(access, .immediate = 7), 3, NULL));
    CHECK(next(p, p->a).token == 3);
    WHILE(p, selvedge_next_accessed(p->b, OUT(got)) == 0);
    CHECK(got.effects == SELVEDGE_RIGHT_WRITE && got.flags == SELVEDGE_FLAG_IMMEDIATE);
    CHECK(got.immediate == 7 && t.words[0] == 1);
    OK(selvedge_region_free(t.region));
}
