# Builds the examples against the weavepy that $(PYTHON) imports.

PYTHON ?= python3
OUT ?= ../../build/examples
CFLAGS ?= -O2 -Wall

INCLUDE := $(shell $(PYTHON) -c 'import weavepy as wp; print(wp.get_include())')
LIBRARY := $(shell $(PYTHON) -c 'import weavepy as wp; print(wp.get_library_dir())')
PROGRAMS := $(OUT)/basics $(OUT)/wavefront

.PHONY: run
run: $(PROGRAMS)
	for program in $^; do $$program || exit; done

$(OUT)/%: %.c
	$(if $(INCLUDE),,$(error $(PYTHON) cannot import weavepy: set PYTHON))
	mkdir -p $(OUT)
	$(CC) $(CFLAGS) -I'$(INCLUDE)' $< -o $@ -L'$(LIBRARY)' -Wl,-rpath,'$(LIBRARY)' -lweave
