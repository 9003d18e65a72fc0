/* Whether a loop of a few microseconds is quicker shared or alone.
 *
 * That depends on how far apart the cores are and on where the data lies, and both change. So the
 * way in use is timed now and then against the other, and ever more rarely while it wins. */
#ifndef WEAVE_TRIAL_H
#define WEAVE_TRIAL_H

#include "platform/platform.h"

/* A side's score is its best call, since the first ones move the data between caches. */
#define TRIAL_TIMED_CALLS 4
/* A call that no helper joined counts for little, since the helper may still be waking up. */
#define TRIAL_UNHELPED_PER_CALL 32
#define TRIAL_SHORTEST_REST 16
#define TRIAL_MOST_DOUBLINGS 8
#define TRIAL_MARGIN 0.97f

enum { TRIAL_UNSTARTED, TRIAL_RESTING, TRIAL_TIMING_CURRENT, TRIAL_TIMING_OTHER };

typedef struct weave_trial {
    float best_ns[2]; /* for one index, alone and shared */
    int16_t calls_left;
    uint8_t stage, doublings;
    bool sharing; /* the way in use */
} weave_trial;

static inline void weave_trial_rest(weave_trial *trial) {
    trial->stage = TRIAL_RESTING;
    trial->calls_left = (int16_t)(TRIAL_SHORTEST_REST << trial->doublings);
}

static inline void weave_trial_begin_timing(weave_trial *trial, uint8_t stage) {
    trial->stage = stage;
    trial->calls_left = TRIAL_TIMED_CALLS * TRIAL_UNHELPED_PER_CALL;
    trial->best_ns[trial->sharing != (stage == TRIAL_TIMING_OTHER)] = __builtin_inff();
}

/* Whether the next call should be shared. `guess` is the answer until there is a better one. */
static inline bool weave_trial_choose(weave_trial *trial, bool guess) {
    if (trial->stage == TRIAL_UNSTARTED) {
        trial->sharing = guess;
        weave_trial_rest(trial);
    } else if (trial->stage == TRIAL_RESTING && --trial->calls_left <= 0) {
        weave_trial_begin_timing(trial, TRIAL_TIMING_CURRENT);
    }
    return trial->sharing != (trial->stage == TRIAL_TIMING_OTHER);
}

static inline bool weave_trial_wants_times(const weave_trial *trial) {
    return trial->stage >= TRIAL_TIMING_CURRENT;
}

/* Records a call that ran the way that was chosen for it. */
static inline void weave_trial_record(weave_trial *trial, float index_ns, bool helped) {
    if (!weave_trial_wants_times(trial))
        return;
    bool shared = trial->sharing != (trial->stage == TRIAL_TIMING_OTHER);
    if (index_ns < trial->best_ns[shared])
        trial->best_ns[shared] = index_ns;
    trial->calls_left -= shared && !helped ? 1 : TRIAL_UNHELPED_PER_CALL;
    if (trial->calls_left > 0)
        return;
    if (trial->stage == TRIAL_TIMING_CURRENT) {
        weave_trial_begin_timing(trial, TRIAL_TIMING_OTHER);
        return;
    }
    if (trial->best_ns[shared] < TRIAL_MARGIN * trial->best_ns[!shared]) {
        trial->sharing = shared;
        trial->doublings /= 2;
    } else if (trial->doublings < TRIAL_MOST_DOUBLINGS) {
        trial->doublings++;
    }
    weave_trial_rest(trial);
}

#endif
