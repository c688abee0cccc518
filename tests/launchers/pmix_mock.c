/* A PMIx library for a job of one, which prints how the rank takes its leave.
 *
 * With PLUGIN defined it loads that file, as the real one loads its components. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STRING = 3, UINT32 = 14, DONE_ALREADY = -157 };

struct process {
    char namespace[256];
    uint32_t rank;
};

struct value {
    uint16_t kind;
    union {
        char *string;
        uint32_t uint32;
    } data;
};

static char *stored;

int PMIx_Init(struct process *own, void *info, size_t count)
{
    snprintf(own->namespace, sizeof own->namespace, "%s", getenv("PMIX_NAMESPACE"));
    own->rank = 0;
#ifdef PLUGIN
    if (!dlopen(PLUGIN, RTLD_NOW))
        return -1;
#endif
    return 0;
}

int PMIx_Put(uint8_t scope, const char *key, const struct value *value)
{
    stored = strdup(value->data.string);
    return 0;
}

int PMIx_Commit(void)
{
    return 0;
}

int PMIx_Fence_nb(void *ranks, size_t size, void *info, size_t count, void *done, void *data)
{
    return DONE_ALREADY;
}

int PMIx_Get(void *process, const char *key, void *info, size_t count, struct value **found)
{
    *found = malloc(sizeof **found);
    if (strcmp(key, "pmix.job.size") == 0)
        **found = (struct value){UINT32, {.uint32 = 1}};
    else
        **found = (struct value){STRING, {.string = strdup(stored)}};
    return 0;
}

int PMIx_Abort(int status, const char *message, void *ranks, size_t size)
{
    printf("PMIx_Abort with %d\n", status);
    return 0;
}

int PMIx_Finalize(void *info, size_t count)
{
    puts("PMIx_Finalize");
    return 0;
}

const char *PMIx_Error_string(int status)
{
    return "the plugin does not load";
}
