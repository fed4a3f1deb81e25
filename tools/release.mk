.PHONY: version release test-release test-compiling

# `value` keeps make from reading a $ in what the user typed; the recipes take these from the environment.
$(foreach name,VERSION REGISTRY COSIGN_KEY COSIGN_PASSWORD IMAGES ARCHES, \
  $(if $(value $(name)),$(eval override export $(name) := $$(value $(name)))))

version: ## Give the wheel, the labels, the changelog and the manual a new version (VERSION=)
	@"$(LIGHT_PYTHON)" -m tools.release version

release: ## Build, push and sign the images, and write manifests pinned to them (REGISTRY=, COSIGN_KEY=, IMAGES=, ARCHES=)
	@"$(LIGHT_PYTHON)" -m tools.release publish

test-release: install ## Release to a registry on loopback with a throwaway key, then verify, pull and serve
	$(BIN)/pytest -v --timeout 0 tests/image/check_release.py

test-compiling: install ## Build and serve the images with the packages that Power and Z must compile
	$(BIN)/pytest -v --timeout 0 tests/image/check_compiling.py
