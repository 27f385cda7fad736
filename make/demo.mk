.PHONY: demo torch-env
demo: ## Train on a local cluster, resize the job, kill a member, and clean up
	@$(MAKE) --no-print-directory --jobs 2 build torch-env
	CGO_ENABLED=0 $(GO) run -trimpath ./internal/testkit/demo $(DEMOFLAGS)

torch-env:
	scripts/python-env torch
