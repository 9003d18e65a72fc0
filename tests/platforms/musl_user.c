/* Compiled twice: as a library that uses the pool, and with -DLOADER as a program that loads it
 * late, as Python does, and calls it on a thread with musl's usual small stack. */
#ifdef LOADER
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

int main(int count, char **words) {
    void *library = count > 1 ? dlopen(words[1], RTLD_NOW) : NULL;
    void *(*check)(void *) = library ? dlsym(library, "check") : NULL;
    if (!check) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    pthread_t thread;
    void *failure = check(NULL);
    if (!failure && (pthread_create(&thread, NULL, check, NULL) || pthread_join(thread, &failure)))
        failure = "no thread";
    if (failure)
        fprintf(stderr, "%s\n", (char *)failure);
    return failure != NULL;
}
#else
#include "weave.h"

static int fibonacci(void *context) {
    int *n = context, left = *n - 1, right = *n - 2;
    if (*n < 2)
        return 0;
    weave_frame frame;
    weave_fork(&frame, fibonacci, &left);
    int status = fibonacci(&right), joined = weave_fork_join(&frame);
    *n = left + right;
    return status ? status : joined;
}

static int run_away(void *unused) {
    weave_frame frame;
    weave_fork(&frame, run_away, unused);
    return weave_fork_join(&frame);
}

void *check(void *unused) {
    int n = 25;
    if (fibonacci(&n) != WEAVE_OK || n != 75025)
        return "the forks went wrong";
    return run_away(unused) == WEAVE_TOO_DEEP ? NULL : "endless forks were not stopped";
}
#endif
