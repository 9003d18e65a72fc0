# The program behind the omp-c-* workloads of `weavepy bench`. It is linked to the system's libgomp,
# and the same file runs under `weavepy run`. clang's build is linked to libomp.

OUT ?= $(abspath ../..)/build/benchmarks-c

$(OUT)/constructs: constructs.c ../c/sampling.h
	mkdir -p $(OUT)
	$(CC) -O2 -g -Wall -Wextra -Werror -fopenmp -I.. $< -o $@ -ldl

$(OUT)/constructs-llvm: constructs.c ../c/sampling.h
	mkdir -p $(OUT)
	clang -O2 -g -Wall -Wextra -Werror -fopenmp -I.. $< -o $@ -ldl
