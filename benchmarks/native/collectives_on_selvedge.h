/* collectives.c on libselvedge, under `selvedge run`. */
#include <selvedge.h>

static selvedge_worker_t *worker;
static selvedge_team_t *team;

static int check(int result) {
    if (result < 0) fail("Selvedge", selvedge_last_error());
    return result;
}

static void join(void) {
    selvedge_context_t *context;
    selvedge_job_t *job;
    check(selvedge_context_new(NULL, &context));
    check(selvedge_worker_new(context, &worker));
    check(selvedge_job_from_env(worker, &job));
    check(selvedge_team_new(worker, job, &team));
    rank = check(selvedge_job_rank(job));
    ranks = check(selvedge_job_size(job));
}

static void leave(void) { check(selvedge_worker_free(worker)); }

#define CALL(name, ...)                                                   \
    if (blocks) {                                                         \
        check(name##_blocking(worker, __VA_ARGS__));                      \
    } else {                                                              \
        check(name(worker, __VA_ARGS__, 0, &request));                    \
        check(selvedge_wait_for(worker, request, &status, sizeof status)); \
    }                                                                     \
    break

static void run(enum kind kind, const float *in, float *out, size_t count) {
    const selvedge_op_t sum = SELVEDGE_OP_SUM | SELVEDGE_TYPE_F32;
    selvedge_request_t request;
    selvedge_status_t status;
    size_t len = count * sizeof(float);
    switch (kind) {
    case ALL_REDUCE: CALL(selvedge_all_reduce, team, sum, out, len);
    case ALL_REDUCE_INTO: CALL(selvedge_all_reduce_into, team, sum, in, out, len);
    case REDUCE: CALL(selvedge_reduce, team, ROOT, sum, in, out, len);
    case REDUCE_SCATTER: CALL(selvedge_reduce_scatter, team, sum, in, out, len);
    case BROADCAST: CALL(selvedge_broadcast, team, ROOT, out, len);
    case GATHER: CALL(selvedge_gather, team, ROOT, in, out, len);
    case SCATTER: CALL(selvedge_scatter, team, ROOT, in, out, len);
    case ALL_GATHER: CALL(selvedge_all_gather_into, team, in, out, len);
    case ALL_TO_ALL: CALL(selvedge_all_to_all, team, in, out, len * (size_t)ranks);
    default: CALL(selvedge_barrier, team);
    }
}

static double greatest(double own) {
    check(selvedge_all_reduce_blocking(worker, team, SELVEDGE_OP_MAX | SELVEDGE_TYPE_F64, &own, sizeof own));
    return own;
}
