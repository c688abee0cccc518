/* Preloaded into MPICH, which yields while it polls. A rank that has a core to itself gains
 * nothing by that, and where system calls are slow it makes MPICH look ten times slower. */
#include <sched.h>

int sched_yield(void) { return 0; }
