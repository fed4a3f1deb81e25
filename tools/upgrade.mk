.PHONY: upstream-check sync test-compat

# The values reach the tool through the environment, unexpanded, so neither make nor the shell reads them as code.
override VLLM := $(value VLLM)
override REPO := $(value REPO)
override LOWER := $(value LOWER)
export VLLM REPO LOWER
UPGRADE = $(BIN)/python -m tools.upgrade --vllm="$$VLLM" --out="$${ARTIFACT_DIR:-artifacts}"

upstream-check: install ## Report what another vLLM breaks (VLLM=version, git ref or folder; REPO=)
	@$(UPGRADE) check --repository="$$REPO"

sync: install ## Move the pin, lock, images and docs to a release (VLLM=, LOWER=)
	@$(UPGRADE) sync --lower="$$LOWER"

test-compat: install ## Build and test each end of the vLLM window (VLLM= for one release, PORT=)
	@$(UPGRADE) compat --port="$$PORT"
