# The scheduler on a simulated machine: see docs/simulator.md. It needs GCC and Relacy.

ROOT := $(abspath ../..)
OUT ?= $(ROOT)/build/simulator
COSTS ?= costs.txt
SEED ?= 0
COUNT ?= 1000
ONLY ?=
CORES ?=
PYTHON ?= $(ROOT)/.venv/bin/python

SCHEDULER := $(patsubst $(ROOT)/csrc/scheduler/%.c,$(OUT)/scheduler/%.o, \
	$(wildcard $(ROOT)/csrc/scheduler/*.c))
MACHINE := $(addprefix $(OUT)/,machine.o memory.o)
PLATFORM := $(addprefix $(OUT)/,locals.o platform.o)

FLAGS := -O2 -g -pthread -D_GNU_SOURCE -Wall -Wextra -Werror -Wno-unused-parameter \
	-Wno-missing-field-initializers -I$(ROOT)/csrc -I$(ROOT)/csrc/include
COMPILE = mkdir -p $(@D) && $(CC) -std=c11 $(FLAGS) -DWEAVE_SIMULATED -MMD -c $< -o $@
# Only the compiler's half of the sanitizer: see hooks.h.
HOOKED := -fsanitize=thread --param tsan-instrument-func-entry-exit=0 -Wno-tsan

.PHONY: check seeds weak scaling plot calibrate
check: seeds weak $(OUT)/scaling
	$(OUT)/scaling costs.txt --check

seeds: $(OUT)/seeds
	$< $(COSTS) $(SEED) $(COUNT)

weak: $(OUT)/weak
	$< $(SEED) $(COUNT)

scaling: $(OUT)/scaling
	@$< $(COSTS) "$(ONLY)" $(CORES)

plot: $(OUT)/scaling
	$< $(COSTS) | tee /dev/stderr | $(PYTHON) plot.py $(ROOT)/docs/scaling.svg

calibrate: $(OUT)/calibrate
	$< > $(OUT)/costs.txt && cp $(OUT)/costs.txt $(COSTS) && cat $(COSTS)

$(OUT)/scheduler/%.o: $(ROOT)/csrc/scheduler/%.c Makefile
	@$(COMPILE) $(HOOKED)

$(OUT)/seeds.o $(OUT)/scaling.o $(OUT)/weak.o: $(OUT)/%.o: %.c Makefile
	@$(COMPILE) $(HOOKED)

$(MACHINE) $(PLATFORM): $(OUT)/%.o: %.c Makefile
	@$(COMPILE)

$(OUT)/weak_machine.o: weak_machine.cpp Makefile
	@mkdir -p $(@D) && $(CXX) -std=c++14 $(FLAGS) -U_FORTIFY_SOURCE -MMD -c $< -o $@

# At a fixed address, since the scheduler hashes those of bodies.
LINK := $(FLAGS) -no-pie -Wl,--wrap=pthread_mutex_lock,--wrap=pthread_mutex_unlock

$(OUT)/seeds $(OUT)/scaling: %: %.o $(MACHINE) $(PLATFORM) $(SCHEDULER)
	@$(CC) $(LINK) $^ -o $@ -lm

$(OUT)/weak: $(OUT)/weak.o $(OUT)/weak_machine.o $(PLATFORM) $(SCHEDULER)
	@$(CXX) $(LINK) -Wl,--wrap=free $^ -o $@

$(OUT)/calibrate: calibrate.c $(addprefix $(ROOT)/csrc/platform/,futex_linux.c os_linux.c posix.c)
	@mkdir -p $(@D) && $(CC) -std=c11 $(FLAGS) $^ -o $@ -lm

-include $(wildcard $(OUT)/*.d $(OUT)/*/*.d)
