# The programs behind the c-* workloads of `weavepy bench`, one for each runtime.
# `make counts` shows what the caller of a loop does at 2, 16 and 256 threads.

ROOT := $(abspath ../..)
OUT ?= $(ROOT)/build/benchmarks-c
LIBRARY := $(ROOT)/weavepy/lib

FLAGS := -O2 -g -Wall -Wextra -Werror -pthread -D_GNU_SOURCE
COMMON := $(OUT)/driver.o $(OUT)/bodies.o
RUNTIMES := serial weavepy inline_fork libgomp libomp onetbb pthreadpool
SCHEDULER := $(wildcard $(ROOT)/csrc/platform/*.[ch] $(ROOT)/csrc/scheduler/*.[ch])

.PHONY: all counts
all: $(addprefix $(OUT)/,$(RUNTIMES))

$(OUT):
	mkdir -p $@

$(OUT)/driver.o: driver.c bench.h sampling.h | $(OUT)
	$(CC) $(FLAGS) -c $< -o $@

# Aligned, so that the same code runs at the same speed wherever each program puts it.
$(OUT)/bodies.o: bodies.c bench.h | $(OUT)
	$(CC) $(FLAGS) -O3 -march=native -falign-functions=64 -falign-loops=64 -c $< -o $@

$(OUT)/openmp.o: on_openmp.c bench.h | $(OUT)
	$(CC) $(FLAGS) -fopenmp -c $< -o $@

$(OUT)/serial: on_serial.c $(COMMON)
	$(CC) $(FLAGS) $^ -o $@

$(OUT)/weavepy $(OUT)/inline_fork: $(OUT)/%: on_%.c $(COMMON) $(ROOT)/csrc/include/weave.h
	$(CC) $(FLAGS) -I$(ROOT)/csrc/include $< $(COMMON) -o $@ \
		-L$(LIBRARY) -Wl,-rpath,$(LIBRARY) -lweave

$(OUT)/libgomp: $(OUT)/openmp.o $(COMMON)
	$(CC) $(FLAGS) $^ -o $@ -lgomp

$(OUT)/libomp: $(OUT)/openmp.o $(COMMON)
	$(CC) $(FLAGS) $^ -o $@ -l:libomp.so.5

$(OUT)/onetbb: on_onetbb.cpp $(COMMON)
	$(CXX) $(FLAGS) $^ -o $@ -ltbb

$(OUT)/pthreadpool: on_pthreadpool.c $(COMMON)
	$(CC) $(FLAGS) $^ -o $@ -lpthreadpool

counts: $(OUT)/counts
	$<

$(OUT)/counts: counts.c counting.h $(SCHEDULER) | $(OUT)
	$(CC) $(FLAGS) -O1 -I$(ROOT)/csrc -I$(ROOT)/csrc/include -include counting.h \
		$(filter %.c,$^) -o $@ -ldl -lm \
		-Wl,--wrap=syscall,--wrap=sched_getaffinity,--wrap=sched_setaffinity
