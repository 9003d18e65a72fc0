# library=$(python -c 'import weavepy as wp; print(wp.get_library_dir())')
# cmake -B build -Dweave_DIR="$library/cmake/weave" && cmake --build build && build/primes
cmake_minimum_required(VERSION 3.16)
project(primes CXX)

find_package(weave 0.1 CONFIG REQUIRED)

add_executable(primes primes.cpp)
target_compile_features(primes PRIVATE cxx_std_17)
target_link_libraries(primes PRIVATE weave::weave)
