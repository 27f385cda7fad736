SCALEFLAGS ?=

.PHONY: bench-scale
bench-scale: ## Measure re-formations of 10, 100 and 1,000 members on real Consul; SCALEFLAGS=-h lists the options
	$(GO) run -trimpath ./bench/scale $(SCALEFLAGS)
