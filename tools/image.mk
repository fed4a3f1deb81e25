.PHONY: image image-spyre prefetch sbom smoke test-image test-install

# `value` keeps make from reading a $ in what the user typed; the recipes take these from the environment.
TEXT_SETTINGS := IMAGE PREFETCH BASE_IMAGE BUILD_IMAGE ARTIFACT_DIR SMOKE_URL SMOKE_TOKEN SMOKE_CA SMOKE_MODEL
$(foreach name,$(TEXT_SETTINGS),$(if $(value $(name)),$(eval override export $(name) := $$(value $(name)))))

# A fresh clone can deploy, and test a remote server, without installing torch.
LIGHT_PYTHON = $(firstword $(wildcard $(abspath $(BIN))/python) $(PYTHON) python3)

image: ## Build the UBI image, which serves on the CPU (IMAGE=, PREFETCH=)
	container/image.sh Dockerfile.ubi --tag "$${IMAGE:-localhost/vllm-spyre-cpu:dev}"

image-spyre: ## Build the image for cards (IMAGE=, BASE_IMAGE=, PREFETCH=)
	container/image.sh Containerfile.spyre --tag "$${IMAGE:-localhost/vllm-spyre:dev}"

prefetch: ## Fill PREFETCH= with all that a build with no network needs (SPYRE=1)
	container/prefetch.sh $(if $(filter 1,$(SPYRE)),Containerfile.spyre,Dockerfile.ubi) "$${PREFETCH:?name a folder}"

sbom: ## Write the SBOM of IMAGE= into artifacts/ (needs syft)
	container/sbom.sh "$${IMAGE:-localhost/vllm-spyre-cpu:dev}" "$${ARTIFACT_DIR:-artifacts}/sbom.spdx.json"

smoke: ## Check a running server (SMOKE_URL=, SMOKE_TOKEN=, SMOKE_CA=)
	PYTHON="$(LIGHT_PYTHON)" tests/smoke/run.sh

test-image: install ## Build both images on stand-in bases, and run them hardened, in others' templates and as a Quadlet
	$(BIN)/pytest -v --timeout 0 --numprocesses 2 --dist loadgroup \
	  $(patsubst %,tests/image/check_%.py,build contents serving card templates quadlet)

test-install: install ## Serve from a wheel and from git, each in a new environment (downloads CUDA torch)
	$(BIN)/pytest -v --timeout 0 tests/image/check_install.py
