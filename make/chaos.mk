FAULTS ?= 300
# 0 picks a seed, and prints it.
SEED ?= 0

.PHONY: chaos
chaos: ## Train under FAULTS random faults drawn from SEED, and check the guarantees (needs root)
	@$(MAKE) --no-print-directory --jobs 2 build torch-env
	CGO_ENABLED=0 $(GO) run -trimpath ./internal/testkit/chaos -faults $(FAULTS) -seed $(SEED) $(CHAOSFLAGS)
