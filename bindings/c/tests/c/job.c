/* Joins a job, and has its ranks add up their numbers in a vector that goes by rendezvous. */
#include <stdio.h>
#include <stdlib.h>

#include <selvedge.h>

#define COUNT 300000
#define MUST(call) ((call) < 0 ? fprintf(stderr, "%s\n", selvedge_last_error()), exit(1) : (void)0)

int main(void)
{
    static uint64_t sums[COUNT];
    selvedge_context_t *context;
    selvedge_worker_t *worker;
    selvedge_job_t *job;
    selvedge_team_t *team;

    MUST(selvedge_context_new(NULL, &context));
    MUST(selvedge_worker_new(context, &worker));
    MUST(selvedge_job_from_env(worker, &job));
    MUST(selvedge_team_new(worker, job, &team));
    sums[COUNT - 1] = (uint64_t)selvedge_team_rank(team);
    MUST(selvedge_all_reduce_blocking(worker, team, SELVEDGE_OP_SUM | SELVEDGE_TYPE_U64, sums,
                                      sizeof sums));
    MUST(selvedge_barrier_blocking(worker, team));
    printf("the ranks add up to %d\n", (int)sums[COUNT - 1]);

    MUST(selvedge_team_free(team));
    MUST(selvedge_job_free(job));
    MUST(selvedge_worker_free(worker));
    MUST(selvedge_context_free(context));
    return 0;
}
