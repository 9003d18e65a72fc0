# Other systems, from Linux on x86-64: see docs/systems.md. ARGS goes to pytest on aarch64.

ROOT := $(abspath ../..)
OUT ?= $(ROOT)/build/platforms
PYTHON ?= $(ROOT)/.venv/bin/python
ARGS ?=

.PHONY: check aarch64 macos musl

check: aarch64 macos musl

aarch64:
	$(PYTHON) aarch64.py $(OUT)/$@ $(ARGS)

macos:
	$(PYTHON) macos.py $(OUT)/$@
	cd $(ROOT) && $(PYTHON) -m pytest -q -p platforms.as_macos tests/platforms/test_each_kernel.py
	$(MAKE) -C ../c apple OUT=$(OUT)/tests-c

musl:
	$(PYTHON) musl.py $(OUT)/$@
	$(MAKE) -C ../c musl OUT=$(OUT)/tests-c
