.PHONY: test-arch

ARCH_NAME = $(firstword $(filter s390x ppc64le,$(shell printf %s '$(subst ',,$(value ARCH))' | tr A-Z a-z)))
EMULATED = $(abspath build/arch/$(ARCH_NAME))
# The rest of tests/device runs real models or traces graphs, which takes hours under qemu.
EMULATED_TESTS := tests/core $(addprefix tests/device/,cpu sampling selftest sendnn test_memory.py) \
  --ignore tests/device/sendnn/test_fingerprints.py -k 'not a_real_model'

build/arch/%/.made: $(VENV)/.plugin $(wildcard tests/arch/environment.py tests/arch/root.sh)
	rm -rf $(@D)
	$(BIN)/python -m tests.arch.environment $* $(@D)
	touch $@

test-arch: install ## Run our code on Power or Z, under qemu-user (ARCH=s390x or ppc64le)
	@test -n "$(ARCH_NAME)" || { echo "Set ARCH=s390x or ARCH=ppc64le" >&2; exit 1; }
	@$(MAKE) --no-print-directory build/arch/$(ARCH_NAME)/.made
	ARCH=$(ARCH_NAME) EMULATED=$(EMULATED) $(BIN)/pytest -v --timeout 0 tests/arch/check_*.py
	$(EMULATED)/bin/python -m pytest --timeout 0 $(EMULATED_TESTS)
