/* Joining a loop, as in shared_loop.c and chunks.c: one descriptor serves several loops in turn, and
 * helpers may be delayed at any step.
 *
 * Each chunk runs once, no chunk runs after its caller has returned, and the caller does return.
 * The futex never returns for no reason, which would hide a lost wake-up. */

#define HELPERS 2
#define LOOPS 2
#define CHUNKS 2

#define INSIDE 3
#define OPEN 4
#define SLEEPER 8
#define GENERATION(word) ((word) >> 4)

byte gate;
bool sleeping;
byte slice_tag, slice_taken;
bool frame_alive; /* the caller's stack frame, which the body uses */
byte runs[CHUNKS];

inline run_chunks(tag) {
    do
    :: atomic {
           chunk = (slice_tag == tag -> slice_taken : 0);
           if
           :: chunk < CHUNKS -> slice_tag = tag; slice_taken = chunk + 1
           :: else -> chunk = 0; break
           fi
       };
       atomic { assert(frame_alive); runs[chunk]++; chunk = 0 }
    od
}

active [HELPERS] proctype helper() {
    byte seen, chunk;
end:
    do
    :: atomic { gate & OPEN -> seen = gate };
       if
#if defined(WITHOUT_CHECKING_THE_GENERATION)
       :: atomic { gate & OPEN -> gate++ };
#elif defined(WITHOUT_SHUTTING_OUT_LATECOMERS)
       :: atomic { GENERATION(gate) == GENERATION(seen) -> gate++ };
#else
       :: atomic { (gate & OPEN) && GENERATION(gate) == GENERATION(seen) -> gate++ };
#endif
          run_chunks(GENERATION(seen));
          atomic { seen = gate; gate = (gate - 1) & ~OPEN };
#ifndef WITHOUT_WAKING_THE_CALLER
          if
          :: (seen & SLEEPER) && (seen & INSIDE) == 1 -> sleeping = false
          :: else
          fi
#endif
       :: else
       fi;
       seen = 0
    od
}

active proctype caller() {
    byte generation, seen, chunk;
    for (generation : 1 .. LOOPS) {
        atomic { frame_alive = true; runs[0] = 0; runs[1] = 0 };
        gate = (generation << 4) | OPEN;
        run_chunks(generation);
        gate = gate & ~OPEN;
#ifndef WITHOUT_WAITING_FOR_HELPERS
        do
        :: !(gate & INSIDE) -> break
        :: else ->
            atomic { gate = gate | SLEEPER; seen = gate };
            if
            :: seen & INSIDE -> atomic { sleeping = (gate == seen) }; !sleeping
            :: else
            fi
        od;
#endif
        atomic { frame_alive = false; assert(runs[0] == 1 && runs[1] == 1) }
    }
}
