/* A member whose body has ended leaves at once, so that its thread can claim another. But tasks
 * may turn up later, and then it should help. So the region's first task asks every member to
 * stay, and recalls those that have left. Both sides swap a mark into `departure`, and whichever
 * comes second sees the other's. */
#include "openmp/member.h"
#include "openmp/affinity.h"
#include "openmp/affinity_format.h"
#include "openmp/fibers.h"
#include "openmp/muster.h"
#include "scheduler/profile.h"
#include "scheduler/worker.h"

void member_take_place(member *self) {
    if (self->size == 1)
        return;
    /* The pool's threads have other work, and stay free. */
    if (settings.bound && !weave_private_is_worker())
        affinity_bind(self);
    if (settings.display_affinity)
        affinity_display_change(self);
}

void member_help(member *self) {
    task_search search = {0};
    while (atomic_load_explicit(&self->team->unfinished, memory_order_seq_cst) % HELPER)
        task_help_or_wait(self, &search);
    task_search_end(self, &search);
}

void member_run(team *team, int number) {
    member *self = team->members[number], *outer = running_member;
    running_member = self;
    if (WEAVE_UNLIKELY(weave_float_mode() != team->setting.float_mode))
        weave_set_float_mode(team->setting.float_mode);
    bool helping = self->recalled;
    if (helping) {
        self->recalled = false;
    } else {
        uint64_t left = left_mark(team);
        weave_span span;
        span.session = 0;
        if (weave_profiling()) /* `code` lies on a line that the leader writes for each region */
            yielding_span_begin(&span, WEAVE_SPAN_REGION, NULL, team->code);
        member_begin(self);
        member_settle(self);
        if (WEAVE_UNLIKELY(team->musters))
            muster(self);
        team->function(team->data);
        weave_span_end(&span);
        if ((helping = member_end_body(self, left)))
            team_count_unfinished(team, HELPER - BODY);
    }
    if (helping)
        member_help(self);
    running_member = outer;
    team_count_unfinished(team, helping ? -HELPER : -BODY);
}
