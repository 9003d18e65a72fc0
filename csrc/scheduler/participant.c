#include "scheduler/participant.h"

#include "scheduler/arithmetic.h"

int weave_participant_call_slowly(weave_participant *participant, int64_t start, int64_t stop,
                                  bool stolen) {
    const weave_callee *callee = participant->callee;
    const weave_stages *stages = callee->stages;
    weave_span span;
    weave_span_begin(&span, stolen ? WEAVE_SPAN_STOLEN_CHUNK : WEAVE_SPAN_CHUNK, callee->name,
                     (const void *)callee->identity);
    int status = 0;
    if (stages && !participant->prepared) {
        status = stages->before(&participant->state, callee->context);
        participant->prepared = status == 0;
    }
    if (status == 0)
        status = stages ? stages->body(start, stop, participant->state, callee->context)
                        : callee->body(start, stop, callee->context);
    if (span.session) {
        span.start = start;
        span.stop = stop;
        int64_t parts = callee->grain ? 1 : stop - start;
        participant->path_ns =
            weave_max(participant->path_ns, weave_profile_end_piece(&span, parts));
    }
    return status;
}
