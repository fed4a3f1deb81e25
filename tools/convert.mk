.PHONY: merge quantize lock-convert test-convert

CONVERT_VENV ?= .venv-convert
CONVERT := $(CONVERT_VENV)/bin/python -m tools.convert

# `value` keeps make from reading a $ in a path. MODEL's default is for `make serve` alone.
$(foreach name,ADAPTER BASE OUT,$(eval override export $(name) := $$(value $(name))))
quantize: override export MODEL := $(if $(filter file,$(origin MODEL)),,$(value MODEL))

$(CONVERT_VENV)/.locked: requirements/convert.txt requirements/pins.env
	$(new_venv)
	PYTHON=$(abspath $(@D))/bin/python tools/install.sh hashed $<
	PYTHON=$(abspath $(@D))/bin/python tools/install.sh torch
	touch $@

merge: $(CONVERT_VENV)/.locked ## Merge a LoRA adapter into its base model (ADAPTER=, OUT=, BASE=)
	@$(CONVERT) merge "--adapter=$$ADAPTER" "--base=$$BASE" "--out=$$OUT"

quantize: $(CONVERT_VENV)/.locked ## Write an FP8 copy of a text decoder (MODEL=, OUT=)
	@$(CONVERT) quantize "--model=$$MODEL" "--out=$$OUT"

test-convert: install $(CONVERT_VENV)/.locked ## Take SmolLM2 with an adapter through both, and serve the result
	CONVERT_VENV=$(CONVERT_VENV) $(BIN)/pytest tests/convert/check_*.py

lock-convert: install ## Remake requirements/convert.txt from convert.in
	$(BIN)/uv pip compile --quiet --universal --python-version=3.11 --generate-hashes --no-header --no-annotate \
	  --overrides=requirements/overrides.txt --excludes=requirements/excludes.txt \
	  --output-file=requirements/convert.txt requirements/convert.in >/dev/null
