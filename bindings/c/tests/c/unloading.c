// Unloads the library while it may still be looking up a name, whose thread runs its code.
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <selvedge.h>

#define LIBRARY "libselvedge.so.0"
#define CALL(library, name) (__extension__(__typeof__(&name)) dlsym(library, #name))

// A thread's destructors would keep the library loaded too, so this one ends before the unloading.
static void *dial_and_give_up(void *library)
{
    selvedge_context_t *context;
    selvedge_worker_t *worker;
    selvedge_request_t request;
    assert(CALL(library, selvedge_context_new)(NULL, &context) == 0);
    assert(CALL(library, selvedge_worker_new)(context, &worker) == 0);
    assert(CALL(library, selvedge_dial)(worker, "unlisted.test:7400", 0, &request) == 0);
    assert(CALL(library, selvedge_worker_free)(worker) == 0);
    assert(CALL(library, selvedge_context_free)(context) == 0);
    return NULL;
}

int main(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    pthread_t thread;
    assert(library && pthread_create(&thread, NULL, dial_and_give_up, library) == 0);
    assert(pthread_join(thread, NULL) == 0 && dlclose(library) == 0);
    assert(dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD));
    return 0;
}
