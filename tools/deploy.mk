.PHONY: deploy deploy-smoke deploy-dashboard undeploy manifests test-cluster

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
