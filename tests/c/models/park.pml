/* Parking and waking, as in pool.c, steal.c and worker.c. Workers never spin, and the futex never
 * returns for no reason: either would hide a lost wake-up.
 *
 * The caller publishes loops that end only once every worker has joined, and then queues tasks that
 * it does not run itself. So a lost wake-up leaves it blocked, which Spin reports. */

#define WORKERS 2
#define LOOPS 2
#define TASKS 2
#define PERMITS 1
#define NONE 255

bool awake[WORKERS], woken[WORKERS], sleeping[WORKERS];
byte running;
bool loop_offered, tasks_offered;
bool joined[WORKERS];
byte queued, finished;

inline claim_sleeper(first, end) {
    atomic {
        slot = first;
        do
        :: slot < end && awake[slot] -> slot++
        :: slot < end && !awake[slot] -> awake[slot] = true; break
        :: slot == end -> slot = NONE; break
        od
    }
}

inline wake_slot() {
    woken[slot] = true;
    atomic { sleeping[slot] = false; slot = 0 }
}

inline wake(first, end) {
    claim_sleeper(first, end);
    if
    :: slot != NONE -> running++; wake_slot()
    :: else -> slot = 0
    fi
}

inline offer_tasks() {
    do
    :: !tasks_offered -> break
    :: else ->
        if
        :: atomic { running < PERMITS -> running++ }
        :: else -> break
        fi;
        claim_sleeper(0, WORKERS);
        if
        :: slot != NONE -> last_woken = slot; wake_slot(); break
        :: else -> slot = 0; running--;
            if
            :: awake[0] && awake[1] -> break
            :: else
            fi
        fi
    od
}

inline announce_task() {
    tasks_offered = true;
    if
    :: last_woken != NONE && woken[last_woken]
    :: else -> last_woken = NONE; offer_tasks()
    fi
}

inline lower_flag() {
    tasks_offered = false;
#ifndef WITHOUT_LOOKING_AFTER_LOWERING_THE_FLAG
    if
    :: queued > 0 -> announce_task()
    :: else
    fi
#endif
}

inline park() {
    awake[_pid] = false;
    running--;
#ifndef WITHOUT_SECOND_LOOK_FOR_TASKS
    offer_tasks();
#endif
#ifndef WITHOUT_SECOND_LOOK_FOR_LOOPS
    if
    :: loop_offered && !joined[_pid] -> wake(_pid, _pid + 1)
    :: else
    fi
#endif
}

active [WORKERS] proctype worker() {
    byte slot, last_woken = NONE;
asleep:
    do
    :: atomic { woken[_pid] -> woken[_pid] = false }; break
    :: else ->
        sleeping[_pid] = !woken[_pid];
end:    !sleeping[_pid]
    od;
    do
    :: if
       :: loop_offered && !joined[_pid] ->
#ifndef WITHOUT_PASSING_THE_WAKE_ON
           wake(0, WORKERS);
#endif
           joined[_pid] = true
       :: else ->
           if
           :: running <= PERMITS && tasks_offered
           :: else -> break
           fi;
           if
           :: atomic { queued > 0 -> queued-- };
               if
               :: queued > 0 -> offer_tasks()
               :: else -> lower_flag()
               fi;
               finished++
           :: else -> lower_flag()
           fi
       fi
    od;
    park();
    goto asleep
}

active proctype caller() {
    byte slot, round, last_woken = NONE;
    for (round : 1 .. LOOPS) {
        atomic { joined[0] = false; joined[1] = false; loop_offered = true };
        wake(0, WORKERS);
        joined[0] && joined[1];
        loop_offered = false
    }
    for (round : 1 .. TASKS) {
        queued++;
        if
        :: queued <= 1 -> announce_task()
        :: else
        fi
    }
    finished == TASKS
}
