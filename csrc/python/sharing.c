#include "python/sharing.h"

/* Handing over the GIL costs tens of microseconds, so Python chunks are long. */
#define PYTHON_CHUNK_NS 250000
/* Loops with more work than this are always shared. */
#define SHORT_LOOP_NS 16000000
/* The faster way gets about this many times the time of the slower. */
#define RETRIAL_RATIO 32
/* The first runs are cold, and take turns. */
#define FIRST_RUNS 5
#define RECORD_BITS 6

typedef struct record {
    uint64_t key;
    uint32_t runs;
    float element_ns[2];  /* shared, and alone */
    float since_trial_ns; /* for an element, summed over the runs */
} record;

static _Thread_local record records[1 << RECORD_BITS];

static record *record_for(uint64_t key) {
    record *found = &records[key * 0x9e3779b97f4a7c15u >> (64 - RECORD_BITS)];
    if (found->key != key)
        *found = (record){.key = key};
    return found;
}

static bool faster_alone(const record *known) {
    return known->element_ns[true] < known->element_ns[false];
}

static bool run_alone(const record *known, const weave_job *job) {
    float shared_ns = known->element_ns[false] * (float)job->weight;
    if (shared_ns * (float)weave_get_num_threads() > SHORT_LOOP_NS)
        return false;
    if (known->runs < FIRST_RUNS)
        return known->runs % 2 == 0 && known->runs > 0;
    bool alone = faster_alone(known);
    return known->since_trial_ns > RETRIAL_RATIO * known->element_ns[!alone] ? !alone : alone;
}

sharing_trial sharing_begin(weave_job *job) {
    job->min_chunk_ns = PYTHON_CHUNK_NS;
    if (job->options->grain || job->weight == 0)
        return (sharing_trial){0};
    uint64_t key = job->identity ^ (uint64_t)__builtin_clzll((uint64_t)job->weight) << 57;
    bool alone = run_alone(record_for(key), job);
    if (alone)
        job->min_chunk_ns = 2 * SHORT_LOOP_NS;
    return (sharing_trial){key, weave_private_now_ns(), alone};
}

void sharing_end(const sharing_trial *trial, const weave_job *job) {
    if (!trial->began_ns)
        return;
    record *known = record_for(trial->key);
    float ns = (float)(weave_private_now_ns() - trial->began_ns) / (float)job->weight;
    bool usual = trial->alone == faster_alone(known);
    known->since_trial_ns = usual ? known->since_trial_ns + ns : 0;
    /* One slow run of the usual way is more likely noise than news. */
    float *kept = &known->element_ns[trial->alone];
    *kept = usual && known->runs >= FIRST_RUNS && ns > *kept ? (3 * *kept + ns) / 4 : ns;
    known->runs += known->runs < FIRST_RUNS;
}
