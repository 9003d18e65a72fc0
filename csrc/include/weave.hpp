// Loops, reductions and parallel calls for C++17 lambdas, on the pool of weave.h. See
// docs/c-api.md.
//
// An exception that leaves a lambda is thrown again on the caller, once none of the lambdas is
// running. A status of the library's is thrown as a weave::error.
#ifndef WEAVE_HPP
#define WEAVE_HPP

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "weave.h"

namespace weave {

class error : public std::runtime_error {
  public:
    explicit error(int status) : std::runtime_error(describe(status)), status_(status) {}

    int status() const noexcept {
        return status_;
    }

  private:
    static std::string describe(int status) {
        switch (status) {
        case WEAVE_INVALID:
            return "weave: a range, shape, tile or option is invalid";
        case WEAVE_NO_MEMORY:
            return "weave: out of memory";
        case WEAVE_FORKED:
            return "weave: the work was left behind in the parent process";
        case WEAVE_TOO_DEEP:
            return "weave: calls were nested until the stack ran low";
        default:
            return "weave: stopped with status " + std::to_string(status);
        }
    }

    int status_;
};

namespace detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void fail(int status) {
    throw error(status);
}

// Carries the first exception of a loop's callbacks past the library, which must not see one.
class carrier {
  public:
    template <class Work> int guard(Work &&work) noexcept {
        try {
            work();
            return WEAVE_OK;
        } catch (...) {
            if (!thrown_.exchange(true, std::memory_order_relaxed))
                exception_ = std::current_exception();
            return 1;
        }
    }

    void check(int status) const {
        // In the child of a fork, a thread that is gone may have been storing the exception.
        if (status != WEAVE_FORKED && exception_)
            std::rethrow_exception(exception_);
        if (status != WEAVE_OK)
            fail(status);
    }

  private:
    std::atomic<bool> thrown_{false};
    std::exception_ptr exception_;
};

// The library copies a partial as bytes and never destroys it, so it can hold only a plain value.
template <class T> struct plain_partials {
    using slot = T;

    T keep(T &&value) {
        return std::move(value);
    }
    T take(const T &partial) {
        return partial;
    }
};

// Any other value is held here, so that what an exception leaves behind is destroyed.
template <class T> class held_partials {
  public:
    using slot = T *;

    T *keep(T &&value) {
        auto owner = std::make_unique<T>(std::move(value));
        T *partial = owner.get();
        std::lock_guard<std::mutex> lock(mutex_);
        owners_.emplace(partial, std::move(owner));
        return partial;
    }
    T take(T *partial) {
        std::unique_lock<std::mutex> lock(mutex_);
        auto entry = owners_.extract(partial);
        lock.unlock();
        return std::move(*entry.mapped());
    }

  private:
    std::mutex mutex_;
    std::unordered_map<T *, std::unique_ptr<T>> owners_;
};

template <class T>
using partials = std::conditional_t<std::is_trivially_copyable_v<T> &&
                                        std::is_copy_constructible_v<T> && alignof(T) <= 16,
                                    plain_partials<T>, held_partials<T>>;

// One of the calls of weave::invoke.
template <class Function> class forked {
  public:
    explicit forked(Function &function) : function_(function) {
        if (int status = weave_fork(&frame_, run, this))
            fail(status);
    }
    forked(const forked &) = delete;
    forked &operator=(const forked &) = delete;

    void join() {
        if (weave_fork_undo(&frame_))
            static_cast<void>(function_());
        else
            join_slowly();
    }

    [[gnu::cold, gnu::noinline]] void join_and_forget() noexcept {
        if (weave_fork_join(&frame_) == THREW)
            take_exception();
    }

  private:
    static constexpr int THREW = 1;

    static int run(void *context) noexcept {
        auto *self = static_cast<forked *>(context);
        try {
            static_cast<void>(self->function_());
            return WEAVE_OK;
        } catch (...) {
            ::new (self->exception_) std::exception_ptr(std::current_exception());
            return THREW;
        }
    }

    std::exception_ptr take_exception() noexcept {
        auto *stored = std::launder(reinterpret_cast<std::exception_ptr *>(exception_));
        std::exception_ptr exception = std::move(*stored);
        std::destroy_at(stored);
        return exception;
    }

    [[gnu::cold, gnu::noinline]] void join_slowly() {
        int status = weave_fork_join(&frame_);
        if (status == THREW)
            std::rethrow_exception(take_exception());
        if (status != WEAVE_OK)
            fail(status);
    }

    weave_frame frame_;
    Function &function_;
    // Made only if the call throws, so that other calls pay nothing for it.
    alignas(std::exception_ptr) unsigned char exception_[sizeof(std::exception_ptr)];
};

// Forks from the last call to the second, so that one thread alone makes them in order.
template <std::size_t Count, class Functions> inline void invoke_first(const Functions &functions) {
    auto &last = std::get<Count - 1>(functions);
    if constexpr (Count == 1) {
        static_cast<void>(last());
    } else {
        forked<std::remove_reference_t<decltype(last)>> call(last);
        try {
            invoke_first<Count - 1>(functions);
        } catch (...) {
            call.join_and_forget();
            throw;
        }
        call.join();
    }
}

} // namespace detail

// Calls body(start, stop) on chunks that cover the range, or body(i) for each index.
template <class Body>
void parallel_for(std::int64_t start, std::int64_t stop, Body &&body,
                  const weave_options &options = {}) {
    struct loop {
        Body &body;
        detail::carrier carrier;
    } whole{body, {}};
    auto chunk = [](std::int64_t first, std::int64_t end, void *context) noexcept {
        loop &self = *static_cast<loop *>(context);
        return self.carrier.guard([&] {
            if constexpr (std::is_invocable_v<Body &, std::int64_t, std::int64_t>)
                static_cast<void>(self.body(std::int64_t{first}, std::int64_t{end}));
            else
                for (std::int64_t i = first; i < end; i++)
                    static_cast<void>(self.body(std::int64_t{i}));
        });
    };
    whole.carrier.check(weave_for(start, stop, chunk, &whole, &options));
}

template <std::size_t Rank> using extents = std::array<std::int64_t, Rank>;

// Calls body(starts, stops) on boxes that cover `shape`. A `tile` of zeros lets the pool choose.
template <std::size_t Rank, class Body>
void parallel_for_tiles(const extents<Rank> &shape, const extents<Rank> &tile, Body &&body,
                        const weave_options &options = {}) {
    struct loop {
        Body &body;
        detail::carrier carrier;
    } whole{body, {}};
    auto box = [](const std::int64_t *first, const std::int64_t *end, void *context) noexcept {
        loop &self = *static_cast<loop *>(context);
        extents<Rank> starts, stops;
        std::copy_n(first, Rank, starts.begin());
        std::copy_n(end, Rank, stops.begin());
        return self.carrier.guard([&] { static_cast<void>(self.body(starts, stops)); });
    };
    const std::int64_t *given = tile == extents<Rank>{} ? nullptr : tile.data();
    whole.carrier.check(weave_for_tiles(int{Rank}, shape.data(), given, box, &whole, &options));
}

// Folds the values of leaf(start, stop) with combine(left, right), in the fixed tree of
// weave_reduce. `empty` is the result for an empty range, and takes no part in any other.
template <class Leaf, class Combine,
          class T = std::decay_t<std::invoke_result_t<Leaf &, std::int64_t, std::int64_t>>>
T parallel_reduce(std::int64_t start, std::int64_t stop, std::common_type_t<T> empty, Leaf &&leaf,
                  Combine &&combine, const weave_options &options = {}) {
    using slot = typename detail::partials<T>::slot;
    struct reduction {
        Leaf &leaf;
        Combine &combine;
        detail::carrier carrier;
        detail::partials<T> partials;
    } whole{leaf, combine, {}, {}};
    weave_reducer reducer{
        sizeof(slot),
        [](std::int64_t first, std::int64_t end, void *partial, void *context) noexcept {
            reduction &self = *static_cast<reduction *>(context);
            return self.carrier.guard([&] {
                T value = self.leaf(std::int64_t{first}, std::int64_t{end});
                ::new (partial) slot(self.partials.keep(std::move(value)));
            });
        },
        [](void *left, const void *right, void *context) noexcept {
            reduction &self = *static_cast<reduction *>(context);
            return self.carrier.guard([&] {
                T value = self.combine(self.partials.take(*static_cast<const slot *>(left)),
                                       self.partials.take(*static_cast<const slot *>(right)));
                ::new (left) slot(self.partials.keep(std::move(value)));
            });
        }};
    alignas(slot) unsigned char result[sizeof(slot)];
    whole.carrier.check(weave_reduce(start, stop, &reducer, result, &whole, &options));
    if (start >= stop)
        return empty;
    return whole.partials.take(*std::launder(reinterpret_cast<const slot *>(result)));
}

// Calls every function, in parallel if threads are idle. If several throw, the leftmost wins.
template <class First, class... Rest> inline void invoke(First &&first, Rest &&...rest) {
    detail::invoke_first<1 + sizeof...(Rest)>(std::tie(first, rest...));
}

} // namespace weave
#endif
