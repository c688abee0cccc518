/* Has libfabric load its providers before main moves to a small stack, which that would overflow.
 * None of this provider's calls is made. */
#include <rdma/fabric.h>

__attribute__((constructor)) static void load_providers(void) {
    struct fi_param *variables;
    int count;
    if (fi_getparams(&variables, &count) == 0) fi_freeparams(variables);
}
