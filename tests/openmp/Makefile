# The OpenMP runtime's tests, on the scheduler's harness. ONLY=word picks tests by name.

ROOT := $(abspath ../..)
OUT ?= $(ROOT)/build/tests-openmp
ONLY ?=
RUNTIME := $(ROOT)/weavepy/lib/openmp/libgomp.so.1

TESTS := $(wildcard test_*.c)
PARTS := platform scheduler openmp
SOURCES := $(foreach part,$(PARTS),$(wildcard $(ROOT)/csrc/$(part)/*.c)) \
	$(ROOT)/tests/c/harness.c $(ROOT)/tests/c/faults.c $(abspath $(TESTS))
# These need a shared library, and the Python tests cover them.
SOURCES := $(filter-out %/unsupported.c %/opening.c,$(SOURCES))

FLAGS := -std=c11 -g -O1 -pthread -D_GNU_SOURCE -Wall -Wextra -Werror -I$(ROOT)/csrc \
	-I$(ROOT)/csrc/include -I$(ROOT)/tests/c -MMD
WRAPPED := $(sort $(shell grep -oP '__wrap_\K\w+' $(ROOT)/tests/c/faults.c))

BUILDS := plain thread address
thread_FLAGS := -fsanitize=thread -DSLOWNESS=6
address_FLAGS := -fsanitize=address,undefined -fno-sanitize-recover=all -DSLOWNESS=4

# Compiled with -fopenmp and linked without, so that the program holds our runtime and no other.
define build
$(OUT)/$(1)/%.o: $(ROOT)/%.c Makefile
	@mkdir -p $$(@D)
	@$(CC) $(FLAGS) $($(1)_FLAGS) -fopenmp -foffload=disable -c $$< -o $$@

$(OUT)/$(1)/program: $(patsubst $(ROOT)/%.c,$(OUT)/$(1)/%.o,$(SOURCES))
	@$(CC) $(FLAGS) $($(1)_FLAGS) $(WRAPPED:%=-Wl,--wrap=%) $$^ -o $$@ -ldl -lm
endef
$(foreach name,$(BUILDS),$(eval $(call build,$(name))))

# The same tests, compiled by clang, call the other front end. The runtime's objects are shared.
$(OUT)/plain/llvm/%.o: %.c Makefile
	@mkdir -p $(@D)
	@clang $(FLAGS) -fopenmp -fopenmp-version=51 -c $< -o $@

$(OUT)/plain/llvm/program: $(patsubst %.c,$(OUT)/plain/llvm/%.o,$(TESTS) llvm_only.c) \
		$(patsubst $(ROOT)/%.c,$(OUT)/plain/%.o,$(filter-out $(abspath $(TESTS)),$(SOURCES)))
	@$(CC) $(FLAGS) $(WRAPPED:%=-Wl,--wrap=%) $^ -o $@ -ldl -lm -latomic

-include $(wildcard $(OUT)/*/llvm/*.d $(OUT)/*/*/*/*.d)

# Spinning hides lost wake-ups, so one run has none.
CLAIMING := WEAVEPY_OPENMP_MODE=claiming
STRICT := WEAVEPY_OPENMP_MODE=strict
PASSIVE := OMP_WAIT_POLICY=passive
# The sanitizers cannot start under the widest address randomization of recent kernels.
FIXED_ADDRESSES := $(shell setarch -R true 2>/dev/null && echo setarch -R)

.DEFAULT_GOAL := check
.PHONY: check fortran llvm tsan asan

check: $(OUT)/plain/program fortran llvm
	$(CLAIMING) $< $(ONLY)
	$(STRICT) $< $(ONLY)
	$(CLAIMING) $(PASSIVE) $< $(ONLY)

llvm: $(OUT)/plain/llvm/program
	$(CLAIMING) $< $(ONLY)

# Linked to the system's libgomp, as a user's program is, and run on the built library.
fortran: $(OUT)/routines4 $(OUT)/routines8
	for program in $^; do LD_PRELOAD=$(RUNTIME) timeout 120 $$program || exit; done

$(OUT)/routines%: routines.f90
	@mkdir -p $(@D)
	gfortran -O1 -fopenmp -foffload=disable $(if $(filter 8,$*),-fdefault-integer-8) -J$(@D) $< -o $@

tsan: export TSAN_OPTIONS := halt_on_error=1 atexit_sleep_ms=0
tsan: $(OUT)/thread/program
	$(CLAIMING) $(FIXED_ADDRESSES) $< $(ONLY)
	$(STRICT) $(PASSIVE) $(FIXED_ADDRESSES) $< $(ONLY)

asan: $(OUT)/address/program
	CHECK_LEAKS=1 $(CLAIMING) $(FIXED_ADDRESSES) $< $(ONLY)
