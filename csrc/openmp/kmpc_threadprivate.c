/* threadprivate variables that the compiler leaves to the runtime, rather than making them
 * thread-local. The main thread has the original. */
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "openmp/kmpc.h"
#include "openmp/lock.h"

#define BUCKETS 64

typedef struct variable {
    struct variable *next;
    void *original;
    void *(*construct)(void *copy);
    void (*destroy)(void *copy);
    void *image; /* without a constructor: its bytes when any thread first used it */
} variable;

typedef struct instance {
    struct instance *next;
    const variable *variable;
    void *address;
} instance;

static mutex variables_lock;
static variable *variables;
static _Thread_local instance **own_buckets __attribute__((tls_model("initial-exec")));
static pthread_key_t exit_key;

/* With the lock held. */
static variable *find_variable(void *original) {
    variable **link = &variables;
    while (*link && (*link)->original != original)
        link = &(*link)->next;
    if (!*link) {
        *link = allocate(1, sizeof **link);
        (*link)->original = original;
    }
    return *link;
}

ENTRY void __kmpc_threadprivate_register(const void *location, void *original,
                                         void *(*construct)(void *), void *unused,
                                         void (*destroy)(void *)) {
    (void)location, (void)unused;
    lock_acquire(&variables_lock);
    variable *registered = find_variable(original);
    registered->construct = construct;
    registered->destroy = destroy;
    mutex_unlock(&variables_lock);
}

static void *add_instance(instance **bucket, void *original, size_t size) {
    lock_acquire(&variables_lock);
    variable *found = find_variable(original);
    if (!found->construct && !found->image)
        found->image = memcpy(allocate(size, 1), original, size);
    mutex_unlock(&variables_lock);

    instance *added = allocate(1, sizeof *added);
    *added = (instance){*bucket, found, original};
    *bucket = added;
    if (syscall(SYS_gettid) == getpid())
        return original;
    /* The original's address is a multiple of the alignment, which the compiler does not give. */
    added->address = allocate_aligned(
        larger(smaller((uintptr_t)original & -(uintptr_t)original, 4096), WEAVE_LINE), size);
    if (found->construct)
        found->construct(memset(added->address, 0, size));
    else
        memcpy(added->address, found->image, size);
    return added->address;
}

ENTRY void *__kmpc_threadprivate(CALLER, void *original, size_t size) {
    if (WEAVE_UNLIKELY(!own_buckets)) {
        own_buckets = allocate(BUCKETS, sizeof *own_buckets);
        pthread_setspecific(exit_key, own_buckets);
    }
    instance **bucket = &own_buckets[(uintptr_t)original / sizeof(void *) % BUCKETS];
    for (instance *each = *bucket; each; each = each->next)
        if (each->variable->original == original)
            return each->address;
    return add_instance(bucket, original, size);
}

/* Its last argument is room for a cache, which stays empty. */
ALIAS(__kmpc_threadprivate_cached, __kmpc_threadprivate);

static void destroy_instances(void *buckets) {
    own_buckets = NULL;
    for (int i = 0; i < BUCKETS; i++)
        for (instance *each = ((instance **)buckets)[i], *next; each; each = next) {
            next = each->next;
            if (each->address != each->variable->original) {
                if (each->variable->destroy)
                    each->variable->destroy(each->address);
                free(each->address);
            }
            free(each);
        }
    free(buckets);
}

__attribute__((constructor)) static void set_up(void) {
    pthread_key_create(&exit_key, destroy_instances);
}
