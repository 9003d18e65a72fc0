/* Whether a loop of a few microseconds is quicker shared or alone.
 *
 * That depends on how far apart the cores are and on where the data lies, and both change. So the
 * way in use is timed now and then against the other, and ever more rarely while it wins. */
#ifndef WEAVE_CONTEST_H
#define WEAVE_CONTEST_H

#include "platform/platform.h"

/* A side's score is its best call, since the first ones move the data between caches. */
#define CONTEST_TIMED_CALLS 4
/* A call that no helper joined counts for little, since the helper may still be waking up. */
#define CONTEST_UNHELPED_PER_CALL 32
#define CONTEST_SHORTEST_REST 16
#define CONTEST_MOST_DOUBLINGS 8
#define CONTEST_MARGIN 0.97f

enum { CONTEST_UNSTARTED, CONTEST_RESTING, CONTEST_DEFENDING, CONTEST_CHALLENGING };

typedef struct weave_contest {
    float best_ns[2]; /* for one index, alone and shared */
    int16_t calls_left;
    uint8_t stage, doublings;
    bool sharing; /* the way in use */
} weave_contest;

static inline void weave_contest_rest(weave_contest *contest) {
    contest->stage = CONTEST_RESTING;
    contest->calls_left = (int16_t)(CONTEST_SHORTEST_REST << contest->doublings);
}

static inline void weave_contest_begin_timing(weave_contest *contest, uint8_t stage) {
    contest->stage = stage;
    contest->calls_left = CONTEST_TIMED_CALLS * CONTEST_UNHELPED_PER_CALL;
    contest->best_ns[contest->sharing != (stage == CONTEST_CHALLENGING)] = __builtin_inff();
}

/* Whether the next call should be shared. `guess` is the answer until there is a better one. */
static inline bool weave_contest_choose(weave_contest *contest, bool guess) {
    if (contest->stage == CONTEST_UNSTARTED) {
        contest->sharing = guess;
        weave_contest_rest(contest);
    } else if (contest->stage == CONTEST_RESTING && --contest->calls_left <= 0) {
        weave_contest_begin_timing(contest, CONTEST_DEFENDING);
    }
    return contest->sharing != (contest->stage == CONTEST_CHALLENGING);
}

static inline bool weave_contest_wants_times(const weave_contest *contest) {
    return contest->stage >= CONTEST_DEFENDING;
}

/* Records a call that ran the way that was chosen for it. */
static inline void weave_contest_record(weave_contest *contest, float index_ns, bool helped) {
    if (!weave_contest_wants_times(contest))
        return;
    bool shared = contest->sharing != (contest->stage == CONTEST_CHALLENGING);
    if (index_ns < contest->best_ns[shared])
        contest->best_ns[shared] = index_ns;
    contest->calls_left -= shared && !helped ? 1 : CONTEST_UNHELPED_PER_CALL;
    if (contest->calls_left > 0)
        return;
    if (contest->stage == CONTEST_DEFENDING) {
        weave_contest_begin_timing(contest, CONTEST_CHALLENGING);
        return;
    }
    if (contest->best_ns[shared] < CONTEST_MARGIN * contest->best_ns[!shared]) {
        contest->sharing = shared;
        contest->doublings /= 2;
    } else if (contest->doublings < CONTEST_MOST_DOUBLINGS) {
        contest->doublings++;
    }
    weave_contest_rest(contest);
}

#endif
