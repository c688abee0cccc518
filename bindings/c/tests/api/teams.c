/* Jobs, teams and collectives. Worker a is rank 0, and b is rank 1. */
#include "rig.h"

struct rank {
    size_t number;
    selvedge_worker_t *worker;
    selvedge_team_t *team;
    void (*body)(struct rank *);
};

static selvedge_job_t *job_of(struct pair *p, size_t rank)
{
    unsigned char addresses[2][SELVEDGE_SHORT_ADDRESS_LEN + 3] = {{0}};
    selvedge_address_t address;
    selvedge_job_t *job;

    for (int i = 0; i < 2; i++) {
        OK(selvedge_address(i ? p->b : p->a, OUT(address)));
        memcpy(addresses[i], address.short_bytes, SELVEDGE_SHORT_ADDRESS_LEN);
    }
    OK(selvedge_job_new(rank, 2, addresses, sizeof *addresses, &job));
    return job;
}

static void *run_rank(void *argument)
{
    struct rank *r = argument;
    r->body(r);
    OK(selvedge_team_free(r->team));
    return NULL;
}

/* Runs the body as both ranks, each on its own thread. */
static void run_both(struct pair *p, void (*body)(struct rank *))
{
    struct rank ranks[] = {{0, p->a, NULL, body}, {1, p->b, NULL, body}};
    pthread_t thread;

    for (size_t i = 0; i < 2; i++) {
        selvedge_job_t *job = job_of(p, i);
        OK(selvedge_team_new(ranks[i].worker, job, &ranks[i].team));
        OK(selvedge_job_free(job));
    }
    CHECK(pthread_create(&thread, NULL, run_rank, &ranks[1]) == 0);
    run_rank(&ranks[0]);
    CHECK(pthread_join(thread, NULL) == 0);
}

#define RANKS(name)                         \
    static void name##_body(struct rank *); \
    TEST(name)                              \
    {                                       \
        run_both(p, name##_body);           \
    }                                       \
    static void name##_body(struct rank *r)

static int finish(struct rank *r, selvedge_request_t request)
{
    selvedge_status_t status;
    int result = selvedge_wait_for(r->worker, request, OUT(status));
    CHECK(status.token == 6 && !status.data);
    return result;
}

/* Runs a collective in the form that `blocks` picks, and gives its result. */
#define EITHER(name, ...)                                        \
    (blocks ? selvedge_##name##_blocking(r->worker, __VA_ARGS__) \
            : (OK(selvedge_##name(r->worker, __VA_ARGS__, 6, &request)), finish(r, request)))

TEST(with_no_launcher_a_program_is_a_job_of_one)
{
    selvedge_job_t *job;
    selvedge_team_t *team;

    OK(selvedge_job_from_env(p->a, &job));
    GIVES(0, selvedge_job_rank(job));
    GIVES(1, selvedge_job_size(job));
    INVALID("this rank's", selvedge_team_new(p->b, job, &team));
    OK(selvedge_team_new(p->a, job, &team));
    OK(selvedge_barrier_blocking(p->a, team));
    GIVES(SELVEDGE_ERROR_INVALID_INPUT, selvedge_barrier_blocking(p->b, team));
    OK(selvedge_team_free(team));
    OK(selvedge_job_free(job));
}

TEST(a_hosts_addresses_make_a_job)
{
    selvedge_job_t *job = job_of(p, 1), *none = job;
    selvedge_address_t address;
    selvedge_peer_t peer;

    GIVES(1, selvedge_job_rank(job));
    GIVES(2, selvedge_job_size(job));
    OK(selvedge_job_peer(p->a, job, 1, &peer));
    CHECK(peer == p->to_b);
    INVALID("no rank 2", selvedge_job_peer(p->a, job, 2, &peer));
    INVALID("`peer`", selvedge_job_peer(p->a, job, 0, NULL));

    OK(selvedge_address(p->a, OUT(address)));
    INVALID("rank 1 is not", selvedge_job_new(1, 1, address.bytes, address.len, &none));
    CHECK(none == NULL);
    INVALID("rank 0: ", selvedge_job_new(0, 1, "junk", 4, &none));
    INVALID("rank 0: ", selvedge_job_new(0, 1, NULL, 0, &none));
    INVALID("negative", selvedge_job_new(0, -1, address.bytes, address.len, &none));
    INVALID("negative", selvedge_job_new(0, 2, address.bytes, -1, &none));
    INVALID("`addresses`", selvedge_job_new(0, 1, NULL, 64, &none));
    OK(selvedge_job_free(job));
}

RANKS(each_collective_moves_its_bytes_blocking_or_not)
{
    selvedge_request_t request;
    for (int blocks = 0; blocks < 2; blocks++) {
        char word[3] = "", all[3] = "", out[3] = "";

        OK(EITHER(barrier, r->team));
        strcpy(word, r->number ? "hi" : "no");
        OK(EITHER(broadcast, r->team, 1, word, 2));
        all[r->number] = "ab"[r->number];
        OK(EITHER(all_gather, r->team, all, 2));
        OK(EITHER(all_to_all, r->team, r->number ? "CD" : "AB", out, 2));
        CHECK(!strcmp(word, "hi") && !strcmp(all, "ab") && !strcmp(out, r->number ? "BD" : "AC"));
    }
}

#define REDUCES(op, name, type, first, second, wanted)                                      \
    do {                                                                                    \
        type number = r->number ? (second) : (first);                                       \
        OK(EITHER(all_reduce, r->team, SELVEDGE_OP_##op | SELVEDGE_TYPE_##name, &number,    \
                  sizeof number));                                                          \
        CHECK(number == (type)(wanted));                                                    \
    } while (0)

RANKS(an_all_reduce_computes_its_operation_on_its_type)
{
    selvedge_request_t request;
    for (int blocks = 0; blocks < 2; blocks++) {
        REDUCES(MIN, I8, int8_t, -1, 1, -1);
        REDUCES(MIN, U8, uint8_t, -1, 1, 1);
        REDUCES(MIN, I16, int16_t, -256, 1, -256);
        REDUCES(MIN, U16, uint16_t, -256, 1, 1);
        REDUCES(MAX, I32, int32_t, -65536, 1, 1);
        REDUCES(MAX, U32, uint32_t, -65536, 1, -65536);
        REDUCES(MAX, I64, int64_t, INT64_MIN, 1, 1);
        REDUCES(MAX, U64, uint64_t, INT64_MIN, 1, INT64_MIN);
        REDUCES(SUM, F32, float, 1.5, 3, 4.5);
        REDUCES(PRODUCT, F64, double, 2.5, 3, 7.5);
        REDUCES(AND, U8, uint8_t, 12, 6, 4);
        REDUCES(OR, U8, uint8_t, 12, 6, 14);
        REDUCES(XOR, U8, uint8_t, 12, 6, 10);
    }
}

RANKS(a_symmetric_allocation_is_reached_by_rank)
{
    selvedge_request_t request;
    selvedge_region_t *region;
    selvedge_region_info_t info;
    selvedge_peer_t peer;
    selvedge_remote_key_t key;

    for (int blocks = 0; blocks < 2; blocks++) {
        OK(EITHER(allocate_symmetric, r->team, 8, SELVEDGE_RIGHT_ALL, NULL, &region));
        OK(selvedge_team_peer(r->worker, r->team, !r->number, &peer));
        OK(selvedge_symmetric_key(region, !r->number, &key));
        OK(selvedge_put_blocking(r->worker, peer, key, 0, &"ab"[r->number], 1, NULL, NULL, 0));
        OK(selvedge_flush_memory(r->worker, peer, 6, &request));
        OK(finish(r, request));
        OK(EITHER(barrier, r->team));
        OK(selvedge_region_info(region, OUT(info)));
        CHECK(info.len == 8 && *(char *)info.data == "ba"[r->number]);
        INVALID("no rank 2", selvedge_symmetric_key(region, 2, &key));
        INVALID("`key`", selvedge_symmetric_key(region, 0, NULL));
        OK(selvedge_region_free(region));

        GIVES(SELVEDGE_ERROR_OUT_OF_MEMORY,
              EITHER(allocate_symmetric, r->team, -1, 1, NULL, &region));
        CHECK(region == NULL);
    }
}

RANKS(a_subset_renumbers_its_ranks)
{
    selvedge_team_t *reversed, *none;
    size_t number = r->number;

    INVALID("twice", selvedge_team_subset(r->worker, r->team, (size_t[]){1, 1}, 2, &none));
    INVALID("`ranks`", selvedge_team_subset(r->worker, r->team, NULL, 2, &none));
    OK(selvedge_team_subset(r->worker, r->team, (size_t[]){1, 0}, 2, &reversed));
    GIVES(!r->number, selvedge_team_rank(reversed));
    GIVES(2, selvedge_team_size(reversed));
    GIVES(1, selvedge_team_job_rank(reversed, 0));
    INVALID("no rank 2", selvedge_team_job_rank(reversed, 2));
    OK(selvedge_broadcast_blocking(r->worker, reversed, 0, &number, sizeof number));
    CHECK(number == 1);
    OK(selvedge_team_free(reversed));
}

RANKS(a_bad_collective_leaves_the_team_usable)
{
    selvedge_worker_t *w = r->worker;
    selvedge_region_t *region;
    char data[8] = "";

    INVALID("`data`", selvedge_broadcast(w, r->team, 0, NULL, 1, 0, NULL));
    INVALID("`data`", selvedge_all_gather_blocking(w, r->team, NULL, 2));
    INVALID("`input`", selvedge_all_to_all(w, r->team, NULL, data, 2, 0, NULL));
    INVALID("overlap", selvedge_all_to_all_blocking(w, r->team, data, data + 1, 2));
    INVALID("operation", selvedge_all_reduce(w, r->team, SELVEDGE_OP_SUM, data, 8, 0, NULL));
    INVALID("operation", selvedge_all_reduce_blocking(
                             w, r->team, SELVEDGE_OP_SWAP | SELVEDGE_TYPE_U8, data, 8));
    INVALID("`region`", selvedge_allocate_symmetric(w, r->team, 8, 1, NULL, NULL, 0, NULL));
    INVALID("`team`", selvedge_allocate_symmetric_blocking(w, NULL, 8, 1, NULL, &region));

    INVALID("no rank 2", selvedge_broadcast_blocking(w, r->team, 2, data, 1));
    INVALID("whole number", selvedge_all_reduce_blocking(w, r->team, ADD_U64, data, 7));
    GIVES(SELVEDGE_ERROR_INVALID_INPUT,
          selvedge_all_gather_blocking(w, r->team, data, 2 + 2 * r->number));
    OK(selvedge_barrier_blocking(w, r->team));
    GIVES(0, selvedge_team_broken_by(r->team, NULL));
}

/* Rank 1 makes the call, and the barrier that rank 0 has in its place fails. */
#define REFUSED(call)                                                 \
    do {                                                              \
        if (r->number)                                                \
            call;                                                     \
        else                                                          \
            INVALID("rank 1 gave", selvedge_barrier_blocking(w, team)); \
    } while (0)
/* The same for each form of a collective, whose error has `words` in it. */
#define BOTH_REFUSED(words, name, ...)                                            \
    do {                                                                          \
        REFUSED(INVALID(words, selvedge_##name(w, team, __VA_ARGS__, 6, NULL)));  \
        REFUSED(INVALID(words, selvedge_##name##_blocking(w, team, __VA_ARGS__))); \
    } while (0)

RANKS(one_ranks_bad_argument_fails_the_collective_on_the_other)
{
    selvedge_worker_t *w = r->worker;
    selvedge_team_t *team = r->team;
    selvedge_region_t *region;
    selvedge_status_t status;
    const size_t lens[] = {1, 1};
    char in[16] = "", out[16];

    BOTH_REFUSED("`data`", broadcast, 0, NULL, 1);
    BOTH_REFUSED("`data`", all_gather, NULL, 2);
    BOTH_REFUSED("overlap", all_to_all, in, in + 1, 2);
    BOTH_REFUSED("operation", all_reduce, SELVEDGE_OP_SUM, in, 8);
    BOTH_REFUSED("`output`", gather, 1, in, NULL, 1);
    BOTH_REFUSED("`input`", scatter, 1, NULL, out, 1);
    BOTH_REFUSED("overlap", all_gather_into, in, in, 1);
    BOTH_REFUSED("`lens`", all_gather_uneven, in, out, NULL);
    BOTH_REFUSED("`output_lens`", all_to_all_uneven, in, lens, out, NULL);
    BOTH_REFUSED("operation", reduce, 0, SELVEDGE_OP_SUM, in, out, 8);
    BOTH_REFUSED("overlap", all_reduce_into, ADD_U64, in, in, 8);
    BOTH_REFUSED("`output`", reduce_scatter, ADD_U64, in, NULL, 8);
    BOTH_REFUSED("`region`", allocate_symmetric, 8, 1, NULL, NULL);
    BOTH_REFUSED("rights", allocate_symmetric, 8, 1u << 20, NULL, &region);
    REFUSED(OK(selvedge_refuse_collective(w, team)));
    REFUSED(OK(selvedge_refuse_collective_blocking(w, team)));
    OK(selvedge_barrier_blocking(w, team));
    GIVES(0, selvedge_next_completions(w, 1, OUT(status)));
}

TEST(a_rank_that_leaves_breaks_its_team)
{
    selvedge_job_t *job = job_of(p, 0);
    selvedge_team_t *team;
    size_t culprit = 0;

    OK(selvedge_team_new(p->a, job, &team));
    OK(selvedge_barrier(p->a, team, 0, NULL));
    OK(selvedge_worker_free(p->b));
    p->b = NULL;
    selvedge_status_t got = next(p, p->a);
    CHECK(got.error < 0 && strstr(got.message, "rank 1"));
    GIVES(1, selvedge_team_broken_by(team, &culprit));
    CHECK(culprit == 1);
    OK(selvedge_team_free(team));
    OK(selvedge_job_free(job));
}

TEST(a_null_job_or_team_is_refused)
{
    selvedge_job_t *job;
    selvedge_team_t *team;
    selvedge_region_t *region = (void *)p;
    uint64_t number;

    INVALID("`worker`", selvedge_job_from_env(NULL, &job));
    INVALID("`job`", selvedge_job_from_env(p->a, NULL));
    INVALID("`job`", selvedge_job_rank(NULL));
    INVALID("`job`", selvedge_job_size(NULL));
    INVALID("`job`", selvedge_job_peer(p->a, NULL, 0, &number));
    INVALID("`job`", selvedge_team_new(p->a, NULL, &team));
    INVALID("`team`", selvedge_team_subset(p->a, NULL, NULL, 0, &team));
    INVALID("`team`", selvedge_team_rank(NULL));
    INVALID("`team`", selvedge_team_size(NULL));
    INVALID("`team`", selvedge_team_job_rank(NULL, 0));
    INVALID("`team`", selvedge_team_peer(p->a, NULL, 0, &number));
    INVALID("`team`", selvedge_team_broken_by(NULL, NULL));
    INVALID("`team`", selvedge_barrier(p->a, NULL, 0, NULL));
    INVALID("`team`", selvedge_all_reduce_blocking(p->a, NULL, ADD_U64, NULL, 0));
    INVALID("`team`", selvedge_allocate_symmetric(p->a, NULL, 8, 1, NULL, &region, 0, NULL));
    CHECK(region == NULL);
    INVALID("`region`", selvedge_symmetric_key(NULL, 0, &number));
}

RANKS(collectives_go_from_an_input_to_an_output)
{
    const int is_root = r->number == 1;
    const selvedge_op_t mean = SELVEDGE_OP_AVERAGE | SELVEDGE_TYPE_F32;
    const float own[] = {1 + r->number, 10 + 4 * r->number};
    const size_t lens[] = {1, 3}, back[] = {lens[r->number], lens[r->number]};
    /* 60,000 in half precision, whose sum has no room there. */
    const uint16_t large = 0x7B53;
    uint16_t half = 0;
    float out[4] = {0};
    char text[7] = {0};

    OK(selvedge_gather_blocking(r->worker, r->team, 1, own, is_root ? out : NULL, sizeof own));
    CHECK(!is_root || (out[0] == 1 && out[1] == 10 && out[2] == 2 && out[3] == 14));
    OK(selvedge_scatter_blocking(r->worker, r->team, 1, is_root ? own : NULL, out, sizeof *own));
    CHECK(out[0] == (is_root ? 14 : 2));
    OK(selvedge_all_gather_into_blocking(r->worker, r->team, own, out, sizeof *own));
    CHECK(out[0] == 1 && out[1] == 2);
    OK(selvedge_reduce_blocking(r->worker, r->team, 1, mean, own, is_root ? out : NULL, sizeof own));
    CHECK(!is_root || (out[0] == 1.5 && out[1] == 12));
    OK(selvedge_reduce_scatter_blocking(r->worker, r->team, mean, own, out, sizeof *own));
    CHECK(out[0] == (is_root ? 12 : 1.5));
    OK(selvedge_all_reduce_into_blocking(r->worker, r->team, SELVEDGE_OP_AVERAGE | SELVEDGE_TYPE_F16,
                                         &large, &half, sizeof half));
    CHECK(half == large);
    OK(selvedge_all_gather_uneven_blocking(r->worker, r->team, is_root ? "bcd" : "a", text, lens));
    CHECK(strcmp(text, "abcd") == 0);
    memset(text, 0, sizeof text);
    OK(selvedge_all_to_all_uneven_blocking(r->worker, r->team, is_root ? "wxyz" : "abcd", lens, text, back));
    CHECK(strcmp(text, is_root ? "bcdxyz" : "aw") == 0);
    INVALID("overlap", selvedge_all_gather_into_blocking(r->worker, r->team, out + 1, out, sizeof *out));
    INVALID("`lens`", selvedge_all_gather_uneven_blocking(r->worker, r->team, "a", text, NULL));
}

RANKS(collectives_in_flight_read_what_those_before_them_wrote)
{
    const selvedge_op_t sum = SELVEDGE_OP_SUM | SELVEDGE_TYPE_U8;
    const size_t ones[] = {1, 1};
    const uint8_t own = 1 + r->number;
    uint8_t gathered[2], scattered, all[2], swapped[2], part, both[2], sums[2], total[2] = {0};
    selvedge_request_t requests[8];

    OK(selvedge_gather(r->worker, r->team, 0, &own, gathered, 1, 0, &requests[0]));
    OK(selvedge_scatter(r->worker, r->team, 0, gathered, &scattered, 1, 0, &requests[1]));
    OK(selvedge_all_gather_into(r->worker, r->team, &scattered, all, 1, 0, &requests[2]));
    /* Rank 0 then has {1, 1}, and rank 1 {2, 2}. */
    OK(selvedge_all_to_all_uneven(r->worker, r->team, all, ones, swapped, ones, 0, &requests[3]));
    OK(selvedge_reduce_scatter(r->worker, r->team, sum, swapped, &part, 1, 0, &requests[4]));
    OK(selvedge_all_gather_uneven(r->worker, r->team, &part, both, ones, 0, &requests[5]));
    OK(selvedge_all_reduce_into(r->worker, r->team, sum, both, sums, 2, 0, &requests[6]));
    OK(selvedge_reduce(r->worker, r->team, 1, sum, sums, total, 2, 0, &requests[7]));
    for (size_t i = 0; i < 8; i++)
        OK(selvedge_wait_for(r->worker, requests[i], NULL, 0));
    CHECK(swapped[0] == own && swapped[1] == own && sums[0] == 6 && sums[1] == 6);
    CHECK(total[0] == 12 * r->number && total[1] == total[0]);
}

TEST(a_grid_gives_coordinates_and_neighbours)
{
    selvedge_job_t *job = job_of(p, 0);
    selvedge_grid_t *grid;
    size_t extents[] = {1, 0}, at[2], rank;

    OK(selvedge_job_grid(job, extents, 2, &grid));
    CHECK(extents[0] == 1 && extents[1] == 2);
    OK(selvedge_grid_coordinates_of(grid, 1, at));
    CHECK(at[0] == 0 && at[1] == 1);
    OK(selvedge_grid_rank_at(grid, at, &rank));
    CHECK(rank == 1);
    OK(selvedge_grid_neighbour(grid, 1, -1, 0, &rank));
    CHECK(rank == SELVEDGE_NO_RANK);
    OK(selvedge_grid_neighbour(grid, 1, -1, 1, &rank));
    CHECK(rank == 1);
    INVALID("no rank 2", selvedge_grid_coordinates_of(grid, 2, at));
    INVALID("no dimension 2", selvedge_grid_neighbour(grid, 2, 1, 0, &rank));
    OK(selvedge_grid_free(grid));
    OK(selvedge_job_free(job));
}
