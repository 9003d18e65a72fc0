// A second machine for machine.h, with C11's memory model in place of time and caches. Its threads
// are Relacy's, and each atomic and each plain variable of the scheduler has one of Relacy's beside
// it. So a load may give any value that the model allows, and an unordered access is reported.
#include <unistd.h>

#include <relacy/relacy.hpp>

extern "C" {
#include "hooks.h"
#include "machine.h"
#include "weak_machine.h"
}

enum { THREADS = 9, ATOMICS = 1024, VARIABLES = 2048 };
// Relacy switches threads at every step, so it would seldom leave one behind for long.
enum { HICCUP_ODDS = 24, HICCUP_DOUBLINGS = 9 };

sim_machine sim;
sim_thread *sim_self;

// Relacy's objects must exist before the threads do, so they are handed out to addresses on demand.
template <class Shadow, int Count> struct shadows {
    Shadow each[Count];
    const void *addresses[Count] = {};

    Shadow &at(const void *address) {
        size_t first = (uintptr_t)address * 0x9e3779b97f4a7c15u >> 40, place = first % Count;
        for (size_t i = 1; addresses[place] && addresses[place] != address; i++) {
            SIM_CHECK(i < Count);
            place = (first + i) % Count;
        }
        addresses[place] = address;
        return each[place];
    }
};

// Real memory always holds the latest value. `model` starts at 0, so it holds values xor `first`.
struct atomic_shadow {
    rl::atomic<uint64_t> model;
    uint64_t first = 0, latest = 0;
};

struct fiber {
    sim_thread thread;
    void *(*function)(void *);
    void *argument;
    const void *awaited;
    rl::atomic<int> started;
};

static struct machine *world;
static weak_orders orders;
static void (*main_program)(void);
static const void *last_access;

struct machine : rl::test_suite<machine, THREADS> {
    shadows<atomic_shadow, ATOMICS> atomics;
    shadows<rl::var<char>, VARIABLES> variables;
    fiber fibers[THREADS] = {};
    int fiber_count = 1;

    void before() {
        world = this;
        for (atomic_shadow &shadow : atomics.each)
            shadow.model($).store(0, rl::mo_relaxed);
        for (rl::var<char> &variable : variables.each)
            variable($) = 0;
        for (fiber &f : fibers) {
            f.thread.number = f.thread.core = (int)(&f - fibers);
            f.thread.now = 1e9; // the scheduler takes a time of 0 for long ago
            f.started($).store(0, rl::mo_relaxed);
            sim_init_locals(&f.thread);
        }
    }

    void thread(unsigned number) {
        fiber &self = fibers[number];
        sim_become(&self.thread);
        if (number == 0) {
            main_program();
            _exit(EXIT_SUCCESS);
        }
        if (!self.function)
            sim_sleep(&self, -1);
        while (!self.started($).load(rl::mo_acquire)) {
        }
        sim_become(&self.thread);
        self.function(self.argument);
    }
};

// Other threads may run in any call of Relacy's.
struct turn {
    sim_thread *self = sim_self;

    turn() {
        sim_save_locals();
    }
    ~turn() {
        sim_become(self);
    }
};

// ---- Threads ----

void sim_fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: %s\n", file, line, what);
    _exit(EXIT_FAILURE);
}

int64_t sim_draw(int64_t bound) {
    return rl::rand((unsigned)bound);
}

void sim_yield(double) {
    turn others;
    for (int64_t steps = sim_draw(HICCUP_ODDS) ? 1 : 1 << sim_draw(HICCUP_DOUBLINGS); steps--;)
        rl::ctx().sched();
}

void sim_work(double) {
    sim_yield(0);
}

double sim_cpu_time(void) {
    return 0;
}

// No sleep times out, and none orders memory: either would hide a lost wake-up.
void sim_sleep(const void *word, double) {
    turn others;
    world->fibers[sim_self->number].awaited = word;
    rl::ctx().park_current_thread(false, false, true, $);
}

void sim_wake(const void *word, int count) {
    sim_yield(0);
    for (fiber &f : world->fibers) {
        if (f.awaited == word && count-- > 0) {
            f.awaited = nullptr;
            rl::ctx().unpark_thread(f.thread.number, false, $);
        }
    }
}

void sim_start(void *(*function)(void *), void *argument) {
    SIM_CHECK(world->fiber_count < THREADS);
    fiber &f = world->fibers[world->fiber_count++];
    f.function = function;
    f.argument = argument;
    sim_wake(&f, 1);
    turn others;
    f.started($).store(1, rl::mo_release);
}

void weak_run(void (*program)(void), weak_orders kept, unsigned seed) {
    main_program = program;
    orders = kept;
    std::ostringstream unused;
    rl::test_params params;
    params.output_stream = params.progress_stream = &unused;
    params.output_history = true; // or a failure is run again, in memory that is no longer fresh
    params.execution_depth_limit = 10000000;
    params.initial_state = std::to_string(params.iteration_count = seed + 1).c_str();
    rl::simulate<machine>(params);
    fprintf(stderr, "%s, after an access at %p\n", rl::test_result_str(params.test_result),
            last_access);
    _exit(EXIT_FAILURE);
}

// ---- Memory ----

static rl::memory_order order_of(int order, rl::memory_order short_of_seq_cst) {
    static const rl::memory_order all[] = {rl::mo_relaxed, rl::mo_consume, rl::mo_acquire,
                                           rl::mo_release, rl::mo_acq_rel, rl::mo_seq_cst};
    return orders == WEAK_ALL_RELAXED                               ? rl::mo_relaxed
           : orders == WEAK_NO_SEQ_CST && order == __ATOMIC_SEQ_CST ? short_of_seq_cst
                                                                    : all[order];
}

static uint64_t value_at(void *address, size_t size) {
    uint64_t value = 0;
    memcpy(&value, sim_live_address(address), size); // little-endian
    return value;
}

static atomic_shadow &shadow_of(void *address, size_t size) {
    sim_yield(0);
    atomic_shadow &shadow =
        world->atomics.at(sim_is_thread_local(address) ? sim_saved_local(address) : address);
    uint64_t value = value_at(address, size);
    shadow.first ^= shadow.latest ^ value; // they differ once plain code has initialised it
    shadow.latest = value;
    return shadow;
}

static void write_through(atomic_shadow &shadow, void *address, size_t size, uint64_t value) {
    memcpy(sim_live_address(address), &value, size);
    shadow.latest = value;
}

[[gnu::always_inline]] static inline void plain(const void *address, size_t, bool writing) {
    if (!sim_self || sim_is_thread_local(address))
        return;
    last_access = __builtin_return_address(0);
    rl::var<char> &variable = world->variables.at(address);
    if (writing)
        variable($) = 0;
    else
        variable($).load();
}

static uint64_t load(void *address, size_t size, int order) {
    if (!sim_self)
        return value_at(address, size);
    atomic_shadow &shadow = shadow_of(address, size);
    turn others;
    uint64_t value = shadow.model($).load(order_of(order, rl::mo_acquire));
    return value ^ shadow.first;
}

static void store(void *address, size_t size, uint64_t value, int order) {
    if (!sim_self)
        return (void)memcpy(address, &value, size);
    atomic_shadow &shadow = shadow_of(address, size);
    {
        turn others;
        shadow.model($).store(value ^ shadow.first, order_of(order, rl::mo_release));
    }
    write_through(shadow, address, size, value);
}

static bool swap(void *address, size_t size, uint64_t *seen, uint64_t value, int order,
                 int or_else) {
    atomic_shadow &shadow = shadow_of(address, size);
    uint64_t expected = *seen ^ shadow.first;
    bool swapped;
    {
        turn others;
        swapped = shadow.model($).compare_exchange_strong(expected, value ^ shadow.first,
                                                          order_of(order, rl::mo_acq_rel),
                                                          order_of(or_else, rl::mo_acquire));
    }
    *seen = expected ^ shadow.first;
    if (swapped)
        write_through(shadow, address, size, value);
    return swapped;
}

static uint64_t modify(void *address, size_t size, operation how, uint64_t operand, int order) {
    uint64_t old = value_at(address, size), mask = UINT64_MAX >> (64 - 8 * size);
    while (!swap(address, size, &old, apply(how, old, operand) & mask, order, __ATOMIC_RELAXED)) {
    }
    return old;
}

extern "C" {
DEFINE_HOOKS

// The linker sends `free` here. Memory that is used again would be ordered by the allocator's
// locks.
void __wrap_free(void *) {}
}
