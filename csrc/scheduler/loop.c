#include "scheduler/loop.h"

#include "scheduler/arithmetic.h"
#include "scheduler/budget.h"
#include "scheduler/profile.h"
#include "scheduler/shared_loop.h"
#include "scheduler/slots.h"
#include "scheduler/spin.h"
#include "scheduler/team.h"

/* Taking a chunk costs a few tens of nanoseconds. */
#define MIN_CHUNK_NS 2000
/* The least work that gains from a helper who is spinning, who sleeps, or who may be preempted. */
#define SHARE_FROM_NS 2500
#define WAKE_FROM_NS 60000
#define CONTENDED_SHARE_FROM_NS 1000000
/* Loops this close together would keep a worker spinning. */
#define STREAM_GAP_NS 30000
/* Between these, SHARE_FROM_NS is only a first guess: see trial.h. */
#define TRIAL_FROM_NS 1000
#define TRIAL_UP_TO_NS 8000
#define SERIAL_CHUNK_NS 4000000
/* An inline loop times this part of itself, and its whole self once in so many calls. */
#define PROBE_DIVISOR 8
#define CALLS_PER_TIMING 16

typedef struct loop_run {
    weave_thread *self;
    weave_participant participant;
    weave_poller poller;
    int64_t count; /* of the whole loop */
    int64_t weight;
    int64_t began;
    bool learning; /* there is neither a grain nor a hint, so the history is kept up */
} loop_run;

static weave_timing *timing_of(loop_run *run) {
    return weave_recall(&run->self->history, run->participant.callee->identity, run->weight);
}

static void remember(loop_run *run, double total_ns, bool shared) {
    if (!run->learning)
        return;
    weave_timing *timing = timing_of(run);
    timing->index_ns = (float)((total_ns > 1 ? total_ns : 1) / (double)run->weight);
    timing->shared = shared;
}

/* Runs [start, stop) on this thread, in as few calls as the grain and the poll allow. */
static int run_alone(loop_run *run, const weave_request *request) {
    int64_t start = request->start, stop = request->stop;
    int64_t grain = run->participant.callee->grain, last = run->began, last_ns = 0;
    int64_t size = grain ? grain : run->poller.poll ? (stop - start) / 1024 + 1 : stop - start;
    if (!grain && run->poller.poll)
        size = weave_min(size, 1024);
    if (!grain && run->poller.poll && request->index_ns * (double)size > SERIAL_CHUNK_NS) {
        size = (int64_t)(SERIAL_CHUNK_NS / request->index_ns) + 1;
        last_ns = run->learning ? 0 : 1; /* a hint is for one index: no cost per call to outgrow */
    }
    int status = 0;
    while (start < stop && status == 0) {
        size = weave_min(size, stop - start);
        status = weave_participant_call(&run->participant, start, start + size, false);
        start += size;
        if (status == 0 && start < stop && run->poller.poll) {
            int64_t now = weave_rough_ns(), ns = now - last;
            /* A time that does not follow the size is a cost per call: grow past it. */
            if (!grain && (ns < SERIAL_CHUNK_NS || last_ns == 0 || ns < 2 * last_ns))
                size = size < INT64_MAX / 4 ? size * 4 : size;
            last_ns = !grain && ns >= SERIAL_CHUNK_NS && last_ns && ns >= 2 * last_ns ? 1 : ns;
            status = weave_poll_if_due(&run->poller, last = now);
        }
    }
    return status;
}

static int run_shared(loop_run *run, weave_request *request) {
    int64_t before = run->participant.indices;
    if (!weave_share_loop(run->self, request, &run->participant, &run->poller))
        return run_alone(run, request);
    int64_t wall_ns = request->own_ns + request->wait_ns;
    run->self->last_loop_end_ns = run->began + wall_ns;
    double expected_ns = request->index_ns * (double)(request->stop - request->start);
    if (expected_ns > 0 && (double)wall_ns > 2 * expected_ns + WEAVE_STALL_NS)
        weave_note_late_loop(weave_rough_ns(), wall_ns - (int64_t)expected_ns);

    /* Our own chunks tell the cost of all, unless the indices are uneven; but the work is no more
     * than all threads could do in the time, and no less than the wait for a helper. */
    double total_ns = (double)wall_ns * request->threads;
    if (run->participant.indices > before) {
        double by_own = (double)request->own_ns / (double)(run->participant.indices - before);
        by_own *= (double)run->count;
        total_ns = by_own < total_ns ? by_own : total_ns;
    }
    if (request->status == 0)
        remember(run, total_ns > (double)request->wait_ns ? total_ns : (double)request->wait_ns,
                 true);
    return request->status;
}

/* One short loop cannot repay a wake-up, but a stream of them can. */
static bool worth_waking(loop_run *run, double total_ns) {
    weave_thread *self = run->self;
    if (run->began - self->last_loop_end_ns > STREAM_GAP_NS)
        self->unshared_ns = 0;
    self->unshared_ns += (int64_t)total_ns;
    self->last_loop_end_ns = run->began + (int64_t)total_ns;
    if (self->unshared_ns < WAKE_FROM_NS)
        return false;
    self->unshared_ns = 0;
    return true;
}

static bool worth_sharing(loop_run *run, const weave_request *request, double total_ns) {
    if (total_ns >= CONTENDED_SHARE_FROM_NS)
        return true;
    if (weave_contended_at(run->began))
        return false;
    weave_team team = weave_choose_team(run->self, request->threads);
    if (!team.fitting)
        return false;
    if (request->kernel) /* even if this one stays inline, a guest may come for the next */
        weave_claim_for_pool(WEAVE_CLAIM_KERNEL);
    return !weave_slot_asleep(team.first + (team.first == run->self->slot)) ||
           worth_waking(run, total_ns);
}

/* The first part of a loop, in whole vectors if it is long enough. */
static inline int64_t probe_size(int64_t count) {
    int64_t probe = (int64_t)((uint64_t)count / PROBE_DIVISOR);
    return probe >= 64  ? probe & ~(int64_t)63
           : probe >= 8 ? (probe + 15) & ~(int64_t)15
                        : weave_max(probe, 1);
}

/* Runs the rest of a loop whose first indices took far longer than was expected. */
static int run_after_slow_probe(loop_run *run, weave_request *request, int64_t probe_ns) {
    int64_t probe = probe_size(run->count);
    request->start += probe;
    request->index_ns = (double)probe_ns / (double)probe;
    remember(run, request->index_ns * (double)run->count, false);
    if (request->threads > 1 && request->stop - request->start > 1)
        return run_shared(run, request);
    return run_alone(run, request);
}

/* Runs a loop that should be short. If its first part is not, the rest is shared after all. */
static int run_inline(loop_run *run, weave_request *request, double allowed_ns, bool timed) {
    int64_t split = request->start + probe_size(run->count);
    int status = weave_participant_call(&run->participant, request->start, split, false);
    if (status != 0)
        return status;
    int64_t probe_ns = weave_rough_ns() - run->began;
    if (WEAVE_UNLIKELY((double)probe_ns > allowed_ns))
        return run_after_slow_probe(run, request, probe_ns);
    status = weave_participant_call(&run->participant, split, request->stop, false);
    if (timed && status == 0)
        remember(run, (double)(weave_rough_ns() - run->began), false);
    return status;
}

static int run_on_trial(loop_run *run, weave_request *request, weave_timing *timing, bool timed) {
    double total_ns = request->index_ns * (double)run->count;
    bool shared = weave_trial_choose(&timing->trial, total_ns >= SHARE_FROM_NS);
    bool possible = !shared || worth_sharing(run, request, total_ns);
    bool scored = possible && weave_trial_wants_times(&timing->trial);
    int status = shared && possible ? run_shared(run, request)
                                    : run_inline(run, request, TRIAL_UP_TO_NS, timed);
    if (scored && status == 0)
        weave_trial_record(&timing_of(run)->trial,
                           (float)(weave_rough_ns() - run->began) / (float)run->weight,
                           run->participant.indices < run->count);
    return status;
}

static int choose_and_run(loop_run *run, weave_request *request) {
    int64_t grain = run->participant.callee->grain;
    if (run->count <= weave_max(grain, 1) ||
        (request->threads == 1 && (grain || !run->poller.poll)))
        return run_alone(run, request);
    if (grain) {
        request->index_ns = 0;
        return run_shared(run, request);
    }

    double share_from_ns = (double)weave_max(SHARE_FROM_NS, request->min_chunk_ns);
    bool timed = false;
    weave_timing *timing = run->learning ? timing_of(run) : NULL;
    if (timing) {
        request->index_ns = timing->index_ns;
        if (run->weight != run->count)
            request->index_ns *= (double)run->weight / (double)run->count;
        timed = timing->calls++ % CALLS_PER_TIMING == 0 || timing->shared;
        if (timing->shared) /* changing sides moves the data between caches, so do it seldom */
            share_from_ns *= 0.75;
    }
    double total_ns = request->index_ns * (double)run->count;
    if (timing && total_ns >= TRIAL_FROM_NS && total_ns < TRIAL_UP_TO_NS && request->threads > 1 &&
        request->min_chunk_ns == MIN_CHUNK_NS)
        return run_on_trial(run, request, timing, timed);
    if (total_ns > 0 && total_ns < share_from_ns)
        return run_inline(run, request, share_from_ns, timed);
    if (request->threads == 1) {
        if (total_ns > 0 && total_ns < SERIAL_CHUNK_NS)
            return run_inline(run, request, total_ns, run->learning);
        int status = run_alone(run, request);
        if (status == 0)
            remember(run, (double)(weave_rough_ns() - run->began), false);
        return status;
    }
    if (total_ns > 0 && !worth_sharing(run, request, total_ns))
        return run_inline(run, request, total_ns + WAKE_FROM_NS, run->learning);
    return run_shared(run, request);
}

/* With a `probe_ns`, the first part has been run already, and took that long. */
static int run_job(const weave_job *job, int64_t probe_ns) {
    static const weave_options defaults;
    const weave_options *options = job->options ? job->options : &defaults;
    if (options->grain < 0 || !(options->cost_ns >= 0))
        return WEAVE_INVALID;
    if (job->start >= job->stop)
        return WEAVE_OK;
    int64_t count;
    if (__builtin_sub_overflow(job->stop, job->start, &count))
        return WEAVE_INVALID;
    weave_thread *self = weave_self();
    if (!self)
        return WEAVE_NO_MEMORY;
    if (weave_stack_is_spent(self))
        return WEAVE_TOO_DEEP;

    weave_span span;
    weave_span_begin(&span, WEAVE_SPAN_LOOP, options->name, (const void *)job->identity);
    weave_callee callee = {job->body,      job->stages,   job->context,
                           options->grain, options->name, job->identity};
    int64_t now = weave_rough_ns();
    loop_run run = {
        .self = self,
        .participant = {.callee = &callee},
        .poller = {options->poll, options->poll_context, now + WEAVE_POLL_NS},
        .count = count,
        .weight = job->weight > 0 ? job->weight : count,
        .began = now,
        .learning = !options->grain && options->cost_ns == 0,
    };
    weave_request request = {
        .start = job->start,
        .stop = job->stop,
        .index_ns = options->cost_ns,
        .min_chunk_ns = weave_max(job->min_chunk_ns, MIN_CHUNK_NS),
        .threads = weave_allowed_threads(self),
        .kernel = job->kernel,
    };
    int status =
        probe_ns ? run_after_slow_probe(&run, &request, probe_ns) : choose_and_run(&run, &request);
    int after = weave_participant_end(&run.participant);
    if (WEAVE_UNLIKELY(span.session != 0)) {
        span.start = job->start;
        span.stop = job->stop;
        weave_private_follow_path(run.participant.path_ns);
        weave_private_span_end(&span);
    }
    return status ? status : after;
}

int weave_private_run(const weave_job *job) {
    return run_job(job, 0);
}

/* Whether the history says that a loop is far too short to share, and is not due to be timed. */
static inline bool known_to_be_brief(int64_t start, int64_t stop, weave_body_fn body) {
    weave_thread *self = weave_current;
    int64_t count;
    if (!self || __builtin_sub_overflow(stop, start, &count) || count < 2 || weave_profiling() ||
        weave_stack_is_spent(self))
        return false;
    weave_timing *timing = weave_recall(&self->history, (uintptr_t)body, count);
    float total_ns = timing->index_ns * (float)count;
    if (!(total_ns > 0 && total_ns < TRIAL_FROM_NS) || timing->calls % CALLS_PER_TIMING == 0)
        return false;
    timing->calls++;
    return true;
}

static WEAVE_INLINE int run_body(int64_t start, int64_t stop, weave_body_fn body, void *context,
                                 const weave_options *options, bool kernel) {
    if (!body)
        return WEAVE_INVALID;
    int64_t probe_ns = 0;
    /* As run_inline, without the set-up, which would be much of such a loop's time. */
    if ((!options || (!options->grain && options->cost_ns == 0)) &&
        known_to_be_brief(start, stop, body)) {
        int64_t split = start + probe_size(stop - start);
        uint64_t began = weave_ticks();
        int status = body(start, split, context);
        probe_ns = weave_ticks_to_ns(weave_ticks() - began);
        if (status != 0 || WEAVE_LIKELY(probe_ns <= SHARE_FROM_NS))
            return status ? status : body(split, stop, context);
    }
    return run_job(&(weave_job){.start = start,
                                .stop = stop,
                                .body = body,
                                .context = context,
                                .options = options,
                                .identity = (uintptr_t)body,
                                .kernel = kernel},
                   probe_ns);
}

int weave_for(int64_t start, int64_t stop, weave_body_fn body, void *context,
              const weave_options *options) {
    return run_body(start, stop, body, context, options, false);
}

int weave_private_for_kernel(int64_t start, int64_t stop, weave_body_fn body, void *context,
                             const weave_options *options) {
    return run_body(start, stop, body, context, options, true);
}
