/* What the inline fork and join of weave.h leave to the library. */
#include "scheduler/frames.h"

/* A refused frame has no function, and keeps its status for the join. */
static int refuse(weave_frame *frame, int status) {
    frame->function = NULL;
    frame->stack = (uintptr_t)-status;
    return status;
}

int weave_fork_slowly(weave_frame *frame) {
    if (!frame->function)
        return refuse(frame, WEAVE_INVALID);
    weave_thread *self = weave_self();
    int status = self ? weave_frame_add(self, frame) : WEAVE_NO_MEMORY;
    return status ? refuse(frame, status) : WEAVE_OK;
}

/* weave_join calls a task directly only from the scope that it belongs to. */
static int join_outside_scope(weave_thread *self, weave_task *task) {
    uint32_t generation = weave_config.fork_generation;
    struct weave_scope_state *scope = self->context.scope;
    self->context.scope = NULL;
    int status = weave_join(task);
    if (generation == weave_config.fork_generation)
        self->context.scope = scope;
    return status;
}

int weave_fork_join_slowly(weave_frame *frame) {
    if (!frame)
        return WEAVE_INVALID;
    if (weave_forks.newest == frame) {
        weave_forks.newest = frame->older;
        weave_offer_listed_frames();
        return frame->function(frame->context);
    }
    if (!frame->function)
        return frame->stack ? -(int)frame->stack : WEAVE_INVALID;
    weave_offer_frames();
    if (!weave_frame_is_offered(frame))
        return WEAVE_INVALID;
    weave_task *task = weave_frame_task(frame);
    int status = task ? join_outside_scope(weave_current, task) : frame->function(frame->context);
    weave_frame_retire(frame);
    return status;
}
