/* What Python calls beside libweave itself. cffi parses this file, so it has no directives. */

/* The status of a loop whose Python code raised. The exception is in `errors`. */
enum { WEAVEPY_RAISED = -1099 };

/* The `void *` fields are borrowed Python objects, which the caller keeps alive. */
typedef struct weavepy_loop {
    int64_t count, grain, weight;
    uintptr_t identity;
    const char *name;
    int (*native)(int64_t start, int64_t stop, void *context); /* the body, unless `chunk` is */
    void *native_context;
    void *chunk;  /* chunk(start, stop) */
    void *leave;  /* if set, each thread that ran a chunk calls leave() last */
    void *report; /* if set, the caller calls report(indices done) now and then */
    void *errors; /* a list */
    bool check_signals;
} weavepy_loop;

int weavepy_run_loop(const weavepy_loop *loop);

/* Each keeps its function for good: warn(message) and run_task(ticket). */
void weavepy_on_warning(void *warn);
void weavepy_on_task(void *run_task);

/* Has a worker call run_task(ticket). Returns false if memory has run out. */
bool weavepy_submit(uintptr_t ticket);

uint32_t weavepy_float_mode(void);
void weavepy_set_float_mode(uint32_t mode);
