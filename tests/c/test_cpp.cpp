// weave.hpp, as a user has it. test_headers.py builds this against the package, and the Makefile
// under the sanitizers.
#include <weave.hpp>

#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <thread>
#include <vector>

#define CHECK(...) check((__VA_ARGS__), #__VA_ARGS__, __LINE__)

namespace {

using std::int64_t;

void check(bool holds, const char *text, int line) {
    if (holds)
        return;
    std::fprintf(stderr, "line %d, %d threads: %s\n", line, weave_get_num_threads(), text);
    std::_Exit(EXIT_FAILURE);
}

template <class Exception, class Work> Exception thrown_by(Work work) {
    try {
        work();
    } catch (const Exception &exception) {
        return exception;
    }
    CHECK(false);
    std::abort();
}

weave_options with_grain(int64_t grain) {
    weave_options options{};
    options.grain = grain;
    return options;
}

void loops_reach_each_index_once() {
    std::vector<int> hits(6000);
    weave::parallel_for(-3000, 3000, [&](auto i) { hits.data()[i + 3000]++; });
    weave::parallel_for(0, 6000, [&](int64_t start, int64_t stop) {
        while (start < stop)
            hits.data()[start++]++;
    });
    for (weave::extents<2> tile : {weave::extents<2>{}, weave::extents<2>{7, 9}})
        weave::parallel_for_tiles<2>({60, 100}, tile, [&](auto &starts, auto &stops) {
            CHECK(!tile[0] || (stops[0] - starts[0] <= 7 && stops[1] - starts[1] <= 9));
            for (int64_t i = starts[0]; i < stops[0]; i++)
                for (int64_t j = starts[1]; j < stops[1]; j++)
                    hits.data()[i * 100 + j]++;
        });
    CHECK(hits == std::vector<int>(6000, 4));
}

void a_loop_throws_once_no_chunk_runs() {
    std::atomic<int> running{0};
    auto body = [&](int64_t i) {
        running++;
        std::this_thread::yield();
        running--;
        if (i % 5 == 4)
            throw i;
    };
    CHECK(thrown_by<int64_t>([&] { weave::parallel_for(0, 99, body, with_grain(1)); }) % 5 == 4);
    CHECK(running == 0);
    auto bad = [&] { weave::parallel_for(0, 9, body, with_grain(-1)); };
    CHECK(thrown_by<weave::error>(bad).status() == WEAVE_INVALID);
}

// Cannot be copied, needs more alignment than a partial has, and counts its instances.
struct alignas(64) text {
    static inline std::atomic<int> alive{0};
    std::string letters;

    explicit text(std::string initial) : letters(std::move(initial)) {
        CHECK(reinterpret_cast<std::uintptr_t>(this) % 64 == 0);
        alive++;
    }
    text(text &&other) noexcept : text(std::move(other.letters)) {}
    ~text() {
        alive--;
    }
};

std::string spell(int64_t start, int64_t stop) {
    std::string letters;
    while (start < stop)
        letters += std::to_string(start++);
    return letters;
}

void reductions_keep_their_order_and_leak_nothing() {
    int64_t bad_leaf = -1;
    std::size_t longest = SIZE_MAX;
    auto leaf = [&](int64_t start, int64_t stop) {
        if (start <= bad_leaf && bad_leaf < stop)
            throw std::out_of_range("leaf");
        return text(spell(start, stop));
    };
    auto combine = [&](text left, const text &right) {
        if ((left.letters += right.letters).size() > longest)
            throw std::length_error("combine");
        return left;
    };
    auto reduce = [&](int64_t stop) {
        return weave::parallel_reduce(0, stop, text("none"), leaf, combine, with_grain(1)).letters;
    };
    CHECK(reduce(5000) == spell(0, 5000));
    CHECK(reduce(0) == "none");
    bad_leaf = 77;
    thrown_by<std::out_of_range>([&] { reduce(100); });
    longest = 50;
    thrown_by<std::length_error>([&] { reduce(70); });
    CHECK(text::alive == 0);
}

double harmonic() {
    auto leaf = [](int64_t start, int64_t stop) {
        double sum = 0;
        while (start < stop)
            sum += 1 / static_cast<double>(start++);
        return sum;
    };
    return weave::parallel_reduce(1, 100001, 0, leaf, std::plus<>()); // an int, and yet no rounding
}

int64_t fib(int n) {
    if (n < 2)
        return n;
    int64_t first = 0, second = 0;
    weave::invoke([&] { first = fib(n - 1); }, [&] { second = fib(n - 2); });
    return first + second;
}

void do_nothing() {}

void invoke_runs_all_and_throws_the_leftmost() {
    CHECK(fib(20) == 6765);
    weave::invoke(do_nothing);
    for (int throwers = 1; throwers < 16; throwers++) {
        int ran[4] = {};
        auto call = [&](int i) {
            return [&, i] {
                ran[i] += static_cast<int>(fib(9));
                if (throwers >> i & 1)
                    throw i;
            };
        };
        auto all = [&] { weave::invoke(call(0), call(1), do_nothing, call(2), call(3)); };
        CHECK(thrown_by<int>(all) == __builtin_ctz(static_cast<unsigned>(throwers)));
        CHECK(std::count(ran, ran + 4, 34) == 4);
    }
}

void an_exception_crosses_threads_and_levels() {
    std::atomic<bool> stolen{false};
    auto await_thief = [&] {
        while (!stolen)
            std::this_thread::yield();
    };
    auto inner = [&] {
        stolen = true;
        weave::parallel_for(0, 4, [](int64_t) { throw std::runtime_error("deep"); });
    };
    auto outer = [&] {
        weave::parallel_for(0, 1, [&](int64_t) { weave::invoke(await_thief, inner); });
    };
    CHECK(thrown_by<std::runtime_error>(outer).what() == std::string("deep"));
}

volatile bool never = false;

void run_away() {
    if (!never)
        weave::invoke(run_away, run_away);
}

void nesting_too_deep_throws() {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1536 << 10);
    auto work = [](void *) -> void * {
        CHECK(thrown_by<weave::error>(run_away).status() == WEAVE_TOO_DEEP);
        CHECK(fib(12) == 144);
        return nullptr;
    };
    CHECK(pthread_create(&thread, &attributes, work, nullptr) == 0);
    pthread_join(thread, nullptr);
}

} // namespace

int main() {
    double sum = harmonic();
    CHECK(sum > 12.090146129 && sum < 12.090146130);
    for (int threads : {1, 2, 8}) {
        weave_set_num_threads(threads);
        loops_reach_each_index_once();
        a_loop_throws_once_no_chunk_runs();
        reductions_keep_their_order_and_leak_nothing();
        CHECK(harmonic() == sum);
        invoke_runs_all_and_throws_the_leftmost();
        if (threads > 1)
            an_exception_crosses_threads_and_levels();
        nesting_too_deep_throws();
    }
    std::puts("weave.hpp works");
}
