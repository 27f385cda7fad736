SEEDS ?= 100000
FIRST ?= 1
SEED  ?= 0

.PHONY: soak
soak: ## Run the simulator on SEEDS seeds from FIRST; SEED=N replays one with its trace
	$(GO) test -trimpath -count 1 -timeout 0 -v -run '^TestSeeds$$' ./internal/testkit/sim -seeds $(SEEDS) -first $(FIRST) -seed $(SEED)
