#include "scheduler/team.h"

#include "scheduler/arithmetic.h"
#include "scheduler/pool.h"

weave_team weave_choose_team(const weave_thread *self, int threads) {
    weave_team team = self->context.team;
    if (team.threads == threads)
        return team;
    int size = threads - 1, all = weave_threads() - 1, extra = 0;
    if (size >= all) {
        team.first = 0;
        extra = (int)weave_min(weave_pool_blocked(), WEAVE_MAX_THREADS);
    } else if (!team.threads) {
        team.first = (uint16_t)(self->ordinal % (all / size) * size); /* spreads capped callers */
    }
    if (self->slot >= team.first && self->slot < team.first + size + extra)
        extra++; /* the caller cannot be its own helper */
    team.threads = (uint16_t)threads;
    team.size = (uint16_t)(size + extra);
    team.fitting = (uint16_t)(weave_min(size, weave_cores() - 1) + extra);
    return team;
}
