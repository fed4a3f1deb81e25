.PHONY: deploy precompile deploy-smoke deploy-dashboard undeploy manifests test-cluster cluster-up

# `value` keeps make from reading a $ in what the user typed; the recipes take these from the environment.
DEPLOY_SETTINGS := NAMESPACE OVERLAY EXAMPLE COMPONENTS STORAGE_URI FLAGS PULL_SECRET CRD_DIR NAME CARDS MEMORY CPUS DISK \
  REPLICAS PLATFORM STORAGE_SECRET DOWNLOAD_PROXY DOWNLOAD_NO_PROXY DOWNLOAD_CA DOWNLOAD_IMAGE WAIT MODELS \
  HF_TOKEN AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN
$(foreach name,$(DEPLOY_SETTINGS),$(if $(value $(name)),$(eval override export $(name) := $$(value $(name)))))

manifests: ## Print what `make deploy` applies (PLATFORM=)
	@$(DEPLOY) render

deploy: ## Deploy with KServe and wait (IMAGE=, NAMESPACE=, STORAGE_URI=, NAME=, CARDS=, FLAGS=)
	@$(DEPLOY) deploy

precompile: ## Fill the compile cache for those settings, with no card, while the old pod serves
	@$(DEPLOY) precompile

deploy-smoke: ## Run the smoke test against that deployment
	@$(DEPLOY) smoke

deploy-dashboard: ## Add the runtime and a hardware profile to the RHOAI dashboard
	@$(DEPLOY) dashboard

undeploy: ## Remove that deployment (NAMESPACE=, NAME=)
	@$(DEPLOY) undeploy

test-cluster: install ## Test the manifests and the Prow job on a throwaway Kubernetes (CRD_DIR=)
	$(BIN)/python -m tests.cluster.launch

cluster-up: install ## Keep that Kubernetes up, to try `make deploy` in build/cluster-shell (PLATFORM=, MODELS=)
	$(BIN)/python -m tests.cluster.launch --stay

# These are easy to type here, and would otherwise deploy the example or drop its components.
MISTAKEN = $(if $(filter command,$(origin MODEL)),$(error MODEL is for make serve. Set STORAGE_URI=hf://org/model and NAME)) \
  $(if $(filter command,$(origin COMPONENT)),$(error Set COMPONENTS, not COMPONENT))
DEPLOY = $(MISTAKEN) PYTHON="$(LIGHT_PYTHON)" "$(LIGHT_PYTHON)" -m manifests.deploy
