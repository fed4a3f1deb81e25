.PHONY: deploy deploy-smoke deploy-dashboard undeploy manifests test-cluster

# `value` keeps make from reading a $ in what the user typed; the recipes take these from the environment.
DEPLOY_SETTINGS := NAMESPACE OVERLAY EXAMPLE COMPONENTS STORAGE_URI FLAGS PULL_SECRET CRD_DIR
$(foreach name,$(DEPLOY_SETTINGS),$(if $(value $(name)),$(eval override export $(name) := $$(value $(name)))))

manifests: ## Print what `make deploy` applies
	@$(DEPLOY) render

deploy: ## Deploy with KServe and wait (IMAGE=, OVERLAY=, NAMESPACE=, EXAMPLE=, COMPONENTS=)
	@$(DEPLOY) deploy

deploy-smoke: ## Run the smoke test against that deployment
	@$(DEPLOY) smoke

deploy-dashboard: ## Add the runtime and a hardware profile to the RHOAI dashboard
	@$(DEPLOY) dashboard

undeploy: ## Remove that deployment (NAMESPACE=, EXAMPLE=)
	@$(DEPLOY) undeploy

test-cluster: install ## Test the manifests and the Prow job on a throwaway Kubernetes (CRD_DIR=)
	$(BIN)/python -m tests.cluster.launch

DEPLOY = PYTHON="$(LIGHT_PYTHON)" "$(LIGHT_PYTHON)" -m manifests.deploy
