// A loop, a reduction and a merge sort with lambdas, and an exception that crosses threads.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <vector>
#include <weave.hpp>

static int least_factor(int64_t n) {
    for (int factor = 2; factor <= n / factor; factor++)
        if (n % factor == 0)
            return factor;
    return static_cast<int>(n);
}

static void sort(int *first, int *last) {
    if (last - first < 1000)
        return std::sort(first, last);
    int *middle = first + (last - first) / 2;
    weave::invoke([=] { sort(first, middle); }, [=] { sort(middle, last); });
    std::inplace_merge(first, middle, last);
}

int main() {
    const int64_t count = 100000;
    std::vector<int> factors(count);
    weave::parallel_for(2, count, [&](int64_t n) { factors[n] = least_factor(n); });

    auto count_primes = [&](int64_t start, int64_t stop) {
        int primes = 0;
        for (int64_t n = start; n < stop; n++)
            primes += factors[n] == n;
        return primes;
    };
    std::printf("primes %d\n", weave::parallel_reduce(2, count, 0, count_primes, std::plus<>()));

    sort(factors.data(), factors.data() + count);
    std::printf("largest %d\n", factors.back());

    try {
        weave::parallel_for(0, count, [&](int64_t n) { factors.at(n + 1)++; });
    } catch (const std::out_of_range &) {
        std::puts("caught 1");
    }
}
