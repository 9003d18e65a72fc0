# The scheduler's tests. ONLY=word picks tests by name, and VERBOSE=1 lists every run.

ROOT := $(abspath ../..)
OUT ?= $(ROOT)/build/tests-c
ONLY ?=
CROSS_CC ?= aarch64-linux-gnu-gcc
MUSL_CC ?= musl-gcc
QEMU ?= qemu-aarch64 -L /usr/aarch64-linux-gnu

LIBRARY := $(wildcard $(ROOT)/csrc/platform/*.c $(ROOT)/csrc/scheduler/*.c)
TESTS := $(wildcard *.c)
vpath %.c $(ROOT)/csrc/platform $(ROOT)/csrc/scheduler

FLAGS := -std=c11 -g -pthread -D_GNU_SOURCE -Wall -Wextra -Werror -I$(ROOT)/csrc \
	-I$(ROOT)/csrc/include -MMD
WRAPPED := pthread_create malloc calloc aligned_alloc weave_private_spin

# Each build is the library and all the tests, in one program.
BUILDS := plain portable thread address aarch64 musl apple
plain_FLAGS := -O2
portable_FLAGS := -O1 -DWEAVE_PORTABLE_PARKING -DSLOWNESS=2
thread_FLAGS := -O1 -fsanitize=thread -DSLOWNESS=6
address_FLAGS := -O1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all \
	-DSLOWNESS=4
aarch64_FLAGS := -O2 -DEMULATED -include emulated.h -DSLOWNESS=8
musl_FLAGS := -O1 -DSLOWNESS=4
# The platform layer of macOS, over stand-ins for Apple's functions.
APPLE := $(ROOT)/tests/platforms/apple
apple_FLAGS := -O1 -DSLOWNESS=4 -DOVER_APPLE_STAND_INS
aarch64_CC = $(CROSS_CC)
musl_CC = $(MUSL_CC)
compiler = $(or $($(1)_CC),$(CC))

define build
$(OUT)/$(1)/%.o: %.c Makefile
	@mkdir -p $$(@D)
	@$(call compiler,$(1)) $(FLAGS) $($(1)_FLAGS) $$(if $$(filter $(TESTS),$$<),$(TEST_FLAGS)) \
		$$(OWN_FLAGS) -c $$< -o $$@

$(OUT)/$(1)/tests: $(patsubst %.c,$(OUT)/$(1)/%.o,$(notdir $(LIBRARY)) $(TESTS))
	@$(call compiler,$(1)) $(FLAGS) $($(1)_FLAGS) $(WRAPPED:%=-Wl,--wrap=%) $$^ -o $$@ -ldl -lm

$(OUT)/$(1)/cpp: test_cpp.cpp $(ROOT)/csrc/include/weave.hpp \
		$(patsubst %.c,$(OUT)/$(1)/%.o,$(notdir $(LIBRARY)))
	@$(CXX) -std=c++17 -g -pthread -I$(ROOT)/csrc/include $($(1)_FLAGS) \
		$$(filter-out %.hpp,$$^) -o $$@ -ldl
endef
TEST_FLAGS := -O1 -Wno-unused-parameter
$(foreach name,$(BUILDS),$(eval $(call build,$(name))))
$(patsubst $(ROOT)/csrc/platform/%.c,$(OUT)/apple/%.o,$(filter $(ROOT)/csrc/platform/%,$(LIBRARY))): \
	OWN_FLAGS := -I$(APPLE) -include $(APPLE)/system.h
-include $(wildcard $(OUT)/*/*.d)

.DEFAULT_GOAL := check
.PHONY: check sanitizers cpp models $(BUILDS)

check: plain portable
sanitizers: thread address cpp

plain portable musl: %: $(OUT)/%/tests
	$< $(ONLY)

# Before release 14.4, macOS could not sleep on a word.
apple: $(OUT)/apple/tests
	$< $(ONLY)
	OLD_MACOS=1 $< $(or $(ONLY),wait)

# These sanitizers cannot start under the widest address randomization of recent kernels.
FIXED_ADDRESSES := $(shell setarch -R true 2>/dev/null && echo setarch -R)

thread: $(OUT)/thread/tests
	TSAN_OPTIONS=halt_on_error=1:atexit_sleep_ms=0 $(FIXED_ADDRESSES) $< $(ONLY)

address: $(OUT)/address/tests
	CHECK_LEAKS=1 ASAN_OPTIONS=detect_stack_use_after_return=1 $(FIXED_ADDRESSES) $< $(ONLY)

cpp: $(OUT)/thread/cpp $(OUT)/address/cpp
	for program in $^; do timeout 150 $(FIXED_ADDRESSES) $$program || exit; done

aarch64: $(OUT)/aarch64/tests
	$(QEMU) $< $(ONLY)

models:
	models/check $(OUT)/models
